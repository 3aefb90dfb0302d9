"""Each replicate's expression on the log scale, from one pass over the values."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from scbinn._batching import available_bytes, too_large
from scbinn._data import ChunkedMatrix, MatrixStats, Normalize, group_sums, one_hot

from ._replicates import LinearModel

_PRIOR_COUNT = 2.0
_MIN_COUNTS = 10
_QUIET_SHARE = 0.25  # of the average gene's expression, below which a gene counts less in a term's activity
_GENES_PER_KNOT = 150
_MAX_KNOTS = 6
_BYTES_PER_SUM = 40


class Sums(NamedTuple):
    """One modality's (rows x features) of `totals`, and of the numbers of cells that were `measured`."""

    totals: np.ndarray
    measured: np.ndarray
    are_counts: bool

    @property
    def has_values(self) -> np.ndarray:
        """Whether each row has a measured cell and, of counts, any count."""
        return np.count_nonzero(self.totals if self.are_counts else self.measured, axis=1) > 0

    def rows(self, rows: np.ndarray | slice) -> "Sums":
        """Take some of the rows."""
        return Sums(self.totals[rows], self.measured[rows], self.are_counts)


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
    return Sums(totals, measured, are_counts)


def with_one_composition(by_type: Sums, n_types: int) -> Sums:
    """Merge each replicate's rows, one a cell type, as if all had the same shares of the types.

    That is indirect standardisation: a replicate is compared with what its own mix of average cells would give.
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
    return Sums(adjusted, measured.sum(axis=1), by_type.are_counts)


@dataclass(frozen=True, eq=False)
class Expression:
    """(replicates x features) of one modality.

    Attributes
    ----------
    logs
        For the tests. Each replicate's trend over the genes' abundance is taken out, and with it that of depth.
    untrended
        The same before that.
    amounts
        For counts: relative to each gene's mean, and damped for the quiet ones. Otherwise `None`.
    is_tested
        Whether there is enough of each feature.
    sizes
        Each replicate's counts, or else cells.
    """

    logs: np.ndarray
    amounts: np.ndarray | None
    untrended: np.ndarray
    is_tested: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, sums: Sums) -> Self:
        """Normalise some sums. What a replicate lacks lies at the others' mean."""
        is_measured = sums.measured > 0
        means = sums.totals / np.maximum(sums.measured, 1)
        is_tested = is_measured.mean(axis=0) >= 0.5
        amounts = None
        if sums.are_counts:
            counts = means * sums.measured.max(axis=1, keepdims=True)
            sizes = counts.sum(axis=1)
            is_measured &= sizes[:, None] > 0
            normalized = _filled(counts / _size_factors(counts, is_measured)[:, None], is_measured)
            is_tested &= counts.sum(axis=0) >= _MIN_COUNTS
            logs = np.log2(normalized + _PRIOR_COUNT)
            gene_means = normalized.mean(axis=0)
            amounts = normalized / (gene_means + _QUIET_SHARE * gene_means.mean() + 1e-30)
        else:
            sizes = sums.measured.max(axis=1)
            logs = _filled(means, is_measured)
        is_tested &= np.ptp(logs, axis=0) > 1e-6 * np.abs(logs).max(axis=0)
        detrended = np.zeros_like(logs)
        detrended[:, is_tested] = _without_trend(logs[:, is_tested]) * is_measured[:, is_tested]
        return cls(detrended, amounts, logs, is_tested, sizes)


def with_precision_weights(model: LinearModel, expression: Expression) -> LinearModel:
    """Weigh replicates by `1 / (a + b / size)`, with a and b fitted to the size of their residuals over all genes."""
    if model.degrees_of_freedom < 2 or not expression.is_tested.any():
        return model
    residual_basis = model.basis[1:]
    residuals = residual_basis.T @ (residual_basis @ expression.logs[:, expression.is_tested])
    squares = np.square(residuals)
    squares /= squares.mean(axis=0) + np.median(squares.mean(axis=0)) + 1e-30
    sizes = expression.sizes
    parts = np.column_stack([np.ones(len(sizes)), np.median(sizes) / np.maximum(sizes, 1e-3 * sizes.max())])
    # A residual mixes the errors of several replicates, such as the two of a pair.
    coefficients, _ = nnls(np.square(residual_basis.T @ residual_basis) @ parts, squares.mean(axis=1))
    return replace(model, weights=1 / (parts @ (coefficients + 1e-9)))


def _size_factors(counts: np.ndarray, is_measured: np.ndarray) -> np.ndarray:
    """Average each replicate's ratios to the genes' means, by their precision, so that changed genes count little."""
    sizes = np.maximum(counts.sum(axis=1), 1e-30)
    shares = _filled(counts / sizes[:, None], is_measured)
    means = np.average(shares, axis=0, weights=sizes)
    is_seen = means > 0
    ratios = shares[:, is_seen] / means[is_seen]
    variances = np.average((ratios - 1) ** 2, axis=0, weights=sizes)
    sampling = len(sizes) / (sizes.sum() * means[is_seen])
    precisions = 1 / (variances + sampling + np.quantile(variances, 0.25) + 1e-12)
    factors = np.maximum(sizes * (ratios @ precisions), 1e-30)
    return factors / np.median(factors[sizes > 1e-30])


def _filled(values: np.ndarray, is_measured: np.ndarray) -> np.ndarray:
    means = (values * is_measured).sum(axis=0) / np.maximum(is_measured.sum(axis=0), 1)
    return np.where(is_measured, values, means)


def _without_trend(logs: np.ndarray) -> np.ndarray:
    """Centre the genes, and take out each replicate's median among genes of like abundance, if there are enough."""
    abundance = logs.mean(axis=0)
    centred = logs - abundance
    n_knots = min(len(abundance) // _GENES_PER_KNOT, _MAX_KNOTS)
    if not n_knots:
        return centred
    bins = np.array_split(np.argsort(abundance, kind="stable"), n_knots)
    knots = [np.median(abundance[genes]) for genes in bins]
    medians = np.column_stack([np.median(centred[:, genes], axis=1) for genes in bins])
    return centred - np.stack([np.interp(abundance, knots, row) for row in medians])
