"""Turning a learner's scores into honest outputs, by a few numbers that are fitted under the task's own loss."""

import numpy as np
import torch
from torch import Tensor

from scbinn._data import View
from scbinn._learners import Fitted, HeldOutLoss, Problem, optimum

# The slope of a standardised score has a gamma prior. It keeps perfectly separated classes from certainty, and the
# slope from 0, so that cases keep their order where the model says "don't know".
_SLOPE_SHAPE = 1.3
_SLOPE_SCALE = 2.5
_MIN_TRUST = 0.05


def calibrated(fitted: Fitted, problem: Problem, *, shrinks: bool = True) -> Fitted:
    """Map scores to outputs. It `shrinks` them as far as the replicates leave them in doubt."""
    maps = []
    views = []
    for view, loss, scores in zip(problem.splits.views, problem.losses, fitted.views, strict=True):
        seen = scores[view.is_seen].astype(float)
        matrix = _matrix(loss, seen, problem.task.score_basis, _n_groups(problem, view, loss))
        if shrinks:
            matrix *= max(loss.evidence(seen @ problem.task.score_basis).trust, _MIN_TRUST)
        intercepts = loss.intercepts(seen @ matrix)
        maps.append((matrix, intercepts))
        views.append(scores @ matrix + intercepts)
    matrix, intercepts = maps[0]
    return Fitted(fitted.terms.mapped(matrix).plus(intercepts), views)


def _matrix(loss: HeldOutLoss, scores: np.ndarray, basis: np.ndarray, n_groups: int) -> np.ndarray:
    """Fit a slope (Platt 1999) and, with several scores, a matrix beside it (Guo et al. 2017)."""
    n_scores, n_outputs = basis.shape
    size = np.sqrt(np.mean(scores**2)) or 1.0
    standardized = torch.from_numpy(scores / size)

    def matrix_of(parameters: Tensor) -> Tensor:
        mixing = parameters[1 + n_outputs :].view(basis.shape) if n_scores > 1 else 0
        return parameters[0].exp() * torch.from_numpy(basis) + mixing

    def cost(parameters: Tensor) -> Tensor:
        log_slope = parameters[0]
        outputs = standardized @ matrix_of(parameters) + parameters[1 : 1 + n_outputs]
        slope_prior = log_slope.exp() / _SLOPE_SCALE - (_SLOPE_SHAPE - 1) * log_slope
        intercept_prior = parameters[1 : 1 + n_outputs].square().sum() / 2
        # How classes are confused differs between groups, so the matrix has only as much data as there are groups.
        mixing_prior = parameters[1 + n_outputs :].square().sum() / 2
        return loss(outputs) + (slope_prior + intercept_prior) / loss.n_cases + mixing_prior / n_groups

    return matrix_of(torch.from_numpy(optimum(cost, 1 + n_outputs + basis.size))).numpy() / size


def _n_groups(problem: Problem, view: View, loss: HeldOutLoss) -> int:
    groups = problem.dataset.targets.groups
    if groups is None:
        return loss.n_replicates
    return min(len(np.unique(groups[view.cases[view.is_seen]])), loss.n_replicates)
