"""The forms in which the baselines take a dataset's z-scores. Each has a row per marked case."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from sklearn.preprocessing import StandardScaler

from scbinn._base.cell_filter import CellFilter
from scbinn._batching import Neighborhoods
from scbinn._data import MAX_Z, Dataset, joined
from scbinn._learners import Matrix

from ._ulm import ulm_of_table, ulm_of_tiles
from ._values import SelectedValues


@dataclass(frozen=True)
class Inputs:
    """A dataset, and the z-scores that a model may read of it."""

    dataset: Dataset
    values: SelectedValues


class Representation(ABC):
    """Turns inputs into (cases x columns), for the cases that are marked in `rows`."""

    def fit_transform(self, inputs: Inputs, rows: np.ndarray) -> Any:
        """Learn whatever there is to learn from the training rows, and transform those."""
        return self.transform(inputs, rows)

    @abstractmethod
    def transform(self, inputs: Inputs, rows: np.ndarray) -> Any:
        """Return a table or a `Matrix`."""


@dataclass
class Cells(Representation):
    """The cells' z-scores and, beside those, their means at the scales of some `hops`. The means are never held."""

    hops: tuple[int, ...] = ()

    def transform(self, inputs: Inputs, rows: np.ndarray) -> Matrix:
        graph = inputs.dataset.graph
        if graph is None or not self.hops:
            return Matrix.of_tiles(inputs.values.tiles(rows))
        is_closed = rows[graph[rows].indices].all()
        cells = rows if is_closed else joined(graph, rows)
        within = graph[cells][:, cells]
        is_tissue = inputs.dataset.section_of is not None
        neighborhoods = Neighborhoods.of(within, np.arange(cells.sum()), self.hops, is_tissue=is_tissue)
        receivers = None if is_closed else torch.from_numpy(np.flatnonzero(rows[cells]))
        return replace(Matrix.of_tiles(inputs.values.tiles(cells)), neighborhoods=neighborhoods, receivers=receivers)


class Table(Representation):
    """Dense columns, standardised as the training rows are, with NaN at their mean."""

    def fit_transform(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        table = self.table(inputs, rows)
        with np.errstate(invalid="ignore"):  # A column may have no value.
            self._scaler = StandardScaler(copy=False).fit(table)
        return self._standardized(table)

    def transform(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        return self._standardized(self.table(inputs, rows))

    @abstractmethod
    def table(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        """Return the columns before standardising."""

    def _standardized(self, table: np.ndarray) -> np.ndarray:
        zscores = self._scaler.transform(table).clip(-MAX_Z, MAX_Z)
        return np.nan_to_num(zscores, copy=False).astype(np.float32, copy=False)


@dataclass
class Pseudobulk(Table):
    """Each sample's mean z-scores, over the cells of each of some lineages side by side."""

    lineages: tuple[CellFilter, ...] = (None,)

    def table(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        dataset = inputs.dataset
        return np.hstack(
            [inputs.values.means(dataset.case_of, dataset.matching(cells))[rows] for cells in self.lineages]
        )


@dataclass
class Composition(Table):
    """The share of each cell type in a sample."""

    cell_type_key: str

    def fit_transform(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        self._cell_types = pd.Index(pd.factorize(inputs.dataset.annotations[self.cell_type_key], sort=True)[1])
        self._codes = np.unique(self._codes_of(inputs.dataset))
        return super().fit_transform(inputs, rows)

    def table(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        shares = pd.crosstab(inputs.dataset.case_of, self._codes_of(inputs.dataset), normalize="index")
        return shares.reindex(columns=self._codes, fill_value=0).to_numpy()[rows]

    def _codes_of(self, dataset: Dataset) -> np.ndarray:
        return self._cell_types.get_indexer(dataset.annotations[self.cell_type_key])


class CellCount(Table):
    """The logarithm of a sample's number of cells."""

    def table(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        return np.log(np.bincount(inputs.dataset.case_of))[rows, None]


class Depth(Table):
    """The logarithms of each modality's total and of its number of detected features, averaged over a case's cells."""

    def table(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        dataset = inputs.dataset
        tables = []
        for matrix in dataset.matrices.values():
            by_cell = pd.DataFrame({"detected": matrix.depths.detected, "total": matrix.depths.total})
            # Like a logarithm, but also of zero and of scaled values.
            tables.append(np.arcsinh(by_cell).groupby(dataset.case_of[matrix.cells]).mean().reindex(range(len(rows))))
        return np.hstack(tables)[rows]


class Nothing(Representation):
    """No column at all."""

    def transform(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        return np.empty((rows.sum(), 0))


class PathwayScores(Table):
    """Scores of cells or pseudobulk samples by decoupler's univariate linear model, for (pathways x features)."""

    def __init__(self, members: sparse.csr_array) -> None:
        self.members = members
        self._pseudobulk = Pseudobulk()

    def fit_transform(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        if inputs.dataset.pooled:
            self._pseudobulk.fit_transform(inputs, rows)
        return super().fit_transform(inputs, rows)

    def table(self, inputs: Inputs, rows: np.ndarray) -> np.ndarray:
        selected = inputs.values.selected
        members = self.members[:, selected]
        members = members[members.sum(axis=1) > 0]
        if not members.shape[0] or selected.sum() < 3:
            return np.zeros((rows.sum(), 1), dtype=np.float32)
        if inputs.dataset.pooled:
            return ulm_of_table(self._pseudobulk.transform(inputs, rows), members)
        return ulm_of_tiles(inputs.values.tiles(rows), members)
