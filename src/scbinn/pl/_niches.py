import numpy as np
from matplotlib.axes import Axes

from scbinn import get
from scbinn._anndata.access import Data
from scbinn._base.arguments import check_count

from ._figure import PAGE_WIDTH, check_drawable, color_key, new_axes, no_frame
from ._fitting import fit, is_narrow
from ._labels import distinct, name_rows
from ._style import DIVERGING

_TITLES = {"programme": "Programmes", "cell type": "Cell types", "gene": "Genes"}


def niches(data: Data, *, key: str = "niche", n_top: int = 2, ax: Axes | None = None) -> Axes:
    """Draw the effects of `get.niches` as a heatmap: programmes, then any cell types, and then genes.

    `pl.spatial(data, color="niche")` draws the niches on the tissue.

    Parameters
    ----------
    data, key
        As in `get.niches`.
    n_top
        How many of each kind every niche brings to the rows.
    ax
        Where to draw. By default in a new figure.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=100, n_genes=300, effect=2)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.pp.spatial_neighbors(adata, library_key="donor")
    >>> sb.model.BINN.setup_anndata(adata, graph_key="spatial", cell_type_key="lineage")
    >>> sb.tl.find_niches(adata, sb.tl.train(adata), n_niches=2)
    >>> ax = sb.pl.niches(adata)
    """
    check_count("n_top", n_top)
    table = get.niches(data, key=key, n_top=None)
    leading = table[table["effect"] > 0].groupby(["niche", "kind"], observed=True).head(n_top)
    rows = leading.sort_values("kind", kind="stable").drop_duplicates(["kind", "id"]).set_index(["kind", "id"])["name"]
    check_drawable(len(rows), "rows", "Lower n_top.")
    effects = table.set_index(["kind", "id", "niche"])["effect"].unstack().loc[rows.index]

    if ax is None:
        ax = new_axes(min(PAGE_WIDTH, 4.2 + 0.25 * effects.shape[1]), 1.5 + 0.22 * len(rows))
    limit = effects.abs().max(axis=None)
    image = ax.imshow(effects, cmap=DIVERGING, vmin=-limit, vmax=limit, aspect="auto")
    kinds = rows.index.get_level_values("kind")
    for edge in np.flatnonzero(kinds[1:] != kinds[:-1]):
        ax.axhline(edge + 0.5, color="white", linewidth=4)
    labels = distinct(map(str, effects.columns), 20, 1)
    name_rows(ax, rows, width=40, columns=labels)
    ax.set_ylim(len(rows) - 0.5, -0.5)
    is_long = max(map(len, labels)) > 2
    ax.set_xticks(range(len(labels)), labels, rotation=90 * is_long, fontsize=7 if is_narrow(ax) else 9)
    ax.set_xlabel("Niche")
    ax.set_title(" / ".join(_TITLES[kind] for kind in kinds.unique()), fontsize=9)
    color_key(ax, image, "Against the other cells (SD)")
    no_frame(ax)
    return fit(ax)
