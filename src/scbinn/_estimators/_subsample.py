"""Fitting on part of an atlas. Beyond some size, more cells of the same donors cost time and teach nothing."""

import numpy as np

from scbinn._data import Coverage, partition_graph

MAX_CELLS = 500_000
_MIN_OF_CLASS = 1000
_PIECES = 250


def drawn_cells(coverage: Coverage, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray | None:
    """Mark a random share of the cells, in compact pieces of any graph, or return `None` if all are needed.

    The share leaves enough of the labelled `rows`, and enough of the rarest class or of events.
    """
    dataset = coverage.dataset
    targets = dataset.targets
    labels = targets.values[rows & targets.known]
    if dataset.pooled or len(labels) <= MAX_CELLS:
        return None
    share = MAX_CELLS / len(labels)
    if targets.classes or targets.times is not None:
        share = max(share, _MIN_OF_CLASS / np.unique(labels, return_counts=True)[1].min())
    if share >= 1:
        return None
    order = dataset.order
    bounds = np.arange(dataset.n_cells + 1)
    if coverage.graph is not None:
        order, bounds = partition_graph(coverage.graph, MAX_CELLS // _PIECES)
    n_pieces = len(bounds) - 1
    cells = np.zeros(dataset.n_cells, dtype=bool)
    cells[order] = np.repeat(rng.permutation(n_pieces) < share * n_pieces, np.diff(bounds))
    # A rare class may lie in a few pieces, which the draw can miss.
    for code in range(len(targets.classes)):
        members = rows & (targets.values == code)
        if np.count_nonzero(members & cells) < _MIN_OF_CLASS / 2:
            return None
    return cells
