"""A large matrix times one of a few columns. Those are the lanes of one vector operation per stored value."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from numba import float32, uintp
from torch import Tensor

from scbinn._base.jit import empty, inlined, kernel
from scbinn._base.threads import run, total

from ._intrinsics import LINE, SPARSE_TILE, prefetch
from ._linear import _scratch, clear
from ._runs import Runs
from ._vectors import add_to, load, span, store, zeros

if TYPE_CHECKING:
    from scbinn.nn._tiles import SparseTiles

_AHEAD = 512  # How many stored values before they are needed they are fetched.


def stored_times(x: "SparseTiles", weights: Tensor) -> Tensor:
    """Compute `stored @ weights`."""
    lanes = _in_lanes(weights)
    out = empty(len(lanes), x.shape[0], LINE)
    run(_times, x.n_tiles, len(x.values) * len(lanes), x._runs, lanes, out)
    return _from_lanes(out, weights.shape[1])


def stored_transposed_times(x: "SparseTiles", by_cell: Tensor) -> Tensor:
    """Compute `stored.T @ by_cell`."""
    lanes = _in_lanes(by_cell)
    shares = run(_transposed_times, x.n_tiles, len(x.values) * len(lanes), x._runs, x.shape[1], lanes)
    return _from_lanes(total(shares), by_cell.shape[1])


def table_times(table: Tensor, weights: Tensor) -> Tensor:
    """Compute `table @ weights` for a contiguous table. BLAS libraries take several times as long with few columns."""
    lanes = _in_lanes(weights)
    out = empty(len(lanes), len(table), LINE)
    run(_table_times, len(table), table.numel() * len(lanes) // 4, table.numpy(), lanes, out)
    return _from_lanes(out, weights.shape[1])


def table_transposed_times(table: Tensor, by_row: Tensor) -> Tensor:
    """Compute `table.T @ by_row` in the same way."""
    lanes = _in_lanes(by_row)
    shares = run(_table_transposed_times, len(table), table.numel() * len(lanes) // 4, table.numpy(), lanes)
    return _from_lanes(total(shares), by_row.shape[1])


def _in_lanes(matrix: Tensor) -> np.ndarray:
    """Return (groups of columns x rows x lanes), padded with zeros."""
    matrix = matrix.detach()
    if matrix.shape[1] == LINE:
        return matrix.contiguous().numpy()[None]
    padded = torch.nn.functional.pad(matrix, (0, -matrix.shape[1] % LINE))
    return padded.unflatten(1, (-1, LINE)).transpose(0, 1).contiguous().numpy()


def _from_lanes(lanes: np.ndarray, n_columns: int) -> Tensor:
    return torch.from_numpy(lanes).transpose(0, 1).flatten(1)[:, :n_columns]


@kernel
def _times(first_tile: int, end_tile: int, x: Runs, weights: np.ndarray, out: np.ndarray) -> None:
    starts, features, cells, values = x
    n_features = weights.shape[1]
    lanes = span(0, LINE)
    for tile in range(first_tile, end_tile):
        for group in range(len(weights)):
            group_weights = weights[group]
            rows = out[group, tile * SPARSE_TILE : (tile + 1) * SPARSE_TILE]
            clear(rows)
            for place in range(uintp(tile * n_features), uintp((tile + 1) * n_features)):
                entry = uintp(starts[place])
                end = uintp(starts[place + uintp(1)])
                weight = load(group_weights, features[place], lanes)
                # A feature's cells are distinct, so four rows can be loaded before any is stored.
                while entry + uintp(4) <= end:
                    prefetch(values, entry + uintp(_AHEAD))
                    e0, e1, e2, e3 = entry, entry + uintp(1), entry + uintp(2), entry + uintp(3)
                    c0, c1, c2, c3 = cells[e0], cells[e1], cells[e2], cells[e3]
                    r0 = load(rows, c0, lanes) + values[e0] * weight
                    r1 = load(rows, c1, lanes) + values[e1] * weight
                    r2 = load(rows, c2, lanes) + values[e2] * weight
                    r3 = load(rows, c3, lanes) + values[e3] * weight
                    store(r0, rows, c0, lanes)
                    store(r1, rows, c1, lanes)
                    store(r2, rows, c2, lanes)
                    store(r3, rows, c3, lanes)
                    entry += uintp(4)
                for _ in range(3):
                    if entry < end:
                        add_to(values[entry] * weight, rows, cells[entry], lanes)
                        entry += uintp(1)


@kernel
def _transposed_times(first_tile: int, end_tile: int, x: Runs, n_features: int, by_cell: np.ndarray) -> np.ndarray:
    starts, features, cells, values = x
    out = _scratch(len(by_cell) * n_features, LINE).reshape(len(by_cell), n_features, LINE)
    lanes = span(0, LINE)
    for tile in range(first_tile, end_tile):
        for group in range(len(by_cell)):
            sums = out[group]
            rows = by_cell[group, tile * SPARSE_TILE : (tile + 1) * SPARSE_TILE]
            for place in range(uintp(tile * n_features), uintp((tile + 1) * n_features)):
                entry = uintp(starts[place])
                end = uintp(starts[place + uintp(1)])
                # In four sums, so that no addition waits for the one before it.
                s0 = s1 = s2 = s3 = zeros()
                while entry + uintp(4) <= end:
                    prefetch(values, entry + uintp(_AHEAD))
                    e0, e1, e2, e3 = entry, entry + uintp(1), entry + uintp(2), entry + uintp(3)
                    s0 += values[e0] * load(rows, cells[e0], lanes)
                    s1 += values[e1] * load(rows, cells[e1], lanes)
                    s2 += values[e2] * load(rows, cells[e2], lanes)
                    s3 += values[e3] * load(rows, cells[e3], lanes)
                    entry += uintp(4)
                for _ in range(3):
                    if entry < end:
                        s3 += values[entry] * load(rows, cells[entry], lanes)
                        entry += uintp(1)
                add_to(s0 + s1 + (s2 + s3), sums, features[place], lanes)
    return out


@kernel
def _table_times(start: int, stop: int, table: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    lanes = span(0, LINE)
    for first in range(start, stop, 4):
        # Past the end, the last row is done again.
        r0, r1, r2, r3 = first, min(first + 1, stop - 1), min(first + 2, stop - 1), min(first + 3, stop - 1)
        x0, x1, x2, x3 = table[r0], table[r1], table[r2], table[r3]
        for group in range(len(weights)):
            group_weights = weights[group]
            s0 = s1 = s2 = s3 = zeros()
            for column in range(len(x0)):
                weight = load(group_weights, column, lanes)
                s0 += x0[column] * weight
                s1 += x1[column] * weight
                s2 += x2[column] * weight
                s3 += x3[column] * weight
            rows = out[group]
            store(s0, rows, r0, lanes)
            store(s1, rows, r1, lanes)
            store(s2, rows, r2, lanes)
            store(s3, rows, r3, lanes)


@kernel
def _table_transposed_times(start: int, stop: int, table: np.ndarray, by_row: np.ndarray) -> np.ndarray:
    out = _scratch(len(by_row) * table.shape[1], LINE).reshape(len(by_row), table.shape[1], LINE)
    lanes = span(0, LINE)
    for first in range(start, stop, 4):
        r1, share1 = _leftover(uintp(first), 1, uintp(stop))
        r2, share2 = _leftover(uintp(first), 2, uintp(stop))
        r3, share3 = _leftover(uintp(first), 3, uintp(stop))
        x0, x1, x2, x3 = table[uintp(first)], table[r1], table[r2], table[r3]
        for group in range(len(by_row)):
            rows = by_row[group]
            sums = out[group]
            y0 = load(rows, first, lanes)
            y1 = share1 * load(rows, r1, lanes)
            y2 = share2 * load(rows, r2, lanes)
            y3 = share3 * load(rows, r3, lanes)
            for column in range(len(x0)):
                half = load(sums, column, lanes) + x0[column] * y0 + x1[column] * y1
                store(half + x2[column] * y2 + x3[column] * y3, sums, column, lanes)
    return out


@inlined
def _leftover(entry: int, step: int, end: int) -> tuple[np.uintp, np.float32]:
    """Return a later entry and 1 or, past the `end`, the last and 0. A loop's length could not be foreseen."""
    later = entry + uintp(step)
    return uintp(min(later, end - uintp(1))), float32(later < end)
