"""Design matrices, with a row per case. They are only ever multiplied with, so that of cells is never held.

What they multiply has the same number of columns for each fit of a `LeastSquares`, side by side.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._base.threads import in_threads
from scbinn._batching import BranchBatch, SpillStore
from scbinn.nn import SparseTiles, _ops
from scbinn.nn._kernels import table_times, table_transposed_times

from .._inner_folds import InnerFolds


class Design(ABC):
    """A (cases x columns) matrix `X`, each column's rough `variances`, and which cases are `covered` by it."""

    n_columns: int
    variances: np.ndarray
    covered: np.ndarray

    @abstractmethod
    def times(self, coefficients: Tensor) -> Tensor:
        """Return `X @ coefficients`."""

    @abstractmethod
    def transposed_times(self, by_case: Tensor) -> Tensor:
        """Return `X.T @ by_case`."""

    def among(self, columns: Tensor) -> "Design":
        """Return `X[:, columns]`, for ascending ones. Up to half are copied, which makes each product quicker."""
        if len(columns) == self.n_columns:
            return self
        if 2 * len(columns) > self.n_columns:
            return _SomeColumns(self, columns)
        return self._copied(columns)

    @abstractmethod
    def _copied(self, columns: Tensor) -> "Design":
        """Copy some columns."""


class _SomeColumns(Design):
    """Some of a design's columns. The others get coefficients of zero."""

    def __init__(self, whole: Design, columns: Tensor) -> None:
        self._whole = whole
        self._columns = columns
        self.n_columns = len(columns)
        self.covered = whole.covered

    @cached_property
    def variances(self) -> np.ndarray:  # type: ignore[override]
        return self._whole.variances[self._columns.numpy()]

    def times(self, coefficients: Tensor) -> Tensor:
        of_all = coefficients.new_zeros(self._whole.n_columns, coefficients.shape[1])
        return self._whole.times(of_all.index_copy_(0, self._columns, coefficients))

    def transposed_times(self, by_case: Tensor) -> Tensor:
        return self._whole.transposed_times(by_case).index_select(0, self._columns)

    def _copied(self, columns: Tensor) -> Design:
        return self._whole._copied(self._columns[columns])


class TableDesign(Design):
    """A dense table, such as the samples' mean z-scores."""

    def __init__(self, table: np.ndarray, covered: np.ndarray) -> None:
        self._table = torch.from_numpy(table).float().contiguous()
        self.n_columns = table.shape[1]
        self.covered = covered

    @cached_property
    def variances(self) -> np.ndarray:  # type: ignore[override]
        return self._table.numpy()[self.covered].var(axis=0)

    def times(self, coefficients: Tensor) -> Tensor:
        return table_times(self._table, coefficients)

    def transposed_times(self, by_case: Tensor) -> Tensor:
        return table_transposed_times(self._table, by_case)

    def _copied(self, columns: Tensor) -> Design:
        return TableDesign(self._table[:, columns].numpy(), self.covered)


class LoadedDesign(Design):
    """Some cells' z-scores, times each of some sparse `steps` in turn."""

    def __init__(self, x: SparseTiles, steps: Sequence[sparse.csr_array] = ()) -> None:
        self._x = x
        self._steps = steps
        self.covered = np.ones((steps[-1] if steps else x).shape[0], dtype=bool)
        self.n_columns = x.shape[1]
        self.variances = np.ones(self.n_columns)

    def times(self, coefficients: Tensor) -> Tensor:
        by_cell = _ops.times(self._x, coefficients).numpy()
        for step in self._steps:
            by_cell = step @ by_cell
        return torch.from_numpy(by_cell)

    def transposed_times(self, by_case: Tensor) -> Tensor:
        for step in reversed(self._steps):
            by_case = torch.from_numpy(step.T @ by_case.numpy())
        return _ops.transposed_times(self._x, by_case)

    def _copied(self, columns: Tensor) -> Design:
        return LoadedDesign(self._x._of_features(columns), self._steps)


class CellDesign(Design):
    """The z-scores of a branch's cells, averaged `n_hops` times over the graph, batch by batch.

    Copies of its columns go to disk past a `budget` of bytes.
    """

    def __init__(self, batches: Sequence["DesignBatch"], covered: np.ndarray, n_hops: int, budget: float) -> None:
        self._batches = batches
        self._n_hops = n_hops
        self._budget = budget
        self.covered = covered
        self.n_columns = batches[0].x.shape[1]
        self.variances = np.ones(self.n_columns)

    def times(self, coefficients: Tensor) -> Tensor:
        by_case = coefficients.new_zeros(len(self.covered), coefficients.shape[1])

        def of_own_cells(batch: DesignBatch) -> Tensor:
            return batch.averaged(_ops.times(batch.x, coefficients), self._n_hops).index_select(0, batch.own)

        for batch, product in zip(self._batches, in_threads(of_own_cells, self._batches), strict=True):
            by_case.index_copy_(0, batch.cases, product)
        return by_case

    def transposed_times(self, by_case: Tensor) -> Tensor:
        def share(batch: DesignBatch) -> Tensor:
            by_cell = by_case.new_zeros(batch.n_cells, by_case.shape[1])
            by_cell.index_copy_(0, batch.own, by_case.index_select(0, batch.cases))
            return _ops.transposed_times(batch.x, batch.averaged(by_cell, self._n_hops, transposed=True))

        return sum(in_threads(share, self._batches), by_case.new_zeros(self.n_columns, by_case.shape[1]))

    def _copied(self, columns: Tensor) -> Design:
        store = SpillStore(self._budget)
        copies = in_threads(lambda batch: batch.x._of_features(columns), self._batches)
        batches = [batch.reading(x, store) for batch, x in zip(self._batches, copies, strict=True)]
        return CellDesign(batches, self.covered, self._n_hops, self._budget)


class DesignBatch:
    """What a `CellDesign` needs of a batch at every pass, such as the places of its `own` cells, and their `cases`.

    As in cross-validation, the cells that a fit leaves out receive from all others, and send to none that it trains on.
    """

    def __init__(self, batch: BranchBatch, read_runs: Callable[[], Sequence[np.ndarray]], folds: InnerFolds) -> None:
        self._keep(batch.x, read_runs)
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
        stored = SparseTiles._of_runs(self._read_runs(), self._offset, self.n_cells)
        return replace(stored, gaps=self._gaps, low_rank=self._low_rank)

    def reading(self, x: SparseTiles, store: SpillStore) -> Self:
        """Return the same cells with other values, which are put into a store."""
        batch = copy.copy(self)
        batch._keep(x, partial(store.get, store.put(x._runs)))
        return batch

    def averaged(self, values: Tensor, n_hops: int, *, transposed: bool = False) -> Tensor:
        """Average (cells x columns) over each cell and its senders so many times, or apply the transpose of that."""
        for _ in range(n_hops):
            values = self._hop(values.contiguous(), transposed)
        return values

    def _keep(self, x: SparseTiles, read_runs: Callable[[], Sequence[np.ndarray]]) -> None:
        # Runs that were spilled to disk must not be held.
        self._read_runs = read_runs
        self._offset = x.offset
        self._gaps = x.gaps
        self._low_rank = x.low_rank

    def _hop(self, values: Tensor, transposed: bool) -> Tensor:
        mean = self._means[transposed]
        if self._by_fit is None:
            return mean @ values
        kept, factors = self._by_fit.repeat_interleave(values.shape[1] // self._by_fit.shape[2], dim=2)
        if transposed:
            return mean @ ((1 - kept) * values) + kept * (mean @ (factors * values))
        return (1 - kept) * (mean @ values) + factors * (mean @ (kept * values))
