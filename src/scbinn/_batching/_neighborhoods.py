"""Means over the graph at several scales. They reach too far for a halo, so they are taken over the whole graph."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Self

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from torch import Tensor

from scbinn.nn._kernels import repeated_product

_SHARED_VARIANCE = 0.05  # of a typical gene: what no mean over neighbours takes away
_CELLS_PER_HOP = 5  # A random walk in a plane spreads over an area that grows with its length.
_MAX_TRACED_HOPS = 6


class _Hop:
    """A mean over each cell's senders, given (receivers x senders) of weights. A cell without any keeps its own."""

    def __init__(self, weights: sparse.csr_array) -> None:
        # The kernel needs an entry in every row and column.
        weights = weights + sparse.eye_array(weights.shape[0]) * 1e-20
        self.matrix = sparse.csr_array(sparse.diags_array(1 / weights.sum(axis=1)) @ weights, dtype=np.float32)
        self.matrix.data[self.matrix.data < 1e-15] = 0

    @cached_property
    def transposed(self) -> sparse.csr_array:
        return self.matrix.T.tocsr()

    def __call__(self, values: Tensor, n_times: int = 1) -> Tensor:
        return _Repeated.apply(values, self, n_times) if n_times else values


class _Repeated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, hop: _Hop, n_times: int) -> Tensor:
        ctx.hop = hop
        ctx.n_times = n_times
        return repeated_product(hop.matrix, values, n_times)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        return repeated_product(ctx.hop.transposed, grad, ctx.n_times), None, None


@dataclass(frozen=True, eq=False)
class Neighborhoods:
    """A scale for the cell itself, and one for each number of `hops`. All take and return a row per cell.

    The scale of h hops is the `direct` mean of what h - 1 `onward` means make of the values.

    Attributes
    ----------
    cells
        Those that take part, in an order that keeps neighbours close in memory. The others' rows are 0.
    """

    hops: tuple[int, ...]
    cells: Tensor
    direct: _Hop
    onward: _Hop

    @classmethod
    def of(cls, graph: sparse.csr_array, cells: np.ndarray, hops: Sequence[int], *, is_tissue: bool) -> Self:
        """Take the edges among a list of cells.

        In a tissue, the direct neighbours are without the cell itself. Onward hops go both ways, or they would run
        into cliques of nearest neighbours and stay there. In another graph, each hop is over a cell and its senders.
        """
        edges = sparse.csr_array(graph[cells][:, cells], dtype=np.float32).sorted_indices()
        order = reverse_cuthill_mckee(edges).astype(np.int64)
        edges = edges[order][:, order]
        edges -= sparse.diags_array(edges.diagonal())
        if is_tissue:
            both_ways = edges.maximum(edges.T)
            direct = _Hop(edges)
            onward = _Hop(both_ways + sparse.diags_array(both_ways.max(axis=1).toarray().ravel()))
        else:
            direct = onward = _Hop((edges > 0) + sparse.eye_array(len(cells)))
        return cls(tuple(hops), torch.from_numpy(cells[order]), direct, onward)

    def means(self, values: Tensor) -> Iterator[Tensor]:
        """Yield (cells x columns) at each scale."""
        yield values
        smooth = self._inside(values)
        for nearer, hops in pairwise([1, *self.hops]):
            smooth = self.onward(smooth, hops - nearer)
            yield self._outside(self.direct(smooth), values)

    def combined(self, by_scale: Tensor) -> Tensor:
        """Average each of (cells x scales x columns) at its scale, and sum them, by Horner's rule."""
        own, *others = by_scale.unbind(1)
        total: Any = 0
        for values, (nearer, hops) in zip(others[::-1], list(pairwise([1, *self.hops]))[::-1], strict=True):
            total = self.onward(total + self._inside(values), hops - nearer)
        return own + self._outside(self.direct(total), own)

    def spread(self, by_receiver: Tensor) -> Tensor:
        """Do the transpose of `combined`."""
        by_scale = by_receiver.new_zeros(len(by_receiver), 1 + len(self.hops), by_receiver.shape[1])
        by_scale[:, 0] = by_receiver
        sent = repeated_product(self.direct.transposed, self._inside(by_receiver), 1)
        for scale, (nearer, hops) in enumerate(pairwise([1, *self.hops]), start=1):
            sent = repeated_product(self.onward.transposed, sent, hops - nearer)
            by_scale[self.cells, scale] = sent
        return by_scale

    def own_weights(self, n_cells: int) -> Tensor:
        """Return (cells x scales): each cell's weight in its own mean. Far out that is slight, and taken as 0."""
        weights = torch.zeros(n_cells, 1 + len(self.hops))
        weights[:, 0] = 1
        for scale, hops in enumerate(self.hops, start=1):
            if hops <= _MAX_TRACED_HOPS:
                outward = self.direct.matrix @ sparse.linalg.matrix_power(self.onward.matrix, (hops - 1) // 2)
                back = sparse.linalg.matrix_power(self.onward.matrix, hops // 2)
                weights[self.cells, scale] = torch.from_numpy(outward.multiply(back.T).sum(axis=1)).float()
        return weights

    def _inside(self, values: Tensor) -> Tensor:
        return values.index_select(0, self.cells.to(values.device))

    def _outside(self, values: Tensor, like: Tensor) -> Tensor:
        return like.new_zeros(like.shape).index_copy_(0, self.cells.to(like.device), values)


def gains(hops: Sequence[int]) -> np.ndarray:
    """Return, by scale, the factor that makes a typical gene's mean vary as much as its value in one cell."""
    n_averaged = 1 + _CELLS_PER_HOP * np.array([0, *hops])
    return (_SHARED_VARIANCE + (1 - _SHARED_VARIANCE) / n_averaged) ** -0.5
