"""Clusters of one shape, which each batch may shift."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans

from scbinn._data import one_hot

_N_STEPS = 15
_N_STARTS = 4
_RIDGE = 1e-3


@dataclass(frozen=True, eq=False)
class Mixture:
    """Gaussians with one covariance, as the `slopes` and `intercepts` of their log-odds, and each batch's `shifts`."""

    slopes: np.ndarray
    intercepts: np.ndarray
    shifts: np.ndarray

    @classmethod
    def fit(cls, points: np.ndarray, batch_of: np.ndarray, n_batches: int, n_clusters: int, seed: int) -> Self:
        """Start from k-means. A shift is what a batch differs by within clusters, so it leaves their shares alone."""
        batches = one_hot(batch_of, n_batches)
        batch_means = batches.T / np.maximum(batches.sum(axis=0), 1)[:, None]
        starts = KMeans(n_clusters, n_init=_N_STARTS, random_state=seed).fit_predict(points)
        members = np.eye(n_clusters)[starts]
        points = points.astype(float)
        centres = members.T @ points / (members.sum(axis=0)[:, None] + 1e-9)
        for _ in range(_N_STEPS):
            shifts = batch_means @ (points - members @ centres)
            shifted = points - shifts[batch_of]
            sizes = members.sum(axis=0) + 1e-9
            centres = members.T @ shifted / sizes[:, None]
            covariance = (shifted.T @ shifted - (centres.T * sizes) @ centres) / len(points)
            covariance += (_RIDGE * points.var(axis=0).mean() + 1e-12) * np.eye(len(covariance))
            slopes = np.linalg.solve(covariance, centres.T)
            mixture = cls(slopes, np.log(sizes) - np.sum(centres.T * slopes, axis=0) / 2, shifts)
            members = softmax(mixture.log_odds(points, batch_of), axis=1)
        return mixture

    def log_odds(self, points: np.ndarray, batch_of: np.ndarray) -> np.ndarray:
        """Return (points x clusters)."""
        return (points - self.shifts[batch_of]) @ self.slopes + self.intercepts
