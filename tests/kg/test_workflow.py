"""From a topic to scored modules, on a graph of rare diseases."""

import numpy as np
import pytest
from helpers import outside_file
from sklearn.metrics import adjusted_mutual_info_score

from scbinn import kg

N_LABELLED = {"hitop": 34, "rdoc": 134, "label": 225}


@pytest.fixture
def graph():
    folder = outside_file("kg/rare_disease")
    whole = kg.read_tables(folder / "nodes.tsv.gz", folder / "edges.tsv.gz")
    whole.obsm["X_text"] = np.load(folder / "text_minilm_pca128.npy")
    graph = kg.extract_topic(whole, kg.Topic.psychiatry())
    for vocabulary in ["hitop", "rdoc"]:
        kg.keyword_labels(graph, vocabulary, types=["disease", "phenotype"])
    return graph


def ami(graph, labels_key, key="module"):
    found = kg.align(graph, labels_key, key=key, n_resamples=0).scores["ami"]
    labelled = graph.obs.dropna(subset=labels_key)
    assert found == pytest.approx(adjusted_mutual_info_score(labelled[labels_key], labelled[key]), abs=1e-9)
    return found


def test_keyword_labels_agree_with_modules_through_the_names(graph, caplog):
    assert graph.n_obs == 1606
    assert graph.obs[list(N_LABELLED)].count().to_dict() == N_LABELLED

    kg.partition(graph, key_added="edges_only", progress_bar=False)
    without_text = ami(graph, "rdoc", "edges_only")
    assert "circular" not in caplog.text
    kg.partition(graph, use_rep="X_text", progress_bar=False)
    assert ami(graph, "rdoc") > without_text + 0.1
    assert "circular" in caplog.text


def test_the_screened_graph_keeps_stable_modules_that_follow_other_labels(graph, caplog):
    for vocabulary in ["hitop", "rdoc"]:
        graph = kg.screen_leaks(graph, kg.vocabulary(vocabulary), labels_key="label")
    assert graph.n_obs == 1444
    assert graph.obs[list(N_LABELLED)].count().to_dict() == {"hitop": 0, "rdoc": 0, "label": 150}

    kg.partition(graph, use_rep="X_text", progress_bar=False)
    kg.partition(graph, method="leiden", key_added="leiden")
    assert ami(graph, "label") > max(0.18, ami(graph, "label", "leiden"))
    assert "circular" not in caplog.text
    with pytest.raises(ValueError, match="missing for every node"):
        kg.align(graph, "hitop")

    pairs = kg.stability(graph, n_resamples=2, progress_bar=False)
    assert pairs["ari"].between(0.4, 0.95).tolist() == [True] * 3
    assert pairs["n_modules_second"].between(4, 14).all()

    assert [bar.get_height() for bar in kg.pl.sizes(graph).patches] == graph.obs["module"].value_counts().tolist()
    loss = kg.pl.training(graph, ["loss"]).lines[0].get_ydata()
    assert loss[-1] < 0.8 * loss[0]
    rows = {label.get_text() for label in kg.pl.alignment(kg.align(graph, "label")).get_yticklabels()}
    assert "Rare inborn errors of metabolism" in rows
