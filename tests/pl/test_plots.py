from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import prepare, small_ontology, stored_scores, tissue, train
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.colors import to_hex
from matplotlib.patches import PathPatch

import scbinn as sb
from scbinn.pl._style import AGAINST, TOWARDS, signed


def test_gathering_loses_no_flow_and_keeps_the_strongest_pathways(explained):
    everything, gathered = sb.get.flows(explained), sb.get.flows(explained, n_top=6)
    np.testing.assert_allclose(gathered.groupby("level")["flow"].sum(), everything.groupby("level")["flow"].sum())
    assert gathered.groupby("level")["source"].nunique().tolist() == [7, 8, 8, 8]
    scores = sb.get.attributions(explained)["score"].filter(like="R-HSA")
    strongest = scores[scores.abs().nlargest(6).index]
    np.testing.assert_allclose(gathered.query("level == 1").groupby("source")["flow"].sum()[strongest.index], strongest)


def test_ribbons_have_the_flows_widths_and_signs(explained):
    ribbons = [patch for patch in sb.pl.sankey(explained).patches if isinstance(patch, PathPatch)]
    flows = sb.get.flows(explained, n_top=10)["flow"].sort_values(key=abs).to_numpy()
    assert len(ribbons) == len(flows)
    to_scale = [patch for patch in ribbons if not patch.get_hatch()]
    signs = np.array([{TOWARDS: 1, AGAINST: -1}[to_hex(patch.get_facecolor()[:3])] for patch in to_scale])
    widths = signs * [np.diff(patch.get_path().vertices[[0, -2], 1]).item() for patch in to_scale]
    scale = np.abs(widths).min() / abs(flows[0])
    assert set(signs) == {1, -1}
    assert all(np.isclose(flows, width / scale, rtol=1e-4).any() for width in widths)


@pytest.mark.parametrize("level", [1, 2, 3])
def test_every_level_of_a_followed_pathway_carries_its_score(explained, level):
    above = sb.get.flows(explained).query("level > @level")["source"]
    term = sb.get.attributions(explained, level=level).drop(above, errors="ignore").filter(like="R-HSA", axis=0).iloc[0]
    for n_top in [None, 3]:
        flows = sb.get.flows(explained, pathway=term["name"], n_top=n_top)
        np.testing.assert_allclose(flows.groupby("level")["flow"].sum(), [term["score"]] * 4)
        assert set(flows.query("level == @level")["source"]) == {term.name}


def test_compared_attributions_share_their_nodes_and_scale(explained):
    keys = ["binn", "zero"]
    flows = sb.get.flows(explained, n_top=4, key=keys)
    first, second = (set(zip(part["level"], part["source"], strict=True)) for _, part in flows.groupby("key"))
    assert first == second
    ribbons = [patch for patch in sb.pl.sankey(explained, n_top=4, key=keys).patches if isinstance(patch, PathPatch)]
    assert len(ribbons) == len(flows)
    widths = np.array([np.ptp(patch.get_path().vertices[[0, -2], 1]) for patch in ribbons if not patch.get_hatch()])
    sizes = flows["flow"].abs()
    assert all(np.isclose(sizes, width * sizes.min() / widths.min(), rtol=1e-4).any() for width in widths)


def test_a_term_that_is_only_passed_on_is_named_once():
    adata = prepare(tissue(), masks={"n_levels": 4})
    sb.tl.attribute(adata, train(adata))
    assert sb.get.flows(adata).query("source == 'ifn'")["level"].nunique() > 1
    for pathway in [None, "ifn"]:
        assert sum("Interferon" in text.get_text() for text in sb.pl.sankey(adata, pathway=pathway).texts) == 1


@pytest.mark.parametrize(
    ("n_top", "size", "key"),
    [
        (1, None, "binn"),
        (25, None, "binn"),
        (10, (6.4, 4.8), "binn"),
        (10, (3.5, 2.5), "binn"),
        (10, (9, 2), "binn"),
        (5, (6.4, 4.8), ["binn", "zero"]),
    ],
)
def test_sankey_names_stay_apart_and_inside_the_figure(explained, n_top, size, key):
    given = size and plt.subplots(figsize=size)[1]
    ax = sb.pl.sankey(explained, n_top=n_top, key=key, ax=given)
    assert ax is given or given is None
    ax.figure.canvas.draw()
    boxes = [artist.get_window_extent() for artist in [*ax.texts, ax.get_legend()]]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def test_sankey_names_stay_apart_when_the_axes_shrink_afterwards(explained):
    ax = sb.pl.sankey(explained)
    ax.set_position((0, 0, 0.6, 0.5))
    ax.figure.canvas.draw()
    assert not any(a.overlaps(b) for a, b in combinations([text.get_window_extent() for text in ax.texts], 2))


