"""Any kind of X, as one kind of matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from scbinn._slots import lookup

_CHUNK_ELEMENTS = 2**24


def read_values(adata: AnnData, layer: str | None, columns: np.ndarray | None = None) -> sparse.csr_array:
    """Copy some columns of X or a layer, whether dense, sparse or on disk, into a canonical CSR matrix."""
    chunks = [chunk if columns is None else chunk[:, columns] for chunk in read_chunks(adata, layer)]
    return sparse.vstack(chunks, format="csr").sorted_indices()


def read_chunks(adata: AnnData, layer: str | None) -> Iterator[sparse.csr_array]:
    """Yield X or a layer in runs of rows, refusing infinities."""
    matrix: Any = adata.X if layer is None else lookup(adata, "layers", layer, "layer")
    where = "X" if layer is None else f"layers[{layer!r}]"
    if matrix is None:
        raise ValueError("The data has no X. Name the layer that holds the values with layer=.")
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{where} holds {matrix.dtype} values, not numbers. Convert it with .astype('float32').")
    if hasattr(matrix, "format") and matrix.format != "csr":
        matrix = sparse.csr_array(matrix if sparse.issparse(matrix) else matrix.to_memory())

    step = max(1, _CHUNK_ELEMENTS // adata.n_vars)
    for start in range(0, adata.n_obs, step):
        rows = matrix[start : start + step]
        rows = rows.compute() if hasattr(rows, "compute") else rows
        chunk = sparse.csr_array(rows.astype(np.result_type(rows.dtype, np.float32)))
        chunk.sum_duplicates()
        chunk.eliminate_zeros()
        if np.isinf(chunk.data).any():
            entries = chunk.tocoo()
            first = np.isinf(entries.data).argmax()
            cell, feature = adata.obs_names[start + entries.row[first]], adata.var_names[entries.col[first]]
            raise ValueError(
                f"{where} is infinite for cell {cell!r} and feature {feature!r}, as after a logarithm of zero. "
                "Use log1p, or set such values to NaN to have them filled."
            )
        yield chunk
