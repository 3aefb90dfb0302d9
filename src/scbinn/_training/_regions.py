"""Cutting cells into batches: whole small sections and compact regions of large ones, each with its halo."""

import heapq
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scbinn._jit import kernel
from scbinn.nn import CellGraph

from ._memory import Footprint

_PIECES_PER_BATCH = 4  # A batch from a single place would give BatchNorm and the gradient a narrow view.
_MAX_HALO = 1.6


@dataclass(frozen=True)
class Region:
    """The data's `rows` that go through the network together. Outputs are exact for its `own`; the rest are halo."""

    rows: np.ndarray
    own: np.ndarray
    graph: CellGraph | None


def plan_regions(
    graph: sparse.csr_array | None,
    cells: np.ndarray,
    footprint: Footprint,
    batch_size: int | None,
    *,
    wanted: np.ndarray | None = None,
    min_batches: int = 1,
    seed: int = 0,
) -> list[Region]:
    """Share out the `wanted` ones of `cells`, on the graph among `cells`, or refuse if a batch would not fit.

    Without a `batch_size`, it starts from what suits the network and doubles while halos outweigh the gain,
    or shrinks until it fits.
    """
    wanted = np.ones(len(cells), dtype=bool) if wanted is None else wanted
    cutter = _Cutter(graph, cells, wanted, footprint.n_hops, min_batches, seed)
    size = batch_size or footprint.batch_size(int(wanted.sum()))
    while batch_size is None and size < wanted.sum() and cutter.load(size) > _MAX_HALO * size:
        if not footprint.fits(cutter.load(2 * size)):
            break
        size *= 2
    if not footprint.fits(load := cutter.load(size)):
        smaller = (size // 4**step for step in range(1, 16) if size // 4**step >= 2)
        fitting = next((each for each in smaller if footprint.fits(cutter.load(each))), None)
        if batch_size is not None or fitting is None:
            footprint.refuse(load, fitting)
        size = fitting
    return list(cutter.regions(size))


class _Cutter:
    def __init__(
        self,
        graph: sparse.csr_array | None,
        cells: np.ndarray,
        wanted: np.ndarray,
        n_hops: int,
        min_batches: int,
        seed: int,
    ) -> None:
        self.cells, self.wanted, self.n_hops, self.min_batches, self.seed = cells, wanted, n_hops, min_batches, seed
        self.graph = None if graph is None else graph[cells][:, cells].sorted_indices()
        self._cuts: dict[int, tuple[np.ndarray, list[np.ndarray]]] = {}

    def load(self, size: int) -> int:
        """Estimate the rows of the largest batch, halo included."""
        return max(len(self._with_halo(own)) for own in self._cut(size)[1][:4])

    def regions(self, size: int) -> Iterator[Region]:
        """Build the batches, with neighbours close together in each."""
        rank, shares = self._cut(size)
        place = np.full(len(self.cells), -1)
        for own in shares:
            rows = self._with_halo(own)
            rows, cell_graph = rows[np.argsort(rank[rows])], None
            if self.graph is not None:
                place[rows] = np.arange(len(rows))
                edges = self.graph[rows].tocoo()
                senders, receivers = place[edges.col], edges.row.astype(np.int64)
                place[rows] = -1
                # Degrees are the whole graph's, or a GCN would weigh the halo's rim wrongly.
                degree = 1 + np.bincount(receivers[senders != receivers], minlength=len(rows))
                edge_index = torch.from_numpy(np.stack([senders, receivers])[:, senders >= 0])
                cell_graph = CellGraph(edge_index, len(rows), degree=torch.from_numpy(degree))
            yield Region(self.cells[rows], np.isin(rows, own), cell_graph)

    def _cut(self, size: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return each cell's rank in an order that keeps neighbours close, and each batch's own cells."""
        if size not in self._cuts:
            n, rng = int(self.wanted.sum()), np.random.default_rng(self.seed)
            # Never a batch of one cell, which BatchNorm could not train on.
            n_batches = max(1, min(max(-(-n // size), self.min_batches), n // 2))
            if self.graph is None:
                order = np.arange(len(self.cells))
                shares = np.array_split(rng.permutation(order[self.wanted]), n_batches)
            else:
                piece_size = n if n_batches == 1 else max(1, n // (n_batches * _PIECES_PER_BATCH))
                order, bounds = _pieces(self.graph, piece_size)
                shares = _deal(order, bounds, self.wanted, n_batches, rng)
            self._cuts[size] = np.argsort(order), shares
        return self._cuts[size]

    def _with_halo(self, own: np.ndarray) -> np.ndarray:
        rows = rim = own
        if self.graph is not None:
            for _ in range(self.n_hops):
                rim = np.setdiff1d(self.graph[rim].indices, rows)
                rows = np.concatenate([rows, rim])
        return rows


def _deal(
    order: np.ndarray, bounds: np.ndarray, wanted: np.ndarray, n_batches: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Hand the pieces, in random order, each to the batch that has the fewest cells so far."""
    piece_of = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))[wanted[order]]
    sizes, batch_of = np.bincount(piece_of), np.zeros(len(bounds) - 1, dtype=int)
    loads = [(0, batch) for batch in range(n_batches)]
    for piece in rng.permutation(np.flatnonzero(sizes)):
        load, batch_of[piece] = loads[0]
        heapq.heapreplace(loads, (load + int(sizes[piece]), loads[0][1]))
    batches = batch_of[piece_of]
    cells = order[wanted[order]][np.argsort(batches, kind="stable")]
    return np.split(cells, np.bincount(batches).cumsum()[:-1])


def _pieces(graph: sparse.csr_array, max_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Order the cells so that connected, compact pieces of at most `max_size` lie between the returned bounds."""
    both_ways = graph + graph.T
    parts = connected_components(both_ways, directed=False)[1]
    order, is_bound = np.argsort(parts, kind="stable"), np.zeros(len(parts) + 1, dtype=bool)
    bounds = np.concatenate([[0], np.bincount(parts).cumsum()])
    _bisect(both_ways.indptr, both_ways.indices, order, bounds, max_size, is_bound)
    return order, np.flatnonzero(is_bound)


@kernel
def _bisect(
    starts: np.ndarray,
    neighbors: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    max_size: int,
    is_bound: np.ndarray,
) -> None:
    """Halve each run of `order` until it is small enough, across the waves that spread from one of its far ends."""
    pending, queue = np.zeros(len(order), dtype=np.bool_), np.empty_like(order)
    runs = [(bounds[index], bounds[index + 1]) for index in range(len(bounds) - 1)]
    while runs:
        first, end = runs.pop()
        # The first search ends at a far end, and the second starts there.
        for _ in range(2):
            for index in range(first, end):
                pending[order[index]] = True
            head = tail = first
            for index in range(end - 1, first - 1, -1):
                if pending[order[index]]:
                    pending[order[index]], queue[tail], tail = False, order[index], tail + 1
                while head < tail:
                    for cell in neighbors[starts[queue[head]] : starts[queue[head] + 1]]:
                        if pending[cell]:
                            pending[cell], queue[tail], tail = False, cell, tail + 1
                    head += 1
            for index in range(first, end):
                order[index] = queue[index]
        is_bound[first] = is_bound[end] = True
        if end - first > max_size:
            runs.append((first, (first + end) // 2))
            runs.append(((first + end) // 2, end))
