"""Relabelling at the level at which labels were given, and the error control that follows from refitting."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    from scbinn._training import Outcome

_DRAWS_PER_PERMUTATION = 50
_MAX_NAMES = 20


def relabellings(
    outcome: "Outcome", order: np.ndarray, n: int, target: int, rng: np.random.Generator, *, pooled: bool
) -> list["Outcome"]:
    """Draw up to `n` outcomes that differ from each other and from the real one. `order` lists the cases by name.

    Groups that have one label trade it among themselves. Inside any other group, samples trade their labels. Cells do
    not: there the labels trade names, so that which cells go together, and with that any spatial pattern, is kept.
    """
    cases = order[outcome.known[order]]
    columns = [outcome.values] if outcome.times is None else [outcome.times, outcome.values]
    labels, codes = np.unique(np.column_stack(columns)[cases], axis=0, return_inverse=True)
    codes = codes.ravel()
    groups = (
        np.arange(len(cases)) if outcome.groups is None else np.unique(outcome.groups[cases], return_inverse=True)[1]
    )
    n_labels = pd.Series(codes).groupby(groups).nunique().to_numpy()
    uniform, mixed = (
        np.flatnonzero(n_labels == 1),
        [np.flatnonzero(groups == each) for each in np.flatnonzero(n_labels > 1)],
    )
    label_of = codes[np.unique(groups, return_index=True)[1]]

    def draw() -> np.ndarray:
        traded = label_of.copy()
        traded[uniform] = rng.permutation(label_of[uniform])
        drawn = traded[groups]
        for rows in mixed:
            drawn[rows] = rng.permutation(codes[rows]) if pooled else _renamed(codes[rows], bool(outcome.classes), rng)
        return drawn

    def question(drawn: np.ndarray) -> bytes:
        """Return what a fit is asked. Two classes with their names exchanged ask the same."""
        if not outcome.classes:
            return drawn.tobytes()
        is_target = labels[drawn, 0] == target
        return (is_target ^ is_target[0] if len(labels) == 2 else is_target).tobytes()

    found = {question(codes): codes}
    for _ in range(_DRAWS_PER_PERMUTATION * n):
        if len(found) <= n:
            found.setdefault(question(drawn := draw()), drawn)
    outcomes = []
    for drawn in list(found.values())[1:]:
        table = np.full((len(outcome.values), len(columns)), np.nan)
        table[cases] = labels[drawn]
        outcomes.append(replace(outcome, values=table[:, -1], times=None if outcome.times is None else table[:, 0]))
    return outcomes


def _renamed(codes: np.ndarray, are_classes: bool, rng: np.random.Generator) -> np.ndarray:
    names, places = np.unique(codes, return_inverse=True)
    # Shuffling many values would be shuffling cells, so a gradient is only turned round.
    few = are_classes or len(names) <= min(_MAX_NAMES, len(codes) / 2)
    return (rng.permutation(names) if few else names[:: rng.choice([1, -1])])[places]


def error_control(observed: np.ndarray, null: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each term's permutation p-value and its false discovery rate, given (permutations x terms) null scores.

    Terms are put on one scale by their own nulls, so that size gives little advantage. The real scores enter that scale
    as any others do, which keeps the test exact. No term is adjusted to less than the p-value of the largest score: if
    the labels mean nothing, the chance of any discovery is then at most the chosen level, however terms are correlated.
    """
    every = np.vstack([observed, null])
    centre = np.median(every, axis=0)
    spread = np.median(np.abs(every - centre), axis=0)
    # Without the median spread, a term that barely varies would lead by chance. And a real effect widens its own null,
    # as many relabellings keep part of it, so the whole spread would scale the truest terms down most.
    scaled = (every - centre) / np.sqrt(np.maximum(spread + np.median(spread), np.finfo(float).tiny))
    pval, overall = (every >= observed).mean(axis=0), (scaled.max(axis=1) >= scaled[0].max()).mean()

    n_found, *n_false = (len(row) - np.sort(row).searchsorted(scaled[0]) for row in scaled)
    rates = (1 + sum(count / (count + n_found) for count in n_false)) / len(every) * np.ones(len(observed))
    weakest_first = np.argsort(scaled[0], kind="stable")
    rates[weakest_first] = np.minimum.accumulate(rates[weakest_first])
    return pval, np.maximum(np.maximum(rates, overall), pval)
