"""One contrast's estimate, and its error from how the replicates differ in it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg, sparse

from scbinn._data import one_hot

from ._covariance import Covariance
from ._design import TOLERANCE, Design

_MAX_ABSORBED = 0.5  # A direction among the replicates that the design explains more of is no residual.


class _Solution(NamedTuple):
    """A fit in whitened samples.

    Attributes
    ----------
    span, estimator
        Of the design, and each sample's weight in the estimate.
    summaries
        (replicates x samples): each one's part of the estimator, at unit length.
    shares
        The lengths of those parts, whose squares add up to 1.
    directions, absorbed
        (replicates x k), and the share of each that lies in the design.
    """

    replicates: np.ndarray
    span: np.ndarray
    estimator: np.ndarray
    summaries: sparse.csr_array
    shares: np.ndarray
    directions: np.ndarray
    absorbed: np.ndarray


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Generalised least squares for one `contrast` of a design, on some `rows` of a table of samples.

    Each replicate's samples are reduced to one number: its difference within a pair, its slope, or its mean. The error
    comes from those numbers alone, so that more samples of a donor are never more evidence.
    """

    design: Design
    contrast: np.ndarray
    covariance: Covariance
    rows: np.ndarray

    @classmethod
    def of(cls, design: Design, contrast: np.ndarray, sizes: np.ndarray, *, is_slope: bool = False) -> Self | None:
        """Start with equal, independent errors. `None` if the design cannot tell the contrast from its other columns.

        Groups get intercepts if all of them can be compared within themselves or, for a slope, most.
        """
        weights = design.weights(contrast) if len(sizes) else None
        if weights is None:
            return None
        n_groups = len(np.unique(design.groups[weights != 0]))
        n_needed = n_groups / 2 if is_slope else n_groups
        if np.sum(np.unique(design.groups, return_counts=True)[1] > 1) >= n_needed:
            within = design.within_groups()
            own = within.weights(contrast)
            if own is not None and len(np.unique(design.groups[own != 0])) >= n_needed:
                design, weights = within, own
        covariance = Covariance.of(design, weights, sizes, _sides(design, contrast))
        return cls(design, contrast, covariance, np.arange(len(sizes)))

    def weighted(self, logs: np.ndarray, *, by_side: bool = True) -> Self:
        """Estimate the errors' covariance from (samples x genes), with a variance for each side or not."""
        covariance = self.covariance if by_side else self.covariance.without_sides()
        return replace(self, covariance=covariance.fitted(self.design, logs[self.rows], np.abs(self.weights)))

    def without(self, replicate: int) -> Self | None:
        """Leave a replicate out, if the others can show the contrast."""
        kept = self.design.replicates != replicate
        design = self.design.among(kept)
        if design.weights(self.contrast) is None:
            return None
        return type(self)(design, self.contrast, self.covariance.among(kept), self.rows[kept])

    @cached_property
    def pooled(self) -> Self | None:
        """The same with the error from all samples, if donors that are compared within themselves have more to give.

        A few donors can agree in one contrast by chance, which their other samples then give away.
        """
        if not self.n_paired:
            return None
        design = replace(self.design, replicates=np.arange(len(self.rows)))
        pooled = replace(self, design=design, covariance=self.covariance.without_sides())
        return pooled if pooled.degrees_of_freedom > self.degrees_of_freedom else None

    @property
    def weights(self) -> np.ndarray:
        """Each sample's weight in the ordinary estimate."""
        weights = self.design.weights(self.contrast)
        assert weights is not None
        return weights

    @property
    def sides(self) -> np.ndarray:
        """1 for each sample of the target, -1 for the reference, and 0 for one without a part."""
        return _sides(self.design, self.contrast)

    @property
    def replicates(self) -> np.ndarray:
        """Those that have a part in the estimate."""
        return self._solution.replicates

    @property
    def n_paired(self) -> int:
        """How many of them have samples on both sides."""
        return len(np.intersect1d(self.design.replicates[self.sides > 0], self.design.replicates[self.sides < 0]))

    @property
    def degrees_of_freedom(self) -> int:
        """Those of the error."""
        return len(self.replicates) - self._fitted_directions.shape[1]

    @property
    def shares(self) -> np.ndarray:
        """Each replicate's weight in the first of the `contrasts`."""
        return self._solution.shares

    @property
    def unit(self) -> float:
        """What takes the first of the `contrasts` to the effect."""
        return float(np.linalg.norm(self._solution.estimator))

    def contrasts(self, values: np.ndarray) -> np.ndarray:
        """Take (samples x columns) to the effect and then the residuals, as independent values of equal variance."""
        effects, residuals = self.split(values)
        fitted = self._fitted_directions
        # Reflections, since a basis of all the residuals would grow with the square of the replicates.
        (reflectors, scales), _ = linalg.qr(fitted, mode="raw")
        rotated, *_ = linalg.lapack.dormqr("R", "N", reflectors, scales, residuals.T, 64 * max(values.shape[1], 1))
        return np.vstack([effects, rotated.T[fitted.shape[1] :]])

    def split(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the first of the `contrasts`, and (replicates x columns) of residuals."""
        solution = self._solution
        whitened = self.covariance.whiten(values[self.rows])
        residuals = solution.summaries @ (whitened - solution.span @ (solution.span.T @ whitened))
        free = 1 - solution.absorbed.clip(max=_MAX_ABSORBED)
        stretches = np.where(solution.absorbed < _MAX_ABSORBED, free**-0.5, 0) - 1
        residuals += solution.directions @ (stretches[:, None] * (solution.directions.T @ residuals))
        return solution.estimator @ whitened / self.unit, residuals

    def residual_covariance(self, place: int | None = None) -> np.ndarray:
        """Return how each replicate's residual varies with that of the one at a `place`, or by default with itself."""
        fitted = self._fitted_directions
        if place is None:
            return 1 - np.square(fitted).sum(axis=1)
        return (np.arange(len(fitted)) == place) - fitted @ fitted[place]

    def fit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the effect in each of (samples x columns), and its standard error."""
        effects, residuals = self.split(values)
        squares = np.square(residuals).sum(axis=0)
        return effects * self.unit, np.sqrt(squares / (self.degrees_of_freedom or np.nan)) * self.unit

    def robust_fit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
        """Do as `fit`, and let each replicate's residual count as much as it does in the effect.

        So each column has its own variance on either side, as in Welch's test. Also returns the degrees of freedom
        (Bell and McCaffrey 2002).
        """
        effects, residuals = self.split(values)
        free = self.residual_covariance()
        weights = np.where(free > TOLERANCE, self.shares**2 / free.clip(min=TOLERANCE), 0)
        if not weights.any():
            return effects * self.unit, np.full(len(effects), np.nan), 0
        weights /= weights @ free
        fitted = self._fitted_directions
        degrees = 1 / (weights**2 @ (2 * free - 1) + np.square(fitted.T * weights @ fitted).sum())
        return effects * self.unit, np.sqrt(weights @ np.square(residuals)) * self.unit, degrees

    def left_out(self, values: np.ndarray) -> np.ndarray:
        """Return (replicates x columns): the first of the `contrasts` without each, and 0 where it has none then."""
        effects, residuals = self.split(values)
        free = self.residual_covariance()[:, None]
        return np.where(free > TOLERANCE, effects - self.shares[:, None] * residuals / free.clip(min=TOLERANCE), 0)

    @property
    def _fitted_directions(self) -> np.ndarray:
        return self._solution.directions[:, self._solution.absorbed >= _MAX_ABSORBED]

    @cached_property
    def _solution(self) -> _Solution:
        span, triangle = linalg.qr(self.covariance.whiten(self.design.span), mode="economic")
        estimator = span @ linalg.solve_triangular(triangle, self.design.span.T @ self.weights, trans="T")
        replicates, codes = np.unique(self.design.replicates, return_inverse=True)
        lengths = np.sqrt(np.bincount(codes, estimator**2))
        has_part = lengths > TOLERANCE * lengths.max()
        summaries = one_hot(codes, len(lengths), estimator / np.where(has_part, lengths, 1)[codes]).T.tocsr()[has_part]
        directions, singular_values, _ = linalg.svd(summaries @ span, full_matrices=False)
        shares = lengths[has_part] / np.linalg.norm(lengths)
        return _Solution(replicates[has_part], span, estimator, summaries, shares, directions, singular_values**2)


def _sides(design: Design, contrast: np.ndarray) -> np.ndarray:
    """Tell the samples that lie above the mean of what is tested from those below."""
    has_part = design.weights(contrast) != 0
    tested = design.columns[:, : len(contrast)] @ contrast
    return np.where(tested >= tested[has_part].mean() - TOLERANCE * np.abs(tested).max(), 1, -1) * has_part
