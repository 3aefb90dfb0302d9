"""The automatic choice: whether a network is worth trying, and then worth keeping beside the linear path."""

import numpy as np
import torch

from scbinn._base.messages import ALPHA
from scbinn._learners import Evidence, HeldOutLoss, Problem, Trainer, optimum

from ._interactions import interaction_outputs, pathway_activities

# Of the linear path and the network. Whatever held-out cases say, a network that is there counts.
LEAST_WEIGHTS = np.array([0.01, 0.25])
_MAX_LOSS_RATIO = 1.25
_MIN_GAIN = 0.01  # of the loss without features
_T_TO_TRY = 2.0
_T_TO_GO_ON = 1.0
_MAX_WEIGHT = 4.0


def promise(trainer: Trainer, problem: Problem, linear: np.ndarray) -> Evidence | None:
    """Return the evidence that interactions add to the linear path, or `None` if a network is not worth trying.

    Pooled samples need no such test, and are worth it unless the linear path leaves nothing to gain. Neither does
    a tissue in which the linear path finds a signal.
    """
    loss = problem.losses[0]
    if problem.dataset.pooled or (is_second_opinion(trainer) and loss.evidence(linear).t >= _T_TO_TRY):
        return Evidence(0, 1) if _best_fit(loss, [linear])[1] > _least_gain(loss) else None
    splits = problem.splits
    among, activities = pathway_activities(trainer.loaded, trainer.architecture, splits.scored)
    outputs = interaction_outputs(activities, loss.residuals(linear)[among], splits.fold_of[splits.scored[among]])
    rival = np.full_like(linear, np.nan)
    rival[among] = outputs
    evidence = _support(problem, linear, rival)
    return evidence if evidence.t >= _T_TO_TRY else None


def has_slope(problem: Problem, linear: np.ndarray) -> bool:
    """Tell whether the linear path explains anything."""
    loss = problem.losses[0]
    return _best_fit(loss, [linear])[1] < _chance_loss(loss) - _least_gain(loss)


def is_second_opinion(trainer: Trainer) -> bool:
    """Tell whether a network only has to predict by itself, as one of cell states in a tissue does.

    It errs elsewhere than the linear path, and their mean holds better in new sections than a few folds can show.
    """
    architecture = trainer.architecture
    return architecture.reads_regions and bool(architecture.state_hops) and not trainer.options.is_tested_later


def predicts(problem: Problem, linear: np.ndarray, network: np.ndarray) -> bool:
    """Do as `is_supported`, for a second opinion. It must not blur a linear path that is far more exact."""
    among = ~np.isnan(network[:, 0])
    loss = problem.loss(problem.splits.views[0], among)
    _, loss_alone = _best_fit(loss, [linear[among]])
    _, loss_with = _best_fit(loss, [linear[among], network[among]], LEAST_WEIGHTS)
    may_predict = not among.all() or loss.evidence(network).t >= _T_TO_TRY
    return may_predict and loss_with < _MAX_LOSS_RATIO * loss_alone


def is_supported(problem: Problem, linear: np.ndarray, network: np.ndarray) -> bool:
    """Tell whether a network adds to the linear path or, while some of its outputs are NaN, whether it still may."""
    evidence = _support(problem, linear, network)
    return evidence.t >= _T_TO_GO_ON if np.isnan(network).any() else evidence.pval < ALPHA


def _support(problem: Problem, linear: np.ndarray, rival: np.ndarray) -> Evidence:
    """Test what a rival adds on the scored cases that it has. It gets no credit for making the linear path surer."""
    among = ~np.isnan(rival[:, 0])
    loss = problem.loss(problem.splits.views[0], among)
    alone, loss_alone = _best_fit(loss, [linear[among]])
    _, loss_with = _best_fit(loss, [linear[among], rival[among]])
    if not loss_alone - loss_with > _least_gain(loss):
        return Evidence(0, 1)
    return loss.evidence(rival[among], alone)


def _best_fit(loss: HeldOutLoss, parts: list[np.ndarray], least: np.ndarray | float = 0) -> tuple[np.ndarray, float]:
    """Return the best weighted sum of some outputs, and its loss."""
    by_part = torch.from_numpy(np.stack(parts, axis=-1))
    bounds = [(float(low), _MAX_WEIGHT) for low in np.broadcast_to(least, len(parts))]
    weights = optimum(lambda weights: loss(by_part @ weights), len(parts), bounds)
    outputs = by_part @ torch.from_numpy(weights)
    return outputs.numpy(), loss(outputs).item()


def _least_gain(loss: HeldOutLoss) -> float:
    return _MIN_GAIN * _chance_loss(loss)


def _chance_loss(loss: HeldOutLoss) -> float:
    return loss(torch.from_numpy(loss.chance).expand(loss.n_cases, -1)).item()
