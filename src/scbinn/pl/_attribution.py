import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from scbinn import _slots, get
from scbinn._data import Data
from scbinn._messages import check_count

from ._style import AGAINST, NEUTRAL, TOWARDS, contribution, wrapped


def attribution(
    data: Data,
    *,
    level: int = 1,
    n_top: int = 15,
    branch: str | None = None,
    key: str = _slots.RESULTS,
    ax: Axes | None = None,
) -> Axes:
    """Draw a bar for each of the largest scores, of either sign, in `get.attributions`. Unannotated units are grey.

    Parameters
    ----------
    data, level, branch, key
        As in `get.attributions`.
    n_top
        The number of bars.
    ax
        Where to draw. By default in a new figure.
    """
    check_count("n_top", n_top)
    table = get.attributions(data, level=level, branch=branch, key=key)
    table = table[table["score"].abs().rank(method="first", ascending=False) <= n_top]
    params = _slots.read_attribution(data, key)["params"]
    if ax is None:
        _, ax = plt.subplots(figsize=(8 if level else 5.5, 1.2 + 0.33 * len(table)), layout="constrained")
    unannotated = table.index.str.startswith("unannotated:") & (level > 0)
    colors = np.where(unannotated, NEUTRAL, np.where(table["score"] > 0, TOWARDS, AGAINST))
    ax.barh(range(len(table)), table["score"], color=colors)
    names = table["name"] + " [" + table["n_features"].astype(str) + "]" if level else table["name"]
    row_height = ax.bbox.height * 72 / ax.figure.dpi / len(table)
    labels = [wrapped(name, 50, 2 if row_height > 16 else 1) for name in names]
    ax.set_yticks(range(len(table)), labels, fontsize=min(9, row_height * 0.9), linespacing=1)
    ax.set_ylabel(f"Level {level} [measured features]" if level else "Feature")
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel(contribution(params, "\n"))
    ax.set_title(wrapped(params["target"], 30, 2))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(visible=False)
    return ax
