"""Sparse tiles times a dense matrix of a few columns. Those are the lanes of one vector operation per stored value."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from numba import float32, uintp
from torch import Tensor

from scbinn._base.jit import inlined, kernel
from scbinn._base.threads import run

from ._intrinsics import LINE, SPARSE_TILE
from ._linear import _scratch
from ._registers import load, plus, store, zeros

if TYPE_CHECKING:
    from scbinn.nn._tiles import SparseTiles


def stored_times(x: "SparseTiles", features: Tensor, weights: Tensor) -> Tensor:
    """Compute `stored[:, features] @ weights`."""
    lanes = _in_lanes(weights)
    out = _zero_lanes(len(lanes), x.shape[0])
    run(_times, x.n_tiles, _work(x, features, lanes), *_arrays(x, features), lanes, out)
    return _from_lanes(out, weights.shape[1])


def stored_transposed_times(x: "SparseTiles", features: Tensor, by_cell: Tensor) -> Tensor:
    """Compute `stored[:, features].T @ by_cell`."""
    lanes = _in_lanes(by_cell)
    shares = run(_transposed_times, x.n_tiles, _work(x, features, lanes), *_arrays(x, features), lanes)
    return _from_lanes(sum(shares[1:], shares[0]), by_cell.shape[1])


def _arrays(x: "SparseTiles", features: Tensor) -> tuple:
    return x.starts.numpy(), x.cells.numpy(), x.values.numpy(), x.shape[1], features.numpy()


def _work(x: "SparseTiles", features: Tensor, lanes: np.ndarray) -> int:
    return len(x.values) * len(features) // x.shape[1] * len(lanes)


def _in_lanes(matrix: Tensor) -> np.ndarray:
    """Return (groups of columns x rows x lanes), padded with zeros."""
    lanes = _zero_lanes(-(-matrix.shape[1] // LINE), len(matrix))
    for group, columns in zip(torch.from_numpy(lanes), matrix.detach().split(LINE, dim=1), strict=False):
        group[:, : columns.shape[1]] = columns
    return lanes


def _zero_lanes(n_groups: int, n_rows: int) -> np.ndarray:
    """Start each row on a cache line. Across two, every load and store takes twice as long."""
    return _scratch(n_groups * n_rows, LINE).reshape(n_groups, n_rows, LINE)


def _from_lanes(lanes: np.ndarray, n_columns: int) -> Tensor:
    return torch.from_numpy(lanes).transpose(0, 1).flatten(1)[:, :n_columns]


@kernel
def _times(
    first_tile: int,
    end_tile: int,
    starts: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    n_features: int,
    features: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
) -> None:
    for tile in range(first_tile, end_tile):
        for group in range(len(weights)):
            group_weights = weights[group]
            rows = out[group, tile * SPARSE_TILE : (tile + 1) * SPARSE_TILE]
            for place in range(len(features)):
                index = tile * n_features + features[place]
                entry = uintp(starts[uintp(index)])
                end = uintp(starts[uintp(index + 1)])
                if entry == end:
                    continue
                weight = load(group_weights, place)
                # A feature's cells are distinct, so four rows can be loaded before any is stored.
                while entry + uintp(4) <= end:
                    e0, e1, e2, e3 = entry, entry + uintp(1), entry + uintp(2), entry + uintp(3)
                    c0, c1, c2, c3 = cells[e0], cells[e1], cells[e2], cells[e3]
                    r0 = plus(load(rows, c0), values[e0], weight)
                    r1 = plus(load(rows, c1), values[e1], weight)
                    r2 = plus(load(rows, c2), values[e2], weight)
                    r3 = plus(load(rows, c3), values[e3], weight)
                    store(rows, c0, r0), store(rows, c1, r1), store(rows, c2, r2), store(rows, c3, r3)
                    entry += uintp(4)
                for step in range(3):
                    last, share = _leftover(entry, step, end)
                    store(rows, cells[last], plus(load(rows, cells[last]), share * values[last], weight))


@kernel
def _transposed_times(
    first_tile: int,
    end_tile: int,
    starts: np.ndarray,
    cells: np.ndarray,
    values: np.ndarray,
    n_features: int,
    features: np.ndarray,
    by_cell: np.ndarray,
) -> np.ndarray:
    out = _scratch(len(by_cell) * len(features), LINE).reshape(len(by_cell), len(features), LINE)
    for tile in range(first_tile, end_tile):
        for group in range(len(by_cell)):
            sums = out[group]
            rows = by_cell[group, tile * SPARSE_TILE : (tile + 1) * SPARSE_TILE]
            for place in range(len(features)):
                index = tile * n_features + features[place]
                entry = uintp(starts[uintp(index)])
                end = uintp(starts[uintp(index + 1)])
                if entry == end:
                    continue
                # In four sums, so that no addition waits for the one before it.
                s0 = load(sums, place)
                s1 = s2 = s3 = zeros()
                while entry + uintp(4) <= end:
                    e0, e1, e2, e3 = entry, entry + uintp(1), entry + uintp(2), entry + uintp(3)
                    s0 = plus(s0, values[e0], load(rows, cells[e0]))
                    s1 = plus(s1, values[e1], load(rows, cells[e1]))
                    s2 = plus(s2, values[e2], load(rows, cells[e2]))
                    s3 = plus(s3, values[e3], load(rows, cells[e3]))
                    entry += uintp(4)
                for step in range(3):
                    last, share = _leftover(entry, step, end)
                    s3 = plus(s3, share * values[last], load(rows, cells[last]))
                store(sums, place, plus(plus(s0, 1, s1), 1, plus(s2, 1, s3)))
    return out


@inlined
def _leftover(entry: uintp, step: int, end: uintp) -> tuple[uintp, float32]:
    """Return a later entry and 1 or, past the `end`, the last and 0. A loop's length could not be foreseen."""
    later = entry + uintp(step)
    return min(later, end - uintp(1)), float32(later < end)
