"""Print the tables of docs/kg.md and the last of docs/kg_graphs.md. Name some studies to run only those."""

import logging
import resource
import sys
import time

import anndata as ad
import cohorts
import graphs
import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import scbinn as sb

SEEDS = range(10, 15)  # Lower ones went into choosing the recipe.
METHODS = {
    "default": ({"use_rep": "text"}, SEEDS),
    "Leiden with text": ({"method": "leiden", "use_rep": "text"}, SEEDS),
    "Leiden": ({"method": "leiden"}, SEEDS),
    "default without text": ({}, SEEDS[:1]),
    "block model": ({"method": "sbm"}, SEEDS[:1]),
    "nosology preset": ({"use_rep": "text", "recipe": "nosology"}, SEEDS[:1]),
}


def alignment() -> None:
    """Score each method against the reference labels, which none of them sees."""
    for method, (options, seeds) in METHODS.items():
        for name in graphs.NAMES:
            graph, rows = graphs.read(name), []
            for seed in seeds:
                start = time.perf_counter()
                sb.kg.partition(graph, progress_bar=False, rng=seed, **options)
                row = {"seconds": time.perf_counter() - start, "modules": graph.obs["module"].nunique()}
                rows.append(row | {"ami": sb.kg.align(graph, "label", n_resamples=20).scores["ami"]})
            print(method, name, pd.DataFrame(rows).agg(["mean", "min", "max"]).round(3).to_dict("list"), flush=True)


def stability() -> None:
    """Compare partitions of 80% edge samples, and score a hidden tenth of the edges against pairs that are none."""
    for name in graphs.NAMES:
        graph, rng = graphs.read(name), np.random.default_rng(SEEDS[0])
        edges, types = sb.kg.edges(graph), graph.obs["type"].astype(str)
        pair = pd.Series(map(frozenset, zip(edges["source"], edges["target"], strict=True)))
        # A pair is hidden in all its relations.
        is_hidden = (rng.random(pair.nunique()) < 0.1)[pd.factorize(pair)[0]]
        seen = sb.kg.read_tables(graph.obs.reset_index(names="id"), edges[~is_hidden])
        seen.obsm["text"] = graph.obsm["text"]
        sb.kg.partition(seen, use_rep="text", progress_bar=False, rng=rng)
        hidden, nodes = edges[is_hidden], types.groupby(types).groups
        fake = hidden.assign(target=[rng.choice(nodes[kind].to_numpy()) for kind in types[hidden["target"]]])
        fake = fake[~pd.Series(map(frozenset, zip(fake["source"], fake["target"], strict=True))).isin(pair).to_numpy()]
        pairs = pd.concat([hidden.assign(is_edge=True), fake.assign(is_edge=False)], ignore_index=True)
        pairs["score"] = sb.kg.score_edges(seen, pairs)
        by_relation = {
            key: roc_auc_score(each["is_edge"], each["score"]) for key, each in pairs.groupby("relation", observed=True)
        }
        print(
            name,
            f"AUC {roc_auc_score(pairs['is_edge'], pairs['score']):.3f}",
            pd.Series(by_relation).round(3).to_dict(),
        )
        sb.kg.partition(graph, use_rep="text", progress_bar=False, rng=rng)
        table = sb.kg.stability(graph, n_resamples=3, progress_bar=False, rng=rng).query("first != 'full'")
        print(name, table[["ari", "vi"]].agg(["mean", "min"]).round(3).to_dict("list"), flush=True)


def size() -> None:
    """Partition a random near-tree with hubs: 60,000 nodes of 6 types, 69,000 edges of 20 relations, and text."""
    rng, n = np.random.default_rng(0), 60_000
    source = np.concatenate([np.arange(1, n), rng.integers(1, n, size=9001)])
    target = (source * rng.random(len(source)) ** 4).astype(int)
    edges = pd.DataFrame({"source": source, "target": target, "relation": rng.integers(20, size=len(source))})
    graph = sb.kg.read_tables(pd.DataFrame({"id": range(n), "type": rng.integers(6, size=n)}), edges)
    topics = rng.integers(40, size=n)
    topics[1:] = np.where(rng.random(n - 1) < 0.5, topics[target[: n - 1]], topics[1:])
    graph.obsm["text"] = rng.normal(size=(40, 128))[topics] + 2 * rng.normal(size=(n, 128))
    start = time.perf_counter()
    sb.kg.partition(graph, use_rep="text", progress_bar=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(f"{graph.obs['module'].nunique()} modules in {time.perf_counter() - start:.0f} s, {peak:.2f} GB", flush=True)


def her2st() -> None:
    """Predict tumour spots, with the genes outside Reactome in unannotated units, or learned or shuffled modules."""
    adata, graph = cohorts.spatial("her2st"), graphs.read("gene_multiplex")
    sb.kg.partition(graph, use_rep="text", progress_bar=False, rng=SEEDS[0])
    shuffled: ad.AnnData = graph.copy()
    shuffled.obs_names = np.random.default_rng(0).permutation(graph.obs_names)
    priors = {
        "extended": sb.kg.to_ontology(graph, extend="reactome"),
        "extended, shuffled": sb.kg.to_ontology(shuffled, extend="reactome"),
        "alone": sb.kg.to_ontology(graph),
        "alone, shuffled": sb.kg.to_ontology(shuffled),
    }
    for key, prior in priors.items():
        sb.pp.pathway_masks(adata, prior, key_added=key)
    models = {key: sb.Encoder(key) for key in ["reactome", *priors]}
    cv = sb.tl.cross_validate(adata, models, n_folds=4, n_repeats=1, baselines=False, progress_bar=False)
    print(cv, cv.scores.pivot(index="fold", columns="model", values="auroc").round(3).to_string(), sep="\n", flush=True)


def psychiatry() -> None:
    """Partition the psychiatric part of rare_disease, before and after screening out the keywords."""
    graph = screened = sb.kg.extract_topic(graphs.read("rare_disease"), sb.kg.Topic.psychiatry())
    for name in ["hitop", "rdoc"]:
        sb.kg.keyword_labels(graph, name, types=["disease", "phenotype"])
        screened = sb.kg.screen_leaks(screened, sb.kg.vocabulary(name), labels_key="label")
    for method in ["default", "Leiden with text", "default without text", "Leiden"]:
        for each in (graph, screened):
            sb.kg.partition(each, progress_bar=False, **METHODS[method][0])
        ami = {key: sb.kg.align(graph, key, n_resamples=0).scores["ami"] for key in ["hitop", "rdoc", "label"]}
        ami["screened"] = sb.kg.align(screened, "label", n_resamples=0).scores["ami"]
        ari = sb.kg.stability(graph, n_resamples=2, progress_bar=False)["ari"].agg(["min", "max"])
        print(method, graph.obs["module"].nunique(), pd.Series(ami | dict(ari)).round(2).to_dict(), flush=True)


if __name__ == "__main__":
    logging.getLogger("scbinn").setLevel(logging.WARNING)
    every = {each.__name__: each for each in [size, alignment, stability, her2st, psychiatry]}
    for study in sys.argv[1:] or every:
        every[study]()
