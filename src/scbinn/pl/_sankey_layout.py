"""Where a Sankey diagram's nodes and ribbons go, in points from the top."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq

from scbinn.get._gather import OTHER, UNANNOTATED

GATHERED = [UNANNOTATED, OTHER]
_GAP = 5.0
_MAX_BYPASS = 0.15


def node_table(flows: pd.DataFrame) -> pd.DataFrame:
    """List the nodes by (level, id) from top to bottom, each next to its main target, with its name and score."""
    last = flows["level"].max()
    outcome = flows[flows["level"] == last]
    rows = [(last + 1, outcome["target"].iloc[0], outcome["target_name"].iloc[0], outcome["flow"].sum())]
    place = {rows[0][1]: 0}
    for level in range(last, -1, -1):
        ranked = []
        for node, edges in flows[flows["level"] == level].groupby("source"):
            pull = edges["flow"].abs().where(edges["target"] != OTHER, 0)
            main, score = edges.loc[pull.idxmax()], edges["flow"].sum()
            rank = GATHERED.index(node) + 1 if node in GATHERED else 0
            ranked.append(((rank, place[main["target"]], -score), (level, node, main["source_name"], score)))
        ordered = [row for _, row in sorted(ranked)]
        place = {row[1]: index for index, row in enumerate(ordered)}
        rows += ordered
    return pd.DataFrame(rows, columns=["level", "id", "name", "score"]).set_index(["level", "id"])


def place(flows: pd.DataFrame, nodes: pd.DataFrame, height: float) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Give ribbons a `width`, `start` and `end`, and nodes a `top` and `size`, with room for each `label_height`."""
    ribbons = flows.assign(width=flows["flow"].abs())
    # What passes no named node can dwarf all else, so it is narrowed, and marked as `cut`.
    last = ribbons["level"] == ribbons["level"].max()
    bypass = ribbons["source"].isin(GATHERED) & (ribbons["target"].isin(GATHERED) | last)
    limit = _MAX_BYPASS * ribbons["width"].where(~bypass, 0).groupby(ribbons["level"]).sum().max()
    ribbons["cut"] = bypass & (ribbons["width"] > limit)
    ribbons.loc[ribbons["cut"], "width"] = limit

    sources = nodes.index.get_indexer(pd.MultiIndex.from_arrays([ribbons["level"], ribbons["source"]]))
    targets = nodes.index.get_indexer(pd.MultiIndex.from_arrays([ribbons["level"] + 1, ribbons["target"]]))
    leaving, entering = (np.bincount(side, ribbons["width"], len(nodes)) for side in (sources, targets))
    through, levels = np.maximum(leaving, entering), nodes.index.get_level_values("level").to_numpy()

    def slots(scale: float) -> np.ndarray:
        return np.maximum(scale * through, nodes["label_height"].to_numpy()) + _GAP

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
        above = ribbons["width"].iloc[order].groupby(own[order]).cumsum() - ribbons["width"]
        ribbons[column] = above + (middle - scale * total / 2)[own]
    return ribbons, nodes.assign(top=middle - scale * through / 2, size=scale * through)
