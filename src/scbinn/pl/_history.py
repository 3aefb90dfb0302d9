from typing import TYPE_CHECKING

from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ._figure import new_axes, open_frame
from ._fitting import fit
from ._style import AGAINST, NEUTRAL, TOWARDS

if TYPE_CHECKING:
    from scbinn.model import BINN


def history(model: "BINN", *, ax: Axes | None = None) -> Axes:
    """Draw the losses in `model.history`, and mark the epoch whose weights the model kept.

    Parameters
    ----------
    model
        A trained model that has a network.
    ax
        Where to draw. By default in a new figure.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> model = sb.tl.train(adata, sb.Encoder(linear_path=False), max_epochs=30, validation_size=0.25)
    >>> ax = sb.pl.history(model)
    """
    losses = getattr(model, "history", None)
    if losses is None:
        raise ValueError(f"pl.history takes a trained model, and this {type(model).__name__} has no history.")
    if ax is None:
        ax = new_axes(5.5, 3.5)
    for column, label, color in [("train_loss", "Training", AGAINST), ("validation_loss", "Validation", TOWARDS)]:
        if column in losses:
            ax.plot(losses[column], label=label, color=color, marker="." if len(losses) < 20 else "")
    ax.axvline(model.best_epoch or 0, color=NEUTRAL, linestyle=":", label=f"Kept: epoch {model.best_epoch}")
    ax.set(xlabel="Epoch", ylabel=model.estimator.task.loss_name)
    ax.set_ylim(bottom=0)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    open_frame(ax)
    ax.legend(frameon=False, fontsize=9, handlelength=2)
    return fit(ax)
