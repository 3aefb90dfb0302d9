"""Normalising, filling and standardising: learned from training rows a few at a time, and never leaving sparse form."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
from scipy import sparse

from scbinn._base.jit import empty
from scbinn._base.threads import in_threads
from scbinn._data._kernels import log_normalize, moments, standardize
from scbinn._data._stats import MatrixStats, ValueProfile

Normalize = bool | Literal["clr"] | None
MAX_Z = 10.0


@dataclass(frozen=True)
class Scaler:
    """Turns one modality's values into z-scores clipped at ±10, with NaN at the training mean.

    Attributes
    ----------
    profile
        What the training values looked like.
    method
        How counts are normalised before `log1p`: to the median "total", or by the cell's geometric mean ("clr").
    typical
        What stands in for a feature that a cell lacks: its usual part of the total, or its mean `log1p`.
    mean, scale
        Each feature's mean and inverse standard deviation. A constant feature has scale 0, and so has no effect.
    """

    profile: ValueProfile
    method: Literal["total", "clr"] | None
    typical: np.ndarray
    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(
        cls, chunks: Callable[[], Iterable[sparse.csr_array]], *, normalize: Normalize = None, antibodies: bool = False
    ) -> Self:
        """Learn from a few passes over the training rows. By default they are normalised if they are amounts."""
        stats = MatrixStats(chunks())
        profile = stats.profile()
        n_features = len(stats.column_sums)
        method = _choose_method(profile, normalize, antibodies=antibodies)

        typical = np.zeros(n_features)
        if method == "clr":
            typical, _ = _mean_and_sd(chunks(), lambda x: np.log1p(x.data), n_features)
        elif method == "total":
            typical = stats.column_sums / np.maximum(stats.n_observed, 1)
            typical *= np.median(stats.totals) / typical.sum()

        none_absent = np.zeros(n_features, dtype=bool)
        mean, sd = _mean_and_sd(chunks(), lambda x: _normalized_values(x, method, typical, none_absent), n_features)
        varies = sd > 1e-10 * np.abs(mean)  # Rounding leaves a constant feature a tiny SD.
        scale = np.divide(1, sd, out=np.zeros(n_features), where=varies)
        return cls(profile, method, typical, mean, scale)

    @property
    def steps(self) -> str:
        """Say what is done to the values."""
        return {
            None: "standardised",
            "total": f"normalised to {self.typical.sum():,.0f} per cell, log-transformed and standardised",
            "clr": "scaled by Seurat's variant of the centred log-ratio (CLR) and standardised",
        }[self.method]

    def measured_share(self, absent: np.ndarray) -> float:
        """Estimate how much of a cell's total the features that are not `absent` hold, if values are logarithms."""
        sizes = np.expm1(np.clip(self.mean, 1e-6, 50))
        return float(sizes[~absent].sum() / sizes.sum())

    def offset(self, absent: np.ndarray, shifts: np.ndarray | float = 0) -> np.ndarray:
        """Return what a zero becomes in each column. The `absent` ones were not measured, and are at their mean."""
        z_of_zero = np.clip(-self.mean * self.scale - shifts, -MAX_Z, MAX_Z)
        return np.where(absent, 0, z_of_zero).astype(np.float32)

    def normalized(self, x: sparse.csr_array) -> sparse.csr_array:
        """Return the values as they are before standardising, with NaN at the training mean."""
        none_absent = np.zeros(x.shape[1], dtype=bool)
        values = _normalized_values(x, self.method, self.typical, none_absent)
        filled = np.where(np.isnan(values), self.mean[x.indices], values)
        return sparse.csr_array((filled, x.indices, x.indptr), shape=x.shape)

    def transform(
        self, x: sparse.csr_array, absent: np.ndarray, batches: tuple[np.ndarray, np.ndarray] | None = None
    ) -> sparse.csr_array:
        """Return the z-scores less the `offset`, which leaves zeros where `x` has them.

        `batches` has each row's batch, and (batches x features) of shifts. Those are taken out before clipping and
        filling, so that a NaN lies at its own batch's mean.
        """
        batch_of, shifts = batches or (np.zeros(x.shape[0], dtype=int), np.zeros((1, x.shape[1]), dtype=np.float32))
        present, batch_of = np.unique(batch_of, return_inverse=True)
        by_batch = batch_of, shifts[present], self.offset(absent, shifts[present])
        z = empty(x.nnz)
        values = _normalized_values(x, self.method, self.typical, absent)
        standardize(x.indptr, x.indices, values, (self.mean, self.scale), by_batch, MAX_Z, z)
        return sparse.csr_array((z, x.indices, x.indptr), shape=x.shape)


