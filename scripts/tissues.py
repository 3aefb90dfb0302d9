"""Print, as Markdown, how well the default calls the cells of new tissue, beside a multi-scale logistic regression.

    python scripts/tissues.py [names of models or tasks]

`SCBINN_DATA` names the folder with `data/tissue_tasks.tsv`, its files, and the rival's `tissue_baselines.py`.
"""

import logging
import os
import runpy
import sys
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import anndata as ad
import cohorts
import numpy as np
import pandas as pd
import scanpy as sc
import studies
from sklearn.metrics import f1_score
from sklearn.model_selection import GroupKFold

import scbinn as sb

N_FOLDS = 3
RIVAL = "Rival"
DEFAULT = "Default"
LINEAR = "Linear path"
MODELS = {
    DEFAULT: sb.Encoder(),
    "Network": sb.Encoder(linear_path=False),
    "GCN": sb.Encoder(conv="gcn"),
    "GAT": sb.Encoder(conv="gat"),
}


def tasks() -> pd.DataFrame:
    """Return a row per task, by name."""
    return studies.read_table("tissue_tasks.tsv")


def read(task: pd.Series) -> ad.AnnData:
    """Read a task's file. A spot that its annotator could not call has no label."""
    adata = cohorts.read(task["file"])
    adata.obs[task["label"]] = adata.obs[task["label"]].astype(object).replace("undetermined", None)
    return adata


def folds(adata: ad.AnnData, task: pd.Series) -> Iterator[np.ndarray]:
    """Mark each fold's training cells."""
    groups = adata.obs[task["group"]]
    for training, _ in GroupKFold(min(N_FOLDS, groups.nunique())).split(adata.obs, groups=groups):
        yield np.isin(np.arange(adata.n_obs), training)


def holds_whole_sections(adata: ad.AnnData, task: pd.Series) -> bool:
    """Tell whether the groups do. Sections are then batches."""
    return adata.obs.groupby("section", observed=True)[task["group"]].nunique().max() == 1


def split(adata: ad.AnnData, task: pd.Series, training: np.ndarray) -> tuple[ad.AnnData, ad.AnnData]:
    """Return the training cells, set up, and the new ones. Each have a graph of their own."""
    known, new = adata[training].copy(), adata[~training].copy()
    for part in (known, new):
        sb.pp.spatial_neighbors(part, library_key="section")
    sb.pp.pathway_masks(known)
    batch_key = "section" if holds_whole_sections(adata, task) else None
    setup = {"labels_key": task["label"], "group_key": task["group"], "batch_key": batch_key}
    sb.model.BINN.setup_anndata(known, graph_key="spatial", **setup)
    return known, new


def rival_calls(adata: ad.AnnData, task: pd.Series, training: np.ndarray) -> np.ndarray:
    """Call the new cells by the rival, from values on a log scale."""
    rival = runpy.run_path(str(Path(os.environ["SCBINN_DATA"]) / "tissue_baselines.py"))["multiscale_ridge"]
    logs = adata.copy()
    if logs.X.max() > 20 or not (logs.to_df() % 1).any(axis=None):
        sc.pp.normalize_total(logs)
        sc.pp.log1p(logs)
    sections, labels = (adata.obs[key].to_numpy(dtype=object) for key in ["section", task["label"]])
    centre = holds_whole_sections(adata, task)
    return rival(logs.to_df().to_numpy(), adata.obsm["spatial"], sections, labels, training, centre)[~training]


def macro_f1(truth: pd.Series, calls: np.ndarray) -> float:
    """Score the cells that have a label."""
    known = truth.notna().to_numpy()
    return f1_score(truth[known].astype(str), np.asarray(calls)[known].astype(str), average="macro")


def calls(model: str, adata: ad.AnnData, task: pd.Series) -> tuple[np.ndarray, int]:
    """Call every cell by a model that did not see its group. Also counts the folds whose model has a network."""
    called = np.empty(adata.n_obs, dtype=object)
    n_networks = 0
    for training in folds(adata, task):
        if model == RIVAL:
            called[~training] = rival_calls(adata, task, training)
            continue
        known, new = split(adata, task, training)
        # No argument rules a network out, so the test that would try one is made to fail.
        with mock.patch("scbinn._estimators._recipe.promise", return_value=None) if model == LINEAR else nullcontext():
            fitted = sb.tl.train(known, MODELS.get(model), progress_bar=False)
        called[~training] = fitted.predict(new).idxmax(axis=1)
        n_networks += sb.get.branches(fitted)["network"].all()
    return called, n_networks


def main(words: Sequence[str]) -> None:
    """Print each model's macro F1, and the default's accuracy and networks."""
    all_models = [RIVAL, DEFAULT, LINEAR, *list(MODELS)[1:]]
    models = [model for model in all_models if model in words] or all_models
    names = [name for name in tasks().index if name in words] or list(tasks().index)
    if unknown := set(words) - {*models, *names}:
        sys.exit(f"{sorted(unknown)} is none of {[*all_models, *tasks().index]}.")
    rows = {}
    for name in studies.announced(names):
        task = tasks().loc[name]
        adata = read(task)
        truth = adata.obs[task["label"]]
        row = rows[name] = {}
        for model in models:
            called, n_networks = calls(model, adata, task)
            row[model] = macro_f1(truth, called)
            if model == DEFAULT:
                row["Its accuracy"] = (truth == called)[truth.notna()].mean()
                row["Share with a network"] = n_networks / len(list(folds(adata, task)))
    table = pd.DataFrame(rows).T
    table.loc["Mean"] = table.mean()
    studies.print_table("Macro F1 in new tissue", table.rename_axis("Task"))


if __name__ == "__main__":
    logging.getLogger("scbinn").setLevel(logging.ERROR)
    main(sys.argv[1:])
