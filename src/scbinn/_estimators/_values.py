"""The z-scores that simple models read. Those of one fold share what any of them has loaded."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from scipy import sparse

from scbinn._base.threads import in_threads
from scbinn._batching import sparse_tensor
from scbinn._dataset import Dataset, LowRank, Preprocessor, ZScores
from scbinn.nn import SparseTiles
from scbinn.nn._kernels._intrinsics import SPARSE_TILE

_MIN_BLOCK_TILES = 8
_MAX_BLOCKS = 64


@dataclass(frozen=True)
class SelectedValues:
    """The `selected` features of some `zscores`, plus the terms that are `added`."""

    zscores: ZScores
    selected: np.ndarray
    added: tuple[LowRank, ...] = ()
    _tiles: dict[bytes, SparseTiles] = field(default_factory=dict)
    _sums: dict[bytes, np.ndarray] = field(default_factory=dict)

    @classmethod
    def of(cls, dataset: Dataset, preprocessor: Preprocessor, selected: np.ndarray) -> Self:
        """Take up the dataset's latest, if they are the same."""
        zscores = dataset.zscores(preprocessor)
        return dataset.shared("selected values", (zscores, selected.tobytes()), lambda: cls(zscores, selected))

    def unaligned(self) -> Self:
        """Put the batches back where they were."""
        return replace(self, added=(self.zscores.misalignment(),))

    def tiles(self, cells: np.ndarray) -> SparseTiles:
        """Return those of the marked cells. All that is not stored is in their `low_rank` term."""
        key = cells.tobytes()
        if key not in self._tiles:
            self._tiles[key] = SparseTiles._stacked(list(in_threads(self._stored_tiles, _blocks(cells))))
        rest = LowRank.sum([self.zscores.rest, *self.added], self.zscores.shape)
        low_rank = torch.from_numpy(rest.factors[cells].toarray()), torch.from_numpy(rest.loadings[:, self.selected])
        return replace(self._tiles[key], low_rank=low_rank)

    def means(self, group_of: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Average the marked cells by group. A feature that none of a group's cells has is NaN."""
        members = sparse.csr_array((cells.astype(np.float32), (np.arange(len(cells)), group_of)))
        key = group_of.tobytes() + cells.tobytes()
        if key not in self._sums:
            self._sums[key] = self.zscores.sums(members)
        sums = self._sums[key] + sum((members.T @ term.factors) @ term.loadings for term in self.added)
        n_measured = members.T @ self.zscores.measured.astype(np.float32) @ self.zscores.spans
        with np.errstate(invalid="ignore"):
            return (sums / n_measured)[:, self.selected]

    def _stored_tiles(self, cells: np.ndarray) -> SparseTiles:
        return SparseTiles.from_csr(sparse_tensor(self.zscores.load(cells).select(self.selected).stored))


def _blocks(cells: np.ndarray) -> Iterator[np.ndarray]:
    """Split a mask into runs of whole tiles, each of which is loaded while it stays in the cache."""
    ranks = cells.cumsum() - 1
    n_cells = int(cells.sum())
    size = SPARSE_TILE * max(_MIN_BLOCK_TILES, -(-n_cells // (SPARSE_TILE * _MAX_BLOCKS)))
    block_of = np.where(cells, ranks // size, -1)
    for block in range(max(1, -(-n_cells // size))):
        yield block_of == block
