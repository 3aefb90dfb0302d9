"""Weighted ridge regression for every penalty, fold and response at once, by the Lanczos method.

With `A = X.T @ W @ X` and `b = X.T @ W @ y` for centred `X`, the solution is `(A + penalty * I)^-1 @ b`. The Krylov
space of `b, A @ b, ...` is the same for all penalties, so each step's pass over the data serves them all.
In an orthonormal basis `V` of it, `A` is a small tridiagonal `T`, and the solution is
`V @ (T + penalty * I)^-1 @ V.T @ b`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ._design import Design
from ._least_squares import LeastSquares

# As shares of the features' total variance: from the bare difference of means to all but unpenalised.
_PENALTIES = torch.logspace(1, -4, 11, dtype=torch.float64)
_MAX_STEPS = 64
_STEPS_PER_CHECK = 4
_TOLERANCE = 0.02


@dataclass(frozen=True)
class RidgePath:
    """The solutions for all penalties.

    Attributes
    ----------
    coefficients
        (penalties x columns x scores) of the fit on all cases.
    out_of_fold
        (penalties x scored cases x scores), each case's from the fit that left it out.
    by_fit
        Takes a weight for each penalty, and returns the mixture's (columns x fits x scores).
    """

    coefficients: np.ndarray
    out_of_fold: np.ndarray
    by_fit: Callable[[np.ndarray], Tensor]


class Ridge:
    """A least-squares `problem` on the cases that a `design` covers.

    Attributes
    ----------
    means
        Of the columns, over all training cases.
    covariances
        (columns x fits x scores): each column's covariance with the responses.
    """

    def __init__(self, design: Design, problem: LeastSquares) -> None:
        self.design = design
        self.problem = problem.among(design.covered)
        self._choose = problem.best
        weights = self.problem.weights[:, :, None]
        weighted = torch.cat([weights, weights * self.problem.responses], dim=2)
        moments = _transposed_times(design, weighted)
        self.means = moments[:, -1, 0].double().numpy()
        self.covariances = moments[:, :, 1:]

    def paths(self, priors: Sequence[np.ndarray]) -> list[RidgePath]:
        """Solve for some prior standard deviations, each as (columns x fits). At 0 a column is left out.

        The priors share each pass over the data. One is done when the penalty that does best out of fold, and the next
        weaker one, have converged.
        """
        used = np.flatnonzero(np.hstack(priors).any(axis=1))
        columns = torch.from_numpy(used)
        runs = {place: _Lanczos(self, columns, prior_sd[used]) for place, prior_sd in enumerate(priors)}
        narrowed = self.design.among(columns)
        paths = {}
        while runs:
            for _ in range(_STEPS_PER_CHECK):
                self._step(list(runs.values()), narrowed)
            for place, run in list(runs.items()):
                solutions, residuals = run.solve()
                out_of_fold = run.out_of_fold(solutions)
                best = self._choose(out_of_fold)
                if residuals[: best + 2].max() < _TOLERANCE or run.n_steps >= _MAX_STEPS:
                    paths[place] = runs.pop(place).path(solutions, out_of_fold)
        return [paths[place] for place in range(len(priors))]

    def out_of_fold(self, by_fit: Tensor) -> np.ndarray:
        """Score the cases that each fit left out, given (columns x fits x scores) of coefficients."""
        scores = _times(self.design, by_fit)
        left_out = self.problem.left_out(scores, self.problem.centred(scores)).double().numpy()
        return left_out * self.design.covered[self.problem.folds.cases, None]

    def _step(self, runs: list["_Lanczos"], design: Design) -> None:
        n_scores = self.covariances.shape[2]
        scores = _times(design, torch.cat([run.coefficients() for run in runs], dim=2))
        centred = self.problem.centred(scores)
        left_out = self.problem.left_out(scores, centred)
        products = _transposed_times(design, centred.mul_(self.problem.weights[:, :, None]))
        by_run = zip(runs, products.split(n_scores, dim=2), left_out.split(n_scores, dim=1), strict=True)
        for run, product, own_left_out in by_run:
            run.extend(product, own_left_out)


class _Lanczos:
    """A run for each fit and response. Vectors are (columns x fits x scores), in units of the prior."""

    def __init__(self, ridge: Ridge, columns: Tensor, prior_sd: np.ndarray) -> None:
        design = ridge.design
        folds = ridge.problem.folds
        self._columns = columns
        self._n_columns = design.n_columns
        self._prior_sd = torch.from_numpy(prior_sd).float()[:, :, None]
        total_variances = torch.from_numpy(design.variances[columns.numpy()] @ prior_sd**2)
        self._penalties = _PENALTIES[:, None] * total_variances.double().clamp(min=1e-30)
        self._fits = torch.from_numpy(folds.fold_of[folds.cases])
        self._is_covered = torch.from_numpy(design.covered[folds.cases, None])
        start = self._prior_sd * ridge.covariances[columns]
        self._norms = [_norms(start)]
        self._basis = [start / self._norms[0].clamp(min=1e-30)]
        self._diagonal: list[Tensor] = []
        self._held_out_scores: list[Tensor] = []

    @property
    def n_steps(self) -> int:
        """The number of times that the basis was extended."""
        return len(self._diagonal)

    def coefficients(self) -> Tensor:
        """Return those that the latest vector stands for."""
        return self._prior_sd * self._basis[-1]

    def extend(self, product: Tensor, left_out: Tensor) -> None:
        """Add a vector, given `A` times the latest `coefficients`, and the scores that those give out of fold."""
        self._held_out_scores.append(left_out * self._is_covered)
        product = self._prior_sd * product
        self._diagonal.append((product * self._basis[-1]).sum(dim=0))
        size = _norms(product)
        # In float32 the three-term recurrence soon loses orthogonality, so all earlier vectors are taken out.
        for earlier in reversed(self._basis):
            product.addcmul_(earlier, (product * earlier).sum(dim=0), value=-1)
        norm = _norms(product)
        # What is left once the space is exhausted is rounding error.
        norm = norm.where(norm > 1e-4 * size, 0)
        self._norms.append(norm)
        self._basis.append(product * norm.reciprocal().nan_to_num(posinf=0))

    def solve(self) -> tuple[Tensor, Tensor]:
        """Return (penalties x fits x scores x steps) in the basis, and each penalty's largest relative residual."""
        first_norm, *inner_norms, last_norm = (norm.double() for norm in self._norms)
        off_diagonal = torch.stack(inner_norms, dim=-1)
        tridiagonal = torch.stack(self._diagonal, dim=-1).double().diag_embed() + off_diagonal.diag_embed(offset=-1)
        values, vectors = torch.linalg.eigh(tridiagonal)
        shrunk = vectors[..., 0, :] / (values.clamp(min=0) + self._penalties[:, :, None, None])
        unit_solutions = torch.einsum("fsij,pfsj->pfsi", vectors, shrunk)
        residuals = (last_norm * unit_solutions[..., -1]).abs().flatten(1).amax(dim=1)
        return (unit_solutions * first_norm[..., None]).float(), residuals

    def out_of_fold(self, solutions: Tensor) -> np.ndarray:
        """Return (penalties x scored cases x scores)."""
        by_step = torch.stack(self._held_out_scores, dim=-1)
        scores = by_step.new_zeros(len(solutions), *by_step.shape[:2])
        for fit in self._fits.unique():
            is_left_out = self._fits == fit
            scores[:, is_left_out] = torch.einsum("csi,psi->pcs", by_step[is_left_out], solutions[:, fit])
        return scores.double().numpy()

    def path(self, solutions: Tensor, out_of_fold: np.ndarray) -> RidgePath:
        """Take the solutions out of the basis."""
        basis = torch.stack([vector[:, -1] for vector in self._basis[:-1]], dim=-1)
        of_last_fit = torch.einsum("csi,psi->cps", basis, solutions[:, -1]) * self._prior_sd[:, -1:]

        def by_fit(weights: np.ndarray) -> Tensor:
            mixed = torch.tensordot(solutions.new_tensor(weights), solutions, dims=1)
            vectors = (vector * part for vector, part in zip(self._basis, mixed.unbind(-1), strict=False))
            return self._among_all(self._prior_sd * sum(vectors))

        return RidgePath(self._among_all(of_last_fit).transpose(0, 1).numpy(), out_of_fold, by_fit)

    def _among_all(self, by_column: Tensor) -> Tensor:
        return by_column.new_zeros(self._n_columns, *by_column.shape[1:]).index_copy(0, self._columns, by_column)


def _times(design: Design, by_column: Tensor) -> Tensor:
    return design.times(by_column.flatten(1)).unflatten(1, by_column.shape[1:])


def _transposed_times(design: Design, by_case: Tensor) -> Tensor:
    return design.transposed_times(by_case.flatten(1)).unflatten(1, by_case.shape[1:])


def _norms(vectors: Tensor) -> Tensor:
    return vectors.square().sum(dim=0).sqrt()  # Several times as fast as torch's norm, along the first axis.
