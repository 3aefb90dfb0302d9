"""BANKSY and GraphST on all sections together. Each takes log-normalised values and the number of niches."""

import contextlib
import io
from unittest import mock

import anndata as ad
import numpy as np
import pandas as pd
import scanpy as sc
import torch
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import PCA
from sklearn.mixture import GaussianMixture
from sklearn.neighbors import NearestNeighbors, kneighbors_graph

N_COMPONENTS = 20


def _prepared(logs: ad.AnnData, n_genes: int) -> ad.AnnData:
    """Keep the variable genes, and move the sections apart."""
    if logs.n_vars > n_genes:
        sc.pp.highly_variable_genes(logs, n_top_genes=n_genes, subset=True)
    xy = logs.obsm["spatial"][:, :2].astype(float)
    xy[:, 0] += pd.factorize(logs.obs["section"])[0] * 3 * np.ptp(xy)
    obs = pd.DataFrame({"x": xy[:, 0], "y": xy[:, 1], "section": logs.obs["section"].to_numpy()}, logs.obs_names)
    return ad.AnnData(logs.to_df().to_numpy(), obs, logs.var[[]], obsm={"spatial": xy})


def banksy(logs: ad.AnnData, n_niches: int) -> np.ndarray:
    """Take its settings for domains, on values that are centred by section, and k-means."""
    from banksy.embed_banksy import generate_banksy_matrix
    from banksy.initialize_banksy import initialize_banksy

    adata = _prepared(logs, 2000)
    adata.X -= adata.to_df().groupby(adata.obs["section"]).transform("mean").to_numpy()
    no_plots = dict.fromkeys(["plt_edge_hist", "plt_nbr_weights", "plt_theta"], False)
    with contextlib.redirect_stdout(io.StringIO()):
        weights = initialize_banksy(adata, ("x", "y", "spatial"), **no_plots)
        _, matrix = generate_banksy_matrix(adata, weights, [0.8], max_m=1)
    components = PCA(N_COMPONENTS, random_state=0).fit_transform(np.nan_to_num(matrix.X))
    return KMeans(n_niches, n_init=3, random_state=0).fit_predict(components)


def _tensor(matrix: sparse.spmatrix) -> torch.Tensor:
    entries = matrix.tocoo()
    return torch.sparse_coo_tensor(np.stack([entries.row, entries.col]), entries.data, entries.shape).float().coalesce()


def graphst(logs: ad.AnnData, n_niches: int) -> np.ndarray:
    """Take its model and defaults, with a mixture in place of mclust, and its vote among 50 neighbours.

    Its own graphs are dense and its bilinear layer is slow, which would take hours. These give the same sums.
    """
    from GraphST import GraphST, model

    torch.set_flush_denormal(True)
    adata = _prepared(logs, 3000)
    adata.var["highly_variable"] = True
    sc.pp.scale(adata, zero_center=False, max_value=10)
    nearest = kneighbors_graph(adata.obsm["spatial"], 3)
    itself = sparse.eye(adata.n_obs)
    edges = nearest.maximum(nearest.T)
    scale = sparse.diags(np.ravel(edges.sum(axis=1)) ** -0.5)

    peer = GraphST.GraphST(adata[:10].copy())
    peer.adata = adata
    peer.features = torch.tensor(adata.X, dtype=torch.float32)
    peer.label_CSL = torch.tensor([[1.0, 0.0]]).repeat(adata.n_obs, 1)
    peer.adj = _tensor(scale @ edges @ scale + itself)
    peer.graph_neigh = _tensor(nearest + itself)

    def readout(_: object, embedding: torch.Tensor, mask: torch.Tensor) -> torch.Tensor:
        return torch.nn.functional.normalize(mask @ embedding)

    def bilinear(layer: torch.nn.Bilinear, left: torch.Tensor, right: torch.Tensor) -> torch.Tensor:
        return (left @ layer.weight[0] * right).sum(dim=1, keepdim=True) + layer.bias

    with (
        mock.patch.object(model.AvgReadout, "forward", readout),
        mock.patch.object(torch.nn.Bilinear, "forward", bilinear),
        contextlib.redirect_stdout(io.StringIO()),
    ):
        components = PCA(N_COMPONENTS, random_state=0).fit_transform(peer.train().obsm["emb"])
    clusters = GaussianMixture(n_niches, covariance_type="tied", random_state=0).fit_predict(components)
    voters = NearestNeighbors(n_neighbors=50).fit(adata.obsm["spatial"]).kneighbors(return_distance=False)
    return np.eye(n_niches)[clusters][voters].sum(axis=1).argmax(axis=1)


PEERS = {"BANKSY": banksy, "GraphST": graphst}
