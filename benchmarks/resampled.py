"""Cohorts of any size with a real signal, made from small public ones that `sb.datasets` loads."""

import os
from pathlib import Path

import anndata as ad
import h5py
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.stats import rankdata

import scbinn as sb

DESIGNS = ["cells", "donors", "spatial"]
MARKERS = {
    "T": ["CD3D", "CD2", "IL7R", "LTB"],
    "NK and cytotoxic T": ["GNLY", "NKG7", "GZMB", "CCL5"],
    "B": ["CD79A", "MS4A1", "CD79B", "CD74"],
    "Myeloid": ["LYZ", "FCER1G", "TYROBP", "C15orf48"],
}
_BLOCK_SIZE = 20_000
_ATLAS_BLOCK_SIZE = 100_000


def cohort(design: str, n_cells: int, *, seed: int = 0) -> ad.AnnData:
    """Return cells with a `label`, a `donor` and a `cell_type`, with masks and set up."""
    rng = np.random.default_rng(seed)
    adata = spots(n_cells, rng) if design == "spatial" else blood_cells(n_cells, rng)
    sb.pp.pathway_masks(adata)
    set_up(adata, design)
    return adata


def set_up(adata: ad.AnnData, design: str) -> None:
    """Say what the columns mean."""
    keys = {"donors": {"sample_key": "sample", "cell_type_key": "cell_type"}, "spatial": {"graph_key": "spatial"}}
    if design == "spatial":
        sb.pp.spatial_neighbors(adata, library_key="section")
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor", **keys.get(design, {}))


def kang_with_types() -> ad.AnnData:
    """Give each real cell the type whose markers it expresses most."""
    real = sb.datasets.kang2018()
    scores = {name: np.log1p(real[:, genes].to_df()).sum(axis=1) for name, genes in MARKERS.items()}
    real.obs["cell_type"] = pd.DataFrame(scores).idxmax(axis=1).astype("category")
    return real


def blood_cells(n_cells: int, rng: np.random.Generator) -> ad.AnnData:
    """Give each cell half the counts of two real ones of one sample and type (Kang et al. 2018)."""
    real = kang_with_types()
    kinds = real.obs.groupby(["sample", "cell_type"], observed=True).ngroup().to_numpy()
    by_kind = kinds.argsort(kind="stable")
    sizes = np.bincount(kinds)
    first = rng.integers(real.n_obs, size=n_cells)
    second = by_kind[(sizes.cumsum() - sizes)[kinds[first]] + rng.integers(sizes[kinds[first]])]
    x = sparse.csr_matrix(real.X)
    blocks = np.array_split(np.arange(n_cells), -(-n_cells // _BLOCK_SIZE))
    counts = sparse.vstack([_thinned(x[first[block]] + x[second[block]], 0.5, rng) for block in blocks])
    obs = real.obs.iloc[first][["donor", "sample", "cell_type"]].assign(label=real.obs["condition"].array[first])
    return ad.AnnData(counts, obs.set_axis(np.arange(n_cells).astype(str)), real.var[[]])


def spots(n_cells: int, rng: np.random.Generator, *, n_genes: int | None = None, share: float = 0.25) -> ad.AnnData:
    """Copy whole tumour sections, each time with another share of their counts (Andersson et al. 2021)."""
    real = sb.datasets.her2st()
    if n_genes is not None:
        real = real[:, np.sort(np.argsort(-np.ravel(real.X.sum(axis=0)))[:n_genes])]
    n_copies = -(-n_cells // real.n_obs)
    x = sparse.csr_matrix(real.X)
    counts = sparse.vstack([_thinned(x.copy(), share, rng) for _ in range(n_copies)])
    rows = np.tile(np.arange(real.n_obs), n_copies)
    patients = real.obs["section"].astype("category")
    sections = patients.cat.codes.to_numpy()[rows] + len(patients.cat.categories) * (np.arange(len(rows)) // real.n_obs)
    # There are no cell types, so the groups for `by=` are thirds of each section's width.
    thirds = pd.qcut(real.obsm["spatial"][:, 0], 3, labels=["left", "middle", "right"])
    columns = {"label": real.obs["tumor"].array[rows], "donor": patients.array[rows], "cell_type": thirds[rows]}
    obs = pd.DataFrame(columns | {"section": pd.Categorical(sections)}, np.arange(len(rows)).astype(str))
    return ad.AnnData(counts, obs, real.var[[]], obsm={"spatial": real.obsm["spatial"][rows]})


def embryos(n_cells: int, labels_key: str) -> ad.AnnData:
    """Copy a section of 343 genes, each time with another share of its counts (Lohoff et al. 2022)."""
    real = ad.read_h5ad(Path(os.environ["SCBINN_DATA"]) / "data" / "lohoff2022_seqfish_embryo.h5ad")[:, :343]
    rng = np.random.default_rng(0)
    rows = np.resize(np.arange(real.n_obs), n_cells)
    labels = {
        "cell types": real.obs["cell_type"].to_numpy()[rows],
        "halves": rankdata(real.obsm["spatial"][rows, 1]) > n_cells / 2,
    }
    obs = pd.DataFrame({"label": labels[labels_key], "section": np.arange(n_cells) // real.n_obs})
    counts = _thinned(sparse.csr_matrix(real.X)[rows], 0.5, rng)
    adata = ad.AnnData(counts, obs.rename(index=str), real.var[[]], obsm={"spatial": real.obsm["spatial"][rows]})
    sb.pp.pathway_masks(adata)
    sb.pp.spatial_neighbors(adata, library_key="section")
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="section", graph_key="spatial")
    return adata


def write_atlas(path: Path, n_cells: int) -> None:
    """Write spots of 500 genes, without a graph. The file repeats a block of them, so that it is quick to make."""
    block = spots(_ATLAS_BLOCK_SIZE, np.random.default_rng(0), n_genes=500, share=0.06)
    block.X = block.X.astype(np.int16)
    n_blocks = -(-n_cells // block.n_obs)
    rows = np.tile(np.arange(block.n_obs), n_blocks)
    obs = block.obs.iloc[rows].set_axis(np.arange(len(rows)).astype(str))
    sections = obs["section"].cat.codes + len(obs["section"].cat.categories) * (np.arange(len(rows)) // block.n_obs)
    obs["section"] = sections.astype("category")
    adata = ad.AnnData(obs=obs, var=block.var, obsm={"spatial": block.obsm["spatial"][rows].astype(np.float32)})
    sb.pp.pathway_masks(adata)
    adata.write_h5ad(path)
    with h5py.File(path, "a") as file:
        ad.io.write_elem(file, "X", block.X, dataset_kwargs={"indptr_dtype": np.int64})
        for _ in range(n_blocks - 1):
            ad.io.sparse_dataset(file["X"]).append(block.X)


def _thinned(x: sparse.csr_matrix, share: float, rng: np.random.Generator) -> sparse.csr_matrix:
    x.data = rng.binomial(x.data.astype(np.int32), share).astype(np.float32)
    x.eliminate_zeros()
    return x
