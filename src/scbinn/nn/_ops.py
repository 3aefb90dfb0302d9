"""The operations on edges in plain torch, for any device. Cost follows the edges, and no message is held per edge."""

from typing import Any

import torch
from torch import Tensor

from . import _kernels
from ._kernels._attention import SLOPE
from ._pattern import Pattern
from ._tiles import SparseTiles


def linear(x: Tensor | SparseTiles, pattern: Pattern, weight: Tensor) -> Tensor:
    """Compute `x @ W.T`, where `W` has `weight` at `pattern`, by the kernels if they apply. Tiles get no gradient."""
    fast = _kernels.applies(weight) and _kernels.applies(x.values if isinstance(x, SparseTiles) else x)
    fast = fast and not pattern.crowded
    if isinstance(x, SparseTiles):
        z = _kernels.tiled_linear(x, pattern, weight) if fast else _SparseInputProduct.apply(weight, pattern, x)
        return z if x.gaps is None else z.addmm(x.gaps[0], linear(x.gaps[1] * x.offset, pattern, weight), alpha=-1)
    if fast:
        return _kernels.dense_linear(x, pattern, weight)
    return _Product.apply(weight, pattern, x.T.contiguous()).T.contiguous()


@torch.enable_grad()
def edge_sums(x: Tensor | SparseTiles, pattern: Pattern, y: Tensor) -> Tensor:
    """Compute `y.T @ x` at `pattern`, which is the gradient of `linear` with respect to its weights."""
    if isinstance(x, Tensor) and _kernels.applies(x) and not pattern.crowded:
        return _kernels.dense_edge_sums(x, pattern, y)
    weight = y.new_zeros(len(pattern), requires_grad=True)
    return torch.autograd.grad(linear(x, pattern, weight), weight, y)[0]


def aggregate(h: Tensor, pattern: Pattern, weight: Tensor) -> Tensor:
    """Compute `A @ h`, where `A` has `weight` at `pattern`."""
    return _Product.apply(weight, pattern, h.contiguous())


def attention(receiver_score: Tensor, sender_score: Tensor, pattern: Pattern) -> Tensor:
    """Turn (cells x heads) scores into (edges x heads) weights that sum to one over each receiver's edges."""
    receivers, senders = pattern.rows, pattern.columns
    # index_select's gradient adds in a fixed order on the CPU, where plain indexing's does not.
    logits = receiver_score.index_select(0, receivers) + sender_score.index_select(0, senders)
    logits = torch.nn.functional.leaky_relu(logits, SLOPE)
    peak = torch.full_like(receiver_score, -torch.inf)
    peak = peak.scatter_reduce(0, receivers[:, None].expand_as(logits), logits.detach(), "amax")
    weight = (logits - peak[receivers]).exp()
    return weight / torch.zeros_like(receiver_score).index_add(0, receivers, weight).index_select(0, receivers)


def _sampled_product(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """Compute `left @ right.T` at the pattern's places only."""
    if pattern.crowded:
        return (left @ right.T)[pattern.rows, pattern.columns]
    places = pattern.matrix(left.new_zeros(len(pattern)))
    return torch.sparse.sampled_addmm(places, left.contiguous(), right.T).values()


class _Product(torch.autograd.Function):
    """A sparse matrix times a dense one. torch's own gradient for the sparse side is dense."""

    @staticmethod
    def forward(ctx: Any, values: Tensor, pattern: Pattern, dense: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(values, dense)
        return pattern.matrix(values) @ dense

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        values, dense = ctx.saved_tensors
        grad = grad.contiguous()
        return (
            _sampled_product(ctx.pattern, grad, dense) if ctx.needs_input_grad[0] else None,
            None,
            ctx.pattern.transposed(values) @ grad if ctx.needs_input_grad[2] else None,
        )


class _SparseInputProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, values: Tensor, pattern: Pattern, x: SparseTiles) -> Tensor:
        ctx.pattern, ctx.x = pattern, x
        weights, out = pattern.matrix(values), values.new_empty(x.shape[0], pattern.shape[0])
        for rows, block in x.blocks():
            out[rows] = (weights @ block).T
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        total = grad.new_zeros(len(ctx.pattern))
        for rows, block in ctx.x.blocks():
            total += _sampled_product(ctx.pattern, grad[rows].T, block)
        return total, None, None
