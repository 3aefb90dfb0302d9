"""Telling counts from other values, and new data on another scale from data on the training scale."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from scbinn._base.jit import empty
from scbinn._base.messages import logger, of
from scbinn._base.threads import in_threads
from scbinn._data._kernels import tally

_MAX_CALL = 4  # Mutation and copy-number calls are whole numbers too, but stay small.
_MAX_LOG = 20
_MAX_FRACTION = 50
_MIN_SKEW = 10  # No logarithm is that many times the typical one.
_MAX_MISSING = 0.1  # With more, totals say little.
_ENOUGH_VALUES = 50
_MARGIN = np.log(1.3)


@dataclass(frozen=True)
class ValueProfile:
    """The traits of a matrix's nonzero values that give away its scale.

    Attributes
    ----------
    whole, maximum, negative, zeros
        Whether all are whole numbers, the largest, the share below zero, and the share of the matrix that is zero.
    magnitude
        The lowest, median and highest logarithm of a row's mean absolute value.
    library
        The same for a row's total once `log1p` is undone. Empty unless the values could be logarithms of counts.
    missing
        The number of NaN.
    """

    n_rows: int
    n_values: int
    whole: bool
    maximum: float
    negative: float
    zeros: float
    magnitude: list[float]
    library: list[float]
    missing: int

    @property
    def are_amounts(self) -> bool:
        """Whether the values are on a linear scale, as counts, estimated counts, TPM and FPKM are."""
        if self.negative or not self.n_values:
            return False
        if self.whole:
            return self.maximum > _MAX_CALL
        # Logarithms of deep counts or of intensities pass 20 too, but then most are large.
        is_skewed = self.maximum > _MIN_SKEW * np.exp(self.magnitude[1])
        return bool(self.maximum > (_MAX_LOG if is_skewed else _MAX_FRACTION))

    @property
    def are_calls(self) -> bool:
        """Whether the values are small or signed whole numbers, as those of mutations and copy numbers are."""
        return self.whole and not self.are_amounts

    @property
    def kind(self) -> str:
        """Say what the values look like."""
        if self.are_amounts:
            return "raw counts" if self.whole else "fractional counts or TPM"
        if self.whole:
            return "small whole numbers"
        if self.negative > 0.1:
            return "scaled values with negatives"
        if self.maximum > _MAX_FRACTION:
            return "large fractional values"
        return "fractional values, such as logarithms"

    def __str__(self) -> str:
        negatives = ", some negative" if self.negative else ""
        return f"{self.kind} (at most {self.maximum:.4g}{negatives})"

    def report_missing(self, modality: str) -> None:
        """Say how many values are filled."""
        if self.missing:
            logger.info(f"{self.missing:,} values{of(modality)} are NaN, and are filled with the training means.")

    def conflict(self, new: Self, *, method: str | None, measured: float) -> str | None:
        """Say how new values are on another scale than these training values, if they are.

        `measured` is the share of a training cell's total that lies in the features that the new data has.
        """
        if not new.n_values or not self.n_values:
            return None
        other_kind = f"the training data held {self}, and this holds {new}"
        is_binarized = self.maximum > _MAX_CALL and new.maximum == 1 and new.n_values >= 20 * _ENOUGH_VALUES
        if is_binarized:
            return other_kind
        if method and self.are_amounts:
            # The new values will be normalised too, so their size does not matter.
            return None if self._can_normalize(new, method) else other_kind
        if self._differs_in_kind(new):
            return other_kind

        # Absent features lower a cell's total, so allow down to half of the share that is left.
        allowance = 0 if measured == 1 else -np.log(measured / 2)
        if _outside(self.library, new.library, new.n_rows, below=allowance):
            return _contrast("total, once log1p is undone,", self.library, new.library)
        if _outside(self.magnitude, new.magnitude, new.n_rows):
            return _contrast("mean nonzero value", self.magnitude, new.magnitude)
        return None

    def _can_normalize(self, new: Self, method: str) -> bool:
        """Tell whether the method that normalised these counts suits the new values."""
        if new.whole:
            return True
        # Scaling to a total undoes any factor. Seurat's CLR does not, since it adds 1 first.
        takes_fractions = method == "total" or not self.whole
        return takes_fractions and new.are_amounts

    def _differs_in_kind(self, new: Self) -> bool:
        """Tell whether the new values differ from these in being whole, in their signs, or in not being calls."""
        # A handful of values can be all positive or all whole by chance.
        has_enough = new.n_values >= _ENOUGH_VALUES
        became_fractional = self.whole and not new.whole
        became_whole = new.whole and not self.whole and (has_enough or new.are_amounts)
        gained_negatives = self.negative < 0.01 and new.negative > 0.1
        lost_negatives = self.negative > 0.2 and not new.negative and has_enough
        exceeds_calls = self.are_calls and new.maximum > 2 * _MAX_CALL
        return became_fractional or became_whole or gained_negatives or lost_negatives or exceeds_calls


class _Tally(NamedTuple):
    """What `tally` finds in a chunk and, if its values could be logarithms, each row's total once those are undone."""

    by_row: np.ndarray
    by_column: np.ndarray
    libraries: np.ndarray

    @classmethod
    def of(cls, x: sparse.csr_array) -> Self:
        by_column = np.zeros((2, x.shape[1]))
        by_row = tally(x.indptr, x.indices, x.data, by_column)
        _, totals, _, maxima, negatives, _ = by_row
        if not _could_be_logs(negatives.sum(), maxima.max(initial=-np.inf)):
            return cls(by_row, by_column, totals)
        counts = np.expm1(x.data, out=empty(x.nnz, dtype=x.dtype))
        _, column_missing = by_column
        if column_missing.any():
            np.nan_to_num(counts, copy=False)
        return cls(by_row, by_column, sparse.csr_array((counts, x.indices, x.indptr), shape=x.shape).sum(axis=1))


