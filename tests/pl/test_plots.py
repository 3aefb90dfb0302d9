from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import prepare, small_ontology, tissue, train
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.colors import to_hex
from matplotlib.patches import PathPatch

import scbinn as sb
from scbinn.pl._style import AGAINST, TOWARDS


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


def test_a_saved_sankey_keeps_its_text_and_the_users_settings(explained, tmp_path):
    figure = sb.pl.sankey(explained, n_top=2).figure
    for name in ["plot.svg", "plot.pdf"]:
        figure.savefig(tmp_path / name)
    assert ">Features</text>" in (tmp_path / "plot.svg").read_text(encoding="utf-8")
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
    scores = sb.get.attributions(explained, level=2)["score"]
    expected = scores[scores.abs().nlargest(5).index].sort_values(ascending=False)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], expected)


def test_history_draws_the_losses_and_the_kept_epoch(model):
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