def test_each_compared_attribution_has_its_own_arrows(explained):
    keys = ["binn", "zero"]
    labels = [text.get_text() for text in sb.pl.sankey(explained, n_top=3, key=keys).texts]
    for gene in set(sb.get.flows(explained, n_top=3, key=keys).query("level == 0")["source"]) - {"(other)"}:
        shifts = [sb.get.attributions(explained, level=0, key=key).loc[gene, "shift"] for key in keys]
        arrows = [label.split()[1] for label in labels if label.split()[0] == gene]
        assert arrows == ["↑" if shift > 0 else "↓" for shift in shifts]


@pytest.mark.parametrize(
    ("plot", "text"), [(sb.pl.sankey, "Features"), (sb.pl.attribution, "Level 1 [measured features]")]
)
def test_a_saved_plot_keeps_its_text_and_the_users_settings(explained, tmp_path, plot, text):
    figure = plot(explained, n_top=2).figure
    for name in ["plot.svg", "plot.pdf"]:
        figure.savefig(tmp_path / name)
    assert f">{text}</text>" in (tmp_path / "plot.svg").read_text(encoding="utf-8")
    pdf = (tmp_path / "plot.pdf").read_bytes()
    assert b"/CIDFontType2" in pdf
    assert b"/Type3" not in pdf
    assert (plt.rcParams["pdf.fonttype"], plt.rcParams["svg.fonttype"]) == (3, "path")


def test_a_page_of_a_longer_pdf_is_encoded_for_that_files_fonts(explained, tmp_path):
    with plt.rc_context({"pdf.compression": 0}), PdfPages(tmp_path / "pages.pdf") as pages:
        pages.savefig(sb.pl.sankey(explained, n_top=2).figure)
    pdf = (tmp_path / "pages.pdf").read_bytes()
    assert b"/Type3" in pdf
    assert b"(\x00O" not in pdf  # "Outcome" for a TrueType font, with two bytes a letter.


def test_bars_are_the_largest_scores(explained):
    ax = sb.pl.attribution(explained, level=2, n_top=5)
    every = sb.get.attributions(explained, level=2)["score"]
    scores, rest = every.filter(like="R-HSA"), every.filter(like="unannotated")
    expected = scores[scores.abs().nlargest(5).index].sort_values(ascending=False)
    assert len(rest) > 1
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], [*expected, rest.sum()])
    n_features = (sb.get.mapping(explained)["n_pathways"] == 0).sum()
    assert ax.get_yticklabels()[-1].get_text() == f"Unannotated genes [{n_features}]"


def rescaled(adata, factor):
    """Change the summaries' scores and flows, by a factor that follows from the units' ids and the values."""
    adata = adata.copy()
    stored = adata.uns["binn_attribution"]
    stored["scores"]["score"] *= factor(stored["scores"]["id"], stored["scores"]["score"])
    stored["flows"]["flow"] *= factor(stored["flows"]["source"], stored["flows"]["flow"])
    return adata


@pytest.mark.parametrize("factor", [1000, -1000])
def test_unannotated_units_do_not_set_the_scale_of_the_bars(explained, factor):
    ax = sb.pl.attribution(rescaled(explained, lambda ids, _: np.where(ids.str.startswith("unannotated"), factor, 1)))
    *pathways, total = (bar.get_width() for bar in ax.patches)
    assert np.abs(ax.get_xlim()).max() < 1.1 * np.abs(pathways).max() < abs(total)
    assert float(ax.texts[0].get_text().split(",")[0].replace("\N{MINUS SIGN}", "-")) == pytest.approx(total, abs=0.01)


def test_unannotated_units_are_one_row_of_dots_that_does_not_set_the_scale(explained):
    adata = explained.copy()
    frame = stored_scores(adata, "binn_level1")
    rest = frame.filter(like="unannotated").columns
    adata.obsm["binn_level1"][:, frame.columns.isin(rest)] *= 1000
    ax = sb.pl.dotplot(adata, "label", n_top=4)
    dots, names = ax.collections[0], [label.get_text() for label in ax.get_yticklabels()]
    assert [name.startswith("Unannotated") for name in names] == [False] * 4 + [True]
    drawn, totals = dots.get_array().reshape(2, 5), frame[rest].sum(axis=1)
    np.testing.assert_allclose(drawn[:, -1], totals.groupby(adata.obs["label"]).mean(), rtol=1e-4)
    assert dots.get_clim()[1] == np.abs(drawn[:, :-1]).max()
    last = sb.get.attributions_by(adata, "label", gather=True).query("not annotated")
    np.testing.assert_allclose(last["share_positive"], (totals > 0).groupby(adata.obs["label"]).mean())
    adata.obsm["binn_level1"] = frame.drop(columns=rest[0]).to_numpy()
    adata.uns["binn_attribution"]["columns"]["level1"] = frame.columns.drop(rest[0]).to_numpy()
    partial = sb.get.attributions_by(adata, "label", gather=True)["name"].iloc[-1]
    assert partial == f"Unannotated genes ({len(rest) - 1} of {len(rest)} units)"


