import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from scbinn._base.threads import run

from ._kernels._intrinsics import SPARSE_TILE
from ._kernels._runs import Runs, cut_into_tiles, runs_of_features

_BLOCK_ELEMENTS = 2**23


@dataclass(frozen=True)
class SparseTiles:
    """A sparse (cells x features) input, laid out for the first layer: gene by gene within tiles of 256 cells.

    The matrix is its stored values plus an `offset` per feature, so a centred input stays sparse. Layers take a CSR
    tensor too, but then convert it at every call.

    A *run* is one feature within one tile. Each tile has its shortest runs first, so that the CPU foresees where a loop
    over a run ends. That makes products almost twice as fast.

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
    features: Tensor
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
        tiles = Runs(
            starts=np.full(n_tiles * n_features + 1, n_values),
            features=np.empty(n_tiles * n_features, np.int32),
            cells=np.empty(n_values, np.uint8),
            values=np.empty(n_values, data.dtype),
        )
        run(cut_into_tiles, n_tiles, n_values, (indptr, indices, data), order, n_features, tile_starts, tiles)
        if offset is None:
            offset = torch.zeros(n_features)
        return cls._of_runs(tiles, offset.to(x.dtype), len(order)).to(x.device)

    @classmethod
    def _of_runs(cls, runs: Sequence[np.ndarray], offset: Tensor, n_cells: int) -> Self:
        starts, features, cells, values = map(torch.from_numpy, runs)
        return cls(starts, features, cells, values, offset, (n_cells, len(offset)))

    @classmethod
    def _stacked(cls, parts: Iterable[Self], max_values: int) -> Self:
        """Put the stored values of some on top of each other, as they come. All but the last must fill their tiles."""
        # Pages that are never written take no memory.
        cells = np.empty(max_values, np.uint8)
        values = np.empty(max_values, np.float32)
        starts = [np.zeros(1, np.int64)]
        features = []
        n_cells = n_values = 0
        for part in parts:
            runs = part._runs
            entries = slice(n_values, n_values + len(runs.values))
            cells[entries] = runs.cells
            values[entries] = runs.values
            starts.append(runs.starts[1:] + n_values)
            features.append(runs.features)
            n_cells += part.shape[0]
            n_values = entries.stop
        runs = Runs(np.concatenate(starts), np.concatenate(features), cells[:n_values], values[:n_values])
        return cls._of_runs(runs, part.offset, n_cells)

    @cached_property
    def _runs(self) -> Runs:
        return Runs(self.starts.numpy(), self.features.numpy(), self.cells.numpy(), self.values.numpy())

    @property
    def _thin_terms(self) -> list[tuple[Tensor, Tensor]]:
        """The pairs of thin matrices whose products it has besides its values and offset."""
        terms = []
        if self.gaps is not None:
            # Every cell got the whole offset, so take back the part of each modality that it lacks.
            lacks_modality, modality_features = self.gaps
            terms.append((-lacks_modality, modality_features * self.offset))
        if self.low_rank is not None:
            terms.append(self.low_rank)
        return terms

    @cached_property
    def _rest(self) -> tuple[Tensor, Tensor]:
        """Two thin matrices whose product is all that is not among the stored values."""
        everywhere = self.offset.new_ones(self.shape[0], 1), self.offset[None]
        factors, loadings = zip(everywhere, *self._thin_terms, strict=True)
        return torch.cat(factors, dim=1), torch.cat(loadings)

    def _of_features(self, features: Tensor) -> Self:
        """Copy some distinct features."""
        place_of = np.full(self.shape[1], -1, dtype=np.int32)
        place_of[features.numpy()] = np.arange(len(features))
        runs = runs_of_features(self._runs, place_of, len(features) * self.n_tiles)
        return replace(
            self._of_runs(runs, self.offset[features], self.shape[0]),
            gaps=self.gaps and (self.gaps[0], self.gaps[1][:, features]),
            low_rank=self.low_rank and (self.low_rank[0], self.low_rank[1][:, features]),
        )

    @property
    def n_tiles(self) -> int:
        """The number of tiles."""
        return math.ceil(self.shape[0] / SPARSE_TILE)

    def to(self, device: torch.device | str) -> Self:
        """Copy to a device."""
        return replace(
            self,
            starts=self.starts.to(device),
            features=self.features.to(device),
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
        runs = torch.repeat_interleave(self.starts.diff())
        places = torch.stack([runs // self.shape[1] * SPARSE_TILE + self.cells, self.features[runs].long()])
        return torch.sparse_coo_tensor(places, self.values, self.shape, check_invariants=False)

    def blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield a few tiles at a time, as their rows and a (features x cells) block of values and offsets."""
        n_cells, n_features = self.shape
        step = max(1, _BLOCK_ELEMENTS // (n_features * SPARSE_TILE))
        for tile in range(0, self.n_tiles, step):
            starts = self.starts[tile * n_features : (tile + step) * n_features + 1]
            rows = slice(tile * SPARSE_TILE, min((tile + step) * SPARSE_TILE, n_cells))
            entries = slice(int(starts[0]), int(starts[-1]))
            runs = torch.repeat_interleave(starts.diff())
            features = self.features[tile * n_features + runs]
            cells = runs // n_features * SPARSE_TILE + self.cells[entries]
            block = self.offset[:, None].repeat(1, rows.stop - rows.start)
            block[features, cells] += self.values[entries]
            yield rows, block
