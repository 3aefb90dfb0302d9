"""A ranking's effects, as pathways by groups of cells or by classes."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from scbinn import get
from scbinn._anndata.slots import ABUNDANCE
from scbinn.get._findings import comparison_of

from ._figure import PAGE_WIDTH, check_drawable, color_key, footnote, new_axes, no_frame
from ._fitting import fit, is_narrow, room
from ._labels import distinct, name_rows
from ._style import DIVERGING, wrapped

_DOT: dict = {"marker": "o", "markersize": 4.5, "markeredgecolor": "black", "markeredgewidth": 0.7, "linestyle": ""}


def column_names(table: pd.DataFrame) -> pd.Series:
    """Name each row's group and class, as far as the table has several."""
    varying = [table[column] for column in ["group", "target"] if column in table and table[column].nunique() > 1]
    if len(varying) == 2:
        return varying[0].astype(str) + ", " + varying[1].astype(str)
    return varying[0] if varying else table["target"]


def heatmap(table: pd.DataFrame, shown: pd.DataFrame, n_top: int, alpha: float, ax: Axes | None) -> Axes:
    """Draw the first terms that are `shown` in every group of a table, and below them the groups' abundance."""
    is_abundance = (table["evidence"] == "abundance").to_numpy()
    pathways = shown[shown["evidence"] != "abundance"]
    names = pathways.loc[~pathways.index.duplicated(), "name"].astype(str).head(n_top).to_dict()
    check_drawable(len(names), "terms", "Lower n_top.")
    if is_abundance.any():
        names[ABUNDANCE] = "Abundance of the cells"
    table = table.set_axis(table.index.astype(object).where(~is_abundance, ABUNDANCE))
    table = table[table.index.isin(list(names))]
    columns = column_names(table)
    groups = pd.Index(sorted(columns.unique()))
    check_drawable(len(groups), "groups and classes", "Pick some rows of the table.")
    table = table.assign(row=pd.Index(list(names)).get_indexer(table.index), column=groups.get_indexer(columns))
    effects = np.full((len(names), len(groups)), np.nan)
    effects[table["row"], table["column"]] = table["effect"]

    if ax is None:
        width = max(min(PAGE_WIDTH, 4.1 + 0.32 * max(2, len(groups))), 3.9 + 0.2 * len(groups))
        ax = new_axes(width, 2.4 + 0.3 * len(names))
    limit = np.nanmax(np.abs(effects)) or 1
    image = ax.imshow(effects, cmap=DIVERGING, vmin=-limit, vmax=limit, aspect="auto")
    significant = table[table["padj"] < alpha]
    ax.plot(significant["column"], significant["row"], markerfacecolor="white", label="_significant", **_DOT)
    findings = get.findings(table, alpha=alpha)
    ax.plot(findings["column"], findings["row"], markerfacecolor="black", label="_findings", **_DOT)
    if is_abundance.any():
        ax.axhline(len(names) - 1.5, color="white", linewidth=3)

    labels = distinct(map(str, groups), 24, 1)
    name_rows(ax, names.values(), width=40, columns=labels)
    ax.set_ylim(len(names) - 0.5, -0.5)
    if is_narrow(ax):
        ax.set_xticks(range(len(groups)), labels, rotation=90, fontsize=min(9, 0.28 * room(ax) / len(groups)))
    else:
        ax.set_xticks(range(len(groups)), labels, rotation=45, ha="right", rotation_mode="anchor", fontsize=9)
    ax.set_title(wrapped(comparison_of(table), 30, 4), fontsize=10)
    color_key(ax, image, "Effect (log scale)")
    ax.set_xlabel(" ", fontsize=1)
    footnote(ax, f"● Finding, padj < {alpha:g}\n○ Explained by another finding", below=ax.xaxis.label)
    no_frame(ax)
    return fit(ax)
