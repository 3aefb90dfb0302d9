"""Reading what `tl.attribute` wrote."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from scbinn._anndata.access import Data, check_data, lookup
from scbinn._anndata.slots import ATTRIBUTION, OF_CELL_TYPES, cells_mark, column_names, read_record
from scbinn._base.arguments import check_choice, listed
from scbinn._base.messages import logger

from ._names import find_term

Part = Literal["own", "neighbors"] | None


def read_attribution(data: Data, key: str) -> dict[str, Any]:
    """Read the summaries that `tl.attribute` wrote, unless they are about other cells."""
    stored = _record(data, key)
    if stored["params"]["cells_mark"] != cells_mark(data):
        raise ValueError(
            f"The attributions summarise other data, with {stored['params']['n_obs']:,} cells, and this has "
            f"{data.n_obs:,}. Run sb.tl.attribute(data, model) on these cells."
        )
    _warn_if_retrained(stored["params"], key)
    return stored


def read_branches(data: Data, key: str, branch: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the nodes and edges of one branch, or of all."""
    stored = read_attribution(data, key)
    nodes, edges = stored["scores"], stored["flows"]
    check_choice("branch", branch, [None, *nodes["branch"].unique()])
    if branch is None:
        return nodes, edges
    return nodes[nodes["branch"] == branch], edges[edges["branch"] == branch]


def annotated_ids(nodes: pd.DataFrame, edges: pd.DataFrame, level: int) -> pd.Series:
    """List a level's pathways or, at level 0, the features that feed any."""
    pathways = nodes.loc[nodes["annotated"] & (nodes["level"] == max(level, 1)), "id"]
    return pathways if level else edges.loc[(edges["level"] == 0) & edges["target"].isin(pathways), "source"]


def summed(nodes: pd.DataFrame, edges: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Sum nodes and edges over the branches."""
    merge = {"name": "first", "modality": "first", "annotated": "first", "n_features": "max", "score": "sum"}
    by_node = nodes.groupby(["level", "id"], sort=False)
    merged = by_node.agg(merge | {"shift": "mean"}).join(by_node[["expected", "variance"]].sum(min_count=1))
    return merged.reset_index(), edges.groupby(["level", "source", "target"], as_index=False, sort=False)["flow"].sum()


def read_params(data: Data, key: str) -> dict:
    """Read an attribution's settings. Unlike its summaries, they hold for a subset of the cells too."""
    return _record(data, key)["params"]


def read_units(data: Data, level: int, key: str) -> pd.DataFrame:
    """Return the `name` of a level's units by id, whether each is `annotated`, and its `expected` and `variance`."""
    stored = _record(data, key)
    nodes = stored["scores"]
    check_choice("level", level, range(nodes["level"].max() + 1))
    by_unit = nodes[nodes["level"] == level].astype({"id": str, "name": str}).groupby("id", sort=False)
    units = by_unit[["name"]].first().join(by_unit[["expected", "variance"]].sum(min_count=1))
    return units.assign(annotated=units.index.isin(annotated_ids(nodes, stored["flows"], level)))


def read_scores(
    data: Data, terms: str | Sequence[str] | None, level: int, key: str, part: Part = None
) -> tuple[np.ndarray, pd.DataFrame]:
    """Return a copy of the (cells x terms) scores, and those terms' rows of `read_units`."""
    units = read_units(data, level, key)
    _warn_if_retrained(read_params(data, key), key)
    check_choice("part", part, [None, "own", "neighbors"])
    if part and level > 1:
        raise ValueError(f"part={part!r} is kept for the levels 0 and 1 only, and not for level={level}.")
    name = f"level{level}" if part is None else [f"{part}_level0", part][level]
    if part and f"{key}_{name}" not in data.obsm:
        raise KeyError(f"part={part!r} needs obsm['{key}_{name}']. Run sb.tl.attribute with neighbors=True.")
    frame = read_frame(data, key, name)
    for kind, title in OF_CELL_TYPES.items():
        if level == 0 and kind in frame:  # A cell has one score of each kind, in place of all types' or pairs'.
            units.loc[kind] = {"name": title, "annotated": True}
    columns = pd.Series(frame.columns.get_indexer(column_names(units.index)), units.index)
    if terms is None:
        columns = columns[columns >= 0]
    else:
        nodes = _record(data, key)["scores"]
        columns = columns[listed(find_term(nodes, term, level) for term in listed(terms))]
    if (columns < 0).any():
        if title := OF_CELL_TYPES.get(str(columns.idxmin()).partition(":")[0], ""):
            raise KeyError(f"All cell types together have one per-cell score: {title!r}, at level=1.")
        raise KeyError(
            f"{units['name'][columns.idxmin()]!r} has no per-cell scores, which are kept for the strongest only. "
            f"Run sb.tl.attribute with more {'n_units' if level else 'features'}=."
        )
    return frame.to_numpy().take(columns.to_numpy(), axis=1), units.loc[columns.index]


def read_frame(data: Data, key: str, name: str) -> pd.DataFrame:
    """Return some per-cell scores under their columns' names, without a copy."""
    stored = _record(data, key)
    values = lookup(data, "obsm", f"{key}_{name}", "key")[0]
    if name not in stored["columns"]:
        return values.to_memory() if hasattr(values, "to_memory") else values
    if data.n_obs > stored["params"]["n_obs"] or values.shape[1] != len(stored["columns"][name]):
        raise ValueError(
            f"obsm['{key}_{name}'] is not what one sb.tl.attribute wrote, as after joining two objects. Run it again."
        )
    return pd.DataFrame(np.asarray(values), data.obs_names, list(stored["columns"][name]), copy=False)


def _warn_if_retrained(params: dict, key: str) -> None:
    if params.get("last_model") in {None, params.get("model")}:
        return
    source = "an earlier model"
    if params.get("model"):
        source = f"the model {params['model']} of {params['labels_key']!r}"
    logger.warning(
        f"The attributions {key!r} explain {params['target']!r} by {source}. The model {params['last_model']} of "
        f"{params['last_label']!r} was trained on this data since. To explain that one, run sb.tl.attribute again."
    )


def _record(data: Data, key: str) -> dict:
    check_data(data)
    if (slot := f"{key}_attribution") not in data.uns:
        raise KeyError(f"The data has no attributions under key={key!r}. Run sb.tl.attribute(data, model) first.")
    return read_record(data, slot, ATTRIBUTION)
