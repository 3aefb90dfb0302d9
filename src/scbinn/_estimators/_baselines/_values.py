"""The z-scores that simple models read. Those of one fold share what any of them has loaded."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch
from scipy import sparse

from scbinn._batching import Subgraph, load_tiles
from scbinn._data import Dataset, LowRank, Preprocessor, ZScores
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
        zscores = preprocessor.zscores(dataset)
        return dataset.shared("selected values", (zscores, selected.tobytes()), lambda: cls(zscores, selected))

    def unaligned(self) -> Self:
        """Put the batches back where they were."""
        return replace(self, added=(self.zscores.misalignment(),))

    def tiles(self, cells: np.ndarray) -> SparseTiles:
        """Return those of the marked cells. All that is not stored is in their `low_rank` term."""
        key = cells.tobytes()
        if key not in self._tiles:
            self._tiles[key] = self._with_term(self._stored_tiles(cells), cells, self.zscores.rest)
        if not self.added:
            return self._tiles[key]
        rest = LowRank.sum([self.zscores.rest, *self.added], self.zscores.shape)
        return self._with_term(self._tiles[key], cells, rest)

    def means(self, group_of: np.ndarray, cells: np.ndarray) -> np.ndarray:
        """Average the marked cells by group. A feature that none of a group's cells has is NaN."""
        members = sparse.csr_array((cells.astype(np.float32), (np.arange(len(cells)), group_of)))
        key = group_of.tobytes() + cells.tobytes()
        if key not in self._sums:
            self._sums[key] = self.zscores.sums(members)
        sums = self._sums[key] + sum((members.T @ term.factors) @ term.loadings for term in self.added)
        n_measured = members.T @ self.zscores.measured.astype(np.float32) @ self.zscores.spans
        return (sums / np.where(n_measured > 0, n_measured, np.nan))[:, self.selected]

    def _stored_tiles(self, cells: np.ndarray) -> SparseTiles:
        blocks = load_tiles(self.zscores, _blocks(np.flatnonzero(cells)))
        if not self.selected.all():
            features = torch.from_numpy(np.flatnonzero(self.selected))
            blocks = (block._of_features(features) for block in blocks)
        return SparseTiles._stacked(blocks, self.zscores.n_stored)

    def _with_term(self, stored: SparseTiles, cells: np.ndarray, term: LowRank) -> SparseTiles:
        factors = torch.from_numpy(term.factors[cells].toarray())
        return replace(stored, low_rank=(factors, torch.from_numpy(term.loadings[:, self.selected])))


def _blocks(cells: np.ndarray) -> list[Subgraph]:
    """Split a list of cells into runs of whole tiles, each of which is loaded while it stays in the cache."""
    size = SPARSE_TILE * max(_MIN_BLOCK_TILES, -(-len(cells) // (SPARSE_TILE * _MAX_BLOCKS)))
    return [Subgraph(block, None, None) for block in np.split(cells, range(size, len(cells), size))]
