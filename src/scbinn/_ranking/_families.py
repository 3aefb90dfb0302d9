"""One error rate over several families of tests."""

import numpy as np
from scipy import stats

from scbinn._base.messages import ALPHA


def across_families(pvals: np.ndarray) -> tuple[float, np.ndarray]:
    """Select families by their false discovery rate, and test within them (Benjamini and Bogomolov 2014).

    Returns the factor for p-values within a family, and each family's own adjusted p-value.
    """
    if not len(pvals):
        return 1.0, pvals
    adjusted = stats.false_discovery_control(pvals)
    return len(pvals) / max(int(np.sum(adjusted < ALPHA)), 1), adjusted


def simes(pvals: np.ndarray) -> np.ndarray:
    """Combine (tests x columns) into a p-value by column that any of the tests holds (Simes 1986)."""
    ranks = np.arange(1, len(pvals) + 1)[:, None]
    return (np.sort(pvals, axis=0) * len(pvals) / ranks).min(axis=0)
