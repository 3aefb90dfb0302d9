"""The seconds that each public call takes, beside the whole jobs. A plot's include drawing it."""

import json
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anndata as ad
import igraph
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import resampled

import scbinn as sb

N_GENES = 2000
PATHWAY = "Interferon Signaling"


class Stopwatch:
    """Makes calls, and keeps their `seconds` by name. Of several calls of one function, the last counts."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    def __call__(self, function: Callable, *arguments: object, **options: object) -> Any:
        """Time one call, and return its result."""
        start = time.perf_counter()
        result = function(*arguments, **options)
        for number in plt.get_fignums():
            plt.figure(number).canvas.draw()
        package = ".".join(part for part in function.__module__.split(".")[1:] if not part.startswith("_"))
        self.seconds[f"{package}.{function.__qualname__}".lstrip(".")] = time.perf_counter() - start
        plt.close("all")
        return result


def on_cells(n_cells: int, folder: Path) -> dict[str, float]:
    """Go from tumour spots to every table and plot."""
    adata = resampled.spots(n_cells, np.random.default_rng(0), n_genes=N_GENES)
    timed = Stopwatch()
    timed(sb.pp.pathway_masks, adata)
    timed(sb.pp.spatial_neighbors, adata, library_key="section")
    timed(sb.model.BINN.setup_anndata, adata, labels_key="label", group_key="donor", graph_key="spatial")
    for function in [sb.get.masks, sb.get.mapping, sb.get.terms, sb.get.net]:
        timed(function, adata)
    for function in [sb.tl.homophily, sb.get.neighborhoods, sb.pl.homophily]:
        timed(function, adata, labels_key="label", graph_key="spatial")
    timed(sb.get.pyg_data, adata, graph_key="spatial")
    _of_a_model(timed, adata, folder)
    _of_many_fits(timed, adata, folder)
    _of_survival(timed, adata)
    return timed.seconds


def _of_a_model(timed: Stopwatch, adata: ad.AnnData, folder: Path) -> None:
    model = timed(sb.tl.train, adata, progress_bar=False)
    timed(sb.tl.predict, adata, model)
    for method in [model.predict, model.get_latent_representation]:
        timed(method)
    timed(model.save, folder / "model", overwrite=True)
    timed(sb.model.BINN.load, folder / "model", adata)
    timed(sb.model.BINN.load_query_data, adata, model)
    for function in [sb.pl.history, sb.get.branches, sb.pl.branches]:
        timed(function, model)
    timed(sb.tl.attribute, adata, model)
    tables = [sb.get.attributions, sb.get.attributions_by_modality, sb.get.cell_scores, sb.get.flows]
    for function in [*tables, sb.pl.attribution, sb.pl.sankey, sb.pl.sankey_interactive]:
        timed(function, adata)
    for function in [sb.get.attributions_by, sb.pl.dotplot]:
        timed(function, adata, "donor")
    timed(sb.pl.spatial, adata, PATHWAY, library_key="section", library_id=[0, 1, 2, 3])


def _of_many_fits(timed: Stopwatch, adata: ad.AnnData, folder: Path) -> None:
    timed(sb.pl.ranking, timed(sb.tl.rank_pathways, adata, progress_bar=False))
    cv = timed(sb.tl.cross_validate, adata, progress_bar=False)
    for method in [cv.summary, cv.pooled, cv.compare, cv.by_group]:
        timed(method)
    timed(cv.save, folder / "cv", overwrite=True)
    timed(type(cv).load, folder / "cv")
    curves = [sb.get.roc, sb.get.precision_recall, sb.get.calibration]
    for function in [*curves, sb.pl.roc, sb.pl.precision_recall, sb.pl.calibration, sb.pl.cv_scores, sb.pl.cv_table]:
        timed(function, cv)
    timed(sb.tl.tune, adata, progress_bar=False)
    timed(sb.tl.report, adata, folder / "report.html", progress_bar=False)


def _of_survival(timed: Stopwatch, adata: ad.AnnData) -> None:
    """Make up times that follow the label."""
    rng = np.random.default_rng(0)
    adata.obs["days"] = rng.exponential(np.where(adata.obs["label"].cat.codes == 1, 100, 300)).round() + 1
    adata.obs["event"] = rng.random(adata.n_obs) < 0.7
    sb.model.BINN.setup_anndata(adata, labels_key="event", time_key="days", group_key="donor")
    timed(sb.tl.train(adata, progress_bar=False).predict_survival, times=[100, 200])
    cv = sb.tl.cross_validate(adata, n_repeats=1, baselines=False, progress_bar=False)
    timed(cv.hazard_ratios)
    for function in [sb.get.kaplan_meier, sb.pl.kaplan_meier]:
        timed(function, cv)


def on_graph(share: float, folder: Path) -> dict[str, float]:
    """Go from a `share` of the gene multiplex's nodes to every table and plot."""
    nodes, edges = sb.datasets.gene_multiplex()
    nodes = nodes.sample(frac=share, random_state=0).assign(label=lambda table: table["id"].str[0])
    edges = edges[edges["source"].isin(nodes["id"]) & edges["target"].isin(nodes["id"])]
    timed = Stopwatch()
    graph = _read_graphs(timed, nodes, edges, folder)
    timed(sb.kg.edges, graph)
    timed(sb.kg.check_relations, graph, dict.fromkeys(graph.obsp, ("gene", "gene")))
    timed(sb.kg.add_ontology, graph, "reactome")
    timed(sb.kg.extract_topic, graph, sb.kg.Topic(keywords=["kinase"]))
    timed(sb.kg.keyword_labels, graph, "rdoc")
    timed(sb.kg.screen_leaks, graph, timed(sb.kg.vocabulary, "rdoc"))
    timed(sb.kg.partition, graph, progress_bar=False)
    timed(sb.kg.score_edges, graph, edges)
    timed(sb.kg.stability, graph, progress_bar=False)
    timed(sb.kg.to_ontology, graph)
    timed(sb.kg.pl.alignment, timed(sb.kg.align, graph, "label"))
    for function in [sb.kg.pl.sizes, sb.kg.pl.training]:
        timed(function, graph)
    return timed.seconds


def _read_graphs(timed: Stopwatch, nodes: pd.DataFrame, edges: pd.DataFrame, folder: Path) -> ad.AnnData:
    igraph.Graph.DataFrame(edges, use_vids=False).write_graphml(str(folder / "graph.graphml"))
    timed(sb.kg.read_graphml, folder / "graph.graphml")
    relations, names = pd.factorize(edges["relation"])
    ends = edges.rename(columns={"source": "node_one_id", "target": "node_two_id"})
    files = {
        "NER_ID_dict_cap_final": nodes.rename(columns={"id": "biokdeid", "name": "official name"}),
        "RelTypeInt": pd.DataFrame({"intRep": range(len(names)), "relType": names}),
        "DBRelations": ends.assign(relationship_type=relations, prob=1.0, direction="12"),
        "PubMedList": pd.DataFrame(),
    }
    for name, table in files.items():
        (folder / f"{name}.json").write_text(json.dumps(table.to_dict("records")))
    timed(sb.kg.read_ikraph, folder)
    nodes.to_csv(folder / "nodes.csv", index=False)
    edges.to_csv(folder / "edges.csv", index=False)
    return timed(sb.kg.read_tables, folder / "nodes.csv", folder / "edges.csv")
