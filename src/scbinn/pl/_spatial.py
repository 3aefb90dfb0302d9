import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import EllipseCollection
from matplotlib.patches import Patch
from scipy.spatial import KDTree

from scbinn._anndata import slots
from scbinn._anndata.access import Data, check_data
from scbinn.get._activity import MARK
from scbinn.get._per_cell import Part

from ._figure import color_key, footnote, new_axes
from ._fitting import fit, is_narrow, room
from ._labels import distinct
from ._sections import coordinates, sections
from ._spot_colors import of_activity, of_column, of_pathway
from ._style import wrapped

_PITCH = 1.18  # From one section to the next, in units of the largest.
_MAX_VECTOR = 20_000


def spatial(
    data: Data,
    pathway: str | None = None,
    *,
    color: str | None = None,
    activity: bool | None = None,
    library_key: str | None = None,
    library_id: str | Sequence[str] | None = None,
    level: int = 1,
    part: Part = None,
    spatial_key: str = "spatial",
    vmax: float | None = None,
    key: str = slots.RESULTS,
    ax: Axes | None = None,
) -> Axes:
    """Draw a pathway, or labels or predictions, on the tissue. y is downwards, as in an image.

    Parameters
    ----------
    data, level, part, key
        As in `get.cell_scores`.
    pathway
        An id or name, of any depth. With `level=0`, a feature.
    activity
        Whether to draw the pathway's `get.activity`, or else its `get.cell_scores`: what it adds to a prediction. By
        default the first, unless the data has attributions. The data may also be what `get.activity` returned.
    color
        In place of a pathway: a column of `obs`, such as the labels or the "binn_prediction" of `tl.predict`, or
        "p(class)" for the probability that it gave a class. Cells without a value are pale grey.
    library_key
        The column of `obs` that names the sections, which are drawn side by side. Without it, data whose sections seem
        to lie on top of each other is refused.
    library_id
        The sections to draw. By default all.
    spatial_key
        The coordinates in `obsm`.
    vmax
        Colours run from `-vmax` to `vmax`. By default the 99th percentile of the scores' sizes over all sections.
        For a column of numbers it is the upper end, by default their largest.
    ax
        Where to draw. By default in a new figure.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> model = sb.tl.train(adata, max_epochs=30)
    >>> sb.tl.attribute(adata, model, target="case")
    >>> ax = sb.pl.spatial(adata, "Interferon Signaling", library_key="donor")
    >>> ax = sb.pl.spatial(adata, color="label", library_key="donor")
    >>> sb.tl.predict(adata, model)
    >>> ax = sb.pl.spatial(adata, color="p(case)", library_key="donor")
    """
    if (pathway is None) == (color is None):
        raise TypeError("Name either a pathway, or as color= a column of .obs or a probability such as 'p(tumor)'.")
    if vmax is not None and not vmax > 0:
        raise ValueError(f"vmax={vmax!r} must be above 0.")
    check_data(data)
    if MARK in data.uns and color in data.var_names:
        pathway = color
    if activity is None:
        activity = key == slots.RESULTS and f"{key}_attribution" not in data.uns and level == 1 and part is None
    if pathway is not None and activity:
        colors = of_activity(data, pathway, vmax)
    elif pathway is not None:
        colors = of_pathway(data, pathway, level, part, key, vmax)
    else:
        colors = of_column(data, str(color), key, vmax)
    xy = coordinates(data, spatial_key)
    cells = sections(data, xy, library_key, library_id)

    ax, spots = _draw_sections(xy, cells, ax, side_by_side=library_key is not None)
    spots.set(array=colors.values[np.concatenate(list(cells.values()))], cmap=colors.cmap, norm=colors.norm)
    ax.set_title(wrapped(colors.title, 45, 2))
    if colors.note:
        footnote(ax, colors.note, below=ax.patch)
    if colors.legend:
        handles = [Patch(color=color, linewidth=0) for color in colors.legend.values()]
        labels = distinct(colors.legend, 14 if is_narrow(ax) else 22, 2)
        style: dict[str, Any] = {"frameon": False, "fontsize": 8, "handlelength": 1, "borderaxespad": 0}
        ax.legend(handles, labels, loc="center left", bbox_to_anchor=(1.02, 0.5), **style)
    else:
        color_key(ax, spots, colors.label, extend=colors.is_clipped)
    return fit(ax)


def _draw_sections(
    xy: np.ndarray, cells: dict[str, np.ndarray], ax: Axes | None, *, side_by_side: bool
) -> tuple[Axes, EllipseCollection]:
    """Add a spot for each cell, section after section and still without a colour."""
    n_columns = math.ceil(math.sqrt(len(cells)))
    n_rows = math.ceil(len(cells) / n_columns)
    extent = np.max([np.ptp(xy[rows], axis=0) for rows in cells.values()], axis=0)
    extent = np.maximum(extent, extent.max() / 4 or 1.0)
    if ax is None:
        tile = extent / extent.max() * np.clip(5.2 / n_columns, 1, 4.5)
        ax = new_axes(max(4.7, 1.8 + n_columns * tile[0]), 1 + n_rows * tile[1], layout="none")
        ax.set_position((0.02, 0.02, 0.96, 0.96))
    spacing = np.median([_spacing(xy[rows], extent.max()) for rows in cells.values()])
    pitch = _PITCH * (extent + spacing)
    titles = distinct(cells, int(np.clip(room(ax) / 8 / n_columns, 8, 22)), 1)
    placed = []
    for index, (title, rows) in enumerate(zip(titles, cells.values(), strict=True)):
        points = xy[rows]
        if side_by_side:
            centre = pitch * divmod(index, n_columns)[::-1]
            points = points - (points.min(axis=0) + points.max(axis=0)) / 2 + centre
            ax.text(centre[0], centre[1] - (extent[1] + spacing) / 2, title, ha="center", va="bottom", fontsize=9)
        placed.append(points)

    points = np.concatenate(placed)
    # Sized in the tissue's units, so that spots keep touching however the figure is laid out.
    spots = EllipseCollection(
        spacing, spacing, 0, units="xy", offsets=points, offset_transform=ax.transData, linewidth=0
    )
    spots.set_rasterized(len(points) > _MAX_VECTOR)
    ax.add_collection(spots, autolim=False)
    low = points.min(axis=0) - spacing
    high = points.max(axis=0) + spacing
    top = -pitch[1] * 0.6 if side_by_side else low[1]
    ax.set(xlim=(low[0], high[0]), ylim=(high[1], top), aspect="equal")
    ax.set_axis_off()
    return ax, spots


def _spacing(xy: np.ndarray, extent: float) -> float:
    """Find a spot's diameter: the usual distance between cells, but not too small to see."""
    xy = pd.DataFrame(xy).drop_duplicates().to_numpy()
    distances = KDTree(xy).query(xy[:: max(1, len(xy) // 2000)], k=3)[0][:, -1]
    return float(np.clip(np.median(distances), extent / 400, extent / 15))
