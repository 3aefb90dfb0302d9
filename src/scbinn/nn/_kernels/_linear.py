"""Masked linear maps. A tile of cells is turned unit-major, so that each edge is one vector operation along cells."""

import numpy as np
from numba import uintp

from scbinn._jit import inlined, kernel

from ._intrinsics import LINE, SQUARE, add_product, prefetch, transpose_square

SPARSE_TILE = 256  # A cell's place in its tile fits one byte.
DENSE_TILE = LINE
_FLUSH = 256  # Sums move from float32 to float64 after this many tiles.
_PADDING = LINE  # Rows a power of two apart would share cache sets.


@inlined
def _transpose(source: np.ndarray, row: int, target: np.ndarray, to_row: int, n_rows: int, n_columns: int) -> None:
    """Set `target[to_row + j, i] = source[row + i, j]`."""
    if n_rows < SQUARE or n_columns < SQUARE:
        for i in range(n_rows):
            for j in range(n_columns):
                target[to_row + j, i] = source[row + i, j]
        return
    # The last square of each side overlaps the one before it.
    for first_i in range(0, n_rows, SQUARE):
        i = min(first_i, n_rows - SQUARE)
        for first_j in range(0, n_columns, SQUARE):
            j = min(first_j, n_columns - SQUARE)
            transpose_square(source, row + i, j, target, to_row + j, i)


@kernel
def _scratch(n_rows: int, tile: int) -> np.ndarray:
    """Make a zeroed (rows x tile) array whose rows start on cache lines."""
    width = tile + _PADDING if tile > LINE else tile
    memory = np.zeros(n_rows * width + LINE, dtype=np.float32)
    skip = (-np.int64(memory.ctypes.data) % 64) // 4
    return memory[skip : skip + n_rows * width].reshape(n_rows, width)


@kernel
def _clear(array: np.ndarray) -> None:
    flat = array.reshape(-1)
    for k in range(len(flat)):
        flat[k] = 0


@inlined
def _prefetch_next_tile(a: np.ndarray, b: np.ndarray, first: int, line: int) -> None:
    """Fetch one line of the next tile of two arrays. Hardware cannot foresee the order of a transposition."""
    if line < a.shape[1]:
        prefetch(a, (first + DENSE_TILE) * a.shape[1] + line * LINE)
    if line < b.shape[1]:
        prefetch(b, (first + DENSE_TILE) * b.shape[1] + line * LINE)


@kernel
def dense_forward(
    start: int, stop: int, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """Set `out = x @ W.T` on some tiles."""
    inputs, outputs = _scratch(x.shape[1], DENSE_TILE), _scratch(out.shape[1], DENSE_TILE)
    weights = _scratch(len(weight), DENSE_TILE)
    for edge in range(len(weight)):
        for cell in range(DENSE_TILE):
            weights[edge, cell] = weight[edge]
    for first in range(start * DENSE_TILE, stop * DENSE_TILE, DENSE_TILE):
        size = min(DENSE_TILE, len(x) - first)
        _transpose(x, first, inputs, 0, size, x.shape[1])
        _clear(outputs)
        for edge in range(len(weight)):
            _prefetch_next_tile(x, out, first, edge)
            add_product(outputs, rows[edge], inputs, columns[edge], weights, edge)
        _transpose(outputs, 0, out, first, out.shape[1], size)


@kernel
def dense_weight_gradient(
    start: int, stop: int, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, grad: np.ndarray
) -> np.ndarray:
    """Return some tiles' share of `grad.T @ x` at the edges."""
    inputs, grads = _scratch(x.shape[1], DENSE_TILE), _scratch(grad.shape[1], DENSE_TILE)
    total, lanes = np.zeros(len(rows)), _scratch(len(rows), DENSE_TILE)
    for tile in range(start, stop):
        first = tile * DENSE_TILE
        size = min(DENSE_TILE, len(x) - first)
        if size < DENSE_TILE:
            _clear(grads)
        _transpose(x, first, inputs, 0, size, x.shape[1])
        _transpose(grad, first, grads, 0, size, grad.shape[1])
        for edge in range(len(rows)):
            _prefetch_next_tile(x, grad, first, edge)
            add_product(lanes, edge, grads, rows[edge], inputs, columns[edge])
        if (tile + 1) % _FLUSH == 0 or tile == stop - 1:
            for edge in range(len(rows)):
                for cell in range(DENSE_TILE):
                    total[edge] += lanes[edge, cell]
            _clear(lanes)
    return total


@kernel
def tiled_product(
    start: int,
    stop: int,
    x: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    column_starts: np.ndarray,
    rows: np.ndarray,
    weight: np.ndarray,
    z: np.ndarray,
    backward: bool,
) -> np.ndarray:
    """Set `z = x @ W.T` on some tiles of sparse `x` or, going `backward`, return their share of `z.T @ x` at the edges.

    Edges are ordered by column. One gene at a time is spread out over the tile's cells.
    """
    starts, cells, values, offset = x
    n_genes, n_units = len(offset), z.shape[1]
    gene, units = _scratch(1, SPARSE_TILE), _scratch(n_units, SPARSE_TILE)
    total = np.zeros(len(rows) if backward else 0)
    for tile in range(start, stop):
        first = tile * SPARSE_TILE
        size = min(SPARSE_TILE, len(z) - first)
        if not backward or size < SPARSE_TILE:
            _clear(units)
        if backward:
            _transpose(z, first, units, 0, size, n_units)
        for column in range(n_genes):
            if column_starts[column] == column_starts[column + 1]:
                continue
            zero, place = offset[column], uintp(tile * n_genes + column)
            for cell in range(SPARSE_TILE):
                gene[0, cell] = zero
            for entry in range(uintp(starts[place]), uintp(starts[place + uintp(1)])):
                gene[0, cells[entry]] = zero + values[entry]
            for edge in range(uintp(column_starts[column]), uintp(column_starts[column + 1])):
                row, w, dot = uintp(rows[edge]), weight[edge], np.float32(0)
                if backward:
                    for cell in range(SPARSE_TILE):
                        dot += units[row, cell] * gene[0, cell]
                    total[edge] += dot
                else:
                    for cell in range(SPARSE_TILE):
                        units[row, cell] += w * gene[0, cell]
        if not backward:
            _transpose(units, 0, z, first, n_units, size)
    return total


@kernel
def cut_into_tiles(
    start: int,
    stop: int,
    csr: tuple[np.ndarray, np.ndarray, np.ndarray],
    order: np.ndarray,
    n_genes: int,
    tile_starts: np.ndarray,
    tiles: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Sort some tiles' entries by gene. Cell i of the result is row `order[i]` of `csr`."""
    (row_starts, columns, data), (starts, cells, values) = csr, tiles
    for tile in range(start, stop):
        rows = order[tile * SPARSE_TILE : (tile + 1) * SPARSE_TILE]
        cursor = np.zeros(n_genes, dtype=np.int64)
        for row in rows:
            for entry in range(row_starts[row], row_starts[row + 1]):
                cursor[columns[entry]] += 1
        place = tile_starts[tile]
        for column in range(n_genes):
            count = cursor[column]
            starts[tile * n_genes + column] = cursor[column] = place
            place += count
        for cell, row in enumerate(rows):
            for entry in range(row_starts[row], row_starts[row + 1]):
                place = cursor[columns[entry]]
                cells[place], values[place] = cell, data[entry]
                cursor[columns[entry]] += 1
