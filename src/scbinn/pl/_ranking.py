import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from scbinn import get
from scbinn._base.arguments import check_count, check_share
from scbinn.get._findings import check_ranking, comparison_of

from ._figure import check_drawable, legend_above, new_axes, open_frame, size_in_points
from ._fitting import fit, is_narrow
from ._heatmap import column_names, heatmap
from ._labels import name_rows, space_ticks
from ._style import AGAINST, TOWARDS, wrapped

_NOT_SIGNIFICANT = "#cfcfcf"
_BOTH = "#8d6aa8"
_COLORS = {"up": TOWARDS, "down": AGAINST, "both": _BOTH}
_MEANINGS = {TOWARDS: "Up", AGAINST: "Down", _BOTH: "Both ways", _NOT_SIGNIFICANT: "Not significant"}
_N_GENES = 3


def ranking(table: pd.DataFrame, *, n_top: int = 15, alpha: float = 0.05, ax: Axes | None = None) -> Axes:
    """Draw the findings of a ranking: their effects as bars with intervals, and their leading genes.

    A table with several groups or classes is drawn as a heatmap of pathways by those. One without findings shows its
    first rows in grey.

    Parameters
    ----------
    table
        From `tl.rank_pathways`.
    n_top
        The most pathways to draw.
    alpha
        A term is significant, and starred, if its `padj` is below this.
    ax
        Where to draw. By default in a new figure.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate(n_donors=6, n_cells=14, n_genes=300, effect=2)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", sample_key="donor")
    >>> ax = sb.pl.ranking(sb.tl.rank_pathways(adata, target="case", by="lineage"))
    """
    check_count("n_top", n_top)
    check_share("alpha", alpha)
    check_ranking(table)
    findings = get.findings(table, alpha=alpha)
    shown = table if findings.empty else findings
    if column_names(table).nunique() > 1:
        return heatmap(table, shown, n_top, alpha, ax)
    shown = shown.head(n_top)
    ax = _bars(shown, alpha, ax)
    ax.set_xlabel(wrapped(comparison_of(shown), 36, 4) + "\n(effect on a log scale, 95% interval)")
    colors = {bar.get_facecolor() for bar in ax.patches}
    handles = [Patch(color=color, label=label) for color, label in _MEANINGS.items()]
    used = [handle for handle in handles if handle.get_facecolor() in colors]
    legend_above(ax, used, title=f"* padj < {alpha:g}", ncols=2 if is_narrow(ax) else 4)
    return fit(ax)


def _bars(table: pd.DataFrame, alpha: float, ax: Axes | None) -> Axes:
    check_drawable(len(table), "terms", "Lower n_top.")
    if ax is None:
        ax = new_axes(7.05, 1.4 + 0.3 * len(table))
    rows = np.arange(len(table))
    is_significant = (table["padj"] < alpha).to_numpy()
    colors = table["direction"].astype(object).map(_COLORS)
    ax.barh(rows, table["effect"], color=np.where(is_significant, colors, _NOT_SIGNIFICANT))
    known = table[["ci_low", "ci_high"]].notna().all(axis=1).to_numpy()
    ax.hlines(rows[known], table["ci_low"][known], table["ci_high"][known], color="black", linewidth=1)
    remarks = _remarks(table)
    name_rows(ax, table["name"].astype(str) + remarks, np.where(is_significant, " *", "").tolist(), width=40)
    size = min(8, ax.get_yticklabels()[0].get_fontproperties().get_size_in_points())
    n_lines = 2 if size_in_points(ax)[1] / len(table) > 2.5 * size else 1
    for row, text in enumerate(table["genes"].astype(object).fillna("")):
        genes = text.split(", ")
        first = wrapped(", ".join(genes[:_N_GENES]), 42, 1)
        if is_narrow(ax):
            first = "\n".join(wrapped(gene, 14, 1) for gene in genes[:n_lines])
        ax.text(1.02, row, first, transform=ax.get_yaxis_transform(), fontsize=size, fontstyle="italic", va="center")
    space_ticks(ax)
    ax.vlines(0, 0, 1, transform=ax.get_xaxis_transform(), color="black", linewidth=0.8)
    open_frame(ax)
    return ax


def _remarks(table: pd.DataFrame) -> list[str]:
    """Tell the findings that only a network shows, and those that rest on one gene."""
    columns = table.reindex(columns=["evidence", "rests_on"]).astype(object)
    return [
        " (by the network)" * (evidence == "network") + (f" (mostly {gene})" if pd.notna(gene) and gene else "")
        for evidence, gene in columns.to_numpy()
    ]
