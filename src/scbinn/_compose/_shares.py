"""Letting calls for cells follow how common the classes are.

A learner weighs classes alike, or nearly, so that it learns the rare ones. It would then call them far too often, and
with their true shares never call those that it is unsure of. Held-out cells choose how far to go between the two.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from scbinn._learners import Fitted, Problem
from scbinn._tasks import FEW_CELLS, call_rates

_STRENGTHS = np.linspace(0, 1, 9)
_MAX_EXCESS = 2  # calls of a class for each of its cells
_LUCK = 0.05  # of macro F1, among few cells


class Shares(NamedTuple):
    """The `shift` that is added to each class's output, and the `prior` that predictions then rest on, if any."""

    shift: np.ndarray
    prior: np.ndarray | None


def class_shares(fitted: Fitted, problem: Problem) -> Shares:
    """Take the strongest shift towards the training shares among those with about the best held-out macro F1."""
    targets = problem.dataset.targets
    training = problem.splits.training
    learned = problem.task.learned_prior(targets, training, problem.class_weight)
    if learned is None or not fitted.views or np.isnan(fitted.views[0]).any():
        return Shares(np.zeros(len(problem.task.columns)), learned)
    sizes = np.bincount(targets.values[training & targets.known].astype(int), minlength=len(learned))
    to_shares = np.log(np.maximum(sizes, 1) / learned)
    to_shares -= to_shares.mean()
    truth = targets.values[problem.splits.scored].astype(int)

    n_true = np.maximum(np.bincount(truth, minlength=len(sizes)), 1)

    def macro_f1(strength: float) -> float:
        calls = (fitted.views[0] + strength * to_shares).argmax(axis=1)
        # Macro F1 alone would reward calling a class that cannot be found, for the odd hit.
        if (np.bincount(calls, minlength=len(sizes)) > _MAX_EXCESS * n_true).any():
            return -1
        return float(call_rates(truth, calls, len(sizes)).f1[np.unique(truth)].mean())

    scores = np.array([macro_f1(strength) for strength in _STRENGTHS])
    shift = _STRENGTHS[scores >= scores.max() - _LUCK * (len(truth) < FEW_CELLS)].max() * to_shares
    return Shares(shift, softmax(np.log(learned) + shift))
