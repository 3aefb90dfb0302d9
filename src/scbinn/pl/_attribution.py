import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes

from scbinn import _slots, get
from scbinn._data import Data
from scbinn._messages import check_count

from ._labels import name_rows
from ._style import AGAINST, NEUTRAL, TOWARDS, arrow, contribution, wrapped


def attribution(
    data: Data,
    *,
    level: int = 1,
    n_top: int = 15,
    branch: str | None = None,
    key: str = _slots.RESULTS,
    ax: Axes | None = None,
) -> Axes:
    """Draw a bar for each of the largest scores, of either sign, in `get.attributions`. Unannotated units are grey.

    Parameters
    ----------
    data, level, branch, key
        As in `get.attributions`.
    n_top
        The number of bars.
    ax
        Where to draw. By default in a new figure.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> sb.tl.attribute(adata, sb.tl.train(adata, max_epochs=30), target="case")
    >>> ax = sb.pl.attribution(adata, n_top=5)
    """
    check_count("n_top", n_top)
    table = get.attributions(data, level=level, branch=branch, key=key)
    table = table[table["score"].abs().rank(method="first", ascending=False) <= n_top]
    params = _slots.read_attribution(data, key)["params"]
    if ax is None:
        _, ax = plt.subplots(figsize=(8 if level else 5.5, 1.2 + 0.33 * len(table)), layout="constrained")
    unannotated = table.index.str.startswith("unannotated:") & (level > 0)
    colors = np.where(unannotated, NEUTRAL, np.where(table["score"] > 0, TOWARDS, AGAINST))
    ax.barh(range(len(table)), table["score"], color=colors)
    name_rows(
        ax, table["name"], [f" [{n}]" for n in table["n_features"]] if level else list(map(arrow, table["shift"]))
    )
    ax.set_ylabel(
        f"Level {level} [measured features]" if level else "Feature (↑ higher, ↓ lower\nthan in the reference)"
    )
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel(contribution(params, "\n", branch))
    ax.set_title(wrapped(params["target"], 30, 2))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(visible=False)
    return ax
