"""The kernels as differentiable torch functions."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from scbinn._base.jit import empty
from scbinn._base.threads import run
from scbinn.nn import _plain

from . import _attention, _block, _linear, _messages

if TYPE_CHECKING:
    from scbinn.nn._encoder import PathwayBlock
    from scbinn.nn._graph import CellGraph
    from scbinn.nn._pattern import Pattern
    from scbinn.nn._propagation import MessagePropagation
    from scbinn.nn._tiles import SparseTiles

_NO_INDEX = np.empty(0, dtype=np.int64)
_NO_ROWS = np.empty((0, 0), dtype=np.float32)
_NO_SHARES = np.empty(0, dtype=np.float32)
_NO_GRAPH = (_NO_INDEX, _NO_INDEX, _NO_INDEX, _NO_ROWS, _NO_SHARES)


def dense_linear(x: Tensor, pattern: "Pattern", weight: Tensor) -> Tensor:
    """Compute `x @ W.T`."""
    return _DenseLinear.apply(x, pattern, weight)


def tiled_linear(x: "SparseTiles", pattern: "Pattern", weight: Tensor) -> Tensor:
    """Compute `x @ W.T` from the stored values and the offset."""
    return _TiledLinear.apply(x, pattern, weight)


def dense_edge_sums(x: Tensor, pattern: "Pattern", y: Tensor) -> Tensor:
    """Compute `y.T @ x` at `pattern`."""
    n_tiles = math.ceil(len(x) / _linear.DENSE_TILE)
    arrays = map(_array, (x, pattern.rows, pattern.columns, y))
    partial_sums = run(_linear.dense_weight_gradient, n_tiles, len(x) * len(pattern), *arrays)
    return _tensor(np.sum(partial_sums, axis=0))


def gated_messages(layer: "MessagePropagation", h: Tensor, graph: "CellGraph") -> Tensor:
    """Compute `own * h_i + mean_j m_ij`, as defined in `MessagePropagation`."""
    weights = torch.stack([layer.own, layer.mean, layer.receiver, layer.sender])
    return _GatedMessages.apply(h, graph, weights)


def propagate(block: "PathwayBlock", z: Tensor, graph: "CellGraph | None") -> Tensor:
    """Apply a block's propagation and bias. Only as a part of `activate` does this kernel have a gradient."""
    if torch.is_grad_enabled() or not block._is_fusable():
        return _plain.propagate(block, z, graph)
    values = _array(z)
    out = empty(*z.shape)
    weighted_graph, _ = _weighted_graph(values, graph, block._mixing())
    _over_cells(_block.propagate, out, values, weighted_graph, _array(block.bias), out, False)
    return _tensor(out)


def activate(block: "PathwayBlock", z: Tensor, graph: "CellGraph | None") -> Tensor:
    """Apply a block's propagation, bias, norm, activation and dropout in one pass over the cells."""
    if block.propagation is not None and not block._is_fusable():
        z = block.propagation(z, graph)
        graph = None
    dropout = block.dropout.p if block.dropout.training else 0.0
    settings = _BlockSettings(graph, block.norm, isinstance(block.activation, nn.Tanh), dropout)
    gain = getattr(block.norm, "weight", None)
    shift = getattr(block.norm, "bias", None)
    return _FusedBlock.apply(z, block.bias, gain, shift, block._mixing(), settings)


class _BlockSettings(NamedTuple):
    """What a block does besides applying its parameters. `dropout` is 0 in evaluation."""

    graph: "CellGraph | None"
    norm: nn.Module
    tanh: bool
    dropout: float


def _array(tensor: Tensor) -> np.ndarray:
    if tensor.requires_grad:
        tensor = tensor.detach()
    return tensor.contiguous().numpy()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32, copy=False))


def _over_cells(function: Callable, like: np.ndarray, *arguments: object) -> list:
    return run(function, len(like), like.size, *arguments)


def _dense_product(x: Tensor, rows: Tensor, columns: Tensor, weight: Tensor, n_outputs: int) -> Tensor:
    out = empty(len(x), n_outputs)
    n_tiles = math.ceil(len(x) / _linear.DENSE_TILE)
    run(_linear.dense_forward, n_tiles, len(x) * len(rows), *map(_array, (x, rows, columns, weight)), out)
    return _tensor(out)


class _DenseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, pattern: "Pattern", weight: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(x, weight)
        return _dense_product(x, pattern.rows, pattern.columns, weight, pattern.shape[0])

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor | None]:
        x, weight = ctx.saved_tensors
        pattern = ctx.pattern
        grad_x = grad_weight = None
        if ctx.needs_input_grad[0]:
            grad_x = _dense_product(grad, pattern.columns, pattern.rows, weight, x.shape[1])
        if ctx.needs_input_grad[2]:
            grad_weight = dense_edge_sums(x, pattern, grad)
        return grad_x, None, grad_weight


