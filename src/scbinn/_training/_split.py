import numpy as np
import pandas as pd

from ._cohort import Cohort, Outcome

_N_DRAWS = 200


def validation_split(
    cohort: Cohort, outcome: Outcome, among: np.ndarray, size: float, rng: np.random.Generator
) -> np.ndarray:
    """Mark about `size` of each stratum `among` the cases for validation, in whole groups, but never all of it."""
    chosen = np.zeros(len(among), dtype=bool)
    if size == 0:
        return chosen
    order = cohort.case_order[among[cohort.case_order]]
    labels, groups = outcome.strata(among)[order], outcome.groups
    chosen[order] = (
        _split_rows(labels, size, rng) if groups is None else _split_groups(labels, groups[order], size, rng)
    )
    if outcome.task == "survival" and not (np.nansum(outcome.values[chosen]) and outcome.known[chosen].sum() > 1):
        raise ValueError(
            "The cases that can be held out have no events to rank. Pass validation_size=0 to train on all."
        )
    if not chosen.any():
        found = (
            "there are too few labelled cases" if groups is None else "no group can leave without taking a class along"
        )
        raise ValueError(f"Nothing can be held out for validation: {found}. Pass validation_size=0 to train on all.")
    return chosen


def _split_rows(labels: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    chosen = np.zeros(len(labels), dtype=bool)
    for label in range(labels.max() + 1):
        rows = rng.permutation(np.flatnonzero(labels == label))
        chosen[rows[: min(max(1, round(size * len(rows))), len(rows) - 1)]] = True
    return chosen


def _split_groups(labels: np.ndarray, groups: np.ndarray, size: float, rng: np.random.Generator) -> np.ndarray:
    table = pd.crosstab(groups[labels >= 0], labels[labels >= 0])
    counts = table.to_numpy()
    totals = counts.sum(axis=0)
    best, best_cost = np.empty(0, dtype=int), np.inf
    for _ in range(_N_DRAWS):
        order = rng.permutation(len(counts))
        held = counts[order].cumsum(axis=0)
        # A class that validation lacks weighs more than any error in size.
        costs = np.abs(held / totals - size).mean(axis=1) + (held == 0).sum(axis=1)
        costs[(held == totals).any(axis=1)] = np.inf
        if costs.min() < best_cost:
            best, best_cost = order[: costs.argmin() + 1], costs.min()
        # The first fair draw will do: the very best would be the same groups for every seed.
        if best_cost < size / 2:
            break
    return np.isin(groups, table.index[best])
