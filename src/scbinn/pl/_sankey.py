from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.patches import Patch, PathPatch, Rectangle
from matplotlib.path import Path

from scbinn import _slots, get
from scbinn._data import Data

from ._canvas import TextShrinker
from ._labels import fitted, length
from ._sankey_layout import GATHERED, OUTCOME, node_scores, node_table, place
from ._style import AGAINST, NEUTRAL, TOWARDS, arrow, contribution, literal

_FONT_SIZE, _MIN_FONT_SIZE = 9.0, 1.0
_MAX_LINES = 3
_NAMED, _PALE = 0.5, 0.13
# In font sizes.
_BAR, _LINE, _GAP, _HEADER, _CAPTION, _FOOTER, _OUTCOME_ROOM = 0.8, 1.3, 0.6, 2.5, 2.5, 2.0, 10.0


def sankey(
    data: Data,
    *,
    pathway: str | None = None,
    n_top: int = 10,
    branch: str | None = None,
    key: str | Sequence[str] = _slots.RESULTS,
    ax: Axes | None = None,
) -> Axes:
    """Draw how evidence flows from features through pathways to the outcome.

    Widths are the sizes of the flows in `get.flows` with the same arguments, and colour is their sign. Each name is
    followed by its score, and a feature's arrow says whether it is higher or lower than in the reference. The features
    are those that carry the named pathways. A term that is only passed on from level to level is one node, where it
    first appears. A flow that passes no named node is narrowed and hatched if it would dwarf the others.

    Parameters
    ----------
    data, branch
        As in `get.flows`.
    pathway
        An id or name: draw only what flows into and out of that term. A unit that it shares with other terms passes on
        just the pathway's part, split by the sizes of its edges. `get.flows` has the details.
    n_top
        The most named nodes in a column.
    key
        Several keys give a diagram each, one below the other, with the same nodes and on one scale.
    ax
        Where to draw. By default in a new figure of a fitting size. Text shrinks to fit.
    """
    keys = [key] if isinstance(key, str) else list(dict.fromkeys(key))
    flows = get.flows(data, pathway=pathway, n_top=n_top, branch=branch, key=keys)
    params = {each: _slots.read_attribution(data, each)["params"] for each in keys}
    last = flows["level"].max() + 1
    flows.loc[flows["level"] == last - 1, "target"] = OUTCOME
    if len(keys) == 1:
        shifts = get.attributions(data, level=0, branch=branch, key=keys[0])["shift"]
        flows["source_name"] += flows["source"].map(shifts).where(flows["level"] == 0).map(arrow)
    nodes = node_table(flows)
    scores = pd.DataFrame({each: node_scores(flows[flows["key"] == each], nodes) for each in keys})
    if ax is None:
        size = (1.6 + 2.9 * last, len(keys) * max(3.5, 1.2 + 0.56 * nodes.groupby("level").size().max()))
        ax = plt.figure(figsize=size).add_axes((0.01, 0.01, 0.98, 0.98))
    width, height = (pixels * 72 / ax.figure.dpi for pixels in ax.bbox.size)
    ax.set(xlim=(0, width), ylim=(height, 0))
    ax.set_axis_off()

    font = max(_MIN_FONT_SIZE, min(_FONT_SIZE, width / (20 * last + 10)))
    while True:
        # Gene names are short, so the first gap is narrower.
        x = np.concatenate([[0], np.arange(last) + 0.7]) * (width - (_OUTCOME_ROOM + _BAR) * font) / (last - 0.3)
        labels = _labels(nodes, scores, params, np.diff(x, append=width) / font - _BAR - 0.5)
        nodes["label_height"] = labels.map(lambda label: len(label.splitlines())).max(axis=1) * _LINE * font
        panel = (height - (_HEADER + _FOOTER) * font) / len(keys) - _CAPTION * font
        # Labels must leave the ribbons some height to vary in.
        needed = (nodes["label_height"] + _GAP * font).groupby("level").sum().max()
        if needed <= 0.9 * panel or font == _MIN_FONT_SIZE:
            break
        font = max(_MIN_FONT_SIZE, 0.93 * font)
    ribbons, nodes, sizes = place(flows, nodes, panel, _GAP * font)

    for index, each in enumerate(keys):
        top = _HEADER * font + index * (panel + _CAPTION * font)
        for ribbon in ribbons[ribbons["key"] == each].sort_values("width", ascending=False).itertuples():
            right = x[ribbon.level + 1]
            ax.add_patch(_ribbon(ribbon, x[ribbon.level] + _BAR * font, right, top))
            if nodes.loc[(ribbon.level + 1, ribbon.target), "repeat"]:  # It has no bar, so the ribbon runs on.
                ax.add_patch(
                    Rectangle((right, top + ribbon.end), _BAR * font, ribbon.width, snap=False, **_look(ribbon))
                )
        if index:
            ax.axhline(top - _GAP * font / 2, color=NEUTRAL, linewidth=0.5)
        own = nodes.assign(middle=top + nodes["middle"], size=sizes[each], score=scores[each], label=labels[each])
        _nodes(ax, own, x, font)
        caption = literal(f"{each}: " if len(keys) > 1 else "") + contribution(params[each], " ", branch)
        caption_size = max(_MIN_FONT_SIZE, min(font, width / length(caption)))
        ax.text(width / 2, top + panel + font, caption, fontsize=caption_size, ha="center", va="center")
    for left, title in zip(x, ["Features", *(f"Level {level}" for level in range(1, last)), "Outcome"], strict=True):
        ax.text(left, font / 2, title, fontsize=1.1 * font, fontweight="bold", va="top")
    _legend(ax, {each["target"] for each in params.values()}, font, any_cut=ribbons["cut"].any())
    ax.add_artist(TextShrinker(ax))
    return ax


