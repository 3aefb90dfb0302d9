"""Masked linear maps. A tile of cells is turned unit-major, so that each edge is one vector operation along cells."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types, uintp
from numba.core import cgutils
from numba.extending import intrinsic

from ._runtime import kernel

SPARSE_TILE = 256  # A cell's place in its tile fits one byte.
DENSE_TILE = 64
_PADDING = 16  # Rows a power of two apart would share cache sets.
_SQUARE = 8


@intrinsic
def _transpose_square(_: Any, source: Any, row: Any, column: Any, target: Any, to_row: Any, to_column: Any) -> Any:
    """Copy an 8 x 8 square transposed, by vector shuffles, which the compiler does not find by itself."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def address(first: int, offset: int) -> Any:
            kind = signature.args[first]
            array = context.make_array(kind)(context, builder, values[first])
            index = [builder.add(values[first + 1], values[first + 1].type(offset)), values[first + 2]]
            pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
            return builder.bitcast(pointer, ir.VectorType(ir.FloatType(), _SQUARE).as_pointer())

        half, lanes = _SQUARE // 2, ir.VectorType(ir.IntType(32), _SQUARE)
        zips = [lanes([start + lane // 2 + lane % 2 * _SQUARE for lane in range(_SQUARE)]) for start in (0, half)]
        rows = [builder.load(address(0, offset), align=4) for offset in range(_SQUARE)]
        for _ in range(3):
            rows = [builder.shuffle_vector(rows[i], rows[i + half], order) for i in range(half) for order in zips]
        for offset, vector in enumerate(rows):
            builder.store(vector, address(3, offset), align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


@kernel
def _transpose(source: np.ndarray, row: int, target: np.ndarray, to_row: int, n_rows: int, n_columns: int) -> None:
    """Set `target[to_row + j, i] = source[row + i, j]`."""
    if n_rows < _SQUARE or n_columns < _SQUARE:
        for i in range(n_rows):
            for j in range(n_columns):
                target[to_row + j, i] = source[row + i, j]
        return
    # The last square of each side overlaps the one before it.
    for first_i in range(0, n_rows, _SQUARE):
        i = min(first_i, n_rows - _SQUARE)
        for first_j in range(0, n_columns, _SQUARE):
            j = min(first_j, n_columns - _SQUARE)
            _transpose_square(source, row + i, j, target, to_row + j, i)  # type: ignore[call-arg]


@kernel
def _scratch(n_rows: int, tile: int) -> np.ndarray:
    """Make a zeroed (rows x tile) array whose rows start on cache lines."""
    memory = np.zeros(n_rows * (tile + _PADDING) + 16, dtype=np.float32)
    skip = (-np.int64(memory.ctypes.data) % 64) // 4
    return memory[skip : skip + n_rows * (tile + _PADDING)].reshape(n_rows, tile + _PADDING)


@kernel
def _clear(array: np.ndarray) -> None:
    flat = array.reshape(-1)
    for k in range(len(flat)):
        flat[k] = 0


@kernel
def dense_forward(
    start: int, stop: int, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, weight: np.ndarray, out: np.ndarray
) -> None:
    """Set `out = x @ W.T` on some tiles."""
    inputs, outputs = _scratch(x.shape[1], DENSE_TILE), _scratch(out.shape[1], DENSE_TILE)
    for first in range(start * DENSE_TILE, stop * DENSE_TILE, DENSE_TILE):
        size = min(DENSE_TILE, len(x) - first)
        _transpose(x, first, inputs, 0, size, x.shape[1])
        _clear(outputs)
        for edge in range(len(weight)):
            row, column, w = uintp(rows[edge]), uintp(columns[edge]), weight[edge]
            for cell in range(DENSE_TILE):
                outputs[row, cell] += w * inputs[column, cell]
        _transpose(outputs, 0, out, first, out.shape[1], size)


@kernel
def dense_weight_gradient(
    start: int, stop: int, x: np.ndarray, rows: np.ndarray, columns: np.ndarray, grad: np.ndarray
) -> np.ndarray:
    """Return some tiles' share of `grad.T @ x` at the edges."""
    inputs, grads = _scratch(x.shape[1], DENSE_TILE), _scratch(grad.shape[1], DENSE_TILE)
    total = np.zeros(len(rows))
    for first in range(start * DENSE_TILE, stop * DENSE_TILE, DENSE_TILE):
        size = min(DENSE_TILE, len(x) - first)
        if size < DENSE_TILE:
            _clear(grads)
        _transpose(x, first, inputs, 0, size, x.shape[1])
        _transpose(grad, first, grads, 0, size, grad.shape[1])
        for edge in range(len(rows)):
            row, column, dot = uintp(rows[edge]), uintp(columns[edge]), np.float32(0)
            for cell in range(DENSE_TILE):
                dot += grads[row, cell] * inputs[column, cell]
            total[edge] += dot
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
