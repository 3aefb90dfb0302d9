"""Giving each batch back the part of its mean output that its mix of labels explains.

Centring makes every batch look half tumour. A batch's mean output before alignment is `composition + drift + sampling
error`. Its *level* is that mean less the expected drift. Where the labels are known, so is the composition. Elsewhere
it is inferred from the mean itself, from how far the batch had to be shifted, and from how its outputs are spread.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import special, stats

from scbinn._data import one_hot
from scbinn._learners import ConfounderRegression

_MIN_SIZE = 0.01  # A shift in a few features is too small to measure, and can still move the outputs.
_PRIOR_BATCHES = 2
_N_COMPOSITIONS = 128
_MAX_CASES = 200
_INDEPENDENT_CASES = 10  # However many a batch has: they are neighbours, and no class is quite as it was in training.


class BatchOutputs(NamedTuple):
    """One batch's (cases x outputs) less their `centre`, their `mean` before alignment, and the `size` of its shift."""

    centred: np.ndarray
    centre: np.ndarray
    mean: np.ndarray
    size: float


@dataclass(frozen=True, eq=False)
class BatchLevels:
    """How outputs vary with the labels, and how they drift between batches.

    Attributes
    ----------
    names, corrections
        The batches with labels, and (batches x outputs) of what takes their aligned outputs to their level.
    slopes, shares
        (responses x outputs): what each of the task's responses adds. For classes, their shares of the training cases.
    within, between
        (outputs x outputs): the covariance among cases with one label, and that which the labels add.
    drift
        The variance of the drift under a shift of size 1, in units of the outputs' own.
    """

    names: list[str]
    corrections: np.ndarray
    slopes: np.ndarray
    shares: np.ndarray
    within: np.ndarray
    between: np.ndarray
    drift: float

    @classmethod
    def fit(cls, regression: ConfounderRegression, held_out: np.ndarray, batches: Mapping[int, BatchOutputs]) -> Self:
        """Learn from the centred, out-of-fold outputs of the regression's rows, and the training batches by code."""
        rows = regression.rows
        targets = regression.dataset.targets
        responses = regression.task.residuals(targets, regression.training)
        within_batch = regression.projection.residuals(responses)[rows]
        slopes = np.linalg.lstsq(within_batch, held_out[rows], rcond=1e-6)[0]
        errors = held_out[rows] - within_batch @ slopes
        within = errors.T @ errors / max(len(errors) - len(batches) - 1, 1)
        # A slope that may be chance would let the batches' own labels predict.
        groups = np.arange(len(errors)) if targets.groups is None else targets.groups[rows]
        slopes *= _trust(within_batch @ slopes, errors, within, groups) * (np.sum(within_batch * held_out[rows]) > 0)
        between = np.atleast_2d(np.cov(responses[rows] @ slopes, rowvar=False, bias=True))
        shares = np.zeros(0)
        if targets.classes:
            shares = np.bincount(targets.values[rows].astype(int), minlength=len(targets.classes)) / rows.sum()
        levels = cls([], np.empty((0, len(within))), slopes, shares, within, between, drift=1.0)

        compositions = regression.among_all().projection.batch_means(responses) @ slopes
        drifts = np.stack([batch.mean - compositions[code] for code, batch in batches.items()]) @ levels._whitening
        n_cases = np.array([len(batch.centred) for batch in batches.values()])
        sizes = np.array([batch.size for batch in batches.values()])
        return replace(levels, drift=_drift(drifts, n_cases, sizes))

    def scaled(self, factor: float) -> Self:
        """Return those of outputs that are so many times as large."""
        return replace(
            self,
            corrections=factor * self.corrections,
            slopes=factor * self.slopes,
            within=factor**2 * self.within,
            between=factor**2 * self.between,
        )

    def with_batches(self, corrections: dict[str, np.ndarray]) -> Self:
        """Keep some batches' corrections from now on."""
        rows = np.vstack([self.corrections, *corrections.values()])
        return replace(self, names=self.names + list(corrections), corrections=rows)

    def given_labels(self, batch: BatchOutputs, responses: np.ndarray) -> np.ndarray:
        """Return the level of a batch, some of whose cases have these responses."""
        drift = self._drift_variance(batch)
        sampling = self._whitened(self.within).trace() / max(self._n_axes, 1) / len(responses)
        return batch.mean - drift / (drift + sampling + 1e-30) * (batch.mean - responses.mean(axis=0) @ self.slopes)

    def inferred(self, batch: BatchOutputs) -> tuple[np.ndarray, float]:
        """Return the posterior mean of a batch's level, and its variance summed over the outputs."""
        if not self._n_axes:
            return np.zeros_like(batch.mean), 0.0
        shares, centres, spread = self._prior
        identity = np.eye(self._n_axes)
        undrifted = spread + identity / len(batch.centred)
        precision = np.linalg.inv(undrifted + self._drift_variance(batch) * identity)
        gaps = batch.mean @ self._whitening - centres
        log_odds = -np.einsum("ca,ab,cb->c", gaps, precision, gaps) / 2
        if len(self.shares):
            log_odds += self._log_likelihoods(batch.centred @ self._whitening, shares)
        posterior = special.softmax(log_odds)

        unwhitening = np.linalg.pinv(self._whitening)
        levels = (centres + gaps @ precision @ undrifted) @ unwhitening
        level = posterior @ levels
        kernel_covariance = unwhitening.T @ (undrifted - undrifted @ precision @ undrifted) @ unwhitening
        return level, float(posterior @ np.square(levels - level).sum(axis=1) + kernel_covariance.trace())

    def _drift_variance(self, batch: BatchOutputs) -> float:
        return self.drift * (batch.size + _MIN_SIZE) * (len(batch.centred) > 1 or batch.size > 0)

    @cached_property
    def _whitening(self) -> np.ndarray:
        """(outputs x axes), along which the outputs are uncorrelated and have a variance of 1."""
        variances, axes = np.linalg.eigh(self.within + self.between)
        varies = variances > 1e-6 * variances.max() + 1e-20
        return axes[:, varies] / np.sqrt(variances[varies])

    @property
    def _n_axes(self) -> int:
        return self._whitening.shape[1]

    def _whitened(self, covariance: np.ndarray) -> np.ndarray:
        return self._whitening.T @ covariance @ self._whitening

    @cached_property
    def _prior(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Normal kernels for a new batch's composition: their class shares, whitened centres and covariance.

        Shares are spread evenly over two Dirichlet distributions, which for two equal classes are both Jeffreys' prior.
        One mixes all classes, and one has few, as sorted cells do. Each class also occurs alone. The kernels' width
        follows Silverman's rule. Values and risks have one kernel, with half of the labels' variance.
        """
        between = self._whitened(self.between)
        n_classes = len(self.shares)
        if not n_classes:
            return self.shares, np.zeros((1, self._n_axes)), between / 2
        quantiles = stats.qmc.Sobol(n_classes, scramble=False).random(_N_COMPOSITIONS) + 0.5 / _N_COMPOSITIONS
        drawn = [special.gammaincinv(self.shares * total + 1e-9, quantiles) for total in (n_classes / 2, 1)]
        shares = np.vstack([*drawn, np.eye(n_classes)[self.shares > 0]]) + 1e-12
        shares /= shares.sum(axis=1, keepdims=True)
        width = _N_COMPOSITIONS ** (-2 / (self._n_axes + 4))
        centres = (shares - self.shares) @ self.slopes @ self._whitening
        return shares, centres, width * between / (1 + n_classes / 2)

    def _log_likelihoods(self, points: np.ndarray, shares: np.ndarray) -> np.ndarray:
        """Tell how well a mixture of normal classes in each of some shares fits the spread of centred points."""
        n_cases = len(points)
        if n_cases < 3:
            return np.zeros(len(shares))
        points = points[np.argsort(points[:, 0])][np.linspace(0, n_cases - 1, min(n_cases, _MAX_CASES)).astype(int)]
        root = np.linalg.cholesky(np.linalg.inv(self._whitened(self.within) + 1e-3 * np.eye(self._n_axes)))
        class_means = self.slopes @ self._whitening @ root
        moved = points @ root + (shares @ class_means)[:, None]
        distances = np.square(moved).sum(axis=2)[..., None] - 2 * moved @ class_means.T + np.square(class_means).sum(1)
        by_case = special.logsumexp(np.log(shares)[:, None] - distances / 2, axis=2)
        return by_case.mean(axis=1) / (1 / n_cases + 1 / _INDEPENDENT_CASES)


def _trust(fitted: np.ndarray, errors: np.ndarray, covariance: np.ndarray, groups: np.ndarray) -> float:
    """Return `t² / (1 + t²)` for a regression's fit, with the larger of the plain and the clustered variance."""
    plain = np.einsum("co,op,cp->", fitted, covariance, fitted)
    clustered = np.square(one_hot(groups, groups.max() + 1).T @ (fitted * errors).sum(axis=1)).sum()
    signal = np.square(fitted).sum() ** 2
    return float(signal / (signal + max(plain, clustered) + 1e-300))


def _drift(drifts: np.ndarray, n_cases: np.ndarray, sizes: np.ndarray) -> float:
    """Regress the batches' squared, whitened drifts on their sizes. With few, a shift counts like a cell's own."""
    if not drifts.size:
        return 1.0
    sizes = sizes + _MIN_SIZE
    excess = np.square(drifts).mean(axis=1) - 1 / n_cases
    weights = sizes / (sizes + 1 / n_cases) ** 2
    observed = max(weights @ excess / (weights @ sizes), 0)
    return float(np.average([observed, 1], weights=[len(sizes) - 1, _PRIOR_BATCHES]))
