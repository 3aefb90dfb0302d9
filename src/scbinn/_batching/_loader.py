"""Standardised batches, which are made once and kept in memory or on disk."""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from scbinn._base.jit import reusing_buffers
from scbinn._base.threads import in_threads
from scbinn._dataset import Dataset, LowRank, ZScores
from scbinn.nn import CellGraph, SparseTiles

from ._coverage import Coverage
from ._memory import BYTES_PER_VALUE, available_bytes
from ._planning import BatchPlan, Edges, Subgraph
from ._rows import Rows, SortedRows, tiles_of
from ._spill import SpillStore

MIN_BUDGET_BYTES = 2**27
_MAX_WORKING_BYTES = 2**29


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
        working_bytes = min(budget, _MAX_WORKING_BYTES)
        n_values = sum(matrix.n_stored for matrix in zscores.matrices.values())
        largest_share = max((len(subgraph.cells) for subgraph in subgraphs), default=0) / zscores.n_cells
        n_at_once = int(working_bytes // (1 + BYTES_PER_VALUE * n_values * largest_share))
        sorting_store = SpillStore(working_bytes)
        # A large batch takes less memory if it is standardised a chunk at a time.
        modalities = [
            Rows(zscores, modality)
            if matrix.has_random_access and n_at_once
            else SortedRows(zscores, modality, subgraphs, sorting_store)
            for modality, matrix in zscores.matrices.items()
        ]

        store = SpillStore(budget)
        tickets = {}
        all_tiles = in_threads(partial(tiles_of, modalities), subgraphs, n_at_once)
        for subgraph, tiles in zip(subgraphs, all_tiles, strict=True):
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
