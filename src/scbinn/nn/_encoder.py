import copy
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, Literal, cast

import torch
from torch import Tensor, nn

from ._backend import choose_backend
from ._graph import CellGraph
from ._linear import Mask, MaskedLinear, edges_of
from ._propagation import GATPropagation, GCNPropagation, MessagePropagation
from ._pyg import PyGPropagation
from ._reset import reset
from ._tiles import SparseTiles

_NORMS = {None: nn.Identity, "batch": nn.BatchNorm1d, "layer": nn.LayerNorm}
_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}


class PathwayBlock(nn.Module):
    """One level: `Dropout(activation(Norm(propagate(h @ W.T) + b)))`.

    Parameters
    ----------
    linear
        The masked weights `W`. With several heads, its outputs are each head's units side by side.
    conv
        As in `scbinn.Encoder`, or a layer of PyTorch Geometric that `PyGPropagation` accepts.
    n_heads, keep_own, norm, activation, dropout
        As in `scbinn.Encoder`.

    Examples
    --------
    >>> edge_index = torch.tensor([[0, 1], [1, 0]])
    >>> block = PathwayBlock(MaskedLinear(torch.tensor([[1, 1, 0], [0, 1, 1]])), conv="gcn")
    >>> block(torch.rand(2, 3), edge_index).shape
    torch.Size([2, 2])
    """

    def __init__(
        self,
        linear: MaskedLinear,
        *,
        conv: Literal["gcn", "gat", "mpnn"] | nn.Module | None = "gcn",
        n_heads: int = 1,
        keep_own: bool = False,
        norm: Literal["batch", "layer"] | None = None,
        activation: Literal["tanh", "relu"] = "tanh",
        dropout: float = 0.3,
    ) -> None:
        super().__init__()
        is_known = isinstance(conv, nn.Module) or conv in {None, "gcn", "gat", "mpnn"}
        if not is_known or norm not in _NORMS or activation not in _ACTIVATIONS:
            raise ValueError(f"Unknown choice among {conv=}, {norm=} and {activation=}. See scbinn.Encoder.")
        if conv == "mpnn" and n_heads != 1:
            raise ValueError(f"conv='mpnn' has no heads, so it needs n_heads=1, not {n_heads}.")
        width = linear.out_features
        if width % n_heads or not 0 <= dropout < 1:
            raise ValueError(f"{n_heads=} must divide the {width} outputs, and {dropout=} must be from 0 to below 1.")
        self.linear = linear
        self.propagation: nn.Module | None = None
        if conv == "gcn":
            self.propagation = GCNPropagation(width if keep_own else None)
        elif conv == "gat":
            self.propagation = GATPropagation(width // n_heads, n_heads)
        elif conv == "mpnn":
            self.propagation = MessagePropagation(width)
        elif isinstance(conv, nn.Module):
            self.propagation = PyGPropagation(conv, width)
        self.bias = nn.Parameter(torch.zeros(width))
        self.norm = _NORMS[norm](width)
        self.activation = _ACTIVATIONS[activation]()
        self.dropout = nn.Dropout(dropout)

    def reset_parameters(self) -> None:
        """Draw the weights anew, and forget the norm's statistics."""
        reset(self.linear, self.propagation, self.norm)
        nn.init.zeros_(self.bias)

    def forward(self, h: Tensor | SparseTiles, graph: CellGraph | Tensor | None = None) -> Tensor:
        """Map (cells x inputs) to (cells x outputs), on a `CellGraph` or an `edge_index`."""
        return self.activate(self.linear(h), graph)

    def activate(self, z: Tensor, graph: CellGraph | Tensor | None = None) -> Tensor:
        """Do all that follows the linear map."""
        return choose_backend(z).activate(self, z, self._graph(z, graph))

    def propagate(self, z: Tensor, graph: CellGraph | Tensor | None = None) -> Tensor:
        """Take the linear map's output as far as the norm."""
        return choose_backend(z).propagate(self, z, self._graph(z, graph))

    def _activate_into(self, above: MaskedLinear, z: Tensor, graph: CellGraph | Tensor | None) -> Tensor:
        """Compute `above(self.activate(z, graph))`, if possible without storing the activations."""
        if above.pattern.crowded or above.in_features != len(self.bias):
            return above(self.activate(z, graph))
        weights = above._weights_after_dropout()
        return choose_backend(z, weights).activate_linear(self, z, self._graph(z, graph), above.pattern, weights)

    def _is_standard(self) -> bool:
        """Tell whether calling this block and its linear map does nothing but what their classes here define."""
        if type(self) is not PathwayBlock or type(self.linear) is not MaskedLinear:
            return False
        return not (_has_hooks(self) or _has_hooks(self.linear))

    def _graph(self, z: Tensor, graph: CellGraph | Tensor | None) -> Any:
        """Check the shapes, which the kernels take on trust, and return the graph if this block uses one."""
        if z.shape[1:] != self.bias.shape:
            raise ValueError(f"Expected a tensor of shape (cells, {len(self.bias)}), not {tuple(z.shape)}.")
        if self.propagation is None:
            return None
        if isinstance(graph, Tensor):
            return self._prepared(graph, len(z))
        if not isinstance(graph, CellGraph) or len(graph.degree) != len(z):
            raise ValueError(
                f"This block passes messages, so it needs a CellGraph of {len(z)} cells, an edge_index, or conv=None."
            )
        return graph

    def _prepared(self, edge_index: Tensor, n_cells: int) -> CellGraph | Tensor:
        """Bring the edges into the form that the propagation reads."""
        if self.propagation is None or isinstance(self.propagation, PyGPropagation):
            return edge_index
        return CellGraph(edge_index, n_cells)

    def _is_fusable(self) -> bool:
        """Tell whether the propagation is a weighted sum of senders that `_mixing` describes to a back end."""
        return self.propagation is None or isinstance(self.propagation, (GCNPropagation, GATPropagation))

    def _mixing(self) -> Tensor | None:
        """Return a GCN's own share of each unit, if it has one, or attention's (2 x heads x units) vectors."""
        if isinstance(self.propagation, GCNPropagation):
            return self.propagation.own_share()
        if isinstance(self.propagation, GATPropagation):
            return torch.stack([self.propagation.receiver, self.propagation.sender])
        return None


class PathwayEncoder(nn.Module):
    """A block per level of a hierarchy.

    With several heads, each gets its own copy of the first mask, and above it sees only its own units.

    Parameters
    ----------
    masks
        (units x inputs) tensors or SciPy matrices, from the features up, as `get.masks` returns them.
    conv
        As in `PathwayBlock`. Each level gets its own copy of a layer.
    n_heads, keep_own, norm, activation, dropout, gene_dropout, init
        As in `scbinn.Encoder`.

    Examples
    --------
    >>> encoder = PathwayEncoder([torch.tensor([[1, 1, 0], [0, 1, 1]]), torch.ones(1, 2)], conv="gat", n_heads=3)
    >>> graph = CellGraph(torch.tensor([[0, 1], [1, 2]]), n_cells=4)
    >>> [tuple(level.shape) for level in encoder.levels(torch.rand(4, 3), graph)]
    [(4, 6), (4, 3)]
    """

    def __init__(
        self,
        masks: Sequence[Mask],
        *,
        conv: Literal["gcn", "gat", "mpnn"] | nn.Module | None = "gcn",
        n_heads: int = 1,
        keep_own: bool = False,
        norm: Literal["batch", "layer"] | None = None,
        activation: Literal["tanh", "relu"] = "tanh",
        dropout: float = 0.3,
        gene_dropout: float = 0.0,
        init: Literal["pathway", "glorot"] = "pathway",
    ) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.out_features = n_heads * masks[-1].shape[0]
        blocks = []
        for level, mask in enumerate(masks):
            head_mask = _head_mask(mask, n_heads, shared_input=level == 0)
            if level == 0:
                linear = MaskedLinear(head_mask, init="small" if init == "pathway" else init, dropout=gene_dropout)
            else:
                linear = MaskedLinear(head_mask, init="ones" if init == "pathway" else init)
            block = PathwayBlock(
                linear,
                conv=copy.deepcopy(conv),
                n_heads=n_heads,
                keep_own=keep_own,
                norm=norm,
                activation=activation,
                dropout=dropout,
            )
            blocks.append(block)
        self.blocks = cast("Sequence[PathwayBlock]", nn.ModuleList(blocks))

    def reset_parameters(self) -> None:
        """Draw the weights anew."""
        reset(*self.blocks)

    def forward(self, x: Tensor | SparseTiles, graph: CellGraph | Tensor | None = None) -> Tensor:
        """Return the top level's activations for (cells x features), dense or sparse.

        An `edge_index` is prepared at every call, and a `CellGraph` once.
        """
        # Where nothing can see the lower levels' activations, they need not be stored.
        blocks = list(self.blocks)
        if not all(block._is_standard() for block in blocks):
            return self.levels(x, graph)[-1]
        if isinstance(graph, Tensor):
            graph = blocks[0]._prepared(graph, x.shape[0])
        z = blocks[0].linear(x)
        for block, above in pairwise(blocks):
            z = block._activate_into(above.linear, z, graph)
        return blocks[-1].activate(z, graph)

    def levels(self, x: Tensor | SparseTiles, graph: CellGraph | Tensor | None = None) -> list[Tensor]:
        """Return every level's activations."""
        if isinstance(graph, Tensor):
            graph = self.blocks[0]._prepared(graph, x.shape[0])
        activations = []
        for block in self.blocks:
            h = block(x, graph)
            activations.append(h)
            x = h
        return activations


def _has_hooks(module: nn.Module) -> bool:
    return any([module._forward_pre_hooks, module._forward_hooks, module._backward_pre_hooks, module._backward_hooks])


def _head_mask(mask: Mask, n_heads: int, *, shared_input: bool) -> Tensor:
    """Copy a mask for each head: stacked if the heads share their input, and else block-diagonal."""
    n_units, n_inputs = mask.shape
    edges = edges_of(mask)
    column_step = 0 if shared_input else n_inputs
    step = edges.new_tensor([[n_units], [column_step]])
    indices = torch.cat([edges + head * step for head in range(n_heads)], dim=1)
    shape = (n_heads * n_units, n_inputs + (n_heads - 1) * column_step)
    return torch.sparse_coo_tensor(indices, torch.ones_like(indices[0]), shape, check_invariants=False)
