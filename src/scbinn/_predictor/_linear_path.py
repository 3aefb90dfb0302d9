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
        (features x variants x outputs) and (variants x outputs). For cells, each variant is averaged at its scale,
        and all are summed. Under pooling, each cell takes the variant of its type, and a sample their mean.
    arrangement
        (types x variants x outputs): what a cell's surroundings add. Only a pooled model of a tissue has any.
    noise
        The credit that each feature would get, up to a factor, if the labels meant nothing.
    routes
        (classes x edges of all masks, from the features up): each edge's share of what leaves its source.
    """

    coefficients: Tensor
    bias: Tensor
    arrangement: Tensor
    noise: Tensor
    routes: Tensor

    def __init__(
        self,
        hierarchy: Hierarchy,
        n_variants: int,
        n_outputs: int,
        n_classes: int,
        *,
        pooled: bool,
        reads_arrangement: bool = False,
    ) -> None:
        super().__init__()
        n_features = hierarchy.masks[0].shape[1]
        self.pooling = MeanPooling(n_outputs) if pooled else None
        self._n_edges = [mask.nnz for mask in hierarchy.masks]
        self.register_buffer("coefficients", torch.zeros(n_features, n_variants, n_outputs))
        self.register_buffer("bias", torch.zeros(n_variants, n_outputs))
        arrangement = torch.zeros(n_variants * reads_arrangement, n_variants, n_outputs)
        self.register_buffer("arrangement", arrangement, persistent=reads_arrangement)
        self.register_buffer("noise", torch.zeros(n_features))
        self.register_buffer("routes", torch.zeros(n_classes, sum(self._n_edges)))

    def shares(self, target: int) -> tuple[Tensor, ...]:
        """Return one class's `routes` by mask."""
        return self.routes[target].split(self._n_edges)

    def scores(self, x: SparseTiles) -> Tensor:
        """Return (cells x variants x outputs), before any averaging."""
        return _ops.times(x, self.coefficients.flatten(1)).unflatten(1, self.bias.shape) + self.bias

    def of_surroundings(self, batch: BranchBatch) -> Tensor | float:
        """Return what those add to the `scores`."""
        return 0 if batch.surroundings is None else torch.tensordot(batch.surroundings, self.arrangement, dims=1)

    def forward(self, batch: BranchBatch, n_cases: int) -> Tensor:
        """Return (cases x scales x outputs), with zeros for the cases that have no cell here."""
        return self.read_out(self.scores(batch.x) + self.of_surroundings(batch), batch, n_cases)

    def read_out(self, scores: Tensor, batch: BranchBatch, n_cases: int) -> Tensor:
        """Do all that follows `scores`."""
        if batch.slots is None:
            return scores
        slots = batch.slots[batch.own]
        if self.pooling is None:
            return scores.new_zeros(n_cases, *scores.shape[1:]).index_copy(0, slots, scores[batch.own])
        types = torch.zeros_like(batch.cells) if batch.types is None else batch.types
        own_scores = scores[torch.arange(len(types), device=types.device), types]
        return self.pooling(own_scores[batch.own], slots, n_cases)[:, None]


def mean_over_senders(values: Tensor, graph: CellGraph | None) -> Tensor:
    """Average (cells x columns) over each cell and its senders."""
    assert graph is not None
    weights = 1 / graph.degree[graph.pattern.rows].to(values)
    return _plain.sparse_product(graph.pattern, weights, values)
