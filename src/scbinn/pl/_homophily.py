from functools import partial

from matplotlib.axes import Axes

from scbinn import get
from scbinn._anndata.access import Data
from scbinn._anndata.homophily import homophily_scores, labelled_edges

from ._class_grid import MAX_CLASSES, class_grid
from ._figure import check_drawable
from ._fitting import fit
from ._style import number


def homophily(data: Data, labels_key: str, *, graph_key: str, ax: Axes | None = None) -> Axes:
    """Draw `get.neighborhoods` as a heatmap, under the scores of `tl.homophily`. A class without senders is grey.

    Parameters
    ----------
    data, labels_key, graph_key
        As in `tl.homophily`.
    ax
        Where to draw. By default in a new figure.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.spatial_neighbors(adata, library_key="donor")
    >>> ax = sb.pl.homophily(adata, "label", graph_key="spatial")
    """
    edges, classes = labelled_edges(data, labels_key, graph_key)
    remedy = "Use coarser classes, or read sb.get.neighborhoods."
    check_drawable(len(classes), f"classes of {labels_key!r}", remedy, maximum=MAX_CLASSES)
    shares = get.neighborhoods(data, labels_key, graph_key=graph_key)
    scores = homophily_scores(edges, len(classes))
    texts = shares.map(partial(number, decimals=2))
    ax = class_grid(shares.to_numpy(), texts.to_numpy(), classes, "Share of senders", ax)
    ax.set(xlabel="Class of the sender", ylabel="Class of the receiver")
    figures = ", ".join(f"{name} {number(scores[name], 2)}" for name in ["edge", "chance", "adjusted"])
    ax.set_title(f"Homophily\n{figures}", fontsize=10)
    return fit(ax)
