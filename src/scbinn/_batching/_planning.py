"""Cutting cells into batches: whole samples, small sections and compact regions of large ones, each with its halo.

The halo holds the cells that send messages into a batch without belonging to it.
"""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse

from scbinn._data import Coverage, Scope, partition_graph
from scbinn.nn import CellGraph

from ._memory import MemoryEstimate
from ._neighborhoods import Neighborhoods

_PIECES_PER_STEP = 4  # A batch from a single place would give BatchNorm and the gradient a narrow view.
_MAX_HALO_FACTOR = 1.6
_MINIBATCH_SIZE = 512
_POOLED_MINIBATCH_SIZE = 8192  # A step needs many samples, and enough of each to hold its rare cells.
_TISSUE_MINIBATCH_SIZE = 4096  # Its pieces are wider than the farthest scale.
_PIECES_OF_TISSUE = 2
_BAG_SIZE = 256
_MAX_PREPARED_EDGES = 10**7


class Edges(NamedTuple):
    """What a `CellGraph` is made from, in a fifth of its memory."""

    edge_index: np.ndarray
    degree: np.ndarray

    def prepared(self) -> CellGraph:
        """Make it."""
        return CellGraph(torch.from_numpy(self.edge_index), len(self.degree), degree=torch.from_numpy(self.degree))


@dataclass(frozen=True, eq=False)
class Subgraph:
    """The `cells` that go through a branch together.

    `slots` has each one's place among the batch's cases, or -1 in the halo. It is `None` if the cells are the cases.
    """

    cells: np.ndarray
    slots: np.ndarray | None
    graph: CellGraph | Edges | None


@dataclass(frozen=True)
class BatchPlan:
    """Cases whose outputs are exact, and a subgraph for each branch that reads any. Like branches share one."""

    cases: np.ndarray
    subgraphs: dict[str, Subgraph]
    neighborhoods: Neighborhoods | None = None


def plan_batches(
    coverage: Coverage,
    rows: np.ndarray,
    memory: MemoryEstimate,
    batch_size: int | None,
    *,
    senders: np.ndarray | None = None,
    min_batches: int = 1,
    seed: int | None = None,
) -> list[BatchPlan]:
    """Share out some cases, or refuse if a batch would not fit. Only they and the `senders` pass messages.

    With a `seed`, batches are for training, and mix several places or samples. Without a `batch_size`, it starts from
    what suits the network and doubles while halos outweigh the gain, or shrinks until it fits.
    """
    planner = _Planner(coverage, rows, senders, memory.n_hops, min_batches, seed)
    if batch_size is None:
        size = _grown_size(planner, memory, memory.batch_size(int(planner.is_own.sum())))
    else:
        size = int(batch_size)
    n_rows = planner.largest_batch(size)
    if not memory.fits(n_rows):
        halvings = (size >> step for step in range(1, size.bit_length() - 1))
        fitting_size = next((smaller for smaller in halvings if memory.fits(planner.largest_batch(smaller))), None)
        if batch_size is not None or fitting_size is None:
            memory.refuse(n_rows, fitting_size, pooled=coverage.dataset.pooled)
        size = fitting_size
    return list(planner.plans(size))


def plan_minibatches(
    coverage: Coverage, rows: np.ndarray, memory: MemoryEstimate, n_most: int, *, senders: np.ndarray, seed: int
) -> list[BatchPlan]:
    """Draw small training batches, which need not hold all the cases, or all of a sample's cells.

    What a step teaches grows far more slowly with its cells than what it costs.
    """
    planner = _Planner(coverage, rows, senders, memory.n_hops, 1, seed, splits_samples=coverage.graph is None)
    size = _POOLED_MINIBATCH_SIZE if planner.pooled else _MINIBATCH_SIZE
    if coverage.graph is not None and not memory.n_hops:
        size = _TISSUE_MINIBATCH_SIZE
        planner.n_pieces = _PIECES_OF_TISSUE
    return list(islice(planner.plans(_grown_size(planner, memory, size)), n_most))


def planned_cases(plans: list[BatchPlan], n_cases: int) -> np.ndarray:
    """Mark the cases of some plans."""
    is_planned = np.zeros(n_cases, dtype=bool)
    for plan in plans:
        is_planned[plan.cases] = True
    return is_planned


