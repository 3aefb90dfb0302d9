"""Pathway scores by decoupler's univariate linear model (Badia-i-Mompel et al. 2022).

A score is the t of regressing a row's values on the membership of one of (pathways x features).
"""

import numpy as np
import torch
from numba import uintp
from scipy import sparse

from scbinn._base.jit import kernel
from scbinn._base.threads import run
from scbinn.nn import SparseTiles, _ops
from scbinn.nn._kernels._intrinsics import SPARSE_TILE
from scbinn.nn._kernels._runs import Runs
from scbinn.nn._pattern import Pattern


def ulm_of_table(x: np.ndarray, members: sparse.csr_array) -> np.ndarray:
    """Score dense rows."""
    x = x.astype(float)
    return _scores(np.ascontiguousarray(x @ members.T), x.sum(axis=1), np.square(x).sum(axis=1), members)


def ulm_of_tiles(x: SparseTiles, members: sparse.csr_array) -> np.ndarray:
    """Score rows that are stored values plus a term of low rank, without making them dense."""
    assert x.low_rank is not None
    factors, loadings = x.low_rank
    pathways, features = members.nonzero()
    pattern = Pattern(torch.from_numpy(pathways), torch.from_numpy(features), members.shape)
    sums = _ops.linear(x, pattern, torch.ones(len(pattern)))
    products = _ops.times(x, torch.cat([torch.ones(x.shape[1], 1), loadings.T], dim=1))
    # For x = stored + rest, x² = stored² + (2 * x - rest) * rest.
    of_stored = np.zeros(x.shape[0])
    run(_add_squares, x.n_tiles, len(x.values), x._runs, x.shape[1], of_stored)
    of_rest = ((2 * products[:, 1:] - factors @ (loadings @ loadings.T)) * factors).sum(dim=1)
    return _scores(sums.numpy(), products[:, 0].double().numpy(), of_stored + of_rest.numpy(), members)


def _scores(sums: np.ndarray, totals: np.ndarray, squares: np.ndarray, members: sparse.csr_array) -> np.ndarray:
    """Overwrite each row's `sums` over the pathways, given its sum and its sum of squares over all features."""
    n_features = members.shape[1]
    sizes = members.sum(axis=1)
    with np.errstate(all="ignore"):
        of_rows = totals / n_features, 1 / np.sqrt(squares - totals**2 / n_features)
        of_pathways = sizes.astype(float), 1 / np.sqrt(sizes - sizes**2 / n_features)
    run(_t_values, len(sums), sums.size, sums, of_rows, of_pathways, n_features)
    return sums


@kernel
def _add_squares(first_tile: int, end_tile: int, x: Runs, n_features: int, by_cell: np.ndarray) -> None:
    for tile in range(first_tile, end_tile):
        sums = by_cell[tile * SPARSE_TILE :]
        for entry in range(uintp(x.starts[tile * n_features]), uintp(x.starts[(tile + 1) * n_features])):
            sums[x.cells[entry]] += x.values[entry] ** 2


@kernel
def _t_values(
    start: int,
    stop: int,
    sums: np.ndarray,
    of_rows: tuple[np.ndarray, np.ndarray],
    of_pathways: tuple[np.ndarray, np.ndarray],
    n_features: int,
) -> None:
    means, row_scales = of_rows
    sizes, pathway_scales = of_pathways
    for row in range(start, stop):
        own = sums[row]
        mean = means[row]
        row_scale = row_scales[row]
        for pathway in range(len(sizes)):
            correlation = (own[pathway] - mean * sizes[pathway]) * row_scale * pathway_scales[pathway]
            own[pathway] = correlation * np.sqrt((n_features - 2) / (1 - correlation**2))
