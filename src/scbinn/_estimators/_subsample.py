"""Fitting on part of an atlas. Beyond some size, more cells of the same donors cost time and teach nothing."""

import numpy as np

from scbinn._data import Coverage, partition_graph

MAX_CELLS = 500_000
_MAX_AT_SCALES = 1_000_000  # cells times classes, each of which is averaged over the graph many times
_MIN_OF_CLASS = 1000
_MIN_OF_CLASS_IN_PIECES = 100  # Each of a scattered class brings a whole piece.
_PIECE_SIZE = 2000


def drawn_cells(
    coverage: Coverage, rows: np.ndarray, rng: np.random.Generator, *, at_scales: bool
) -> np.ndarray | None:
    """Mark a random share of the cells, in compact pieces of any graph, or return `None` if all are needed.

    The share leaves enough of the labelled `rows`, and enough of events. Further pieces make up any rare class.
    """
    dataset = coverage.dataset
    targets = dataset.targets
    labels = targets.values[rows & targets.known]
    n_most = min(MAX_CELLS, _MAX_AT_SCALES // max(len(targets.classes), 1)) if at_scales else MAX_CELLS
    share = n_most / len(labels)
    if targets.times is not None:
        share = max(share, _MIN_OF_CLASS / max(labels.sum(), 1))
    if dataset.pooled or share >= 1:
        return None

    piece_of = _pieces(coverage, rng)
    # Neighbouring pieces are of one section, so even steps leave no section out.
    steps = np.arange(piece_of.max() + 2) * share + rng.random()
    is_drawn = np.diff(np.floor(steps)) > 0
    n_least = _MIN_OF_CLASS if coverage.graph is None else _MIN_OF_CLASS_IN_PIECES
    for code in range(len(targets.classes)):
        counts = np.bincount(piece_of, rows & (targets.values == code))
        richest = np.argsort(-counts * ~is_drawn, kind="stable")
        further = (counts * ~is_drawn)[richest]
        is_drawn[richest] |= (further > 0) & (counts @ is_drawn + further.cumsum() - further < n_least)
    return None if is_drawn.all() else is_drawn[piece_of]


def _pieces(coverage: Coverage, rng: np.random.Generator) -> np.ndarray:
    """Give each cell the number of its compact piece or, without a graph, one of its own at random."""
    order = coverage.dataset.order
    if coverage.graph is None:
        return rng.permutation(len(order))[order.argsort()]
    places, bounds = partition_graph(coverage.graph, _PIECE_SIZE)
    piece_of = np.empty(len(order), dtype=int)
    piece_of[places] = np.arange(len(bounds) - 1).repeat(np.diff(bounds))
    return piece_of
