"""The matrix that linear learners read, with a row per case. It is only multiplied with, and so need not be held."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from scbinn._base.threads import in_threads
from scbinn._batching import LoadedData, Neighborhoods, SpillStore, gains
from scbinn.nn import SparseTiles, _ops
from scbinn.nn._kernels import table_times, table_transposed_times

_LANES_AT_ONCE = 32  # Their scores at all scales stay in the cache.
_MAX_HELD_MEANS = 1024
_MAX_HELD_VALUES = 2**26

Values = SparseTiles | Tensor  # Sparse plus low rank, or a dense table.


class _Block(NamedTuple):
    """Values that are `read` at each pass. Of several blocks, each gives its `own` rows to some `cases`."""

    read: Callable[[], Values]
    own: Tensor | None = None
    cases: Tensor | None = None

    def matmat(self, coefficients: Tensor) -> Tensor:
        values = self.read()
        product = table_times(values, coefficients) if isinstance(values, Tensor) else _ops.times(values, coefficients)
        return product if self.own is None else product.index_select(0, self.own)

    def rmatmat(self, by_case: Tensor) -> Tensor:
        values = self.read()
        by_row = by_case
        if self.own is not None and self.cases is not None:
            by_row = by_case.new_zeros(values.shape[0], by_case.shape[1])
            by_row.index_copy_(0, self.own, by_case.index_select(0, self.cases))
        if isinstance(values, Tensor):
            return table_transposed_times(values, by_row)
        return _ops.transposed_times(values, by_row)


@dataclass(frozen=True, eq=False)
class Matrix:
    """A (cases x columns) matrix `X`, with the products of SciPy's `LinearOperator` on tensors.

    Attributes
    ----------
    covered
        The cases that have values.
    budget
        The bytes past which copies go to disk.
    columns
        Those that it has, if not all.
    neighborhoods
        With these, the blocks' `width` of columns is there once for each scale, times that scale's gain.
    receivers
        The rows that are cases, if the others only take part in those means.
    """

    blocks: Sequence[_Block]
    covered: np.ndarray
    width: int
    budget: float | None = None
    columns: Tensor | None = None
    neighborhoods: Neighborhoods | None = None
    receivers: Tensor | None = None

    @classmethod
    def of_table(cls, table: np.ndarray, covered: np.ndarray | None = None) -> Self:
        """Take a dense table, such as the samples' mean z-scores."""
        values = torch.from_numpy(table).float().contiguous()
        covered = np.ones(len(table), dtype=bool) if covered is None else covered
        return cls([_Block(_held(values))], covered, table.shape[1])

    @classmethod
    def of_tiles(cls, x: SparseTiles) -> Self:
        """Take some cells' z-scores."""
        return cls([_Block(_held(x))], np.ones(x.shape[0], dtype=bool), x.shape[1])

    @classmethod
    def of_branch(cls, loaded: LoadedData, name: str, budget: float) -> Self:
        """Take the z-scores of a branch's cells."""
        blocks = []
        for batch, read_runs in zip(loaded.batches.of_branch(name), loaded.batches.readers_of(name), strict=True):
            own = batch.own.nonzero()[:, 0]
            blocks.append(_Block(_stored(batch.x, read_runs), own, batch.cells[own]))
        return cls(blocks, loaded.coverage.scopes[name].cells, len(loaded.batches.offset), budget)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cases and of columns."""
        n_cases = len(self.covered if self.receivers is None else self.receivers)
        return n_cases, len(self._gains) * self.width if self.columns is None else len(self.columns)

    @cached_property
    def variances(self) -> np.ndarray:
        """Each column's, which for z-scores is taken to be 1."""
        values = self.blocks[0].read()
        return values.numpy()[self.covered].var(axis=0) if isinstance(values, Tensor) else np.ones(self.shape[1])

    def matmat(self, coefficients: Tensor) -> Tensor:
        """Return `X @ coefficients`, which may have any number of axes after the first."""
        lanes = coefficients.flatten(1)
        if self.columns is not None:
            lanes = lanes.new_zeros(len(self._gains) * self.width, lanes.shape[1]).index_copy_(0, self.columns, lanes)
        if self.neighborhoods is None:
            return self._times(lanes).unflatten(1, coefficients.shape[1:])
        product = torch.cat([self._scales_times(some) for some in lanes.split(_LANES_AT_ONCE, dim=1)], dim=1)
        return product.unflatten(1, coefficients.shape[1:])

    def rmatmat(self, by_case: Tensor) -> Tensor:
        """Return `X.T @ by_case` in the same way."""
        lanes = by_case.flatten(1)
        if self.neighborhoods is None:
            product = self._transposed_times(lanes)
        else:
            product = torch.cat(
                [self._scales_transposed_times(some) for some in lanes.split(_LANES_AT_ONCE, dim=1)], dim=1
            )
        if self.columns is not None:
            product = product.index_select(0, self.columns)
        return product.unflatten(1, by_case.shape[1:])

    def among(self, columns: Tensor) -> Self:
        """Go from all columns to some ascending ones. Each product is quicker if they are few enough to be copied."""
        if self.neighborhoods is not None and len(columns) <= min(_MAX_HELD_MEANS, _MAX_HELD_VALUES // self.shape[0]):
            means = self._among(columns).matmat(torch.eye(len(columns)))
            return self.of_table(means.numpy(), self.covered if self.receivers is None else None)
        return self._among(columns)

    def _among(self, columns: Tensor) -> Self:
        if len(columns) == self.shape[1]:
            return self
        features, places = (columns % self.width).unique(return_inverse=True)
        if 2 * len(features) > self.width:
            return replace(self, columns=columns)
        kept = None if self.neighborhoods is None else columns // self.width * len(features) + places
        return replace(self._of_features(features), columns=kept)

    def _scales_times(self, lanes: Tensor) -> Tensor:
        assert self.neighborhoods is not None
        by_scale = lanes.unflatten(0, (-1, self.width)).transpose(0, 1) * self._gains[:, None]
        product = self.neighborhoods.combined(self._times(by_scale.flatten(1)).unflatten(1, by_scale.shape[1:]))
        return product if self.receivers is None else product[self.receivers]

    def _scales_transposed_times(self, lanes: Tensor) -> Tensor:
        assert self.neighborhoods is not None
        if self.receivers is not None:
            lanes = lanes.new_zeros(len(self.covered), lanes.shape[1]).index_copy_(0, self.receivers, lanes)
        sent = self.neighborhoods.spread(lanes)
        by_scale = self._transposed_times(sent.flatten(1)).unflatten(1, sent.shape[1:]) * self._gains[:, None]
        return by_scale.transpose(0, 1).flatten(0, 1)

    @property
    def _gains(self) -> Tensor:
        return Tensor(gains(() if self.neighborhoods is None else self.neighborhoods.hops))

    def _times(self, lanes: Tensor) -> Tensor:
        if self.blocks[0].cases is None:
            return self.blocks[0].matmat(lanes)
        by_case = lanes.new_zeros(len(self.covered), lanes.shape[1])
        for block, product in zip(self.blocks, in_threads(lambda block: block.matmat(lanes), self.blocks), strict=True):
            assert block.cases is not None
            by_case.index_copy_(0, block.cases, product)
        return by_case

    def _transposed_times(self, lanes: Tensor) -> Tensor:
        if self.blocks[0].cases is None:
            return self.blocks[0].rmatmat(lanes)
        return sum(in_threads(lambda block: block.rmatmat(lanes), self.blocks), lanes.new_zeros(()))

    def _of_features(self, columns: Tensor) -> Self:
        store = None if self.budget is None else SpillStore(self.budget)

        def copied(block: _Block) -> _Block:
            values = block.read()
            if isinstance(values, Tensor):
                return block._replace(read=_held(values[:, columns].contiguous()))
            x = values._of_features(columns)
            return block._replace(
                read=_held(x) if store is None else _stored(x, partial(store.get, store.put(x._runs)))
            )

        return replace(self, blocks=[copied(block) for block in self.blocks], width=len(columns))


def _held(values: Values) -> Callable[[], Values]:
    return lambda: values


def _stored(x: SparseTiles, read_runs: Callable[[], Sequence[np.ndarray]]) -> Callable[[], Values]:
    """Return a function that gives some tiles again. It does not hold their runs, which may have gone to disk."""
    offset = x.offset
    n_cells = x.shape[0]
    gaps = x.gaps
    low_rank = x.low_rank
    return lambda: replace(SparseTiles._of_runs(read_runs(), offset, n_cells), gaps=gaps, low_rank=low_rank)
