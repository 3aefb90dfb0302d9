from collections.abc import Sequence
from typing import Literal, cast

import torch
from torch import Tensor, nn

from ._graph import CellGraph
from ._linear import MaskedLinear, edges_of
from ._propagation import GATPropagation, GCNPropagation

_NORMS = {None: nn.Identity, "batch": nn.BatchNorm1d, "layer": nn.LayerNorm}
_ACTIVATIONS = {"tanh": nn.Tanh, "relu": nn.ReLU}


class PathwayBlock(nn.Module):
    """One level: `Dropout(activation(Norm(propagate(h @ W.T) + b)))`.

    Parameters
    ----------
    linear
        The masked weights `W`. With several heads, its outputs are each head's units side by side.
    conv, n_heads, norm, activation, dropout
        As in `scbinn.Encoder`.
    """

    def __init__(
        self,
        linear: MaskedLinear,
        *,
        conv: Literal["gcn", "gat"] | None = "gcn",
        n_heads: int = 1,
        norm: Literal["batch", "layer"] | None = None,
        activation: Literal["tanh", "relu"] = "tanh",
        dropout: float = 0.3,
    ) -> None:
        super().__init__()
        if conv not in {None, "gcn", "gat"} or norm not in _NORMS or activation not in _ACTIVATIONS:
            raise ValueError(f"Unknown choice among {conv=}, {norm=} and {activation=}. See scbinn.Encoder.")
        width = linear.out_features
        self.linear = linear
        self.propagation: nn.Module | None = None
        if conv is not None:
            self.propagation = GCNPropagation() if conv == "gcn" else GATPropagation(width // n_heads, n_heads)
        self.bias = nn.Parameter(torch.zeros(width))
        self.norm = _NORMS[norm](width)
        self.activation = _ACTIVATIONS[activation]()
        self.dropout = nn.Dropout(dropout)

    def forward(self, h: Tensor, graph: CellGraph | None = None) -> Tensor:
        """Map (cells x inputs) to (cells x outputs)."""
        return self.activate(self.linear(h), graph)

    def activate(self, z: Tensor, graph: CellGraph | None = None, *, calibrate: bool = False) -> Tensor:
        """Do all that follows the linear map. With `calibrate`, BatchNorm first takes these cells' statistics."""
        if self.propagation is not None:
            if graph is None:
                raise ValueError("This block passes messages, so it needs a CellGraph. Use conv=None for none.")
            z = self.propagation(z, graph)
        z = z + self.bias
        if calibrate and isinstance(self.norm, nn.BatchNorm1d):
            self.norm.running_var, self.norm.running_mean = torch.var_mean(z.detach(), dim=0, correction=0)
        return self.dropout(self.activation(self.norm(z)))


class PathwayEncoder(nn.Module):
    """A block per level of a hierarchy.

    With several heads, each gets its own copy of the first mask, and above it sees only its own units.

    Parameters
    ----------
    masks
        (units x inputs) tensors, dense or sparse, from the features up.
    conv, n_heads, norm, activation, dropout, init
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
        masks: Sequence[Tensor],
        *,
        conv: Literal["gcn", "gat"] | None = "gcn",
        n_heads: int = 1,
        norm: Literal["batch", "layer"] | None = None,
        activation: Literal["tanh", "relu"] = "tanh",
        dropout: float = 0.3,
        init: Literal["pathway", "glorot"] = "pathway",
    ) -> None:
        super().__init__()
        self.n_heads = n_heads
        self.out_features = n_heads * masks[-1].shape[0]
        blocks = [
            PathwayBlock(
                MaskedLinear(
                    _head_mask(mask, n_heads, shared_input=level == 0),
                    init=("ones" if level else "small") if init == "pathway" else init,
                ),
                conv=conv,
                n_heads=n_heads,
                norm=norm,
                activation=activation,
                dropout=dropout,
            )
            for level, mask in enumerate(masks)
        ]
        self.blocks = cast("Sequence[PathwayBlock]", nn.ModuleList(blocks))

    def forward(self, x: Tensor, graph: CellGraph | None = None, *, offset: Tensor | None = None) -> Tensor:
        """Return the top level's activations."""
        return self.levels(x, graph, offset=offset)[-1]

    def levels(
        self, x: Tensor, graph: CellGraph | None = None, *, offset: Tensor | None = None, calibrate: bool = False
    ) -> list[Tensor]:
        """Return every level's activations for the input `x + offset`.

        Parameters
        ----------
        x
            (cells x features), dense or sparse CSR.
        graph
            The cells' graph, unless `conv` is `None`.
        offset
            A value per feature. It lets a centred input stay sparse.
        calibrate
            In evaluation mode, give each BatchNorm the statistics of these cells under the present weights.
        """
        activations: list[Tensor] = []
        for block in self.blocks:
            z = block.linear(activations[-1] if activations else x)
            if offset is not None and not activations:
                z = z + block.linear(offset[None])
            activations.append(block.activate(z, graph, calibrate=calibrate))
        return activations


def _head_mask(mask: Tensor, n_heads: int, *, shared_input: bool) -> Tensor:
    n_units, n_inputs = mask.shape
    edges = edges_of(mask)
    step = edges.new_tensor([[n_units], [0 if shared_input else n_inputs]])
    places = torch.cat([edges + head * step for head in range(n_heads)], dim=1)
    shape = (n_heads * n_units, n_inputs if shared_input else n_heads * n_inputs)
    return torch.sparse_coo_tensor(places, torch.ones_like(places[0]), shape, check_invariants=False)
