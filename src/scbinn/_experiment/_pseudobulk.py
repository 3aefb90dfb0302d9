"""Each sample's sums, from one pass over the values."""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from scbinn._base.memory import available_bytes, too_large
from scbinn._data import ChunkedMatrix, MatrixStats, Normalize, group_sums, one_hot

_BYTES_PER_SUM = 48


class Sums(NamedTuple):
    """One modality's (rows x features) of `totals`, and of the numbers of cells that were `measured` and above 0."""

    totals: np.ndarray
    measured: np.ndarray
    detected: np.ndarray
    are_counts: bool

    @property
    def has_values(self) -> np.ndarray:
        """Whether each row has a measured cell and, of counts, any count."""
        return np.count_nonzero(self.totals if self.are_counts else self.measured, axis=1) > 0

    def rows(self, rows: np.ndarray | slice) -> "Sums":
        """Take some of the rows."""
        return Sums(self.totals[rows], self.measured[rows], self.detected[rows], self.are_counts)


def sum_cells(matrix: ChunkedMatrix, row_of: np.ndarray, n_rows: int, normalize: Normalize) -> Sums:
    """Add up the cells of each row. Those at -1 are left out, and scaled counts are turned back into counts."""
    n_bytes = _BYTES_PER_SUM * n_rows * matrix.n_features
    if n_bytes > available_bytes():
        raise too_large(f"A table of {n_rows:,} pseudobulk samples", n_bytes, "Use coarser cell types, or fewer genes.")
    profile = MatrixStats(matrix).profile()
    are_counts = profile.are_amounts if normalize is None else bool(normalize)
    _, total, counts = matrix.depths
    # Whole counts stay as they are, whatever divisor they happen to share.
    factors = np.divide(counts, total, out=np.ones(len(total)), where=are_counts & (total > 0) & (not profile.whole))
    rows = row_of[matrix.cells]
    members = one_hot(rows.clip(min=0), n_rows, (rows >= 0).astype(float))
    scaled_members = one_hot(rows.clip(min=0), n_rows, (rows >= 0) * factors)
    totals = np.zeros((n_rows, matrix.n_features))
    measured = np.tile(members.sum(axis=0)[:, None], matrix.n_features)
    detected = np.zeros_like(totals)
    start = 0
    for chunk in matrix:
        own = slice(start, start + chunk.shape[0])
        start = own.stop
        if profile.missing:
            is_missing = sparse.csr_array((np.isnan(chunk.data), chunk.indices, chunk.indptr), chunk.shape)
            measured -= (members[own].T @ is_missing).toarray()
            np.nan_to_num(chunk.data, copy=False)
        present, sums = group_sums(scaled_members[own], chunk)
        totals[present] += sums
        np.greater(chunk.data, 0, out=chunk.data)
        detected[present] += group_sums(members[own], chunk)[1]
    return Sums(totals, measured, detected, are_counts)


def with_one_composition(by_type: Sums, n_types: int) -> Sums:
    """Merge each sample's rows, one a cell type, as if all had the same shares of the types.

    That is indirect standardisation: a sample is compared with what its own mix of average cells would give.
    """
    totals, measured = (part.reshape(-1, n_types, part.shape[1]) for part in (by_type.totals, by_type.measured))
    exposure = totals.sum(axis=2, keepdims=True) * (measured > 0) if by_type.are_counts else measured
    rates = totals.sum(axis=0) / np.maximum(exposure.sum(axis=0), 1e-30)
    expected = (exposure * rates).sum(axis=1)
    if_average = exposure.sum(axis=1) * totals.sum(axis=(0, 1)) / np.maximum(exposure.sum(axis=(0, 1)), 1e-30)
    if by_type.are_counts:
        adjusted = totals.sum(axis=1) * if_average / np.maximum(expected, 1e-30)
    else:
        adjusted = totals.sum(axis=1) + if_average - expected
    return Sums(adjusted, measured.sum(axis=1), by_type.detected.reshape(totals.shape).sum(axis=1), by_type.are_counts)
