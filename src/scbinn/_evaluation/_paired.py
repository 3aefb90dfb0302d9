"""Tests and 95% intervals for the differences between two models' scores on the same folds."""

import numpy as np
from scipy import stats


def t_test(differences: np.ndarray, overlap: float = 0) -> tuple[float, float, float, float]:
    """Return the mean, its interval and the p-value.

    `overlap` is the ratio of held-out to training rows in Nadeau and Bengio's correction. With 0, this is the paired t.
    """
    n, mean = len(differences), differences.mean()
    error = np.sqrt((1 / n + overlap) * differences.var(ddof=1))
    if error < 1e-12:  # Coarse scores can tie in every fold, which is no proof.
        return mean, np.nan, np.nan, np.nan
    margin = stats.t.ppf(0.975, n - 1) * error
    return mean, mean - margin, mean + margin, 2 * stats.t.sf(abs(mean) / error, n - 1)


def wilcoxon(differences: np.ndarray) -> tuple[float, float, float, float]:
    """Return the Hodges-Lehmann estimate, its interval and the signed-rank test's p-value."""
    n, differences = len(differences), differences.round(12)
    averages = np.sort((differences[:, None] + differences)[np.triu_indices(n)]) / 2
    chances = np.ones(1)
    for rank in range(1, n + 1):
        chances = (np.pad(chances, (0, rank)) + np.pad(chances, (rank, 0))) / 2
    n_outside = int((chances.cumsum() <= 0.025).sum())
    low, high = (averages[n_outside - 1], averages[-n_outside]) if n_outside else (-np.inf, np.inf)
    return np.median(averages), low, high, stats.wilcoxon(differences).pvalue if differences.any() else np.nan