class MatrixStats:
    """One pass over a matrix without stored zeros. Row figures leave out the rows that have no known value."""

    def __init__(self, chunks: Iterable[sparse.csr_array]) -> None:
        self.n_values = 0
        self.n_negative = 0
        self.n_missing = 0
        self.whole = True
        self.maximum = -np.inf
        self.column_sums: np.ndarray = np.zeros(1)
        self.n_observed: np.ndarray = np.zeros(1)
        by_row = [np.empty((3, 0))]  # There may be no chunks.
        for chunk_tally in in_threads(_Tally.of, chunks):
            by_row.append(self._add(chunk_tally))
        self.totals, self.magnitudes, self.libraries = np.hstack(by_row)

    def profile(self) -> ValueProfile:
        """Sum up the scale."""
        if not self.n_values:
            return ValueProfile(0, 0, False, 0.0, 0.0, 1.0, [], [], self.n_missing)
        is_complete = self.n_missing <= _MAX_MISSING * self.n_observed.sum()
        library = []
        if _could_be_logs(self.n_negative, self.maximum) and not self.whole and is_complete:
            library = _log_spread(self.libraries)
        return ValueProfile(
            n_rows=len(self.totals),
            n_values=self.n_values,
            whole=self.whole,
            maximum=self.maximum,
            negative=self.n_negative / self.n_values,
            zeros=float(1 - self.n_values / self.n_observed.sum()),
            magnitude=_log_spread(self.magnitudes),
            library=library,
            missing=self.n_missing,
        )

    def _add(self, chunk: _Tally) -> np.ndarray:
        """Count a chunk in, and return its rows' totals, mean absolute values and library sizes."""
        sizes, totals, absolutes, maxima, negatives, fractions = chunk.by_row
        column_sums, column_missing = chunk.by_column
        # Not in place, since the first chunk sets the number of columns.
        self.column_sums = self.column_sums + column_sums
        self.n_observed = self.n_observed + len(sizes) - column_missing
        self.n_values += int(sizes.sum())
        self.n_missing += int(column_missing.sum())
        self.n_negative += int(negatives.sum())
        self.whole = self.whole and not fractions.any()
        self.maximum = max(self.maximum, float(maxima.max(initial=-np.inf)))
        magnitudes = absolutes / np.maximum(sizes, 1)
        return np.stack([totals, magnitudes, chunk.libraries])[:, sizes > 0]


def _could_be_logs(n_negative: int, maximum: float) -> bool:
    return not n_negative and maximum < _MAX_LOG


def _log_spread(values: np.ndarray) -> list[float]:
    """Return the minimum, median and maximum of the logarithms."""
    return np.quantile(np.log(values), [0, 0.5, 1]).tolist()


def _outside(training: list[float], new: list[float], n_rows: int, below: float = 0) -> bool:
    """Tell whether the median new row lies beyond every training row. Few rows get more room."""
    if not training or not new:
        return False
    low, _, high = training
    _, median, _ = new
    margin = _MARGIN + (high - low) / n_rows
    return not low - below - margin <= median <= high + margin


def _contrast(trait: str, training: list[float], new: list[float]) -> str:
    low, _, high = np.exp(training)
    median = np.exp(new[1])
    return f"a cell's {trait} was {low:.4g} to {high:.4g} in training, and is typically {median:.4g} here"
