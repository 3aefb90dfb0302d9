import matplotlib.pyplot as plt
from anndata import AnnData
from matplotlib.axes import Axes

from scbinn import _slots, get
from scbinn._messages import check_count

from ._style import AGAINST, TOWARDS, literal, wrapped


def attribution(
    data: AnnData, *, level: int = 1, n_top: int = 15, key: str = _slots.RESULTS, ax: Axes | None = None
) -> Axes:
    """Draw a bar for each of the largest scores, of either sign, in `get.attributions`.

    Parameters
    ----------
    data, level, key
        As in `get.attributions`.
    n_top
        The number of bars.
    ax
        Where to draw. By default in a new figure.
    """
    check_count("n_top", n_top)
    table = get.attributions(data, level=level, key=key)
    table = table[table["score"].abs().rank(method="first", ascending=False) <= n_top]
    params = _slots.read_attribution(data, key)["params"]
    if ax is None:
        _, ax = plt.subplots(figsize=(8 if level else 5.5, 1.2 + 0.33 * len(table)), layout="constrained")
    ax.barh(range(len(table)), table["score"], color=[TOWARDS if score > 0 else AGAINST for score in table["score"]])
    ax.set_yticks(range(len(table)), [wrapped(name, 55, 2) for name in table["name"]], fontsize=9, linespacing=1)
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.axvline(0, color="black", linewidth=0.8)
    ax.set_xlabel(f"Mean contribution to log-odds\nin {params['n_cells']:,} {params['cells']} cells")
    ax.set_title(literal(f"{f'Level-{level} pathways' if level else 'Features'} behind {params['target']}"))
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(visible=False)
    return ax
