import pandas as pd
from anndata import AnnData
from scipy import sparse

from scbinn import _slots


def mapping(data: AnnData, key: str = "reactome") -> pd.DataFrame:
    """Tell what each feature was taken to be.

    Returns
    -------
    A row per feature, in the data's order: `modality` (empty for an AnnData), `feature`, `genes` (a list of current
    symbols), `status`, and `n_pathways`, the number of annotated level-1 units that it feeds. The status is "symbol",
    "id", "alias", "synonym" or "projected" (through orthologs), or else "ambiguous", "no ortholog" or "unknown".
    """
    counts = _slots.read_hierarchy(data, key).pathway_counts()
    table = _slots.read_mapping(data, key).assign(n_pathways=counts)
    table.insert(0, "modality", "")
    return table


def masks(data: AnnData, key: str = "reactome") -> list[sparse.csr_array]:
    """Return the boolean (units x inputs) masks, from the genes up.

    The first has a column per feature, in the data's order. Units that no feature reaches any longer are left out.
    `terms` names the rows.
    """
    return _slots.read_hierarchy(data, key).masks


def terms(data: AnnData, key: str = "reactome") -> pd.DataFrame:
    """List the units in the order of the masks' rows: `id`, `name`, `level`, and whether it is `annotated`."""
    return _slots.read_hierarchy(data, key).terms
