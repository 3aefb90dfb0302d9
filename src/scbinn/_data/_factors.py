"""Predicting the features that some data lacks from those that it has, by a factor model of the training cells."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.linalg import qr

from ._zscores import SparseZScores

_N_FACTORS = 64
_CELLS_PER_FACTOR = 3
_N_SPARE = 8
_MIN_UNIQUENESS = 0.05


@dataclass(frozen=True, eq=False)
class FactorModel:
    """One modality's z-scores as `mean + factors @ loadings + noise`, for standard normal factors.

    It is probabilistic PCA (Tipping and Bishop 1999) with a `uniqueness`, the noise's variance, for each feature.
    """

    mean: np.ndarray
    loadings: np.ndarray
    uniqueness: np.ndarray

    @classmethod
    def fit(cls, zscores: SparseZScores, emphasis: np.ndarray) -> Self:
        """Take the principal components of some cells' z-scores times each feature's `emphasis` (Halko et al. 2011)."""
        n_cells, n_features = zscores.stored.shape
        n_factors = min(_N_FACTORS, n_cells // _CELLS_PER_FACTOR, n_features // 2)
        weights = emphasis[:, None].astype(np.float32)

        def orthonormal_scores(directions: np.ndarray) -> np.ndarray:
            scores = zscores.times(weights * directions)
            return qr(scores - scores.mean(axis=0), mode="economic")[0]

        size = n_features, min(n_factors + _N_SPARE, n_features, max(n_cells - 1, 1))
        basis = orthonormal_scores(np.random.default_rng(0).standard_normal(size, dtype=np.float32))
        basis = orthonormal_scores(weights * zscores.transposed_times(basis))
        covariances = zscores.transposed_times(basis) / np.sqrt(n_cells)
        weighted = weights * covariances
        _, axes = np.linalg.eigh(weighted.T @ weighted)
        loadings = (covariances @ axes[:, ::-1][:, :n_factors]).T
        # Factors that are fitted to these same cells explain a little of any noise.
        uniqueness = (1 - np.square(loadings).sum(axis=0)).clip(min=_MIN_UNIQUENESS) / (1 - n_factors / n_cells)
        mean = zscores.transposed_times(np.full(n_cells, 1 / n_cells, dtype=np.float32))
        return cls(mean, loadings.astype(np.float32), uniqueness.astype(np.float32))

    def factor_weights(self, absent: np.ndarray) -> np.ndarray:
        """Return (features x factors): the factors' posterior mean, `(I + W P W')^-1 W P z` for noise precisions P."""
        weighted = self.loadings * (~absent / self.uniqueness)
        precision = np.eye(len(weighted)) + weighted @ self.loadings.T
        return np.linalg.solve(precision, weighted).T.astype(np.float32)

    def completed(self, differences: np.ndarray, absent: np.ndarray) -> np.ndarray:
        """Predict the `absent` features of some differences between z-scores from their other features."""
        return np.where(absent, differences @ self.factor_weights(absent) @ self.loadings, differences)
