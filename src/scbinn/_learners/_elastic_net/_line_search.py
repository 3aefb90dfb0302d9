"""How far each lane goes in its direction."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from ._loss import Trial

# A search ends at this share of its first slope. Under L1 only a whole step takes a weight to exactly zero.
_FLAT_ENOUGH = 0.1
_FLAT_ENOUGH_UNDER_L1 = 0.9
_PICKY_TRIALS = 4  # After these, any gain will do.
_MAX_TRIALS = 12
_MAX_GROWTH = 4
_ROUNDING = 1e-6


class Point(NamedTuple):
    """The `cost` and `slope` with the penalty, and the `trial` of the loss alone."""

    cost: Tensor
    slope: Tensor
    trial: Trial


def line_search(
    evaluate: Callable[[Tensor], Point], first_cost: Tensor, first_slope: Tensor, *, under_l1: bool
) -> tuple[Tensor, Trial]:
    """Find, by secants, a length at which the cost is lower and its slope about zero. Returns the trial there too."""
    longest = 1 if under_l1 else torch.inf
    flat_slope = -first_slope * (_FLAT_ENOUGH_UNDER_L1 if under_l1 else _FLAT_ENOUGH)
    # Rounding errors follow the labels, and would put cases in order where the columns say nothing.
    length = (first_slope < -(_ROUNDING**2) * first_cost).float()
    short = torch.zeros_like(length)
    short_slope = first_slope
    long = torch.full_like(length, torch.inf)
    long_slope = torch.zeros_like(length)
    for n_trials in range(1, _MAX_TRIALS + 1):
        cost, slope, trial = evaluate(length)
        is_lower = cost <= first_cost * (1 + _ROUNDING)
        is_short = is_lower & (slope < 0)
        is_good = (slope.abs() <= flat_slope) | (is_short & (length >= longest)) | (n_trials >= _PICKY_TRIALS)
        is_done = (length == 0) | (is_lower & is_good)
        if is_done.all():
            return length, trial
        short = length.where(is_short, short)
        short_slope = slope.where(is_short, short_slope)
        long = long.where(is_short, length)
        long_slope = long_slope.where(is_short, slope)
        # The secant of a curved slope would stick near an end of the bracket.
        share = (short_slope / (short_slope - long_slope)).nan_to_num().clamp(0.05, 0.9)
        between = short + (long - short) * share.where(is_lower, share.clamp(max=0.25))
        beyond = length * (first_slope / (first_slope - slope)).abs().clamp(1.1, _MAX_GROWTH)
        length = length.where(is_done, between.where(long.isfinite(), beyond).clamp(max=longest))
    length = length.where(is_done, short)
    return length, evaluate(length).trial
