"""Following part of the flow through units that it shares with the rest."""

import pandas as pd


def through(edges: pd.DataFrame, term: str) -> pd.DataFrame:
    """Keep what passes a term in one branch, at the highest level that has it."""
    level = edges.loc[edges["source"] == term, "level"].max()
    own = edges[(edges["level"] == level) & (edges["source"] == term)]
    start = pd.DataFrame({"flow": own["flow"].sum(), "share": 1.0}, index=[term])
    below = _spread(edges, start, range(level - 1, -1, -1), "target", "source")
    return pd.concat([*reversed(below), *upwards(edges, level, pd.Index([term]))])


def upwards(edges: pd.DataFrame, level: int, sources: pd.Index) -> list[pd.DataFrame]:
    """Keep what leaves some nodes of one branch, as a table for each level from theirs up."""
    own = edges[(edges["level"] == level) & edges["source"].isin(sources)]
    start = own.groupby("source")[["flow"]].sum().assign(share=1.0)
    return _spread(edges, start, range(level, edges["level"].max() + 1), "source", "target")


def _spread(edges: pd.DataFrame, units: pd.DataFrame, levels: range, near: str, far: str) -> list[pd.DataFrame]:
    """Pass on each unit's followed `flow`, which is a `share` of the absolute flow that reaches it.

    Dividing by a unit's net flow would explode where its edges cancel. So the followed flow is split by the edges'
    sizes, and the part that cancels between them, which sums to zero, is added by the share.
    """
    tables = []
    for level in levels:
        every = edges[edges["level"] == level]
        table = every[every[near].isin(units.index)]
        weight, net = _weights(table, near), table.groupby(near)["flow"].transform("sum")
        followed, share = (units[column].reindex(table[near]).to_numpy() for column in ["flow", "share"])
        table = table.assign(flow=followed * weight + share * (table["flow"] - net * weight))
        tables.append(table)
        units = table.assign(share=share * _weights(every, far)[table.index]).groupby(far)[["flow", "share"]].sum()
    return tables


def _weights(edges: pd.DataFrame, end: str) -> pd.Series:
    """Give each edge its part of the absolute flow at one of its ends. Edges without any flow get equal parts."""
    size = edges["flow"].abs().astype(float) + 1e-300
    return size / size.groupby(edges[end]).transform("sum")
