"""The kernels as differentiable torch functions."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from scbinn._base.jit import empty
from scbinn._base.threads import run, total
from scbinn.nn import _plain
from scbinn.nn._layer_parts import Block, Messages

from . import _attention, _block, _gather, _linear, _messages
from ._intrinsics import LINE

if TYPE_CHECKING:
    from scbinn.nn._graph import CellGraph
    from scbinn.nn._pattern import Pattern
    from scbinn.nn._tiles import SparseTiles

_WORK_PER_CELL = 64  # Starting on a row costs about as much as so many of its values.
_WORK_PER_WEIGHT = 16  # And so does an edge's part in a softmax.
_NO_INDEX = np.empty(0, dtype=np.int64)
_NO_ROWS = np.empty((0, 0), dtype=np.float32)
_NO_VALUES = np.empty(0, dtype=np.float32)
_NO_MAP = _linear.Linear(_NO_INDEX, _NO_INDEX, _NO_INDEX, _NO_INDEX, _NO_VALUES)


def dense_linear(x: Tensor, pattern: "Pattern", weight: Tensor) -> Tensor:
    """Compute `x @ W.T`."""
    return _DenseLinear.apply(x, pattern, weight)


def tiled_linear(x: "SparseTiles", pattern: "Pattern", weight: Tensor) -> Tensor:
    """Compute `x @ W.T` from the stored values and the offset."""
    return _TiledLinear.apply(x, pattern, weight)


def dense_edge_sums(x: Tensor, pattern: "Pattern", y: Tensor) -> Tensor:
    """Compute `y.T @ x` at `pattern`."""
    linear = _as_linear(pattern, x.new_zeros(len(pattern)))
    return _tensor(total(_over_tiles(_linear.dense_backward, _array(x), linear, _array(y), _NO_ROWS)))


def gated_messages(layer: Messages, h: Tensor, graph: "CellGraph") -> Tensor:
    """Compute `own * h_i + mean_j m_ij`, as defined in `MessagePropagation`."""
    weights = torch.stack([layer.own, layer.mean, layer.receiver, layer.sender])
    return _GatedMessages.apply(h, graph, weights)


def propagate(block: Block, z: Tensor, graph: "CellGraph | None") -> Tensor:
    """Apply a block's propagation and bias. Only as a part of `activate` does this kernel have a gradient."""
    if torch.is_grad_enabled() or graph is None or not block._is_fusable():
        return _plain.propagate(block, z, graph)
    values = _array(z)
    out = empty(*z.shape)
    weighted_graph, _ = _weighted_graph(values, graph, block._mixing())
    _over_cells(_gather.propagate, out, values, weighted_graph, _array(block.bias), out, False)
    return _tensor(out)


def activate(block: Block, z: Tensor, graph: "CellGraph | None") -> Tensor:
    """Apply a block's propagation, bias, norm, activation and dropout."""
    return activate_linear(block, z, graph, None, None)


def activate_linear(
    block: Block, z: Tensor, graph: "CellGraph | None", pattern: "Pattern | None", weight: Tensor | None
) -> Tensor:
    """Do the same, and apply the linear map above in the same pass over the cells."""
    if block.propagation is not None and not block._is_fusable():
        z = block.propagation(z, graph)
        graph = None
    dropout = block.dropout.p if block.dropout.training else 0.0
    settings = _BlockSettings(graph, block.norm, isinstance(block.activation, nn.Tanh), dropout, pattern)
    gain = getattr(block.norm, "weight", None)
    shift = getattr(block.norm, "bias", None)
    return _FusedBlock.apply(z, block.bias, gain, shift, block._mixing(), weight, settings)


class _BlockSettings(NamedTuple):
    """What a block does besides applying its parameters. `dropout` is 0 in evaluation."""

    graph: "CellGraph | None"
    norm: nn.Module
    tanh: bool
    dropout: float
    above: "Pattern | None"


def _array(tensor: Tensor) -> np.ndarray:
    if tensor.requires_grad:
        tensor = tensor.detach()
    return tensor.contiguous().numpy()


def _tensor(array: np.ndarray) -> Tensor:
    return torch.from_numpy(array.astype(np.float32, copy=False))


def _over_cells(function: Callable, like: np.ndarray, *arguments: object) -> list:
    return run(function, len(like), like.size + _WORK_PER_CELL * len(like), *arguments)


def _over_tiles(function: Callable, x: np.ndarray, *arguments: object) -> list:
    return run(function, math.ceil(len(x) / LINE), 2 * x.size + _WORK_PER_CELL * len(x), x, *arguments)


def _as_linear(pattern: "Pattern", weight: Tensor) -> _linear.Linear:
    parts = (pattern.column_starts, pattern.by_column, pattern.rows, pattern.columns, weight)
    return _linear.Linear(*map(_array, parts))


