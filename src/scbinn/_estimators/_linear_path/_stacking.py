"""Weighing candidate models by their out-of-fold scores.

With a few groups, which candidate wins is largely luck. So the choice is made on many bootstrap samples of the units,
and averaged (bagging, Breiman 1996). A unit's score under the choices that were made without it stays honest.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from ._least_squares import LeastSquares

_N_RESAMPLES = 100


class Mixture(NamedTuple):
    """The `weights` of some candidates, and the mixture's (scored cases x scores) out of fold and out of bag."""

    weights: np.ndarray
    scores: np.ndarray


class Stacker:
    """Mixes candidates, given as (candidates x scored cases x scores)."""

    def __init__(self, problem: LeastSquares, rng: np.random.Generator) -> None:
        self._weights, self._responses = problem.scored
        self._units = problem.folds.units
        n_units = self._units.max() + 1
        self._counts = rng.multinomial(n_units, np.full(n_units, 1 / n_units), _N_RESAMPLES)
        self._sum_by_unit = sparse.csr_array((self._weights, (self._units, np.arange(len(self._units)))))

    def best_of(self, candidates: np.ndarray) -> Mixture:
        """Weigh each by how often it is the first to correlate with the responses about as well as any.

        They run from the most to the least shrunk. This is the one-standard-error rule (Breiman et al. 1984) with half
        an error, as a whole one shrinks weak signals away, and at most one error of its difference from the best.
        """
        scales = self._scales(candidates)
        candidates = candidates * scales[:, None, None]
        products = self._resampled(np.einsum("kcs,cs->ck", candidates, self._responses))
        squares = self._resampled(np.einsum("kcs,kcs->ck", candidates, candidates))
        response_squares = self._resampled((self._responses**2).sum(axis=1, keepdims=True))
        correlations = products / np.sqrt(squares * response_squares + 1e-300)
        best = correlations.max(axis=1, keepdims=True)
        differences = correlations - correlations[:, [correlations.mean(axis=0).argmax()]]
        margins = np.minimum(best.std() / 2, differences.std(axis=0))
        choices = (correlations >= best - margins).argmax(axis=1)
        return self._bagged(candidates, scales, np.eye(len(candidates))[choices])

    def stack(self, candidates: np.ndarray, handicaps: np.ndarray) -> Mixture:
        """Weigh them by non-negative least squares on the responses (stacked regression, Breiman 1996).

        A candidate has to be better by its handicap, in standard errors of a correlation: `1 / sqrt(cases)`.
        """
        scales = self._scales(candidates)
        candidates = candidates * scales[:, None, None]
        products = self._resampled(np.einsum("kcs,cs->ck", candidates, self._responses))
        response_size = np.sqrt(self._weights @ (self._responses**2).sum(axis=1) * self._weights.sum())
        products -= handicaps * response_size / np.sqrt(len(self._weights))
        by_pair = np.einsum("kcs,lcs->ckl", candidates, candidates).reshape(candidates.shape[1], -1)
        grams = self._resampled(by_pair).reshape(_N_RESAMPLES, len(candidates), len(candidates))
        choices = np.stack([_non_negative_fit(*sums) for sums in zip(grams, products, strict=True)])
        return self._bagged(candidates, scales, choices)

    def _scales(self, candidates: np.ndarray) -> np.ndarray:
        """Return what brings each candidate to a mean square of 1."""
        squares = np.einsum("kcs,kcs->kc", candidates, candidates) @ self._weights / self._weights.sum()
        return np.divide(1, np.sqrt(squares), out=np.zeros(len(squares)), where=squares > 0)

    def _resampled(self, by_case: np.ndarray) -> np.ndarray:
        return self._counts @ (self._sum_by_unit @ by_case)

    def _bagged(self, candidates: np.ndarray, scales: np.ndarray, choices: np.ndarray) -> Mixture:
        is_out_of_bag = (self._counts == 0) + 1e-9  # A unit that is in every sample takes the mean of all.
        choices_by_unit = is_out_of_bag.T @ choices / is_out_of_bag.sum(axis=0)[:, None]
        scores = np.einsum("ck,kcs->cs", choices_by_unit[self._units], candidates)
        return Mixture(choices.mean(axis=0) * scales, scores)


def _non_negative_fit(gram: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Minimise `w @ gram @ w - 2 * w @ products` for `w >= 0`, and scale to a sum of 1. At 0, take the first."""
    # The slight ridge lets equal candidates share.
    root = np.linalg.cholesky(gram + 1e-3 * (gram.diagonal().mean() + 1e-30) * np.eye(len(gram)))
    weights, _ = nnls(root.T, np.linalg.solve(root, products))
    if not weights.any():
        weights[0] = 1
    return weights / weights.sum()
