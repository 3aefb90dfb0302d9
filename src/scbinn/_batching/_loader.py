"""Standardised batches, made in one pass over the values however their rows are scattered."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._base.jit import empty, reusing_buffers
from scbinn._base.threads import in_threads
from scbinn._dataset import Dataset, LowRank, ZScores, take_rows
from scbinn.nn import CellGraph, SparseTiles
from scbinn.nn._pattern import csr_tensor

from ._coverage import Coverage
from ._memory import available_bytes
from ._planning import BatchPlan, Edges, Subgraph
from ._spill import SpillStore

MIN_BUDGET_BYTES = 2**27


@dataclass(frozen=True)
class BranchBatch:
    """A `Subgraph` as tensors, with its z-scores and, for a model that reads them, its cells' types."""

    x: SparseTiles
    graph: CellGraph | None
    cells: Tensor
    slots: Tensor | None
    types: Tensor | None

    @property
    def own(self) -> Tensor:
        """Whether each cell belongs to one of the batch's cases, and not to the halo."""
        if self.slots is None:
            return torch.ones_like(self.cells, dtype=torch.bool)
        return self.slots >= 0

    def to(self, device: torch.device) -> Self:
        """Copy to a device."""
        if self.cells.device == device:
            return self
        graph = None if self.graph is None else copy.deepcopy(self.graph).to(device)
        slots = None if self.slots is None else self.slots.to(device)
        types = None if self.types is None else self.types.to(device)
        return type(self)(self.x.to(device), graph, self.cells.to(device), slots, types)


@dataclass(frozen=True)
class Batch:
    """Some cases, and their cells in each branch that has any."""

    cases: Tensor
    branches: dict[str, BranchBatch]

    def to(self, device: torch.device) -> Self:
        """Copy to a device."""
        return type(self)(self.cases.to(device), {name: branch.to(device) for name, branch in self.branches.items()})


@dataclass(frozen=True)
class Batches:
    """Batches that are fetched from memory or disk as they are needed. They do not refer to the dataset.

    Attributes
    ----------
    tickets
        Where the `store` has each subgraph's values.
    offset, lacking, spans, low_rank
        As in `SparseTiles`: what a zero count becomes, which modalities each cell lacks, their features, and the
        corrections.
    cell_types, n_types
        A code for each of the dataset's cells, and the number of codes.
    """

    plans: list[BatchPlan]
    tickets: dict[Subgraph, int]
    store: SpillStore
    offset: Tensor
    lacking: Tensor
    spans: Tensor
    low_rank: LowRank
    cell_types: np.ndarray | None = None
    n_types: int = 1

    @classmethod
    @reusing_buffers()
    def load(cls, zscores: ZScores, plans: list[BatchPlan]) -> Self:
        """Read and standardise the planned cells. Values that came from disk go back to disk, past a small budget."""
        budget: float = MIN_BUDGET_BYTES
        if all(matrix.in_memory for matrix in zscores.matrices.values()):
            budget = max(budget, available_bytes() / 4)
        subgraphs = list(dict.fromkeys(subgraph for plan in plans for subgraph in plan.subgraphs.values()))
        sorting_store = SpillStore(min(budget, 4 * MIN_BUDGET_BYTES))
        modalities = [_SortedRows(zscores, modality, subgraphs, sorting_store) for modality in zscores.matrices]

        store = SpillStore(budget)
        tickets = {}
        for subgraph, tiles in zip(subgraphs, in_threads(partial(_tiles, modalities), subgraphs), strict=True):
            tickets[subgraph] = store.put([tiles.starts.numpy(), tiles.cells.numpy(), tiles.values.numpy()])

        has_gaps = ~zscores.measured.all(axis=0)
        offset = torch.from_numpy(zscores.offset)
        lacking = torch.from_numpy(~zscores.measured[:, has_gaps])
        spans = torch.from_numpy(zscores.spans[has_gaps])
        return cls(plans, tickets, store, offset, lacking, spans, zscores.low_rank)

    @property
    def n_cells(self) -> int:
        """The number of cells in the dataset."""
        return len(self.lacking)

    @property
    def n_bytes(self) -> int:
        """The size of the planned batches' stored values."""
        subgraphs = {subgraph for plan in self.plans for subgraph in plan.subgraphs.values()}
        return sum(self.store.n_bytes(self.tickets[subgraph]) for subgraph in subgraphs)

    def __len__(self) -> int:
        return len(self.plans)

    def __getitem__(self, index: int) -> Batch:
        plan = self.plans[index]
        fetched = {subgraph: self._fetch(subgraph) for subgraph in set(plan.subgraphs.values())}
        branches = {name: fetched[subgraph] for name, subgraph in plan.subgraphs.items()}
        return Batch(torch.from_numpy(plan.cases), branches)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def of_branch(self, name: str) -> Iterator[BranchBatch]:
        """Iterate over one branch's cells."""
        return (self._fetch(plan.subgraphs[name]) for plan in self.plans if name in plan.subgraphs)

    def readers_of(self, name: str) -> Iterator[Callable[[], Sequence[Tensor]]]:
        """Yield, beside `of_branch`, functions that fetch only its tiles' `starts`, `cells` and `values` again."""
        return (partial(self._tiles, plan.subgraphs[name]) for plan in self.plans if name in plan.subgraphs)

    def pick(self, indices: Iterable[int]) -> Self:
        """Take some of the batches."""
        return replace(self, plans=[self.plans[index] for index in indices])

    def first(self, n_most: int) -> Self:
        """Take the first few batches."""
        return replace(self, plans=self.plans[:n_most])

    def _tiles(self, subgraph: Subgraph) -> list[Tensor]:
        return list(map(torch.from_numpy, self.store.get(self.tickets[subgraph])))

    def _fetch(self, subgraph: Subgraph) -> BranchBatch:
        starts, tile_cells, values = self._tiles(subgraph)
        cells = torch.from_numpy(subgraph.cells)
        gaps = (self.lacking[cells].float(), self.spans) if len(self.spans) else None
        low_rank = None
        if len(self.low_rank.loadings):
            factors = self.low_rank.factors[subgraph.cells].toarray()
            low_rank = torch.from_numpy(factors), torch.from_numpy(self.low_rank.loadings)
        x = SparseTiles(starts, tile_cells, values, self.offset, (len(cells), len(self.offset)), gaps, low_rank)
        slots = None if subgraph.slots is None else torch.from_numpy(subgraph.slots)
        types = None if self.cell_types is None else torch.from_numpy(self.cell_types[subgraph.cells])
        graph = subgraph.graph.prepared() if isinstance(subgraph.graph, Edges) else subgraph.graph
        return BranchBatch(x, graph, cells, slots, types)