class _TiledLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: "SparseTiles", pattern: "Pattern", weight: Tensor) -> Tensor:
        parts = tuple(map(_array, (x.starts, x.cells, x.values, x.offset)))
        edges = map(_array, (pattern.column_starts, pattern.rows_by_column, weight[pattern.by_column]))
        ctx.arguments = (x.n_tiles, x.shape[0] * len(weight), parts, *edges)
        ctx.pattern = pattern
        out = empty(x.shape[0], pattern.shape[0])
        run(_linear.tiled_product, *ctx.arguments, out, False)
        return _tensor(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        partial_sums = run(_linear.tiled_product, *ctx.arguments, _array(grad), True)
        by_column = _tensor(np.sum(partial_sums, axis=0))
        grad_weight = torch.empty_like(by_column).index_copy_(0, ctx.pattern.by_column, by_column)
        return None, None, grad_weight


class _FusedBlock(torch.autograd.Function):
    """`h = f(s)` with `s = A @ z + bias`, where `f` is the norm, the activation and dropout."""

    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        bias: Tensor,
        gain: Tensor | None,
        shift: Tensor | None,
        mixing: Tensor | None,
        settings: _BlockSettings,
    ) -> Tensor:
        values = _array(z)
        norm = settings.norm
        zeros = np.zeros(z.shape[1], dtype=np.float32)
        ones = np.ones(z.shape[1], dtype=np.float32)
        ctx.cell_graph = settings.graph
        ctx.graph, ctx.scores = _weighted_graph(values, settings.graph, mixing)
        ctx.batch_statistics = isinstance(norm, nn.BatchNorm1d) and norm.training

        s = _NO_ROWS  # Only a norm needs it stored.
        if gain is not None and (norm.training or any(ctx.needs_input_grad)):
            s = empty(*z.shape)
        inputs = (values, ctx.graph, _array(bias))
        s_out = s
        mean = zeros
        variance = None
        if ctx.batch_statistics:
            # The statistics need all cells, so propagation gets a pass of its own, and the next starts from `s`.
            partial_sums = _over_cells(_block.propagate, s, *inputs, s, True)
            mean, variance = _update_batchnorm(norm, np.sum(partial_sums, axis=0), len(s))
            inputs = (s, _NO_GRAPH, zeros)
            s_out = _NO_ROWS
        elif isinstance(norm, nn.BatchNorm1d):
            mean = _array(norm.get_buffer("running_mean"))
            variance = _array(norm.get_buffer("running_var"))

        epsilon = getattr(norm, "eps", 0.0)
        ctx.f = _block.Nonlinearity(
            mean=mean,
            inverse_sd=ones if variance is None else 1 / np.sqrt(variance + np.float32(epsilon)),
            gain=ones if gain is None else _array(gain),
            shift=zeros if shift is None else _array(shift),
            layer_norm=isinstance(norm, nn.LayerNorm),
            epsilon=epsilon,
            tanh=settings.tanh,
            dropout=float(settings.dropout),
            seed=int(torch.randint(2**62, ())) if settings.dropout else 0,
        )
        out = empty(*z.shape)
        _over_cells(_block.activate, out, *inputs, ctx.f, s_out, out)
        h = _tensor(out)
        if mixing is None:
            ctx.save_for_backward(h, _tensor(s))
        else:
            ctx.save_for_backward(h, _tensor(s), z, mixing)
        return h

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        h, s, *mixing_inputs = map(_array, ctx.saved_tensors)
        f = ctx.f
        grad_s = empty(*h.shape)
        partial_sums = _over_cells(_block.activate_backward, h, _array(grad), h, s, f, grad_s)
        grad_shift, grad_gain, grad_bias = np.sum(partial_sums, axis=0).astype(np.float32)
        if ctx.batch_statistics:
            factor = f.gain * f.inverse_sd / np.float32(len(h))
            intercept = factor * grad_shift
            slope = factor * f.inverse_sd * grad_gain
            _over_cells(_block.subtract_trend, h, s, f.mean, intercept, slope, grad_s)
            grad_bias[:] = 0  # Subtracting the batch's mean cancels the bias.

        grad_z, grad_mixing = _propagate_backward(ctx, grad_s, mixing_inputs)
        if not len(s):
            return _tensor(grad_z), _tensor(grad_bias), None, None, grad_mixing, None
        return _tensor(grad_z), _tensor(grad_bias), _tensor(grad_gain), _tensor(grad_shift), grad_mixing, None


