"""How well the model predicts hidden values: half of a held-out cell's features, from the rest and its neighbours."""

import numpy as np
import pandas as pd

from ._components import Fold, Sample
from ._states import States

LINEAR = "Programmes"
WITH_STATES = "With cell states"
WITH_NEIGHBORS = "With neighbours"
_MIN_GAIN = 0.03  # of what the programmes predict


def hidden_table(
    sample: Sample, folds: list[Fold], n_axes: int, around: np.ndarray | None, *, tries_states: bool
) -> pd.DataFrame:
    """Return the `r2` of the programmes, and with each further part that is `kept`. `around` has neighbours' scores."""
    values = sample.values
    is_hidden = np.random.default_rng(0).permutation(values.shape[1]) % 2 == 0
    hidden = values[:, is_hidden]
    inputs = [values @ (axes[:, :n_axes] * ~is_hidden[:, None]) for _, axes in folds]
    total = sum(np.square(hidden[held_out]).sum() for held_out, _ in folds) + 1e-30

    def r2(tables: list[np.ndarray]) -> float:
        return float(
            1 - sum(_error(table, hidden, fold.held_out) for table, fold in zip(tables, folds, strict=True)) / total
        )

    best = r2(inputs)
    rows = {LINEAR: (best, n_axes > 0)}
    if tries_states:
        states = [States.fit(own[sample.shuffled]).of(own) for own in inputs]
        with_states = [np.hstack(pair) for pair in zip(inputs, states, strict=True)]
        score = r2(with_states)
        rows[WITH_STATES] = score, score > best + _MIN_GAIN * abs(best)
        if rows[WITH_STATES][1]:
            best, inputs = score, with_states
    if around is not None:
        score = r2([np.hstack([own, around]) for own in inputs])
        rows[WITH_NEIGHBORS] = score, score > best
    table = pd.DataFrame(rows.values(), list(rows), ["r2", "kept"])
    return table.assign(n_cases=np.any([fold.held_out for fold in folds], axis=0).sum())


def _error(inputs: np.ndarray, hidden: np.ndarray, held_out: np.ndarray) -> float:
    """Fit a ridge regression to the other cells, and sum the held-out cells' squared errors."""
    training = inputs * ~held_out[:, None]
    coefficients = np.linalg.solve(
        training.T @ training + np.eye(inputs.shape[1], dtype=np.float32), training.T @ hidden
    )
    return np.square(hidden[held_out] - inputs[held_out] @ coefficients).sum()
