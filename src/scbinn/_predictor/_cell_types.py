"""The cell types of a pooled model: the user's, or clusters that it learns."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.cluster import KMeans
from sklearn.utils.extmath import randomized_svd

from scbinn._anndata.labels import Label, encode, plain
from scbinn._base.messages import examples, logger
from scbinn._batching import LoadedData
from scbinn._data import Dataset, ZScores

from ._sketches import project_cells

_N_SAMPLES = 40
_CELLS_PER_SAMPLE = 50
_N_FEATURES = 2000
_N_COMPONENTS = 10
_MAX_CLUSTERS = 8
_MIN_GAP = 0.1
_N_ALIGNMENTS = 5
_MIN_PRESENCE = 0.75
_N_MARKERS = 3


@dataclass(frozen=True)
class CellTypes:
    """The `names` of the types and, if they were learned, how cells are projected and where each cluster lies.

    A cell's code is its type's place in `names`. One more code is for cells of no known type.
    """

    names: list[Label]
    loadings: np.ndarray | None = None
    centroids: np.ndarray | None = None

    @property
    def n_codes(self) -> int:
        """The number of codes."""
        return len(self.names) + 1

    @classmethod
    def given(cls, dataset: Dataset, cells: np.ndarray) -> Self:
        """List the types of some cells by the setup's column."""
        return cls(sorted(plain(_column(dataset))[cells].dropna().unique()))

    @classmethod
    def learned(
        cls,
        dataset: Dataset,
        zscores: ZScores,
        cells: np.ndarray,
        prior_sd: np.ndarray,
        rng: np.random.Generator,
        *,
        are_needed: bool,
    ) -> Self | None:
        """Cluster some cells by k-means, into the number of clusters that stands out most. `None` if none does.

        A state that only some samples have would be a cluster too, and would pass for a change of abundance. So each
        sample is centred first, and every cluster must occur in most of them. Clusters that `are_needed`, as for
        their arrangement, need not stand out as far.
        """
        drawn = _draw_cells(dataset, cells, rng)
        samples = np.unique(dataset.case_of[drawn], return_inverse=True)[1]
        is_loudest = np.argsort(-prior_sd, kind="stable").argsort() < _N_FEATURES
        is_drawn = np.isin(np.arange(dataset.n_cells), drawn)
        x = zscores.load(is_drawn).select(is_loudest).dense((is_drawn.cumsum() - 1)[drawn]) * prior_sd[is_loudest]
        x -= _sample_means(x, samples)[samples]
        _, _, components = randomized_svd(x, min(_N_COMPONENTS, *x.shape), random_state=0)
        points = x @ components.T
        loadings = np.zeros((len(prior_sd), len(components)), dtype=np.float32)
        loadings[is_loudest] = components.T * prior_sd[is_loudest, None]

        n_distinct = len(np.unique(points.round(4), axis=0))
        cloud = rng.normal(size=points.shape)
        cloud -= _sample_means(cloud, samples)[samples]
        cloud *= points.std(axis=0) / np.maximum(cloud.std(axis=0), 1e-30)
        best = None
        best_gap = 0 if are_needed else _MIN_GAP
        for n_clusters in range(2, min(_MAX_CLUSTERS, n_distinct) + 1):
            centroids, inertia = _k_means(points, samples, n_clusters)
            # k-means cuts up a plain cloud too. The gap statistic allows for that (Tibshirani et al. 2001).
            gap = np.log(_k_means(cloud, samples, n_clusters)[1] / max(inertia, 1e-30))
            if gap > best_gap and _are_shared(_nearest(points, samples, centroids), samples, n_clusters):
                best, best_gap = centroids, gap
        return None if best is None else cls(_marker_names(dataset, loadings, best), loadings, best)

    def assign(self, loaded: LoadedData) -> np.ndarray:
        """Return each cell's code."""
        if self.loadings is None or self.centroids is None:
            return self._encode(loaded)
        points = project_cells(loaded, self.loadings)
        is_loaded = ~np.isnan(points[:, 0])
        samples = np.unique(loaded.dataset.case_of[is_loaded], return_inverse=True)[1]
        codes = np.full(len(points), len(self.names))
        codes[is_loaded] = _nearest(points[is_loaded], samples, self.centroids)
        return codes

    def _encode(self, loaded: LoadedData) -> np.ndarray:
        column = _column(loaded.dataset)
        codes = encode(column, self.names)
        unseen = plain(column)[(codes < 0) & loaded.coverage.is_read].dropna()
        if len(unseen):
            logger.warning(
                f"{len(unseen):,} cells are of types that training did not see, such as "
                f"{examples(unseen.unique(), 3)}, and count as cells without a type. The model knows "
                f"{examples(self.names, 20)}."
            )
        return np.where(codes < 0, len(self.names), codes)


def _column(dataset: Dataset) -> pd.Series:
    return dataset.annotations[str(dataset.setup.cell_type_key)]


def _draw_cells(dataset: Dataset, cells: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Draw like numbers of cells from some of the samples."""
    shuffled = pd.Series(rng.permutation(dataset.order[cells[dataset.order]]))
    samples = dataset.case_of[shuffled]
    is_kept = np.isin(samples, pd.unique(samples)[:_N_SAMPLES])
    n_each = _CELLS_PER_SAMPLE * _N_SAMPLES // len(np.unique(samples[is_kept]))
    return shuffled[is_kept].groupby(samples[is_kept]).head(n_each).to_numpy()


def _sample_means(values: np.ndarray, samples: np.ndarray) -> np.ndarray:
    weights = 1 / np.bincount(samples)[samples]
    return sparse.csr_array((weights.astype(values.dtype), (samples, np.arange(len(samples))))) @ values


def _k_means(points: np.ndarray, samples: np.ndarray, n_clusters: int) -> tuple[np.ndarray, float]:
    """Return centroids, and the squares that they leave once each sample has its shift."""
    centroids = KMeans(n_clusters, n_init=2, random_state=0).fit(points).cluster_centers_
    residuals = points - centroids[_nearest(points, samples, centroids)]
    return centroids, np.sum((residuals - _sample_means(residuals, samples)[samples]) ** 2)


def _nearest(points: np.ndarray, samples: np.ndarray, centroids: np.ndarray) -> np.ndarray:
    """Assign cells to centroids, each sample after a shift of its own: its cells' mean distance from theirs."""
    residuals = points
    for _ in range(_N_ALIGNMENTS):
        codes = cdist(points - _sample_means(residuals, samples)[samples], centroids).argmin(axis=1)
        residuals = points - centroids[codes]
    return codes


def _are_shared(codes: np.ndarray, samples: np.ndarray, n_clusters: int) -> bool:
    """Tell whether most samples have at least a quarter of each cluster's usual share."""
    shares = _sample_means(np.eye(n_clusters)[codes], samples)
    is_present = shares > shares.mean(axis=0) / 4
    return bool((is_present.mean(axis=0) >= _MIN_PRESENCE).all())


def _marker_names(dataset: Dataset, loadings: np.ndarray, centroids: np.ndarray) -> list[Label]:
    features = np.concatenate([modality.readable() for modality in dataset.features.values()])
    markers = np.argsort(-centroids @ loadings.T, axis=1, kind="stable")[:, :_N_MARKERS]
    return [f"cluster {number} ({', '.join(features[row])})" for number, row in enumerate(markers, start=1)]
