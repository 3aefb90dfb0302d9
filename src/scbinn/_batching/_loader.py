"""Standardised batches, which are made once and kept in memory or on disk."""

import copy
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._base.jit import reusing_buffers
from scbinn._data import Coverage, Dataset, LowRank, ZScores
from scbinn.nn import CellGraph, SparseTiles

from ._memory import storage_budget
from ._neighborhoods import Neighborhoods
from ._planning import BatchPlan, Edges, Subgraph, planned_cases
from ._rows import load_tiles
from ._spill import SpillStore


@dataclass(frozen=True)
class BranchBatch:
    """A `Subgraph` as tensors, with its z-scores and any types and surroundings of its cells."""

    x: SparseTiles
    graph: CellGraph | None
    cells: Tensor
    slots: Tensor | None
    types: Tensor | None
    surroundings: Tensor | None = None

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
        surroundings = None if self.surroundings is None else self.surroundings.to(device)
        return type(self)(self.x.to(device), graph, self.cells.to(device), slots, types, surroundings)


@dataclass(frozen=True)
class Batch:
    """Some cases, and their cells in each branch that has any. In training, it has `neighborhoods` of its own."""

    cases: Tensor
    branches: dict[str, BranchBatch]
    neighborhoods: Neighborhoods | None = None

    def to(self, device: torch.device) -> Self:
        """Copy to a device."""
        branches = {name: branch.to(device) for name, branch in self.branches.items()}
        return replace(self, cases=self.cases.to(device), branches=branches)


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
    surroundings
        (cells x types), for a model that reads their arrangement.
    neighborhoods
        Over all the batches' cells, for each part of a model that has scales.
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
    surroundings: np.ndarray | None = None
    neighborhoods: Mapping[str, Neighborhoods] = field(default_factory=dict)

    @classmethod
    @reusing_buffers()
    def load(cls, zscores: ZScores, plans: list[BatchPlan]) -> Self:
        """Read and standardise the planned cells. Values that came from disk go back to disk, past a small budget."""
        subgraphs = list(dict.fromkeys(subgraph for plan in plans for subgraph in plan.subgraphs.values()))
        store = SpillStore(storage_budget(zscores))
        all_tiles = load_tiles(zscores, subgraphs)
        tickets = {subgraph: store.put(tiles._runs) for subgraph, tiles in zip(subgraphs, all_tiles, strict=True)}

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
        return Batch(torch.from_numpy(plan.cases), branches, plan.neighborhoods)

    def __iter__(self) -> Iterator[Batch]:
        return map(self.__getitem__, range(len(self)))

    def has_cases(self, n_cases: int) -> np.ndarray:
        """Mark the cases that are in any batch."""
        return planned_cases(self.plans, n_cases)

    def of_branch(self, name: str) -> Iterator[BranchBatch]:
        """Iterate over one branch's cells."""
        return (self._fetch(plan.subgraphs[name]) for plan in self.plans if name in plan.subgraphs)

    def readers_of(self, name: str) -> Iterator[Callable[[], Sequence[np.ndarray]]]:
        """Yield, beside `of_branch`, functions that fetch only its tiles' runs again."""
        subgraphs = (plan.subgraphs[name] for plan in self.plans if name in plan.subgraphs)
        return (partial(self.store.get, self.tickets[subgraph]) for subgraph in subgraphs)

    def each_alone(self, graph: sparse.csr_array | None, hops: Sequence[int], *, is_tissue: bool) -> Self:
        """Give each batch neighbourhoods that end at its rim, so that a training step needs no other batch."""
        if graph is None or not hops:
            return self
        plans = []
        for plan in self.plans:
            within = Neighborhoods.of(
                graph[plan.cases][:, plan.cases], np.arange(len(plan.cases)), hops, is_tissue=is_tissue
            )
            plans.append(replace(plan, neighborhoods=within))
        return replace(self, plans=plans)

    def pick(self, indices: Iterable[int]) -> Self:
        """Take some of the batches."""
        return replace(self, plans=[self.plans[index] for index in indices])

    def first(self, n_most: int) -> Self:
        """Take the first few batches."""
        return replace(self, plans=self.plans[:n_most])

    def _fetch(self, subgraph: Subgraph) -> BranchBatch:
        cells = torch.from_numpy(subgraph.cells)
        gaps = (self.lacking[cells].float(), self.spans) if len(self.spans) else None
        low_rank = None
        if len(self.low_rank.loadings):
            factors = self.low_rank.factors[subgraph.cells].toarray()
            low_rank = torch.from_numpy(factors), torch.from_numpy(self.low_rank.loadings)
        stored = SparseTiles._of_runs(self.store.get(self.tickets[subgraph]), self.offset, len(cells))
        x = replace(stored, gaps=gaps, low_rank=low_rank)
        slots = None if subgraph.slots is None else torch.from_numpy(subgraph.slots)
        types = None if self.cell_types is None else torch.from_numpy(self.cell_types[subgraph.cells])
        graph = subgraph.graph.prepared() if isinstance(subgraph.graph, Edges) else subgraph.graph
        surroundings = None if self.surroundings is None else torch.from_numpy(self.surroundings[subgraph.cells])
        return BranchBatch(x, graph, cells, slots, types, surroundings)


class LoadedData(NamedTuple):
    """What a network reads of a dataset, and batches that hold it."""

    coverage: Coverage
    batches: Batches

    @property
    def dataset(self) -> Dataset:
        """The whole dataset."""
        return self.coverage.dataset
