"""Everything that a Sankey diagram shows, ready for matplotlib or plotly to draw."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scbinn import get
from scbinn._anndata.access import Data
from scbinn._base.arguments import check_count, listed
from scbinn.get._findings import one_groups_findings
from scbinn.get._gene_sets import gene_set
from scbinn.get._stored import read_attribution, read_branches, summed

from ._figure import check_drawable
from ._fitting import NARROW
from ._labels import fitted, length
from ._sankey_layout import GATHERED, OUTCOME, node_scores, node_table, place
from ._style import (
    AGAINST,
    DIRECTION_MARKS,
    NEUTRAL,
    TOWARDS,
    arrow,
    contribution,
    literal,
    provenance,
    signed,
    wrapped,
)

NAMED, _PALE = 0.5, 0.13
_FONT_SIZE, _MIN_FONT_SIZE = 9.0, 1.0
_PAGE_WIDTH = 500.0  # With its margins, 180 mm.
_LEAST_LEGIBLE = 7.0
_MAX_LINES = 3
_NARROW_NODE_HEIGHT = 45  # points for each named node, with its share of the captions
_MIN_VISIBLE = 0.2  # A ribbon's width, in points.
# In font sizes.
_BAR, _LINE, _GAP, _HEADER, _AROUND_CAPTION, _FOOTER, _OUTCOME_ROOM, _ARROW = 0.8, 1.3, 0.6, 2.5, 1.2, 2.0, 10.0, 1.2


@dataclass(frozen=True)
class Diagram:
    """In points from the top left. Labels, `texts` and `towards` are `literal`; names are as the user gave them."""

    width: float
    height: float
    font: float
    bar: float
    # A row per key and drawn node: key, level, id, name, score, left, middle, size, color, label.
    nodes: pd.DataFrame
    # The flows in drawing order, with left, right, start, end, width, color, alpha and cut. One that `runs_on` ends
    # in a term that is only passed on, and takes the place of its bar.
    ribbons: pd.DataFrame
    # The labels, captions and titles: x, y (their middle), text, size, align, bold, italic, and a label's `node`.
    texts: pd.DataFrame
    dividers: list[float]
    towards: str

    @property
    def legend(self) -> dict[str, str]:
        """The meaning of each colour that can be seen."""
        seen = {*self.nodes["color"], *self.ribbons.loc[self.ribbons["width"] >= _MIN_VISIBLE, "color"]}
        return {label: color for label, color in [(self.towards, TOWARDS), ("Against", AGAINST)] if color in seen}


def diagram(
    data: Data,
    *,
    pathway: str | None,
    findings: pd.DataFrame | None,
    n_top: int,
    branch: str | None,
    key: str | Sequence[str],
    size: tuple[float, float] | None = None,
) -> Diagram:
    """Lay out `get.flows` in `size`, by default one that fits, with a panel for each key."""
    keys = listed(key)
    is_narrow = size is not None and size[0] < NARROW
    if size is not None and is_narrow:
        check_count("n_top", n_top)
        n_top = min(n_top, max(1, int(size[1] / len(keys) / _NARROW_NODE_HEIGHT)))
    flows = get.flows(data, pathway=pathway, findings=findings, n_top=n_top, branch=branch, key=keys)
    if is_narrow and pathway is None:
        flows = _first_level(flows)
    n_named = flows.loc[~flows["source"].isin(GATHERED)].groupby("level")["source"].nunique().max()
    check_drawable(n_named, "nodes in a column", "Lower n_top.")
    params = {each: read_attribution(data, each)["params"] for each in keys}
    targets = {each: params[each]["target"] for each in keys}
    last = flows["level"].max() + 1
    flows.loc[flows["level"] == last - 1, "target"] = OUTCOME
    nodes = node_table(flows)
    scores = pd.DataFrame({each: node_scores(flows[flows["key"] == each], nodes) for each in keys})
    marks = _marks(data, nodes, findings, branch, keys)
    captions = [_caption(params[key], key if len(keys) > 1 else None, branch, is_narrow) for key in keys]
    if pathway is not None and (genes := gene_set(data, pathway)) and genes.id not in set(flows["source"]):
        captions = [f"From the genes of {wrapped(genes.name, 30 if is_narrow else 90, 2)}\n{each}" for each in captions]
    caption_height = _LINE * (1 + max(caption.count("\n") for caption in captions))
    below_panel = caption_height + _AROUND_CAPTION
    width = max(_PAGE_WIDTH, _LEAST_LEGIBLE * _width_in_fonts(last))
    font = min(_FONT_SIZE, width / _width_in_fonts(last))
    height = len(keys) * font * max(27.5, 9.5 + 4.4 * nodes.groupby("level").size().max())
    if size is not None:
        width, height = size
        font = max(_MIN_FONT_SIZE, min(_FONT_SIZE, width / _width_in_fonts(last)))
    while True:
        # Gene names are short, so the first gap is narrower.
        x = np.concatenate([[0], np.arange(last) + 0.7]) * (width - (_OUTCOME_ROOM + _BAR) * font) / (last - 0.3)
        labels = _labels(nodes, marks, scores, targets, np.diff(x, append=width) / font - _BAR - 0.5)
        nodes["label_height"] = labels.map(lambda label: len(label.splitlines())).max(axis=1) * _LINE * font
        panel = (height - (_HEADER + _FOOTER) * font) / len(keys) - below_panel * font
        # Labels must leave the ribbons some height to vary in.
        needed = (nodes["label_height"] + _GAP * font).groupby("level").sum().max()
        if needed <= 0.9 * panel or font == _MIN_FONT_SIZE:
            break
        font = max(_MIN_FONT_SIZE, 0.93 * font)
    ribbons, nodes, sizes = place(flows, nodes, panel, _GAP * font)

    tops = pd.Series(_HEADER * font + np.arange(len(keys)) * (panel + below_panel * font), keys)
    panels = [
        nodes.assign(key=each, middle=top + nodes["middle"], size=sizes[each], score=scores[each], label=labels[each])
        for each, top in tops.items()
    ]
    drawn = _nodes(pd.concat(panels).reset_index(), targets, x)
    caption_middles = tops + panel + (0.4 + caption_height / 2) * font
    outcomes = set(targets.values())
    return Diagram(
        width=width,
        height=height,
        font=font,
        bar=_BAR * font,
        nodes=drawn,
        ribbons=_ribbons(ribbons, nodes.index[nodes["repeat"]], x, _BAR * font, tops),
        texts=_texts(drawn, pd.Series(captions, caption_middles), x, width, font, findings is not None),
        dividers=(tops.iloc[1:] - _GAP * font / 2).tolist(),
        towards="Towards " + (fitted(outcomes, 18, 1)[0] if len(outcomes) == 1 else "the outcome"),
    )


def _first_level(flows: pd.DataFrame) -> pd.DataFrame:
    """Lead what leaves each level-1 node straight to the outcome."""
    leaving = flows[flows["level"] == 1].groupby(["key", "source"], as_index=False, sort=False)
    summed_up = leaving.agg(dict.fromkeys(flows.columns.drop(["key", "source"]), "first") | {"flow": "sum"})
    return pd.concat([flows[flows["level"] == 0], summed_up], ignore_index=True)


def _width_in_fonts(n_columns: int) -> float:
    return 15.3 * n_columns + 10


def _marks(
    data: Data, nodes: pd.DataFrame, findings: pd.DataFrame | None, branch: str | None, keys: list[str]
) -> pd.DataFrame:
    """Return what follows each node's name under each key: an arrow and, for a finding, its `padj`."""
    by_key = {key: summed(*read_branches(data, key, branch))[0].set_index(["level", "id"])["shift"] for key in keys}
    marks = pd.DataFrame(by_key).reindex(nodes.index).map(arrow)
    if findings is not None:
        for term, row in one_groups_findings(findings).iterrows():
            if (1, term) in marks.index:
                marks.loc[(1, term), :] = f"{DIRECTION_MARKS[row['direction']]}\npadj {row['padj']:.2g}"
    return marks


