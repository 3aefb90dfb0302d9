"""Where a Sankey diagram's nodes and ribbons go, in points from the top. Compared attributions share one layout."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from scbinn.get._gather import OTHER, UNANNOTATED

GATHERED = [UNANNOTATED, OTHER]
OUTCOME = "(outcome)"
_MAX_BYPASS = 0.15


def node_table(flows: pd.DataFrame) -> pd.DataFrame:
    """List the nodes by (level, id) from top to bottom, each next to its main target.

    A node is a `repeat` if it only passes on the same term from the level below.
    """
    last = flows["level"].max()
    rows, place = [(last + 1, OUTCOME, "")], {OUTCOME: 0}
    for level in range(last, -1, -1):
        ranked = []
        for node, edges in flows[flows["level"] == level].groupby("source"):
            main = edges.loc[edges["flow"].abs().where(edges["target"] != OTHER, 0).idxmax()]
            rank = GATHERED.index(node) + 1 if node in GATHERED else 0
            ranked.append(((rank, place[main["target"]], -edges["flow"].sum()), (level, node, main["source_name"])))
        ordered = [row for _, row in sorted(ranked)]
        place = {row[1]: index for index, row in enumerate(ordered)}
        rows += ordered
    nodes = pd.DataFrame(rows, columns=["level", "id", "name"]).set_index(["level", "id"])

    edges = flows[flows["level"] > 0].drop_duplicates(["level", "source", "target"])
    forks = edges.duplicated(["level", "source"], keep=False) | edges.duplicated(["level", "target"], keep=False)
    links = edges[~forks & (edges["source"] == edges["target"]) & (edges["source"] != OTHER)]
    return nodes.assign(repeat=nodes.index.isin(list(zip(links["level"] + 1, links["target"], strict=True))))


def node_scores(flows: pd.DataFrame, nodes: pd.DataFrame) -> pd.Series:
    """Score the nodes by the flows of one attribution."""
    scores = flows.groupby(["level", "source"])["flow"].sum().reindex(nodes.index, fill_value=0.0)
    scores.iloc[0] = flows.loc[flows["target"] == OUTCOME, "flow"].sum()
    return scores


def place(
    flows: pd.DataFrame, nodes: pd.DataFrame, height: float, gap: float
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    """Give ribbons a `width`, `start` and `end`, and nodes a `middle` with room for each `label_height`.

    The third frame has the nodes' sizes, in a column for each `key`.
    """
    ribbons = flows.assign(width=flows["flow"].abs())
    # What passes no named node can dwarf all else, so it is narrowed, and marked as `cut`.
    bypass = ribbons["source"].isin(GATHERED) & ribbons["target"].isin([*GATHERED, OUTCOME])
    limit = _MAX_BYPASS * ribbons[~bypass].groupby(["key", "level"])["width"].sum().max()
    ribbons["cut"] = bypass & (ribbons["width"] > limit)
    ribbons.loc[ribbons["cut"], "width"] = limit

    panels, keys = pd.factorize(ribbons["key"])
    sources = nodes.index.get_indexer(pd.MultiIndex.from_arrays([ribbons["level"], ribbons["source"]]))
    targets = nodes.index.get_indexer(pd.MultiIndex.from_arrays([ribbons["level"] + 1, ribbons["target"]]))
    leaving, entering = np.zeros((2, len(nodes), len(keys)))
    np.add.at(leaving, (sources, panels), ribbons["width"].to_numpy())
    np.add.at(entering, (targets, panels), ribbons["width"].to_numpy())
    through, levels = np.maximum(leaving, entering), nodes.index.get_level_values("level").to_numpy()

    def slots(scale: float) -> np.ndarray:
        return np.maximum(scale * through.max(axis=1), nodes["label_height"].to_numpy()) + gap

    def overflow(scale: float) -> float:
        return np.bincount(levels, slots(scale)).max() - height

    scale = brentq(overflow, 0, height / through.max()) if through.max() > 0 and overflow(0) < 0 else 0.0
    slot = pd.Series(slots(scale))
    middle = (
        slot.groupby(levels).cumsum() - slot / 2 + (height - slot.groupby(levels).transform("sum")) / 2
    ).to_numpy()
    ribbons["width"] *= scale
    for column, own, far, total in [("start", sources, targets, leaving), ("end", targets, sources, entering)]:
        order = np.argsort(far, kind="stable")
        above = ribbons["width"].iloc[order].groupby([own[order], panels[order]]).cumsum() - ribbons["width"]
        ribbons[column] = above + middle[own] - scale * total[own, panels] / 2
    return ribbons, nodes.assign(middle=middle), pd.DataFrame(scale * through, nodes.index, keys)
