"""Masked linear maps. A tile of cells is turned unit-major, so that each edge is one vector operation along cells.

A square is `LINE` cells by `LINE` units. Dense inputs are taken a square at a time, which stays in the nearest cache.
"""

from typing import NamedTuple

import numpy as np
from numba import uintp
from numba.extending import register_jitable

from scbinn._base.jit import inlined, kernel

from ._intrinsics import LINE, SPARSE_TILE, add_multiple, dot, fill, prefetch, transpose_square
from ._runs import Runs
from ._vectors import Span, add_to, load, span, spans, store, sum_lanes

TILE_START = np.intp(0)  # For a plain 0, numba would compile a helper a second time.
_FLUSH = 256  # Sums move from float32 to float64 after this many tiles.
_AHEAD = 256  # How many stored values before they are needed they are fetched.
_PADDING = LINE  # Rows a power of two apart would share cache sets.


class Linear(NamedTuple):
    """A `Pattern` and its weights."""

    column_starts: np.ndarray
    by_column: np.ndarray
    rows: np.ndarray
    columns: np.ndarray
    weight: np.ndarray


@inlined
def fetch_next_square(z: np.ndarray, first: int, cell: int, units: Span) -> None:
    """Fetch one line of the next cells' rows. Over all squares, the lines come in the order of memory."""
    prefetch(z, (first + LINE) * z.shape[1] + (units.first + cell) * LINE)


@inlined
def read_square(z: np.ndarray, first: int, units: Span, square: np.ndarray) -> None:
    """Copy some units of the cells from `first` on. What lies outside `z` is zero."""
    n_cells = min(LINE, len(z) - first)
    for cell in range(n_cells):
        fetch_next_square(z, first, cell, units)
        store(load(z, first + cell, units), square, cell, span(0, LINE))
    for cell in range(n_cells, LINE):
        store(0, square, cell, span(0, LINE))


@inlined
def write_square(square: np.ndarray, z: np.ndarray, first: int, units: Span) -> None:
    """Copy the other way."""
    for cell in range(min(LINE, len(z) - first)):
        fetch_next_square(z, first, cell, units)
        store(load(square, cell, span(0, LINE)), z, first + cell, units)


@inlined
def to_tile(z: np.ndarray, first: int, square: np.ndarray, tile: np.ndarray, place: int) -> None:
    """Set `tile[unit, place + cell] = z[first + cell, unit]` for a vector of cells."""
    for units in spans(0, z.shape[1]):
        read_square(z, first, units, square)
        transpose_square(square, 0, 0, tile, units.first, place)


@inlined
def from_tile(z: np.ndarray, first: int, square: np.ndarray, tile: np.ndarray, place: int) -> None:
    """Copy the other way."""
    for units in spans(0, z.shape[1]):
        transpose_square(tile, units.first, place, square, 0, 0)
        write_square(square, z, first, units)