class _DenseLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, pattern: "Pattern", weight: Tensor) -> Tensor:
        ctx.pattern = pattern
        ctx.save_for_backward(x, weight)
        out = empty(len(x), pattern.shape[0])
        _over_tiles(_linear.dense_forward, _array(x), _as_linear(pattern, weight), out)
        return _tensor(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, None, Tensor]:
        x, weight = ctx.saved_tensors
        needs_x = ctx.needs_input_grad[0]
        grad_x = empty(*x.shape) if needs_x else _NO_ROWS
        linear = _as_linear(ctx.pattern, weight)
        partial_sums = _over_tiles(_linear.dense_backward, _array(x), linear, _array(grad), grad_x)
        return _tensor(grad_x) if needs_x else None, None, _tensor(total(partial_sums))


class _TiledLinear(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: "SparseTiles", pattern: "Pattern", weight: Tensor) -> Tensor:
        edges = map(_array, (pattern.column_starts, pattern.rows_by_column, weight[pattern.by_column]))
        ctx.arguments = (x.n_tiles, x.shape[0] * len(weight), x._runs, _array(x.offset), *edges)
        ctx.pattern = pattern
        out = empty(x.shape[0], pattern.shape[0])
        run(_linear.tiled_product, *ctx.arguments, out, False)
        return _tensor(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[None, None, Tensor]:
        partial_sums = run(_linear.tiled_product, *ctx.arguments, _array(grad), True)
        by_column = _tensor(total(partial_sums))
        return None, None, torch.empty_like(by_column).index_copy_(0, ctx.pattern.by_column, by_column)


class _FusedBlock(torch.autograd.Function):
    """`f(s) @ W.T` or `f(s)`, with `s = A @ z`, where `f` is the bias, the norm, the activation and dropout."""

    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        bias: Tensor,
        gain: Tensor | None,
        shift: Tensor | None,
        mixing: Tensor | None,
        weight: Tensor | None,
        settings: _BlockSettings,
    ) -> Tensor:
        norm = settings.norm
        zeros = np.zeros(z.shape[1], dtype=np.float32)
        ones = zeros + 1
        ctx.settings = settings
        ctx.batch_statistics = isinstance(norm, nn.BatchNorm1d) and norm.training

        s = values = _array(z)
        if settings.graph is not None:
            ctx.graph, ctx.scores = _weighted_graph(values, settings.graph, mixing)
            s = empty(*z.shape)
            moments = _over_cells(_gather.propagate, s, values, ctx.graph, zeros, s, ctx.batch_statistics)
        elif ctx.batch_statistics:
            moments = _over_cells(_gather.moments, s, s)

        offset = _array(bias)
        inverse_sd = ones
        if ctx.batch_statistics:
            offset, inverse_sd = _update_batchnorm(norm, total(moments), len(s), offset)
        elif isinstance(norm, nn.BatchNorm1d):
            offset = offset - _array(norm.get_buffer("running_mean"))
            inverse_sd = 1 / np.sqrt(_array(norm.get_buffer("running_var")) + np.float32(norm.eps))

        ctx.f = _block.Nonlinearity(
            offset=offset,
            inverse_sd=inverse_sd,
            gain=ones if gain is None else _array(gain),
            shift=zeros if shift is None else _array(shift),
            cell_moments=empty(len(s), 2) if isinstance(norm, nn.LayerNorm) else _NO_ROWS,
            epsilon=getattr(norm, "eps", 0.0),
            tanh=settings.tanh,
            dropout=float(settings.dropout),
            seed=int(torch.randint(2**62, ())) if settings.dropout else 0,
        )
        ctx.above = _NO_MAP
        n_outputs = z.shape[1]
        if settings.above is not None and weight is not None:
            ctx.above = _as_linear(settings.above, weight)
            n_outputs = settings.above.shape[0]
        out = empty(len(z), n_outputs)
        _over_tiles(_block.activate, s, ctx.f, ctx.above, out)
        propagated = z if settings.graph is None else _tensor(s)
        # `f` shares the last three's memory. Saving them lets torch notice if they are changed in place.
        ctx.save_for_backward(propagated, None if mixing is None else z, mixing, bias, gain, shift)
        return _tensor(out)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        propagated, z, mixing, *_ = ctx.saved_tensors
        s = _array(propagated)
        f = ctx.f
        grad_s = empty(*s.shape)
        shares = _over_tiles(_block.activate_backward, s, f, ctx.above, _array(grad), grad_s)
        of_units, of_weights = zip(*shares, strict=True)
        grad_shift, grad_gain, grad_bias = total(of_units).astype(np.float32)
        if ctx.batch_statistics:
            # The bias keeps a gradient of zero, since subtracting the batch's mean cancels it.
            factor = f.gain * f.inverse_sd / np.float32(len(s))
            intercept = factor * grad_shift
            slope = factor * f.inverse_sd * grad_gain
            _over_cells(_block.subtract_trend, s, s, f.offset, intercept, slope, grad_s)
        elif not len(f.cell_moments):
            grad_bias = grad_shift * f.gain * f.inverse_sd

        grad_z = grad_s
        grad_mixing = None
        if ctx.settings.graph is not None and ctx.scores is None:
            grad_z, grad_mixing = _gcn_backward(ctx.settings.graph, grad_s, z, mixing)
        elif ctx.settings.graph is not None:
            grad_z, grad_mixing = _attention_backward(ctx, grad_s, _array(z), _array(mixing))
        grads = (
            *map(_tensor, (grad_z, grad_bias, grad_gain, grad_shift)),
            grad_mixing,
            _tensor(total(of_weights)),
            None,
        )
        return tuple(grad if needed else None for grad, needed in zip(grads, ctx.needs_input_grad, strict=True))