def _grown_size(planner: "_Planner", memory: MemoryEstimate, size: int) -> int:
    """Make room for a few whole samples, and double the size while halos outweigh the gain."""
    n_cells = int(planner.is_own.sum())
    if not planner.splits_samples:
        size = max(size, planner.n_pieces * n_cells // planner.n_cases)
    while size < n_cells and planner.halo_factor(size) > _MAX_HALO_FACTOR:
        if not memory.fits(planner.largest_batch(2 * size)):
            break
        size *= 2
    return size


class _Partition(NamedTuple):
    """Each cell's `rank` in an order that keeps neighbours close, and each batch's own cells."""

    rank: np.ndarray
    batches: list[np.ndarray]


class _Planner:
    """Partitions for any batch size. It works on places in `cells`, the list of all that take part."""

    def __init__(
        self,
        coverage: Coverage,
        rows: np.ndarray,
        senders: np.ndarray | None,
        n_hops: int,
        min_batches: int,
        seed: int | None,
        *,
        splits_samples: bool = False,
    ) -> None:
        self.scopes = coverage.scopes
        self.pooled = coverage.dataset.pooled
        self.splits_samples = splits_samples and self.pooled
        self.n_hops = n_hops
        self.min_batches = min_batches
        self.seed = seed or 0
        self.n_pieces = 1 if seed is None else _PIECES_PER_STEP
        self.n_cases = int((rows & coverage.covered).sum())
        self.graph: sparse.csr_array | None = None
        if coverage.graph is None:
            self.cells = coverage.cells(rows)
        else:
            self.cells = coverage.cells(rows if senders is None else rows | senders)
            self.graph = coverage.graph[self.cells][:, self.cells].sorted_indices()
        self.case_of = coverage.dataset.case_of[self.cells]
        self.is_own = rows[self.case_of]
        self._partitions: dict[int, _Partition] = {}
        self._place_in_subgraph = np.full(len(self.cells), -1)

    def largest_batch(self, size: int) -> int:
        """Estimate the cells of the largest batch, halo included."""
        return max(len(self._with_halo(own)) for own in self._largest_few(size))

    def halo_factor(self, size: int) -> float:
        """Estimate how many cells a batch has for each of its own."""
        return self.largest_batch(size) / len(self._largest_few(size)[0])

    def plans(self, size: int) -> Iterator[BatchPlan]:
        """Build the batches, with neighbours close together in each."""
        first_alike = self._first_alike()
        partition = self._partition(size)
        for own in partition.batches:
            places = self._with_halo(own)
            places = places[np.argsort(partition.rank[places])]
            is_own = np.isin(places, own)
            cases = self.case_of[places[is_own]]
            slots = np.where(is_own, is_own.cumsum() - 1, -1)
            if self.pooled:
                cases, slots[is_own] = np.unique(cases, return_inverse=True)
            built = {name: self._subgraph(self.scopes[name], places, slots) for name in set(first_alike.values())}
            subgraphs = {name: built[alike] for name, alike in first_alike.items()}
            yield BatchPlan(cases, {name: subgraph for name, subgraph in subgraphs.items() if subgraph is not None})

    def _first_alike(self) -> dict[str, str]:
        """Name, for each branch, the first one that has the same scope."""
        first: dict[tuple[bytes, bool], str] = {}
        return {
            name: first.setdefault((scope.cells.tobytes(), scope.messages), name) for name, scope in self.scopes.items()
        }

    def _subgraph(self, scope: Scope, places: np.ndarray, slots: np.ndarray) -> Subgraph | None:
        is_own = slots >= 0
        kept = scope.cells[self.cells[places]] & (scope.messages | is_own)
        if not is_own[kept].any():
            return None
        are_the_cases = not self.pooled and np.array_equal(kept, is_own)
        graph = self._cell_graph(scope, places[kept]) if scope.messages else None
        return Subgraph(self.cells[places[kept]], None if are_the_cases else slots[kept], graph)

    def _cell_graph(self, scope: Scope, places: np.ndarray) -> CellGraph | Edges | None:
        if self.graph is None:
            return None
        edges = self.graph[places].tocoo()
        in_scope = scope.cells[self.cells[edges.col]]
        receivers = edges.row[in_scope].astype(np.int64)
        # One array serves all batches, or planning would take time with the square of the cells.
        self._place_in_subgraph[places] = np.arange(len(places))
        senders = self._place_in_subgraph[edges.col[in_scope]]
        self._place_in_subgraph[places] = -1
        # Degrees are those among all the branch's cells, or a GCN would weigh the halo's rim wrongly.
        degree = 1 + np.bincount(receivers[senders != receivers], minlength=len(places))
        own_edges = Edges(np.stack([senders, receivers])[:, senders >= 0].astype(np.int32), degree)
        is_read_once = self.n_pieces == 1  # Unlike a batch for training.
        return own_edges if is_read_once and self.graph.nnz > _MAX_PREPARED_EDGES else own_edges.prepared()

    def _partition(self, size: int) -> _Partition:
        if size not in self._partitions:
            # A partition is as large as the data. Only that of half the size is asked for again, if doubling stops.
            self._partitions = {each: kept for each, kept in self._partitions.items() if 2 * each == size}
            self._partitions[size] = self._new_partition(size)
        return self._partitions[size]

    def _new_partition(self, size: int) -> _Partition:
        rng = np.random.default_rng(self.seed)
        n_own = int(self.is_own.sum())
        n_batches = max(-(-n_own // size), self.min_batches)
        # Never a batch of one cell, which BatchNorm could not train on.
        n_batches = max(1, min(n_batches, n_own // 2, n_own if self.splits_samples else self.n_cases))
        order = np.arange(len(self.cells))
        bounds = None
        if self.graph is not None:
            order, bounds = partition_graph(self.graph, self._piece_size(size, n_own, n_batches))

        if self.splits_samples:
            batches = _deal(*_bags(self.case_of, rng), self.is_own, n_batches, rng)
        elif self.pooled:
            by_sample = np.argsort(self.case_of, kind="stable")
            sample_bounds = np.r_[0, np.bincount(self.case_of).cumsum()]
            batches = _deal(by_sample, sample_bounds, self.is_own, n_batches, rng)
        elif bounds is None:
            batches = np.array_split(rng.permutation(order[self.is_own]), n_batches)
        else:
            batches = _deal(order, bounds, self.is_own, n_batches, rng)
        return _Partition(np.argsort(order), batches)

    def _piece_size(self, batch_size: int, n_own: int, n_batches: int) -> int:
        if n_batches == 1:
            return max(1, n_own)
        if self.n_pieces == 1:
            return batch_size
        return max(1, n_own // (n_batches * self.n_pieces))

    def _largest_few(self, size: int) -> list[np.ndarray]:
        return sorted(self._partition(size).batches, key=len, reverse=True)[:4]

    def _with_halo(self, own: np.ndarray) -> np.ndarray:
        if self.graph is None:
            return own
        places = rim = own
        for _ in range(self.n_hops):
            rim = np.setdiff1d(self.graph[rim].indices, places)
            places = np.concatenate([places, rim])
        return places


def _bags(case_of: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Split each sample at random into equal bags. Returns an order of the cells, and the bags' bounds in it."""
    sizes = np.bincount(case_of)
    starts = sizes.cumsum() - sizes
    order = np.lexsort((rng.random(len(case_of)), case_of))
    n_bags = np.maximum(sizes // _BAG_SIZE, 1)
    bounds = [start + np.arange(n) * size // n for start, size, n in zip(starts, sizes, n_bags, strict=True)]
    return order, np.append(np.concatenate(bounds), len(order))


def _deal(
    order: np.ndarray, bounds: np.ndarray, is_own: np.ndarray, n_batches: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Hand the pieces, in random order, each to the batch that has the fewest cells so far.

    A piece is a run of `order` between two `bounds`. Only the cells that `is_own` marks count, and are returned.
    """
    n_pieces = len(bounds) - 1
    cells = order[is_own[order]]
    piece_of_cell = np.repeat(np.arange(n_pieces), np.diff(bounds))[is_own[order]]
    piece_sizes = np.bincount(piece_of_cell)
    batch_of_piece = np.zeros(n_pieces, dtype=int)
    heap = [(0, batch) for batch in range(n_batches)]
    for piece in rng.permutation(np.flatnonzero(piece_sizes)):
        n_cells, smallest_batch = heap[0]
        batch_of_piece[piece] = smallest_batch
        heapq.heapreplace(heap, (n_cells + int(piece_sizes[piece]), smallest_batch))
    batch_of_cell = batch_of_piece[piece_of_cell]
    by_batch = cells[np.argsort(batch_of_cell, kind="stable")]
    return np.split(by_batch, np.bincount(batch_of_cell).cumsum()[:-1])
