"""Who lies next to whom in a sample, beyond what its composition implies."""

import numpy as np
from scipy import sparse

from scbinn._data import Dataset, one_hot


def surroundings(dataset: Dataset, types: np.ndarray, n_types: int) -> np.ndarray:
    """Return (cells x types): by how much each type is commoner among a cell's neighbours than in its sample.

    They are so scaled that a sample's `contacts` are the Pearson residuals of its table of types by neighbours' types.
    """
    assert dataset.graph is not None
    case_of = dataset.case_of
    edges = dataset.graph.tocoo()
    within = sparse.csr_array((edges.data * (case_of[edges.row] == case_of[edges.col]), edges.coords), edges.shape)
    near = (within @ one_hot(types, n_types)).toarray()
    totals = near.sum(axis=1, keepdims=True)
    sizes = np.bincount(case_of)[:, None]
    shares = (one_hot(case_of, dataset.n_cases).T @ one_hot(types, n_types)).toarray() / sizes
    excess = np.where(totals > 0, near / np.maximum(totals, 1e-30) - shares[case_of], 0)
    # One contact more is expected, or a pair of two rare types would outweigh all others.
    expected = shares[case_of, types, None] * shares[case_of] + 1 / sizes[case_of]
    return (excess / np.sqrt(expected)).astype(np.float32)


def contacts(dataset: Dataset, cells: np.ndarray, types: np.ndarray, around: np.ndarray) -> np.ndarray:
    """Average the marked cells' `surroundings` into (samples x neighbours' types x own types)."""
    n_types = around.shape[1]
    groups = one_hot(dataset.case_of * n_types + types, dataset.n_cases * n_types, dataset.cell_weights(cells))
    return (groups.T @ around).reshape(-1, n_types, n_types).transpose(0, 2, 1)