def _propagate_backward(
    ctx: Any, grad_s: np.ndarray, mixing_inputs: list[np.ndarray]
) -> tuple[np.ndarray, Tensor | None]:
    """Return a fused block's gradients at `z` and at `mixing`, given the one at `s`."""
    if ctx.cell_graph is None:
        return grad_s, None
    pattern = ctx.cell_graph.pattern
    row_starts, _, _, weights, own = ctx.graph
    column_starts = _array(pattern.column_starts)
    by_column = _array(pattern.by_column)
    transposed = (column_starts, _array(pattern.rows_by_column), by_column, weights, _NO_SHARES)
    grad_z = empty(*grad_s.shape)
    if len(own):
        z, _ = mixing_inputs
        partial_sums = _over_cells(_block.own_backward, grad_s, grad_s, transposed, own, z, grad_z)
        return grad_z, _tensor(np.sum(partial_sums, axis=0))

    no_bias = np.zeros(grad_s.shape[1], dtype=np.float32)
    _over_cells(_block.propagate, grad_s, grad_s, transposed, no_bias, grad_z, False)
    if ctx.scores is None:
        return grad_z, None

    # Attention weights depend on `z` too.
    z, vectors = mixing_inputs
    grad_logits = empty(*weights.shape)
    _over_cells(_attention.softmax_backward, z, grad_s, z, ctx.scores, ctx.graph, grad_logits)
    edges = (row_starts, column_starts, by_column)
    partial_sums = _over_cells(_attention.score_backward, z, grad_logits, edges, z, vectors.reshape(2, -1), grad_z)
    return grad_z, _tensor(np.sum(partial_sums, axis=0).reshape(vectors.shape))


class _GatedMessages(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, z: Tensor, graph: "CellGraph", weights: Tensor) -> Tensor:
        ctx.pattern = graph.pattern
        ctx.inverse_degree = _array(1 / graph.degree.float())
        edges = (_array(ctx.pattern.row_starts), _array(ctx.pattern.columns), ctx.inverse_degree)
        out = empty(*z.shape)
        slopes = empty(*z.shape) if any(ctx.needs_input_grad) else _NO_ROWS
        work = len(ctx.pattern) * z.shape[1]
        run(_messages.receive, len(z), work, _array(z), edges, _array(weights), slopes, out)
        ctx.save_for_backward(z, weights, _tensor(slopes))
        return _tensor(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None, Tensor]:
        z, weights, slopes = map(_array, ctx.saved_tensors)
        edges = (_array(ctx.pattern.column_starts), _array(ctx.pattern.rows_by_column), ctx.inverse_degree)
        grad_z = empty(*z.shape)
        work = len(ctx.pattern) * z.shape[1]
        partial_sums = run(_messages.receive_backward, len(z), work, _array(grad), z, edges, weights, slopes, grad_z)
        return _tensor(grad_z), None, _tensor(np.sum(partial_sums, axis=0))


def _weighted_graph(
    z: np.ndarray, graph: "CellGraph | None", mixing: Tensor | None
) -> tuple[_block.Graph, np.ndarray | None]:
    """Weigh the edges as a GCN does, or by attention, whose scores are returned too.

    `mixing` is the GCN's own share of each unit, if it has one, or attention's (2 x heads x units) vectors.
    """
    if graph is None:
        return _NO_GRAPH, None
    starts = _array(graph.pattern.row_starts)
    senders = _array(graph.pattern.columns)
    if mixing is None or mixing.ndim == 1:
        own = _NO_SHARES if mixing is None else _array(mixing)
        weights = _array(graph.gcn_weights(torch.float32)).reshape(-1, 1)
        return (starts, senders, _NO_INDEX, weights, own), None
    n_heads = mixing.shape[1]
    scores = empty(len(z), 2, n_heads)
    weights = empty(len(senders), n_heads)
    _over_cells(_attention.score, z, z, _array(mixing).reshape(2, -1), scores)
    run(_attention.softmax, len(z), 16 * weights.size, scores, starts, senders, weights)
    return (starts, senders, _NO_INDEX, weights, _NO_SHARES), scores


def _update_batchnorm(norm: Any, sums: np.ndarray, n: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a batch's mean and variance, and update BatchNorm's running ones as torch does."""
    if n < 2:
        raise ValueError("BatchNorm needs more than one cell to train.")
    mean = sums[0] / n
    variance = np.maximum(sums[1] / n - mean**2, 0)
    norm.num_batches_tracked += 1
    momentum = 1 / int(norm.num_batches_tracked) if norm.momentum is None else norm.momentum
    norm.running_mean.lerp_(_tensor(mean), momentum)
    norm.running_var.lerp_(_tensor(variance * n / (n - 1)), momentum)
    return mean.astype(np.float32), variance.astype(np.float32)
