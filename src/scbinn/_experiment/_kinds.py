"""Samples that are split further by the kind of cell."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from scbinn._anndata.labels import Label, plain
from scbinn._data import Dataset

from ._pseudobulk import Sums, sum_cells, with_one_composition
from ._samples import Samples


@dataclass(frozen=True, eq=False)
class Kinds:
    """The `names` of some kinds of cells, and each cell's place in `n_cells`, or -1."""

    dataset: Dataset
    names: list[Label]
    rows: np.ndarray
    n_samples: int

    @classmethod
    def of(cls, dataset: Dataset, samples: Samples, key: str | None) -> Self:
        """Take them from one of the dataset's annotations. Without a `key` there are none."""
        column = pd.Series(np.full(dataset.n_cells, np.nan)) if key is None else plain(dataset.annotations[key])
        codes, names = pd.factorize(column.where(samples.of_cell >= 0), sort=True)
        n_columns = len(names) + 1
        rows = np.where(samples.of_cell >= 0, samples.of_cell * n_columns + codes % n_columns, -1)
        return cls(dataset, list(names), rows, len(samples))

    @cached_property
    def n_cells(self) -> np.ndarray:
        """(samples x kinds, and a last column for cells of no kind)."""
        shape = self.n_samples, len(self.names) + 1
        return np.bincount(self.rows[self.rows >= 0], minlength=shape[0] * shape[1]).reshape(shape)

    def sums(self, kind: int) -> list[Sums]:
        """Return each modality's sums of one kind."""
        return [each.rows(slice(kind, None, len(self.names) + 1)) for each in self._sums]

    def whole_sums(self) -> list[Sums]:
        """Return those of all cells, as if all samples had the same shares of the kinds."""
        return [with_one_composition(each, len(self.names) + 1) if self.names else each for each in self._sums]

    @cached_property
    def _sums(self) -> list[Sums]:
        return [
            sum_cells(matrix, self.rows, self.n_cells.size, self.dataset.setup.normalize_of(modality))
            for modality, matrix in self.dataset.matrices.items()
        ]
