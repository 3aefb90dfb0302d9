"""Print the tables of docs/programs.md, as Markdown.

    python scripts/programs.py [answers] [shuffled] [interferon] [cells] [stability] [niches] [peers]

`SCBINN_DATA` names the folder with the cohorts. `peers` needs pybanksy and graphst.
"""

import logging
import os
import runpy
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import anndata as ad
import cohorts
import numpy as np
import pandas as pd
import scanpy as sc
import studies
import tissues
from sklearn.metrics import adjusted_rand_score, roc_auc_score
from sklearn.neighbors import NearestNeighbors

import scbinn as sb
from scbinn._priors import bundled_ontology

INTERFERON = "R-HSA-909733"
N_LEADING = 10
N_NEIGHBORS = 15
N_SEEDS = 3
# Each one's file, and the column of its donors.
CELLS = {
    "Marrow": ("triana2021_bm_abseq.h5mu", "donor"),
    "Blood": ("kang2018_ifnb_mini.h5ad", "donor"),
    "MERFISH": ("moffitt2018_merfish.h5ad", "section"),
    "Leukaemia": ("vangalen2019_aml.h5ad", "donor"),
    "Cortex": ("velmeshev2019_autism.h5ad", "donor"),
    "Melanoma": ("sadefeldman2018_melanoma.h5ad", "donor"),
}


def read(file: str) -> ad.AnnData:
    """Return a cohort's RNA, with masks."""
    data = cohorts.read(file)
    adata = data if isinstance(data, ad.AnnData) else data["rna"].copy()
    sb.pp.pathway_masks(adata)
    return adata


def train(adata: ad.AnnData, rng: int = 0, **setup: Any) -> sb.model.BINN:
    """Fit a model without a label."""
    sb.model.BINN.setup_anndata(adata, **setup)
    return sb.tl.train(adata, rng=rng)


def logarithms(adata: ad.AnnData) -> ad.AnnData:
    """Normalise counts as Scanpy does."""
    logs = adata.copy()
    if logs.X.max() > 20 or not (logs.to_df() % 1).any(axis=None):
        sc.pp.normalize_total(logs)
        sc.pp.log1p(logs)
    return logs


def answers() -> None:
    """Print the place of the first right term among each study's programmes, with and without its batches."""
    rows = {}
    for name in studies.announced(studies.known_answers().index):
        study = studies.known_answers().loc[name]
        adata = studies.study_data(name)
        right = studies.right_terms(study["truth"].split(), bundled_ontology("reactome"))
        programs = train(adata).programs
        adjusted = train(adata, batch_key=study["batch"]).programs if study["batch"] else programs
        places = [np.append(each.index.isin(right), True).argmax() + 1.0 for each in (programs, adjusted)]
        places = [
            place if place <= len(each) else np.nan for place, each in zip(places, (programs, adjusted), strict=True)
        ]
        rows[name] = {"Place": places[0], "With batches": places[1], "Programmes": len(programs)}
    table = pd.DataFrame(rows).T
    table.loc["In the first ten"] = (table.iloc[:, :2] <= N_LEADING).sum()
    studies.print_table("Known answers, without labels", table.rename_axis("Study"))


def shuffled() -> None:
    """Print the number of programmes once each gene is shuffled on its own."""
    files = [*(file for file, _ in CELLS.values()), *tissues.tasks()["file"], *studies.known_answers()["file"].unique()]
    rows = {}
    for seed, file in enumerate(studies.announced(files)):
        adata = read(file)
        adata.X = np.random.default_rng(seed).permuted(adata.to_df().to_numpy(), axis=0)
        rows[file] = {"Programmes": len(train(adata, check_zeros=False).programs)}
    studies.print_table("Shuffled genes", pd.DataFrame(rows).T.rename_axis("File"))


def interferon() -> None:
    """Print how well interferon's score tells stimulated blood cells."""
    import decoupler as dc

    adata = read(CELLS["Blood"][0])
    logs = logarithms(adata)
    genes = adata.var_names[
        adata.varm["reactome_sets"][:, [list(adata.uns["reactome"]["sets"]["id"]).index(INTERFERON)]].nonzero()[0]
    ]
    net = pd.DataFrame({"source": INTERFERON, "target": genes})
    scores = {"scbinn": train(adata).get_latent_representation()}
    scores |= {method.name: method(logs.to_df(), net)[0] for method in (dc.mt.ulm, dc.mt.aucell)}
    aurocs = {name: roc_auc_score(adata.obs["condition"] == "stim", each[INTERFERON]) for name, each in scores.items()}
    studies.print_table("Interferon", pd.DataFrame([aurocs], pd.Index(["AUROC"], name="Score")))


def _neighbors(points: np.ndarray) -> np.ndarray:
    return NearestNeighbors(n_neighbors=N_NEIGHBORS).fit(points).kneighbors(return_distance=False)


