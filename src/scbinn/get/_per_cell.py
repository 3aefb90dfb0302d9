"""Reading an attribution's scores by cell."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd

from scbinn._anndata.access import Data, lookup
from scbinn._anndata.slots import OF_CELL_TYPES, column_names
from scbinn._base.arguments import check_choice, listed
from scbinn._base.messages import logger

from ._gene_sets import GeneSet, gene_set
from ._names import find_term
from ._stored import any_cells_attribution, read_params, read_units, warn_if_retrained

Part = Literal["own", "neighbors"] | None
MIN_COVERAGE = 0.8


def read_scores(
    data: Data, terms: str | Sequence[str] | None, level: int, key: str, part: Part = None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return a copy of the (cells x terms) scores, and those terms' rows of `read_units`.

    A pathway that is not at the `level` is taken from where it is.
    """
    check_choice("part", part, [None, "own", "neighbors"])
    frame, units, columns = _of_level(data, level, key, part)
    warn_if_retrained(read_params(data, key), key)
    if not listed(terms):
        columns = columns[columns >= 0] if terms is None else columns[:0]
        return frame.to_numpy().take(columns.to_numpy(), axis=1), units.loc[columns.index]
    found = [_of_term(data, term, level, key, part) for term in listed(terms)]
    rows = pd.concat([row for _, row in found]).rename_axis("id")
    is_first = ~rows.index.duplicated()
    return np.column_stack([scores for scores, _ in found])[:, is_first], rows[is_first]


def read_frame(data: Data, key: str, name: str) -> pd.DataFrame:
    """Return some per-cell scores under their columns' names, without a copy."""
    stored = any_cells_attribution(data, key)
    values = lookup(data, "obsm", f"{key}_{name}", "key")[0]
    if name not in stored["columns"]:
        return values.to_memory() if hasattr(values, "to_memory") else values
    if data.n_obs > stored["params"]["n_obs"] or values.shape[1] != len(stored["columns"][name]):
        raise ValueError(
            f"obsm['{key}_{name}'] is not what one sb.tl.attribute wrote, as after joining two objects. Run it again."
        )
    return pd.DataFrame(np.asarray(values), data.obs_names, list(stored["columns"][name]), copy=False)


def _of_level(data: Data, level: int, key: str, part: Part) -> tuple[pd.DataFrame, pd.DataFrame, pd.Series]:
    """Return a level's scores by cell, its units, and each one's column or -1."""
    units = read_units(data, level, key)
    if part and level > 1:
        raise ValueError(f"part={part!r} is kept for the levels 0 and 1 only, and not for level={level}.")
    name = f"level{level}" if part is None else [f"{part}_level0", part][level]
    if part and f"{key}_{name}" not in data.obsm:
        raise KeyError(f"part={part!r} needs obsm['{key}_{name}']. Run sb.tl.attribute with neighbors=True.")
    frame = read_frame(data, key, name)
    for kind, title in OF_CELL_TYPES.items():
        if level == 0 and kind in frame:  # A cell has one score of each kind, in place of all types' or pairs'.
            units.loc[kind] = {"name": title, "annotated": True}
    return frame, units, pd.Series(frame.columns.get_indexer(column_names(units.index)), units.index)


def _of_term(data: Data, term: str, level: int, key: str, part: Part) -> tuple[np.ndarray, pd.DataFrame]:
    nodes = any_cells_attribution(data, key)["scores"]
    try:
        unit = find_term(nodes, term, level)
    except KeyError:
        genes = gene_set(data, term) if level else None
        if genes is None:
            raise
        levels = nodes.loc[(nodes["id"] == genes.id) & (nodes["level"] > 0), "level"]
        if levels.empty or part:
            return _of_genes(data, genes, nodes, key, part)
        unit, level = genes.id, levels.max()
    frame, units, columns = _of_level(data, level, key, part)
    if columns[unit] < 0:
        if title := OF_CELL_TYPES.get(unit.partition(":")[0], ""):
            raise KeyError(f"All cell types together have one per-cell score: {title!r}, at level=1.")
        raise KeyError(
            f"{units['name'][unit]!r} has no per-cell scores, which are kept for the strongest only. "
            f"Run sb.tl.attribute with more {'n_units' if level else 'features'}=."
        )
    return frame.iloc[:, columns[unit]].to_numpy(), units.loc[[unit]]


def _of_genes(data: Data, genes: GeneSet, nodes: pd.DataFrame, key: str, part: Part) -> tuple[np.ndarray, pd.DataFrame]:
    frame, _, columns = _of_level(data, 0, key, part)
    kept = columns[columns.index.isin(genes.features) & (columns >= 0)]
    sizes = nodes[(nodes["level"] == 0) & nodes["id"].isin(genes.features)].set_index("id")["score"].abs()
    coverage = sizes[sizes.index.isin(kept.index)].sum() / sizes.sum() if sizes.sum() else 1.0
    if coverage < MIN_COVERAGE:
        logger.warning(
            f"The genes that have per-cell scores carry {coverage:.0%} of {genes.name!r}. For all of it, run "
            f"sb.tl.attribute with features=[{genes.id!r}]."
        )
    row = pd.DataFrame({"name": genes.name, "annotated": True, "coverage": coverage}, [genes.id])
    return frame.to_numpy()[:, kept.to_numpy()].sum(axis=1), row
