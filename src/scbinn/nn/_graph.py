from functools import cached_property

import torch
from torch import Tensor, nn

from ._pattern import Pattern


class CellGraph(nn.Module):
    """A directed, unweighted graph with a loop at every cell, prepared once for all layers.

    Parameters
    ----------
    edge_index
        (2 x edges): senders, then receivers, as in PyTorch Geometric. Repeated edges count once.
    n_cells
        The number of cells.
    degree
        Each cell's number of senders, itself included, where this graph is a part of a larger one.

    Examples
    --------
    >>> CellGraph(torch.tensor([[0, 1], [2, 2]]), n_cells=3).degree.tolist()
    [1, 1, 3]
    """

    degree: Tensor
    weights: Tensor

    def __init__(self, edge_index: Tensor, n_cells: int, *, degree: Tensor | None = None) -> None:
        super().__init__()
        check_edge_index(edge_index, n_cells)
        if degree is not None and degree.shape != (n_cells,):
            raise ValueError(f"degree must have the shape ({n_cells},), not {tuple(degree.shape)}.")
        loops = torch.arange(n_cells, device=edge_index.device).expand(2, -1)
        senders, receivers = torch.cat([edge_index, loops], dim=1)
        self.pattern = Pattern(receivers, senders, (n_cells, n_cells))
        if degree is None:
            degree = self.pattern.row_starts.diff()
        self.register_buffer("degree", degree, persistent=False)
        self.register_buffer("weights", self._normalized(torch.float32), persistent=False)

    def edge_index(self) -> Tensor:
        """Return (2 x edges): senders, then receivers, without the loops."""
        edges = torch.stack([self.pattern.columns, self.pattern.rows])
        return edges[:, edges[0] != edges[1]]

    def gcn_weights(self, dtype: torch.dtype) -> Tensor:
        """Return the entries of `D^-1/2 (A + I) D^-1/2`."""
        if dtype == self.weights.dtype:
            return self.weights
        return self._normalized(dtype)

    @cached_property
    def gcn_weights_by_column(self) -> Tensor:
        """The same entries in float32 and by sender, which the CPU's kernels read for the gradient."""
        return self.gcn_weights(torch.float32)[self.pattern.by_column].cpu()

    def _normalized(self, dtype: torch.dtype) -> Tensor:
        degree_products = self.degree[self.pattern.rows] * self.degree[self.pattern.columns]
        return degree_products.to(dtype).rsqrt()


def as_graph(graph: CellGraph | Tensor, n_cells: int) -> CellGraph:
    """Prepare an `edge_index`, unless that is done."""
    return CellGraph(graph, n_cells) if isinstance(graph, Tensor) else graph


def check_edge_index(edge_index: Tensor, n_cells: int) -> None:
    """Refuse what is no list of edges among some cells, such as an adjacency matrix."""
    is_list = edge_index.layout == torch.strided and edge_index.ndim == 2 and len(edge_index) == 2
    if not is_list or ((edge_index < 0) | (edge_index >= n_cells)).any():
        raise ValueError(f"edge_index must have the shape (2, edges) and hold cells from 0 to {n_cells - 1}.")
