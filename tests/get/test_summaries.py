import numpy as np
import pandas as pd
import pytest
from helpers import BRANCHES, cite_seq, prepare, prepare_cite, small_ontology, stored_scores, tissue, train

import scbinn as sb


@pytest.fixture(scope="module")
def cells():
    adata = prepare(tissue())
    ontology = small_ontology({"ifn": "Interferon", "cycle": "Twin", "sugar": "Twin", "tcr": "zone"})
    sb.pp.pathway_masks(adata, ontology, n_levels=2, key_added="reactome")
    adata.obsm["X_umap"] = adata.obsm["spatial"] * 2
    model = train(adata)
    sb.tl.attribute(adata, model, neighbors=True)
    sb.tl.attribute(adata, model, n_units=1, key_added="few")
    return adata


@pytest.fixture(scope="module")
def donors():
    """Donors with unequal numbers of cells."""
    mdata = prepare_cite(cite_seq()[np.r_[10:30, 34:160]].copy())
    mdata["rna"].obsm["X_umap"] = np.random.default_rng(0).random((mdata.n_obs, 2))
    sb.tl.attribute(mdata, train(mdata, BRANCHES))
    return mdata


def test_groups_have_the_means_of_their_cells(cells):
    table = sb.get.attributions_by(cells, ["patient", "zone"]).query("id == 'ifn'")
    grouped = stored_scores(cells, "binn_level1")["ifn"].groupby(
        [cells.obs["patient"], cells.obs["zone"]], observed=True
    )
    assert list(zip(table["patient"], table["zone"], strict=True)) == grouped.size().index.tolist()
    np.testing.assert_allclose(table["score"], grouped.mean(), atol=1e-6)
    np.testing.assert_allclose(table["share_positive"], grouped.agg(lambda scores: (scores > 0).mean()), atol=1e-6)
    np.testing.assert_array_equal(table["n_cells"], grouped.size())


def test_cells_without_a_group_are_left_out_and_any_column_name_will_do(cells):
    adata = cells.copy()
    adata.obs["score"] = adata.obs["label"].where(adata.obs["label"] == "tumor")
    table = sb.get.attributions_by(adata, "score", terms="Interferon")
    assert table[["obs_score", "n_cells"]].to_numpy().tolist() == [["tumor", adata.obs["score"].count()]]


def test_pooled_samples_count_once_whatever_their_size(donors):
    sums = stored_scores(donors, "binn_level1").groupby(donors["rna"].obs["donor"], observed=True).sum()
    np.testing.assert_allclose(sb.get.attributions_by(donors, "donor", terms="ifn")["score"], sums["ifn"], atol=1e-6)
    sick = sb.get.attributions_by(donors, "status").query("status == 'sick'").set_index("id")
    np.testing.assert_allclose(sick["score"], sb.get.attributions(donors)["score"][sick.index], atol=1e-4)
    assert set(sick["n_samples"]) == {4}
    with pytest.raises(ValueError, match="on these cells"):
        sb.get.attributions_by(donors[:50].copy(), "status")


@pytest.mark.parametrize("level", [1, 2])
@pytest.mark.parametrize("branch", [None, "T"])
def test_modalities_add_up_to_each_pathway(donors, level, branch):
    table = sb.get.attributions_by_modality(donors, level=level, branch=branch)
    scores = sb.get.attributions(donors, level=level, branch=branch)["score"]
    np.testing.assert_allclose(table.groupby("id")["score"].sum()[scores.index], scores, atol=2e-3)
    features = sb.get.attributions(donors, level=0, branch=branch).groupby("modality")["score"].sum()
    np.testing.assert_allclose(table.groupby("modality")["score"].sum(), features, atol=1e-6)


