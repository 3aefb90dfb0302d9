"""Moving each batch's mean to the training mean, without any label."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from ._dataset import Dataset
from ._low_rank import one_hot
from ._zscores import Alignment, ZScores

_MAX_STEPS = 8
_TOLERANCE = 0.02
_MIN_NOISE_SHARE = 0.05


@dataclass(frozen=True, eq=False)
class BatchShifts:
    """The training batches' `names`, `shifts` and `sizes`, as in `Alignment`, and what aligns any other batch.

    Attributes
    ----------
    centre
        The training cases' mean z-scores.
    noise
        By modality, the variance among the cases of a batch, summed over the features.
    """

    names: list[str]
    shifts: np.ndarray
    sizes: np.ndarray
    centre: np.ndarray
    noise: np.ndarray

    @classmethod
    def fit(cls, dataset: Dataset, zscores: ZScores, cells: np.ndarray) -> Self:
        """Learn from the marked cells, with every case counting once."""
        weights = dataset.cell_weights(cells)
        centre = _group_means(zscores, np.zeros(dataset.n_cells, dtype=int), 1, weights)[0][0]
        distances, n_cases = _distances(dataset, zscores, weights, centre)
        n_in_all = n_cases.sum(axis=0)
        total = _total_variance(dataset, zscores, weights, centre)
        between = (n_cases * (distances**2 @ zscores.spans.T)).sum(axis=0) / np.maximum(n_in_all, 1)
        degrees_of_freedom = np.maximum(n_in_all - (n_cases > 0).sum(axis=0), 1)
        noise = np.maximum(total - between, _MIN_NOISE_SHARE * total) * n_in_all / degrees_of_freedom
        is_seen = n_cases.any(axis=1)
        names = np.array(dataset.confounders.batch_names)[is_seen].tolist()
        return cls(names, *_shrunk(distances[is_seen], n_cases[is_seen], noise, zscores), centre, noise)

    def including(self, dataset: Dataset, zscores: ZScores) -> Self:
        """Add the batches that are new in some data, each from all its own cells."""
        names = np.array(dataset.confounders.batch_names)
        is_new = ~np.isin(names, self.names)
        if not is_new.any():
            return self
        weights = dataset.cell_weights(is_new[dataset.confounders.cell_batches] & zscores.measured.any(axis=1))
        distances, n_cases = _distances(dataset, zscores, weights, self.centre)
        shifts, sizes = _shrunk(distances[is_new], n_cases[is_new], self.noise, zscores)
        return replace(
            self,
            names=self.names + names[is_new].tolist(),
            shifts=np.vstack([self.shifts, shifts]),
            sizes=np.concatenate([self.sizes, sizes]),
        )

    def alignment(self, dataset: Dataset, zscores: ZScores) -> Alignment:
        """Return the shifts of some data's batches."""
        known = self.including(dataset, zscores)
        places = pd.Index(known.names).get_indexer(dataset.confounders.batch_names)
        return Alignment(dataset.confounders.cell_batches, known.shifts[places], known.sizes[places])


def _group_means(
    zscores: ZScores, groups: np.ndarray, n_groups: int, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return (groups x features) of weighted means, and (groups x modalities) of the weights behind them."""
    members = one_hot(groups, n_groups, weights)
    totals = members.T @ zscores.measured
    return (zscores.sums(members) / np.maximum(totals @ zscores.spans, 1e-30)).astype(np.float32), totals


def _distances(
    dataset: Dataset, zscores: ZScores, weights: np.ndarray, centre: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the shifts that put each batch's mean at the centre, and count its cases in each modality.

    Clipped and filled values do not move with a shift, so it takes a few steps.
    """
    batch_of = dataset.confounders.cell_batches
    n_batches = len(dataset.confounders.batch_names)
    shifts = np.zeros((n_batches, len(centre)), dtype=np.float32)
    for _ in range(_MAX_STEPS):
        aligned = replace(zscores, alignment=Alignment(batch_of, shifts, np.zeros(n_batches)))
        means, n_cases = _group_means(aligned, batch_of, n_batches, weights)
        step = np.where((n_cases @ zscores.spans > 0) & ~zscores.absent, means - centre, 0)
        shifts = shifts + step
        if np.square(step[:, ~zscores.absent]).mean(axis=1).max() < _TOLERANCE**2:
            break
    return shifts, n_cases


def _total_variance(dataset: Dataset, zscores: ZScores, weights: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """Return each modality's variance among the cases, summed over its features."""
    if not dataset.pooled:
        return zscores.spans @ _varies(zscores)
    means, totals = _group_means(zscores, dataset.case_of, dataset.n_cases, weights)
    return (totals * ((means - centre) ** 2 @ zscores.spans.T)).sum(axis=0) / np.maximum(totals.sum(axis=0), 1e-30)


def _shrunk(
    distances: np.ndarray, n_cases: np.ndarray, noise: np.ndarray, zscores: ZScores
) -> tuple[np.ndarray, np.ndarray]:
    """Keep the part of each distance that sampling does not explain (James and Stein 1961), and return its size.

    That part is `1 - noise / (n * |distance|²)`. One case alone cannot be told from its batch, and is not moved.
    """
    varies = _varies(zscores)
    noise = noise * (zscores.spans @ (varies & ~zscores.absent)) / np.maximum(zscores.spans @ varies, 1)
    squares = distances**2 @ zscores.spans.T
    excess = np.where(n_cases > 1.01, squares - noise / np.maximum(n_cases, 1), 0).clip(min=0)
    shifts = distances * ((excess / np.maximum(squares, 1e-30)) @ zscores.spans)
    return shifts.astype(np.float32), excess.sum(axis=1) / np.maximum((n_cases > 0) @ noise, 1e-30)


def _varies(zscores: ZScores) -> np.ndarray:
    return np.concatenate([zscores.scalers[modality].scale > 0 for modality in zscores.matrices])
