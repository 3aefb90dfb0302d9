"""A heatmap of classes by classes, with a number in each square."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from scbinn._anndata.labels import Label

from ._canvas import text_width
from ._figure import color_key, new_axes, no_frame, size_in_points
from ._fitting import is_narrow
from ._labels import distinct

MAX_CLASSES = 100


def class_grid(
    shares: np.ndarray,
    texts: np.ndarray,
    classes: Sequence[Label],
    key: str,
    ax: Axes | None,
    *,
    margins: Sequence[str] = (),
) -> Axes:
    """Colour each square by its share, and grey where that is NaN. `margins` name any last column and row."""
    n = len(shares)
    labels = distinct(map(str, classes), 14 if is_narrow(ax) else 32, 2)
    longest = max(text_width(label, 9) for label in [*labels, *margins])
    n_characters = max(4, *map(len, texts.flat))
    if ax is None:
        side = max(2.6, 0.09 * n_characters * n) + longest / 80
        ax = new_axes(side + 1.5, side + 0.9, layout="compressed")
    cell = min(size_in_points(ax)) / n * (0.7 if is_narrow(ax) else 1)  # Names and the colour bar take the rest.
    image = ax.imshow(shares, cmap=plt.get_cmap("Blues").with_extremes(bad="#e5e5e5"), vmin=0, vmax=1)
    size = min(9, cell / (0.825 * n_characters))
    for (row, column), text in np.ndenumerate(texts):
        color = "white" if shares[row, column] > 0.6 else "black"
        ax.text(column, row, text, color=color, fontsize=size, ha="center", va="center")
    style: dict = {"fontsize": min(9, cell / 2.6), "linespacing": 1}
    ax.set_xticks(range(n), [*labels, *margins[:1]], rotation=90 if longest > 0.8 * cell else 0, **style)
    ax.set_yticks(range(n), [*labels, *margins[1:]], **style)
    color_key(ax, image, key)
    no_frame(ax)
    return ax
