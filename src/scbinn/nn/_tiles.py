import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from scbinn._base.threads import run

from ._kernels._linear import SPARSE_TILE, cut_into_tiles

_BLOCK_ELEMENTS = 2**23


@dataclass(frozen=True)
class SparseTiles:
    """A sparse (cells x features) input, laid out for the first layer: gene by gene within tiles of 256 cells.

    The matrix is its stored values plus an `offset` per feature, so a centred input stays sparse. Layers take a CSR
    tensor too, but then convert it at every call.

    `gaps` marks blocks that were not measured, and are zero whatever the offset: which cells lack each modality
    (cells x modalities), and which features each has (modalities x features). `low_rank` is a pair of thin matrices,
    (cells x k) and (k x features), whose product is added.

    Examples
    --------
    >>> x = SparseTiles.from_csr(torch.tensor([[0.0, 2.0], [3.0, 0.0]]).to_sparse_csr(), offset=-torch.ones(2))
    >>> [block.T.tolist() for _, block in x.blocks()]
    [[[-1.0, 1.0], [2.0, -1.0]]]
    """

    starts: Tensor
    cells: Tensor
    values: Tensor
    offset: Tensor
    shape: tuple[int, int]
    gaps: tuple[Tensor, Tensor] | None = None
    low_rank: tuple[Tensor, Tensor] | None = None

    @classmethod
    def from_csr(cls, x: Tensor, *, offset: Tensor | None = None, order: np.ndarray | None = None) -> Self:
        """Convert a CSR tensor without repeated entries, optionally taking its rows in another `order`."""
        n_features = x.shape[1]
        if offset is not None and offset.shape != (n_features,):
            raise ValueError(f"offset must have the shape ({n_features},), not {tuple(offset.shape)}.")
        indptr, indices, data = (
            part.detach().cpu().numpy() for part in (x.crow_indices(), x.col_indices(), x.values())
        )
        if order is None:
            order = np.arange(x.shape[0])
        row_sizes = np.diff(indptr)[order]
        row_starts = np.concatenate([[0], row_sizes.cumsum(dtype=np.int64)])
        tile_starts = row_starts[::SPARSE_TILE].copy()
        n_values = row_starts[-1]
        n_tiles = math.ceil(len(order) / SPARSE_TILE)
        tiles = (
            np.full(n_tiles * n_features + 1, n_values),
            np.empty(n_values, np.uint8),
            np.empty(n_values, data.dtype),
        )
        run(cut_into_tiles, n_tiles, n_values, (indptr, indices, data), order, n_features, tile_starts, tiles)
        starts, cells, values = map(torch.from_numpy, tiles)
        if offset is None:
            offset = values.new_zeros(n_features)
        return cls(starts, cells, values, offset.to(values), (len(order), n_features)).to(x.device)

    @classmethod
    def _stacked(cls, parts: Sequence[Self]) -> Self:
        """Put the stored values of some on top of each other. All but the last must fill their tiles."""
        first_entries = np.cumsum([0, *(len(part.values) for part in parts)])
        starts = [part.starts[:-1] + first for part, first in zip(parts, first_entries, strict=False)]
        cells = np.concatenate([part.cells for part in parts])
        values = np.concatenate([part.values for part in parts])
        shape = sum(part.shape[0] for part in parts), parts[0].shape[1]
        all_starts = torch.cat([*starts, torch.from_numpy(first_entries[-1:])])
        return cls(all_starts, torch.from_numpy(cells), torch.from_numpy(values), parts[0].offset, shape)

    @property
    def n_tiles(self) -> int:
        """The number of tiles."""
        return math.ceil(self.shape[0] / SPARSE_TILE)

    def to(self, device: torch.device | str) -> Self:
        """Copy to a device."""
        return replace(
            self,
            starts=self.starts.to(device),
            cells=self.cells.to(device),
            values=self.values.to(device),
            offset=self.offset.to(device),
            gaps=self.gaps and (self.gaps[0].to(device), self.gaps[1].to(device)),
            low_rank=self.low_rank and (self.low_rank[0].to(device), self.low_rank[1].to(device)),
        )

    @cached_property
    def by_cell(self) -> Tensor:
        """The stored values as a (cells x features) CSR tensor."""
        return self._entries().coalesce().to_sparse_csr()

    @cached_property
    def by_feature(self) -> Tensor:
        """Its transpose."""
        return self._entries().t().coalesce().to_sparse_csr()

    def _entries(self) -> Tensor:
        runs = torch.repeat_interleave(self.starts.diff())  # A run is one feature within one tile.
        places = torch.stack([runs // self.shape[1] * SPARSE_TILE + self.cells, runs % self.shape[1]])
        return torch.sparse_coo_tensor(places, self.values, self.shape, check_invariants=False)

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield a few tiles at a time, as their rows and a (features x cells) block of values and offsets."""
        n_cells, n_features = self.shape
        step = max(1, _BLOCK_ELEMENTS // (n_features * SPARSE_TILE))
        for tile in range(0, self.n_tiles, step):
            starts = self.starts[tile * n_features : (tile + step) * n_features + 1]
            rows = slice(tile * SPARSE_TILE, min((tile + step) * SPARSE_TILE, n_cells))
            entries = slice(int(starts[0]), int(starts[-1]))
            # Each entry's run, which is one feature within one tile.
            runs = torch.repeat_interleave(starts.diff())
            features = runs % n_features
            cells = runs // n_features * SPARSE_TILE + self.cells[entries]
            block = self.offset[:, None].repeat(1, rows.stop - rows.start)
            block[features, cells] += self.values[entries]
            yield rows, block