@register_jitable  # Unlike a kernel, it is not compiled again for each constant size.
def _scratch(n_rows: int, tile: int) -> np.ndarray:
    """Make a zeroed (rows x tile) array whose rows start on cache lines."""
    width = -(-tile // LINE) * LINE + _PADDING if tile > LINE else LINE
    memory = np.zeros(n_rows * width + LINE, dtype=np.float32)
    skip = (-np.int64(memory.ctypes.data) % 64) // 4
    return memory[skip : skip + n_rows * width].reshape(n_rows, width)


@inlined
def clear(array: np.ndarray) -> None:
    """Set a matrix to zero."""
    for row in range(len(array)):
        for cells in spans(0, array.shape[1]):
            store(0, array, row, cells)


@inlined
def _places_of_edges(inputs: Span, column_starts: np.ndarray) -> range:
    end = min(inputs.first + LINE, len(column_starts) - 1)
    return range(uintp(column_starts[uintp(inputs.first)]), uintp(column_starts[uintp(end)]))


@inlined
def multiply_square(square: np.ndarray, inputs: Span, linear: Linear, outputs: np.ndarray) -> None:
    """Add what a (cells x inputs) square contributes to a tile of `outputs`. The square is overwritten."""
    cells = span(0, LINE)
    transpose_square(square, 0, 0, square, 0, 0)
    for place in _places_of_edges(inputs, linear.column_starts):
        edge = uintp(linear.by_column[place])
        row = linear.rows[edge]
        term = linear.weight[edge] * load(square, linear.columns[edge] % LINE, cells)
        add_to(term, outputs, row, cells)


@inlined
def multiply_square_backward(
    square: np.ndarray, inputs: Span, linear: Linear, of_outputs: np.ndarray, of_edges: np.ndarray, out: np.ndarray
) -> None:
    """Set `out` to the gradient at a square, given a tile of that at the outputs, and add to its edges' lanes."""
    cells = span(0, LINE)
    transpose_square(square, 0, 0, square, 0, 0)
    for column in range(LINE):
        store(0, out, column, cells)
    for place in _places_of_edges(inputs, linear.column_starts):
        edge = uintp(linear.by_column[place])
        column = linear.columns[edge] % LINE
        of_output = load(of_outputs, linear.rows[edge], cells)
        add_to(of_output * load(square, column, cells), of_edges, place, cells)
        add_to(of_output * linear.weight[edge], out, column, cells)
    transpose_square(out, 0, 0, out, 0, 0)


@inlined
def flush_edges(tile: int, stop: int, linear: Linear, of_edges: np.ndarray, total: np.ndarray) -> None:
    """Now and then, and after the last tile, move the sums in the edges' lanes into a float64 `total`."""
    if (tile + 1) % _FLUSH and tile != stop - 1:
        return
    for place in range(len(total)):
        total[linear.by_column[place]] += sum_lanes(load(of_edges, place, span(0, LINE)))
        store(0, of_edges, place, span(0, LINE))


@kernel
def dense_forward(start: int, stop: int, x: np.ndarray, linear: Linear, out: np.ndarray) -> None:
    """Set `out = x @ W.T` on some tiles."""
    square = _scratch(LINE, LINE)
    outputs = _scratch(out.shape[1] + LINE, LINE)
    for first in range(start * LINE, stop * LINE, LINE):
        clear(outputs)
        for inputs in spans(0, x.shape[1]):
            read_square(x, first, inputs, square)
            multiply_square(square, inputs, linear, outputs)
        from_tile(out, first, square, outputs, TILE_START)


@kernel
def dense_backward(
    start: int, stop: int, x: np.ndarray, linear: Linear, grad: np.ndarray, out: np.ndarray
) -> np.ndarray:
    """Return some tiles' share of `grad.T @ x` at the edges. Unless `out` has no rows, set it to `grad @ W` too."""
    square = _scratch(LINE, LINE)
    of_square = _scratch(LINE, LINE)
    of_outputs = _scratch(grad.shape[1] + LINE, LINE)
    of_edges = _scratch(len(linear.weight), LINE)
    total = np.zeros(len(linear.weight))
    for tile in range(start, stop):
        first = tile * LINE
        to_tile(grad, first, square, of_outputs, TILE_START)
        for inputs in spans(0, x.shape[1]):
            read_square(x, first, inputs, square)
            multiply_square_backward(square, inputs, linear, of_outputs, of_edges, of_square)
            if len(out):
                write_square(of_square, out, first, inputs)
        flush_edges(tile, stop, linear, of_edges, total)
    return total


@kernel
def tiled_product(
    start: int,
    stop: int,
    x: Runs,
    offset: np.ndarray,
    column_starts: np.ndarray,
    rows: np.ndarray,
    weight: np.ndarray,
    z: np.ndarray,
    backward: bool,
) -> np.ndarray:
    """Set `z = x @ W.T` on some tiles of sparse `x` or, going `backward`, return their share of `z.T @ x` at the edges.

    Edges are ordered by column. One gene at a time is spread out over the tile's cells.
    """
    starts, features, cells, values = x
    gene = _scratch(1, SPARSE_TILE)
    units = _scratch(z.shape[1] + LINE, SPARSE_TILE)
    square = _scratch(LINE, LINE)
    total = np.zeros(len(rows) if backward else 0)
    for tile in range(start, stop):
        first = tile * SPARSE_TILE
        size = min(SPARSE_TILE, len(z) - first)
        if not backward or size < SPARSE_TILE:
            clear(units)
        if backward:
            for cell in range(0, size, LINE):
                to_tile(z, first + cell, square, units, cell)
        for run in range(uintp(tile * len(offset)), uintp((tile + 1) * len(offset))):
            column = uintp(features[run])
            if column_starts[column] == column_starts[column + uintp(1)]:
                continue
            zero = offset[column]
            ahead = starts[run] + _AHEAD
            prefetch(values, ahead), prefetch(values, ahead + LINE), prefetch(cells, ahead + _AHEAD)
            fill(gene, 0, zero)
            for entry in range(uintp(starts[run]), uintp(starts[run + uintp(1)])):
                gene[0, cells[entry]] = zero + values[entry]
            for edge in range(uintp(column_starts[column]), uintp(column_starts[column + uintp(1)])):
                if backward:
                    total[edge] += dot(units, rows[edge], gene, 0)
                else:
                    add_multiple(units, rows[edge], gene, 0, weight[edge])
        if not backward:
            for cell in range(0, size, LINE):
                from_tile(z, first + cell, square, units, cell)
    return total
