"""Penalised logistic, linear or Cox regression, with the penalty that has the lowest held-out loss."""

import numpy as np
import torch

from scbinn._data import View
from scbinn._predictor import Coefficients, Terms

from .._matrix import Matrix
from .._problem import Fitted, Problem
from ._path import ElasticNet, Solution

_PENALTY_STEP = 10**0.5
_N_PENALTIES = 13
_PATIENCE = 2


def fit_elastic_net(matrix: Matrix, problem: Problem, l1_ratio: float) -> Fitted:
    """Learn from a matrix with a row for each training case. Each view weakens the penalty while its loss falls."""
    splits = problem.splits
    task = problem.task
    targets = problem.dataset.targets
    fits = [fit for fit, rows in enumerate(splits.fits) if task.is_learnable(targets, rows) or rows is splits.training]
    objectives = [task.objective(targets, splits.fits[fit], splits.fits[fit], problem.class_weight) for fit in fits]
    offsets = problem.offsets(splits.training)
    model = ElasticNet(matrix, objectives, len(task.columns), l1_ratio, rows=splits.training, offsets=offsets)
    step = _PENALTY_STEP**0.5 if l1_ratio else _PENALTY_STEP
    penalties = model.largest_penalty() / step ** np.arange(1, _N_PENALTIES + 1)
    if len(fits) == 1:
        penalties = penalties[[_N_PENALTIES // 3]]

    searches = [_Search(problem, view, fits) for view in splits.views]
    for solution in model.path(penalties.tolist()):
        if all([search.is_over_after(solution) for search in searches]):  # noqa: C419
            break
    return Fitted(Terms({"": searches[0].coefficients}), [search.outputs for search in searches])


class _Search:
    """One view's best solution so far: its `coefficients` on all cases, and its held-out `outputs`."""

    def __init__(self, problem: Problem, view: View, fits: list[int]) -> None:
        values = problem.dataset.targets.values
        self._rows = problem.splits.training.cumsum()[view.cases] - 1
        self._lanes = np.searchsorted(fits, view.fits)
        self._has_fit = np.isin(view.fits, fits)
        self._is_judged = self._has_fit & view.is_seen
        # The loss on a class that a fit never saw grows without end, whatever the penalty.
        for fit in fits if problem.task.classes else []:
            self._is_judged &= (view.fits != fit) | np.isin(values[view.cases], values[problem.splits.fits[fit]])
        self._loss = problem.loss(view, self._is_judged)
        self._losses: list[float] = []

    def is_over_after(self, solution: Solution) -> bool:
        """Take the next solution, unless the loss has stopped falling."""
        if not self._losses or self._n_since_best < _PATIENCE:
            outputs = (solution.outputs[self._rows, self._lanes] * self._has_fit[:, None]).astype(float)
            self._losses.append(self._loss(torch.from_numpy(outputs[self._is_judged])).item())
            if not self._n_since_best:
                self.coefficients = Coefficients(solution.coefficients[:, -1:], solution.intercepts[-1:])
                self.outputs = outputs
        return self._n_since_best >= _PATIENCE

    @property
    def _n_since_best(self) -> int:
        return len(self._losses) - 1 - int(np.argmin(self._losses))
