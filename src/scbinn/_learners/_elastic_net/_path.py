"""Fits along a path of penalties, a few of which are in progress at a time."""

from collections import deque
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scbinn._tasks import Objective

from .._matrix import Matrix
from ._centred import CentredDesign
from ._descent import Descent
from ._loss import Loss

_LARGEST_RIDGE_PENALTY = 100.0
_N_LANES = 16  # as many as one vector operation takes
_MAX_STEPS = 500
_STEPS_PER_WORKING_SET = 30
_MIN_CANDIDATES = 100
_MIN_PULL = 0.9
_LOGIT_OF_LACKING_CLASS = -25.0
# By the number of cases, the largest `Descent.gap` of a solution. Few cases make steps cheap.
_TOLERANCES = {0: 1e-5, 2000: 3e-3}


class Solution(NamedTuple):
    """(columns x fits x outputs) of `coefficients`, (fits x outputs) of `intercepts`, and each row's `outputs`."""

    coefficients: np.ndarray
    intercepts: np.ndarray
    outputs: np.ndarray


class ElasticNet:
    """Minimises the mean loss plus `penalty * (l1_ratio * |w| + (1 - l1_ratio) * w² / 2)`.

    There is a fit for each objective, which says which cases count. The matrix has a row for each case that is marked
    in `rows`, by default all. Outputs are added to any (cases x outputs) of `offsets`.
    """

    def __init__(
        self,
        matrix: Matrix,
        objectives: Sequence[Objective],
        n_outputs: int,
        l1_ratio: float,
        *,
        rows: np.ndarray | None = None,
        offsets: np.ndarray | None = None,
    ) -> None:
        self._loss = Loss.of(objectives, n_outputs, rows, offsets)
        self._design = CentredDesign.of(matrix, self._loss.shares)
        if not l1_ratio:
            self._design = self._design.with_axes(self._loss.shares)
        self._n_fits = len(objectives)
        self._n_scores = len(self._loss.basis)
        # The penalty is on each output's weights.
        self._ridge = n_outputs / self._n_scores * (1 - l1_ratio)
        self._lasso = n_outputs / self._n_scores * l1_ratio
        n_cases = np.count_nonzero(objectives[-1].weights)
        self._tolerance = np.exp(np.interp(n_cases, list(_TOLERANCES), np.log(list(_TOLERANCES.values()))))

    def largest_penalty(self) -> float:
        """Return where the last fit's path starts: where its weights are about, or under L1 exactly, zero."""
        if not self._lasso:
            return _LARGEST_RIDGE_PENALTY
        residuals = self._loss.at(torch.zeros(len(self._loss.shares), 1, self._n_fits, self._n_scores)).residuals
        return float(self._design.transposed_times(residuals)[1:, :, -1].abs().max() / self._lasso)

    def path(self, penalties: Sequence[float]) -> Iterator[Solution]:
        """Yield the solution for each of some falling penalties. Each begins where the one before it has got to."""
        n_places = int(np.clip(_N_LANES // (self._n_fits * self._n_scores), 1, len(penalties)))
        current = torch.tensor(penalties[:n_places], dtype=torch.float32)
        waiting = deque(penalties[n_places:])
        places = deque(range(n_places))  # from the strongest penalty to the weakest
        parameters = self._first_parameters(n_places)
        descent = Descent(self._design, self._loss, parameters, self._ridge * current, self._lasso * current)
        n_steps = 0  # since the last solution

        def is_solved() -> bool:
            return n_steps >= _MAX_STEPS or descent.gap(places[0]) <= self._tolerance

        while places:
            if self._lasso:
                descent.move_to(self._working_set(descent))
            for _ in range(_STEPS_PER_WORKING_SET):
                descent.step()
                n_steps += 1
                if is_solved():
                    break
            if self._lasso:
                descent.move_to(self._design)
            while places and is_solved():
                yield self._solution(descent, places[0])
                n_steps = 0
                if waiting:
                    penalty = waiting.popleft()
                    descent.restart(places[0], places[-1], self._ridge * penalty, self._lasso * penalty)
                    places.rotate(-1)
                else:
                    places.popleft()

    def _first_parameters(self, n_places: int) -> Tensor:
        parameters = torch.zeros(1 + len(self._design.columns), n_places, self._n_fits, self._n_scores)
        # Such an intercept has no finite optimum, and the way towards it would take hundreds of steps.
        parameters[0, :, self._loss.lacking_classes()] = _LOGIT_OF_LACKING_CLASS
        return parameters

    def _working_set(self, descent: Descent) -> CentredDesign:
        """Keep the columns that have a weight, and those that are nearest to getting one.

        The others are read only to check a solution, as in glmnet (Tibshirani et al. 2012).
        """
        is_kept = descent.parameters[1:].flatten(1).any(dim=1)
        n_candidates = max(_MIN_CANDIDATES, int(is_kept.sum()))
        strongest = descent.pulls().masked_fill(is_kept, 0).topk(min(n_candidates, len(is_kept)))
        is_kept[strongest.indices[strongest.values > _MIN_PULL]] = True
        return self._design.among(is_kept.nonzero()[:, 0])

    def _solution(self, descent: Descent, place: int) -> Solution:
        parameters = descent.parameters[:, place : place + 1]
        basis = self._loss.basis.numpy()
        parts = parameters[1:, 0], self._design.intercepts(parameters)[0], descent.scores[:, place]
        return Solution(*(np.tensordot(part.numpy(), basis, axes=1) for part in parts))
