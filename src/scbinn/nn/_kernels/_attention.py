"""Graph attention. An edge has one number per head, and never a message.

`vectors` is (2 x units): the receiver's attention vector, then the sender's. Scores are (cells x 2 x heads) likewise.
Weights, and the gradients at their logits, are (heads x edges).
"""

import numpy as np
from numba import float32, uintp

from scbinn._base.jit import inlined, kernel

from ._gather import (
    GROUP,
    Graph,
    fetch_ahead,
    fetch_senders,
    flush,
    group_of,
    load_group,
    upcoming_sender,
    weighted_sum,
)
from ._linear import _scratch
from ._series import exp
from ._vectors import (
    Spans,
    Vector,
    add_to,
    lane,
    load,
    span,
    spans,
    store,
    sum_each,
    sum_lanes,
    zeros,
)

SLOPE = 0.2


@kernel
def score(start: int, stop: int, z: np.ndarray, vectors: np.ndarray, scores: np.ndarray) -> None:
    """Project some cells' heads onto the attention vectors."""
    width = z.shape[1] // scores.shape[2]
    for cell in range(start, stop):
        for head in range(scores.shape[2]):
            as_receiver = zeros()
            as_sender = zeros()
            for units in spans(head * width, (head + 1) * width):
                fetch_ahead(z, cell, units)
                values = load(z, cell, units)
                as_receiver += values * load(vectors, 0, units)
                as_sender += values * load(vectors, 1, units)
            scores[cell, 0, head] = sum_lanes(as_receiver)
            scores[cell, 1, head] = sum_lanes(as_sender)


@kernel
def softmax(
    start: int, stop: int, scores: np.ndarray, starts: np.ndarray, senders: np.ndarray, weights: np.ndarray
) -> None:
    """Set the weights of some cells' incoming edges. The exponentials get a pass of their own, in whole vectors."""
    for head in range(uintp(len(weights))):
        for cell in range(uintp(start), uintp(stop)):
            first, end = uintp(starts[cell]), uintp(starts[cell + uintp(1)])
            peak = float32(-np.inf)
            for edge in range(first, end):
                logit = scores[cell, 0, head] + scores[uintp(senders[edge]), 1, head]
                weights[head, edge] = logit = max(logit, float32(SLOPE) * logit)
                peak = max(peak, logit)
            for edge in range(first, end):
                weights[head, edge] -= peak
        for edges in spans(starts[start], starts[stop]):
            store(exp(load(weights, head, edges)), weights, head, edges)
        for cell in range(uintp(start), uintp(stop)):
            first, end = uintp(starts[cell]), uintp(starts[cell + uintp(1)])
            total = float32(0)
            for edge in range(first, end):
                total += weights[head, edge]
            share = float32(1) / total
            for edge in range(first, end):
                weights[head, edge] *= share


@inlined
def _group_backward(
    cell: int,
    head_units: Spans,
    grad: np.ndarray,
    receivers: tuple,
    factors: Vector,
    upcoming: int,
    z: np.ndarray,
    adds: bool,
    out: np.ndarray,
) -> Vector:
    """Write the weighted sum of a group of receivers' `grad`, and return the product of each with `z[cell]`.

    The sum replaces `out[cell]`, unless it `adds` to that of an earlier group.
    """
    dot0 = dot1 = dot2 = dot3 = dot4 = dot5 = dot6 = dot7 = zeros()
    for units in head_units:
        fetch_senders(grad, cell, upcoming, units)
        fetch_ahead(z, cell, units)
        fetch_ahead(out, cell, units)
        rows = load_group(grad, receivers, units)
        total = load(out, cell, units) if adds else zeros()
        store(total + weighted_sum(rows, factors), out, cell, units)
        sent = load(z, cell, units)
        dot0 += sent * rows[0]
        dot1 += sent * rows[1]
        dot2 += sent * rows[2]
        dot3 += sent * rows[3]
        dot4 += sent * rows[4]
        dot5 += sent * rows[5]
        dot6 += sent * rows[6]
        dot7 += sent * rows[7]
    return sum_each((dot0, dot1, dot2, dot3, dot4, dot5, dot6, dot7))


@kernel
def messages_backward(
    start: int,
    stop: int,
    grad: np.ndarray,
    reverse: Graph,
    by_column: np.ndarray,
    z: np.ndarray,
    of_weights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Given `grad` at `A @ z`, set `out` to the gradient at some cells' `z`, and that at their outgoing edges' weights.

    `by_column` has each edge's place in the graph, of which `reverse` is the transpose.
    """
    starts, receivers, weights, _ = reverse
    width = z.shape[1] // len(weights)
    for cell in range(start, stop):
        upcoming = upcoming_sender(cell, starts, receivers)
        first = starts[cell]
        end = starts[cell + 1]
        for edge in range(first, end, GROUP):
            rows = group_of(receivers, edge, end - 1)
            places = group_of(by_column, edge, end - 1)
            for head in range(len(weights)):
                head_units = spans(head * width, (head + 1) * width)
                factors = load(weights, head, span(edge, end))
                dots = _group_backward(cell, head_units, grad, rows, factors, upcoming, z, edge > first, out)
                for member in range(GROUP):
                    of_weights[head, uintp(places[member])] = lane(dots, member)


@kernel
def softmax_backward(start: int, stop: int, scores: np.ndarray, graph: Graph, grad: np.ndarray) -> None:
    """Turn the gradient at the weights of some cells' incoming edges into that at their logits."""
    starts, senders, weights, _ = graph
    for cell in range(uintp(start), uintp(stop)):
        first, end = uintp(starts[cell]), uintp(starts[cell + uintp(1)])
        for head in range(scores.shape[2]):
            expected = float32(0)
            for edge in range(first, end):
                expected += weights[head, edge] * grad[head, edge]
            for edge in range(first, end):
                rising = scores[cell, 0, head] + scores[uintp(senders[edge]), 1, head] > 0
                slope = float32(1) if rising else float32(SLOPE)
                grad[head, edge] = weights[head, edge] * (grad[head, edge] - expected) * slope


@kernel
def score_backward(
    start: int,
    stop: int,
    logit_grad: np.ndarray,
    edges: tuple[np.ndarray, np.ndarray, np.ndarray],
    z: np.ndarray,
    vectors: np.ndarray,
    out: np.ndarray,
) -> np.ndarray:
    """Add to `out` the gradient that reaches some cells' `z` through their scores, and return that of `vectors`."""
    row_starts, column_starts, by_column = edges
    width = z.shape[1] // len(logit_grad)
    sums = np.zeros(vectors.shape)
    recent = _scratch(2, z.shape[1])
    for cell in range(start, stop):
        for head in range(len(logit_grad)):
            as_receiver = as_sender = float32(0)
            for edge in range(uintp(row_starts[cell]), uintp(row_starts[cell + 1])):
                as_receiver += logit_grad[head, edge]
            for edge in range(uintp(column_starts[cell]), uintp(column_starts[cell + 1])):
                as_sender += logit_grad[head, uintp(by_column[edge])]
            for units in spans(head * width, (head + 1) * width):
                fetch_ahead(z, cell, units)
                fetch_ahead(out, cell, units)
                values = load(z, cell, units)
                add_to(as_receiver * values, recent, 0, units)
                add_to(as_sender * values, recent, 1, units)
                add_to(as_receiver * load(vectors, 0, units) + as_sender * load(vectors, 1, units), out, cell, units)
        flush(cell, stop, recent, sums)
    return sums
