"""Which cells make one replicate, and the linear model over the replicates."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from scbinn._data import Dataset, encode_terms, fit_terms, one_hot
from scbinn._tasks import task_of

_RANK_TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False)
class LinearModel:
    """Weighted least squares over replicates, of anything on a tested `label` and (replicates x k) of `nuisance`."""

    label: np.ndarray
    nuisance: np.ndarray
    weights: np.ndarray

    def among(self, kept: np.ndarray) -> Self:
        """Keep the marked replicates."""
        return type(self)(self.label[kept], self.nuisance[kept], self.weights[kept])

    @cached_property
    def basis(self) -> np.ndarray:
        """(contrasts x replicates): the label's contrast, then those of the residuals. Empty if it has none of its own.

        They take values to independent ones of equal variance, in which the nuisance has no part.
        """
        roots = np.sqrt(self.weights)
        free = linalg.null_space((self.nuisance * roots[:, None]).T, rcond=_RANK_TOLERANCE)
        label = free.T @ (self.label * roots)
        if np.linalg.norm(label) <= _RANK_TOLERANCE * np.linalg.norm(self.label * roots):
            return np.empty((0, len(roots)))
        rotation, _ = linalg.qr(label[:, None])
        return np.sign(rotation[:, 0] @ label) * (free @ rotation).T * roots

    @property
    def degrees_of_freedom(self) -> int:
        """Those of the residuals, or -1 if the label's effect cannot be told from the nuisance."""
        return len(self.basis) - 1

    def fit(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the label's coefficient in each of (replicates x columns), and its standard error."""
        contrasts = self.basis @ values / (self.basis[0] @ self.label)
        if not self.degrees_of_freedom:
            return contrasts[0], np.full(values.shape[1], np.nan)
        return contrasts[0], np.sqrt(np.square(contrasts[1:]).mean(axis=0))


@dataclass(frozen=True, eq=False)
class Replicates:
    """Each cell's replicate, or -1, and the model over them."""

    of_cell: np.ndarray
    model: LinearModel
    is_paired: bool

    @classmethod
    def of(cls, dataset: Dataset, target: int, *, independent_rows: bool) -> Self:
        """Merge each group's cases on either side of the contrast. Groups are blocks if most have both sides.

        With `independent_rows` nothing is merged, unless the rows lie in a tissue.
        """
        targets = dataset.targets
        independent_rows = independent_rows and not dataset.is_tissue
        known = targets.known
        label, others = (part[known] for part in task_of(dataset).tested_label(targets, target))
        groups = np.arange(known.sum()) if targets.groups is None else targets.groups[known]
        is_high = label > pd.Series(label).groupby(groups).transform("mean").to_numpy() + 1e-9
        is_mixed = pd.Series(is_high).groupby(groups).any()
        is_paired = bool(is_mixed.mean() >= 0.5)
        keys = np.arange(known.sum()) if independent_rows and not dataset.pooled else 2 * groups + is_high
        of_case = np.unique(keys, return_inverse=True)[1]
        members = one_hot(of_case, of_case.max() + 1, 1 / np.bincount(of_case)[of_case]).T

        confounders = dataset.confounders
        covariates = confounders.covariates[known]
        nuisance = [
            (members @ one_hot(confounders.case_batches[known], len(confounders.batch_names))).toarray(),
            members @ encode_terms(covariates, fit_terms(covariates)),
        ]
        if is_paired:
            nuisance.append((members @ _indicators(groups)).toarray())
        if not is_paired or independent_rows:
            nuisance.append(members @ others)
        model = LinearModel(members @ label, np.hstack(nuisance), np.ones(members.shape[0]))
        by_case = np.full(dataset.n_cases, -1)
        by_case[known] = of_case
        return cls(by_case[dataset.case_of], model, is_paired)

    def within(self, cells: np.ndarray) -> Self:
        """Keep the marked cells, and the replicates that have any."""
        of_cell = np.where(cells, self.of_cell, -1)
        is_kept = np.bincount(of_cell[of_cell >= 0], minlength=len(self)) > 0
        renumbered = np.where(of_cell >= 0, is_kept.cumsum()[of_cell] - 1, -1)
        return replace(self, of_cell=renumbered, model=self.model.among(is_kept))

    def __len__(self) -> int:
        return len(self.model.label)


def _indicators(groups: np.ndarray) -> sparse.csr_array:
    codes = np.unique(groups, return_inverse=True)[1]
    return one_hot(codes, codes.max() + 1)
