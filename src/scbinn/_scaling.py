"""Normalising, filling and standardising, learned from training rows and without leaving sparse form."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from scbinn._messages import logger
from scbinn._scale_check import ValueProfile

_MAX_Z = 10.0


class Standardized(NamedTuple):
    """A standardised matrix, held as `values + offset`: the offset is what a zero becomes in each column."""

    values: sparse.csr_array
    offset: np.ndarray

    def mean(self, rows: np.ndarray) -> np.ndarray:
        """Average the given rows."""
        return self.values[rows].astype(np.float64).sum(axis=0) / len(rows) + self.offset


@dataclass(frozen=True)
class Scaler:
    """Turns values into z-scores clipped at ±10, with NaN at the training mean.

    Attributes
    ----------
    profile
        What the training values looked like.
    counts
        Each feature's mean share of a typical training cell's total, in counts. `None` if values are not normalised.
    mean, scale
        Each feature's mean and inverse standard deviation. A constant feature has scale 0, and so has no effect.
    """

    profile: ValueProfile
    counts: np.ndarray | None
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, x: sparse.csr_array, *, normalize: bool | None = None) -> Self:
        """Learn from training rows. By default they are log-normalised if they are raw counts."""
        profile, counts = ValueProfile.of(x), None
        data, columns, n_features = x.data.astype(np.float64), x.indices, x.shape[1]
        missing = np.isnan(data)
        data[missing] = 0
        n_observed = np.maximum(x.shape[0] - np.bincount(columns[missing], minlength=n_features), 1)

        if profile.are_counts if normalize is None else normalize:
            if profile.negative > 0 or not data.any():
                raise ValueError("normalize=True needs counts, but the values are negative or all zero. Drop it.")
            totals = _row_sums(x, data)
            counts = np.bincount(columns, data, n_features) / n_observed
            counts *= np.median(totals[totals > 0]) / counts.sum()
            data = _log_normalize(x, counts, np.zeros(n_features, dtype=bool))

        columns, data = columns[~missing], data[~missing]
        mean = np.bincount(columns, data, n_features) / n_observed
        n_zeros = n_observed - np.bincount(columns, minlength=n_features)
        squares = np.bincount(columns, (data - mean[columns]) ** 2, n_features) + n_zeros * mean**2
        deviation = np.sqrt(squares / n_observed)
        varies = deviation > 1e-10 * np.abs(mean)
        return cls(profile, counts, mean, np.divide(1, deviation, out=np.zeros(n_features), where=varies))

    def transform(self, x: sparse.csr_array, absent: np.ndarray | None = None) -> Standardized:
        """Standardise `x`. Its `absent` columns are empty because they were not measured."""
        absent = np.zeros(x.shape[1], dtype=bool) if absent is None else absent
        data = x.data.astype(np.float64) if self.counts is None else _log_normalize(x, self.counts, absent)
        z = np.nan_to_num(np.clip((data - self.mean[x.indices]) * self.scale[x.indices], -_MAX_Z, _MAX_Z))
        offset = np.where(absent, 0, np.clip(-self.mean * self.scale, -_MAX_Z, _MAX_Z))
        values = sparse.csr_array(((z - offset[x.indices]).astype(np.float32), x.indices, x.indptr), shape=x.shape)
        return Standardized(values, offset.astype(np.float32))


def report_missing(x: sparse.csr_array) -> None:
    """Say how many values are filled."""
    if n := np.isnan(x.data).sum():
        logger.info(f"{n:,} values ({n / np.prod(x.shape):.1%}) are NaN, and are filled with the training means.")


def _log_normalize(x: sparse.csr_array, counts: np.ndarray, absent: np.ndarray) -> np.ndarray:
    data = x.data.astype(np.float64)
    missing = np.isnan(data)
    totals = _row_sums(x, np.where(missing, 0, data))
    # Features that a cell lacks keep their usual share of the total, or the rest would be inflated.
    targets = counts[~absent].sum() - _row_sums(x, missing * counts[x.indices])
    factors = np.divide(targets, totals, out=np.zeros(len(totals)), where=totals > 0)
    return np.log1p(data * np.repeat(factors, np.diff(x.indptr)))


def _row_sums(x: sparse.csr_array, data: np.ndarray) -> np.ndarray:
    return sparse.csr_array((data, x.indices, x.indptr), shape=x.shape).sum(axis=1)
