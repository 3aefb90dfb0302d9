from collections.abc import Sequence

from anndata import AnnData

from scbinn._anndata import slots
from scbinn._anndata.access import Data

from ._for_scanpy import by_cell
from ._per_cell import Part, read_scores


def cell_scores(
    data: Data,
    terms: str | Sequence[str] | None = None,
    *,
    level: int = 1,
    part: Part = None,
    key: str = slots.RESULTS,
) -> AnnData:
    """Return the per-cell scores as an AnnData that Scanpy, Squidpy and decoupler take as it is.

    Parameters
    ----------
    data
        Has been through `tl.attribute`, or is a subset of such data.
    terms
        Ids or names, of any depth. By default all of the `level` that have per-cell scores. A term that is no unit of
        the network gets the sum of its genes' scores.
    level, key
        As in `attributions`.
    part
        By default a cell's row is what it sends, to itself and its neighbours. "own" and "neighbors" split its own
        output instead, by where that came from. They need `tl.attribute(neighbors=True)`, and level 0 or 1.

    Returns
    -------
    Cells by terms. `var_names` are the names, followed by the id where another term or an `obs` column has the same,
    and `var` has `id`, `name`, `annotated` and, for a sum of genes, the `coverage`: how much of their scores is among
    the `features` that were kept by cell. It has the data's `obs`, colours, embeddings, coordinates, images and
    spatial graph. What a MuData's modality holds is under "modality:key", and under "key" too if that can mean only
    one thing.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> sb.tl.attribute(adata, sb.tl.train(adata, max_epochs=30), target="case")
    >>> sb.get.cell_scores(adata, "R-HSA-913531").var_names.tolist()
    ['Interferon Signaling']
    """
    return by_cell(data, *read_scores(data, terms, level, key, part))
