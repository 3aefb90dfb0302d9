import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import cite_seq, prepare, prepare_cite, small_ontology, stored_scores, tissue, train
from matplotlib.colors import to_hex

import scbinn as sb
from scbinn.pl._labels import distinct
from scbinn.pl._style import AGAINST, TOWARDS

ODD = r"$\nope$ <i> & co"
RANKING = pd.DataFrame(
    {
        "name": [ODD, "b", "c", "d"],
        "effect": [2, -1, 0.5, 0.1],
        "ci_low": [1, np.nan, -0.1, 0],
        "ci_high": [3, np.nan, 1.1, 0.2],
        "direction": ["up", "down", "up", "up"],
        "explained_by": "",
        "padj": [0.01, 0.04, 0.045, 0.05],
        "genes": [r"A, $\B$, C, D", np.nan, "E", ""],
        "target": r"$\sick$",
    }
)


@pytest.fixture(scope="module")
def explained():
    adata = tissue()
    adata.obs["patient"] = adata.obs["patient"].cat.rename_categories({"P3": r"$P_\bad$"})
    sb.pp.pathway_masks(prepare(adata), small_ontology({"ifn": ODD}), n_levels=2, key_added="reactome")
    sb.tl.attribute(adata, train(adata))
    return adata


def test_dots_are_the_groups_scores_and_shares(explained):
    ax = sb.pl.dotplot(explained, ["label", "zone"], terms=["tcr", "cycle"])
    table, dots = sb.get.attributions_by(explained, ["label", "zone"], terms=["tcr", "cycle"]), ax.collections[0]
    x, y = dots.get_offsets().T.astype(int)
    assert [ax.get_xticklabels()[i].get_text() for i in x] == [f"{a}, {b}" for a, b in table[["label", "zone"]].values]
    assert [ax.get_yticklabels()[i].get_text() for i in y] == table["name"].tolist()
    np.testing.assert_allclose(dots.get_array(), table["score"])
    assert np.corrcoef(dots.get_sizes(), table["share_positive"])[0, 1] == pytest.approx(1)
    assert dots.norm(0) == 0.5


def test_dots_default_to_the_largest_scores(explained):
    explained = explained.copy()
    sb.tl.attribute(explained, train(explained, sb.Encoder(linear_path=False)))
    drawn = sb.pl.dotplot(explained, "zone", n_top=2).collections[0].get_array().reshape(-1, 3)[:, :2]
    table = sb.get.attributions_by(explained, "zone").query("annotated")
    sizes = table.groupby("id")["score"].agg(lambda scores: scores.abs().max())
    np.testing.assert_allclose(np.sort(np.abs(drawn).max(axis=0)), np.sort(sizes)[-2:])


def test_sections_lie_side_by_side_on_one_centred_scale(explained):
    spots = sb.pl.spatial(explained, "ifn", library_key="patient").collections[0]
    scores = sb.get.cell_scores(explained, "ifn").X[:, 0]
    np.testing.assert_array_equal(spots.get_array(), scores)
    shifts = (spots.get_offsets() - explained.obsm["spatial"]).reshape(4, -1, 2)
    assert np.ptp(shifts, axis=1).max() < 1e-9
    assert (np.abs(np.diff(shifts[:, 0], axis=0)).max(axis=1) > 1).all()
    one = sb.pl.spatial(explained, "ifn", library_key="patient", library_id="P1").collections[0]
    np.testing.assert_array_equal(one.get_array(), scores[40:80])
    assert one.get_clim() == spots.get_clim()
    assert one.norm(0) == 0.5


