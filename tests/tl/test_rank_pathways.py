import numpy as np
import pandas as pd
import pytest
from anndata import read_h5ad
from experiments import counts, donors, pooled, rank
from helpers import BRANCHES, GENES, SETS, cite_seq, clinic, patients, prepare, prepare_cite, tissue

import scbinn as sb
from scbinn.get import findings


def test_findings_come_first_with_their_sign_and_size(tmp_path):
    obs = donors()
    adata = pooled(counts(obs, {0: obs["sick"], 1: -0.7 * obs["sick"]}))
    table = rank(adata)
    assert findings(table).index.tolist() == table.index[:2].tolist() == ["M0", "M1"]
    assert table["direction"].iloc[:2].tolist() == ["up", "down"]
    np.testing.assert_allclose(table["effect"].iloc[:2], [1, -0.7], atol=0.08)
    assert (table["ci_low"] < table["effect"]).all()
    assert (table["effect"] < table["ci_high"]).all()
    assert [genes.count(arrow) for genes, arrow in zip(table["genes"], "↑↓", strict=False)] == [5, 5]

    turned = rank(adata, target=False)
    np.testing.assert_allclose(turned["effect"], -table["effect"][turned.index], atol=1e-9)

    adata.uns["ranking"] = table
    adata.write_h5ad(tmp_path / "ranked.h5ad")
    stored = read_h5ad(tmp_path / "ranked.h5ad").uns["ranking"]
    pd.testing.assert_frame_equal(stored, table, check_dtype=False, check_index_type=False)


def test_a_term_whose_genes_go_both_ways_says_so():
    obs = donors()
    table = rank(pooled(counts(obs, {3: np.outer(obs["sick"], [1, -1] * 6)})))
    assert findings(table)["direction"].to_dict() == {"M3": "both"}


def with_terms(adata, terms, relations=()):
    """Add terms to the modules."""
    annotations = [(f"M{place // 12}", gene) for place, gene in enumerate(adata.var_names)]
    annotations += [(term, f"g{place}") for term, places in terms.items() for place in places]
    ontology = sb.Ontology(
        pd.DataFrame(list(relations), columns=["child", "parent"]), pd.DataFrame(annotations, columns=["term", "gene"])
    )
    sb.pp.pathway_masks(adata, ontology, n_levels=1, key_added="reactome", organism="other")
    return adata


def test_each_finding_is_listed_once_and_at_any_depth():
    obs = donors()
    adata = counts(obs, {0: obs["sick"]})
    with_terms(adata, {"overlap": range(3, 18), "twin": range(12)}, [("M0", "parent"), ("M1", "parent")])
    table = rank(pooled(adata))
    (found,) = findings(table).index
    (other_name,) = {"M0", "twin"} - {found}
    assert table.loc[found, "same_as"] == other_name
    assert set(table.loc[["overlap", "parent", other_name], "explained_by"]) == {found}
    assert "M0" not in rank(adata, level=1).index


def test_one_gene_makes_no_finding_and_is_named():
    obs = donors()
    table = rank(pooled(counts(obs, {2: np.outer(obs["sick"], [4] + [0] * 11)})))
    assert findings(table).empty
    assert table.loc["M2", "rests_on"] == "g24"


@pytest.mark.parametrize("paired", [False, True])
def test_three_against_three(paired):
    obs = donors(6, 1).assign(pair=np.repeat(list("abc"), 2))
    adata = counts(obs, {4: 1.5 * obs["sick"]}, depth=300)
    sb.model.BINN.setup_anndata(adata, labels_key="sick", group_key="pair" if paired else "donor")
    assert findings(rank(adata)).index.tolist() == ["M4"]


def test_pairs_take_out_what_donors_differ_in():
    obs = donors(6, 4).assign(sick=np.tile([False, True], 12))
    adata = counts(obs, {0: np.repeat([-3, 3, -2, 2, 0, 1], 4) + 0.5 * obs["sick"]}, depth=100)
    sb.model.BINN.setup_anndata(adata, labels_key="sick", group_key="donor")
    best = findings(rank(adata)).loc["M0"]
    assert 0.3 < best["ci_low"] < best["ci_high"] < 0.7


def test_cells_are_not_replicates(caplog):
    obs = donors(2, 40)
    table = rank(pooled(counts(obs, {0: 2 * obs["sick"]})))
    assert (table.index[0], table["padj"].min()) == ("M0", 1)
    assert "too few replicates" in caplog.text


@pytest.mark.parametrize("argument", ["batch_key", "categorical_covariate_keys"])
def test_what_a_named_confounder_explains_is_no_finding(argument):
    obs = donors(24, 2)
    obs["site"] = np.where(obs["sick"] ^ obs["donor"].isin(["D0", "D1", "D2", "D3"]), "A", "B")
    adata = counts(obs, {0: obs["sick"], 5: 2 * (obs["site"] == "A")})
    assert rank(pooled(adata)).loc["M5", "ci_low"] > 0.5
    table = rank(pooled(adata, **{argument: "site"}))
    assert findings(table).index.tolist() == ["M0"]
    assert abs(table.loc["M5", "effect"]) < 0.15


def test_meaningless_labels_seldom_list_anything():
    cohorts = [clinic(seed, n_donors=12, n_cells=3, n_strays=2) for seed in range(30)]
    assert sum(len(findings(rank(adata, n_permutations=199))) > 0 for adata in cohorts) <= 3


