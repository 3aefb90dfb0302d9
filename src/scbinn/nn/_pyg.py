"""A layer of PyTorch Geometric as a block's operator. Whoever has such a layer has imported it, so this does not."""

import copy

import numpy as np
import torch
from torch import Tensor, nn

from ._graph import CellGraph, check_edge_index
from ._reset import reset

_N_TEST_CELLS = 8
_MAX_REACH = 50


class PyGPropagation(nn.Module):
    """Pass messages by a layer of PyTorch Geometric, with each unit kept to itself.

    A layer from one channel to one, such as `SAGEConv(1, 1)` or `GATv2Conv(1, 1)`, is applied to each unit alone, with
    the same weights. One without channels, such as `SimpleConv` or `APPNP`, takes all units at once. One that mixes
    units, as `GCNConv(n, n)` does by its dense weights, would undo the mask and is refused.

    Parameters
    ----------
    layer
        Is called as `layer(x, edge_index)`. An `edge_index` reaches it as it is, and a `CellGraph` without its loops.
    n_units
        The number of units.

    Examples
    --------
    >>> from torch_geometric.nn import SimpleConv
    >>> h = torch.tensor([[1.0], [3.0], [2.0]])
    >>> PyGPropagation(SimpleConv("max"), 1)(h, torch.tensor([[0, 1], [2, 2]])).tolist()
    [[0.0], [0.0], [3.0]]
    """

    def __init__(self, layer: nn.Module, n_units: int) -> None:
        super().__init__()
        self.layer = layer
        self.by_unit = getattr(layer, "in_channels", None) in (1, (1, 1))
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            torch.default_generator.manual_seed(0)
            _check_keeps_units_apart(copy.deepcopy(self), n_units)

    def reset_parameters(self) -> None:
        """Draw the layer's weights anew."""
        reset(self.layer)

    def forward(self, h: Tensor, graph: CellGraph | Tensor) -> Tensor:
        """Map (cells x units) to (cells x units)."""
        n_cells, n_units = h.shape
        edge_index = graph.edge_index() if isinstance(graph, CellGraph) else graph
        check_edge_index(edge_index, n_cells)
        if not self.by_unit:
            return self.layer(h, edge_index)
        # Each unit gets a copy of the graph, as in a batch of PyG's.
        first_nodes = n_cells * torch.arange(n_units, device=h.device)
        copies = (edge_index[:, None] + first_nodes[:, None]).flatten(1)
        return self.layer(h.T.reshape(-1, 1), copies).reshape(n_units, -1).T.contiguous()


def settings(layer: nn.Module) -> list:
    """List what sets a layer apart, of which its `repr` has only some."""
    parts = [
        (type(part).__qualname__, {name: value for name, value in vars(part).items() if np.isscalar(value)})
        for part in layer.modules()
    ]
    return [*parts, *layer.state_dict()]


@torch.no_grad()
def reach(layer: nn.Module) -> int:
    """Count the hops over which a layer passes messages, by how far a NaN spreads along a chain of cells."""
    links = torch.arange(_MAX_REACH + 2).unfold(0, 2, 1).T
    h = torch.ones(_MAX_REACH + 2, 1)
    h[0] = torch.nan
    propagation = PyGPropagation(copy.deepcopy(layer), 1).cpu().float().eval()
    is_reached = propagation(h, torch.cat([links, links.flip(0)], dim=1)).isnan()[:, 0]
    if is_reached[-1]:
        raise ValueError(f"{type(layer).__name__} reads cells over {_MAX_REACH} hops away, so no batch would be exact.")
    return int((is_reached * torch.arange(len(h))).max())


def _check_keeps_units_apart(propagation: PyGPropagation, n_units: int) -> None:
    """Try a spare copy on a small graph: changing some units must leave the others as they are."""
    name = type(propagation.layer).__name__
    advice = f"Pass a layer from one channel to one, such as {name}(1, 1) or SAGEConv(1, 1), or SimpleConv()."
    edge_index = torch.combinations(torch.arange(_N_TEST_CELLS)).T
    h = torch.randn(_N_TEST_CELLS, n_units)
    propagation.cpu().float().eval()
    try:
        shape = propagation(h, edge_index).shape
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"{name} cannot be called with {n_units} units and an edge_index. {advice}") from error
    if shape != h.shape:
        raise ValueError(f"{name} does not return one value for each of the {n_units} units. {advice}")

    for weight in propagation.parameters():
        weight.normal_()  # Weights that start at zero would hide what they come to mix.
    before = propagation(h, edge_index)
    # Any two units differ in a bit of their numbers.
    for bit in range((n_units - 1).bit_length()):
        has_bit = (torch.arange(n_units) >> bit) % 2 == 1
        for changed in (has_bit, ~has_bit):
            after = propagation(h + changed * torch.randn_like(h), edge_index)
            if not torch.allclose(before[:, ~changed], after[:, ~changed], atol=1e-6, equal_nan=True):
                raise ValueError(f"{name} mixes units, so that each would read genes outside its pathway. {advice}")
