"""Weighted ridge regression for every penalty, fold and response at once, by the Lanczos method.

With `A = X.T @ W @ X` and `b = X.T @ W @ y` for centred `X`, the solution is `(A + penalty * I)^-1 @ b`. The Krylov
space of `b, A @ b, ...` is the same for all penalties, so each step's pass over the data serves them all.
In an orthonormal basis `V` of it, `A` is a small tridiagonal `T`, and the solution is
`V @ (T + penalty * I)^-1 @ V.T @ b`.
"""

import numpy as np
import torch
from torch import Tensor

from scbinn._predictor import Coefficients, Terms

from .._matrix import Matrix
from .._problem import Fitted
from ._least_squares import LeastSquares

# As shares of the features' total variance: from the bare difference of means to all but unpenalised.
_PENALTIES = torch.logspace(1, -4, 11, dtype=torch.float64)
_MAX_STEPS = 64
_STEPS_PER_CHECK = 4
_TOLERANCE = 0.02


class Ridge:
    """A least-squares `problem` on the cases that a `matrix` covers.

    Attributes
    ----------
    means
        Of the columns, over all training cases.
    covariances
        (columns x fits x scores): each column's covariance with the responses.
    """

    def __init__(self, matrix: Matrix, problem: LeastSquares) -> None:
        self.matrix = matrix
        self.problem = problem if matrix.covered[problem.splits.training].all() else problem.among(matrix.covered)
        weights = self.problem.weights
        self.means = matrix.rmatmat(weights[:, -1:].contiguous())[:, 0].double().numpy()
        self.covariances = matrix.rmatmat(weights[:, :, None] * self.problem.responses)

    def path(self, prior_sd: np.ndarray) -> list[Fitted]:
        """Solve for each penalty, from the strongest, given (columns x fits) of prior SDs. At 0 a column is left out.

        It is done when the penalty that does best out of fold, and the next weaker one, have converged.
        """
        columns = np.flatnonzero(prior_sd.any(axis=1))
        matrix = self.matrix.among(torch.from_numpy(columns))
        problem = self.problem
        run = _Lanczos(self, columns, prior_sd[columns])
        while True:
            for _ in range(_STEPS_PER_CHECK):
                scores = matrix.matmat(run.coefficients())
                centred = problem.centred(scores)
                held_out = problem.held_out(scores, centred)
                run.extend(matrix.rmatmat(centred.mul_(problem.weights[:, :, None])), held_out)
            solutions, residuals = run.solve()
            best = problem.correlations(run.held_out(solutions, problem.places_by_view[0])).argmax()
            if residuals[: best + 2].max() < _TOLERANCE or run.n_steps >= _MAX_STEPS:
                break

        by_view = [run.held_out(solutions, places) for places in problem.places_by_view]
        path = []
        for penalty, of_columns in enumerate(run.of_last_fit(solutions)):
            weights = np.zeros((len(prior_sd), of_columns.shape[1]))
            weights[columns] = of_columns
            coefficients = Coefficients(weights[:, None], -(self.means @ weights)[None])
            path.append(Fitted(Terms({"": coefficients}), [scores[penalty] for scores in by_view]))
        return path


class _Lanczos:
    """A run for each fit and response. Vectors are (columns x fits x scores), in units of the prior."""

    def __init__(self, ridge: Ridge, columns: np.ndarray, prior_sd: np.ndarray) -> None:
        self._prior_sd = torch.from_numpy(prior_sd).float()[:, :, None]
        total_variances = torch.from_numpy(ridge.matrix.variances[columns] @ prior_sd**2)
        self._penalties = _PENALTIES[:, None] * total_variances.double().clamp(min=1e-30)
        cases, self._fits = ridge.problem.places
        self._is_covered = torch.from_numpy(ridge.matrix.covered)[cases, None]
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

    def extend(self, product: Tensor, held_out: Tensor) -> None:
        """Add a vector, given `A` times the latest `coefficients`, and the scores that those give out of fold."""
        self._held_out_scores.append(held_out * self._is_covered)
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

    def held_out(self, solutions: Tensor, places: np.ndarray) -> np.ndarray:
        """Return (penalties x some of the problem's places x scores)."""
        by_step = torch.stack([scores[places] for scores in self._held_out_scores], dim=-1)
        fits = self._fits[places]
        scores = by_step.new_zeros(len(solutions), *by_step.shape[:2])
        for fit in fits.unique():
            scores[:, fits == fit] = torch.einsum("csi,psi->pcs", by_step[fits == fit], solutions[:, fit])
        return scores.numpy()

    def of_last_fit(self, solutions: Tensor) -> np.ndarray:
        """Take its solutions out of the basis, as (penalties x columns x scores)."""
        basis = torch.stack([vector[:, -1] for vector in self._basis[:-1]], dim=-1)
        return (torch.einsum("csi,psi->pcs", basis, solutions[:, -1]) * self._prior_sd[:, -1]).numpy()


def _norms(vectors: Tensor) -> Tensor:
    return vectors.square().sum(dim=0).sqrt()  # Several times as fast as torch's norm, along the first axis.
