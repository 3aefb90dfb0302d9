import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch, PathPatch, Rectangle
from matplotlib.path import Path

from scbinn import _slots, get
from scbinn._data import Data

from ._sankey_layout import GATHERED, node_table, place
from ._style import AGAINST, NEUTRAL, TOWARDS, contribution, wrapped

_FONT_SIZE = 9.0
_BAR = 7.0
_LINE = 1.2  # in font sizes
_CHARACTER = 0.6  # in font sizes
_MAX_LINES = 3


def sankey(
    data: Data, *, n_top: int = 10, branch: str | None = None, key: str = _slots.RESULTS, ax: Axes | None = None
) -> Axes:
    """Draw how evidence flows from features through pathways to the outcome.

    Widths are the sizes of the flows in `get.flows(data, n_top=n_top)`, and colour is their sign. Each name is
    followed by its score. A flow that passes no named node is narrowed and hatched if it would dwarf the others.

    Parameters
    ----------
    data, branch, key
        As in `get.flows`.
    n_top
        The most named nodes in a column.
    ax
        Where to draw. By default in a new figure of a fitting size.
    """
    flows = get.flows(data, n_top=n_top, branch=branch, key=key)
    nodes = node_table(flows)
    n_rows, last = nodes.groupby("level").size().max(), flows["level"].max() + 1
    if ax is None:
        ax = plt.figure(figsize=(1.6 + 2.9 * last, max(3.5, 1.2 + 0.56 * n_rows))).add_axes((0.01, 0.01, 0.98, 0.98))
    width, height = (pixels * 72 / ax.figure.dpi for pixels in ax.bbox.size)
    ax.set(xlim=(0, width), ylim=(height, 0))
    ax.set_axis_off()

    font = min(_FONT_SIZE, width / (20 * last + 10), height / (4.5 * n_rows + 8))
    header, footer, outcome_room = 3 * font, 3.5 * font, 11 * font
    # Gene names are short, so the first gap is narrower.
    x = np.concatenate([[0], np.arange(last) + 0.7]) * (width - outcome_room - _BAR) / (last - 0.3)
    room = np.diff(x, append=width) - _BAR - font
    nodes["label"] = [
        wrapped(
            f"{name} ({score:+.{3 if abs(score) < 0.1 else 2}f})", int(room[level] / (_CHARACTER * font)), _MAX_LINES
        )
        for (level, _), name, score in zip(nodes.index, nodes["name"], nodes["score"], strict=True)
    ]
    nodes["label_height"] = (nodes["label"].str.count("\n") + 1) * _LINE * font
    ribbons, nodes = place(flows, nodes, height - header - footer)

    for ribbon in ribbons.sort_values("width", ascending=False).itertuples():
        ax.add_patch(_ribbon(ribbon, x[ribbon.level] + _BAR, x[ribbon.level + 1], header))
    for (level, node), row in nodes.iterrows():
        color = NEUTRAL if node in GATHERED else _color(row["score"])
        ax.add_patch(Rectangle((x[level], header + row["top"]), _BAR, row["size"], color=color, linewidth=0.4))
        ax.text(
            x[level] + _BAR + font / 3,
            header + row["top"] + row["size"] / 2,
            row["label"],
            fontsize=font,
            va="center",
            linespacing=1.05,
            fontweight="bold" if level == last else "normal",
            fontstyle="italic" if node in GATHERED else "normal",
            bbox={"facecolor": "white", "edgecolor": "none", "alpha": 0.6, "pad": 0.5},
        )
    for left, title in zip(x, ["Features", *(f"Level {level}" for level in range(1, last)), "Outcome"], strict=True):
        ax.text(left, font / 2, title, fontsize=font + 1, fontweight="bold", va="top")
    _legend(ax, _slots.read_attribution(data, key)["params"], font, any_cut=ribbons["cut"].any())
    return ax


def _color(value: float) -> str:
    return TOWARDS if value >= 0 else AGAINST


def _ribbon(ribbon: pd.Series, left: float, right: float, header: float) -> PathPatch:
    middle, start, end, width = (left + right) / 2, header + ribbon.start, header + ribbon.end, ribbon.width
    upper = [(left, start), (middle, start), (middle, end), (right, end)]
    lower = [(x, y + width) for x, y in reversed(upper)]
    curve = [Path.CURVE4] * 3
    path = Path([*upper, *lower, upper[0]], [Path.MOVETO, *curve, Path.LINETO, *curve, Path.CLOSEPOLY])
    if ribbon.cut:
        return PathPatch(path, facecolor="none", edgecolor=(_color(ribbon.flow), 0.2), hatch="////", linewidth=0)
    named = ribbon.source not in GATHERED and ribbon.target not in GATHERED
    return PathPatch(path, facecolor=_color(ribbon.flow), alpha=0.5 if named else 0.13, linewidth=0)


def _legend(ax: Axes, params: dict, font: float, *, any_cut: bool) -> None:
    target = wrapped(params["target"], 30, 1)
    handles = [
        Patch(color=TOWARDS, alpha=0.5, linewidth=0, label=f"Towards {target}"),
        Patch(color=AGAINST, alpha=0.5, linewidth=0, label="Against"),
    ]
    if any_cut:
        handles.append(Patch(facecolor="none", edgecolor=NEUTRAL, hatch="////", linewidth=0, label="Not to scale"))
    ax.legend(
        handles=handles,
        title=contribution(params, " "),
        loc="lower center",
        ncols=len(handles),
        frameon=False,
        borderaxespad=0,
        borderpad=0,
        fontsize=font,
        title_fontsize=font,
    )
