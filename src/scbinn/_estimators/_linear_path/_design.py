"""Design matrices, with a row per case. They are only ever multiplied with, so that of cells is never held.

What they multiply has the same number of columns for each fit of a `LeastSquares`, side by side.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._batching import BranchBatch
from scbinn.nn import SparseTiles, _ops
from scbinn.nn._kernels import table_times, table_transposed_times

from .._inner_folds import InnerFolds


class Design(ABC):
    """A (cases x columns) matrix `X`, each column's rough `variances`, and which cases are `covered` by it."""

    n_columns: int
    variances: np.ndarray
    covered: np.ndarray

    @abstractmethod
    def times(self, coefficients: Tensor, columns: Tensor) -> Tensor:
        """Return `X[:, columns] @ coefficients`."""

    @abstractmethod
    def transposed_times(self, by_case: Tensor, columns: Tensor) -> Tensor:
        """Return `X[:, columns].T @ by_case`."""


class TableDesign(Design):
    """A dense table, such as the samples' mean z-scores."""

    def __init__(self, table: np.ndarray, covered: np.ndarray) -> None:
        self._table = torch.from_numpy(table).float().contiguous()
        self.n_columns = table.shape[1]
        self._latest = torch.arange(table.shape[1]), self._table
        self.covered = covered

    @cached_property
    def variances(self) -> np.ndarray:  # type: ignore[override]
        return self._table.numpy()[self.covered].var(axis=0)

    def times(self, coefficients: Tensor, columns: Tensor) -> Tensor:
        return table_times(self._columns(columns), coefficients)

    def transposed_times(self, by_case: Tensor, columns: Tensor) -> Tensor:
        return table_transposed_times(self._columns(columns), by_case)

    def _columns(self, columns: Tensor) -> Tensor:
        if len(columns) == self._table.shape[1]:
            return self._table
        if not columns.equal(self._latest[0]):
            self._latest = columns, self._table[:, columns]
        return self._latest[1]


class LoadedDesign(Design):
    """Some cells' z-scores, times each of some sparse `steps` in turn."""

    def __init__(self, x: SparseTiles, steps: Sequence[sparse.csr_array] = ()) -> None:
        self._x = x
        self._steps = steps
        self.covered = np.ones((steps[-1] if steps else x).shape[0], dtype=bool)
        self.n_columns = x.shape[1]
        self.variances = np.ones(self.n_columns)

    def times(self, coefficients: Tensor, columns: Tensor) -> Tensor:
        by_cell = _ops.times(self._x, coefficients, columns).numpy()
        for step in self._steps:
            by_cell = step @ by_cell
        return torch.from_numpy(by_cell)

    def transposed_times(self, by_case: Tensor, columns: Tensor) -> Tensor:
        for step in reversed(self._steps):
            by_case = torch.from_numpy(step.T @ by_case.numpy())
        return _ops.transposed_times(self._x, by_case, columns)


class CellDesign(Design):
    """The z-scores of a branch's cells, averaged `n_hops` times over the graph, batch by batch."""

    def __init__(self, batches: Sequence["DesignBatch"], covered: np.ndarray, n_hops: int) -> None:
        self._batches = batches
        self._n_hops = n_hops
        self.covered = covered
        self.n_columns = batches[0].x.shape[1]
        self.variances = np.ones(self.n_columns)

    def times(self, coefficients: Tensor, columns: Tensor) -> Tensor:
        by_case = coefficients.new_zeros(len(self.covered), coefficients.shape[1])
        for batch in self._batches:
            by_cell = batch.averaged(_ops.times(batch.x, coefficients, columns), self._n_hops)
            by_case.index_copy_(0, batch.cases, by_cell.index_select(0, batch.own))
        return by_case

    def transposed_times(self, by_case: Tensor, columns: Tensor) -> Tensor:
        total = by_case.new_zeros(len(columns), by_case.shape[1])
        for batch in self._batches:
            by_cell = by_case.new_zeros(batch.n_cells, by_case.shape[1])
            by_cell.index_copy_(0, batch.own, by_case.index_select(0, batch.cases))
            total += _ops.transposed_times(batch.x, batch.averaged(by_cell, self._n_hops, transposed=True), columns)
        return total


class DesignBatch:
    """What a `CellDesign` needs of a batch at every pass, such as the places of its `own` cells, and their `cases`.

    As in cross-validation, the cells that a fit leaves out receive from all others, and send to none that it trains on.
    """

    def __init__(self, batch: BranchBatch, read_tiles: Callable[[], Sequence[Tensor]], folds: InnerFolds) -> None:
        # Tiles that were spilled to disk must not be held.
        self._read_tiles = read_tiles
        self._rest = batch.x.offset, batch.x.shape, batch.x.gaps, batch.x.low_rank
        self.n_cells = len(batch.cells)
        self.own = batch.own.nonzero()[:, 0]
        self.cases = batch.cells[self.own]
        self._by_fit: Tensor | None = None
        if batch.graph is None:
            return
        pattern = batch.graph.pattern
        weights = 1 / batch.graph.degree[pattern.rows].float()
        self._means = pattern.matrix(weights), pattern.transposed(weights)
        fold_of = torch.from_numpy(folds.fold_of[batch.cells.numpy()])
        if not fold_of[pattern.rows].equal(fold_of[pattern.columns]):
            kept = (fold_of[:, None] != torch.arange(folds.n_folds + 1)).float()
            # The second turns a mean over all senders, with those left out at 0, into the mean over those kept.
            self._by_fit = torch.stack([kept, kept / (self._means[0] @ kept).clamp(min=1e-30)])

    @property
    def x(self) -> SparseTiles:
        """The z-scores."""
        starts, cells, values = self._read_tiles()
        return SparseTiles(starts, cells, values, *self._rest)

    def averaged(self, values: Tensor, n_hops: int, *, transposed: bool = False) -> Tensor:
        """Average (cells x columns) over each cell and its senders so many times, or apply the transpose of that."""
        for _ in range(n_hops):
            values = self._hop(values.contiguous(), transposed)
        return values

    def _hop(self, values: Tensor, transposed: bool) -> Tensor:
        mean = self._means[transposed]
        if self._by_fit is None:
            return mean @ values
        kept, factors = self._by_fit.repeat_interleave(values.shape[1] // self._by_fit.shape[2], dim=2)
        if transposed:
            return mean @ ((1 - kept) * values) + kept * (mean @ (factors * values))
        return (1 - kept) * (mean @ values) + factors * (mean @ (kept * values))