def _labels(nodes: pd.DataFrame, scores: pd.DataFrame, params: dict[str, dict], room: np.ndarray) -> pd.DataFrame:
    """Write each node's name and score for each key. `room` is each column's width in font sizes."""
    levels = nodes.index.get_level_values("level")
    names = nodes["name"].copy()
    # The pathways' columns are equally wide, and are shortened together so that no two of them look alike.
    for part, width in [(levels == 0, room[0]), ((levels > 0) & (levels < levels.max()), room[1])]:
        names[part] = fitted(names[part], width, _MAX_LINES)
    outcomes = fitted([each["target"] for each in params.values()], room[-1], _MAX_LINES)

    def label(name: str, score: float, width: float) -> str:
        number = f"({score:+z.{3 if abs(score) < 0.1 else 2}f})".replace("-", "\N{MINUS SIGN}")
        return name + (" " if length(name.rpartition("\n")[2] + " " + number) <= width else "\n") + number

    labels = {
        key: list(map(label, [outcome, *names.iloc[1:]], scores[key], room[levels]))
        for key, outcome in zip(params, outcomes, strict=True)
    }
    return pd.DataFrame(labels, nodes.index).mask(nodes["repeat"], "", axis=0)


def _nodes(ax: Axes, nodes: pd.DataFrame, x: np.ndarray, font: float) -> None:
    for (level, node), row in nodes[~nodes["repeat"]].iterrows():
        corner = (x[level], row["middle"] - row["size"] / 2)
        color = NEUTRAL if node in GATHERED else _color(row["score"])
        ax.add_patch(Rectangle(corner, _BAR * font, row["size"], color=color, linewidth=0.4))
        ax.text(
            x[level] + (_BAR + 0.3) * font,
            row["middle"],
            row["label"],
            fontsize=font,
            va="center",
            linespacing=1.05,
            fontweight="bold" if node == OUTCOME else "normal",
            fontstyle="italic" if node in GATHERED else "normal",
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.6, "pad": 0.5},
        )


def _color(value: float) -> str:
    return TOWARDS if value >= 0 else AGAINST


def _ribbon(ribbon: pd.Series, left: float, right: float, header: float) -> PathPatch:
    middle, start, end, width = (left + right) / 2, header + ribbon.start, header + ribbon.end, ribbon.width
    upper = [(left, start), (middle, start), (middle, end), (right, end)]
    lower = [(x, y + width) for x, y in reversed(upper)]
    curve = [Path.CURVE4] * 3
    path = Path([*upper, *lower, upper[0]], [Path.MOVETO, *curve, Path.LINETO, *curve, Path.CLOSEPOLY])
    return PathPatch(path, **_look(ribbon))


def _look(ribbon: pd.Series) -> dict:
    color = _color(ribbon.flow)
    if ribbon.cut:
        # Mixed with white, since a hatch in a PDF may lose its transparency.
        pale = tuple(0.75 + 0.25 * channel for channel in to_rgb(color))
        return {"facecolor": "none", "edgecolor": pale, "hatch": "////", "linewidth": 0}
    named = ribbon.source not in GATHERED and ribbon.target not in GATHERED
    return {"facecolor": color, "alpha": _NAMED if named else _PALE, "linewidth": 0}


def _legend(ax: Axes, targets: set[str], font: float, *, any_cut: bool) -> None:
    target = fitted(targets, 18, 1)[0] if len(targets) == 1 else "the outcome"
    handles = [
        Patch(color=TOWARDS, alpha=_NAMED, linewidth=0, label=f"Towards {target}"),
        Patch(color=AGAINST, alpha=_NAMED, linewidth=0, label="Against"),
    ]
    if any_cut:
        handles.append(Patch(facecolor="none", edgecolor=NEUTRAL, hatch="////", linewidth=0, label="Not to scale"))
    ax.legend(
        handles=handles,
        loc="lower center",
        ncols=len(handles),
        frameon=False,
        borderaxespad=0,
        borderpad=0,
        fontsize=font,
    )
