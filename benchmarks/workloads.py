"""Simulated counts in the shapes of the paper's cohorts, on real Reactome masks, and two real cohorts."""

import os
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import sparse

import scbinn as sb
from scbinn._priors import bundled_ontology

SECTION_SIZE = 11_822  # 330,991 cells in 28 sections
DONOR_SIZE = 4_262  # 174,753 cells of 41 donors


def counts(n_cells: int, n_genes: int, density: float, rng: np.random.Generator) -> sparse.csr_matrix:
    """Scatter small counts at random."""
    places = rng.geometric(density, int(n_cells * n_genes * density * 1.01) + 100).cumsum() - 1
    places = places[: places.searchsorted(n_cells * n_genes)]
    starts = places.searchsorted(np.arange(n_cells + 1) * n_genes)
    data = rng.geometric(0.5, len(places)).astype(np.float32)
    return sparse.csr_matrix((data, (places % n_genes).astype(np.int32), starts), shape=(n_cells, n_genes))


def simulate(path: Path, n_cells: int, *, wide: bool) -> None:
    """Write cells with masks and labels, but no graph: a transcriptome if `wide`, and otherwise an imaging panel."""
    rng = np.random.default_rng(0)
    n_genes, n_levels, density, group_size = (9661, 3, 0.1, DONOR_SIZE) if wide else (217, 4, 0.25, SECTION_SIZE)
    every = ad.AnnData(obs=pd.DataFrame(index=["cell"]), var=pd.DataFrame(index=all_genes()))
    sb.pp.pathway_masks(every, layering="paper", n_levels=n_levels)
    genes = rng.choice(every.var_names[sb.get.mapping(every)["n_pathways"] > 0], n_genes, replace=False)

    obs = pd.DataFrame(index=np.arange(n_cells).astype(str))
    obs["group"], obs["lineage"] = np.arange(n_cells) // group_size, rng.integers(3, size=n_cells)
    obs["label"] = rng.integers(2, size=n_cells)
    adata = ad.AnnData(obs=obs, var=pd.DataFrame(index=genes))
    if wide:
        adata.obsm["X_pca"] = rng.standard_normal((n_cells, 50), dtype=np.float32) / np.arange(1, 51, dtype=np.float32)
    else:
        adata.obsm["spatial"] = rng.random((n_cells, 2))
    sb.pp.pathway_masks(adata, layering="paper", n_levels=n_levels)
    adata.write_h5ad(path)

    sizes = np.diff([*range(0, n_cells, 8192), n_cells])
    with h5py.File(path, "a") as file:
        ad.io.write_elem(file, "X", counts(sizes[0], n_genes, density, rng), dataset_kwargs={"indptr_dtype": np.int64})
        for size in sizes[1:]:
            ad.io.sparse_dataset(file["X"]).append(counts(size, n_genes, density, rng))


def all_genes() -> list[str]:
    """List Reactome's genes."""
    return bundled_ontology("reactome").annotations["gene"].unique().tolist()


def real(path: Path, name: str, labels_key: str) -> None:
    """Write a real cohort's labelled rows, with masks and the features that they reach."""
    adata = ad.read_h5ad(Path(os.environ["SCBINN_DATA"]) / "data" / f"{name}.h5ad")
    adata = adata[adata.obs[labels_key].notna()].copy()
    adata.obs["label"] = pd.factorize(adata.obs[labels_key])[0]
    sb.pp.pathway_masks(adata, layering="paper")
    adata[:, (sb.get.mapping(adata)["n_pathways"] > 0).to_numpy()].copy().write_h5ad(path)


def add_graph(adata: ad.AnnData, kind: str | None) -> str | None:
    """Build a graph within each "section", "lineage" or "donor", and return its key."""
    if kind == "section":
        sb.pp.spatial_neighbors(adata, n_neighbors=6, library_key="group", key_added="graph")
    elif kind is not None:
        sb.pp.neighbors(adata, n_neighbors=5, group_key="group" if kind == "donor" else kind, key_added="graph")
    return kind and "graph"
