"""Normalising, filling and standardising: learned from training rows a few at a time, and never leaving sparse form."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from scbinn._jit import empty
from scbinn._scale_check import Survey, ValueProfile
from scbinn._value_kernels import log_normalize, moments, standardize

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
            n_here, mean_here, squares_here = moments(x.indices, data, *x.shape)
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
        z, data = empty(x.nnz), _prepared(x, self.counts, absent)
        standardize(x.indices, data, self.mean, self.scale, _MAX_Z, self.offset(absent), z)
        return sparse.csr_array((z, x.indices, x.indptr), shape=x.shape)


def _prepared(x: sparse.csr_array, counts: np.ndarray | None, absent: np.ndarray) -> np.ndarray:
    """Return the stored values, log-normalised if there are `counts` to go by."""
    if counts is None:
        return x.data
    logs = empty(x.nnz, dtype=np.float64)
    log_normalize(x.indptr, x.indices, x.data, counts, counts[~absent].sum(), logs)
    return logs
