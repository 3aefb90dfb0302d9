"""Counts with planted programmes, and tissues with planted niches."""

import numpy as np
import pandas as pd
from anndata import AnnData

import scbinn as sb

N_GENES = 200
GENES = np.array([f"g{place}" for place in range(N_GENES)])
# "alpha" is a programme but for two genes, and "twin" nearly repeats it. No term fits the genes from 40 to 52.
TERMS = {
    "alpha": range(2, 12),
    "twin": range(4, 16),
    "beta": range(20, 32),
    "idle": range(100, 120),
    "wide": range(46, 150),
}
PROGRAMS = [range(12), range(20, 32), range(40, 52)]


def with_programs(activities, seed=0, depth=1, shift=0, **obs):
    """Counts whose first programmes follow (cells x programmes) of log fold changes, with masks."""
    rng = np.random.default_rng(seed)
    logs = np.tile(np.random.default_rng(0).normal(0.5, 0.5, N_GENES), (len(activities), 1)) + shift
    for genes, activity in zip(PROGRAMS, activities.T, strict=False):
        logs[:, genes] += activity[:, None] * np.linspace(1.2, 0.8, len(genes))
    counts = rng.poisson(np.exp(logs) * np.reshape(depth, (-1, 1))).astype(np.float32)
    adata = AnnData(
        counts, pd.DataFrame(obs, index=[f"c{place}" for place in range(len(counts))]), pd.DataFrame(index=GENES)
    )
    net = pd.DataFrame(
        [(term, GENES[gene]) for term, genes in TERMS.items() for gene in genes], columns=["source", "target"]
    )
    sb.pp.pathway_masks(adata, net, organism="other", key_added="sets", n_levels=1)
    return adata


def independent(n_cells=600, seed=0):
    """Activities that do not correlate, the strongest first."""
    return np.random.default_rng(seed + 100).normal(size=(n_cells, 3)) * [0.9, 0.7, 0.55]


def banded(edges, side=24, batch_effect=0.0, seed=0):
    """A section for each pair of `edges`, between which three bands lie. Each has mostly cells of one type."""
    rng = np.random.default_rng(seed)
    xy = np.tile(np.indices((side, side)).reshape(2, -1).T, (len(edges), 1)) + rng.uniform(
        -0.3, 0.3, (len(edges) * side**2, 2)
    )
    sections = np.arange(len(edges)).repeat(side**2)
    bands = (xy[:, :1] / side > np.array(edges)[sections]).sum(axis=1)
    types = np.where(rng.random(len(xy)) < 0.6, bands, rng.integers(3, size=len(xy)))
    shift = batch_effect * rng.normal(size=(len(edges), N_GENES))[sections]
    obs = {"section": sections.astype(str), "band": bands, "type": np.array(["A", "B", "C"])[types]}
    adata = with_programs(1.5 * np.eye(3)[types], seed, shift=shift, **obs)
    adata.obsm["spatial"] = xy
    sb.pp.spatial_neighbors(adata, library_key="section")
    return adata


def trained(adata, **setup):
    sb.model.BINN.setup_anndata(adata, **setup)
    return sb.tl.train(adata)