def test_cell_scores_have_readable_unique_names(cells):
    scores = sb.get.cell_scores(cells)
    assert {"Interferon", "Twin (cycle)", "Twin (sugar)", "zone (tcr)"} <= set(scores.var_names)
    np.testing.assert_array_equal(scores.X, stored_scores(cells, "binn_level1")[scores.var["id"]])
    assert not np.shares_memory(scores.X, stored_scores(cells, "binn_level1").to_numpy())
    assert sb.get.cell_scores(cells[:9], ["sugar", "Interferon", "ifn"]).var["id"].tolist() == ["sugar", "ifn"]
    assert sb.get.cell_scores(cells, key="few").n_vars == 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"terms": "Twin"}, "Give one of those ids"),
        ({"terms": "interferons"}, "closest names: 'Interferon'"),
        ({"terms": ["ifn", "tcr"], "key": "few"}, "more n_units="),
        ({"terms": "twin"}, "Give one of those ids"),
        ({"terms": "isg15"}, "feature: ask for 'ISG15' with level=0"),
        ({"part": "own", "key": "few"}, "neighbors=True"),
        ({"part": "own", "level": 2}, "levels 0 and 1 only"),
        ({"part": "neighbours"}, "not one of"),
        ({"key": "none"}, "no attributions"),
        ({"level": 3}, "level=3"),
    ],
)
def test_cell_scores_say_what_is_wrong(cells, arguments, message):
    with pytest.raises((KeyError, ValueError), match=message):
        sb.get.cell_scores(cells, **arguments)


@pytest.mark.filterwarnings("ignore:The set_bad function:PendingDeprecationWarning")
def test_scanpy_and_decoupler_take_cell_scores(cells, donors, tmp_path):
    import decoupler as dc
    import scanpy as sc

    for data, groupby in [(cells, "label"), (donors, "status")]:
        scores = sb.get.cell_scores(data)
        drawn = sc.pl.umap(scores, color="Interferon", show=False).collections[0].get_array()
        np.testing.assert_allclose(np.sort(drawn), np.sort(stored_scores(data, "binn_level1")["ifn"]))
        assert set(dc.tl.rankby_group(scores, groupby)["name"]) == set(scores.var_names)
        scores.write_h5ad(tmp_path / "scores.h5ad")


@pytest.mark.filterwarnings("ignore:The set_bad function:PendingDeprecationWarning")
def test_squidpy_takes_cell_scores(cells):
    sq = pytest.importorskip("squidpy")
    section = {"library_key": "patient", "library_id": "P1", "shape": None}
    ax = sq.pl.spatial_scatter(sb.get.cell_scores(cells), color="Interferon", **section, return_ax=True)
    expected = stored_scores(cells, "binn_level1")["ifn"][cells.obs["patient"] == "P1"]
    np.testing.assert_allclose(np.sort(ax.collections[0].get_array()), np.sort(expected))


@pytest.mark.parametrize("pathway", ["Interferon", "immune"])
def test_a_followed_pathway_is_summed_over_branches(donors, pathway):
    both, t, b = (
        sb.get.flows(donors, pathway=pathway, branch=branch).set_index(["level", "source", "target"])["flow"]
        for branch in [None, "T", "B"]
    )
    pd.testing.assert_series_equal(both.sort_index(), t.add(b, fill_value=0).sort_index())


@pytest.mark.parametrize(
    ("level", "expected"), [(0, {"JCHAIN", "MALAT1"}), (1, {"unannotated:1"}), (2, {"unannotated:1"})]
)
def test_every_table_of_terms_marks_the_unannotated(cells, level, expected):
    tables = [
        sb.get.attributions(cells, level=level).reset_index(),
        sb.get.attributions_by(cells, "label", level=level),
        sb.get.cell_scores(cells, level=level).var,
        *([sb.get.attributions_by_modality(cells, level=level)] if level else []),
    ]
    for table in tables:
        assert set(table["id"][~table["annotated"]]) == expected


def test_names_may_be_in_any_letter_case(cells):
    assert sb.get.cell_scores(cells, ["INTERFERON", "Sugar"]).var["id"].tolist() == ["ifn", "sugar"]
    assert sb.get.flows(cells, pathway="interferon").equals(sb.get.flows(cells, pathway="ifn"))


def test_a_feature_in_place_of_a_pathway_is_found_in_its_modality(donors):
    with pytest.raises(KeyError, match="'rna:MX1' with level=0"):
        sb.get.cell_scores(donors, "MX1")
    with pytest.raises(KeyError, match="It is a feature"):
        sb.get.flows(donors, pathway="MX1")


@pytest.mark.parametrize("part", ["own", "neighbors"])
def test_a_cells_own_output_is_read_and_drawn_by_part(cells, part):
    expected = stored_scores(cells, f"binn_{part}")["ifn"]
    np.testing.assert_array_equal(sb.get.cell_scores(cells, "Interferon", part=part).X[:, 0], expected)
    spots = sb.pl.spatial(cells, "Interferon", part=part, library_key="patient").collections[0]
    np.testing.assert_array_equal(spots.get_array(), expected)
    assert spots.colorbar.ax.get_ylabel().lower().startswith(part[:5])
