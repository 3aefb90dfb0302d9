"""Which cells are summed into one sample."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from scbinn._data import Dataset, encode_terms, fit_terms, one_hot

from ._design import Design

_MAX_LEVELS = 50  # A number with more different values is binned.
_N_BINS = 12
_N_COVARIATE_BINS = 2  # enough for a slope


@dataclass(frozen=True, eq=False)
class Samples:
    """Sets of cells that agree in their replicate, and in all that a design uses.

    Attributes
    ----------
    of_cell
        Each cell's sample, or -1.
    groups, replicates
        By sample. The two differ only where rows are said to be independent within their groups.
    names
        By replicate.
    """

    of_cell: np.ndarray
    groups: np.ndarray
    replicates: np.ndarray
    names: pd.Index

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        cells: np.ndarray,
        variables: pd.DataFrame,
        *,
        independent_rows: bool,
        adjusts: bool = True,
    ) -> Self:
        """Split the marked cells of each replicate by some `variables` and, if it `adjusts`, by batch and covariates.

        With `independent_rows` each row is a replicate, unless the rows are pooled or lie in a tissue.
        """
        targets = dataset.targets
        cases = dataset.case_order.argsort()[dataset.case_of]
        groups = cases if targets.groups is None else targets.groups[dataset.case_of]
        if targets.group_names is None or (independent_rows and not dataset.is_tissue and not dataset.pooled):
            replicates, names = cases, dataset.case_names[dataset.case_order]
        else:
            replicates, names = groups, pd.Index(targets.group_names)

        columns = [(column.to_numpy()[cells], _N_BINS) for _, column in variables.items()]
        if adjusts:
            columns += [(column[cells], _N_COVARIATE_BINS) for column in _confounders(dataset)]
        codes = _split(replicates[cells], columns)
        of_cell = np.full(dataset.n_cells, -1)
        of_cell[cells] = codes
        first_cells = np.flatnonzero(cells)[np.unique(codes, return_index=True)[1]]
        return cls(of_cell, groups[first_cells], replicates[first_cells], names.astype(str))

    def __len__(self) -> int:
        return len(self.replicates)

    @property
    def n_cells(self) -> np.ndarray:
        """By sample."""
        return np.bincount(self.of_cell[self.of_cell >= 0])

    def means(self, by_cell: np.ndarray | sparse.sparray) -> np.ndarray:
        """Average something over each sample's cells."""
        weights = (self.of_cell >= 0) / self.n_cells[self.of_cell]
        members = one_hot(self.of_cell.clip(min=0), len(self), weights).T.tocsr()
        members.eliminate_zeros()
        means = members @ by_cell
        return means.toarray() if sparse.issparse(means) else means

    def summaries(self, variables: pd.DataFrame) -> pd.DataFrame:
        """Return each sample's class in some of the variables that it was split by, or its mean of a number."""
        first_cells = np.unique(self.of_cell, return_index=True)[1][-len(self) :]
        summaries = variables.iloc[first_cells].reset_index(drop=True)
        for key, column in variables.items():
            if pd.api.types.is_numeric_dtype(column) and column.nunique() > _MAX_LEVELS:
                summaries[key] = self.means(column.to_numpy(float))
        return summaries

    def nuisance(self, dataset: Dataset) -> Design:
        """Return the design of the setup's batches and covariates, which has an intercept."""
        confounders = dataset.confounders
        batches = self.means(one_hot(confounders.cell_batches, len(confounders.batch_names)))
        covariates = encode_terms(confounders.covariates, fit_terms(confounders.covariates))
        return Design(np.hstack([batches, self.means(covariates[dataset.case_of])]), self.groups, self.replicates)


def _confounders(dataset: Dataset) -> Iterator[np.ndarray]:
    yield dataset.confounders.cell_batches.astype(object)
    for _, column in dataset.confounders.covariates.items():
        yield column.to_numpy()[dataset.case_of]


def _split(codes: np.ndarray, columns: list[tuple[np.ndarray, int]]) -> np.ndarray:
    """Split by each column's values or, within what those leave, by so many quantiles of a number that has many."""
    to_bin = []
    for values, n_bins in columns:
        levels, found = pd.factorize(values, sort=True)
        if values.dtype.kind in "fiu" and len(found) > _MAX_LEVELS:
            to_bin.append((values, n_bins))
        else:
            codes = _crossed(codes, levels)
    for values, n_bins in to_bin:
        by_code = pd.Series(values).groupby(codes)
        quantiles = (by_code.rank(method="min") - 1) / by_code.transform("count")
        codes = _crossed(codes, np.floor(n_bins * quantiles).fillna(-1).to_numpy(int))
    return pd.factorize(codes, sort=True)[0]


def _crossed(codes: np.ndarray, levels: np.ndarray) -> np.ndarray:
    return pd.factorize(codes * (levels.max() + 2) + levels + 1, sort=True)[0]
