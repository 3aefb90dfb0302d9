"""How large a change is: of a term's activity, of a cell type's abundance, and between groups of cells."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse, stats

from ._pseudobulk import Expression
from ._replicates import LinearModel

_HALF_COUNT = 0.5
_TYPES_FOR_MEDIAN = 3


def activities(expressions: Sequence[Expression], signs: sparse.csr_array) -> np.ndarray:
    """Return (replicates x terms): the mean over a term's features of their logarithms, times their signs.

    The logarithm of a low count depends on the depth, and so on the number of cells. Counts are therefore summed
    first, each relative to its gene's mean.
    """
    totals = np.zeros((len(expressions[0].logs), signs.shape[0]))
    start = 0
    for expression in expressions:
        own = signs[:, start : start + expression.logs.shape[1]]
        start += own.shape[1]
        if expression.amounts is None:
            totals += expression.untrended @ own.T
            continue
        for sign in (1, -1):
            members = (sign * own > 0).astype(float)
            sums = expression.amounts @ members.T
            sizes = members.sum(axis=1)
            # A replicate without any count gets half of the least that another has.
            least = np.where(sums > 0, sums, np.inf).min(axis=0)
            totals += sign * sizes * np.log2(np.where(sums > 0, sums, np.nan_to_num(least, posinf=1) * _HALF_COUNT))
    return totals / np.diff(signs.indptr)


def effect_table(model: LinearModel, values: np.ndarray, least_errors: np.ndarray | float = 0) -> pd.DataFrame:
    """Return each column's `effect`, with its 95% interval, standard `error` and degrees of freedom."""
    effects, errors = model.fit(values)
    errors = np.maximum(errors, least_errors)
    margins = stats.t.ppf(0.975, model.degrees_of_freedom) * errors
    columns = {"effect": effects, "ci_low": effects - margins, "ci_high": effects + margins, "error": errors}
    return pd.DataFrame(columns | {"degrees": model.degrees_of_freedom})


def abundance_table(model: LinearModel, n_cells: np.ndarray) -> pd.DataFrame:
    """Test the log2 shares of (replicates x types), with a Bonferroni `padj`.

    When one type grows, the shares of all the others fall. So where there are several, each is taken relative to the
    typical change.
    """
    logs = np.log2(n_cells + _HALF_COUNT) - np.log2(n_cells.sum(axis=1, keepdims=True))
    # However alike the replicates, counting cells has an error of its own.
    coefficients = model.basis[0] / (model.basis[0] @ model.label)
    variances = (1 - n_cells / n_cells.sum(axis=1, keepdims=True)) / (n_cells + 1)
    least_errors = np.sqrt(coefficients**2 @ variances) / np.log(2) + 1e-12
    if n_cells.shape[1] >= _TYPES_FOR_MEDIAN:
        weights = np.sqrt(n_cells.sum(axis=0))
        # The typical change is estimated too. Its error is about that of the other types' mean.
        of_others = ((logs @ weights)[:, None] - logs * weights) / (weights.sum() - weights)
        _, relative_errors = model.fit(logs - of_others)
        least_errors = np.maximum(least_errors, relative_errors)
        effects, _ = model.fit(logs)
        order = np.argsort(effects)
        cumulative = weights[order].cumsum()
        logs -= np.outer(model.label, effects[order][cumulative.searchsorted(cumulative[-1] / 2)])
    table = effect_table(model, logs, least_errors)
    scores = table["effect"].abs() / table["error"]
    pvals = np.nan_to_num(2 * stats.t.sf(scores, model.degrees_of_freedom), nan=1)
    return table.assign(score=scores, pval=pvals, padj=np.minimum(pvals * len(pvals), 1))


def differences_between_groups(table: pd.DataFrame) -> pd.Series:
    """Test by term id whether the `effect` is the same in all groups (Welch 1951), and adjust for the terms.

    Groups of the same donors err alike, which makes the test cautious.
    """
    rows = table[(table["error"] > 0) & (table["degrees"] > 0)]
    weights = 1 / rows["error"] ** 2
    by_term = weights.groupby(level=0)
    shares = weights / by_term.transform("sum")
    deviations = rows["effect"] - (shares * rows["effect"]).groupby(level=0).transform("sum")
    k = by_term.size().where(lambda sizes: sizes > 1)
    spread = ((1 - shares) ** 2 / rows["degrees"]).groupby(level=0).sum() / (k**2 - 1)
    f = ((weights * deviations**2).groupby(level=0).sum() / (k - 1) / (1 + 2 * (k - 2) * spread)).dropna()
    pvals = stats.f.sf(f, k[f.index] - 1, 1 / (3 * spread[f.index]))
    return pd.Series(stats.false_discovery_control(pvals) if len(pvals) else [], f.index, dtype=float)
