from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.lines import Line2D

from scbinn import get
from scbinn._anndata.access import Data
from scbinn._base.cell_filter import cells_in_words, plain_cells
from scbinn._data import Setup

from ._figure import check_drawable, footnote, new_axes, open_frame
from ._fitting import fit, is_narrow
from ._labels import distinct
from ._style import PALETTE, wrapped

_MAX_POINTS = 5000
_MAX_CLASSES = 60
_MAX_STEPS = 12
_SLOT = 0.7  # the width that a class's points share


def activity(
    data: Data,
    term: str,
    *,
    x: str | None = None,
    hue: str | None = None,
    cells: Mapping[str, Any] | None = None,
    mask_key: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Draw a pathway's `get.activity` with a point for each replicate, and join the points of one donor.

    Classes stand side by side with the control first, and a bar marks each one's mean. Over a number, the means make a
    profile. The points are not adjusted for batches or covariates: `hue` can show those.

    Parameters
    ----------
    data
        Has been through `pp.pathway_masks` and a setup, which names the replicates.
    term
        An id or name, of any depth.
    x
        A column of `obs`. By default the setup's label.
    hue
        A second column, whose classes get a colour each.
    cells, mask_key
        As in `get.activity`. `cells={"cell_type": "B"}` draws a finding in one type.
    ax
        Where to draw. By default in a new figure.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate(n_donors=6, n_cells=14, n_genes=300, effect=2)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", sample_key="donor")
    >>> ax = sb.pl.activity(adata, "Interferon Signaling", hue="lineage")
    """
    x = x or Setup.read(data).labels_key
    if x is None:
        raise ValueError("The setup has no label. Name a column of .obs as x=.")
    if hue == x:
        raise ValueError(f"hue={hue!r} is on the x-axis already. Name another column, or leave it out.")
    rows = get.activity(data, term, per=[x] if hue is None else [x, hue], cells=cells, mask_key=mask_key)
    check_drawable(rows.n_obs, "points", "Name the donors as group_key in the setup.", maximum=_MAX_POINTS)
    hues = pd.Categorical([""] * rows.n_obs if hue is None else rows.obs.iloc[:, 2]).remove_unused_categories()
    check_drawable(len(hues.categories), f"classes of {hue!r}", "Use coarser classes.", maximum=len(PALETTE))
    points = pd.DataFrame({"x": rows.obs.iloc[:, 1], "y": rows.X[:, 0], "hue": hues.codes})
    points["replicate"] = rows.obs["replicate"]

    if pd.api.types.is_numeric_dtype(points["x"]) and points["x"].nunique() > 2:
        ax = ax or new_axes(4.6, 3.4)
        _profile(ax, points)
    else:
        classes = pd.Categorical(points["x"]).remove_unused_categories()
        check_drawable(len(classes.categories), f"classes of {x!r}", "Pick some with cells=.", maximum=_MAX_CLASSES)
        width = np.clip(1.6 + 0.45 * len(classes.categories) * len(hues.categories), 3.3, 7)
        ax = ax or new_axes(max(width, 1.2 + 0.16 * len(classes.categories)), 3.6)
        _side_by_side(ax, points.assign(x=classes.codes), list(map(str, classes.categories)))

    title = wrapped(rows.var["name"].iloc[0], 32, 2)
    if cells:
        title += "\n" + wrapped(cells_in_words(plain_cells(cells)), 32, 1)
    ax.set_title(title, fontsize=10)
    ax.set(xlabel=wrapped(x, 40, 1), ylabel="Activity (log scale)")
    footnote(ax, f"{points['replicate'].nunique():,} replicates", below=ax.xaxis.label)
    if hue is not None:
        labels = distinct(map(str, hues.categories), 14 if is_narrow(ax) else 22, 1)
        handles = [Line2D([], [], marker="o", linestyle="", color=color) for color in PALETTE[: len(labels)]]
        style: dict[str, Any] = {"frameon": False, "fontsize": 8, "title_fontsize": 8, "handletextpad": 0}
        ax.legend(handles, labels, title=wrapped(hue, 14, 1), loc="center left", bbox_to_anchor=(1, 0.5), **style)
    open_frame(ax)
    return fit(ax)


def _side_by_side(ax: Axes, points: pd.DataFrame, names: list[str]) -> None:
    n_hues = points["hue"].max() + 1
    width = _SLOT / n_hues
    points = points.assign(centre=points["x"] + width * (points["hue"] - (n_hues - 1) / 2))
    # A replicate keeps its place in every class, so that its line shows its change alone.
    spread = points["replicate"].cat.codes * (np.sqrt(5) - 1) / 2 % 1 - 0.5
    _points(ax, points.assign(x=points["centre"] + width / 2 * spread), are_joined=len(names) <= _MAX_STEPS)
    means = points.groupby("centre")["y"].mean()
    ax.hlines(means, means.index - 0.45 * width, means.index + 0.45 * width, color="black", linewidth=1.5, gid="means")
    labels = distinct(names, 20, 1)
    is_crowded = len(labels) * max(map(len, labels)) > (16 if is_narrow(ax) else 40)
    style: dict[str, Any] = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
    ax.set_xticks(range(len(labels)), labels, fontsize=9 if len(labels) <= _MAX_STEPS else 7, **style)
    ax.set_xlim(-0.6, len(labels) - 0.4)


def _profile(ax: Axes, points: pd.DataFrame) -> None:
    _points(ax, points, are_joined=True)
    steps = points["x"]
    if steps.nunique() > _MAX_STEPS:
        steps = pd.qcut(steps, min(_MAX_STEPS, len(steps) // 3), labels=False, duplicates="drop")
    for hue, own in points.groupby("hue"):
        means = own.groupby(steps)[["x", "y"]].mean()
        ax.plot(
            means["x"], means["y"], color=PALETTE[hue] if points["hue"].any() else "black", linewidth=2, gid="means"
        )


def _points(ax: Axes, points: pd.DataFrame, *, are_joined: bool) -> None:
    colors = np.array(PALETTE)[points["hue"]]
    ax.scatter(points["x"], points["y"], 18 if len(points) < 100 else 7, colors, linewidth=0, alpha=0.8, gid="points")
    paths = [own for _, own in points.sort_values("x").groupby(["replicate", "hue"], observed=True) if len(own) > 1]
    if are_joined and paths:
        segments = [own[["x", "y"]].to_numpy() for own in paths]
        colors = [PALETTE[own["hue"].iloc[0]] for own in paths]
        ax.add_collection(LineCollection(segments, colors=colors, linewidths=0.7, alpha=0.4, gid="pairs"))
