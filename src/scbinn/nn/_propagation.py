from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from . import _kernels, _ops
from ._graph import CellGraph


class GCNPropagation(nn.Module):
    """Average each unit over a cell and its senders: `D^-1/2 (A + I) D^-1/2 h`, with `D` the in-degrees.

    Parameters
    ----------
    n_units
        If given, each unit learns a share, from 0.1, that it takes from the cell alone and not from the average.

    Examples
    --------
    >>> graph = CellGraph(torch.tensor([[0, 1], [1, 0]]), n_cells=2)
    >>> GCNPropagation()(torch.tensor([[1.0], [3.0]]), graph).tolist()
    [[2.0], [2.0]]
    """

    def __init__(self, n_units: int | None = None) -> None:
        super().__init__()
        self.own = None if n_units is None else nn.Parameter(torch.full((n_units,), 0.05))

    def own_share(self) -> Tensor | None:
        """Return the shares. Doubling the parameter lets them cross from 0 to 1 in fifty steps of Adam at 0.01."""
        return None if self.own is None else 2 * self.own

    def forward(self, h: Tensor, graph: CellGraph) -> Tensor:
        """Map (cells x units) to (cells x units)."""
        mean = _ops.aggregate(h, graph.pattern, graph.gcn_weights(h.dtype))
        return mean if (share := self.own_share()) is None else mean.lerp(h, share)


class GATPropagation(nn.Module):
    """Weigh a cell and its senders by `softmax_j LeakyReLU(a_receiver @ h_i + a_sender @ h_j)`, head by head.

    Parameters
    ----------
    n_units
        The number of units in one head.
    n_heads
        The number of heads.

    Examples
    --------
    >>> graph = CellGraph(torch.tensor([[0, 1], [1, 0]]), n_cells=2)
    >>> GATPropagation(4, n_heads=3)(torch.rand(2, 12), graph).shape
    torch.Size([2, 12])
    """

    def __init__(self, n_units: int, n_heads: int = 1) -> None:
        super().__init__()
        self.receiver = nn.Parameter(nn.init.xavier_uniform_(torch.empty(n_heads, n_units)))
        self.sender = nn.Parameter(nn.init.xavier_uniform_(torch.empty(n_heads, n_units)))

    def forward(self, h: Tensor, graph: CellGraph) -> Tensor:
        """Map (cells x heads * units) to the same shape, with each head's units side by side."""
        pairs = zip(h.unflatten(1, self.sender.shape).unbind(1), self.weights(h, graph).unbind(1), strict=True)
        return torch.cat([_ops.aggregate(head, graph.pattern, weight) for head, weight in pairs], dim=1)

    def weights(self, h: Tensor, graph: CellGraph) -> Tensor:
        """Return (edges x heads), in the order of `graph.pattern`, loops included."""
        heads = h.unflatten(1, self.sender.shape)
        return _ops.attention((heads * self.receiver).sum(-1), (heads * self.sender).sum(-1), graph.pattern)


class MessagePropagation(nn.Module):
    """Average messages that depend on both the receiver and the sender, unit by unit.

    Cell i becomes `own * h_i + mean_j m_ij`, over itself and its senders. A sender's message is
    `m_ij = (mean + tanh(receiver * h_i + sender * h_j)) * h_j`, and the cell's own is `m_ii = mean * h_i`.
    Each of the four parameters has one value per unit, so units do not mix. `mean` starts at 1 and the others at 0,
    which gives the plain mean.

    Parameters
    ----------
    n_units
        The number of units.

    Examples
    --------
    >>> graph = CellGraph(torch.tensor([[0], [1]]), n_cells=2)
    >>> MessagePropagation(1)(torch.tensor([[1.0], [3.0]]), graph).tolist()
    [[1.0], [2.0]]
    """

    def __init__(self, n_units: int) -> None:
        super().__init__()
        self.own = nn.Parameter(torch.zeros(n_units))
        self.mean = nn.Parameter(torch.ones(n_units))
        self.receiver = nn.Parameter(torch.zeros(n_units))
        self.sender = nn.Parameter(torch.zeros(n_units))

    def forward(self, h: Tensor, graph: CellGraph) -> Tensor:
        """Map (cells x units) to (cells x units)."""
        if h.shape != (shape := (graph.pattern.shape[0], len(self.own))):
            raise ValueError(f"Expected a tensor of shape {shape}, the graph's cells by units, not {tuple(h.shape)}.")
        weights = torch.stack([self.own, self.mean, self.receiver, self.sender])
        if _kernels.applies(h) and _kernels.applies(weights):
            return _kernels.gated_messages(h, graph, weights)
        edges = torch.stack([graph.pattern.rows, graph.pattern.columns])
        total = self.mean * h + _SummedMessages.apply(h, edges[:, edges[0] != edges[1]], weights)
        return self.own * h + total / graph.degree[:, None]


def _message(h_i: Tensor, h_j: Tensor, weights: Tensor) -> Tensor:
    _, mean, receiver, sender = weights
    return (mean + torch.tanh(receiver * h_i + sender * h_j)) * h_j


class _SummedMessages(torch.autograd.Function):
    """Takes as many edges at a time as there are cells. Messages are not kept, but made again for the gradient."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(h, edges, weights)
        total = h.new_zeros(h.shape, dtype=torch.result_type(h, weights))
        for receivers, senders in edges.split(len(h), dim=1):
            total.index_add_(0, receivers, _message(h[receivers], h[senders], weights))
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        h, edges, weights = ctx.saved_tensors
        of_h, of_weights = torch.zeros_like(h), torch.zeros_like(weights)
        for receivers, senders in edges.split(len(h), dim=1):
            inputs = [part.detach().requires_grad_() for part in (h[receivers], h[senders], weights)]
            with torch.enable_grad():
                of_receivers, of_senders, share = torch.autograd.grad(_message(*inputs), inputs, grad[receivers])
            of_h.index_add_(0, receivers, of_receivers).index_add_(0, senders, of_senders)
            of_weights += share
        return of_h, None, of_weights
