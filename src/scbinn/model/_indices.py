"""The `indices` of scvi-tools' methods. They pick rows of a result for which all of the data was read."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from scbinn._base.messages import examples
from scbinn._data import Coverage

Indices: TypeAlias = Sequence[int] | np.ndarray | None


def cell_rows(indices: Indices, n_cells: int) -> np.ndarray | slice:
    """Return the positions of some cells, given as such or as a boolean mask. `None` is all of them."""
    if indices is None:
        return slice(None)
    rows = np.asarray(indices)
    if rows.dtype == bool and rows.shape == (n_cells,):
        return np.flatnonzero(rows)
    if rows.ndim != 1 or (len(rows) and rows.dtype.kind not in "iu") or ((rows < 0) | (rows >= n_cells)).any():
        raise ValueError(
            f"indices must be a list of positions from 0 to {n_cells - 1}, or a boolean mask of the {n_cells:,} rows. "
            "For names, pass data.obs_names.get_indexer(names)."
        )
    return rows.astype(int)


def sample_rows(cells: np.ndarray | slice, coverage: Coverage) -> np.ndarray:
    """Return the samples of some cells, in the order of their first. Refuse a part of a sample."""
    dataset = coverage.dataset
    samples = pd.unique(dataset.case_of[cells])
    is_left_out = coverage.is_read & np.isin(dataset.case_of, samples)
    is_left_out[cells] = False
    if is_left_out.any():
        names = dataset.case_names[np.unique(dataset.case_of[is_left_out])]
        raise ValueError(
            f"indices are positions of cells, and have only a part of the samples {examples(names)}. Give all of their "
            "cells or, to predict from that part alone, pass data[indices]."
        )
    return samples
