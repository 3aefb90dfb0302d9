"""Counts with planted modules, for any design."""

import numpy as np
import pandas as pd
from anndata import AnnData
from helpers import with_modules
from scipy import sparse

import scbinn as sb


def rank(data, encoders=None, **options):
    return sb.tl.rank_pathways(data, encoders, **{"max_epochs": 1, "progress_bar": False} | options)


def counts(obs, changes, seed=0, depth=30, sd=0.1):
    """Cells of 20 modules of 12 genes. `changes` has the log2 fold change of some modules, by cell."""
    rng = np.random.default_rng(seed)
    donors = pd.factorize(obs["donor"])[0]
    logs = rng.normal(0, 0.7, 240) + rng.normal(0, 1, (donors.max() + 1, 240))[donors] * np.reshape(sd, (-1, 1))
    for module, change in changes.items():
        logs[:, 12 * module : 12 * module + 12] += np.reshape(np.asarray(change, float), (len(obs), -1))
    x = rng.poisson(np.reshape(depth, (-1, 1)) * 2**logs).astype(np.float32)
    return with_modules(AnnData(sparse.csr_matrix(x), obs.set_axis([f"c{place}" for place in range(len(obs))])))


def donors(n_donors=12, n_cells=6):
    donor = np.repeat(np.arange(n_donors), n_cells)
    types = np.resize(["T", "B", "NK"], len(donor))
    return pd.DataFrame({"donor": [f"D{each}" for each in donor], "sick": donor % 2 == 1, "type": types})


def pooled(adata, **setup):
    sb.model.BINN.setup_anndata(adata, **{"labels_key": "sick", "sample_key": "donor"} | setup)
    return adata


def crossed(n_cells=1, **levels):
    """Every combination of some columns' values."""
    obs = pd.MultiIndex.from_product([*levels.values(), range(n_cells)], names=[*levels, "cell"]).to_frame(index=False)
    return obs.drop(columns="cell").astype({"donor": str})


def set_up(adata, **setup):
    sb.model.BINN.setup_anndata(adata, **{"group_key": "donor"} | setup)
    return adata
