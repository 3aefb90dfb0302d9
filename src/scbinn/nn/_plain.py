"""The back end in plain torch, for any device and dtype, and the reference that the others are tested against.

Cost follows the edges, and no message is held per edge. `_backend.Backend` describes the functions.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ._graph import CellGraph
from ._layer_parts import Block, Messages
from ._pattern import Pattern

if TYPE_CHECKING:
    from ._tiles import SparseTiles

forced = ContextVar("plain_torch_forced", default=False)


@contextmanager
def plain_torch() -> Iterator[None]:
    """Use plain torch on the CPU too, as other devices do: for forward hooks inside a block, or to check a result.

    Examples
    --------
    >>> from scbinn.nn import PathwayEncoder
    >>> encoder, x = PathwayEncoder([torch.eye(3)], conv=None).eval(), torch.rand(5, 3)
    >>> with plain_torch():
    ...     expected = encoder(x)
    >>> torch.allclose(encoder(x), expected, atol=1e-5)
    True
    """
    token = forced.set(True)
    try:
        yield
    finally:
        forced.reset(token)


def applies(tensor: Tensor) -> bool:
    """Accept every tensor."""
    return True


def dense_linear(x: Tensor, pattern: Pattern, weight: Tensor) -> Tensor:
    """Compute `x @ W.T` as `(W @ x.T).T`, since torch wants the sparse matrix on the left."""
    return sparse_product(pattern, weight, x.T).T.contiguous()


def tiled_linear(x: "SparseTiles", pattern: Pattern, weight: Tensor) -> Tensor:
    """Compute `x @ W.T`. The input stays sparse, and the far smaller `W` is made dense."""
    dense = weight.new_zeros(pattern.shape[::-1]).index_put((pattern.columns, pattern.rows), weight)
    return _StoredProduct.apply(dense, x) + x.offset @ dense


@torch.no_grad()
def stored_times(x: "SparseTiles", weights: Tensor) -> Tensor:
    """Compute `S @ weights`."""
    return x.by_cell @ weights.contiguous()


@torch.no_grad()
def stored_transposed_times(x: "SparseTiles", by_cell: Tensor) -> Tensor:
    """Compute `S.T @ by_cell`."""
    return x.by_feature @ by_cell.contiguous()


@torch.no_grad()
def dense_edge_sums(x: Tensor, pattern: Pattern, y: Tensor) -> Tensor:
    """Compute `y.T @ x` at `pattern`."""
    return _sampled_product(pattern, y.T.contiguous(), x.T.contiguous())


def gated_messages(layer: Messages, h: Tensor, graph: CellGraph) -> Tensor:
    """Compute `own * h_i + mean_j m_ij`, as defined in `MessagePropagation`."""
    weights = torch.stack([layer.own, layer.mean, layer.receiver, layer.sender])
    edges = torch.stack([graph.pattern.rows, graph.pattern.columns])
    is_loop = edges[0] == edges[1]
    total = layer.mean * h + _SummedMessages.apply(h, edges[:, ~is_loop], weights)
    return layer.own * h + total / graph.degree[:, None]


def propagate(block: Block, z: Tensor, graph: CellGraph | None) -> Tensor:
    """Apply a block's propagation and bias."""
    if block.propagation is not None:
        z = block.propagation(z, graph)
    return z + block.bias


def activate(block: Block, z: Tensor, graph: CellGraph | None) -> Tensor:
    """Call a block's modules one after another, so that their hooks run."""
    h = propagate(block, z, graph)
    h = block.norm(h)
    h = block.activation(h)
    return block.dropout(h)


def activate_linear(block: Block, z: Tensor, graph: CellGraph | None, pattern: Pattern, weight: Tensor) -> Tensor:
    """Apply `activate` and then `dense_linear`."""
    return dense_linear(activate(block, z, graph), pattern, weight)


def sparse_product(pattern: Pattern, values: Tensor, dense: Tensor) -> Tensor:
    """Compute `A @ dense`, where `A` has `values` at `pattern`."""
    return _Product.apply(values, pattern, dense.contiguous())


def _sampled_product(pattern: Pattern, left: Tensor, right: Tensor) -> Tensor:
    """Compute `left @ right.T` at the pattern's entries only: a sampled dense-dense matrix product (SDDMM)."""
    if pattern.crowded:
        return (left @ right.T)[pattern.rows, pattern.columns]
    zeros = pattern.matrix(left.new_zeros(len(pattern)))
    return torch.sparse.sampled_addmm(zeros, left.contiguous(), right.T).values()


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
        grad_values = grad_dense = None
        if ctx.needs_input_grad[0]:
            grad_values = _sampled_product(ctx.pattern, grad, dense)
        if ctx.needs_input_grad[2]:
            grad_dense = ctx.pattern.transposed(values) @ grad
        return grad_values, None, grad_dense


class _StoredProduct(torch.autograd.Function):
    """The stored values times a dense matrix. torch's own gradient would transpose them at every step."""

    @staticmethod
    def forward(ctx: Any, dense: Tensor, x: "SparseTiles") -> Tensor:
        ctx.x = x
        return x.by_cell @ dense

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return ctx.x.by_feature @ grad.contiguous(), None


def _message(h_i: Tensor, h_j: Tensor, weights: Tensor) -> Tensor:
    _, mean, receiver, sender = weights
    return (mean + torch.tanh(receiver * h_i + sender * h_j)) * h_j


class _SummedMessages(torch.autograd.Function):
    """Takes as many edges at a time as there are cells. Messages are not kept, but recomputed for the gradient."""

    @staticmethod
    def forward(ctx: Any, h: Tensor, edges: Tensor, weights: Tensor) -> Tensor:
        ctx.save_for_backward(h, edges, weights)
        total = h.new_zeros(h.shape, dtype=torch.result_type(h, weights))
        for receivers, senders in edges.split(len(h), dim=1):
            total.index_add_(0, receivers, _message(h[receivers], h[senders], weights))
        return total

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        h, edges, weights = ctx.saved_tensors
        grad_h = torch.zeros_like(h)
        grad_weights = torch.zeros_like(weights)
        for receivers, senders in edges.split(len(h), dim=1):
            inputs = [tensor.detach().requires_grad_() for tensor in (h[receivers], h[senders], weights)]
            with torch.enable_grad():
                messages = _message(*inputs)
            grad_receivers, grad_senders, grad_chunk = torch.autograd.grad(messages, inputs, grad[receivers])
            grad_h.index_add_(0, receivers, grad_receivers)
            grad_h.index_add_(0, senders, grad_senders)
            grad_weights += grad_chunk
        return grad_h, None, grad_weights
