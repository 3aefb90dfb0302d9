"""Telling counts from other values, and new data on another scale from data on the training scale."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

_MAX_CALL = 4  # Mutation and copy-number calls are whole numbers too, but stay small.
_MAX_LOG = 20
_ENOUGH_VALUES = 50
_MARGIN = np.log(1.3)


@dataclass(frozen=True)
class ValueProfile:
    """The traits of a matrix's nonzero values that give away its scale.

    Attributes
    ----------
    whole, maximum, negative
        Whether all are whole numbers, the largest, and the share below zero.
    magnitude
        The lowest, median and highest logarithm of a row's mean absolute value.
    library
        The same for a row's total once `log1p` is undone. Empty unless the values could be logarithms of counts.
    """

    n_rows: int
    n_values: int
    whole: bool
    maximum: float
    negative: float
    magnitude: list[float]
    library: list[float]

    @classmethod
    def of(cls, x: sparse.csr_array) -> Self:
        """Describe a matrix without stored zeros."""
        known = ~np.isnan(x.data)
        data = x.data[known]
        if not len(data):
            return cls(0, 0, False, 0.0, 0.0, [], [])
        rows = np.repeat(np.arange(x.shape[0]), np.diff(x.indptr))[known]
        sizes = np.bincount(rows)
        filled = sizes > 0
        whole, maximum, negative = bool((data == np.round(data)).all()), float(data.max()), float((data < 0).mean())
        magnitude = _spread(np.bincount(rows, np.abs(data))[filled] / sizes[filled])
        could_be_logs = not whole and not negative and maximum < _MAX_LOG and known.all()
        library = _spread(np.bincount(rows, np.expm1(data))[filled]) if could_be_logs else []
        return cls(int(filled.sum()), len(data), whole, maximum, negative, magnitude, library)

    @property
    def are_counts(self) -> bool:
        """Whether the values look like raw counts."""
        return self.whole and not self.negative and self.maximum > _MAX_CALL

    @property
    def kind(self) -> str:
        """Say what the values look like."""
        if self.whole:
            return "raw counts" if self.are_counts else "small whole numbers"
        return "scaled values with negatives" if self.negative > 0.1 else "fractional values, such as logarithms"

    def conflict(self, new: Self, *, normalized: bool, all_features: bool) -> str | None:
        """Say how new values are on another scale than these training values, if they are."""
        if not new.n_values or not self.n_values:
            return None
        # A handful of values can be all positive, or all small, by chance.
        plenty = new.n_values >= _ENOUGH_VALUES
        if (
            (self.whole != new.whole and (self.whole or plenty or new.are_counts))
            or (new.negative > 0.1 and self.negative < 0.01)
            or (self.negative > 0.2 and not new.negative and plenty)
            or (self.whole and new.are_counts and not self.are_counts and new.maximum > 2 * _MAX_CALL)
            or (self.are_counts and new.maximum == 1 and new.n_values >= 20 * _ENOUGH_VALUES)
        ):
            return f"the training data held {self.kind}, and this holds {new.kind}"
        if normalized and self.whole:
            return None
        if all_features and _outside(self.library, new.library, new.n_rows):
            return _contrast("total, once log1p is undone,", self.library, new.library)
        if _outside(self.magnitude, new.magnitude, new.n_rows):
            return _contrast("mean nonzero value", self.magnitude, new.magnitude)
        return None


def _spread(values: np.ndarray) -> list[float]:
    return np.quantile(np.log(values), [0, 0.5, 1]).tolist()


def _outside(training: list[float], new: list[float], n_rows: int) -> bool:
    """Tell whether the typical new row lies beyond every training row. Few rows get more room."""
    if not training or not new:
        return False
    low, _, high = training
    margin = _MARGIN + (high - low) / n_rows
    return not low - margin <= new[1] <= high + margin


def _contrast(trait: str, training: list[float], new: list[float]) -> str:
    low, _, high = np.exp(training)
    return f"a cell's {trait} was {low:.4g} to {high:.4g} in training, and is typically {np.exp(new[1]):.4g} here"
