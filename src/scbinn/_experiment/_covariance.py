"""How the samples' errors vary and go together: a mixed model whose variance components all genes share."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse
from scipy.optimize import nnls

from scbinn._data import one_hot

from ._design import TOLERANCE, Design

_MAX_SAMPLES = 300
_MAX_GENES = 3000
_N_STEPS = 2


@dataclass(frozen=True, eq=False)
class Covariance:
    """A sum of components, each times its entry in `variances`.

    Attributes
    ----------
    own
        (samples x components) of what each sample has for itself.
    shared
        The same for effects that the samples of one of the `groups` share: how far each is moved by them.
    """

    own: np.ndarray
    shared: np.ndarray
    groups: np.ndarray
    variances: np.ndarray

    @classmethod
    def of(cls, design: Design, tested: np.ndarray, sizes: np.ndarray, sides: np.ndarray) -> Self:
        """List the components, of which only the first has any variance so far.

        They are a constant, the noise of few counts, one for each of the `sides`, and a group's own level and own slope
        on what is `tested`.
        """
        noise = np.median(sizes) / np.maximum(sizes, 1e-3 * sizes.max())
        slope = tested - pd.Series(tested).groupby(design.replicates).transform("mean").to_numpy()
        ones = np.ones(len(sizes))
        own = np.column_stack([ones, noise, sides > 0, sides < 0])
        shared = np.column_stack([ones, slope / np.abs(tested).max()])
        return cls(own, shared, design.groups, np.eye(6)[0])

    def among(self, samples: np.ndarray) -> Self:
        """Keep some samples."""
        return type(self)(self.own[samples], self.shared[samples], self.groups[samples], self.variances)

    def without_sides(self) -> Self:
        """Give all samples the mean of the two sides' variances."""
        own = self.own.copy()
        own[:, -2:] = own[:, -2:].mean(axis=0)
        return type(self)(own, self.shared, self.groups, self.variances)

    def fitted(self, design: Design, logs: np.ndarray, importance: np.ndarray) -> Self:
        """Estimate the variances from the residuals of (samples x genes), by two scoring steps of REML.

        Of many samples, it takes the groups that have the most `importance`.
        """
        by_group = pd.Series(importance).groupby(self.groups).transform("max")
        samples = np.lexsort((self.groups, -by_group.round(9)))[:_MAX_SAMPLES]
        span = design.span[samples]
        logs = logs[samples, :: 1 + logs.shape[1] // _MAX_GENES]
        part = self.among(samples)
        for _ in range(_N_STEPS):
            part = type(self)(part.own, part.shared, part.groups, part._scored(span, logs))
        return type(self)(self.own, self.shared, self.groups, part.variances)

    def whiten(self, values: np.ndarray) -> np.ndarray:
        """Take (samples x columns) to values with independent errors of one size. Only a group's samples are mixed."""
        return _whitened(values, *self._whitening)

    def _scored(self, span: np.ndarray, logs: np.ndarray) -> np.ndarray:
        """Fit the components to the covariance over genes of the residuals, which today's variances have whitened."""
        basis = linalg.null_space(self.whiten(span).T, rcond=TOLERANCE).T @ self.whiten(np.eye(len(span)))
        residuals = basis @ logs
        squares = np.square(residuals).sum(axis=0)
        if len(basis) < 2 or not squares.any():
            return self.variances
        residuals /= np.sqrt(squares + np.median(squares) + 1e-30)
        observed = residuals @ residuals.T
        observed /= observed.diagonal().mean()

        is_same_group = self.groups[:, None] == self.groups
        components = [*map(np.diag, self.own.T), *(np.outer(moves, moves) * is_same_group for moves in self.shared.T)]
        expected = np.column_stack([(basis @ component @ basis.T).ravel() for component in components])
        # What the residuals cannot tell apart stays as it is.
        pull = 1e-3 * np.eye(len(components))
        variances, _ = nnls(np.vstack([expected, pull]), np.concatenate([observed.ravel(), pull @ self.variances]))
        variances[0] += 1e-4 * variances.sum()
        return variances

    @cached_property
    def _whitening(self) -> tuple[np.ndarray, list[sparse.csr_array]]:
        """The samples' own SDs, and for each shared effect (samples x groups) of the directions to shrink."""
        of_own, of_shared = np.split(self.variances, [self.own.shape[1]])
        sds = np.sqrt(self.own @ of_own)[:, None]
        codes = np.unique(self.groups, return_inverse=True)[1]
        directions: list[sparse.csr_array] = []
        for moves, variance in zip(self.shared.T, of_shared, strict=True):
            moves = _whitened(np.sqrt(variance) * moves[:, None], sds, directions)[:, 0]
            roots = np.sqrt(1 + np.bincount(codes, moves**2))
            directions.append(one_hot(codes, len(roots), moves / np.sqrt(roots * (roots + 1))[codes]))
        return sds, directions


def _whitened(values: np.ndarray, sds: np.ndarray, directions: list[sparse.csr_array]) -> np.ndarray:
    values = values / sds
    for direction in directions:
        values -= direction @ (direction.T @ values)
    return values