def _caption(params: dict, key: str | None, branch: str | None, is_narrow: bool) -> str:
    separator = "\n" if is_narrow else " "
    prefix = "" if key is None else literal(f"{key}: ")
    return prefix + contribution(params, separator, branch) + "\n" + provenance(params, separator)


def _labels(
    nodes: pd.DataFrame, arrows: pd.DataFrame, scores: pd.DataFrame, targets: dict[str, str], room: np.ndarray
) -> pd.DataFrame:
    """Write each node's name and score for each key. `room` is each column's width in font sizes."""
    levels = nodes.index.get_level_values("level")
    names = nodes["name"].copy()
    # The pathways' columns are equally wide, and are shortened together so that no two of them look alike.
    for part, width in [(levels == 0, room[0] - _ARROW), ((levels > 0) & (levels < levels.max()), room[1] - _ARROW)]:
        names[part] = fitted(names[part], width, _MAX_LINES)
    outcomes = fitted(targets.values(), room[-1], _MAX_LINES)

    def label(name: str, mark: str, score: float, width: float) -> str:
        name, number = name + mark, f"({signed(score)})"
        return name + (" " if length(name.rpartition("\n")[2] + " " + number) <= width else "\n") + number

    labels = {
        key: list(map(label, [outcome, *names.iloc[1:]], arrows[key], scores[key], room[levels]))
        for key, outcome in zip(targets, outcomes, strict=True)
    }
    return pd.DataFrame(labels, nodes.index).mask(nodes["repeat"], "", axis=0)


