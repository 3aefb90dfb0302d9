"""Stratified splits that keep groups whole.

`strata` has a number from 0 for each case that takes part, and -1 for the others. Cases are taken in the `order` of
their names, so that the order of the rows changes nothing.
"""

import numpy as np

_N_DRAWS = 200


def count_units(strata: np.ndarray, groups: np.ndarray | None) -> int:
    """Count the labelled groups, or cases if there are no groups: the most folds that there can be."""
    if groups is None:
        return int((strata >= 0).sum())
    return len(np.unique(groups[strata >= 0]))


def assign_folds(
    strata: np.ndarray, groups: np.ndarray | None, order: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Give each case a fold, so that the folds get like shares of each stratum.

    Cases and groups without any label get -1, and are never held out.

    >>> assign_folds(np.array([0, 0, 1, 1, -1]), None, np.arange(5), 2, np.random.default_rng(0)).tolist()
    [0, 1, 0, 1, -1]
    """
    if groups is not None:
        return _group_folds(_count_by_group(strata, groups), n_folds, rng)[groups]
    shuffled = rng.permutation(order[strata[order] >= 0])
    by_stratum = shuffled[np.argsort(strata[shuffled], kind="stable")]
    folds = np.full(len(strata), -1)
    folds[by_stratum] = np.arange(len(by_stratum)) % n_folds
    return folds


def split_off(
    strata: np.ndarray, groups: np.ndarray | None, order: np.ndarray, share: float, rng: np.random.Generator
) -> np.ndarray:
    """Mark about a `share` of each stratum, but never all of it."""
    if groups is not None:
        return np.isin(groups, _groups_to_split_off(_count_by_group(strata, groups), share, rng))
    chosen = np.zeros(len(strata), dtype=bool)
    for stratum in range(strata.max() + 1):
        cases = rng.permutation(order[strata[order] == stratum])
        n_chosen = max(1, round(share * len(cases)))
        chosen[cases[: min(n_chosen, len(cases) - 1)]] = True
    return chosen


def _count_by_group(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return (groups x strata)."""
    labelled = strata >= 0
    counts = np.zeros((groups.max() + 1, strata.max() + 1))
    np.add.at(counts, (groups[labelled], strata[labelled]), 1)
    return counts


def _group_folds(counts: np.ndarray, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Hand each group to the fold that has least of its strata so far."""
    shares = counts / counts.sum(axis=0)
    # Large groups go first, or they would upset the balance. The noise lets repeats differ.
    noisy_sizes = shares.max(axis=1) * rng.lognormal(0, 0.5, len(shares))
    largest_first = np.argsort(-noisy_sizes)
    fold_shares = np.zeros((n_folds, shares.shape[1]))
    folds = np.full(len(shares), -1)
    for group in largest_first[shares[largest_first].any(axis=1)]:
        overlaps = (fold_shares @ shares[group]).round(12)
        folds[group] = np.lexsort((fold_shares.sum(axis=1), overlaps))[0]
        fold_shares[folds[group]] += shares[group]
    return folds


def _groups_to_split_off(counts: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Take the first few groups of a random order, until their share of each stratum is about right."""
    labelled_groups = np.flatnonzero(counts.any(axis=1))
    totals = counts.sum(axis=0)
    best = np.empty(0, dtype=int)
    best_cost = np.inf
    for _ in range(_N_DRAWS):
        shuffled = rng.permutation(labelled_groups)
        taken = counts[shuffled].cumsum(axis=0)
        # A stratum that the split lacks weighs more than any error in size.
        costs = np.abs(taken / totals - share).mean(axis=1) + (taken == 0).sum(axis=1)
        costs[(taken == totals).any(axis=1)] = np.inf
        if costs.min() < best_cost:
            best = shuffled[: costs.argmin() + 1]
            best_cost = costs.min()
        # The first fair draw will do: the very best would be the same groups for every seed.
        if best_cost < share / 2:
            break
    return best
