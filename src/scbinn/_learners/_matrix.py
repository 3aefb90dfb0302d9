"""The matrix that linear learners read, with a row per case. It is only multiplied with, and so need not be held."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._base.threads import in_threads
from scbinn._batching import LoadedData, SpillStore
from scbinn.nn import CellGraph, SparseTiles, _ops
from scbinn.nn._kernels import table_times, table_transposed_times

Values = SparseTiles | Tensor  # Sparse plus low rank, or a dense table.


class _Block(NamedTuple):
    """Values that are `read` at each pass, times each of some sparse `steps` in turn.

    Where there are several blocks, each gives its `own` rows to some `cases`.
    """

    read: Callable[[], Values]
    steps: Sequence[sparse.csr_array] = ()
    own: Tensor | None = None
    cases: Tensor | None = None

    def matmat(self, coefficients: Tensor) -> Tensor:
        values = self.read()
        product = table_times(values, coefficients) if isinstance(values, Tensor) else _ops.times(values, coefficients)
        for step in self.steps:
            product = torch.from_numpy(step @ product.numpy())
        return product if self.own is None else product.index_select(0, self.own)

    def rmatmat(self, by_case: Tensor) -> Tensor:
        values = self.read()
        by_row = by_case
        if self.own is not None and self.cases is not None:
            by_row = by_case.new_zeros(values.shape[0], by_case.shape[1])
            by_row.index_copy_(0, self.own, by_case.index_select(0, self.cases))
        for step in reversed(self.steps):
            by_row = torch.from_numpy(step.T @ by_row.numpy())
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
        Those of the blocks' `width` that it has, if not all.
    """

    blocks: Sequence[_Block]
    covered: np.ndarray
    width: int
    budget: float | None = None
    columns: Tensor | None = None

    @classmethod
    def of_table(cls, table: np.ndarray, covered: np.ndarray | None = None) -> Self:
        """Take a dense table, such as the samples' mean z-scores."""
        values = torch.from_numpy(table).float().contiguous()
        covered = np.ones(len(table), dtype=bool) if covered is None else covered
        return cls([_Block(_held(values))], covered, table.shape[1])

    @classmethod
    def of_tiles(cls, x: SparseTiles, steps: Sequence[sparse.csr_array] = ()) -> Self:
        """Take some cells' z-scores, times each of some sparse steps in turn."""
        return cls([_Block(_held(x), steps)], np.ones((steps[-1] if steps else x).shape[0], dtype=bool), x.shape[1])

    @classmethod
    def of_branch(cls, loaded: LoadedData, name: str, n_hops: int, budget: float) -> Self:
        """Take the z-scores of a branch's cells, averaged so many times over each cell and its senders."""
        blocks = []
        for batch, read_runs in zip(loaded.batches.of_branch(name), loaded.batches.readers_of(name), strict=True):
            steps = [_mean_over_senders(batch.graph)] * n_hops if n_hops else []
            own = batch.own.nonzero()[:, 0]
            blocks.append(_Block(_stored(batch.x, read_runs), steps, own, batch.cells[own]))
        return cls(blocks, loaded.coverage.scopes[name].cells, len(loaded.batches.offset), budget)

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cases and of columns."""
        return len(self.covered), self.width if self.columns is None else len(self.columns)

    @cached_property
    def variances(self) -> np.ndarray:
        """Each column's, which for z-scores is taken to be 1."""
        values = self.blocks[0].read()
        return values.numpy()[self.covered].var(axis=0) if isinstance(values, Tensor) else np.ones(self.width)

    def matmat(self, coefficients: Tensor) -> Tensor:
        """Return `X @ coefficients`, which may have any number of axes after the first."""
        lanes = coefficients.flatten(1)
        if self.columns is not None:
            lanes = lanes.new_zeros(self.width, lanes.shape[1]).index_copy_(0, self.columns, lanes)
        if self.blocks[0].cases is None:
            return self.blocks[0].matmat(lanes).unflatten(1, coefficients.shape[1:])
        by_case = lanes.new_zeros(len(self.covered), lanes.shape[1])
        for block, product in zip(self.blocks, in_threads(lambda block: block.matmat(lanes), self.blocks), strict=True):
            assert block.cases is not None
            by_case.index_copy_(0, block.cases, product)
        return by_case.unflatten(1, coefficients.shape[1:])

    def rmatmat(self, by_case: Tensor) -> Tensor:
        """Return `X.T @ by_case` in the same way."""
        lanes = by_case.flatten(1)
        if self.blocks[0].cases is None:
            product = self.blocks[0].rmatmat(lanes)
        else:
            product = sum(in_threads(lambda block: block.rmatmat(lanes), self.blocks), lanes.new_zeros(()))
        if self.columns is not None:
            product = product.index_select(0, self.columns)
        return product.unflatten(1, by_case.shape[1:])

    def among(self, columns: Tensor) -> Self:
        """Go from all columns to some ascending ones. Up to half are copied, which makes each product quicker."""
        if len(columns) == self.width:
            return self
        if 2 * len(columns) > self.width:
            return replace(self, columns=columns)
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


def _mean_over_senders(graph: CellGraph | None) -> sparse.csr_array:
    assert graph is not None
    receivers = graph.pattern.rows.numpy()
    weights = 1 / graph.degree.float().numpy()[receivers]
    return sparse.csr_array((weights, (receivers, graph.pattern.columns.numpy())), graph.pattern.shape)
