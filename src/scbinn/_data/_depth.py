"""Taking the effect of sequencing depth out of log-normalised counts, cell by cell.

Scaling to one total does not remove it: the logarithm is concave, so a gene's mean `log1p` falls as counts get fewer
and zeros more. Were a gene's share p the same in all cells, a cell with N counts would have the expected value
`h(N) = E[log1p(X * T / N)]` for `X ~ Poisson(N * p)` and the target total T. Each cell is moved by `h(N0) - h(N)`, to
where it would lie at the median training depth N0. No label and no other cell enters, so what depth has to do with
biology, as in larger tumour cells, is not mistaken for its technical effect.
"""

import numpy as np
from scipy import sparse

from ._low_rank import LowRank
from ._matrix import ChunkedMatrix
from ._scaler import MAX_Z, Scaler

_MAX_DOUBLINGS = 12
_ROUNDING = 0.05
_MIN_ZEROS = 0.5
_GRID = np.linspace(-20, 18, 191)  # logarithms of a gene's typical count
_FOLD_CHANGE = 1.5
_STEP = 0.5
_NODES = np.exp(np.arange(-24, 3.5, _STEP))


def median_depth(matrix: ChunkedMatrix, scaler: Scaler, cells: np.ndarray) -> float | None:
    """Return some training cells' median number of counts, or `None` if their values do not come from counting."""
    if scaler.method != "total":
        return None
    counts = matrix.depths.counts[cells[matrix.cells]]
    counts = counts[counts > 0]
    # Other fractions are corrected counts if most are zero, and else such values as TPM.
    are_counted = np.median(np.abs(counts - counts.round())) < _ROUNDING or scaler.profile.zeros > _MIN_ZEROS
    return float(np.median(counts)) if are_counted else None


def depth_correction(matrix: ChunkedMatrix, scaler: Scaler, reference_depth: float, n_cells: int) -> LowRank:
    """Return what is added to one modality's z-scores."""
    factors, depths = _interpolation(matrix, scaler, reference_depth, n_cells)
    at_reference = expected_logs(scaler, reference_depth)
    loadings = [(at_reference - expected_logs(scaler, depth)) * scaler.scale for depth in depths]
    return LowRank.of(factors, np.reshape(loadings, (-1, matrix.n_features)))


def depth_sensitivity(matrix: ChunkedMatrix, scaler: Scaler, reference_depth: float, n_cells: int) -> LowRank:
    """Return by what share each gene's value in each cell responds more to a change than at the reference depth."""

    def response(depth: float) -> np.ndarray:
        return expected_logs(scaler, depth, _FOLD_CHANGE) - expected_logs(scaler, depth, 1 / _FOLD_CHANGE) + 1e-300

    factors, depths = _interpolation(matrix, scaler, reference_depth, n_cells)
    at_reference = response(reference_depth)
    loadings = [response(depth) / at_reference - 1 for depth in depths]
    return LowRank.of(factors, np.reshape(loadings, (-1, matrix.n_features)))


def expected_logs(scaler: Scaler, depth: float, fold_change: float = 1) -> np.ndarray:
    """Return each gene's `h(depth)`, at some multiple of its typical share.

    By Frullani's integral, `log1p(y)` is that of `(1 - exp(-s * y)) * exp(-s)` over `log(s)`, and for Poisson counts
    `E[exp(-t * X)] = exp(-mean * (1 - exp(-t)))`.
    """
    one_count = scaler.typical.sum() / depth
    means = np.exp(_GRID) / one_count
    on_grid = -np.expm1(np.outer(means, np.expm1(-_NODES * one_count))) @ np.exp(-_NODES) * _STEP
    expected = np.exp(np.interp(np.log(scaler.typical * fold_change + 1e-300), _GRID, np.log(on_grid)))
    # A single count of a rare gene is clipped.
    ceiling = scaler.mean + MAX_Z / np.maximum(scaler.scale, 1e-30)
    return expected * np.minimum(1, ceiling / np.log1p(one_count))


def _interpolation(
    matrix: ChunkedMatrix, scaler: Scaler, reference_depth: float, n_cells: int
) -> tuple[sparse.csr_array, np.ndarray]:
    """Place each cell between two of some depths that double. Returns (cells x depths) of weights, and the depths."""
    measured_share = scaler.typical[~matrix.absent].sum() / scaler.typical.sum()
    relative_depth = matrix.depths.counts / (reference_depth * (measured_share or 1))
    doublings = np.log2(relative_depth.clip(2.0**-_MAX_DOUBLINGS, 2.0**_MAX_DOUBLINGS))
    below = np.floor(doublings).astype(np.int32)
    nearness = (doublings - below).astype(np.float32)
    present = np.unique(below)
    knots = np.union1d(present, present + 1)
    columns = knots.searchsorted(below).astype(np.int32)
    cells = matrix.cells.astype(np.int32)
    shape = n_cells, len(knots)
    factors = sparse.csr_array((1 - nearness, (cells, columns)), shape)
    return factors + sparse.csr_array((nearness, (cells, columns + 1)), shape), reference_depth * 2.0**knots
