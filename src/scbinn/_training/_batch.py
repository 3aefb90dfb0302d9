"""Standardised batches, made in one pass over the values however their rows are scattered."""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._jit import empty, reusing_buffers
from scbinn._scaling import Scaler
from scbinn.nn import CellGraph, SparseTiles
from scbinn.nn._pattern import csr_tensor

from ._memory import available_bytes
from ._regions import Region
from ._shelf import Shelf

if TYPE_CHECKING:
    from scbinn._values import Values

MIN_SHELF_BYTES = 2**28


@dataclass(frozen=True)
class Batch:
    """A region's cells as tensors. `rows` are their places in the data, and outputs are exact for the `own` ones."""

    x: SparseTiles
    graph: CellGraph | None
    rows: Tensor
    own: Tensor

    def to(self, device: torch.device, *, non_blocking: bool = False) -> Self:
        """Copy to a device."""
        if self.rows.device == device:
            return self
        graph = None if self.graph is None else copy.deepcopy(self.graph).to(device)
        return type(self)(self.x.to(device), graph, self.rows.to(device), self.own.to(device))


@dataclass(frozen=True)
class Batches:
    """Batches that are fetched from memory or disk as they are needed."""

    regions: list[Region]
    tickets: list[int]
    shelf: Shelf
    offset: Tensor

    @classmethod
    @reusing_buffers()
    def load(cls, values: "Values", scaler: Scaler, regions: list[Region]) -> Self:
        """Read and standardise the regions' rows. Values that came from disk go back to disk, past a small budget."""
        budget = max(MIN_SHELF_BYTES, available_bytes() / 4 if values.in_memory else 0)
        loose, tiled = Shelf(min(budget, 4 * MIN_SHELF_BYTES)), Shelf(budget)
        pieces: list[list[tuple[int, int]]] = [[] for _ in regions]
        ascending, start = [np.sort(region.rows) for region in regions], 0
        for chunk in values:
            chunk, bounds = scaler.transform(chunk, values.absent), [start, start + chunk.shape[0]]
            for rows, tickets in zip(ascending, pieces, strict=True):
                if len(here := rows[slice(*rows.searchsorted(bounds))]):
                    piece = chunk[here - start]
                    tickets.append((loose.put([np.diff(piece.indptr), piece.indices, piece.data]), piece.nnz))
            start = bounds[1]

        shelved = []
        for region, rows, tickets in zip(regions, ascending, pieces, strict=True):
            tiles = SparseTiles.from_csr(
                sparse_tensor(_joined(loose, tickets, values.shape[1])), order=rows.searchsorted(region.rows)
            )
            shelved.append(tiled.put([part.numpy() for part in (tiles.starts, tiles.cells, tiles.values)]))
        return cls(regions, shelved, tiled, torch.from_numpy(scaler.offset(values.absent)))

    def __len__(self) -> int:
        return len(self.regions)

    def __getitem__(self, index: int) -> Batch:
        region = self.regions[index]
        starts, cells, values = map(torch.from_numpy, self.shelf.get(self.tickets[index]))
        x = SparseTiles(starts, cells, values, self.offset, (len(region.rows), len(self.offset)))
        return Batch(x, region.graph, torch.from_numpy(region.rows), torch.from_numpy(region.own))

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def pick(self, indices: Sequence[int]) -> Self:
        """Take some of the batches."""
        return replace(self, regions=[self.regions[i] for i in indices], tickets=[self.tickets[i] for i in indices])


def _joined(shelf: Shelf, pieces: list[tuple[int, int]], n_columns: int) -> sparse.csr_array:
    """Stack pieces, given by ticket and number of values, letting go of each once it is copied."""
    bounds = np.cumsum([0, *(size for _, size in pieces)])
    columns, data, sizes = empty(bounds[-1], dtype=np.int32), empty(bounds[-1]), [np.zeros(1, dtype=np.int32)]
    for (ticket, _), start, stop in zip(pieces, bounds, bounds[1:], strict=False):
        row_sizes, columns[start:stop], data[start:stop] = shelf.pop(ticket)
        sizes.append(row_sizes)
    # Row starts as narrow as the columns, or SciPy would widen those too.
    starts = np.concatenate(sizes).cumsum(dtype=np.int32 if bounds[-1] < 2**31 else np.int64)
    return sparse.csr_array((data, columns, starts), shape=(len(starts) - 1, n_columns))


def sparse_tensor(matrix: sparse.csr_array) -> Tensor:
    """Share a CSR matrix's memory with torch."""
    row_starts, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return csr_tensor(row_starts, columns, values, matrix.shape)
