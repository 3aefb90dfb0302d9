from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from ._kernels._linear import SPARSE_TILE, cut_into_tiles
from ._kernels._runtime import run

_BLOCK_ELEMENTS = 2**23


@dataclass(frozen=True)
class SparseTiles:
    """A sparse (cells x features) input, laid out for the first layer: gene by gene within tiles of 256 cells.

    The matrix is its stored values plus an `offset` per feature, so a centred input stays sparse. Layers take a CSR
    tensor too, but then convert it at every call.

    `gaps` marks blocks that were not measured, and are zero whatever the offset: which cells lack each modality
    (cells x modalities), and which features each has (modalities x features).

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

    @classmethod
    def from_csr(cls, x: Tensor, *, offset: Tensor | None = None, order: np.ndarray | None = None) -> Self:
        """Convert a CSR tensor without repeated entries, optionally taking its rows in another `order`."""
        n_features = x.shape[1]
        if offset is not None and offset.shape != (n_features,):
            raise ValueError(f"offset must have the shape ({n_features},), not {tuple(offset.shape)}.")
        csr = tuple(part.detach().cpu().numpy() for part in (x.crow_indices(), x.col_indices(), x.values()))
        order = np.arange(x.shape[0]) if order is None else order
        row_starts = np.concatenate([[0], np.diff(csr[0])[order].cumsum(dtype=np.int64)])
        n_tiles, size = -(-len(order) // SPARSE_TILE), row_starts[-1]
        tiles = np.full(n_tiles * n_features + 1, size), np.empty(size, np.uint8), np.empty(size, csr[2].dtype)
        run(cut_into_tiles, n_tiles, size, csr, order, n_features, row_starts[::SPARSE_TILE].copy(), tiles)
        starts, cells, values = map(torch.from_numpy, tiles)
        offset = values.new_zeros(n_features) if offset is None else offset.to(values)
        return cls(starts, cells, values, offset, (len(order), n_features)).to(x.device)

    @property
    def n_tiles(self) -> int:
        """The number of tiles."""
        return -(-self.shape[0] // SPARSE_TILE)

    def to(self, device: torch.device | str) -> Self:
        """Copy to a device."""
        starts, cells, values, offset = (p.to(device) for p in (self.starts, self.cells, self.values, self.offset))
        gaps = self.gaps and (self.gaps[0].to(device), self.gaps[1].to(device))
        return replace(self, starts=starts, cells=cells, values=values, offset=offset, gaps=gaps)

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield a few tiles at a time, as their rows and a (features x cells) block of bounded size, gaps aside."""
        n_cells, n_features = self.shape
        step = max(1, _BLOCK_ELEMENTS // (n_features * SPARSE_TILE))
        for tile in range(0, self.n_tiles, step):
            starts = self.starts[tile * n_features : (tile + step) * n_features + 1]
            rows = slice(tile * SPARSE_TILE, min((tile + step) * SPARSE_TILE, n_cells))
            entries, runs = slice(int(starts[0]), int(starts[-1])), torch.repeat_interleave(starts.diff())
            block = self.offset[:, None].repeat(1, rows.stop - rows.start)
            block[runs % n_features, runs // n_features * SPARSE_TILE + self.cells[entries]] += self.values[entries]
            yield rows, block
