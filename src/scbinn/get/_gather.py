"""Choosing the nodes of a Sankey diagram, and merging the rest."""

import pandas as pd

OTHER, UNANNOTATED = "(other)", "(unannotated)"


def gather(nodes: pd.DataFrame, edges: pd.DataFrame, n_top: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Keep the strongest level-1 pathways, the features that carry them, and the way up from them."""
    top = nodes["level"].max()
    levels = [nodes[nodes["level"] == level].set_index("id") for level in range(top + 1)]
    leaving = [edges[edges["level"] == level] for level in range(top + 1)]

    def strongest(level: int) -> list[str]:
        return _by_size(levels[level].loc[levels[level]["annotated"], "score"])

    shown = {1: strongest(1)[:n_top]}
    for level in range(2, top + 1):
        parents = _main_partners(leaving[level - 1], "source", "target", shown[level - 1])
        shown[level] = list(dict.fromkeys(parents + strongest(level)))[:n_top]
    feeding = leaving[0][leaving[0]["target"].isin([*shown[1], *levels[1].index[~levels[1]["annotated"]]])]
    shown[0] = _by_size(feeding.groupby("source")["flow"].sum())[:n_top]

    renamed, kept = [], []
    for level, units in enumerate(levels):
        new_id = units.index.to_series().where(units.index.isin(shown[level]), OTHER)
        renamed.append(new_id.where(units["annotated"], UNANNOTATED))
        n_other = (renamed[-1] == OTHER).sum()
        names = {**units["name"], OTHER: f"{n_other:,} other", UNANNOTATED: "Unannotated genes"}
        kept += [(level, node, names[node]) for node in renamed[-1].unique()]
    merged = [
        table.assign(
            source=table["source"].map(renamed[level]),
            target=table["target"].map(renamed[level + 1]) if level < top else table["target"],
        )
        for level, table in enumerate(leaving)
    ]
    flows = pd.concat(merged).groupby(["level", "source", "target"], as_index=False)["flow"].sum()
    return pd.DataFrame(kept, columns=["level", "id", "name"]), flows


def _by_size(values: pd.Series) -> list[str]:
    return values.abs().sort_values(ascending=False, kind="stable").index.tolist()


def _main_partners(edges: pd.DataFrame, side: str, other_side: str, nodes: list[str]) -> list[str]:
    """Name the far end of each node's largest edge."""
    largest = edges.sort_values("flow", key=abs, ascending=False, kind="stable").drop_duplicates(side)
    return largest.set_index(side).loc[nodes, other_side].tolist()
