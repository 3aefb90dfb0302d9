"""The mean training cell of each class, from which attributions start."""

from typing import NamedTuple

import numpy as np
import torch

from scbinn.nn import _ops
from scbinn.nn._pattern import Pattern

from ._batch import Batches
from ._cohort import Cohort


class ClassMeans(NamedTuple):
    """A branch's standardised features, averaged by class with every case counting once, and the number of cases.

    A value or a risk has two classes: at most the training mean, and above it.
    """

    means: np.ndarray
    sizes: np.ndarray

    def of(self, classes: np.ndarray) -> np.ndarray:
        """Average the marked classes, as one row. If the branch has met none of them, it goes by those it has met."""
        weights = self.sizes * classes if (self.sizes * classes).any() else self.sizes + 1e-30
        return np.average(self.means, axis=0, weights=weights, keepdims=True)


def sides(values: np.ndarray, centre: float) -> np.ndarray:
    """Turn values or risks into their two classes: 0 up to `centre`, and 1 above it. NaN stays."""
    return np.where(np.isnan(values), np.nan, values > centre)


def class_means(batches: Batches, name: str, cohort: Cohort, classes: np.ndarray, n_classes: int) -> ClassMeans:
    """Average one branch's cells. `classes` has a number or NaN for each case."""
    shape = n_classes, len(batches.offset)
    rows, columns = torch.ones(shape).nonzero().T
    everywhere, sums, sizes = Pattern(rows, columns, shape), np.zeros(shape), np.zeros(n_classes)
    n_cells = np.bincount(cohort.case_of, cohort.scopes[name].cells)
    for part in batches.parts(name):
        cases = cohort.case_of[part.rows.numpy()]
        weights = (classes[cases, None] == np.arange(n_classes)) * (part.own.numpy() / n_cells[cases])[:, None]
        sums += _ops.edge_sums(part.x, everywhere, torch.from_numpy(weights).float()).view(shape).numpy()
        sizes += weights.sum(axis=0)
    return ClassMeans(sums / np.maximum(sizes, 1e-9)[:, None], sizes)
