"""Cutting cells into batches: whole samples, small sections and compact regions of large ones, each with its halo."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from scbinn.nn import CellGraph

from ._cohort import Cohort, Scope
from ._memory import Footprint
from ._pieces import compact_pieces, deal

_PIECES_PER_STEP = 4  # A batch from a single place would give BatchNorm and the gradient a narrow view.
_MAX_HALO = 1.6


@dataclass(frozen=True, eq=False)
class Patch:
    """The data's `rows` that go through a branch together.

    `slots` has each one's place among the region's cases, or -1 in the halo. It is `None` if the rows are the cases.
    """

    rows: np.ndarray
    slots: np.ndarray | None
    graph: CellGraph | None


@dataclass(frozen=True)
class Region:
    """Cases whose outputs are exact, and a patch for each branch that reads cells of them. Like branches share one."""

    cases: np.ndarray
    patches: dict[str, Patch]


def plan_regions(
    cohort: Cohort,
    wanted: np.ndarray,
    footprint: Footprint,
    batch_size: int | None,
    *,
    senders: np.ndarray | None = None,
    min_batches: int = 1,
    seed: int | None = None,
) -> list[Region]:
    """Share out the `wanted` cases, or refuse if a batch would not fit. Only they and the `senders` pass messages.

    With a `seed`, batches are for training, and mix several places or samples. Without a `batch_size`, it starts from
    what suits the network and doubles while halos outweigh the gain, or shrinks until it fits.
    """
    cutter = _Cutter(cohort, wanted, senders, footprint.n_hops, min_batches, seed)
    n_cells = int(cutter.wanted.sum())
    size = int(batch_size or 0) or max(footprint.batch_size(n_cells), cutter.n_pieces * n_cells // cutter.n_cases)
    while batch_size is None and size < n_cells and cutter.halo_factor(size) > _MAX_HALO:
        if not footprint.fits(cutter.load(2 * size)):
            break
        size *= 2
    if not footprint.fits(load := cutter.load(size)):
        smaller = (size >> step for step in range(1, size.bit_length() - 1))
        fitting = next((each for each in smaller if footprint.fits(cutter.load(each))), None)
        if batch_size is not None or fitting is None:
            footprint.refuse(load, fitting, pooled=cohort.samples is not None)
        size = fitting
    return list(cutter.regions(size))


class _Cutter:
    """Works on places in `cells`, the list of all that take part."""

    def __init__(
        self,
        cohort: Cohort,
        wanted: np.ndarray,
        senders: np.ndarray | None,
        n_hops: int,
        min_batches: int,
        seed: int | None,
    ) -> None:
        self.cohort, self.n_hops, self.min_batches, self.seed = cohort, n_hops, min_batches, seed or 0
        self.cells = cohort.cells(wanted if senders is None or cohort.graph is None else wanted | senders)
        self.cases = cohort.case_of[self.cells]
        self.wanted, self.n_cases = wanted[self.cases], int((wanted & cohort.covered).sum())
        self.graph = None if cohort.graph is None else cohort.graph[self.cells][:, self.cells].sorted_indices()
        self.n_pieces = 1 if seed is None else _PIECES_PER_STEP
        self._cuts: dict[int, tuple[np.ndarray, list[np.ndarray]]] = {}
        self._place = np.full(len(self.cells), -1)

    def load(self, size: int) -> int:
        """Estimate the rows of the largest batch, halo included."""
        return max(len(self._with_halo(own)) for own in self._largest(size))

    def halo_factor(self, size: int) -> float:
        """Estimate how many rows a batch has for each of its own."""
        return self.load(size) / len(self._largest(size)[0])

    def regions(self, size: int) -> Iterator[Region]:
        """Build the batches, with neighbours close together in each."""
        scopes = self.cohort.scopes
        kinds: dict[tuple[bytes, bool], str] = {}
        alike = {name: kinds.setdefault((s.cells.tobytes(), s.messages), name) for name, s in scopes.items()}
        rank, shares = self._cut(size)
        for own in shares:
            rows = self._with_halo(own)
            rows = rows[np.argsort(rank[rows])]
            is_own = np.isin(rows, own)
            cases, slots = self.cases[rows[is_own]], np.where(is_own, is_own.cumsum() - 1, -1)
            if self.cohort.samples is not None:
                cases, slots[is_own] = np.unique(cases, return_inverse=True)
            patches = {name: self._patch(scopes[name], rows, slots) for name in kinds.values()}
            yield Region(cases, {name: patch for name in scopes if (patch := patches[alike[name]])})

    def _patch(self, scope: Scope, rows: np.ndarray, slots: np.ndarray) -> Patch | None:
        kept = scope.cells[self.cells[rows]] & (scope.messages | (slots >= 0))
        if not (slots[kept] >= 0).any():
            return None
        are_the_cases = self.cohort.samples is None and np.array_equal(kept, slots >= 0)
        rows, graph = rows[kept], None
        if scope.messages and self.graph is not None:
            edges = self.graph[rows].tocoo()
            inside = scope.cells[self.cells[edges.col]]
            self._place[rows] = np.arange(len(rows))
            senders, receivers = self._place[edges.col[inside]], edges.row[inside].astype(np.int64)
            self._place[rows] = -1
            # Degrees are those among all the branch's cells, or a GCN would weigh the halo's rim wrongly.
            degree = 1 + np.bincount(receivers[senders != receivers], minlength=len(rows))
            edge_index = torch.from_numpy(np.stack([senders, receivers])[:, senders >= 0])
            graph = CellGraph(edge_index, len(rows), degree=torch.from_numpy(degree))
        return Patch(self.cells[rows], None if are_the_cases else slots[kept], graph)

    def _cut(self, size: int) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return each cell's rank in an order that keeps neighbours close, and each batch's own cells."""
        if size not in self._cuts:
            n, rng = int(self.wanted.sum()), np.random.default_rng(self.seed)
            # Never a batch of one cell, which BatchNorm could not train on.
            n_batches = max(1, min(max(-(-n // size), self.min_batches), n // 2, self.n_cases))
            order, bounds = np.arange(len(self.cells)), None
            if self.graph is not None:
                piece_size = n if n_batches == 1 else size if self.n_pieces == 1 else n // (n_batches * self.n_pieces)
                order, bounds = compact_pieces(self.graph, max(1, piece_size))
            if self.cohort.samples is not None:
                by_sample = np.argsort(self.cases, kind="stable")
                shares = deal(by_sample, np.r_[0, np.bincount(self.cases).cumsum()], self.wanted, n_batches, rng)
            elif bounds is None:
                shares = np.array_split(rng.permutation(order[self.wanted]), n_batches)
            else:
                shares = deal(order, bounds, self.wanted, n_batches, rng)
            self._cuts[size] = np.argsort(order), shares
        return self._cuts[size]

    def _largest(self, size: int) -> list[np.ndarray]:
        return sorted(self._cut(size)[1], key=len, reverse=True)[:4]

    def _with_halo(self, own: np.ndarray) -> np.ndarray:
        rows = rim = own
        if self.graph is not None:
            for _ in range(self.n_hops):
                rim = np.setdiff1d(self.graph[rim].indices, rows)
                rows = np.concatenate([rows, rim])
        return rows
