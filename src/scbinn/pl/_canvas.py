"""Axes measured in points, for plots that are mostly text."""

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

_MARGIN = 4.0


def canvas(ax: Axes | None, width: float, height: float) -> tuple[Axes, float]:
    """Return blank Axes that hold so many points from the top left, and the factor for fonts that makes them fit."""
    width, height = width + 2 * _MARGIN, height + 2 * _MARGIN
    if ax is None:
        ax = plt.figure(figsize=(width / 72, height / 72)).add_axes((0, 0, 1, 1))
    ax.set(xlim=(-_MARGIN, width - _MARGIN), ylim=(height - _MARGIN, -_MARGIN), aspect="equal")
    ax.set_axis_off()
    ax.apply_aspect()
    return ax, ax.bbox.width * 72 / ax.figure.dpi / width


def text_width(text: str, size: float) -> float:
    """Measure a text's longest line in points, as if it were bold."""
    font = FontProperties(size=size, weight="bold")
    return max(text_to_path.get_text_width_height_descent(line, font, ismath=False)[0] for line in text.split("\n"))
