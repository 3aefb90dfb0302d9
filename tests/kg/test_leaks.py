import anndata
import networkx as nx
import numpy as np
import pandas as pd
import pytest

from scbinn import kg


@pytest.fixture
def graph():
    nodes = pd.DataFrame(
        [
            ["a", "Panic-attacks", "disease", None, "fear"],
            ["b", "Hispanic", "group", None, "fear"],
            ["DSM:3", "c", "disease", None, "mood"],
            ["d", "d", "gene", "x|PANIC", None],
            ["e", "e", "gene", None, "panic"],
            ["f", "f", "gene", None, None],
        ],
        columns=["id", "name", "type", "synonyms", "label"],
    )
    return kg.read_tables(nodes, pd.DataFrame({"source": ["a", "a", "e"], "target": ["b", "e", "f"]}))


@pytest.mark.parametrize("kind", ["h5ad", "zarr"])
def test_every_text_is_screened_and_the_report_survives_storage(graph, tmp_path, kind):
    screened = kg.screen_leaks(graph, ["panic", "dsm"], labels_key="label")
    getattr(screened, f"write_{kind}")(tmp_path / f"g.{kind}")
    report = getattr(anndata, f"read_{kind}")(tmp_path / f"g.{kind}").uns["leaks"]
    assert screened.obs_names.tolist() == ["b", "e", "f"]
    assert report["nodes"]["column"].to_dict() == {"a": "name", "DSM:3": "id", "d": "synonyms"}
    assert report["nodes"]["term"].tolist() == ["panic", "dsm", "panic"]
    assert report["coverage"].T.to_dict("list") == {"fear": [2, 1, 0], "mood": [1, 0, 0], "panic": [1, 1, 1]}
    assert report["summary"].loc["labelled_nodes"].tolist() == [4, 2]
    assert (graph.n_obs, dict(graph.uns)) == (6, {})


@pytest.mark.parametrize(
    ("terms", "options", "removed"),
    [
        ("panic", {}, ["a", "d", "e"]),
        ("panic", {"columns": "name"}, ["a"]),
        ("panic", {"types": "gene", "labels_key": "label"}, ["d"]),
        ("panic attack*", {}, ["a"]),
        ("gout", {}, []),
        (pd.DataFrame({"keywords": [["dsm"]]}, index=["Hispanic"]), {}, ["b", "DSM:3"]),
    ],
)
def test_what_is_removed(graph, tmp_path, terms, options, removed):
    screened = kg.screen_leaks(graph, terms, **options)
    assert screened.uns["leaks"]["nodes"].index.tolist() == removed
    screened.write_h5ad(tmp_path / "g.h5ad")


def test_a_shipped_vocabulary_and_its_own_labels(graph):
    kg.keyword_labels(graph, "hitop")
    graph.obs.loc["f", "hitop"] = "Internalizing"
    assert kg.screen_leaks(graph, kg.vocabulary("hitop")).obs_names.tolist() == ["b", "DSM:3", "f"]


@pytest.mark.parametrize("seed", range(3))
def test_connectivity_against_networkx(seed):
    def counts(network):
        sizes = [len(part) for part in nx.weakly_connected_components(network)]
        return [len(network), network.number_of_edges(), len(sizes), max(sizes), nx.number_of_isolates(network)]

    network = nx.gnm_random_graph(40, 45, seed, directed=True)
    names = np.random.default_rng(seed).choice(["leak", "fine", "good"], 40)
    graph = kg.read_tables(pd.DataFrame({"id": range(40), "name": names}), nx.to_pandas_edgelist(network))
    summary = kg.screen_leaks(graph, "leak").uns["leaks"]["summary"]
    assert summary["before"].tolist() == counts(network)
    assert summary["after"].tolist() == counts(network.subgraph(np.flatnonzero(names != "leak").tolist()))


@pytest.mark.parametrize(
    ("terms", "options", "message"),
    [
        ([], {}, "empty"),
        ("hitop", {}, "vocabulary"),
        (["gene", "disease", "group"], {}, "Every node matches"),
        ("panic", {"columns": "title"}, "columns='title'"),
        (pd.DataFrame({"keywords": ["panic"]}), {}, "list of 'keywords'"),
    ],
)
def test_bad_screens_are_refused(graph, terms, options, message):
    with pytest.raises(ValueError, match=message):
        kg.screen_leaks(graph, terms, **options)
