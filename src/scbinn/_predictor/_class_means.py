"""The mean training cell of each class, from which attributions start."""

from typing import NamedTuple

import numpy as np
import torch

from scbinn._base.memory import available_bytes, too_large
from scbinn._batching import LoadedData
from scbinn._data import ZScores, one_hot
from scbinn.nn import _ops

from ._arrangement import contacts


class ClassMeans(NamedTuple):
    """A branch's mean z-scores as (classes x cell types x features), with every case counting once.

    `sizes` is (classes x cell types): the number of cases, split by their shares of the types. Where the
    model reads their arrangement, `contacts` is (classes x types x types): the sum of the samples'.
    """

    means: np.ndarray
    sizes: np.ndarray
    contacts: np.ndarray | None = None

    def of(self, classes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Average the marked classes: return (cell types x features), and the types' shares.

        Where those classes have no cell, it goes by the other classes.
        """
        sizes = self.sizes * classes[:, None]
        weights = np.where(sizes.any(axis=0), sizes, self.sizes + 1e-30)
        means = np.einsum("ct,ctf->tf", weights / weights.sum(axis=0), self.means)
        totals = (sizes if sizes.any() else weights).sum(axis=0)
        return means, totals / totals.sum()

    def contacts_of(self, classes: np.ndarray) -> np.ndarray | None:
        """Average the marked classes' contacts in the same way."""
        if self.contacts is None:
            return None
        used = classes if self.sizes[classes].any() else np.ones_like(classes)
        return self.contacts[used].sum(axis=0) / max(self.sizes[used].sum(), 1e-30)


def class_means(loaded: LoadedData, branch: str, classes: np.ndarray, n_classes: int) -> ClassMeans:
    """Average one branch's cells. `classes` has a number or NaN for each case."""
    case_of = loaded.dataset.case_of
    n_cells = np.bincount(case_of, loaded.coverage.scopes[branch].cells)
    n_types = loaded.batches.n_types
    sums = np.zeros((n_classes * n_types, len(loaded.batches.offset)))
    sizes = np.zeros(len(sums))
    for batch in loaded.batches.of_branch(branch):
        cases = case_of[batch.cells.numpy()]
        kinds = classes[cases] * n_types + (0 if batch.types is None else batch.types.numpy())
        weights = (kinds[:, None] == np.arange(len(sums))) * (batch.own.numpy() / n_cells[cases])[:, None]
        sums += _ops.transposed_times(batch.x, torch.from_numpy(weights).float()).T.numpy()
        sizes += weights.sum(axis=0)
    means = sums / np.maximum(sizes, 1e-9)[:, None]
    by_class = ClassMeans(means.reshape(n_classes, n_types, -1), sizes.reshape(n_classes, n_types))
    types, around = loaded.batches.cell_types, loaded.batches.surroundings
    if types is None or around is None:
        return by_class
    cells = loaded.coverage.scopes[branch].cells & loaded.batches.has_cases(len(classes))[case_of]
    by_sample = contacts(loaded.dataset, cells, types, around)
    return by_class._replace(contacts=np.tensordot(np.arange(n_classes)[:, None] == classes, by_sample, axes=1))


def type_sums(
    zscores: ZScores, case_of: np.ndarray, cells: np.ndarray, types: np.ndarray | None, n_types: int
) -> tuple[np.ndarray, np.ndarray]:
    """Split each sample's mean over some cells by type: into (samples x types x features), and the types' shares."""
    n_cells = np.bincount(case_of, cells)
    n_bytes = 8 * len(n_cells) * n_types * len(zscores.offset)
    if n_bytes > available_bytes():
        what = f"The state of {n_types:,} cell types in {len(n_cells):,} samples"
        raise too_large(what, n_bytes, "Use coarser cell types, or fewer features.")
    groups = case_of * n_types + (0 if types is None else types)
    weights = cells / np.maximum(n_cells, 1)[case_of]
    sums = zscores.sums(one_hot(groups, len(n_cells) * n_types, weights))
    shares = np.bincount(groups, weights, len(sums)).astype(np.float32)
    return sums.reshape(len(n_cells), n_types, -1), shares.reshape(len(n_cells), n_types)
