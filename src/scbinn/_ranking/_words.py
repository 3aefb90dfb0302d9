"""The columns of a ranking that name genes and other terms."""

import numpy as np
import pandas as pd
from scipy import sparse

from scbinn._priors import GeneSets

_N_GENES = 5
_MIN_JACCARD = 0.8
_BLOCK_SIZE = 256


def leading_genes(
    members: sparse.csr_array, credits: np.ndarray, names: np.ndarray, changes: np.ndarray | None
) -> pd.DataFrame:
    """Name each term's `genes` with the most credit, with arrows for any `changes`, and the one that it `rests_on`.

    That is a gene with over half of what its genes have beyond the average gene.
    """
    entries = members.tocoo()
    best_first = np.lexsort((-credits[entries.col], entries.row))
    terms = entries.row[best_first]
    genes = entries.col[best_first]
    ranks = np.arange(len(terms)) - members.indptr[terms]
    excess = (credits - credits.mean()).clip(min=0)
    labels = names if changes is None else names + np.where(changes > 0, " ↑", " ↓")
    is_listed = (ranks < _N_GENES) & ((excess[genes] > 0) | (ranks == 0))
    listings = pd.Series(labels[genes[is_listed]]).groupby(terms[is_listed]).agg(", ".join)
    is_alone = (ranks == 0) & (excess[genes] > (abs(members) @ excess)[terms] / 2)
    table = pd.DataFrame({"genes": listings, "rests_on": pd.Series(names[genes[is_alone]], terms[is_alone])})
    return table.reindex(range(members.shape[0])).astype(object).where(lambda cells: cells.notna(), "")


def same_as(sets: GeneSets) -> np.ndarray:
    """Name, for each term, the others with a high Jaccard index: shared features over those of either."""
    order = np.argsort(sets.sizes, kind="stable")
    sizes = sets.sizes[order]
    members = abs(sets.members[order]).astype(np.int32)
    names = sets.names.to_numpy()[order]
    alike: list[list[str]] = [[] for _ in order]
    for start in range(0, len(order), _BLOCK_SIZE):
        stop = min(start + _BLOCK_SIZE, len(order))
        # Only terms of like size can be alike.
        end = sizes.searchsorted(sizes[stop - 1] / _MIN_JACCARD, side="right")
        shared = (members[start:stop] @ members[start:end].T).tocoo()
        rows = start + shared.row
        columns = start + shared.col
        is_alike = (shared.data >= _MIN_JACCARD * (sizes[rows] + sizes[columns] - shared.data)) & (rows < columns)
        for row, column in zip(rows[is_alike], columns[is_alike], strict=True):
            alike[row].append(names[column])
            alike[column].append(names[row])
    return np.array(["; ".join(sorted(others)) for others in alike], dtype=object)[order.argsort()]