class LoadedData(NamedTuple):
    """What a network reads of a dataset, and batches that hold it."""

    coverage: Coverage
    batches: Batches

    @property
    def dataset(self) -> Dataset:
        """The whole dataset."""
        return self.coverage.dataset


class _Piece(NamedTuple):
    ticket: int
    n_values: int


class _SortedRows:
    """One modality's standardised rows, sorted by subgraph as they are read."""

    def __init__(self, zscores: ZScores, modality: str, subgraphs: list[Subgraph], store: SpillStore) -> None:
        matrix = zscores.matrices[modality]
        self._store = store
        self._n_columns = matrix.n_features
        # Cells that lack the modality all point past its last row.
        self._row_of = np.full(zscores.n_cells, len(matrix.cells))
        self._row_of[matrix.cells] = np.arange(len(matrix.cells))
        self._pieces: dict[Subgraph, list[_Piece]] = {subgraph: [] for subgraph in subgraphs}

        is_planned = np.zeros(zscores.n_cells, dtype=bool)
        for subgraph in subgraphs:
            is_planned[subgraph.cells] = True
        self._ascending_rows = {subgraph: np.sort(self._row_of[subgraph.cells]) for subgraph in subgraphs}
        for parts in zscores.map_chunks(self._share_out, modality, is_planned):
            for subgraph, (sizes, columns, values) in parts.items():
                self._pieces[subgraph].append(_Piece(store.put([sizes, columns, values]), len(values)))

    def _share_out(self, cells: np.ndarray, chunk: sparse.csr_array) -> dict[Subgraph, tuple[np.ndarray, ...]]:
        """Cut out each subgraph's part of some cells' chunk, as row sizes, columns and values."""
        if not len(cells):
            return {}
        rows = self._row_of[cells]
        wanted = [own[slice(*own.searchsorted([rows[0], rows[-1] + 1]))] for own in self._ascending_rows.values()]
        by_subgraph = take_rows(chunk, rows.searchsorted(np.concatenate(wanted)))
        bounds = np.cumsum([0, *map(len, wanted)])
        parts: dict[Subgraph, tuple[np.ndarray, ...]] = {}
        for subgraph, (first, end) in zip(self._ascending_rows, pairwise(bounds), strict=True):
            if first < end:
                starts = by_subgraph.indptr[first : end + 1]
                entries = slice(starts[0], starts[-1])
                parts[subgraph] = np.diff(starts), by_subgraph.indices[entries], by_subgraph.data[entries]
        return parts

    def pop(self, subgraph: Subgraph) -> tuple[sparse.csr_array, np.ndarray]:
        """Stack a subgraph's pieces and an empty row, letting go of each. Also returns the row of each of its cells."""
        pieces = self._pieces.pop(subgraph)
        n_values = sum(piece.n_values for piece in pieces)
        columns = empty(n_values, dtype=np.int32)
        values = empty(n_values)
        row_sizes = []
        start = 0
        for piece in pieces:
            entries = slice(start, start + piece.n_values)
            sizes, columns[entries], values[entries] = self._store.pop(piece.ticket)
            row_sizes.append(sizes)
            start = entries.stop
        zero = np.zeros(1, dtype=np.int32)
        # Row starts as narrow as the columns, or SciPy would widen those too.
        index_type = np.int32 if n_values < 2**31 else np.int64
        row_starts = np.concatenate([zero, *row_sizes, zero]).cumsum(dtype=index_type)
        x = sparse.csr_array((values, columns, row_starts), shape=(len(row_starts) - 1, self._n_columns))
        rows = self._row_of[subgraph.cells]
        return x, np.sort(rows).searchsorted(rows)


def _tiles(modalities: list[_SortedRows], subgraph: Subgraph) -> SparseTiles:
    """Put a subgraph's modalities side by side."""
    if len(modalities) == 1:
        x, order = modalities[0].pop(subgraph)
        return SparseTiles.from_csr(sparse_tensor(x), order=order)
    stacks = (modality.pop(subgraph) for modality in modalities)
    x = sparse.hstack([stack[order] for stack, order in stacks], "csr")
    return SparseTiles.from_csr(sparse_tensor(x))


def sparse_tensor(matrix: sparse.csr_array) -> Tensor:
    """Share a CSR matrix's memory with torch."""
    row_starts, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return csr_tensor(row_starts, columns, values, matrix.shape)
