from collections.abc import Iterable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from ._kernels import add_rows


@dataclass(frozen=True, eq=False)
class LowRank:
    """A (cells x features) matrix that is never held: (cells x k) of `factors` times (k x features) of `loadings`."""

    factors: sparse.csr_array
    loadings: np.ndarray

    @classmethod
    def of(cls, factors: np.ndarray | sparse.sparray, loadings: np.ndarray) -> Self:
        """Take any kind of matrices, and leave out the factors that add nothing."""
        factors = sparse.csr_array(factors, dtype=np.float32)
        is_used = loadings.any(axis=1) & (np.bincount(factors.indices, factors.data != 0, len(loadings)) > 0)
        return cls(factors[:, is_used], loadings[is_used].astype(np.float32))

    @classmethod
    def sum(cls, terms: Iterable[Self], shape: tuple[int, int]) -> Self:
        """Add up any number of them."""
        n_cells, n_features = shape
        factors = [sparse.csr_array((n_cells, 0), dtype=np.float32)]
        loadings = [np.empty((0, n_features), dtype=np.float32)]
        for term in terms:
            factors.append(term.factors)
            loadings.append(term.loadings)
        return cls(sparse.hstack(factors, "csr"), np.vstack(loadings))

    def within(self, cells: np.ndarray, features: np.ndarray) -> Self:
        """Set all but a block of marked cells and features to zero."""
        return self.of(self.factors.multiply(cells[:, None]), self.loadings * features)


def one_hot(codes: np.ndarray, n_codes: int, weights: np.ndarray | None = None) -> sparse.csr_array:
    """Return (rows x codes), with each row's weight, by default 1, at its code.

    >>> one_hot(np.array([1, 0]), 3).toarray().tolist()
    [[0.0, 1.0, 0.0], [1.0, 0.0, 0.0]]
    """
    values = np.ones(len(codes), dtype=np.float32) if weights is None else weights
    return sparse.csr_array((values, codes, np.arange(len(codes) + 1)), (len(codes), n_codes))


def group_sums(weights: sparse.csr_array, x: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the groups that occur in (rows x groups) of weights, and their rows of `weights.T @ x`.

    >>> groups, sums = group_sums(one_hot(np.array([2, 2]), 3), sparse.csr_array([[1.0, 0.0], [2.0, 5.0]]))
    >>> groups.tolist(), sums.tolist()
    ([2], [[3.0, 5.0]])
    """
    groups, places = np.unique(weights.indices, return_inverse=True)
    sums = np.zeros((len(groups), x.shape[1]))
    add_rows((x.indptr, x.indices, x.data), (weights.indptr, places, weights.data.astype(float)), sums)
    return groups, sums
