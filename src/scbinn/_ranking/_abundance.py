"""Whether the shares of the cell types change."""

import numpy as np
import pandas as pd
from scipy import stats

from scbinn._anndata.labels import Label
from scbinn._anndata.slots import ABUNDANCE
from scbinn._experiment import Comparison, LinearModel

from ._families import simes
from ._groups import fitted, largest_effects, sizes_of

_HALF_COUNT = 0.5
_TYPES_FOR_MEDIAN = 3


def abundance_rows(comparison: Comparison, n_cells: np.ndarray, kinds: list[Label]) -> pd.DataFrame | None:
    """Return a row for each kind in all (samples x kinds), with a Bonferroni `padj`, if most samples have several."""
    n_cells = n_cells[comparison.samples]
    if len(kinds) < 2 or np.mean(np.count_nonzero(n_cells, axis=1) > 1) < 0.5:
        return None
    has_cells = n_cells.any(axis=1)
    comparison = comparison.among(has_cells)
    n_cells = n_cells[has_cells]
    tests = [model for model in comparison.models(comparison.tests).values() if model.degrees_of_freedom]
    effects = comparison.models(comparison.effects)
    if not tests or not effects:
        return None
    fits = [
        share_tests(model, n_cells).assign(at=comparison.settings[place], **sizes_of(model, n_cells))
        for place, model in effects.items()
    ]
    table = largest_effects(fits).set_axis([f"{ABUNDANCE}:{kind}" for kind in kinds])
    pvals = simes(np.array([share_tests(model, n_cells)["pval"] for model in tests]))
    return table.assign(
        name=[f"Abundance of {kind}" for kind in kinds],
        group=kinds,
        direction=np.select([table["effect"] > 0, table["effect"] < 0], ["up", "down"], "both").astype(object),
        pval=pvals,
        padj=np.minimum(pvals * len(kinds), 1),
        evidence="abundance",
        stands_out=True,
        n_features=0,
        rank=np.inf,
        **dict.fromkeys(["explained_by", "genes", "rests_on", "hinges_on", "same_as", "features"], ""),
    )


def share_tests(model: LinearModel, n_cells: np.ndarray) -> pd.DataFrame:
    """Test the log2 shares of (samples x types).

    When one type grows, the shares of all the others fall. So where there are several, each is taken relative to the
    typical change.
    """
    logs = np.log2(n_cells + _HALF_COUNT) - np.log2(n_cells.sum(axis=1, keepdims=True))
    # However alike the replicates, counting cells has an error of its own.
    variances = (1 - n_cells / n_cells.sum(axis=1, keepdims=True)) / (n_cells + 1)
    least_errors = np.sqrt(model.weights**2 @ variances) / np.log(2) + 1e-12
    typical = 0.0
    if n_cells.shape[1] >= _TYPES_FOR_MEDIAN:
        weights = np.sqrt(n_cells.sum(axis=0))
        # The typical change is estimated too. Its error is about that of the other types' mean.
        of_others = ((logs @ weights)[:, None] - logs * weights) / np.maximum(weights.sum() - weights, 1)
        _, relative_errors = model.fit(logs - of_others)
        least_errors = np.maximum(least_errors, relative_errors)
        effects, _ = model.fit(logs)
        order = np.argsort(effects)
        cumulative = weights[order].cumsum()
        typical = effects[order][cumulative.searchsorted(cumulative[-1] / 2)]
    table = fitted(model, logs, least_errors)
    table["effect"] -= typical
    scores = table["effect"].abs() / table["error"]
    return table.assign(score=scores, pval=np.nan_to_num(2 * stats.t.sf(scores, model.degrees_of_freedom), nan=1))
