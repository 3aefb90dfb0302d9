"""The weighted sum of a cell's senders.

A graph is (row starts, senders, weights, own), with (heads x edges) weights. Unless `own` is empty, each unit then
takes that share from the cell itself.
"""

import numpy as np
from numpy import uintp

from scbinn._base.jit import inlined, kernel

from ._intrinsics import prefetch
from ._linear import _scratch
from ._vectors import Span, Vector, add_to, doubles, lane, load, span, spans, store, zeros

Graph = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
GROUP = 8  # So many senders are summed in registers.
_FLUSH = 64  # Sums move from float32 to float64 after this many cells.
_RECENT = 8  # So many rows are still in the nearest cache when their moments are taken.
_WAVE = 128  # Most senders lie within so many cells of their receiver.
_AHEAD = 1024  # How many values before they are needed they are fetched.


@inlined
def _fetch(array: np.ndarray, row: int, units: Span) -> None:
    prefetch(array, row * array.shape[1] + units.first)


@inlined
def fetch_ahead(array: np.ndarray, row: int, units: Span) -> None:
    """Start fetching what a pass through an array will soon reach. Hardware does not follow masked loads."""
    prefetch(array, row * array.shape[1] + units.first + _AHEAD)


@inlined
def group_of(values: np.ndarray, first: int, last: int) -> tuple:
    """Return `GROUP` values from `first` on, filled up with the `last`. A tuple stays in registers."""
    return (
        values[uintp(first)],
        values[uintp(min(first + 1, last))],
        values[uintp(min(first + 2, last))],
        values[uintp(min(first + 3, last))],
        values[uintp(min(first + 4, last))],
        values[uintp(min(first + 5, last))],
        values[uintp(min(first + 6, last))],
        values[uintp(min(first + 7, last))],
    )


@inlined
def upcoming_sender(cell: int, starts: np.ndarray, senders: np.ndarray) -> int:
    """Guess the next row that is not in the cache. Cells come in waves, so it is a later cell's last sender."""
    return senders[uintp(starts[uintp(min(cell + 4, len(starts) - 1))] - 1)]


@inlined
def fetch_senders(z: np.ndarray, cell: int, upcoming: int, units: Span) -> None:
    """Start fetching the `upcoming_sender`, and a row beyond the near senders for those that the guesses skip."""
    _fetch(z, upcoming, units)
    _fetch(z, cell + _WAVE, units)


@inlined
def load_group(z: np.ndarray, rows: tuple, units: Span) -> tuple:
    """Return a vector from each of `GROUP` rows."""
    return (
        load(z, rows[0], units),
        load(z, rows[1], units),
        load(z, rows[2], units),
        load(z, rows[3], units),
        load(z, rows[4], units),
        load(z, rows[5], units),
        load(z, rows[6], units),
        load(z, rows[7], units),
    )


@inlined
def weighted_sum(vectors: tuple, factors: Vector) -> Vector:
    """Sum a group's vectors, each times its lane of `factors`."""
    total = zeros()
    for member in range(GROUP):
        total += lane(factors, member) * vectors[member]
    return total


@inlined
def gather(cell: int, z: np.ndarray, graph: Graph, bias: np.ndarray, out: np.ndarray) -> None:
    """Set `out[cell]` to the bias plus the weighted sum of a cell's senders."""
    starts, senders, weights, own = graph
    n_units = z.shape[1]
    upcoming = upcoming_sender(cell, starts, senders)
    width = np.intp(uintp(n_units) // uintp(len(weights)))
    first = starts[uintp(cell)]
    end = starts[uintp(cell + 1)]
    for edge in range(first, end, GROUP):
        rows = group_of(senders, edge, end - 1)
        so_far = bias if edge == first else out[cell]
        for head in range(len(weights)):
            factors = load(weights, head, span(edge, end))
            for units in spans(head * width, (head + 1) * width):
                fetch_senders(z, cell, upcoming, units)
                fetch_ahead(out, cell, units)
                store(load(so_far, units) + weighted_sum(load_group(z, rows, units), factors), out, cell, units)
    for units in spans(0, len(own)):
        mean = load(out, cell, units)
        alone = load(z, cell, units) + load(bias, units)
        store(mean + load(own, units) * (alone - mean), out, cell, units)


@inlined
def flush(cell: int, stop: int, recent: np.ndarray, sums: np.ndarray) -> None:
    """Now and then, and after the last cell, move float32 sums over cells into float64 ones."""
    if cell % _FLUSH and cell != stop - 1:
        return
    for row in range(len(sums)):
        for units in spans(0, sums.shape[1]):
            add_to(doubles(load(recent, row, units)), sums, row, units)
            store(0, recent, row, units)


@inlined
def _add_moments(s: np.ndarray, first: int, end: int, sums: np.ndarray) -> None:
    for units in spans(0, s.shape[1]):
        total = load(sums, 0, units)
        squares = load(sums, 1, units)
        for cell in range(first, end):
            _fetch(s, cell + _RECENT, units)
            value = doubles(load(s, cell, units))
            total += value
            squares += value * value
        store(total, sums, 0, units)
        store(squares, sums, 1, units)


@kernel
def moments(start: int, stop: int, s: np.ndarray) -> np.ndarray:
    """Return the sums of some cells' values, and of their squares."""
    sums = np.zeros((2, s.shape[1]))
    for first in range(start, stop, _RECENT):
        _add_moments(s, first, min(first + _RECENT, stop), sums)
    return sums


@kernel
def propagate(
    start: int, stop: int, z: np.ndarray, graph: Graph, bias: np.ndarray, out: np.ndarray, with_moments: bool
) -> np.ndarray:
    """Set `out = A @ z + bias` on some cells. Returns its `moments`, if they are asked for."""
    sums = np.zeros((2, z.shape[1]))
    for first in range(start, stop, _RECENT):
        end = min(first + _RECENT, stop)
        for cell in range(first, end):
            gather(cell, z, graph, bias, out)
        if with_moments:
            _add_moments(out, first, end, sums)
    return sums


@kernel
def own_backward(
    start: int, stop: int, grad: np.ndarray, reverse: Graph, own: np.ndarray, z: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Set `out` to the gradient at `z` of `lerp(A @ z, z, own)` on some cells, and return that of `own`."""
    n_units = z.shape[1]
    sums = np.zeros((1, n_units))
    recent = _scratch(1, n_units)
    no_bias = np.zeros(n_units, dtype=np.float32)
    for cell in range(start, stop):
        gather(cell, grad, reverse, no_bias, out)
        for units in spans(0, n_units):
            fetch_ahead(z, cell, units)
            mean = load(out, cell, units)
            difference = load(grad, cell, units) - mean
            add_to(difference * load(z, cell, units), recent, 0, units)
            store(mean + load(own, units) * difference, out, cell, units)
        flush(cell, stop, recent, sums)
    return sums[0]
