"""Normalising, filling and standardising: learned from training rows a few at a time, and never leaving sparse form."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scbinn._scale_check import Survey, ValueProfile, row_sums

_MAX_Z = 10.0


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
    def fit(cls, chunks: Callable[[], Iterable[sparse.csr_array]], *, normalize: bool | None = None) -> Self:
        """Learn from two passes over the training rows. By default they are log-normalised if they are raw counts."""
        survey, counts = Survey(chunks()), None
        profile = survey.profile()
        if profile.are_counts if normalize is None else normalize:
            if profile.negative > 0 or not profile.n_values:
                raise ValueError("normalize=True needs counts, but the values are negative or all zero. Drop it.")
            counts = survey.column_sums / np.maximum(survey.n_observed, 1)
            counts *= np.median(survey.totals) / counts.sum()

        n_features = len(survey.column_sums)
        n, mean, squares = np.zeros((3, n_features))
        for x in chunks():
            data = _prepared(x, counts, np.zeros(n_features, dtype=bool))
            n_here, mean_here, squares_here = _moments(data, x.indices.astype(np.intp), x.shape)
            share = n_here / np.maximum(n + n_here, 1)
            squares += squares_here + (mean_here - mean) ** 2 * n * share
            mean += (mean_here - mean) * share
            n += n_here
        deviation = np.sqrt(squares / np.maximum(n, 1))
        varies = deviation > 1e-10 * np.abs(mean)
        return cls(profile, counts, mean, np.divide(1, deviation, out=np.zeros(n_features), where=varies))

    def measured_share(self, absent: np.ndarray) -> float:
        """Estimate how much of a cell's total the features that are not `absent` hold, if values are logarithms."""
        sizes = np.expm1(np.clip(self.mean, 1e-6, 50))
        return float(sizes[~absent].sum() / sizes.sum())

    def offset(self, absent: np.ndarray) -> np.ndarray:
        """Return what a zero becomes in each column. The `absent` ones were not measured, and are at their mean."""
        return np.where(absent, 0, np.clip(-self.mean * self.scale, -_MAX_Z, _MAX_Z)).astype(np.float32)

    def transform(self, x: sparse.csr_array, absent: np.ndarray) -> sparse.csr_array:
        """Return the z-scores less the `offset`, which leaves zeros where `x` has them."""
        z, columns = _prepared(x, self.counts, absent), x.indices.astype(np.intp)
        z -= self.mean[columns]
        z *= self.scale[columns]
        z[np.isnan(z)] = 0
        np.clip(z, -_MAX_Z, _MAX_Z, out=z)
        z -= self.offset(absent)[columns]
        return sparse.csr_array((z.astype(np.float32), x.indices, x.indptr), shape=x.shape)


def _prepared(x: sparse.csr_array, counts: np.ndarray | None, absent: np.ndarray) -> np.ndarray:
    """Copy the stored values, log-normalised if there are `counts` to go by."""
    data = x.data.astype(np.float64)
    if counts is None:
        return data
    totals, targets = row_sums(x, data), counts[~absent].sum()
    if np.isnan(totals).any():
        # Features that a cell lacks keep their usual share of the total, or the rest would be inflated.
        totals, targets = row_sums(x, np.nan_to_num(data)), targets - row_sums(x, np.isnan(data) * counts[x.indices])
    data *= np.repeat(np.divide(targets, totals, out=np.zeros(len(totals)), where=totals > 0), np.diff(x.indptr))
    return np.log1p(data, out=data)


def _moments(data: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, ...]:
    """Return each column's number of known values, their mean and their sum of squared deviations."""
    missing = np.isnan(data)
    n = shape[0] - np.bincount(columns[missing], minlength=shape[1])
    if missing.any():
        data, columns = data[~missing], columns[~missing]
    mean = np.bincount(columns, data, shape[1]) / np.maximum(n, 1)
    n_zeros = n - np.bincount(columns, minlength=shape[1])
    return n, mean, np.bincount(columns, (data - mean[columns]) ** 2, shape[1]) + n_zeros * mean**2
