import anndata
import numpy as np
import pandas as pd
import pytest
from helpers import small_ontology
from scipy import sparse

import scbinn as sb
from scbinn import kg

OBO = """format-version: 1.2
ontology: hp

[Term]
id: HP:1
name: All

[Term]
id: HP:2
name: Behaviour
is_a: HP:1 ! All

[Term]
id: HP:3
name: Anxiety
alt_id: HP:30
is_a: HP:2

[Term]
id: HP:4
name: Rash
is_a: HP:1

[Term]
id: HP:5
is_obsolete: true
"""
HPOA = "#version: 1\ndatabase_id\tqualifier\thpo_id\nD1\t\tHP:30\nD1\tNOT\tHP:4\nD1\t\tHP:5\nD9\t\tHP:4\n"


def graph_of(ids, relation="ppi", **columns):
    links = pd.DataFrame({"source": ids[:1], "target": ids[1:2], "relation": relation, "weight": 3})
    return kg.read_tables(pd.DataFrame({"id": ids, **columns}), links)


def triples(graph):
    return {" ".join(row[:3]) for row in kg.edges(graph).to_numpy()}


def test_terms_that_hold_a_node_are_added_and_all_else_is_kept(tmp_path):
    old = graph_of(["MX1", "LCK", "other"], count=[1, 2, 3], flag=[True, False, True])
    x = sparse.csr_matrix(np.ones((3, 2)))
    graph = anndata.AnnData(x, old.obs.assign(note="n"), obsp=dict(old.obsp), obsm={"v": np.ones((3, 2))}, uns={"a": 1})
    grown = kg.add_ontology(graph, small_ontology())
    assert triples(grown) == {
        "MX1 LCK ppi",
        "MX1 ifn annotated_to",
        "LCK tcr annotated_to",
        "ifn immune is_a",
        "tcr immune is_a",
    }
    assert grown.obs.loc["ifn", ["name", "type"]].tolist() == ["Interferon", "term"]
    assert (graph.n_obs, list(graph.obsp), graph.obsp["ppi"].shape) == (3, ["ppi"], (3, 3))
    grown.write_zarr(tmp_path / "g.zarr")
    grown.write_h5ad(tmp_path / "g.h5ad")
    back = anndata.read_h5ad(tmp_path / "g.h5ad")
    assert back.obsm["v"][:, 0].tolist() == back.X.toarray()[:, 0].tolist() == [1, 1, 1, 0, 0, 0]
    assert (back.obs["count"].dtype, back.obs["flag"].sum(), back.uns["a"]) == ("Int64", 2, 1)
    again = kg.add_ontology(grown, small_ontology())
    pd.testing.assert_frame_equal(kg.edges(again), kg.edges(grown))


def test_an_obo_file_with_annotations(tmp_path, caplog):
    (tmp_path / "hp.obo").write_text(OBO)
    (tmp_path / "phenotype.hpoa").write_text(HPOA)
    options = {"annotation_columns": {"node": "database_id", "term": "hpo_id"}, "relation": "has"}
    graph = graph_of(["D1", "HP:2"], "has")
    grown = kg.add_ontology(graph, tmp_path / "hp.obo", annotations=tmp_path / "phenotype.hpoa", **options)
    assert triples(grown) == {"D1 HP:2 has", "D1 HP:3 has", "HP:3 HP:2 is_a", "HP:2 HP:1 is_a"}
    assert sorted(grown.obsp["has"].data) == [1, 3]
    assert "obsolete or unknown terms: 'HP:5'" in caplog.text
    assert triples(kg.add_ontology(graph, tmp_path / "hp.obo")) == {"D1 HP:2 has", "HP:2 HP:1 is_a"}


def test_nodes_are_matched_by_a_column_a_type_or_as_genes():
    graph = graph_of(["916", "b", "c"], symbol=["MX1", "SEPT7", "MX1"], type=["gene", "gene", "drug"])
    with pytest.raises(ValueError, match=r"No node is annotated.*match_key='symbol'"):
        kg.add_ontology(graph, small_ontology())

    def annotated(**options):
        return {each for each in triples(kg.add_ontology(graph, small_ontology(), **options)) if "annotated" in each}

    assert annotated(match_key="symbol", types="gene") == {"916 ifn annotated_to"}
    assert annotated(resolve_genes=True) == {"916 tcr annotated_to"}
    assert "b cycle annotated_to" in annotated(match_key="symbol", resolve_genes=True)


def test_a_bundled_ontology():
    grown = kg.add_ontology(graph_of(["CD3E", "LCK"]), "reactome")
    assert {"TCR signaling", "Immune System"} <= set(grown.obs["name"])
    assert "Muscle contraction" not in set(grown.obs["name"])


def test_bad_ontologies_are_refused():
    graph = graph_of(["TP53", "MDM2"])
    with pytest.raises(ValueError, match="is not 'reactome'"):
        kg.add_ontology(graph, "kegg")
    with pytest.raises(ValueError, match="'TP53' are ids of both"):
        kg.add_ontology(graph, sb.Ontology(None, pd.DataFrame({"term": "TP53", "gene": ["TP53", "MDM2"]})))
