"""Masked linear maps. A tile of cells is turned unit-major, so that each edge is one vector operation along cells."""

import numpy as np
from numba import uintp

from scbinn._base.jit import inlined, kernel

from ._intrinsics import LINE, SPARSE_TILE, SQUARE, add_multiple, add_product, dot, fill, prefetch, transpose_square

DENSE_TILE = LINE
_FLUSH = 256  # Sums move from float32 to float64 after this many tiles.
_TO_TILE, _FROM_TILE = 0, 1
_AHEAD = 256  # How many stored values before they are needed they are fetched.
_PADDING = LINE  # Rows a power of two apart would share cache sets.


@inlined
def _turn(z: np.ndarray, first: int, n_cells: int, tile: np.ndarray, direction: int) -> None:
    """Copy `z[first + cell, unit]` to or from `tile[unit, cell]`, in the order in which `z` lies in memory."""
    n_units = z.shape[1]
    if n_cells < SQUARE or n_units < SQUARE:
        for cell in range(n_cells):
            for unit in range(n_units):
                if direction == _TO_TILE:
                    tile[unit, cell] = z[first + cell, unit]
                else:
                    z[first + cell, unit] = tile[unit, cell]
        return
    # The last square of each side overlaps the one before it.
    for next_cell in range(0, n_cells, SQUARE):
        cell = min(next_cell, n_cells - SQUARE)
        for next_unit in range(0, n_units, SQUARE):
            unit = min(next_unit, n_units - SQUARE)
            if direction == _TO_TILE:
                transpose_square(z, first + cell, unit, tile, unit, cell)
            else:
                transpose_square(tile, unit, cell, z, first + cell, unit)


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
        _turn(x, first, size, inputs, _TO_TILE)
        _clear(outputs)
        for edge in range(len(weight)):
            _prefetch_next_tile(x, out, first, edge)
            add_product(outputs, rows[edge], inputs, columns[edge], weights, edge)
        _turn(out, first, size, outputs, _FROM_TILE)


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
        _turn(x, first, size, inputs, _TO_TILE)
        _turn(grad, first, size, grads, _TO_TILE)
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
    n_genes, gene, units = len(offset), _scratch(1, SPARSE_TILE), _scratch(z.shape[1], SPARSE_TILE)
    total = np.zeros(len(rows) if backward else 0)
    for tile in range(start, stop):
        first = tile * SPARSE_TILE
        size = min(SPARSE_TILE, len(z) - first)
        if not backward or size < SPARSE_TILE:
            _clear(units)
        if backward:
            _turn(z, first, size, units, _TO_TILE)
        for column in range(n_genes):
            if column_starts[column] == column_starts[column + 1]:
                continue
            zero, place = offset[column], uintp(tile * n_genes + column)
            ahead = starts[place] + _AHEAD
            prefetch(values, ahead), prefetch(values, ahead + LINE), prefetch(cells, ahead + _AHEAD)
            fill(gene, 0, zero)
            for entry in range(uintp(starts[place]), uintp(starts[place + uintp(1)])):
                gene[0, cells[entry]] = zero + values[entry]
            for edge in range(uintp(column_starts[column]), uintp(column_starts[column + 1])):
                if backward:
                    total[edge] += dot(units, rows[edge], gene, 0)
                else:
                    add_multiple(units, rows[edge], gene, 0, weight[edge])
        if not backward:
            _turn(z, first, size, units, _FROM_TILE)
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
        cursor = np.zeros(n_genes, dtype=np.uint32)  # Within the tile, so that it stays in the nearest cache.
        for row in rows:
            for entry in range(uintp(row_starts[row]), uintp(row_starts[row + 1])):
                cursor[uintp(columns[entry])] += 1
        n_before = 0
        for column in range(n_genes):
            count = cursor[column]
            cursor[column] = n_before
            starts[tile * n_genes + column] = tile_starts[tile] + n_before
            n_before += count
        tile_cells = cells[tile_starts[tile] :]
        tile_values = values[tile_starts[tile] :]
        for cell, row in enumerate(rows):
            for entry in range(uintp(row_starts[row]), uintp(row_starts[row + 1])):
                gene = uintp(columns[entry])
                place = cursor[gene]
                cursor[gene] = place + 1
                tile_cells[place] = cell
                tile_values[place] = data[entry]
