import numpy as np
import pandas as pd
import pytest

from scbinn import kg

ALLOWED = {"treats": ("drug", "disease"), "acts/on": [("drug", "gene"), ["gene", "*"]]}


def random_graph(seed):
    rng = np.random.default_rng(seed)
    nodes = pd.DataFrame({"id": range(12), "type": ["drug", "disease", "gene"] * 4})
    links = pd.DataFrame(rng.integers(1, 12, size=(80, 3)), columns=["source", "target", "weight"])
    return kg.read_tables(nodes, links.assign(relation=rng.choice([*ALLOWED, "other"], 80)))


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_edges_are_split_as_a_loop_splits_them(seed, directed):
    def fits(relation, a, b):
        return {"treats": (a, b) == ("drug", "disease"), "acts|on": (a, b) == ("drug", "gene") or a == "gene"}[relation]

    graph = random_graph(seed)
    every, good, bad = kg.edges(graph).to_numpy().tolist(), [], []
    for edge in every:
        a, b = graph.obs["type"][edge[:2]]
        if edge[2] == "other" or fits(edge[2], a, b) or (not directed and fits(edge[2], b, a)):
            good.append(edge)
        else:
            bad.append([*edge, a, b])
    result = kg.check_relations(graph, ALLOWED, directed=directed)
    assert result.offending.to_numpy().tolist() == bad
    assert kg.edges(result.graph).to_numpy().tolist() == good
    assert kg.edges(graph).to_numpy().tolist() == every


def test_a_misspelt_type_is_reported(caplog):
    result = kg.check_relations(random_graph(0), {"treats": ("Drug", "disease")})
    assert "type(s) that the graph lacks: 'Drug'" in caplog.text
    assert "treats" not in result.graph.obsp


@pytest.mark.parametrize("rule", ["drug", None, ("drug", ["gene", "disease"]), {"drug", "gene"}])
def test_rules_must_be_pairs(rule):
    with pytest.raises(ValueError, match="pair"):
        kg.check_relations(random_graph(0), {"treats": rule})


def test_rules_for_another_graph_are_refused():
    with pytest.raises(ValueError, match="none of the graph's relations"):
        kg.check_relations(random_graph(0), {"cites": ("*", "*")})
