"""The logistic loss of many models along a line, with all that a line search needs from one pass."""

import numpy as np

from scbinn._base.jit import kernel

from ._series import exp, log1p
from ._vectors import doubles, load, spans, store, where, zeros

_MIN_LOG_ODDS = -40  # Below this, the odds' square would be subnormal, and slow.


@kernel
def logistic_loss(
    start: int,
    stop: int,
    line: tuple[np.ndarray, np.ndarray, np.ndarray],
    factors: np.ndarray,
    offsets: np.ndarray,
    shares: np.ndarray,
    residuals: np.ndarray,
) -> np.ndarray:
    """Evaluate `share * softplus(factor * score + offset)` on some rows, at `scores + lengths * change`.

    The `line` has those three, as (rows x models) but for the lengths. `residuals` is set to the gradient. Returns each
    model's sums of the loss, of its slope along the change, and of `share * change²`.
    """
    scores, change, lengths = line
    sums = np.zeros((3, len(lengths)))
    for models in spans(0, len(lengths)):
        length = load(lengths, models)
        loss = slope = spread = doubles(zeros())
        for row in range(start, stop):
            own_change = load(change, row, models)
            share = load(shares, row, models)
            score = load(scores, row, models) + length * own_change
            log_odds = factors[row] * score + offsets[row]
            is_wrong = log_odds > 0
            lesser_log_odds = where(is_wrong, 0 - log_odds, log_odds)
            lesser_odds = exp(where(lesser_log_odds < _MIN_LOG_ODDS, _MIN_LOG_ODDS, lesser_log_odds))
            residual = share * factors[row] * where(is_wrong, 1, lesser_odds) / (1 + lesser_odds)
            store(residual, residuals, row, models)
            loss += doubles(share * (where(is_wrong, log_odds, 0) + log1p(lesser_odds)))
            slope += doubles(residual * own_change)
            spread += doubles(share * own_change * own_change)
        store(loss, sums, 0, models)
        store(slope, sums, 1, models)
        store(spread, sums, 2, models)
    return sums
