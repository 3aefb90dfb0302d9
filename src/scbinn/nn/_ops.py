"""Operations on a pattern's edges, for the layers and for attribution."""

import torch
from torch import Tensor

from ._backend import choose_backend
from ._kernels._attention import SLOPE
from ._pattern import Pattern
from ._tiles import SparseTiles


def linear(x: Tensor | SparseTiles, pattern: Pattern, weight: Tensor) -> Tensor:
    """Compute `x @ W.T`, where `W` has `weight` at `pattern`. Tiles get no gradient."""
    if isinstance(x, Tensor):
        return choose_backend(x, weight, crowded=pattern.crowded).dense_linear(x, pattern, weight)
    z = choose_backend(x.values, weight, crowded=pattern.crowded).tiled_linear(x, pattern, weight)
    for factors, loadings in x._thin_terms:
        z.addmm_(factors, linear(loadings, pattern, weight))
    return z


def edge_sums(x: Tensor | SparseTiles, pattern: Pattern, y: Tensor) -> Tensor:
    """Compute `y.T @ x` at `pattern`, which is the gradient of `linear` with respect to its weights."""
    if isinstance(x, Tensor):
        return choose_backend(x, crowded=pattern.crowded).dense_edge_sums(x, pattern, y)
    with torch.enable_grad():
        weight = y.new_zeros(len(pattern), requires_grad=True)
        return torch.autograd.grad(linear(x, pattern, weight), weight, y)[0]


def times(x: SparseTiles, weights: Tensor) -> Tensor:
    """Compute `x @ weights` for dense weights, without a gradient."""
    factors, loadings = x._rest
    return choose_backend(x.values, weights).stored_times(x, weights).addmm_(factors, loadings @ weights)


def transposed_times(x: SparseTiles, by_cell: Tensor) -> Tensor:
    """Compute `x.T @ by_cell` in the same way."""
    factors, loadings = x._rest
    return choose_backend(x.values, by_cell).stored_transposed_times(x, by_cell).addmm_(loadings.T, factors.T @ by_cell)


def attention(receiver_score: Tensor, sender_score: Tensor, pattern: Pattern) -> Tensor:
    """Turn (cells x heads) scores into (edges x heads) weights, by a softmax over each receiver's edges."""
    receivers = pattern.rows
    senders = pattern.columns
    # index_select's gradient adds in a fixed order on the CPU, where plain indexing's does not.
    logits = receiver_score.index_select(0, receivers) + sender_score.index_select(0, senders)
    logits = torch.nn.functional.leaky_relu(logits, SLOPE)
    # Subtracting each receiver's maximum keeps exp from overflowing.
    maximum = torch.full_like(receiver_score, -torch.inf)
    maximum = maximum.scatter_reduce(0, receivers[:, None].expand_as(logits), logits.detach(), "amax")
    weight = (logits - maximum[receivers]).exp()
    total = torch.zeros_like(receiver_score).index_add(0, receivers, weight)
    return weight / total.index_select(0, receivers)
