"""Nearest neighbours: exact, or from a navigable graph (Malkov and Yashunin 2018) where that would take long."""

from typing import Any

import numpy as np
from sklearn.neighbors import NearestNeighbors

_MAX_EXACT = 20_000
_MAX_TREE_DIMENSIONS = 15  # Up to here scikit-learn searches a tree, and not all pairs.
_METRICS = {"euclidean": "l2sq", "cosine": "cos"}
_MIN_RECALL = 0.98
_N_CHECKS = 300
_FIRST_BREADTH = 32
_MAX_DOUBLINGS = 5


def nearest_points(candidates: Any, queries: Any, k: int, metric: str) -> tuple[np.ndarray, np.ndarray]:
    """Return (queries x k): the distances to the nearest candidates, and their places."""
    exact = NearestNeighbors(n_neighbors=k, metric=metric).fit(candidates)
    is_slow = candidates.shape[0] > _MAX_EXACT and candidates.shape[1] > _MAX_TREE_DIMENSIONS
    if is_slow and metric in _METRICS and isinstance(candidates, np.ndarray):
        found = _approximate(candidates, queries, k, metric, exact)
        if found is not None:
            return found
    return exact.kneighbors(queries)


def _approximate(
    candidates: np.ndarray, queries: np.ndarray, k: int, metric: str, exact: NearestNeighbors
) -> tuple[np.ndarray, np.ndarray] | None:
    """Widen the search until a sample of the queries find their true neighbours, or give up."""
    from usearch.index import Index

    index = Index(ndim=candidates.shape[1], metric=_METRICS[metric], dtype="f32", expansion_add=64)
    # Several threads would add the points in another order each time.
    index.add(np.arange(len(candidates)), np.ascontiguousarray(candidates, dtype=np.float32), threads=1)

    def search(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        matches = index.search(np.ascontiguousarray(points, dtype=np.float32), k)
        distances = matches.distances.reshape(-1, k).clip(min=0)
        return np.sqrt(distances) if metric == "euclidean" else distances, matches.keys.reshape(-1, k).astype(int)

    sample = queries[:: -(-len(queries) // _N_CHECKS)]
    radii = exact.kneighbors(sample)[0][:, -1:]
    for doubling in range(_MAX_DOUBLINGS + 1):
        index.expansion_search = max(_FIRST_BREADTH, k) * 2**doubling  # type: ignore[misc]
        if np.mean(search(sample)[0] <= radii * (1 + 1e-4)) >= _MIN_RECALL:
            distances, nearest = search(queries)
            return (distances, nearest) if np.isfinite(distances).all() else None
    return None
