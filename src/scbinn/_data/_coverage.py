from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ._dataset import Dataset


class Scope(NamedTuple):
    """Which cells a branch reads, and whether it passes messages among them."""

    cells: np.ndarray
    messages: bool


@dataclass(frozen=True, eq=False)
class Coverage:
    """The part of a dataset that a network reads: a scope for each branch."""

    dataset: Dataset
    scopes: Mapping[str, Scope]

    @property
    def graph(self) -> sparse.csr_array | None:
        """The dataset's graph, if any branch passes messages."""
        if any(scope.messages for scope in self.scopes.values()):
            return self.dataset.graph
        return None

    @cached_property
    def is_read(self) -> np.ndarray:
        """Whether any branch reads each cell."""
        return np.logical_or.reduce([scope.cells for scope in self.scopes.values()])

    @cached_property
    def covered(self) -> np.ndarray:
        """Whether each case has a cell that is read. The others cannot be predicted."""
        return self.dataset.cases_with(self.is_read)

    def is_read_in(self, rows: np.ndarray) -> np.ndarray:
        """Mark the cells that are read of some cases."""
        return rows[self.dataset.case_of] & self.is_read

    def cells(self, rows: np.ndarray) -> np.ndarray:
        """List the cells that are read of some cases, in the order of their names."""
        order = self.dataset.order
        return order[self.is_read_in(rows)[order]]

    def joined_to(self, rows: np.ndarray) -> np.ndarray:
        """Mark the covered cells that are `joined` to some."""
        if self.graph is None or rows[self.covered].all():
            return rows
        return joined(self.graph, rows) & self.covered

    def mean_degree(self, rows: np.ndarray) -> float:
        """Count the senders of some cases' cells, on average."""
        if self.graph is None:
            return 0.0
        return float(np.diff(self.graph.indptr)[self.is_read_in(rows)].mean())


def joined(graph: sparse.csr_array, cells: np.ndarray) -> np.ndarray:
    """Mark the cells that any chain of edges joins to the marked ones."""
    _, parts = connected_components(graph, connection="weak")
    return np.isin(parts, parts[cells])
