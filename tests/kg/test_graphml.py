import igraph
import networkx as nx
import pytest

from scbinn import kg

EDGES = [["007", "NA", "binds", 0.5], ["007", "NA", "treats", 2], ["NA", "007", "treats", 3]]
KEYS = """<key id="w" for="edge" attr.name="weight" attr.type="double"><default>4</default></key>
<key id="n" for="node" attr.name="name" attr.type="string"/><key id="y" for="node" yfiles.type="nodegraphics"/>"""


def read(folder, body, prologue=""):
    (folder / "g.graphml").write_text(f"{prologue}<graphml>{KEYS}<graph>\n{body}</graph></graphml>", encoding="utf-8")
    return kg.read_graphml(folder / "g.graphml")


@pytest.mark.parametrize("name", ["g.graphml", "g.graphml.gz"])
def test_a_multigraph_from_networkx(tmp_path, name):
    written = nx.MultiDiGraph()
    written.add_node("007", name="<b>Sjögren & co</b>", type="disease", code="12", rank=3, rare=True)
    written.add_nodes_from(["NA", "alone"], type="gene")
    written.add_edges_from((a, b, {"relation": relation, "weight": weight}) for a, b, relation, weight in EDGES)
    nx.write_graphml(written, tmp_path / name)
    graph = kg.read_graphml(tmp_path / name)
    assert kg.edges(graph).to_numpy().tolist() == EDGES
    assert graph.obs.loc["007"].tolist() == ["<b>Sjögren & co</b>", "disease", "12", 3, True]
    assert graph.obs["name"].tolist()[1:] == ["NA", "alone"]
    graph.write_h5ad(tmp_path / "g.h5ad")


def test_a_multigraph_from_igraph(tmp_path):
    igraph.Graph.TupleList(EDGES, directed=True, edge_attrs=["kind", "weight"]).write_graphml(str(tmp_path / "g.xml"))
    graph = kg.read_graphml(tmp_path / "g.xml", node_columns={"id": "name"}, edge_columns={"relation": "kind"})
    assert kg.edges(graph).to_numpy().tolist() == EDGES
    assert kg.read_graphml(tmp_path / "g.xml").obs_names.tolist() == ["n0", "n1"]


def test_defaults_nested_graphs_and_drawings_on_one_line(tmp_path):
    body = (
        '<edge source="a" target="b"/><edge source="b" target="a"><data key="w">1</data></edge>'
        '<node id="a"><graph><node id="b"><data key="y"><node>round</node></data></node></graph>'
        '<data key="n">outer</data></node>'
    )
    graph = read(tmp_path, body)
    assert graph.obs.to_numpy().tolist() == [["outer", "node"], ["b", "node"]]
    assert graph.obsp["edge"].toarray().tolist() == [[0, 4], [1, 0]]
    assert not read(tmp_path, '<node id="a"/>').obsp


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('<node id="a"/>\n<edge source="a" target="b"/>', r"not the id of a node: line 4 \('b'\)"),
        ('<node id="a"/>\n<node id="a"/>', "'id' repeats: line 3 .* line 4"),
        ("<node/>", "missing: line 3"),
        ('<node id="a"><data key="z">1</data></node>', "Line 3 .* no <key>"),
        ('<edge source="a" target="a"><data key="w">high</data></edge>', "'high' as 'weight'"),
        ("<hyperedge/>", "hyperedge"),
        ("</graph><graph>", "second graph"),
        ("<node", "not well-formed"),
        ("", "no nodes"),
    ],
)
def test_bad_files_are_refused_by_line(tmp_path, body, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, body)


def test_entities_are_never_expanded(tmp_path):
    (other := tmp_path / "other.dtd").write_text('<!ENTITY e "text">')
    node = '<node id="a"><data key="n">&e;</data></node>'
    outside = f'SYSTEM "{other.as_uri()}"'
    for definition in ['[<!ENTITY e "text">]', f"[<!ENTITY e {outside}>]", outside]:
        with pytest.raises(ValueError, match="XML entity 'e'"):
            read(tmp_path, node, f"<!DOCTYPE graphml {definition}>")
    assert read(tmp_path, '<node id="a"/>', f"<!DOCTYPE graphml {outside}>").n_obs == 1