def damped_sd(scalers: Mapping[str, Scaler]) -> np.ndarray:
    """Return `sd / (sd + s0)`, with `s0` twice the 90th percentile of the modality's SDs.

    A z-score makes a barely detected gene as loud as an induced one. This divides by `sd + s0` in place of `sd`, as the
    d-statistic of SAM does (Tusher et al. 2001).
    """
    blocks = []
    for scaler in scalers.values():
        varies = scaler.scale > 0
        block = np.zeros(len(varies))
        if varies.any():
            sd = 1 / scaler.scale[varies]
            block[varies] = sd / (sd + 2 * np.quantile(sd, 0.9))
        blocks.append(block)
    return np.concatenate(blocks)


def _choose_method(profile: ValueProfile, normalize: Normalize, *, antibodies: bool) -> Literal["total", "clr"] | None:
    """Follow `normalize`. If it is None, normalise amounts only: antibodies by Seurat's CLR, others to a total."""
    is_wanted = profile.are_amounts if normalize is None else normalize
    if not is_wanted:
        return None
    if profile.negative > 0 or not profile.n_values:
        raise ValueError(f"{normalize=} needs counts, but the values are negative or all zero. Drop it.")
    if normalize == "clr" or (antibodies and normalize is None):
        return "clr"
    return "total"


def _normalized_values(x: sparse.csr_array, method: str | None, typical: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """Return the stored values, normalised and log-transformed if there is a `method`."""
    if method is None:
        return x.data
    if method == "clr":
        return _clr(x, typical, absent)
    return _log_normalize_total(x, typical, absent)


def _log_normalize_total(x: sparse.csr_array, typical: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """Library-size normalisation: `log1p(x * target / sum(x))` within a cell, as scanpy's `normalize_total`, `log1p`.

    The target is the median training total, less the `typical` counts of the features that the cell lacks.
    """
    target = typical[~absent].sum()
    logs = empty(x.nnz, dtype=np.float64)
    log_normalize(x.indptr, x.indices, x.data, typical, target, logs)
    return logs


def _clr(x: sparse.csr_array, typical: np.ndarray, absent: np.ndarray) -> np.ndarray:
    """Seurat's variant of the centred log-ratio, within a cell. It keeps zeros: `log1p(x / exp(mean(log1p(x))))`.

    A feature that the cell lacks enters the mean with its `typical` value.
    """
    n_cells, n_features = x.shape
    rows = np.repeat(np.arange(n_cells), np.diff(x.indptr))
    logs = np.log1p(x.data, dtype=np.float64)
    logs = np.where(np.isnan(logs), typical[x.indices], logs)
    log_sums = np.bincount(rows, logs) + typical[absent].sum()
    inverse_geometric_mean = np.exp(-log_sums / n_features)
    return np.log1p(x.data * inverse_geometric_mean[rows])


def _mean_and_sd(
    chunks: Iterable[sparse.csr_array], prepare: Callable[[sparse.csr_array], np.ndarray], n_features: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's mean and population standard deviation, leaving out NaN.

    Chunks are merged by the pairwise update of Chan, Golub and LeVeque (1979). For parts a and b whose means differ by
    `delta`, the sum of squared deviations is `S_a + S_b + delta^2 n_a n_b / (n_a + n_b)`.
    """
    n = np.zeros(n_features)
    mean = np.zeros(n_features)
    squares = np.zeros(n_features)
    for chunk_n, chunk_mean, chunk_squares in in_threads(lambda x: moments(x.indices, prepare(x), *x.shape), chunks):
        delta = chunk_mean - mean
        chunk_share = chunk_n / np.maximum(n + chunk_n, 1)
        squares += chunk_squares + delta**2 * n * chunk_share
        mean += delta * chunk_share
        n += chunk_n
    return mean, np.sqrt(squares / np.maximum(n, 1))
