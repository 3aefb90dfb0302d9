"""Finding the one replicate, if any, that is unlike all the others: a spoilt library, or a swapped label."""

import math
from typing import NamedTuple

import numpy as np
from scipy import stats

from scbinn._base.messages import ALPHA

from ._design import TOLERANCE
from ._linear_model import LinearModel

PRIOR_DEGREES = 4  # by which a gene's variance is drawn towards the typical one
_MIN_DEGREES = 3
_MIN_RATIO = 2.5  # of its residuals to those of any other
_MIN_GENES = 100
_MIN_CHANGED = 5
_MAX_CHANCE = 1 / 16  # that of one swapped pair in eight


class Odd(NamedTuple):
    """A replicate, and whether it is safe to leave out. That must make no finding of a fever in two mice of three."""

    replicate: int
    is_safe: bool


def odd_replicate(model: LinearModel, logs: np.ndarray, n_tests: int) -> Odd | None:
    """Return one whose residuals dwarf the others', in (samples x genes) or in those that change without it.

    For the second it must also go against that change. The others have to show it at a level that is divided among
    the `n_tests` like this one and all that could be left out, so that the choice makes no finding out of noise.
    """
    degrees = model.degrees_of_freedom
    if degrees < _MIN_DEGREES:
        return None
    _, residuals = model.split(logs)
    free = model.residual_covariance().clip(min=TOLERANCE)[:, None]
    squares = np.square(residuals).sum(axis=0)
    others_squares = (squares - np.square(residuals) / free).clip(min=0)
    n_degrees = degrees - 1 + PRIOR_DEGREES
    sds = np.sqrt((others_squares + PRIOR_DEGREES * np.median(squares) / degrees) / n_degrees) + 1e-30

    if logs.shape[1] >= _MIN_GENES:
        noisiest = int(np.median(np.abs(residuals) / sds / np.sqrt(free), axis=1).argmax())
        if _stands_alone(model, residuals / sds[noisiest], noisiest):
            return Odd(int(model.replicates[noisiest]), is_safe=True)

    effects = model.left_out(logs)
    t = np.abs(effects) / sds / np.sqrt(1 + np.square(model.shares[:, None]) / free)
    place = int((t**4).sum(axis=1).argmax())
    is_changed = stats.false_discovery_control(2 * stats.t.sf(t[place], n_degrees)) < ALPHA / n_tests / len(t)
    if is_changed.sum() < _MIN_CHANGED:
        return None
    shortfalls = -residuals[place, is_changed] / free[place] / effects[place, is_changed]
    goes_against = np.median(shortfalls) > model.shares[place]
    if not goes_against or not _stands_alone(model, (residuals / sds[place])[:, is_changed], place):
        return None
    return Odd(int(model.replicates[place]), is_safe=n_tests * _chance_of_agreeing(model) <= _MAX_CHANCE)


def _chance_of_agreeing(model: LinearModel) -> float:
    """Return about how often random labels would follow a state that is on or off, in all replicates but one."""
    n_singles = len(model.replicates) - model.n_paired
    n_targets = len(np.unique(model.design.replicates[model.sides > 0])) - model.n_paired
    return 2 * len(model.replicates) / (2**model.n_paired * math.comb(n_singles, min(n_targets, n_singles)))


def _stands_alone(model: LinearModel, residuals: np.ndarray, place: int) -> bool:
    """Compare one's residuals with those that the others have without it. Of two alike, either may be the odd one."""
    free = model.residual_covariance().clip(min=TOLERANCE)
    slopes = model.residual_covariance(place) / free[place]
    left = free - slopes**2 * free[place]
    is_other = (np.arange(len(free)) != place) & (free > TOLERANCE)
    if (left[is_other] < np.sqrt(TOLERANCE)).any():
        return False
    others = np.median(np.abs(residuals - np.outer(slopes, residuals[place]))[is_other], axis=1) / np.sqrt(
        left[is_other]
    )
    return bool(np.median(np.abs(residuals[place])) / np.sqrt(free[place]) > _MIN_RATIO * others.max())
