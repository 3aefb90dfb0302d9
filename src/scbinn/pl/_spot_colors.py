"""What the spots of a tissue plot are coloured by."""

import re
from dataclasses import dataclass, field
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.colors import Colormap, ListedColormap, Normalize

from scbinn import get
from scbinn._anndata.access import Data, has_column, lookup, obs_column
from scbinn._anndata.slots import column_names
from scbinn._base.arguments import check_choice
from scbinn.get._activity import MARK
from scbinn.get._names import find_term
from scbinn.get._per_cell import Part, read_scores
from scbinn.get._stored import read_params

from ._figure import check_drawable
from ._style import DIVERGING, PALETTE, coverage_note, literal, provenance, wrapped

_PARTS = {None: "Contribution", "own": "Own contribution", "neighbors": "Neighbours' contribution"}
_MISSING = "#d9d9d9"
_MAX_CLASSES = 20


@dataclass(frozen=True)
class SpotColors:
    """A number per cell and its colour, which a `legend` of classes or else a colour bar with a `label` explains."""

    values: np.ndarray
    cmap: Colormap
    norm: Normalize
    title: str
    label: str = ""
    legend: dict[str, Any] = field(default_factory=dict)
    note: str = ""

    @property
    def is_clipped(self) -> bool:
        """Whether some values lie beyond the scale."""
        return bool(((self.values < self.norm.vmin) | (self.values > self.norm.vmax)).any())


def of_pathway(data: Data, pathway: str, level: int, part: Part, key: str, vmax: float | None) -> SpotColors:
    """Colour by a pathway's scores, on a scale around 0."""
    scores, units = read_scores(data, [pathway], level, key, part)
    params = read_params(data, key)
    label = literal(f"{_PARTS[part]} to {params['quantity']}\n") + wrapped(f"towards {params['target']}", 35, 1)
    note = provenance(params, "\n", of_all_cells=True) + coverage_note(units)
    return SpotColors(scores[:, 0], DIVERGING, _around_zero(scores, vmax), units["name"].iloc[0], label, note=note)


def of_activity(data: Data, pathway: str, vmax: float | None) -> SpotColors:
    """Colour by a pathway's activity. The data may be what `get.activity` returned."""
    if MARK in data.uns:
        term = find_term(data.var.assign(level=1, modality=""), pathway)
        activities = data[:, (data.var["id"] == term).to_numpy()]
    else:
        activities = get.activity(data, pathway)
    values = np.asarray(activities.X)[:, 0]
    label = "Activity (log scale)\nrelative to the mean cell"
    return SpotColors(values, DIVERGING, _around_zero(values, vmax), activities.var["name"].iloc[0], label)


def of_column(data: Data, color: str, key: str, vmax: float | None) -> SpotColors:
    """Colour by a column of `obs`, or by a class's probability."""
    match = re.fullmatch(r"p\((.*)\)", color)
    if match and not has_column(data, color):
        return _of_probability(data, match[1], key)
    column = obs_column(data, color, "color")
    title = "Prediction" if color == f"{key}_prediction" else color
    is_number = pd.api.types.is_numeric_dtype(column) and column.nunique() > 2
    if not is_number:
        return _of_classes(data, column, title)
    values = column.to_numpy(float, na_value=np.nan)
    norm = Normalize(np.nanmin(values), vmax or np.nanmax(values))
    return SpotColors(values, plt.get_cmap("viridis").with_extremes(bad=_MISSING), norm, title)


def _around_zero(values: np.ndarray, vmax: float | None) -> Normalize:
    sizes = np.abs(values)
    limit = vmax or float(np.quantile(sizes, 0.99) or sizes.max() or 1)
    return Normalize(-limit, limit)


def _of_probability(data: Data, label: str, key: str) -> SpotColors:
    slot = f"{key}_probabilities"
    if slot not in data.obsm:
        raise KeyError(f"The data has no probabilities under key={key!r}. Run sb.tl.predict(data, model) first.")
    probabilities, _ = lookup(data, "obsm", slot, "key")
    name = column_names([label])[0]
    check_choice("The class in color", name, list(probabilities.columns))
    cmap = plt.get_cmap("viridis").with_extremes(bad=_MISSING)
    return SpotColors(np.asarray(probabilities[name], float), cmap, Normalize(0, 1), label, "Predicted probability")


def _of_classes(data: Data, column: pd.Series, title: str) -> SpotColors:
    classes = pd.Categorical(column)
    n_classes = len(classes.categories)
    check_drawable(n_classes, f"classes of {column.name!r}", "Use coarser classes.", maximum=_MAX_CLASSES)
    palette = list(data.uns.get(f"{column.name}_colors", []))  # Scanpy's
    if len(palette) != n_classes:
        palette = PALETTE if n_classes <= len(PALETTE) else list(plt.get_cmap("tab20")(range(_MAX_CLASSES)))
    legend = dict(zip(map(str, classes.categories), palette, strict=False))
    if classes.isna().any():
        legend["No value"] = _MISSING
    cmap = ListedColormap(palette).with_extremes(bad=_MISSING)
    values = np.where(classes.isna(), np.nan, classes.codes)
    return SpotColors(values, cmap, Normalize(-0.5, len(palette) - 0.5), title, legend=legend)
