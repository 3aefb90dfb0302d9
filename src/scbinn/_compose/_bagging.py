"""Weighing ridge regressions by how their held-out scores follow the responses.

With a few groups, which one wins is largely luck. So the choice is made on many bootstrap samples of the replicates,
and averaged (bagging, Breiman 1996).
"""

import numpy as np
from scipy import sparse
from scipy.optimize import nnls

from scbinn._learners import LeastSquares

from ._stacked import Mixture

_N_RESAMPLES = 100


class Bagging:
    """Weighs by non-negative least squares on the responses (stacked regression, Breiman 1996)."""

    def __init__(self, problem: LeastSquares, seed: int) -> None:
        self._samples = [
            _Resamples(weights, responses, np.where(view.is_seen, problem.splits.unit_of[view.cases], -1), seed)
            for view, (weights, responses) in zip(problem.splits.views, problem.seen, strict=True)
        ]

    def __call__(self, place: int, candidates: np.ndarray, *, handicaps: np.ndarray | None = None) -> Mixture:
        """Mix a view's (candidates x cases x scores).

        `handicaps` is (views x candidates): by how many standard errors of a correlation each has to be better.
        """
        samples = self._samples[place]
        weights = samples.weights
        by_case = candidates.transpose(1, 0, 2)
        by_pair = by_case @ by_case.transpose(0, 2, 1)
        squares = weights @ by_pair.diagonal(axis1=1, axis2=2) / max(weights.sum(), 1e-30)
        scales = np.divide(1, np.sqrt(squares), out=np.zeros(len(squares)), where=squares > 0)
        grams = samples.sums(by_pair) * np.outer(scales, scales)
        products = samples.sums(np.einsum("kcs,cs->ck", candidates, samples.responses)) * scales
        if handicaps is not None:
            response_size = np.sqrt(weights @ (samples.responses**2).sum(axis=1) * weights.sum())
            products -= handicaps[place] * response_size / np.sqrt(np.count_nonzero(weights) or 1)
        return samples.mixture(candidates, _non_negative_fits(grams, products) * scales)


class _Resamples:
    """Bootstrap samples of one view's replicates. Cases of the replicate -1 are in none."""

    def __init__(self, weights: np.ndarray, responses: np.ndarray, replicates: np.ndarray, seed: int) -> None:
        self.weights = weights
        self.responses = responses.astype(np.float32)
        seen = np.flatnonzero(replicates >= 0)
        distinct, codes = np.unique(replicates[seen], return_inverse=True)
        n = len(distinct)
        self._counts = np.random.default_rng(seed).multinomial(n, np.full(n, 1 / n), _N_RESAMPLES)
        self._by_replicate = sparse.csr_array((weights[seen].astype(np.float32), (codes, seen)), (n, len(weights)))
        self._codes = np.full(len(weights), n)
        self._codes[seen] = codes

    def sums(self, by_case: np.ndarray) -> np.ndarray:
        """Return each sample's weighted sums over the first axis."""
        sums = self._counts @ (self._by_replicate @ by_case.reshape(len(by_case), -1))
        return sums.reshape(-1, *by_case.shape[1:])

    def mixture(self, candidates: np.ndarray, choices: np.ndarray) -> Mixture:
        """Average the samples' weights. A replicate's own scores take those of the samples without it."""
        is_out_of_bag = np.column_stack([self._counts == 0, np.zeros(len(choices))]) + 1e-9
        by_replicate = (is_out_of_bag.T @ choices / is_out_of_bag.sum(axis=0)[:, None]).astype(candidates.dtype)
        scores = np.einsum("ck,kcs->cs", by_replicate[self._codes], candidates)
        return Mixture(choices.mean(axis=0), np.zeros(()), scores)


def _non_negative_fits(grams: np.ndarray, products: np.ndarray) -> np.ndarray:
    """Minimise each `w @ gram @ w - 2 * w @ product` for `w >= 0`, and scale to a sum of 1. At 0, take the first."""
    # The slight ridge lets equal candidates share.
    ridges = 1e-3 * (grams.diagonal(axis1=1, axis2=2).mean(axis=1) + 1e-30)
    roots = np.linalg.cholesky(grams + ridges[:, None, None] * np.eye(grams.shape[1]))
    targets = np.linalg.solve(roots, products[:, :, None])[:, :, 0]
    weights = np.stack([nnls(root.T, target)[0] for root, target in zip(roots, targets, strict=True)])
    weights[~weights.any(axis=1), 0] = 1
    return weights / weights.sum(axis=1, keepdims=True)