def test_the_keys_of_a_dotplot_stay_apart_and_inside_the_figure(explained):
    ax = sb.pl.dotplot(explained, "label", n_top=3)
    ax.figure.canvas.draw()
    legend, bar = ax.get_legend(), ax.child_axes[0].get_tightbbox()
    assert not legend.get_window_extent().overlaps(bar)
    assert bar.x1 <= ax.figure.bbox.x1


def test_small_scores_keep_their_digits_and_their_ticks_apart(explained):
    adata = rescaled(explained, lambda *_: 1e-3)
    texts = [text.get_text() for text in sb.pl.sankey(adata, n_top=3).texts if text.get_text().endswith(")")]
    written = [float(text.rpartition("(")[2][:-1].replace("\N{MINUS SIGN}", "-")) for text in texts]
    for score in sb.get.flows(adata, n_top=3).query("level == 1").groupby("source")["flow"].sum():
        assert np.isclose(written, score, rtol=0.05, atol=0).any()
    table = sb.get.attributions(adata).assign(ci_low=np.nan, ci_high=np.nan, null=0.0, padj=1.0, genes="", target="a")
    table = table.assign(effect=table["score"], direction="up", explained_by="", evidence="mean")
    for ax in [sb.pl.attribution(adata), sb.pl.ranking(table)]:
        ax.figure.canvas.draw()
        boxes = [label.get_window_extent().padded(2) for label in ax.get_xticklabels()]
        assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))


@pytest.mark.parametrize("sign", [1, -1])
def test_the_sankeys_legend_has_only_the_colours_in_use(explained, sign):
    adata = rescaled(explained, lambda _, values: sign * np.sign(values))
    static = [text.get_text() for text in sb.pl.sankey(adata, n_top=2).get_legend().texts]
    interactive = [trace.name for trace in sb.pl.sankey_interactive(adata, n_top=2).data if trace.showlegend]
    for labels in [static, interactive]:
        assert ("Against" in labels, labels[0].startswith("Towards")) == (sign < 0, sign > 0)


def test_history_draws_the_losses_and_the_kept_epoch(adata):
    model = train(adata, sb.Encoder(linear_path=False))
    training, validation, kept = sb.pl.history(model).lines
    np.testing.assert_array_equal(training.get_ydata(), model.history["train_loss"])
    np.testing.assert_array_equal(validation.get_xydata(), model.history["validation_loss"].reset_index())
    assert kept.get_xdata()[0] == model.best_epoch


@pytest.mark.parametrize("plot", [sb.pl.sankey, sb.pl.attribution])
def test_names_are_drawn_as_text(plot, tmp_path):
    adata = tissue()
    adata.obs["label"] = pd.Categorical(adata.obs["label"].map({"normal": "$a", "tumor": r"$b_\bad$"}))
    sb.pp.pathway_masks(prepare(adata), small_ontology({"ifn": r"$\nope$ <i> & co"}), key_added="reactome")
    sb.tl.attribute(adata, train(adata))
    with plt.rc_context({"svg.fonttype": "none"}):
        plot(adata).figure.savefig(tmp_path / "plot.svg")
    svg = (tmp_path / "plot.svg").read_text(encoding="utf-8")
    assert r">$\nope$ &lt;i&gt; &amp; co" in svg
    assert r"$b_\bad$" in svg


def test_ordinary_terms_do_not_fill_a_sankey_diagram():
    adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=300)
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    sb.tl.attribute(adata, sb.tl.train(adata, max_epochs=1, progress_bar=False), target="case")
    flows = sb.get.flows(adata, n_top=20)
    named = flows[flows["source"].str.startswith("R-HSA")].groupby("level")["source_name"].unique()
    assert "Interferon Signaling" in named[1]
    assert named.map(len).max() < 10


def test_a_narrow_sankey_diagram_leads_level_1_to_the_outcome(explained):
    ax = sb.pl.sankey(explained, n_top=4, ax=plt.subplots(figsize=(3.35, 4))[1])
    labels = [text.get_text() for text in ax.texts]
    assert [label for label in labels if label.startswith("Level")] == ["Level 1"]
    flows = sb.get.flows(explained, n_top=4).query("level == 1")
    for score in [*flows.groupby("source")["flow"].sum(), flows["flow"].sum()]:
        assert any(label.endswith(f"({signed(score)})") for label in labels)


def test_the_rows_of_a_dotplot_are_in_order_of_score(explained):
    scores = sb.pl.dotplot(explained, "label", n_top=8).collections[0].get_array().reshape(2, -1)[:, :8]
    assert (np.diff(scores.max(axis=0)) < 0).all()
