"""The page's figures, each inside the file."""

import base64
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from scbinn import get, pl
from scbinn._anndata.access import Data, obs_column
from scbinn._anndata.slots import OF_CELL_TYPES, column_names
from scbinn._checks import find_coordinates
from scbinn.pl._sections import coordinates, section_key

from ._analysis import KEY, MODEL, Analysis

_MAX_SECTIONS = 9
_PIXELS_PER_INCH = 110
_HATCHED = " Any hatched band is narrowed, and may carry most of the prediction: read its number."


@dataclass(frozen=True)
class Image:
    """A figure as a data URL, with its width on the page in pixels."""

    source: str
    width: int
    caption: str


def draw_figures(data: Data, analysis: Analysis) -> dict[str, list[Image]]:
    """Return each section's figures. One that is refused is noted in the analysis."""
    figures: dict[str, list[Image]] = {}

    def add(name: str, draw: Callable[[], list[Image]]) -> None:
        with analysis.step(name):
            figures[name] = draw()

    with plt.ioff(), plt.style.context("default"):
        for words, table in analysis.rankings.items():
            if not get.findings(table).empty:
                add(f"figure of findings {words.target}", partial(_findings, table))
        if analysis.cv is not None:
            add("calibration", partial(_calibration, analysis))
            if analysis.design.setup.time_key:
                add("survival curves", partial(_survival, analysis))
        if analysis.explained is not None:
            add("Sankey diagram", partial(_sankey, data, analysis))
        if analysis.design.has_label and (spatial_key := find_coordinates(data)):
            add("tissue maps", partial(_tissue, data, analysis, spatial_key))
    return figures


def image(ax: Axes, caption: str, kind: str = "svg") -> Image:
    """Save a plot, and close it."""
    figure = ax.figure
    assert isinstance(figure, Figure)
    file = io.BytesIO()
    try:
        # As outlines, since the reader's machine may lack the font by which the labels were fitted.
        Figure.savefig(figure, file, format=kind, dpi=180)
    finally:
        plt.close(figure)
    media_type = {"svg": "image/svg+xml", "png": "image/png"}[kind]
    source = f"data:{media_type};base64,{base64.b64encode(file.getvalue()).decode()}"
    return Image(source, round(figure.get_figwidth() * _PIXELS_PER_INCH), caption)


def _findings(table: pd.DataFrame) -> list[Image]:
    caption = "The leading findings, with their 95% intervals and the genes that change most."
    if "group" in table and table["group"].nunique() > 1:
        caption = "The leading findings in each cell type. A square without a dot is not significant."
    return [image(pl.ranking(table), caption)]


def _calibration(analysis: Analysis) -> list[Image]:
    assert analysis.cv is not None
    rival = analysis.scores.drop(MODEL).index[0]
    caption = (
        "Held-out predictions against what was observed, for the network and the best simple model. A curve that is "
        "flatter than the diagonal is overconfident."
    )
    if analysis.design.n_units < analysis.design.dataset.targets.known.sum():
        caption += " The bars ignore that predictions within one group are alike, so they are too narrow."
    return [image(pl.calibration(analysis.cv, models=[MODEL, rival]), caption)]


def _survival(analysis: Analysis) -> list[Image]:
    assert analysis.cv is not None
    caption = (
        "Kaplan-Meier curves of two equal groups, by the risk that each patient got while held out. That risk includes "
        "any covariates. Folds share training patients, so the p-value is somewhat too small."
    )
    return [image(pl.kaplan_meier(analysis.cv), caption)]


def _sankey(data: Data, analysis: Analysis) -> list[Image]:
    assert analysis.explained is not None
    table = analysis.rankings.get(analysis.explained)
    if table is None or "group" in table or get.findings(table).empty:
        caption = "A Sankey diagram, from genes through pathways to the prediction. Its pathways need not be findings."
        return [image(pl.sankey(data, n_top=6, key=KEY), caption + _HATCHED)]
    caption = "A Sankey diagram of how much of the prediction the genes of each finding carry."
    return [image(pl.sankey(data, findings=table, n_top=8, key=KEY), caption + _HATCHED)]


def tissue_plotter(data: Data, spatial_key: str) -> tuple[Callable[..., Axes], str]:
    """Return `pl.spatial` for the first sections, and a remark if there are more."""
    library_key = section_key(data, coordinates(data, spatial_key))
    library_id = None
    remark = ""
    if library_key is not None:
        names = sorted(map(str, obs_column(data, library_key, "library_key").dropna().unique()))
        library_id = names[:_MAX_SECTIONS]
        if len(names) > _MAX_SECTIONS:
            remark = f" These are the first {_MAX_SECTIONS} of {len(names):,} sections."
    draw = partial(pl.spatial, data, library_key=library_key, library_id=library_id, spatial_key=spatial_key, key=KEY)
    return draw, remark


def _tissue(data: Data, analysis: Analysis, spatial_key: str) -> list[Image]:
    setup = analysis.design.setup
    draw, remark = tissue_plotter(data, spatial_key)
    images = [image(draw(color=setup.labels_key), f"The labels.{remark}", "png")]
    if analysis.cv is not None and not setup.sample_key and data.obs_names.is_unique:
        caption = f"What was predicted while each group was held out. Places without a label are grey.{remark}"
        images.append(image(draw(color=_add_held_out(data, analysis)), caption, "png"))
    if analysis.explained is not None:
        terms = get.attributions(data, key=KEY).query("annotated").drop(list(OF_CELL_TYPES), errors="ignore")
        caption = f"Where the pathway that the model relies on most adds to its prediction.{remark}"
        images.extend(image(draw(term), caption, "png") for term in terms.index[:1])
    return images


def _add_held_out(data: Data, analysis: Analysis) -> str:
    """Put the out-of-fold predictions into the working copy, and return their name for `pl.spatial`."""
    assert analysis.cv is not None
    predictions = analysis.cv.of_model(MODEL).set_index("case").reindex(data.obs_names)
    classes = analysis.design.task.classes
    if len(classes) == 2:
        target = analysis.cv.params["target"]
        data.obsm[f"{KEY}_probabilities"] = predictions[[f"p({target})"]].set_axis(column_names([target]), axis=1)
        return f"p({target})"
    if classes:
        probabilities = predictions[[f"p({label})" for label in classes]].to_numpy()
        codes = np.where(predictions["fold"].isna(), -1, probabilities.argmax(axis=1))
        data.obs[f"{KEY}_prediction"] = pd.Categorical.from_codes(codes, classes)
    else:
        data.obs[f"{KEY}_prediction"] = predictions["prediction"]
    return f"{KEY}_prediction"