@pytest.mark.parametrize("seed", range(3))
def test_depth_alone_is_no_finding_even_where_pathways_differ_in_abundance(seed):
    obs = donors(16, 5)
    abundances = {module: np.full(len(obs), module / 3 - 3) for module in range(20)}
    assert findings(rank(pooled(counts(obs, abundances, seed, depth=np.where(obs["sick"], 0.4, 4))))).empty


@pytest.mark.parametrize(
    "setup",
    [
        {"labels_key": "value"},
        {"labels_key": "event", "time_key": "time"},
        {"labels_key": "grade", "task": "ordinal"},
        {"labels_key": "grade"},
    ],
)
def test_values_risks_and_several_classes(setup):
    adata = patients(n_rows=95, n_genes=240)
    sb.model.BINN.setup_anndata(adata, continuous_covariate_keys="age", **setup)
    table = rank(adata, target="high", independent_rows=True)
    assert findings(table)["direction"].to_dict() == {"M0": "up"}


def test_by_cell_type_says_where_and_whether_types_differ():
    obs = donors(12, 12)
    table = rank(pooled(counts(obs, {0: obs["sick"], 1: obs["sick"] & (obs["type"] == "T")})), by="type")
    found = findings(table)
    assert sorted(zip(found.index, found["group"], strict=True)) == [
        ("M0", "B"),
        ("M0", "NK"),
        ("M0", "T"),
        ("M1", "T"),
    ]
    assert table.loc["M1", "padj_between"].max() < 0.05 < table.loc["M0", "padj_between"].min()


def test_an_effect_does_not_grow_with_the_number_of_cells():
    obs = donors(12, 48)
    adata = counts(obs, {0: 2 * obs["sick"]}, depth=0.3)
    effects = [rank(pooled(adata[::step].copy())).loc["M0", "effect"] for step in (1, 4)]
    np.testing.assert_allclose(effects, 2, rtol=0.1)


@pytest.mark.parametrize("by", [None, "type"])
def test_more_cells_of_a_type_are_abundance_and_no_pathway(by):
    obs = donors(12, 60)
    obs = obs[obs["sick"] | (obs["type"] != "T") | (obs.index % 15 == 0)]
    adata = counts(obs, {0: 3 * (obs["type"] == "T")})
    assert "M0" in findings(rank(pooled(adata))).index
    found = findings(rank(pooled(adata, cell_type_key="type"), by=by))
    assert found[["name", "evidence", "direction"]].values.tolist() == [["Abundance of T", "abundance", "up"]]


def test_a_signed_net_sets_the_direction():
    obs = donors()
    signs = np.array([1, -1] * 6)
    adata = counts(obs, {0: -np.outer(obs["sick"], signs)})
    net = pd.DataFrame({"source": [f"M{place // 12}" for place in range(240)], "target": adata.var_names})
    net["weight"] = np.resize(signs, 240) * 0.3
    sb.pp.pathway_masks(adata, net, n_levels=1, key_added="reactome", organism="other")
    found = findings(rank(pooled(adata)))
    assert found["direction"].to_dict() == {"M0": "down"}
    assert found["effect"].item() == pytest.approx(-1, abs=0.1)
    assert sb.get.net(adata).query("source == 'M0'")["weight"].tolist() == signs.tolist()


def test_the_network_finds_an_interaction():
    adata = sb.datasets.simulate("interaction", n_donors=8, n_cells=150, n_genes=300, n_planted=15, effect=2)
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    found = findings(rank(adata, target="case", max_epochs=None))
    assert set(found["evidence"]) == {"network"}
    planted = adata.var["planted"][found["features"].str.split("; ").explode()]
    assert set(planted) >= {"R-HSA-913531", "R-HSA-611105"}
    assert (planted != "").mean() > 0.8


def test_the_table_and_the_attribution_agree_on_what_leads():
    obs = donors()
    adata = pooled(counts(obs, {7: obs["sick"], 2: 0.4 * obs["sick"]}))
    sb.tl.attribute(adata, sb.tl.train(adata, max_epochs=1, progress_bar=False), target=True)
    assert rank(adata).index[:2].tolist() == sb.get.attributions(adata).index[:2].tolist() == ["M7", "M2"]


def test_regions_are_compared_within_sections(caplog):
    caplog.set_level("INFO", "scbinn")
    table = rank(prepare(tissue(n_patients=5, n_cells=15)))
    assert "5 replicates of 'patient', 5 compared within themselves" in caplog.text
    assert (table.index[0], table["direction"].iloc[0]) == ("ifn", "up")
    assert {gene.removesuffix(" ↑") for gene in table["genes"].iloc[0].split(", ")} == set(GENES[:5])


def test_modalities_and_branches():
    table = rank(prepare_cite(cite_seq(n_cells=10)), BRANCHES)
    assert table.index[0] == "ifn"
    assert table["genes"].iloc[0].split()[0] in SETS["ifn"]


def test_too_few_permutations_are_added_to():
    obs = donors()
    assert findings(rank(pooled(counts(obs, {0: obs["sick"]})), n_permutations=5)).index.tolist() == ["M0"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoders": sb.Encoder(mask="shuffled")}, "not pathways"),
        ({"level": 3}, "level=3"),
        ({"target": "x"}, "classes"),
        ({"by": "label"}, "nothing to compare"),
    ],
)
def test_mistakes_are_named(adata, options, message):
    with pytest.raises(ValueError, match=message):
        rank(adata, **options)


def test_rows_are_replicates_only_if_said_to_be():
    adata = patients(n_rows=20)
    sb.model.BINN.setup_anndata(adata, labels_key="sick")
    with pytest.raises(ValueError, match="independent_rows=True"):
        rank(adata)
