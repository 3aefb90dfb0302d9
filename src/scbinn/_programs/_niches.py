"""Clustering the cells of all sections by what lies around them."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.decomposition import PCA
from sklearn.metrics import adjusted_rand_score, euclidean_distances, homogeneity_score, silhouette_score

from scbinn._base.messages import logger
from scbinn._batching import Neighborhoods
from scbinn._data import Dataset

from ._mixture import Mixture
from ._model import ProgramModel
from ._surroundings import Tissue

MAX_NICHES = 100
_MAX_BY_SECTION = 0.7
_N_DIMENSIONS = 10
_MAX_CELLS = 20_000
_FEWEST = 3  # Two always look best, and say little.
_MOST = 12
_CELLS_PER_NICHE = 10
_N_JUDGED = 1000
_N_TRIALS = 5
_USUAL = 5.5
_LOG_SPREAD = 0.7
_CELLS_PER_TRIAL = 1500


class Niches(NamedTuple):
    """Each cell's niche or -1, the largest first, how many `hops` were looked out, and the programmes' `scores`."""

    codes: np.ndarray
    hops: int
    scores: np.ndarray


def find_niches(model: ProgramModel, dataset: Dataset, n_niches: int | None, rng: np.random.Generator) -> Niches:
    """Describe each cell's surroundings by the model's states or, if it has none, its components, and cluster those."""
    assert dataset.graph is not None
    scores, components = np.split(model.scores(dataset, with_components=True), [len(model.programs)], axis=1)
    cells = dataset.order[~np.isnan(components[dataset.order, 0])]
    neighborhoods = Neighborhoods.of(dataset.graph[cells][:, cells], np.arange(len(cells)), [], is_tissue=True)
    tissue = Tissue(neighborhoods, rng.random(len(cells), dtype=np.float32))
    components = components[cells]
    components -= components.mean(axis=0)
    if not tissue.has_structure(components):
        logger.warning("Neighbouring cells are no more alike than any others, so any niches would be noise.")
        n_niches = n_niches or 1

    hops = tissue.hops_for(components)
    if model.states is None:
        points = _principal(tissue.around(components, hops))
        points /= np.sqrt(points.std(axis=0)) + 1e-12  # Or the strongest gradient would only be cut into bands.
    else:
        points = _principal(np.sqrt(tissue.around(model.states.of(scores[cells]), hops)))

    codes = np.full(dataset.n_cells, -1)
    codes[cells] = _cluster(points, dataset.confounders.cell_batches[cells], n_niches, rng)
    assert dataset.section_of is not None
    in_own_sections = homogeneity_score(codes[cells], dataset.section_of[cells]) > _MAX_BY_SECTION
    if in_own_sections and codes.max() > 0 and dataset.setup.batch_key is None:
        logger.warning(
            "The niches mostly tell whole sections apart. If those differ for technical reasons, name them as the "
            "batch_key, and train again."
        )
    return Niches(codes, hops, scores.copy())


def _principal(values: np.ndarray) -> np.ndarray:
    return PCA(min(_N_DIMENSIONS, *values.shape), svd_solver="covariance_eigh").fit_transform(values)


def _cluster(points: np.ndarray, batch_of: np.ndarray, n_niches: int | None, rng: np.random.Generator) -> np.ndarray:
    def fit(n_clusters: int, n_cells: int) -> Mixture:
        drawn = rng.permutation(len(points))[:n_cells]
        return Mixture.fit(points[drawn], batch_of[drawn], batch_of.max() + 1, n_clusters, int(rng.integers(2**31)))

    def merit(n_clusters: int) -> float:
        """Multiply how well other samples of the cells agree on the clusters by how far apart those lie."""
        n_cells = min(_CELLS_PER_TRIAL, len(points) // 2)
        fits = [fit(n_clusters, n_cells) for _ in range(_N_TRIALS)]
        trials = [each.log_odds(points[judged], batch_of[judged]).argmax(axis=1) for each in fits]
        agreement = np.mean([adjusted_rand_score(*pair) for pair in combinations(trials, 2)])
        silhouettes = [
            silhouette_score(distances, each, metric="precomputed") if np.ptp(each) else 0 for each in trials
        ]
        # Where a tissue is a continuum, all numbers do alike, and the choice would be chance.
        prior = np.exp(-np.square(np.log(n_clusters / _USUAL) / _LOG_SPREAD) / 2)
        return float(agreement * np.mean(silhouettes) * prior)

    if n_niches is None:
        judged = rng.permutation(len(points))[:_N_JUDGED]
        distances = euclidean_distances(points[judged])
        n_niches = max(range(_FEWEST, min(_MOST, len(points) // _CELLS_PER_NICHE) + 1), key=merit, default=1)
    clusters = pd.Series(fit(n_niches, _MAX_CELLS).log_odds(points, batch_of).argmax(axis=1))
    return clusters.value_counts().index.get_indexer(clusters)
