import torch
from torch import Tensor, nn

from . import _ops
from ._graph import CellGraph


class GCNPropagation(nn.Module):
    """Average each unit over a cell and its senders: `D^-1/2 (A + I) D^-1/2 h`, with `D` the in-degrees."""

    def forward(self, h: Tensor, graph: CellGraph) -> Tensor:
        """Map (cells x units) to (cells x units)."""
        return _ops.aggregate(h, graph.pattern, graph.gcn_weights(h.dtype))


class GATPropagation(nn.Module):
    """Weigh a cell and its senders by `softmax_j LeakyReLU(a_receiver . h_i + a_sender . h_j)`, head by head.

    Parameters
    ----------
    n_units
        The number of units in one head.
    n_heads
        The number of heads.
    """

    def __init__(self, n_units: int, n_heads: int = 1) -> None:
        super().__init__()
        self.receiver = nn.Parameter(nn.init.xavier_uniform_(torch.empty(n_heads, n_units)))
        self.sender = nn.Parameter(nn.init.xavier_uniform_(torch.empty(n_heads, n_units)))

    def forward(self, h: Tensor, graph: CellGraph) -> Tensor:
        """Map (cells x heads * units) to the same shape, with each head's units side by side."""
        heads = h.unflatten(1, self.sender.shape)
        weights = _ops.attention((heads * self.receiver).sum(-1), (heads * self.sender).sum(-1), graph.pattern)
        pairs = zip(heads.unbind(1), weights.unbind(1), strict=True)
        return torch.cat([_ops.aggregate(head, graph.pattern, weight) for head, weight in pairs], dim=1)
