import pandas as pd
from scipy import sparse

from scbinn import _slots
from scbinn._data import Data


def mapping(data: Data, key: str = "reactome") -> pd.DataFrame:
    """Tell what each feature was taken to be.

    Returns
    -------
    A row per feature, in the data's order: `modality` (empty for an AnnData), `feature`, `genes` (a list of current
    symbols), `status`, and `n_pathways`, the number of annotated level-1 units that it feeds. The status is "symbol",
    "id", "alias", "antibody", "synonym" or "projected" (through orthologs), or else "ambiguous", "no ortholog",
    "unknown", "control", "hashtag" or, in a modality without masks, "left out".
    """
    counts = _slots.read_hierarchy(data, key).pathway_counts()
    return _slots.read_mapping(data, key).assign(n_pathways=counts)


def masks(data: Data, key: str = "reactome") -> list[sparse.csr_array]:
    """Return the boolean (units x inputs) masks, from the genes up.

    The first has a column per feature, in the data's order. Units that no feature reaches any longer are left out.
    `terms` names the rows.
    """
    return _slots.read_hierarchy(data, key).masks


def terms(data: Data, key: str = "reactome") -> pd.DataFrame:
    """List the units in the order of the masks' rows: `id`, `name`, `level`, and whether it is `annotated`."""
    return _slots.read_hierarchy(data, key).terms
