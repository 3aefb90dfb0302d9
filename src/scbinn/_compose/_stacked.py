"""Adding up several learners, with weights that their held-out outputs choose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scbinn._learners import Fitted, Problem, optimum
from scbinn._predictor import Terms

_WEIGHT_SD = 0.25
_INTERCEPT_SD = 2.5


class Mixture(NamedTuple):
    """The parts' `weights`, the `intercepts` beside them, and a view's (cases x outputs) under those."""

    weights: np.ndarray
    intercepts: np.ndarray
    outputs: np.ndarray


# Takes the place of a view, and its (parts x cases x outputs).
Weigh = Callable[[int, np.ndarray], Mixture]


def stacked(parts: Sequence[Fitted], weigh: Weigh) -> tuple[Fitted, np.ndarray]:
    """Weigh the parts anew in each view. Also returns the model's weights, which are those of the first."""
    by_view = zip(*(part.views for part in parts), strict=True)
    mixtures = [weigh(place, np.stack(outputs)) for place, outputs in enumerate(by_view)]
    weights, intercepts, _ = mixtures[0]
    terms = Terms.sum([part.terms for part in parts], weights).plus(intercepts)
    return Fitted(terms, [mixture.outputs for mixture in mixtures]), weights


@dataclass(frozen=True)
class ByLikelihood:
    """Weighs calibrated parts under the task's loss, with a normal prior about the `expected` weights."""

    problem: Problem
    expected: np.ndarray
    least: np.ndarray

    def __call__(self, place: int, parts: np.ndarray) -> Mixture:
        """Fit on the view's cases that have a label and all outputs."""
        problem = self.problem
        view = problem.splits.views[place]
        is_used = view.is_seen & ~np.isnan(parts[:, :, 0]).any(axis=0)
        weights = self.expected
        intercepts = np.zeros(parts.shape[2])
        rows = np.bincount(view.cases[is_used], minlength=len(view.training)) > 0
        if problem.task.is_learnable(problem.dataset.targets, rows):
            loss = problem.loss(view, is_used)
            outputs = torch.from_numpy(np.moveaxis(parts[:, is_used], 0, -1))

            def cost(parameters: Tensor) -> Tensor:
                changes, shift = parameters.split([len(parts), loss.n_outputs])
                prior = (changes / _WEIGHT_SD).square().sum() + (shift / _INTERCEPT_SD).square().sum()
                return loss(outputs @ (torch.from_numpy(self.expected) + changes) + shift) + prior / (2 * loss.n_cases)

            bounds = [(least, np.inf) for least in self.least - self.expected] + [(-np.inf, np.inf)] * loss.n_outputs
            changes, intercepts = np.split(optimum(cost, len(bounds), bounds), [len(parts)])
            weights = self.expected + changes
        return Mixture(weights, intercepts, np.tensordot(weights, parts, axes=1) + intercepts)
