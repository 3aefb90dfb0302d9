import numpy as np
import pandas as pd
import pytest
import scanpy as sc
from experiments import counts, crossed, rank, set_up

import scbinn as sb


@pytest.fixture
def stimulated():
    """Module M0 is below the network's first level, in "parent". It doubles in B cells, and is fourfold in T cells."""
    obs = crossed(8, donor=range(5), condition=["ctrl", "IFN"], type=["B", "T"])
    adata = counts(obs, {0: (obs["condition"] == "IFN") * np.where(obs["type"] == "T", 2, 1)})
    annotations = pd.DataFrame({"term": [f"M{place // 12}" for place in range(240)], "gene": adata.var_names})
    relations = pd.DataFrame({"child": ["M0", "M1"], "parent": "parent"})
    sb.pp.pathway_masks(adata, sb.Ontology(relations, annotations), n_levels=1, key_added="reactome", organism="other")
    adata.obsm["spatial"] = np.random.default_rng(0).uniform(size=(adata.n_obs, 2)) + np.c_[obs["donor"].astype(int)]
    return adata


def marks(ax, gid):
    return next(artist for artist in ax.get_children() if artist.get_gid() == gid)


def test_a_cells_activity_is_the_mean_of_its_genes_and_needs_masks_alone(stimulated):
    activity = sb.get.activity(stimulated, ["M0", "parent"])
    logs = stimulated.copy()
    sc.pp.normalize_total(logs)
    sc.pp.log1p(logs, base=2)
    means = np.column_stack([logs.to_df().iloc[:, :n_genes].mean(axis=1) for n_genes in (12, 24)])
    np.testing.assert_allclose(activity.X, means - means.mean(axis=0), atol=0.01)
    np.testing.assert_array_equal(activity.obsm["spatial"], stimulated.obsm["spatial"])
    assert sb.get.activity(stimulated).n_vars == 21


def test_depth_alone_is_no_activity():
    obs = crossed(400, donor=range(2))
    is_deep = np.arange(800) % 2 == 0
    activity = sb.get.activity(counts(obs, {}, depth=np.where(is_deep, 3, 0.3), sd=0)).X
    assert abs(activity[is_deep].mean() - activity[~is_deep].mean()) < 0.02


def test_repressed_genes_count_negatively(stimulated):
    net = pd.DataFrame({"source": "brake", "target": stimulated.var_names[:12], "weight": -1})
    sb.pp.pathway_masks(stimulated, net, n_levels=1, key_added="net", organism="other")
    both = sb.get.activity(stimulated, ["M0", "brake"])
    np.testing.assert_allclose(both.X[:, 0], -both.X[:, 1], atol=1e-6)


def test_replicates_activities_give_the_rankings_effect_and_interval(stimulated):
    set_up(stimulated, labels_key="condition", cell_type_key="type")
    for cells, row in [
        (None, rank(stimulated).loc["M0"]),
        ({"type": "T"}, rank(stimulated, by="type").query("group == 'T'").loc["M0"]),
    ]:
        rows = sb.get.activity(stimulated, "M0", per="condition", cells=cells)
        by_donor = rows.obs.assign(y=rows.X[:, 0]).pivot(index="replicate", columns="condition", values="y")
        differences = by_donor["IFN"] - by_donor["ctrl"]
        assert differences.mean() == pytest.approx(row["effect"], abs=0.02)
        assert 2.776 * differences.sem() == pytest.approx(row["ci_high"] - row["effect"], rel=0.2)


def test_the_plot_has_a_point_for_each_donor_with_pairs_joined_and_the_control_first(stimulated):
    ax = sb.pl.activity(set_up(stimulated, labels_key="condition"), "M0", hue="type")
    rows = sb.get.activity(stimulated, "M0", per=["condition", "type"])
    np.testing.assert_allclose(marks(ax, "points").get_offsets()[:, 1], rows.X[:, 0])
    assert [label.get_text() for label in ax.get_xticklabels()] == ["ctrl", "IFN"]
    rises = sorted(np.diff(pair[:, 1]).item() for pair in marks(ax, "pairs").get_segments())
    np.testing.assert_allclose(rises, [1] * 5 + [2] * 5, atol=0.15)


def test_a_number_gives_a_profile():
    obs = crossed(120, donor=range(4))
    obs["distance"] = np.random.default_rng(0).uniform(-1, 1, len(obs))
    adata = set_up(counts(obs, {0: -2 * obs["distance"] ** 2}))
    x, y = marks(sb.pl.activity(adata, "M0", x="distance"), "means").get_data()
    assert np.polyfit(x, y, 2)[0] == pytest.approx(-2, abs=0.2)


def test_a_tissue_shows_activity_unless_it_has_attributions(stimulated):
    def colors(data, *term, **options):
        return sb.pl.spatial(data, *term, **options).collections[0].get_array()

    activity = sb.get.activity(stimulated, ["M3", "M0"])
    for drawn in [colors(stimulated, "M0"), colors(activity, "M0"), colors(activity, color="M0")]:
        np.testing.assert_allclose(drawn, activity.X[:, 1], atol=1e-6)
    sb.tl.attribute(stimulated, sb.tl.train(set_up(stimulated, labels_key="condition"), progress_bar=False))
    np.testing.assert_allclose(colors(stimulated, "M0", activity=True), activity.X[:, 1], atol=1e-6)
    np.testing.assert_allclose(colors(stimulated, "M0"), sb.get.cell_scores(stimulated, "M0").X[:, 0])


def test_a_term_that_is_no_unit_has_the_scores_of_its_genes(stimulated):
    sb.tl.attribute(stimulated, sb.tl.train(set_up(stimulated, labels_key="condition"), progress_bar=False))
    assert "M0" not in sb.get.attributions(stimulated).index
    genes = stimulated.var_names[:12].tolist()
    total = sb.get.attributions(stimulated, level=0).loc[genes, "score"].sum()
    scores = sb.get.cell_scores(stimulated, "M0")
    np.testing.assert_allclose(scores.X[:, 0], sb.get.cell_scores(stimulated, genes, level=0).X.sum(axis=1), atol=1e-5)
    assert scores.X[stimulated.obs["condition"] == "IFN"].mean() == pytest.approx(total, rel=1e-3)
    np.testing.assert_allclose(sb.get.flows(stimulated, pathway="M0").groupby("level")["flow"].sum(), total, rtol=1e-4)
    assert any("From the genes of M0" in text.get_text() for text in sb.pl.sankey(stimulated, pathway="M0").texts)
    assert len(sb.pl.dotplot(stimulated, "condition", terms=["M0", "M5"]).get_yticklabels()) == 2


def test_a_term_whose_genes_were_not_all_kept_by_cell_says_so(stimulated, caplog):
    model = sb.tl.train(set_up(stimulated, labels_key="condition"), progress_bar=False)
    sb.tl.attribute(stimulated, model, features=3)
    assert 0.2 < sb.get.cell_scores(stimulated, "M0").var["coverage"].item() < 0.5
    assert "features=['M0']" in caplog.text
    sb.tl.attribute(stimulated, model, features=["M0"])
    assert sb.get.cell_scores(stimulated, "M0").var["coverage"].item() == 1
