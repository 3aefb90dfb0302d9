"""Cutting a graph into compact pieces."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scbinn._base.jit import kernel


def partition_graph(graph: sparse.csr_array, max_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Order the cells so that connected, compact pieces of at most `max_size` lie between the returned bounds."""
    undirected = graph + graph.T
    # SciPy would copy the graph once more to look for weak components. They are numbered by their first cells.
    components, _ = pd.factorize(connected_components(undirected, connection="strong")[1])
    order = np.argsort(components, kind="stable")
    component_bounds = np.concatenate([[0], np.bincount(components).cumsum()])
    is_bound = np.zeros(len(components) + 1, dtype=bool)
    _bisect(undirected.indptr, undirected.indices, order, component_bounds, max_size, is_bound)
    return order, np.flatnonzero(is_bound)


@kernel
def _bisect(
    starts: np.ndarray,
    neighbors: np.ndarray,
    order: np.ndarray,
    bounds: np.ndarray,
    max_size: int,
    is_bound: np.ndarray,
) -> None:
    """Halve each run of `order` until it is small enough, in breadth-first order from one of its far ends."""
    unvisited = np.zeros(len(order), dtype=np.bool_)
    queue = np.empty_like(order)
    runs = [(bounds[index], bounds[index + 1]) for index in range(len(bounds) - 1)]
    while runs:
        first, end = runs.pop()
        # The first search ends at a far end, and the second starts there.
        for _ in range(2):
            for index in range(first, end):
                unvisited[order[index]] = True
            head = tail = first
            for index in range(end - 1, first - 1, -1):
                if unvisited[order[index]]:
                    unvisited[order[index]] = False
                    queue[tail] = order[index]
                    tail += 1
                while head < tail:
                    for cell in neighbors[starts[queue[head]] : starts[queue[head] + 1]]:
                        if unvisited[cell]:
                            unvisited[cell] = False
                            queue[tail] = cell
                            tail += 1
                    head += 1
            for index in range(first, end):
                order[index] = queue[index]
        is_bound[first] = is_bound[end] = True
        if end - first > max_size:
            runs.append((first, (first + end) // 2))
            runs.append(((first + end) // 2, end))
