"""How a model is fitted: from learners and wrappers, in a few lines."""

from typing import NamedTuple

import numpy as np

from scbinn._base.messages import ALPHA
from scbinn._compose import ByLikelihood, calibrated, stacked
from scbinn._learners import Fitted, Problem, Trained, Trainer
from scbinn._predictor import Terms

from ._candidates import Effects, fit_linear_paths
from ._choice import LEAST_WEIGHTS, has_slope, is_second_opinion, is_supported, predicts, promise

_EXPECTED_WEIGHTS = np.array([0.5, 0.5])  # of the linear path and the network


class Fit(NamedTuple):
    """What was `fitted`, and what is to be told of it.

    Attributes
    ----------
    trained
        How its network was trained, if it has a new one.
    rivals
        By name, the views' outputs of the models to score beside it.
    effects
        By branch, what new linear paths are routed by.
    """

    fitted: Fitted
    trained: Trained | None
    rivals: dict[str, list[np.ndarray]]
    effects: dict[str, Effects]


def fit_network_alone(trainer: Trainer, problem: Problem) -> Fit:
    """Train a network without a linear path."""
    if trainer.architecture.state_hops and trainer.options.leaves_schedule_open:
        trainer = trainer.in_small_steps(problem)
    trained = trainer.train(problem)
    return Fit(Fitted(Terms(nonlinear=trained.network), []), trained, {}, {})


def fit_paths(trainer: Trainer, problem: Problem) -> Fit:
    """Solve and calibrate the linear path, and stack it with a network if that is asked for or supported."""
    scores, effects = fit_linear_paths(trainer, problem)
    linear = calibrated(scores, problem)
    rivals = {"Linear path": linear.views}
    found = _network(trainer, problem, linear.views[0])
    if found is None:
        return Fit(linear, None, rivals, effects)
    trained, views = found
    network = Fitted(Terms(nonlinear=trained.network), views)
    both, _ = stacked([linear, network], ByLikelihood(problem, _EXPECTED_WEIGHTS, LEAST_WEIGHTS))
    return Fit(both, trained, rivals, effects)


def _network(trainer: Trainer, problem: Problem, linear: np.ndarray) -> tuple[Trained, list[np.ndarray]] | None:
    """Return a network and its held-out outputs, unless the automatic choice leaves it out."""
    is_needed = trainer.architecture.needs_network
    is_trained_anyway = is_needed or trainer.options.is_watched
    views = [np.full((len(view.cases), linear.shape[1]), np.nan) for view in problem.splits.views]
    if trainer.options.leaves_schedule_open:
        # Where other replicates will test the network, the quick test takes the trials' place.
        skips_trials = trainer.options.is_tested_later and not (is_trained_anyway or problem.dataset.pooled)
        if not is_trained_anyway:
            evidence = promise(trainer, problem, linear)
            if evidence is None or (skips_trials and evidence.pval >= ALPHA):
                return None
        trainer = trainer.in_small_steps(problem, has_slope=has_slope(problem, linear))
        if skips_trials:
            return trainer.train(problem), views
    trained = trainer.train(problem) if is_trained_anyway else None
    is_worth_it = predicts if is_second_opinion(trainer) else is_supported
    for views in trainer.trials(problem, trained):
        if not is_needed and not is_worth_it(problem, linear, views[0]):
            return None
    if not is_needed and np.isnan(views[0]).any():  # The trials were interrupted.
        return None
    return trained or trainer.train(problem), views
