"""A design matrix, and what can be estimated from it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import linalg

from scbinn._data import one_hot

TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class Design:
    """(samples x coefficients) of `columns`, and each sample's group and replicate."""

    columns: np.ndarray
    groups: np.ndarray
    replicates: np.ndarray

    def among(self, samples: np.ndarray) -> Self:
        """Keep some samples."""
        return type(self)(self.columns[samples], self.groups[samples], self.replicates[samples])

    def after(self, columns: np.ndarray) -> Self:
        """Put further columns first."""
        return replace(self, columns=np.column_stack([columns, self.columns]))

    def within_groups(self) -> Self:
        """Give each group an intercept."""
        codes = np.unique(self.groups, return_inverse=True)[1]
        return replace(self, columns=np.hstack([self.columns, one_hot(codes, codes.max() + 1).toarray()]))

    @property
    def span(self) -> np.ndarray:
        """Orthonormal columns that span the same space."""
        return self._decomposition[1]

    def weights(self, contrast: np.ndarray) -> np.ndarray | None:
        """Return each sample's weight in the least-squares estimate of a contrast of the first coefficients, if any."""
        norms, span, singular_values, directions = self._decomposition
        scaled = np.pad(contrast, (0, len(norms) - len(contrast))) / norms
        coordinates = directions @ scaled
        if np.linalg.norm(scaled - coordinates @ directions) > np.sqrt(TOLERANCE) * np.linalg.norm(scaled):
            return None
        weights = span @ (coordinates / singular_values)
        return np.where(np.abs(weights) > TOLERANCE * np.abs(weights).max(), weights, 0)

    @cached_property
    def _decomposition(self) -> tuple[np.ndarray, ...]:
        norms = np.linalg.norm(self.columns, axis=0)
        norms[norms == 0] = 1
        span, singular_values, directions = linalg.svd(self.columns / norms, full_matrices=False)
        rank = np.sum(singular_values > TOLERANCE * singular_values[0])
        return norms, span[:, :rank], singular_values[:rank], directions[:rank]
