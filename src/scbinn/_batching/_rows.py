"""Getting each subgraph's standardised values, in one pass over a file however its rows are scattered."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._base.jit import empty
from scbinn._base.threads import in_threads
from scbinn._data import ZScores, take_rows
from scbinn.nn import SparseTiles
from scbinn.nn._pattern import csr_tensor

from ._memory import loading_bytes, working_budget
from ._planning import Subgraph
from ._spill import SpillStore


def load_tiles(zscores: ZScores, subgraphs: list[Subgraph]) -> Iterator[SparseTiles]:
    """Yield each subgraph's stored values. Several are in the making at a time, if they are small enough."""
    budget = working_budget(zscores)
    n_largest = max((len(subgraph.cells) for subgraph in subgraphs), default=0)
    n_at_once = int(budget // (1 + loading_bytes(zscores, n_largest)))
    sorting_store = SpillStore(budget)
    # A large subgraph takes less memory if it is standardised a chunk at a time.
    modalities = [
        Rows(zscores, modality)
        if matrix.has_random_access and n_at_once
        else SortedRows(zscores, modality, subgraphs, sorting_store)
        for modality, matrix in zscores.matrices.items()
    ]
    return in_threads(partial(_tiles_of, modalities), subgraphs, n_at_once)


class Rows:
    """One modality's standardised rows, which are read when they are asked for."""

    def __init__(self, zscores: ZScores, modality: str) -> None:
        self._zscores = zscores
        self._modality = modality
        self._matrix = zscores.matrices[modality]
        # Cells that lack the modality all point past its last row.
        self._row_of = np.full(zscores.n_cells, len(self._matrix.cells))
        self._row_of[self._matrix.cells] = np.arange(len(self._matrix.cells))

    def pop(self, subgraph: Subgraph) -> tuple[sparse.csr_array, np.ndarray]:
        """Return a subgraph's rows and an empty one, once. Also returns the row of each of its cells."""
        rows = self._row_of[subgraph.cells]
        ascending = np.sort(rows)
        row_sizes, columns, values = self._read(subgraph, ascending[ascending < len(self._matrix.cells)])
        # Row starts as narrow as the columns, or SciPy would widen those too.
        index_type = np.int32 if len(values) < 2**31 else np.int64
        row_starts = np.concatenate([[0], row_sizes, [0]]).cumsum(dtype=index_type)
        x = sparse.csr_array((values, columns, row_starts), shape=(len(row_starts) - 1, self._matrix.n_features))
        return x, ascending.searchsorted(rows)

    def _read(self, subgraph: Subgraph, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the sizes, columns and values of a subgraph's ascending rows."""
        x = self._zscores.stored(self._modality, self._matrix.cells[rows], self._matrix.take(rows))
        return np.diff(x.indptr), x.indices, x.data


class _Piece(NamedTuple):
    ticket: int
    n_values: int


class SortedRows(Rows):
    """Rows that are read in the matrix's order, and sorted by subgraph into a store."""

    def __init__(self, zscores: ZScores, modality: str, subgraphs: list[Subgraph], store: SpillStore) -> None:
        super().__init__(zscores, modality)
        self._store = store
        self._pieces: dict[Subgraph, list[_Piece]] = {subgraph: [] for subgraph in subgraphs}

        is_planned = np.zeros(zscores.n_cells, dtype=bool)
        for subgraph in subgraphs:
            is_planned[subgraph.cells] = True
        ascending_rows = {subgraph: np.sort(self._row_of[subgraph.cells]) for subgraph in subgraphs}
        for parts in zscores.map_chunks(partial(self._share_out, ascending_rows), modality, is_planned):
            for subgraph, (sizes, columns, values) in parts.items():
                self._pieces[subgraph].append(_Piece(store.put([sizes, columns, values]), len(values)))

    def _share_out(
        self, ascending_rows: dict[Subgraph, np.ndarray], cells: np.ndarray, chunk: sparse.csr_array
    ) -> dict[Subgraph, tuple[np.ndarray, ...]]:
        """Cut out each subgraph's part of some cells' chunk, as row sizes, columns and values."""
        if not len(cells):
            return {}
        rows = self._row_of[cells]
        wanted = [own[slice(*own.searchsorted([rows[0], rows[-1] + 1]))] for own in ascending_rows.values()]
        by_subgraph = take_rows(chunk, rows.searchsorted(np.concatenate(wanted)))
        bounds = np.cumsum([0, *map(len, wanted)])
        parts: dict[Subgraph, tuple[np.ndarray, ...]] = {}
        for subgraph, (first, end) in zip(ascending_rows, pairwise(bounds), strict=True):
            if first < end:
                starts = by_subgraph.indptr[first : end + 1]
                entries = slice(starts[0], starts[-1])
                parts[subgraph] = np.diff(starts), by_subgraph.indices[entries], by_subgraph.data[entries]
        return parts

    def _read(self, subgraph: Subgraph, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Stack a subgraph's pieces, letting go of each."""
        pieces = self._pieces.pop(subgraph)
        n_values = sum(piece.n_values for piece in pieces)
        columns = empty(n_values, dtype=np.int32)
        values = empty(n_values)
        row_sizes = [np.empty(0, dtype=np.int32)]
        start = 0
        for piece in pieces:
            entries = slice(start, start + piece.n_values)
            sizes, columns[entries], values[entries] = self._store.pop(piece.ticket)
            row_sizes.append(sizes)
            start = entries.stop
        return np.concatenate(row_sizes), columns, values


def _tiles_of(modalities: Sequence[Rows], subgraph: Subgraph) -> SparseTiles:
    """Put a subgraph's modalities side by side."""
    if len(modalities) == 1:
        x, order = modalities[0].pop(subgraph)
        return SparseTiles.from_csr(sparse_tensor(x), order=order)
    stacks = (modality.pop(subgraph) for modality in modalities)
    x = sparse.hstack([stack[order] for stack, order in stacks], "csr")
    return SparseTiles.from_csr(sparse_tensor(x))


def sparse_tensor(matrix: sparse.csr_array) -> Tensor:
    """Share a CSR matrix's memory with torch."""
    row_starts, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return csr_tensor(row_starts, columns, values, matrix.shape)