def cells() -> None:
    """Print how often a cell's neighbours vote for its type, and the share of them that is from other donors."""
    rows = {}
    for name, (file, donor_key) in CELLS.items():
        adata = read(file)
        types, donors = (pd.factorize(adata.obs[key], use_na_sentinel=False)[0] for key in ["cell_type", donor_key])
        representations = {
            "PCA": sc.pp.pca(logarithms(adata).X, n_comps=30),
            "scbinn": train(adata).get_latent_representation(),
            "with batches": train(adata, batch_key=donor_key).get_latent_representation(),
        }
        rows[name] = {}
        for method, points in representations.items():
            nearest = _neighbors(points)
            votes = np.eye(types.max() + 1)[types][nearest].sum(axis=1).argmax(axis=1)
            rows[name] |= {
                f"Type, {method}": np.mean(votes == types),
                f"Mixing, {method}": np.mean(donors[nearest] != donors[:, None]),
            }
    studies.print_table("Cell types and mixing", pd.DataFrame(rows).T.sort_index(axis=1).rename_axis("Cohort"))


def _agreement(first: sb.model.BINN, second: sb.model.BINN) -> tuple[float, float]:
    """Return the leading programmes' median correlation with their best match, and the share of those above 0.8."""
    ours, theirs = first.get_loadings().iloc[:, :N_LEADING], second.get_loadings()
    best = np.corrcoef(ours.T, theirs.T)[: ours.shape[1], ours.shape[1] :].max(axis=1)
    return np.median(best), np.mean(best > 0.8)


def stability() -> None:
    """Print how alike the loadings are for two seeds, and for two halves of the donors."""
    rows = {}
    for name, (file, donor_key) in CELLS.items():
        adata = read(file)
        is_first = pd.factorize(adata.obs[donor_key])[0] % 2 == 0
        halves = [train(adata[half].copy()) for half in (is_first, ~is_first)]
        figures = [*_agreement(train(adata), train(adata, rng=1)), *_agreement(*halves)]
        rows[name] = dict(zip(["Seeds", "Seeds above 0.8", "Halves", "Halves above 0.8"], figures, strict=True))
    studies.print_table("Stability", pd.DataFrame(rows).T.rename_axis("Cohort"))


def _ari(truth: pd.Series, niches: Any) -> float:
    known = truth.notna().to_numpy()
    return adjusted_rand_score(truth[known].astype(str), np.asarray(niches)[known])


def _train_on_tissue(adata: ad.AnnData, seed: int) -> sb.model.BINN:
    sb.pp.pathway_masks(adata)
    sb.pp.spatial_neighbors(adata, library_key="section")
    return train(adata, seed, graph_key="spatial", batch_key="section")


def niches() -> None:
    """Print the mean ARI of some seeds on every tissue, of which only some have niches for labels."""
    rival = runpy.run_path(str(Path(os.environ["SCBINN_DATA"]) / "tissue_baselines.py"))["diffusion_niches"]
    rows = []
    for name in studies.announced(tissues.tasks().index):
        task = tissues.tasks().loc[name]
        adata = tissues.read(task)
        truth = adata.obs[task["label"]]
        sections = adata.obs["section"].to_numpy(dtype=object)
        diffused = rival(logarithms(adata).to_df().to_numpy(), adata.obsm["spatial"], sections, truth.nunique())
        for seed in range(N_SEEDS):
            start = time.perf_counter()
            model = _train_on_tissue(adata, seed)
            sb.tl.find_niches(adata, model, n_niches=truth.nunique(), key_added="given", rng=seed)
            seconds = time.perf_counter() - start
            sb.tl.find_niches(adata, model, key_added="chosen", rng=seed)
            row = {"Task": name, "Diffusion": _ari(truth, diffused), "Regions": truth.nunique()}
            row |= {f"Number {key}": _ari(truth, adata.obs[key]) for key in ["given", "chosen"]}
            figures = {"Niches": adata.obs["chosen"].nunique(), "Hops": adata.uns["given_programs"]["hops"]}
            rows.append(row | figures | {"States": model.program_model.states is not None, "Seconds": seconds})
    table = pd.DataFrame(rows).groupby("Task", sort=False).mean()
    table.loc["Mean of the niche tasks"] = table[tissues.tasks()["niches"] == "yes"].mean()
    studies.print_table("Niches", table)


def peers() -> None:
    """Print the ARI and the time of BANKSY and GraphST."""
    import niche_peers

    rows = {}
    for name in studies.announced(tissues.tasks().query("niches == 'yes'").index):
        task = tissues.tasks().loc[name]
        adata = tissues.read(task)
        truth = adata.obs[task["label"]]
        rows[name] = {}
        for peer, cluster in niche_peers.PEERS.items():
            start = time.perf_counter()
            ari = _ari(truth, cluster(logarithms(adata), truth.nunique()))
            rows[name] |= {peer: ari, f"{peer}, seconds": time.perf_counter() - start}
        print(name, rows[name], file=sys.stderr)
    table = pd.DataFrame(rows).T
    table.loc["Mean"] = table.mean()
    studies.print_table("Peers", table.rename_axis("Task"))


TABLES = {table.__name__: table for table in [answers, shuffled, interferon, cells, stability, niches, peers]}

if __name__ == "__main__":
    logging.getLogger("scbinn").setLevel(logging.ERROR)
    warnings.filterwarnings("ignore", module="mudata")
    for word in sys.argv[1:] or TABLES:
        TABLES[word]()