def test_labels_calls_and_probabilities_are_drawn_on_the_tissue(adata):
    model = train(adata)
    with pytest.raises(KeyError, match=r"Run sb\.tl\.predict"):
        sb.pl.spatial(adata, color="p(tumor)", library_key="patient")
    with pytest.raises(TypeError, match="either a pathway"):
        sb.pl.spatial(adata, library_key="patient")
    sb.tl.predict(adata, model)
    spots = sb.pl.spatial(adata, color="p(tumor)", library_key="patient").collections[0]
    np.testing.assert_allclose(spots.get_array(), model.predict()["tumor"])
    assert spots.get_clim() == (0, 1)

    adata.obs.loc["cell0", "zone"] = np.nan
    for column in ["zone", "binn_prediction"]:
        ax = sb.pl.spatial(adata, color=column, library_key="patient")
        legend = ax.get_legend()
        names = {
            to_hex(patch.get_facecolor()): text.get_text()
            for patch, text in zip(legend.get_patches(), legend.texts, strict=True)
        }
        drawn = [names[to_hex(color)] for color in ax.collections[0].to_rgba(ax.collections[0].get_array())]
        assert drawn == adata.obs[column].astype(object).fillna("No value").tolist()
    assert ax.get_title() == "Prediction"


def test_sections_are_never_overlaid_silently(explained):
    with pytest.raises(ValueError, match="library_key='patient'"):
        sb.pl.spatial(explained, "ifn")
    with pytest.raises(ValueError, match="needs library_key"):
        sb.pl.spatial(explained, "ifn", library_id="P1")
    with pytest.raises(ValueError, match="not one of 'P0'"):
        sb.pl.spatial(explained, "ifn", library_key="patient", library_id="P9")
    spots = sb.pl.spatial(explained[:40], "ifn").collections[0]
    np.testing.assert_array_equal(spots.get_offsets(), explained.obsm["spatial"][:40])


def test_a_mudata_is_drawn_from_its_modalities():
    mdata = prepare_cite(cite_seq())
    mdata["rna"].obsm["spatial"] = tissue().obsm["spatial"]
    sb.tl.attribute(mdata, train(mdata))
    spots = sb.pl.spatial(mdata, "Interferon", library_key="donor").collections[0]
    np.testing.assert_array_equal(spots.get_array(), stored_scores(mdata, "binn_level1")["ifn"])
    dots = sb.pl.dotplot(mdata, "lineage", terms="ifn").collections[0]
    np.testing.assert_allclose(dots.get_array(), sb.get.attributions_by(mdata, "lineage", terms="ifn")["score"])


def test_a_ranking_shows_its_findings_with_their_intervals():
    ax = sb.pl.ranking(RANKING)
    assert [bar.get_width() for bar in ax.patches] == [2, -1, 0.5]
    assert [to_hex(bar.get_facecolor()) for bar in ax.patches[:2]] == [TOWARDS, AGAINST]
    assert [label.get_text().endswith("*") for label in ax.get_yticklabels()] == [True] * 3
    np.testing.assert_allclose(ax.collections[0].get_segments(), [[(1, 0), (3, 0)], [(-0.1, 2), (1.1, 2)]])
    assert [text.get_text() for text in ax.texts] == [r"A, \$\B\$, C", "", "E"]
    assert "sick" in ax.get_xlabel()
    with pytest.raises(ValueError, match="lacks 'padj'"):
        sb.pl.ranking(RANKING.drop(columns="padj"))


@pytest.mark.parametrize(
    "plot",
    [
        lambda data, ax: sb.pl.dotplot(data, "patient", ax=ax),
        lambda data, ax: sb.pl.spatial(data, ODD, library_key="patient", ax=ax),
        lambda _, ax: sb.pl.ranking(RANKING, ax=ax),
    ],
)
def test_names_are_drawn_as_text_in_the_given_axes(explained, plot, tmp_path):
    figure, ax = plt.subplots()
    assert plot(explained, ax) is ax
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(tmp_path / "plot.svg")
    assert r">$\nope$ &lt;i&gt; &amp; co" in (tmp_path / "plot.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(("width", "max_lines"), [(8, 3), (20, 1), (30, 2)])
def test_different_names_never_get_the_same_label(width, max_lines):
    filler = "of a very long and winding name " * 3
    names = [f"Start {filler}{a} {filler}{b} {filler}end" for a in "ABC" for b in "XY"]
    labels = distinct([*names, names[0]], width, max_lines)
    assert len(set(labels)) == len(names)
    assert labels[0] == labels[-1]
