"""The calls that users wait for, with their defaults, as multiples of one logistic regression."""

import copy
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anndata as ad
import numpy as np
import resampled
import scanpy as sc
from jobs import peak_gb, seconds
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors

import scbinn as sb

N_HELD_OUT = 2  # donors
N_NEIGHBORS = 15
ONE_PENALTY = partial(LogisticRegression, C=0.1)


def normalized(adata: ad.AnnData) -> ad.AnnData:
    """Apply Scanpy's normalisation to a copy."""
    logs = ad.AnnData(adata.X.copy(), adata.obs[["label"]])
    sc.pp.normalize_total(logs, target_sum=1e4)
    sc.pp.log1p(logs)
    return logs


def one_fit(adata: ad.AnnData, learner: Callable = ONE_PENALTY) -> LogisticRegression:
    """Normalise, and fit scikit-learn's logistic regression to the labelled cells."""
    logs = normalized(adata if adata.obs["label"].notna().all() else adata[adata.obs["label"].notna()])
    return learner().fit(logs.X, logs.obs["label"])


def in_fits(design: str, n_cells: int, names: list[str]) -> dict[str, float]:
    """Time `train` and the named other jobs, after a small run of each that loads its code."""
    adata = resampled.cohort(design, n_cells)
    small = resampled.cohort(design, 2000, seed=1)
    one_fit(small)
    sb.tl.attribute(small, sb.tl.train(small, progress_bar=False))
    sb.tl.rank_pathways(small, progress_bar=False)

    unit = min(seconds(lambda: one_fit(adata)) for _ in range(2))
    unlabelled = copy.copy(adata)
    unlabelled.uns = adata.uns | {"binn_setup": {**adata.uns["binn_setup"], "labels_key": None}}
    models = []
    jobs = {
        "train": lambda: models.append(sb.tl.train(adata, progress_bar=False)),
        "attribute": lambda: sb.tl.attribute(adata, models[0]),
        "rank": lambda: sb.tl.rank_pathways(adata, progress_bar=False),
        "rank by": lambda: sb.tl.rank_pathways(adata, by="cell_type", progress_bar=False),
        "programmes": lambda: sb.tl.train(unlabelled),
        "cross_validate": lambda: sb.tl.cross_validate(adata, progress_bar=False),
        "no baselines": lambda: sb.tl.cross_validate(adata, baselines=False, progress_bar=False),
        "LogisticRegressionCV": lambda: one_fit(adata, LogisticRegressionCV),
    }
    return {"one fit, s": unit} | {name: seconds(jobs[name]) / unit for name in ["train", *names]} | {"peak": peak_gb()}


def accuracy(design: str, n_cells: int) -> dict[str, float]:
    """Score both on the cells of donors that neither saw."""
    adata = resampled.cohort(design, n_cells)
    is_new = adata.obs["donor"].cat.codes < N_HELD_OUT
    seen, new = adata[~is_new].copy(), adata[is_new].copy()
    calls = {
        "scbinn": sb.tl.train(seen, progress_bar=False).predict(new).iloc[:, 1].to_numpy(),
        "logistic regression": one_fit(seen).decision_function(normalized(new).X),
    }
    known = new.obs["label"].notna().to_numpy()
    return {name: roc_auc_score(new.obs["label"][known], values[known]) for name, values in calls.items()}


def in_tissue(n_cells: int, labels_key: str) -> dict[str, float]:
    """Time the default fit and its predictions, after a small run that loads their code."""
    sb.tl.train(resampled.embryos(2000, "halves"), progress_bar=False)
    adata = resampled.embryos(n_cells, labels_key)
    models = []
    times = {"train": seconds(lambda: models.append(sb.tl.train(adata, progress_bar=False)))}
    times["predict"] = seconds(models[0].predict)
    return times | {"network": sb.get.branches(models[0])["network"].all(), "peak": peak_gb()}


