import numpy as np


def assign_folds(strata: np.ndarray, groups: np.ndarray | None, n_folds: int, rng: np.random.Generator) -> np.ndarray:
    """Give each case a fold, so that the folds get like shares of each stratum, in whole groups.

    Strata count from 0, with -1 for no label. Cases and groups without any label get -1, and are never held out.

    >>> assign_folds(np.array([0, 0, 1, 1, -1]), None, 2, np.random.default_rng(0)).tolist()
    [0, 1, 0, 1, -1]
    """
    known = np.flatnonzero(strata >= 0)
    if groups is None:
        folds, shuffled = np.full(len(strata), -1), rng.permutation(known)
        folds[shuffled[np.argsort(strata[shuffled], kind="stable")]] = np.arange(len(known)) % n_folds
        return folds
    shares = np.zeros((groups.max() + 1, strata.max() + 1))
    np.add.at(shares, (groups[known], strata[known]), 1)
    shares /= shares.sum(axis=0)
    # Large groups go first, or they would upset the balance. The noise lets repeats differ.
    order = np.argsort(-shares.max(axis=1) * rng.lognormal(0, 0.5, len(shares)))
    held, folds = np.zeros((n_folds, shares.shape[1])), np.full(len(shares), -1)
    for group in order[shares[order].any(axis=1)]:
        folds[group] = np.lexsort((held.sum(axis=1), (held @ shares[group]).round(12)))[0]
        held[folds[group]] += shares[group]
    return folds[groups]


def folds_in_order(
    order: np.ndarray, strata: np.ndarray, groups: np.ndarray | None, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Assign folds to the cases in the `order` of their names, so that the order of the rows changes nothing."""
    return assign_folds(strata[order], None if groups is None else groups[order], n_folds, rng)[np.argsort(order)]


def n_units(strata: np.ndarray, groups: np.ndarray | None) -> int:
    """Count the labelled groups, or cases if there are no groups: the most folds that there can be."""
    return int((strata >= 0).sum()) if groups is None else len(np.unique(groups[strata >= 0]))
