"""Least squares on the batches and covariates of cases."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ._low_rank import one_hot

_MIN_VARIANCE = 1e-6  # of a standardised covariate within batches


@dataclass(frozen=True, eq=False)
class ConfounderDesign:
    """Each case's batch, and (cases x terms) of standardised covariates."""

    batch_of: np.ndarray
    n_batches: int
    covariates: np.ndarray

    def of_cases(self, cases: np.ndarray) -> "ConfounderDesign":
        """Keep some cases, by their places or a mask."""
        return ConfounderDesign(self.batch_of[cases], self.n_batches, self.covariates[cases])


class ConfounderCoefficients(NamedTuple):
    """(batches x columns) of `intercepts`, and (terms x columns) of `slopes`."""

    intercepts: np.ndarray
    slopes: np.ndarray


class Projection:
    """Weighted regression of any columns on a design. Slopes are fitted within batches (Frisch and Waugh 1933).

    Attributes
    ----------
    within
        The covariates less their batch's mean.
    """

    def __init__(self, design: ConfounderDesign, weights: np.ndarray) -> None:
        self._design = design
        weights = weights / max(weights.sum(), 1e-30)
        batch_weights = np.bincount(design.batch_of, weights, design.n_batches)
        shares = weights / np.maximum(batch_weights, 1e-30)[design.batch_of]
        self._batch_means = one_hot(design.batch_of, design.n_batches, shares).T
        self._covariate_means = self._batch_means @ design.covariates
        self.within = design.covariates - self._covariate_means[design.batch_of]
        weighted = self.within.T * weights
        variances, axes = np.linalg.eigh(weighted @ self.within)
        varies = variances > _MIN_VARIANCE
        self.slope_weights = (axes[:, varies] / variances[varies]) @ axes[:, varies].T @ weighted

    def batch_means(self, values: np.ndarray) -> np.ndarray:
        """Return (batches x columns), with 0 for a batch without weight."""
        return self._batch_means @ values

    def coefficients(self, values: np.ndarray) -> ConfounderCoefficients:
        """Regress (cases x columns), which must be finite also where the weight is 0."""
        slopes = self.slope_weights @ values
        return ConfounderCoefficients(self.batch_means(values) - self._covariate_means @ slopes, slopes)

    def residuals(self, values: np.ndarray) -> np.ndarray:
        """Return what that leaves of all cases."""
        intercepts, slopes = self.coefficients(values)
        return values - intercepts[self._design.batch_of] - self._design.covariates @ slopes
