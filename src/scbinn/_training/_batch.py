import copy
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._scaling import Standardized
from scbinn.nn import CellGraph
from scbinn.nn._pattern import csr_tensor


@dataclass(frozen=True)
class Batch:
    """Cells that go through the network together. Their standardised features are `x + offset`.

    A cell whose label is -1 passes messages but adds no loss.
    """

    x: Tensor
    offset: Tensor
    graph: CellGraph | None
    labels: Tensor

    @classmethod
    def of(cls, features: Standardized, graph: sparse.csr_array | None, labels: np.ndarray | None = None) -> Self:
        """Convert arrays. Row i of `graph` lists the cells that i receives from."""
        n_cells = features.values.shape[0]
        cell_graph = None
        if graph is not None:
            receivers, senders = graph.nonzero()
            cell_graph = CellGraph(torch.from_numpy(np.stack([senders, receivers])).long(), n_cells)
        codes = torch.full((n_cells,), -1) if labels is None else torch.tensor(labels, dtype=torch.long)
        return cls(sparse_tensor(features.values), torch.from_numpy(features.offset), cell_graph, codes)

    def labelled(self) -> Tensor:
        """List the cells that have a label."""
        return (self.labels >= 0).nonzero()[:, 0]

    def around(self, cells: Tensor, n_hops: int) -> Self:
        """Cut out the given cells and, without their labels, those that they receive from within `n_hops`."""
        rows, graph = (cells.sort().values, None) if self.graph is None else self.graph.around(cells, n_hops)
        parts = self.x.values().numpy(), self.x.col_indices().numpy(), self.x.crow_indices().numpy()
        x = sparse.csr_array(parts, shape=tuple(self.x.shape))[rows.numpy()]
        return type(self)(sparse_tensor(x), self.offset, graph, self.labels[rows].where(torch.isin(rows, cells), -1))

    def to(self, device: torch.device, *, non_blocking: bool = False) -> Self:
        """Copy to a device."""
        graph = self.graph
        if graph is not None and graph.degree.device != device:
            graph = copy.deepcopy(graph).to(device)
        x, offset, labels = (part.to(device, non_blocking=non_blocking) for part in (self.x, self.offset, self.labels))
        return type(self)(x, offset, graph, labels)


def sparse_tensor(matrix: sparse.csr_array) -> Tensor:
    """Share a CSR matrix's memory with torch."""
    row_starts, columns, values = map(torch.from_numpy, (matrix.indptr, matrix.indices, matrix.data))
    return csr_tensor(row_starts, columns, values, matrix.shape)
