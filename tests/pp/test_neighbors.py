import numpy as np
import pytest
import squidpy as sq
from anndata import AnnData
from helpers import tissue
from scipy.spatial.distance import cdist

import scbinn as sb


@pytest.mark.parametrize("on_grid", [False, True])
@pytest.mark.parametrize("library_key", [None, "patient"])
def test_spatial_graph_equals_squidpy(library_key, on_grid):
    ours = tissue()[np.random.default_rng(0).permutation(160)].copy()
    if on_grid:
        ours.obsm["spatial"] = (ours.obsm["spatial"] * 8).round()
    theirs = ours.copy()
    sb.pp.spatial_neighbors(ours, library_key=library_key)
    sq.gr.spatial_neighbors_knn(theirs, library_key=library_key)
    assert ours.uns["spatial_neighbors"] == theirs.uns["spatial_neighbors"]
    assert set(ours.obsp) == set(theirs.obsp)
    for key, matrix in theirs.obsp.items():
        assert ours.obsp[key].dtype == matrix.dtype
        np.testing.assert_array_equal(ours.obsp[key].toarray(), matrix.toarray())


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_neighbors_are_the_nearest_within_every_group(metric):
    adata = tissue()
    points = adata.obsm["X_pca"] = np.random.default_rng(0).normal(size=(160, 5))
    sb.pp.neighbors(adata, n_neighbors=3, group_key=["patient", "label"], metric=metric)
    groups = (adata.obs["patient"].astype(str) + adata.obs["label"].astype(str)).to_numpy()
    distances = np.where((groups[:, None] == groups) & ~np.eye(160, dtype=bool), cdist(points, points, metric), np.inf)
    nearest = distances <= np.sort(distances)[:, [2]]
    np.testing.assert_array_equal(adata.obsp["knn_connectivities"].toarray(), nearest)
    np.testing.assert_allclose(adata.obsp["knn_distances"].toarray(), np.where(nearest, distances, 0), atol=1e-12)


@pytest.mark.parametrize("n_genes", [20, 80])
def test_the_default_representation_sees_cell_types_not_depth(n_genes):
    rng = np.random.default_rng(0)
    kind, depth = np.arange(120) % 2, rng.choice([5, 50], 120)
    adata = AnnData(rng.poisson(rng.uniform(1, 3, (2, n_genes))[kind] * depth[:, None]))
    sb.pp.neighbors(adata, n_neighbors=10)
    receivers, senders = adata.obsp["knn_connectivities"].nonzero()
    assert (kind[receivers] == kind[senders]).mean() > 0.95


def test_small_sections_coinciding_points_and_unused_categories():
    adata = AnnData(np.ones((12, 1)), obsm={"spatial": np.zeros((12, 2))})
    adata.obs["section"] = ["one"] + ["few"] * 3 + ["many"] * 8
    adata.obs["section"] = adata.obs["section"].astype("category").cat.add_categories("unused")
    sb.pp.spatial_neighbors(adata, library_key="section")
    graph, codes = adata.obsp["spatial_connectivities"].toarray(), adata.obs["section"].cat.codes.to_numpy()
    assert graph.sum(axis=1).tolist() == [0] + [2] * 3 + [6] * 8
    assert not graph.diagonal().any()
    assert not graph[codes[:, None] != codes].any()


def test_missing_coordinates_or_sections_are_refused():
    adata = tissue()
    adata.obs.loc["cell3", "patient"] = None
    with pytest.raises(ValueError, match=r"library_key='patient' is missing for 1 cell.*'cell3'"):
        sb.pp.spatial_neighbors(adata, library_key="patient")
    adata.obsm["spatial"][5, 0] = np.nan
    with pytest.raises(ValueError, match=r"NaN or infinite for 1 cell.*'cell5'"):
        sb.pp.spatial_neighbors(adata)
    assert not adata.obsp


def test_a_graph_does_not_overwrite_other_records():
    adata = tissue()
    adata.uns["spatial"] = {"library": {"images": {}}}
    with pytest.raises(ValueError, match="something other than a graph"):
        sb.pp.neighbors(adata, n_neighbors=3, key_added="spatial")