def _nodes(nodes: pd.DataFrame, targets: dict[str, str], x: np.ndarray) -> pd.DataFrame:
    nodes = nodes[~nodes["repeat"]].reset_index(drop=True)
    return nodes.assign(
        name=nodes["name"].mask(nodes["id"] == OUTCOME, nodes["key"].map(targets)),
        left=x[nodes["level"]],
        color=np.where(nodes["id"].isin(GATHERED), NEUTRAL, _colors(nodes["score"])),
    )


def _ribbons(ribbons: pd.DataFrame, repeats: pd.Index, x: np.ndarray, bar: float, tops: pd.Series) -> pd.DataFrame:
    return ribbons.assign(
        left=x[ribbons["level"]] + bar,
        right=x[ribbons["level"] + 1],
        start=ribbons["start"] + ribbons["key"].map(tops),
        end=ribbons["end"] + ribbons["key"].map(tops),
        color=_colors(ribbons["flow"]),
        alpha=np.where(ribbons["source"].isin(GATHERED) | ribbons["target"].isin(GATHERED), _PALE, NAMED),
        runs_on=pd.MultiIndex.from_arrays([ribbons["level"] + 1, ribbons["target"]]).isin(repeats),
    ).sort_values("width", ascending=False)


def _texts(
    nodes: pd.DataFrame, captions: pd.Series, x: np.ndarray, width: float, font: float, of_findings: bool
) -> pd.DataFrame:
    rows = []
    for node in nodes.itertuples():
        style = {"bold": node.id == OUTCOME, "italic": node.id in GATHERED, "node": node.Index}
        rows.append({"x": node.left + (_BAR + 0.3) * font, "y": node.middle, "text": node.label} | style)
    for y, caption in captions.items():
        size = max(_MIN_FONT_SIZE, min(font, width / max(map(length, caption.splitlines()))))
        rows.append({"x": width / 2, "y": y, "text": caption, "size": size, "align": "center"})
    levels = ["Findings"] if of_findings else [f"Level {n}" for n in range(1, len(x) - 1)]
    for left, title in zip(x, ["Features", *levels, "Outcome"], strict=True):
        rows.append({"x": left, "y": font, "text": title, "size": 1.1 * font, "bold": True})
    plain = {"size": font, "align": "left", "bold": False, "italic": False, "node": None}
    return pd.DataFrame([plain | row for row in rows], dtype=object)


def _colors(values: pd.Series) -> np.ndarray:
    return np.where(values >= 0, TOWARDS, AGAINST)
