import pandas as pd

from scbinn import _slots
from scbinn._data import Data
from scbinn._messages import check_choice, check_count

from ._gather import gather


def attributions(data: Data, *, level: int = 1, branch: str | None = None, key: str = _slots.RESULTS) -> pd.DataFrame:
    """Rank one level's units by what they add to the output for the target's cells or samples.

    Parameters
    ----------
    data
        Has been through `tl.attribute`.
    level
        0 for the features, 1 for the pathways next to them, and so on up.
    branch
        The one to report. By default a term's scores are summed over the branches that have it.
    key
        The `key_added` of `tl.attribute`.

    Returns
    -------
    A frame by term id, best first: `name`, `score` (the mean signed contribution in the target's cells or samples) and
    `n_features` (how many measured features reach the unit). A MuData's features are "modality:name", and have a
    `modality`. Each level's scores add up to the mean change in output from the reference.
    """
    scores = _summed(data, key, branch)[0]
    check_choice("level", level, range(scores["level"].max() + 1))
    ranked = scores[scores["level"] == level].sort_values("score", ascending=False, kind="stable")
    return ranked.set_index("id")[["name", "score", "n_features", *["modality"] * any(ranked["modality"])]]


def flows(
    data: Data, *, n_top: int | None = None, branch: str | None = None, key: str = _slots.RESULTS
) -> pd.DataFrame:
    """Tell what each edge adds to the output for the target's cells or samples.

    Parameters
    ----------
    data, branch, key
        As in `attributions`.
    n_top
        Give the table that `pl.sankey` draws: at most this many nodes a level, with the unannotated units merged
        into "(unannotated)" and the rest into "(other)". By default every edge.

    Returns
    -------
    A row per edge: the source's `level`, the ids of `source` and `target`, the `flow`, `source_name` and
    `target_name`. The top level's target is the class. Every level carries the same total, and without attention or
    LayerNorm, which pass credit between the units of a level, what flows into a unit flows out of it.
    """
    nodes, edges = _summed(data, key, branch)
    if n_top is not None:
        check_count("n_top", n_top)
        nodes, edges = gather(nodes, edges, n_top)
    names = nodes.set_index(["level", "id"])["name"]
    source_names = names.reindex(pd.MultiIndex.from_arrays([edges["level"], edges["source"]])).to_numpy()
    target_names = names.reindex(pd.MultiIndex.from_arrays([edges["level"] + 1, edges["target"]])).to_numpy()
    table = edges.assign(source_name=source_names, target_name=target_names)
    return table.fillna({"target_name": _slots.read_attribution(data, key)["params"]["target"]})


def _summed(data: Data, key: str, branch: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the nodes and edges of one branch, or summed over all."""
    stored = _slots.read_attribution(data, key)
    nodes, edges = stored["scores"], stored["flows"]
    check_choice("branch", branch, [None, *nodes["branch"].unique()])
    if branch is not None:
        nodes, edges = nodes[nodes["branch"] == branch], edges[edges["branch"] == branch]
    merge = {"name": "first", "modality": "first", "annotated": "first", "n_features": "max", "score": "sum"}
    return (
        nodes.groupby(["level", "id"], as_index=False, sort=False).agg(merge),
        edges.groupby(["level", "source", "target"], as_index=False, sort=False)["flow"].sum(),
    )
