"""Every operation on edges that the layers need. Cost follows the edges, and no message is held per edge."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ._pattern import Pattern

_BLOCK_ELEMENTS = 2**21
_ATTENTION_SLOPE = 0.2


def linear(x: Tensor, pattern: Pattern, weight: Tensor) -> Tensor:
    """Compute `x @ W.T`, where `W` has `weight` at `pattern`. `x` is dense, or CSR and then a constant."""
    if x.layout == torch.sparse_csr:
        return _SparseInputProduct.apply(weight, pattern, x)
    return _Product.apply(weight, pattern, x.T.contiguous()).T.contiguous()


def aggregate(h: Tensor, pattern: Pattern, weight: Tensor) -> Tensor:
    """Compute `A @ h`, where `A` has `weight` at `pattern`."""
    return _Product.apply(weight, pattern, h.contiguous())


def attention(receiver_score: Tensor, sender_score: Tensor, pattern: Pattern) -> Tensor:
    """Turn (cells x heads) scores into (edges x heads) weights that sum to one over each receiver's edges."""
    receivers, senders = pattern.rows, pattern.columns
    # index_select's gradient adds in a fixed order on the CPU, where plain indexing's does not.
    logits = receiver_score.index_select(0, receivers) + sender_score.index_select(0, senders)
    logits = torch.nn.functional.leaky_relu(logits, _ATTENTION_SLOPE)
    peak = torch.full_like(receiver_score, -torch.inf)
    peak = peak.scatter_reduce(0, receivers[:, None].expand_as(logits), logits.detach(), "amax")
    weight = (logits - peak[receivers]).exp()
    return weight / torch.zeros_like(receiver_score).index_add(0, receivers, weight).index_select(0, receivers)


def _sampled_product(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """Compute `left @ right.T` at the pattern's places only."""
    places = pattern.matrix(left.new_zeros(len(pattern)))
    return torch.sparse.sampled_addmm(places, left.contiguous(), right.T).values()


def _transposed_blocks(x: Tensor) -> Iterator[tuple[slice, Tensor]]:
    """Yield a CSR matrix a few rows at a time, as dense (columns x rows) blocks of bounded size."""
    n_rows, n_columns = x.shape
    step = max(1, _BLOCK_ELEMENTS // n_columns)
    for start in range(0, n_rows, step):
        starts = x.crow_indices()[start : start + step + 1]
        entries, size = slice(int(starts[0]), int(starts[-1])), len(starts) - 1
        places = x.col_indices()[entries].long() * size + torch.repeat_interleave(starts.diff())
        block = x.values().new_zeros(n_columns * size).scatter_(0, places, x.values()[entries])
        yield slice(start, start + size), block.view(n_columns, size)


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
    def forward(ctx: Any, values: Tensor, pattern: Pattern, x: Tensor) -> Tensor:
        ctx.pattern, ctx.x = pattern, x
        weights, out = pattern.matrix(values), values.new_empty(x.shape[0], pattern.shape[0])
        for rows, block in _transposed_blocks(x):
            out[rows] = (weights @ block).T
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
        total = grad.new_zeros(len(ctx.pattern))
        for rows, block in _transposed_blocks(ctx.x):
            total += _sampled_product(ctx.pattern, grad[rows].T, block)
        return total, None, None
