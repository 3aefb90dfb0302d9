from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch

from scbinn import get

from ._canvas import canvas, text_width
from ._fitting import is_narrow
from ._labels import distinct
from ._style import AGAINST, NEUTRAL, TOWARDS, wrapped

if TYPE_CHECKING:
    from scbinn.model import BINN

# In points. A row has a branch's name, its description, and its boxes.
_FONT_SIZE, _LINE, _BOX, _ARROW, _BETWEEN = 7.5, 10.0, 26.0, 10.0, 11.0
_DATA, _MASKED, _DENSE = (NEUTRAL, 0.15), (AGAINST, 0.2), (TOWARDS, 0.15)


def branches(model: "BINN", *, ax: Axes | None = None) -> Axes:
    """Draw the branches in `get.branches`, and what joins them. Masked levels are blue, and the layers after them red.

    The boxes are the network, and a branch's caption says if a linear path runs beside it. Of a linear model, only that
    path is drawn.

    Parameters
    ----------
    model
        A `model.BINN`, trained or not.
    ax
        Where to draw. By default in a new figure of a fitting size. In a narrow panel the levels share one box.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> ax = sb.pl.branches(sb.model.BINN(adata))
    """
    table = get.branches(model)
    is_linear = model.module.network is None
    stages = _linear_stages(table) if is_linear else _stages(table, in_brief=is_narrow(ax))
    widths = stages.map(_box_width, na_action="ignore").max()
    lefts = (widths + _ARROW).cumsum() - widths - _ARROW
    ending, n_characters = _ending(model), max(40, int((widths + _ARROW).sum() / (0.62 * _FONT_SIZE)))
    names = distinct(table.index, int(0.8 * n_characters), 1)
    captions = [_caption(branch, n_characters, is_linear=is_linear) for _, branch in table.iterrows()]
    above = _LINE * (2 + max(caption.count("\n") for caption in captions)) + 4
    step = above + _BOX + _BETWEEN
    joint = max((widths + _ARROW).sum(), *(text_width(text, _FONT_SIZE + 0.5) for text in names + captions))
    output = joint + _box_width(ending[0]) + _ARROW
    # The last two boxes are centred on the branches' boxes, and may reach below a lone one.
    span, tall = step * (len(table) - 1) + _BOX, _LINE * (1 + max(text.count("\n") for text in ending)) + 6
    middle = max(above + span / 2, tall / 2)
    ax, scale = canvas(ax, output + _box_width(ending[1]), middle + max(span, tall) / 2)

    pen = _Pen(ax, scale)
    for row, (_, texts) in enumerate(stages.iterrows()):
        y, present = middle + (row - (len(table) - 1) / 2) * step, texts.dropna()
        pen.text(0, y - _BOX / 2 - above, names[row], va="top", fontweight="bold", size=_FONT_SIZE + 0.5)
        pen.text(0, y - _BOX / 2 - above + _LINE + 1, captions[row], va="top")
        for (stage, text), following in zip(present.items(), [*lefts[present.index[1:]], joint], strict=True):
            color = _DATA if stage == "features" else _MASKED if isinstance(stage, int) else _DENSE
            pen.box(lefts[stage], y, widths[stage], _BOX, text, color)
            pen.arrow(lefts[stage] + widths[stage], following, y)
    pen.box(joint, middle, _box_width(ending[0]), max(span, tall), ending[0], _DENSE)
    pen.arrow(output - _ARROW, output, middle)
    pen.box(output, middle, _box_width(ending[1]), tall, ending[1], _DATA)
    return ax


def _linear_stages(table: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"features": table["n_features"].map("Features\n{:,}".format), 0: "Linear path\nover pathways"})