def _reversed(pattern: "Pattern", weights_by_column: np.ndarray) -> _gather.Graph:
    return _array(pattern.column_starts), _array(pattern.rows_by_column), weights_by_column, _NO_VALUES


def _gcn_backward(
    graph: "CellGraph", grad_s: np.ndarray, z: Tensor, own: Tensor | None
) -> tuple[np.ndarray, Tensor | None]:
    """Return the gradients at `z` and at the `own` shares, given the one at `s`."""
    reverse = _reversed(graph.pattern, _array(graph.gcn_weights_by_column).reshape(1, -1))
    grad_z = empty(*grad_s.shape)
    if own is None:
        no_bias = np.zeros(grad_s.shape[1], dtype=np.float32)
        _over_cells(_gather.propagate, grad_s, grad_s, reverse, no_bias, grad_z, False)
        return grad_z, None
    partial_sums = _over_cells(_gather.own_backward, grad_s, grad_s, reverse, _array(own), _array(z), grad_z)
    return grad_z, _tensor(total(partial_sums))


def _attention_backward(ctx: Any, grad_s: np.ndarray, z: np.ndarray, vectors: np.ndarray) -> tuple[np.ndarray, Tensor]:
    """Return the gradients at `z` and at the attention `vectors`, given the one at `s`."""
    pattern = ctx.settings.graph.pattern
    row_starts, _, weights, _ = ctx.graph
    by_column = _array(pattern.by_column)
    reverse = _reversed(pattern, weights.take(by_column, axis=1))
    grad_z = empty(*z.shape)
    grad_edges = empty(*weights.shape)
    _over_cells(_attention.messages_backward, z, grad_s, reverse, by_column, z, grad_edges, grad_z)
    run(_attention.softmax_backward, len(z), _WORK_PER_WEIGHT * weights.size, ctx.scores, ctx.graph, grad_edges)
    edges = (row_starts, _array(pattern.column_starts), by_column)
    partial_sums = _over_cells(_attention.score_backward, z, grad_edges, edges, z, vectors.reshape(2, -1), grad_z)
    return grad_z, _tensor(total(partial_sums)).view(vectors.shape)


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
        return _tensor(grad_z), None, _tensor(total(partial_sums))


def _weighted_graph(
    z: np.ndarray, graph: "CellGraph", mixing: Tensor | None
) -> tuple[_gather.Graph, np.ndarray | None]:
    """Weigh the edges as a GCN does, or by attention, whose scores are returned too.

    `mixing` is the GCN's own share of each unit, if it has one, or attention's (2 x heads x units) vectors.
    """
    starts = _array(graph.pattern.row_starts)
    senders = _array(graph.pattern.columns)
    if mixing is None or mixing.ndim == 1:
        own = _NO_VALUES if mixing is None else _array(mixing)
        weights = _array(graph.gcn_weights(torch.float32)).reshape(1, -1)
        return (starts, senders, weights, own), None
    n_heads = mixing.shape[1]
    scores = empty(len(z), 2, n_heads)
    weights = empty(n_heads, len(senders))
    _over_cells(_attention.score, z, z, _array(mixing).reshape(2, -1), scores)
    run(_attention.softmax, len(z), _WORK_PER_WEIGHT * weights.size, scores, starts, senders, weights)
    return (starts, senders, weights, _NO_VALUES), scores


def _update_batchnorm(norm: Any, sums: np.ndarray, n: int, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the offset and factor that standardise a batch, and update BatchNorm's running moments as torch does.

    `sums` are those of the values and of their squares, before the `bias`.
    """
    if n < 2:
        raise ValueError("BatchNorm needs more than one cell to train.")
    mean = sums[0] / n
    variance = np.maximum(sums[1] / n - mean * mean, 0)
    n_batches = norm.num_batches_tracked.numpy()
    n_batches += 1
    momentum = 1 / n_batches if norm.momentum is None else norm.momentum
    for running, latest in [(norm.running_mean, mean + bias), (norm.running_var, variance * n / (n - 1))]:
        values = running.numpy()
        values += momentum * (latest - values)
    return -mean.astype(np.float32), (1 / np.sqrt(variance + norm.eps)).astype(np.float32)
