"""Reading what `tl.attribute` wrote."""

from typing import Any

import pandas as pd

from scbinn._anndata.access import Data, check_data
from scbinn._anndata.slots import ATTRIBUTION, cells_mark, read_record
from scbinn._base.arguments import check_choice
from scbinn._base.messages import logger


def read_attribution(data: Data, key: str) -> dict[str, Any]:
    """Read the summaries that `tl.attribute` wrote, unless they are about other cells."""
    stored = any_cells_attribution(data, key)
    if stored["params"]["cells_mark"] != cells_mark(data):
        raise ValueError(
            f"The attributions summarise other data, with {stored['params']['n_obs']:,} cells, and this has "
            f"{data.n_obs:,}. Run sb.tl.attribute(data, model) on these cells."
        )
    warn_if_retrained(stored["params"], key)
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
    return any_cells_attribution(data, key)["params"]


def read_units(data: Data, level: int, key: str) -> pd.DataFrame:
    """Return the `name` of a level's units by id, whether each is `annotated`, and its `expected` and `variance`."""
    stored = any_cells_attribution(data, key)
    nodes = stored["scores"]
    check_choice("level", level, range(nodes["level"].max() + 1))
    by_unit = nodes[nodes["level"] == level].astype({"id": str, "name": str}).groupby("id", sort=False)
    units = by_unit[["name"]].first().join(by_unit[["expected", "variance"]].sum(min_count=1))
    return units.assign(annotated=units.index.isin(annotated_ids(nodes, stored["flows"], level)))


def warn_if_retrained(params: dict, key: str) -> None:
    """Say if the attribution is not of the model that was trained last."""
    if params.get("last_model") in {None, params.get("model")}:
        return
    source = "an earlier model"
    if params.get("model"):
        source = f"the model {params['model']} of {params['labels_key']!r}"
    logger.warning(
        f"The attributions {key!r} explain {params['target']!r} by {source}. The model {params['last_model']} of "
        f"{params['last_label']!r} was trained on this data since. To explain that one, run sb.tl.attribute again."
    )


def any_cells_attribution(data: Data, key: str) -> dict:
    """Read the record as it is, of whichever cells."""
    check_data(data)
    if (slot := f"{key}_attribution") not in data.uns:
        raise KeyError(f"The data has no attributions under key={key!r}. Run sb.tl.attribute(data, model) first.")
    return read_record(data, slot, ATTRIBUTION)
