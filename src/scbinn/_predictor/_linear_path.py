from collections.abc import Sequence

import torch
from torch import Tensor, nn

from scbinn._batching import BranchBatch
from scbinn._priors import Hierarchy
from scbinn.nn import CellGraph, MeanPooling, SparseTiles, _ops, _plain


class LinearPath(nn.Module):
    """A branch's path without nonlinearities, from the features through the masks to each output.

    A gene's weight is split among its pathways, and a unit's flow among its parents, by shares that sum to one. The
    product of the masked layers is therefore the `coefficients` themselves, and the forward pass multiplies by those.

    Attributes
    ----------
    coefficients, bias
        (features x variants x outputs) and (variants x outputs). For cells, variant h is averaged h times over the
        graph, and all are summed. Under pooling, each cell takes the variant of its type, and a sample their mean.
    noise
        The credit that each feature would get, up to a factor, if the labels meant nothing.
    routes
        (classes x edges of all masks, from the features up): each edge's share of what leaves its source.
    """

    coefficients: Tensor
    bias: Tensor
    noise: Tensor
    routes: Tensor

    def __init__(self, hierarchy: Hierarchy, n_variants: int, n_outputs: int, n_classes: int, *, pooled: bool) -> None:
        super().__init__()
        n_features = hierarchy.masks[0].shape[1]
        self.pooling = MeanPooling(n_outputs) if pooled else None
        self._n_edges = [mask.nnz for mask in hierarchy.masks]
        self.register_buffer("coefficients", torch.zeros(n_features, n_variants, n_outputs))
        self.register_buffer("bias", torch.zeros(n_variants, n_outputs))
        self.register_buffer("noise", torch.zeros(n_features))
        self.register_buffer("routes", torch.zeros(n_classes, sum(self._n_edges)))

    def shares(self, target: int) -> tuple[Tensor, ...]:
        """Return one class's `routes` by mask."""
        return self.routes[target].split(self._n_edges)

    def scores(self, x: SparseTiles) -> Tensor:
        """Return (cells x variants x outputs), before any averaging."""
        return _ops.times(x, self.coefficients.flatten(1)).unflatten(1, self.bias.shape) + self.bias

    def forward(self, batch: BranchBatch, n_cases: int) -> Tensor:
        """Return (cases x outputs), with zeros for the cases that have no cell here."""
        return self.read_out(self.scores(batch.x), batch, n_cases)

    def read_out(self, scores: Tensor, batch: BranchBatch, n_cases: int) -> Tensor:
        """Do all that follows `scores`."""
        if self.pooling is not None:
            assert batch.slots is not None
            types = torch.zeros_like(batch.cells) if batch.types is None else batch.types
            own_scores = scores[torch.arange(len(types), device=types.device), types]
            return self.pooling(own_scores[batch.own], batch.slots[batch.own], n_cases)
        by_cell = over_hops(scores.unbind(1), batch.graph)
        if batch.slots is None:
            return by_cell
        return by_cell.new_zeros(n_cases, by_cell.shape[1]).index_copy(0, batch.slots[batch.own], by_cell[batch.own])


def over_hops(variants: Sequence[Tensor], graph: CellGraph | None) -> Tensor:
    """Sum some (cells x columns), of which the one at place h is averaged h times over the graph."""
    *nearer, total = variants
    for variant in reversed(nearer):  # Horner's rule
        total = variant + mean_over_senders(total, graph)
    return total


def mean_over_senders(values: Tensor, graph: CellGraph | None) -> Tensor:
    """Average (cells x columns) over each cell and its senders."""
    assert graph is not None
    weights = 1 / graph.degree[graph.pattern.rows].to(values)
    return _plain.sparse_product(graph.pattern, weights, values)
