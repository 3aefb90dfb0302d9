"""Recognising the training cells in any data, whatever their names, without keeping their values."""

import numpy as np
import torch
from scipy.spatial import KDTree

from scbinn._batching import LoadedData
from scbinn.nn import _ops

_N_PROJECTIONS = 4
_TOLERANCE = 1e-3
_MAX_QUERIES = 2000


def project_cells(loaded: LoadedData, weights: np.ndarray) -> np.ndarray:
    """Return the loaded cells' z-scores times (features x columns), with NaN for the other cells."""
    points = np.full((loaded.dataset.n_cells, weights.shape[1]), np.nan, dtype=np.float32)
    for batch in loaded.batches:
        for branch in {id(branch): branch for branch in batch.branches.values()}.values():
            points[branch.cells[branch.own].numpy()] = _ops.times(branch.x, torch.from_numpy(weights))[branch.own]
    return points


def sketch_cells(loaded: LoadedData) -> np.ndarray:
    """Project the cells on a few fixed directions. They follow from a formula, so that they never change."""
    n_features = len(loaded.batches.offset)
    angles = np.arange(1, 1 + n_features * _N_PROJECTIONS, dtype=float) ** 2
    return project_cells(loaded, (np.sin(angles) / np.sqrt(n_features)).reshape(n_features, -1).astype(np.float32))


def training_share(training: np.ndarray | None, sketches: np.ndarray) -> float:
    """Return the share of some cells' sketches that are among those of the `training` cells, or NaN without those."""
    sketches = sketches[~np.isnan(sketches[:, 0])]
    if training is None or not len(sketches):
        return np.nan
    queries = sketches[:: -(-len(sketches) // _MAX_QUERIES)]
    distances, _ = KDTree(training, balanced_tree=False).query(queries, distance_upper_bound=_TOLERANCE)
    return float(np.isfinite(distances).mean())
