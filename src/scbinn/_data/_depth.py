"""Taking the effect of sequencing depth out of log-normalised counts, cell by cell.

Scaling to one total does not remove it: the logarithm is concave, so a gene's mean `log1p` falls as counts get fewer
and zeros more. Were a gene's share p the same in all cells, a cell with N counts would have the expected value
`h(N) = E[log1p(X * T / N)]` for `X ~ Poisson(N * p)` and the target total T. Each cell is moved by `h(N0) - h(N)`, to
where it would lie at the median training depth N0. No label and no other cell enters, so what depth has to do with
biology, as in larger tumour cells, is not mistaken for its technical effect.

Within a section of tissue, depth follows how large and how dense the cells are, and tells regions apart. There a cell
is moved only as far as takes its section's median to N0.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd
from scipy import sparse

from ._low_rank import LowRank
from ._matrix import ChunkedMatrix
from ._scaler import MAX_Z, Scaler

_KNOTS = 2.0 ** np.arange(-12, 14)  # depths, as multiples of the reference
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


def depth_correction(
    matrix: ChunkedMatrix, scaler: Scaler, reference_depth: float, n_cells: int, section_of: np.ndarray | None = None
) -> LowRank:
    """Return what is added to one modality's z-scores."""
    relative_depths = _relative_depths(matrix, scaler, reference_depth)
    factors = _interpolation(relative_depths, matrix.cells, n_cells)
    if section_of is not None:
        at_target = relative_depths / _medians(relative_depths, section_of[matrix.cells])
        factors -= _interpolation(at_target, matrix.cells, n_cells)
    at_reference = expected_logs(scaler, reference_depth)
    return _between_depths(
        factors,
        lambda ratio: (at_reference - expected_logs(scaler, ratio * reference_depth)) * scaler.scale,
        matrix.n_features,
    )


def depth_sensitivity(
    matrix: ChunkedMatrix, scaler: Scaler, reference_depth: float, n_cells: int, section_of: np.ndarray | None = None
) -> LowRank:
    """Return by what share each gene's value in each cell responds more to a change than at the reference depth."""

    def response(depth: float) -> np.ndarray:
        return expected_logs(scaler, depth, _FOLD_CHANGE) - expected_logs(scaler, depth, 1 / _FOLD_CHANGE) + 1e-300

    relative_depths = _relative_depths(matrix, scaler, reference_depth)
    if section_of is not None:
        relative_depths = _medians(relative_depths, section_of[matrix.cells])
    factors = _interpolation(relative_depths, matrix.cells, n_cells)
    at_reference = response(reference_depth)
    return _between_depths(
        factors, lambda ratio: response(ratio * reference_depth) / at_reference - 1, matrix.n_features
    )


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


def _relative_depths(matrix: ChunkedMatrix, scaler: Scaler, reference_depth: float) -> np.ndarray:
    measured_share = scaler.typical[~matrix.absent].sum() / scaler.typical.sum()
    return matrix.depths.counts / (reference_depth * (measured_share or 1))


def _medians(relative_depths: np.ndarray, sections: np.ndarray) -> np.ndarray:
    """Give each cell the median of its section's cells that have any counts."""
    counted = pd.Series(relative_depths).where(relative_depths > 0)
    return counted.groupby(sections).transform("median").fillna(1).to_numpy()


def _interpolation(relative_depths: np.ndarray, cells: np.ndarray, n_cells: int) -> sparse.csr_array:
    """Place some cells between two of the `_KNOTS`, as (cells x knots) of weights."""
    places = np.log2(relative_depths.clip(_KNOTS[0], _KNOTS[-2]) / _KNOTS[0])
    below = np.floor(places).astype(np.int32)
    nearness = (places - below).astype(np.float32)
    rows = cells.astype(np.int32)
    shape = n_cells, len(_KNOTS)
    return sparse.csr_array((1 - nearness, (rows, below)), shape) + sparse.csr_array(
        (nearness, (rows, below + 1)), shape
    )


def _between_depths(factors: sparse.csr_array, at_knot: Callable[[float], np.ndarray], n_features: int) -> LowRank:
    used = np.flatnonzero(np.bincount(factors.indices))
    return LowRank.of(factors[:, used], np.reshape([at_knot(knot) for knot in _KNOTS[used]], (-1, n_features)))
