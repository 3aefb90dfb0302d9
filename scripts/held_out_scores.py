"""Leave out one section at a time of two spatial cohorts, and print the AUROC table of docs/accuracy.md."""

import logging
import os
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import scbinn as sb

COHORTS = {"her2st": "tumor", "starmap_mpfc": "layer"}
MODELS = {
    "Encoder()": (sb.Encoder(), None),
    "Encoder(), batches of 512": (sb.Encoder(), 512),
    "Encoder(conv=None)": (sb.Encoder(conv=None), None),
    'Encoder.paper(conv="gcn")': (sb.Encoder.paper(conv="gcn"), None),
    'Encoder.paper(conv="gcn"), batches of 512': (sb.Encoder.paper(conv="gcn"), 512),
}
SEEDS = range(3)
PENALTIES = [1e-2, 1e-4]


def auroc(labels: pd.Series, probabilities: pd.DataFrame) -> float:
    """Average one-against-the-rest AUROC over the classes, on the labelled cells."""
    known = labels.notna().to_numpy()
    return np.mean([roc_auc_score(labels[known] == name, column[known]) for name, column in probabilities.items()])


def logistic(adata: ad.AnnData, labels: pd.Series, test: np.ndarray, n_hops: int, c: float) -> pd.DataFrame:
    """Fit logistic regression on log-normalised expression, averaged over the graph `n_hops` times."""
    x = sc.pp.normalize_total(adata, target_sum=np.median(adata.X[~test].sum(axis=1).A1), inplace=False)["X"]
    x = np.log1p(x.toarray())
    graph = adata.obsp["spatial_connectivities"] + sparse.identity(adata.n_obs, dtype=np.float32)
    for _ in range(n_hops):
        x = graph @ x / graph.sum(axis=1).A
    known = ~test & labels.notna().to_numpy()
    model = make_pipeline(StandardScaler(), LogisticRegression(C=c, class_weight="balanced", max_iter=1000))
    return pd.DataFrame(model.fit(x[known], labels[known]).predict_proba(x[test]), columns=model.classes_)


def main() -> None:
    """Print each model's mean over sections and seeds, and the range of that mean over seeds."""
    logging.getLogger("scbinn").setLevel(logging.WARNING)
    rows = []
    for cohort, labels_key in COHORTS.items():
        adata = ad.read_h5ad(Path(os.environ["SCBINN_DATA"]) / "data" / f"{cohort}.h5ad")
        sb.pp.pathway_masks(adata)
        sb.pp.spatial_neighbors(adata, library_key="section")
        sb.model.BINN.setup_anndata(adata, labels_key=labels_key, group_key="section", graph_key="spatial")
        labels = adata.obs[labels_key]
        for section in adata.obs["section"].unique():
            test = (adata.obs["section"] == section).to_numpy()
            for name, (encoder, size) in MODELS.items():
                for seed in SEEDS:
                    model = sb.tl.train(adata[~test].copy(), encoder, batch_size=size, rng=seed, progress_bar=False)
                    rows.append((cohort, name, seed, auroc(labels[test], model.predict(adata[test]))))
            for name, n_hops in [("Logistic regression", 0), ("Logistic regression, graph-averaged", 3)]:
                for c in PENALTIES:
                    score = auroc(labels[test], logistic(adata, labels, test, n_hops, c))
                    rows.append((cohort, f"{name}, C={c}", 0, score))
    scores = pd.DataFrame(rows, columns=["cohort", "model", "seed", "auroc"])
    by_seed = scores.groupby(["cohort", "model", "seed"], sort=False)["auroc"].mean()
    print(by_seed.groupby(["cohort", "model"], sort=False).agg(["mean", "min", "max"]).round(3).to_string())


if __name__ == "__main__":
    main()
