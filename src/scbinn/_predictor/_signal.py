"""How much of a model's signal is left in a case that was sequenced less deeply, or lacks some features.

Either way its values shrink towards the mean training cell, and its outputs towards that cell's. Calls would then
drift to whichever class that cell is given. So what is lost is made up with the outputs that say "don't know".
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np

from scbinn._data import Coverage, Dataset, Preprocessor, ZScores, damped_sd, depth_sensitivity

from ._class_means import ClassMeans
from ._predictor import Predictor

_NOISE_Z = 2.0
_MIN_RELIABILITY = 1e-3


@dataclass(frozen=True, eq=False)
class Signal:
    """The gap between the linear outputs of the classes' mean training cells.

    Attributes
    ----------
    states, gains
        (states x features), with a state for each branch, class and cell type. The features' share of the gap is
        `sum(states * gains)`, and the rest is composition.
    reliabilities
        The share of each state that is more than sampling noise. The model and the factors were fitted to that noise,
        so with it even unrelated features would seem to carry the signal.
    variance
        That of those outputs between the classes, summed over them.
    """

    preprocessor: Preprocessor
    states: np.ndarray
    gains: np.ndarray
    reliabilities: np.ndarray
    variance: float

    @classmethod
    def of(
        cls, predictor: Predictor, preprocessor: Preprocessor, class_means: Mapping[str, ClassMeans], n_cells: int
    ) -> Self:
        """Take it from the linear paths. Where a branch has none, the nearest class mean stands in for it."""
        paths = predictor.linear_paths
        n_features = predictor.architecture.n_features
        all_states = [np.empty((0, n_features))]
        all_gains = [np.empty((0, n_features))]
        all_reliabilities = [np.empty((0, n_features))]
        squared_gap = 1e-300
        for name, (means, sizes, _) in class_means.items():
            is_present = sizes.any(axis=1)
            shares = sizes[is_present] / sizes[is_present].sum(axis=1, keepdims=True)
            type_means = np.einsum("ct,ctf->tf", sizes, means) / np.maximum(sizes.sum(axis=0), 1e-30)[:, None]
            states = means[is_present] - type_means
            if name in paths:
                coefficients = paths[name].coefficients.double().numpy()
                bias = paths[name].bias.double().numpy()
                if not predictor.architecture.pooled:
                    coefficients = coefficients.sum(axis=1, keepdims=True)
                    bias = bias.sum(axis=0, keepdims=True)
            elif paths:
                continue
            else:
                is_wired = predictor.architecture.branches[name].hierarchy.is_wired()
                coefficients = (states * is_wired * damped_sd(preprocessor.scalers) ** 2).T
                bias = np.zeros(coefficients.shape[1:])
            by_type = bias + np.einsum("ctf,fto->cto", means[is_present], coefficients)
            outputs = np.einsum("ct,cto->co", shares, by_type)
            gaps = outputs - outputs.sum(axis=0) / max(len(outputs), 1)
            squared_gap += np.square(gaps).sum()
            all_states.append(states.reshape(-1, n_features))
            all_reliabilities.append(_reliabilities(states, n_cells * sizes[is_present] / max(sizes.sum(), 1)))
            all_gains.append((shares[..., None] * np.einsum("fto,co->ctf", coefficients, gaps)).reshape(-1, n_features))
        variance = squared_gap / len(sizes) if paths else 0.0
        gains = np.vstack(all_gains) / squared_gap
        return cls(preprocessor, np.vstack(all_states), gains, np.vstack(all_reliabilities), variance)

    def on_panel(self, dataset: Dataset) -> float:
        """Return the share that is left once the features that some data lacks are predicted from the others."""
        zscores = self._layout(dataset)
        states = self.states * self.reliabilities
        lost = (states - self.preprocessor.completed(states, zscores)) * self.gains
        total = 1 - ((self.states - states) * self.gains).sum()
        return float(np.clip(1 - lost.sum() / max(total, 1e-30), 0, 1))

    def lost_variance(self, dataset: Dataset) -> float:
        """Return the variance of the outputs that imputation leaves open."""
        return (1 - self.on_panel(dataset)) * self.variance

    def retained(self, coverage: Coverage) -> np.ndarray:
        """Return each case's share, which is above 1 for one that is deeper than the median training cell."""
        dataset = coverage.dataset
        zscores = self._layout(dataset)
        by_feature = (self.states * self.gains).sum(axis=0)
        by_cell = np.ones(dataset.n_cells)
        for columns, is_measured in zip(zscores.columns.values(), zscores.measured.T, strict=True):
            by_cell -= ~is_measured * by_feature[columns].sum()
        section_of = self.preprocessor.sections(dataset)
        for modality, depth in self.preprocessor.depths.items():
            matrix = dataset.matrices[modality]
            change = depth_sensitivity(matrix, self.preprocessor.scalers[modality], depth, dataset.n_cells, section_of)
            by_cell += change.factors @ (change.loadings @ by_feature[zscores.columns[modality]])
        by_case = np.bincount(dataset.case_of, by_cell * dataset.cell_weights(coverage.is_read))
        return (by_case * self.on_panel(dataset)).clip(0.05, 2)

    def _layout(self, dataset: Dataset) -> ZScores:
        return ZScores(dataset.matrices, self.preprocessor.scalers, dataset.n_cells)


def _reliabilities(states: np.ndarray, n_cells: np.ndarray) -> np.ndarray:
    """Return `1 - (2 / z)^2`, the garrote (Breiman 1995), for (classes x types x features) from so many cells."""
    n_cells = n_cells + 1e-9
    variances = 1 / n_cells - 1 / n_cells.sum(axis=0)
    shares = 1 - _NOISE_Z**2 * variances[..., None] / (np.square(states) + 1e-30)
    return shares.clip(min=_MIN_RELIABILITY).reshape(-1, states.shape[-1])