def neighbors(n_cells: int) -> dict[str, float]:
    """Time a graph from the counts of 1,000 genes, and find its recall on given components."""
    adata = resampled.blood_cells(n_cells, np.random.default_rng(0))
    adata = adata[:, np.sort(np.argsort(-adata.X.getnnz(axis=0))[:1000])].copy()
    sb.pp.neighbors(adata[:500].copy(), n_neighbors=N_NEIGHBORS)
    figures = {"from counts, s": seconds(lambda: sb.pp.neighbors(adata, n_neighbors=N_NEIGHBORS))}
    points = adata.obsm["X_pca"] = sc.pp.pca(normalized(adata).X, svd_solver="arpack")
    figures["from X_pca, s"] = seconds(lambda: sb.pp.neighbors(adata, n_neighbors=N_NEIGHBORS))
    exact = NearestNeighbors(n_neighbors=N_NEIGHBORS + 1).fit(points).kneighbors_graph(points[:2000])
    return figures | {"recall": adata.obsp["knn_connectivities"][:2000].multiply(exact).sum() / 2000 / N_NEIGHBORS}


def writing(n_cells: int) -> dict[str, float]:
    """Time writing the data after `attribute`, over the time before it."""
    adata = resampled.cohort("cells", n_cells)
    model = sb.tl.train(adata, progress_bar=False)
    writers = {"zarr": adata.write_zarr, "h5ad": adata.write_h5ad}

    def times() -> np.ndarray:
        with tempfile.TemporaryDirectory() as folder:
            jobs = [partial(write, Path(folder) / f"data.{name}") for name, write in writers.items()]
            return np.array([min(seconds(job) for _ in range(3)) for job in jobs])

    before = times()
    sb.tl.attribute(adata, model)
    return dict(zip(writers, times() / before, strict=True))


def from_disk(path: Path) -> dict[str, float]:
    """Build the spatial graph, train, predict and rank, with X left in the file."""
    adata = ad.read_h5ad(path, backed="r")
    models = []
    jobs = {
        "graph and setup": lambda: resampled.set_up(adata, "spatial"),
        "train": lambda: models.append(sb.tl.train(adata, progress_bar=False)),
        "predict": lambda: sb.tl.predict(adata, models[0]),
        "rank": lambda: sb.tl.rank_pathways(adata, progress_bar=False),
    }
    times = {name: seconds(job) for name, job in jobs.items()}
    figures = {"total": sum(times.values()), "peak": peak_gb(), "held-out AUROC": models[0].held_out["auroc"].iloc[0]}
    return times | figures | {"share stored": adata.X.group["data"].size / adata.n_obs / adata.n_vars}


def without_label(path: Path, *, backed: bool) -> dict[str, float]:
    """Go from counts to niches."""
    adata = ad.read_h5ad(path, backed="r" if backed else None)
    models = []
    jobs = {
        "graph": lambda: sb.pp.spatial_neighbors(adata, library_key="section"),
        "setup": lambda: sb.model.BINN.setup_anndata(adata, graph_key="spatial", batch_key="donor", check_donors=False),
        "train": lambda: models.append(sb.tl.train(adata)),
        "niches": lambda: sb.tl.find_niches(adata, models[0]),
    }
    times = {name: seconds(job) for name, job in jobs.items()}
    figures = {"total": sum(times.values()), "peak": peak_gb(), "programmes": len(models[0].programs)}
    return times | figures | {"get.niches": seconds(lambda: sb.get.niches(adata))}


def public_cohorts() -> dict[str, float]:
    """Time Kang's 2,400 cells, and their 16 sums as a bulk study. The better of two runs leaves out imports."""
    cells = resampled.kang_with_types()
    cells.obs["label"] = cells.obs["condition"]
    bulk = sc.get.aggregate(cells, ["donor", "label"], "sum")
    bulk.X = bulk.layers.pop("sum")
    for adata in [cells, bulk]:
        sb.pp.pathway_masks(adata)
        resampled.set_up(adata, "cells")
    with tempfile.TemporaryDirectory() as folder:
        jobs = {
            "one fit": lambda: one_fit(cells),
            "train": lambda: sb.tl.train(cells, progress_bar=False),
            "rank bulk": lambda: sb.tl.rank_pathways(bulk, progress_bar=False),
            "rank by type": lambda: sb.tl.rank_pathways(cells, by="cell_type", progress_bar=False),
            "report": lambda: sb.tl.report(cells, Path(folder) / "report.html", progress_bar=False),
        }
        return {name: min(seconds(job) for _ in range(2)) for name, job in jobs.items()}
