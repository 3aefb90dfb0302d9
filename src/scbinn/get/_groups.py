from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from scbinn._anndata import slots
from scbinn._anndata.access import Data, group_codes, obs_column
from scbinn._base.arguments import listed

from ._gather import UNANNOTATED, UNANNOTATED_NAME
from ._per_cell import read_scores
from ._stored import read_attribution, read_params, read_units

_COLUMNS = ["id", "name", "annotated", "score", "share_positive", "n_cells", "n_samples"]


def attributions_by(
    data: Data,
    groupby: str | Sequence[str],
    *,
    terms: str | Sequence[str] | None = None,
    level: int = 1,
    gather: bool = False,
    key: str = slots.RESULTS,
) -> pd.DataFrame:
    """Summarise the per-cell scores by group.

    If the model pools samples, a cell's row is its share of its sample's output. The group's rows are then summed
    within each sample, and every sample that has cells in the group counts once, in `share_positive` too.

    Parameters
    ----------
    data, terms, level, key
        As in `cell_scores`.
    groupby
        One or more columns of `obs`. Cells with a missing value are left out.
    gather
        Whether to sum each cell's unannotated units into one term, "(unannotated)", as `pl.dotplot` does. Its name
        says if that is not all of them. Features stay as they are.

    Returns
    -------
    A row per group and term: the `groupby` columns, `id`, `name`, `annotated`, the mean `score`, `share_positive` (of
    the cells), `n_cells` and, if samples are pooled, `n_samples`. A `groupby` column of the same name gets the prefix
    `obs_`.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> sb.tl.attribute(adata, sb.tl.train(adata, max_epochs=30), target="case")
    >>> table = sb.get.attributions_by(adata, "label", terms="Interferon Signaling")
    >>> table.sort_values("score")["label"].tolist()
    ['control', 'case']
    """
    values, units = read_scores(data, terms, level, key)
    units = units.filter(["name", "annotated", "coverage"])
    if gather and level and not units["annotated"].all():
        values, units = _gathered(values, units, (~read_units(data, level, key)["annotated"]).sum())
    if not (columns := listed(groupby)):
        raise ValueError("groupby is empty. Name a column of .obs.")
    obs = pd.DataFrame({f"obs_{c}" if c in _COLUMNS else c: obs_column(data, c, "groupby").array for c in columns})
    cells = np.flatnonzero(obs.notna().all(axis=1))
    if not len(cells):
        raise ValueError(f"No cell has a value for groupby={groupby!r}.")
    grouped = obs.iloc[cells].groupby(list(obs), observed=True)
    groups, table = grouped.ngroup().to_numpy(), grouped.size().index.to_frame(index=False)

    cases = cells
    if sample_key := read_params(data, key).get("sample_key"):
        read_attribution(data, key)  # Refuses a subset, whose rows would not add up to the samples' outputs.
        cases = group_codes(data, [sample_key], "sample_key")[cells]
    _, first, part, part_size = np.unique(
        groups * data.n_obs + cases, return_index=True, return_inverse=True, return_counts=True
    )
    n_cases = np.bincount(groups[first])

    def total(weights: np.ndarray, x: np.ndarray) -> np.ndarray:
        return (sparse.csr_array((weights, (groups, cells)), (len(table), data.n_obs)) @ x).ravel()

    counts = {"n_cells": np.bincount(groups)} | ({"n_samples": n_cases} if sample_key else {})
    result = table.merge(units.reset_index(), how="cross").assign(
        score=total(1 / n_cases[groups], values),
        share_positive=total(1 / n_cases[groups] / part_size[part], values > 0).clip(max=1),
    )
    return result.assign(**{name: np.repeat(count, len(units)) for name, count in counts.items()})


def _gathered(values: np.ndarray, units: pd.DataFrame, n_unannotated: int) -> tuple[np.ndarray, pd.DataFrame]:
    rest = ~units["annotated"].to_numpy()
    name = UNANNOTATED_NAME + f" ({rest.sum()} of {n_unannotated} units)" * int(rest.sum() < n_unannotated)
    row = pd.DataFrame({"name": name, "annotated": False}, pd.Index([UNANNOTATED], name="id"))
    return np.column_stack([values[:, ~rest], values[:, rest].sum(axis=1)]), pd.concat([units[~rest], row])
