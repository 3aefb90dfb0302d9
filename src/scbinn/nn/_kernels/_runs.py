"""Laying a sparse matrix out as `SparseTiles` stores it."""

from typing import NamedTuple

import numpy as np
from numba import uintp

from scbinn._base.jit import empty, inlined, kernel
from scbinn._base.threads import run

from ._intrinsics import SPARSE_TILE, prefetch

_AHEAD = 8  # So many runs before it is needed, one is fetched.


class Runs(NamedTuple):
    """What `SparseTiles` stores. A run is one feature's entries within one tile."""

    starts: np.ndarray
    features: np.ndarray
    cells: np.ndarray
    values: np.ndarray


@kernel
def cut_into_tiles(
    start: int,
    stop: int,
    csr: tuple[np.ndarray, np.ndarray, np.ndarray],
    order: np.ndarray,
    n_genes: int,
    tile_starts: np.ndarray,
    tiles: Runs,
) -> None:
    """Sort some tiles' entries into runs, the shortest first. Cell i of the result is row `order[i]` of `csr`."""
    row_starts, columns, data = csr
    starts, features, cells, values = tiles
    for tile in range(start, stop):
        rows = order[tile * SPARSE_TILE : (tile + 1) * SPARSE_TILE]
        cursor = np.zeros(n_genes, dtype=np.uint32)  # Within the tile, so that it stays in the nearest cache.
        for row in rows:
            for entry in range(uintp(row_starts[row]), uintp(row_starts[row + 1])):
                cursor[uintp(columns[entry])] += 1
        by_length = features[tile * n_genes :]
        _counting_sort(cursor, np.zeros(SPARSE_TILE + 2, dtype=np.uint32), by_length)
        n_before = 0
        for rank in range(n_genes):
            gene = uintp(by_length[rank])
            count = cursor[gene]
            cursor[gene] = n_before
            starts[tile * n_genes + rank] = tile_starts[tile] + n_before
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


def runs_of_features(x: Runs, place_of: np.ndarray, n_runs: int) -> Runs:
    """Copy the `n_runs` of the features whose place is not -1, with that place as their feature."""
    kept = np.empty(n_runs + 1, dtype=np.int64)
    _list_runs(x.features, place_of, kept)
    kept = kept[:-1]
    sources = x.starts[kept]
    starts = np.concatenate([[0], np.cumsum(x.starts[kept + 1] - sources)])
    n_values = int(starts[-1])
    copy = Runs(starts, place_of[x.features[kept]], empty(n_values, dtype=np.uint8), empty(n_values))
    run(_copy_runs, n_runs, n_values, x, sources, copy)
    return copy


@kernel
def _list_runs(features: np.ndarray, place_of: np.ndarray, kept: np.ndarray) -> None:
    n_kept = uintp(0)
    for index in range(len(features)):
        # The others are written too, and then overwritten, which spares a branch.
        kept[n_kept] = index
        n_kept += uintp(place_of[uintp(features[index])] >= 0)


@kernel
def _copy_runs(start: int, stop: int, x: Runs, sources: np.ndarray, copy: Runs) -> None:
    for index in range(start, stop):
        ahead = sources[min(index + _AHEAD, stop - 1)]
        prefetch(x.values, ahead), prefetch(x.cells, ahead)
        source = uintp(sources[index])
        target = uintp(copy.starts[index])
        length = uintp(copy.starts[index + 1]) - target
        for entry in range(length):
            copy.cells[target + entry] = x.cells[source + entry]
        for entry in range(length):
            copy.values[target + entry] = x.values[source + entry]


@inlined
def _counting_sort(keys: np.ndarray, n_smaller: np.ndarray, order: np.ndarray) -> None:
    """Set `order` to the stable argsort of `keys`, taking none as above `SPARSE_TILE`. `n_smaller` comes as zeros."""
    for place in range(len(keys)):
        n_smaller[uintp(min(keys[place], SPARSE_TILE) + 1)] += 1
    for place in range(1, len(n_smaller)):
        n_smaller[place] += n_smaller[place - 1]
    for place in range(len(keys)):
        key = uintp(min(keys[place], SPARSE_TILE))
        order[n_smaller[key]] = place
        n_smaller[key] += 1
