import numpy as np
from matplotlib.axes import Axes

from scbinn import get
from scbinn._evaluation import CrossValidation

from ._class_grid import MAX_CLASSES, class_grid
from ._figure import check_drawable
from ._fitting import fit
from ._style import number, wrapped


def confusion(cv: CrossValidation, *, model: str | None = None, ax: Axes | None = None) -> Axes:
    """Draw `get.confusion`. Each square has a number of cases, and the colour of their share of the true class.

    Parameters
    ----------
    cv, model
        As in `get.confusion`.
    ax
        Where to draw. By default in a new figure.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> ax = sb.pl.confusion(sb.tl.cross_validate(adata, n_folds=2, n_repeats=1, baselines=False))
    """
    table = get.confusion(cv, model=model)
    n = len(table)
    check_drawable(n, "classes", "Read sb.get.confusion.", maximum=MAX_CLASSES)
    counts, rates = np.split(table.to_numpy(), [n], axis=1)
    shares = np.full((n + 1, n + 1), np.nan)
    shares[:n, :n] = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-30)
    texts = np.full(shares.shape, "", dtype=object)
    texts[:n, :n] = [[_count(count) for count in row] for row in counts]
    texts[:n, n], texts[n, :n] = ([number(rate, 2) for rate in column] for column in rates.T)
    ax = class_grid(shares, texts, list(table.index), "Share of the true class", ax, margins=["Recall", "Precision"])
    ax.set(xlabel="Called as", ylabel="True class")
    name = wrapped(cv.predictions["model"].iloc[0] if model is None else model, 40, 1)
    ax.set_title(f"{name}, out of fold\naccuracy {number(counts.trace() / counts.sum(), 2)}", fontsize=10)
    return fit(ax)


def _count(mean: float) -> str:
    """Leave a square empty only if no repeat has a case there."""
    return number(mean, 0 if mean >= 1 else 1) if mean else ""
