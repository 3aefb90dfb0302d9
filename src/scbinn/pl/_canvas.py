"""Axes measured in points, for plots that are mostly text."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

_MARGIN = 4.0


class PaperFigure(Figure):
    """Saves text as text. By default matplotlib writes outlines into SVG, and Type 3 fonts into PDF."""

    def savefig(self, fname: Any, **options: Any) -> None:
        """Save with TrueType fonts, and leave the user's settings as they are."""
        # PdfPages embeds its fonts when it closes, under the user's settings, and its pages must match them.
        with plt.rc_context({} if isinstance(fname, PdfPages) else {"pdf.fonttype": 42, "svg.fonttype": "none"}):
            super().savefig(fname, **options)


class TextShrinker(Artist):
    """Draws nothing, but shrinks the Axes' present texts if a layout or a resize later takes room from them."""

    def __init__(self, ax: Axes) -> None:
        super().__init__()
        self._ax, self._inches = ax, ax.bbox.transformed(ax.figure.dpi_scale_trans.inverted()).size
        self._fonts = {text: text.get_fontproperties().get_size_in_points() for text in ax.texts}
        self.set(zorder=0, in_layout=False)

    def draw(self, renderer: RendererBase) -> None:
        """Set the sizes, before the texts are drawn."""
        inches = self._ax.bbox.transformed(self._ax.figure.dpi_scale_trans.inverted()).size
        factor = min(1, inches[0] / self._inches[0], inches[1] / self._inches[1])
        for text, size in self._fonts.items():
            text.set_fontsize(max(1, factor * size))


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
