"""Each sample's expression on the log scale."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import stats

from ._pseudobulk import Sums

_PRIOR_COUNT = 2.0
_VOOMS_PRIOR_COUNT = 0.5
_MIN_COUNTS = 10
_GENES_PER_KNOT = 150
_MAX_KNOTS = 6
_EXPECTED_COUNTS = np.geomspace(0.01, 100, 60)


@dataclass(frozen=True, eq=False)
class Expression:
    """(samples x features) of one modality.

    Attributes
    ----------
    logs
        For the tests. Each sample's trend over the genes' abundance is taken out, and with it that of depth.
    untrended
        The same before that.
    amounts
        For counts: scaled to one depth. Otherwise `None`.
    is_tested
        Whether there is enough of each feature.
    sizes
        Each sample's counts, or else cells.
    """

    logs: np.ndarray
    amounts: np.ndarray | None
    untrended: np.ndarray
    is_tested: np.ndarray
    sizes: np.ndarray

    @cached_property
    def tested_logs(self) -> np.ndarray:
        """The `logs` of the tested features."""
        return self.logs[:, self.is_tested]

    @classmethod
    def of(cls, sums: Sums) -> Self:
        """Normalise some sums. What a sample lacks lies at the others' mean."""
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
            amounts = normalized
        else:
            sizes = sums.measured.max(axis=1)
            logs = _filled(means, is_measured)
        is_tested &= np.ptp(logs, axis=0) > 1e-6 * np.abs(logs).max(axis=0)
        detrended = np.zeros_like(logs)
        detrended[:, is_tested] = _without_trend(logs[:, is_tested]) * is_measured[:, is_tested]
        return cls(detrended, amounts, logs, is_tested, sizes)

    def by_gene(self, sums: Sums) -> Self:
        """Keep the trend, which may be real, and damp low counts no more than voom does (Law et al. 2014).

        A shallow sample has more zeros, and so lower logarithms. That much is taken out.
        """
        if self.amounts is None:
            return replace(self, logs=self.untrended)
        if not np.allclose(sums.totals, sums.totals.round(), rtol=0, atol=0.1):  # As log2(TPM + 1) of the mean row.
            return replace(self, logs=np.log2(self.amounts + np.median(sums.measured.max(axis=1))))
        factors = np.where(self.sizes > 0, self.sizes / self.amounts.sum(axis=1), 1)
        bias = depth_bias(np.average(self.amounts, axis=0, weights=factors), factors, _VOOMS_PRIOR_COUNT)
        logs = np.log2(self.amounts + _VOOMS_PRIOR_COUNT) - bias * (sums.measured > 0)
        return replace(self, logs=logs)


def depth_bias(means: np.ndarray, factors: np.ndarray, prior: float) -> np.ndarray:
    """Return (samples x genes): the mean of `log2(count / factor + prior)` for Poisson counts, less its deep limit."""
    counts = np.arange(2 * _EXPECTED_COUNTS[-1])
    chances = stats.poisson.pmf(counts, _EXPECTED_COUNTS[:, None])
    priors = prior * factors
    biases = chances @ np.log2(counts[:, None] + priors) - np.log2(_EXPECTED_COUNTS[:, None] + priors)
    pairs = zip(factors, biases.T, strict=True)
    return np.array([np.interp(factor * means, _EXPECTED_COUNTS, own) for factor, own in pairs])


def _size_factors(counts: np.ndarray, is_measured: np.ndarray) -> np.ndarray:
    """Average each sample's ratios to the genes' means, by their precision, so that changed genes count little."""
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
    """Centre the genes, and take out each sample's median among genes of like abundance, if there are enough."""
    abundance = logs.mean(axis=0)
    centred = logs - abundance
    n_knots = min(len(abundance) // _GENES_PER_KNOT, _MAX_KNOTS)
    if not n_knots:
        return centred
    bins = np.array_split(np.argsort(abundance, kind="stable"), n_knots)
    knots = [np.median(abundance[genes]) for genes in bins]
    medians = np.column_stack([np.median(centred[:, genes], axis=1) for genes in bins])
    return centred - np.stack([np.interp(abundance, knots, row) for row in medians])