def _stages(table: pd.DataFrame, *, in_brief: bool) -> pd.DataFrame:
    """Return the text of each branch's boxes, with a column for each stage that any branch has."""
    stages: dict[str | int, Any] = {"features": table["n_features"].map("Features\n{:,}".format)}
    if in_brief:
        stages[0] = table["widths"].map(lambda widths: f"Levels: {len(widths)}\nUnits: {sum(widths):,}")
    else:
        for level, widths in pd.DataFrame(table["widths"].map(enumerate).map(dict).tolist(), table.index).items():
            stages[level] = widths.map(f"Level {level + 1}\n{{:,.0f}}".format, na_action="ignore")
        stages["embedding"] = table["n_embedding"].map("Embedding\n{:,}".format, na_action="ignore")
    stages["pooling"] = table["pool"].map("Pooling\n{}".format, na_action="ignore")
    return pd.DataFrame(stages).dropna(axis=1, how="all")


def _caption(branch: pd.Series, n_characters: int, *, is_linear: bool) -> str:
    mask = f"{branch['mask_key']} mask" + ("" if branch["mask"] == "prior" else f" ({branch['mask']})")
    scales = [f"means over {', '.join(map(str, branch['hops']))} hops"] if branch["hops"] else []
    operator = next(iter(scales), "no graph")
    if pd.notna(branch["conv"]):
        operator = branch["conv"].upper() if branch["conv"].islower() else branch["conv"]
    heads = f", {branch['n_heads']} heads" if branch["n_heads"] > 1 else ""
    parts = [branch["cells"], f"{mask} · {operator}{heads}"]
    if is_linear:
        parts = [branch["cells"], mask, *scales, "a linear model"]
    elif branch["linear_path"]:
        parts.append(
            "linear path beside it" + ("" if pd.isna(branch["conv"]) else "".join(f", {each}" for each in scales))
        )
    lines = [" · ".join(parts)] if len(" · ".join(parts)) <= n_characters else parts
    return "\n".join(wrapped(line, n_characters, 2) for line in lines)


def _ending(model: "BINN") -> tuple[str, str]:
    """Return the text of the fusion MLP or the lone head, and that of the output."""
    network = model.module.network
    setup = model.registry["setup_args"]
    if network is None:
        joint = "Weighted\nsum"
    elif network.scales is not None:
        joint = f"{len(network.scales.centre)} cell states\nat {len(network.scales.weight)} scales\n+ MLP"
    elif network.fusion is not None:
        joint = f"Fusion MLP\n{network.fusion.hidden.out_features:,} hidden"
    else:
        bend: Any = getattr(network.heads[0], "bend", None)
        joint = "Linear head" if bend is None else f"Linear head\n+ MLP\n{bend[0].out_features} hidden"
    lines = [
        wrapped(setup["labels_key"], 16, 2),
        {"regression": "a value", "survival": "a risk"}.get(str(model.task), f"{len(model.classes)} classes"),
        wrapped(f"per {setup['sample_key'] or 'row'}", 16, 2),
    ]
    return joint, "\n".join(lines)


def _box_width(text: str) -> float:
    return text_width(text, _FONT_SIZE) + 3


@dataclass(frozen=True)
class _Pen:
    """Draws on a canvas, at its scale."""

    ax: Axes
    scale: float

    def text(self, x: float, y: float, text: str, size: float = _FONT_SIZE, **style: Any) -> None:
        self.ax.text(x, y, text, fontsize=size * self.scale, **style)

    def box(self, left: float, y: float, width: float, height: float, text: str, color: tuple[str, float]) -> None:
        style: dict[str, Any] = {"facecolor": color, "edgecolor": color[0], "linewidth": 0.7 * self.scale}
        self.ax.add_patch(FancyBboxPatch((left, y - height / 2), width, height, "round,pad=0,rounding_size=3", **style))
        self.text(left + width / 2, y, text, ha="center", va="center")

    def arrow(self, start: float, end: float, y: float) -> None:
        style: dict[str, Any] = {"mutation_scale": 6 * self.scale, "linewidth": 0.7 * self.scale, "color": "#444444"}
        self.ax.add_patch(FancyArrowPatch((start, y), (end, y), arrowstyle="-|>", shrinkA=0, shrinkB=0, **style))
