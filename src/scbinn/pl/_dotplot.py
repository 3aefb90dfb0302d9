from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from scbinn import get
from scbinn._anndata import slots
from scbinn._anndata.access import Data, obs_column
from scbinn._base.arguments import check_count, listed
from scbinn.get._gather import UNANNOTATED
from scbinn.get._order import strongest
from scbinn.get._stored import read_params, read_units

from ._figure import PAGE_WIDTH, check_drawable, color_key, footnote, legend_above, new_axes, size_in_points
from ._fitting import fit, is_narrow
from ._labels import distinct, name_rows
from ._style import DIVERGING, NEUTRAL, coverage_note, literal, provenance, wrapped

_MIN_AREA = 0.04  # Of a full dot, so that a term that is negative in every cell still shows.


def dotplot(
    data: Data,
    groupby: str | Sequence[str],
    *,
    terms: str | Sequence[str] | None = None,
    level: int = 1,
    n_top: int = 15,
    key: str = slots.RESULTS,
    ax: Axes | None = None,
) -> Axes:
    """Draw `get.attributions_by` as dots: colour is the score, and area grows with the share of positive cells.

    Parameters
    ----------
    data, groupby, terms, level, key
        As in `get.attributions_by`.
    n_top
        Without `terms`, draw this many: those that stand out most, with either sign, in any group, in order of
        their highest score. The unannotated units are then summed in a last row, whose colours may lie beyond the ends
        of the pathways' scale.
    ax
        Where to draw. By default in a new figure.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> sb.tl.attribute(adata, sb.tl.train(adata, max_epochs=30), target="case")
    >>> ax = sb.pl.dotplot(adata, ["lineage", "label"], n_top=5)
    """
    check_count("n_top", n_top)
    _check_groups(data, groupby)
    table = get.attributions_by(data, groupby, terms=terms, level=level, gather=terms is None, key=key)
    if table.empty:
        raise ValueError("terms is empty. Name a term, or leave it out.")
    n_terms, columns = table["id"].nunique(), table.columns[: table.columns.get_loc("id")]
    groups = table[columns].iloc[::n_terms].astype(str).agg(", ".join, axis=1)
    scores, shares = (table[column].to_numpy().reshape(-1, n_terms) for column in ["score", "share_positive"])
    gathered = table["id"].to_numpy()[:n_terms] == UNANNOTATED
    shown = np.flatnonzero(~gathered)
    if terms is None:
        units = read_units(data, level, key).loc[table["id"].to_numpy()[shown]]
        shown = shown[strongest(units, np.abs(scores[:, shown]).max(axis=0))[:n_top]]
        shown = shown[np.argsort(-scores[:, shown].max(axis=0), kind="stable")]
    check_drawable(len(shown), "terms", "Lower n_top, or name fewer terms.")
    limit = np.abs(scores[:, shown]).max(initial=0) or np.abs(scores).max() or 1.0
    shown = np.append(shown, np.flatnonzero(gathered))
    scores, shares = scores[:, shown], shares[:, shown]

    if ax is None:
        width = max(min(PAGE_WIDTH, 5 + 0.33 * max(3, len(groups))), 4.6 + 0.14 * len(groups))
        ax = new_axes(width, 2.4 + 0.33 * max(6, len(shown)))
    width, height = size_in_points(ax)
    # Names and keys will take about half of the width.
    pitch = min(
        18, (0.7 if is_narrow(ax) else 0.85) * height / len(shown), width / (3 if is_narrow(ax) else 2) / len(groups)
    )

    def area(share: np.ndarray | float) -> np.ndarray | float:
        return (0.85 * pitch) ** 2 * (_MIN_AREA + (1 - _MIN_AREA) * share)

    x, y = np.indices(scores.shape).reshape(2, -1)
    dots = ax.scatter(
        x, y, area(shares.ravel()), scores.ravel(), cmap=DIVERGING, vmin=-limit, vmax=limit, ec=NEUTRAL, linewidth=0.4
    )
    labels = distinct(groups, 20 if is_narrow(ax) else 30, 1)
    name_rows(ax, table["name"].iloc[shown], columns=labels)
    ax.set_xticks(range(len(groups)), labels, rotation=90, fontsize=max(1, min(9, 0.8 * pitch)))
    ax.set(xlim=(-0.6, len(groups) - 0.4), xlabel=literal(", ".join(columns)))
    ax.grid(visible=False)
    if gathered.any():
        ax.axhline(len(shown) - 1.5, color=NEUTRAL, linewidth=0.5)

    params = read_params(data, key)
    footnote(ax, provenance(params, "\n", of_all_cells=True) + coverage_note(table), below=ax.xaxis.label)
    label = literal(f"Mean contribution to {params['quantity']}\n") + wrapped(f"towards {params['target']}", 35, 1)
    color_key(ax, dots, label, span=(0.05, 0.95), extend=np.abs(scores).max() > limit)
    handles = [
        Line2D([], [], linestyle="", marker="o", markersize=area(share) ** 0.5, color=NEUTRAL, label=f"{share:.0%}")
        for share in [0, 0.5, 1]
    ]
    # Above the dots, where no height of the Axes can push it into the colour bar.
    legend_above(ax, handles, title="Share with a positive score", handletextpad=0.8)
    return fit(ax)


def _check_groups(data: Data, groupby: str | Sequence[str]) -> None:
    obs = pd.DataFrame({key: obs_column(data, key, "groupby").array for key in listed(groupby)})
    n_groups = len(obs.dropna().drop_duplicates())
    check_drawable(n_groups, f"groups of {groupby!r}", "Use coarser groups, or read sb.get.attributions_by.")
