"""Following part of the flow through units that it shares with the rest. This is the one rule for that.

A unit passes on a followed flow `f`, which is a share `s` of the absolute flow that reaches it. An edge with the flow
`e`, and the part `w` of the unit's absolute flow on that side, carries `f * w + s * (e - w * sum(e))`. Dividing by the
unit's net flow instead would explode where its edges cancel. The second term is what cancels, and sums to zero.
"""

import pandas as pd


def through(edges: pd.DataFrame, term: str) -> pd.DataFrame:
    """Keep what passes a term in one branch, at the highest level that has it."""
    level = edges.loc[edges["source"] == term, "level"].max()
    start = _start(edges, level, pd.Series({term: term}))
    below = _follow(edges, start, range(level - 1, -1, -1), near="target", far="source")
    above = _follow(edges, start, range(level, edges["level"].max() + 1), near="source", far="target")
    return pd.concat([*reversed(below), *above]).drop(columns="origin")


def from_features(edges: pd.DataFrame, features: pd.Index) -> pd.DataFrame:
    """Keep what starts at some features in one branch."""
    start = _start(edges, 0, pd.Series("", features))
    followed = _follow(edges, start, range(edges["level"].max() + 1), near="source", far="target")
    return pd.concat(followed).drop(columns="origin")


def upwards(edges: pd.DataFrame, origins: pd.Series, level: int) -> pd.DataFrame:
    """Tell the `flow` that each `origin` adds to each `target` unit of a level, over all branches.

    `origins` has a name for each feature, by id. Features of one name are followed together.
    """
    parts = []
    for _, branch_edges in edges.groupby("branch", observed=True):
        start = _start(branch_edges, 0, origins)
        parts.append(_follow(branch_edges, start, range(level), near="source", far="target")[-1])
    return pd.concat(parts).groupby(["target", "origin"], as_index=False, observed=True)["flow"].sum()


def _start(edges: pd.DataFrame, level: int, origins: pd.Series) -> pd.DataFrame:
    """Follow all that leaves some nodes of a level."""
    leaving = edges[(edges["level"] == level) & edges["source"].isin(origins.index)]
    flows = leaving.groupby("source", observed=True)["flow"].sum()
    columns = {"origin": origins[flows.index].to_numpy(), "followed": flows.to_numpy(), "share": 1.0}
    return pd.DataFrame({"node": flows.index, **columns})


def _follow(edges: pd.DataFrame, nodes: pd.DataFrame, levels: range, *, near: str, far: str) -> list[pd.DataFrame]:
    """Return, for each level, what its edges carry of each origin's flow, from their `near` to their `far` ends."""
    tables = []
    for level in levels:
        here = edges[edges["level"] == level]
        weighted = here.assign(
            near_part=_parts(here, near),
            far_part=_parts(here, far),
            net=here.groupby(near, observed=True)["flow"].transform("sum"),
        )
        paths = weighted.merge(nodes, left_on=near, right_on="node")
        cancelling = paths["flow"] - paths["net"] * paths["near_part"]
        paths["flow"] = paths["followed"] * paths["near_part"] + paths["share"] * cancelling
        tables.append(paths[[*edges.columns, "origin"]])
        arriving = paths.assign(node=paths[far], followed=paths["flow"], share=paths["share"] * paths["far_part"])
        nodes = arriving.groupby(["node", "origin"], as_index=False, observed=True)[["followed", "share"]].sum()
    return tables


def _parts(edges: pd.DataFrame, end: str) -> pd.Series:
    """Give each edge its part of the absolute flow at one of its ends. Edges without any flow get equal parts."""
    sizes = edges["flow"].abs().astype(float) + 1e-300
    return sizes / sizes.groupby(edges[end], observed=True).transform("sum")
