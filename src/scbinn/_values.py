"""Any kind of X, as runs of rows in one kind of matrix."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from anndata import AnnData
from scipy import sparse

from scbinn._slots import lookup

_CHUNK_ELEMENTS = 2**24
_CHUNK_VALUES = 2**21


class Values:
    """X or a layer, dense, sparse or on disk. Iterating yields CSR copies of a few rows, and refuses infinities.

    `positions` picks and orders the columns. Those at -1 are `absent`, and stay empty.
    """

    def __init__(self, adata: AnnData, layer: str | None, positions: np.ndarray | None = None) -> None:
        matrix: Any = adata.X if layer is None else lookup(adata, "layers", layer, "layer")
        self._where = "X" if layer is None else f"layers[{layer!r}]"
        if matrix is None:
            raise ValueError("The data has no X. Name the layer that holds the values with layer=.")
        if matrix.dtype.kind not in "biuf":
            raise TypeError(f"{self._where} holds {matrix.dtype} values, not numbers. Use .astype('float32').")
        if hasattr(matrix, "format") and matrix.format != "csr":
            matrix = sparse.csr_array(matrix if sparse.issparse(matrix) else matrix.to_memory())
        self._matrix, self._cells, self._features = matrix, adata.obs_names, adata.var_names
        self._positions = np.arange(adata.n_vars) if positions is None else positions
        self.absent = self._positions < 0
        self.shape = adata.n_obs, len(self._positions)
        self.in_memory = sparse.issparse(matrix) or isinstance(matrix, np.ndarray)
        self.n_stored = int(matrix.group["data"].size if hasattr(matrix, "group") else matrix.size)

    def __iter__(self) -> Iterator[sparse.csr_array]:
        n_rows, n_columns = self._matrix.shape
        step = max(1, min(_CHUNK_ELEMENTS // n_columns, _CHUNK_VALUES * n_rows // max(self.n_stored, 1)))
        present = np.flatnonzero(~self.absent).astype(np.int32)
        for start in range(0, n_rows, step):
            rows = self._matrix[start : start + step]
            rows = rows.compute() if hasattr(rows, "compute") else rows
            chunk = sparse.csr_array(rows.astype(np.result_type(rows.dtype, np.float32)))
            chunk.sum_duplicates()
            chunk.eliminate_zeros()
            self._refuse_infinity(chunk, start)
            chunk = chunk[:, self._positions[present]]
            columns = present[chunk.indices] if self.absent.any() else chunk.indices
            yield sparse.csr_array((chunk.data, columns, chunk.indptr), shape=(chunk.shape[0], self.shape[1]))

    def rows(self, chosen: np.ndarray) -> Iterator[sparse.csr_array]:
        """Iterate over the rows that a boolean mask picks."""
        start = 0
        for chunk in self:
            here = chosen[start : start + chunk.shape[0]]
            start += chunk.shape[0]
            if here.any():
                yield chunk if here.all() else chunk[here]

    def _refuse_infinity(self, chunk: sparse.csr_array, start: int) -> None:
        if np.isinf(chunk.data).any():
            entries = chunk.tocoo()
            first = np.isinf(entries.data).argmax()
            cell, feature = self._cells[start + entries.row[first]], self._features[entries.col[first]]
            raise ValueError(
                f"{self._where} is infinite for cell {cell!r} and feature {feature!r}, as after a logarithm of zero. "
                "Use log1p, or set such values to NaN to have them filled."
            )
