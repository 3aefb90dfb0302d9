"""Fitting the candidate linear models of every branch, and mixing them into one."""

from dataclasses import dataclass

import numpy as np

from scbinn._base.messages import logger
from scbinn._batching import LoadedData
from scbinn._dataset import Preprocessor, damped_sd
from scbinn._tasks import ClassWeight, task_of

from .._architecture import Architecture
from .._inner_folds import InnerFolds
from ._candidates import Candidate, Coefficients, Effects, Search
from ._least_squares import LeastSquares
from ._stacking import Stacker


@dataclass(frozen=True)
class LinearFit:
    """The mixed linear model before calibration, by branch, and its (scored cases x scores) out of fold."""

    coefficients: dict[str, Coefficients]
    effects: dict[str, Effects]
    scores: np.ndarray


def fit_linear_paths(
    loaded: LoadedData,
    architecture: Architecture,
    preprocessor: Preprocessor,
    folds: InnerFolds,
    selected: np.ndarray,
    class_weight: ClassWeight,
    rng: np.random.Generator,
) -> LinearFit:
    """Fit on the training cases. `selected` is (features x fits): those that each fit may use."""
    dataset = loaded.dataset
    confounders = preprocessor.design(dataset) if preprocessor.is_adjusted else None
    problem = LeastSquares.of(task_of(dataset), dataset.targets, folds, class_weight, confounders)
    stacker = Stacker(problem, rng)
    candidates: list[Candidate] = []
    effects = {}
    # For each branch: its candidates' places, and its share of their features and of their bias.
    parts = {}
    for names in _alike_branches(loaded, architecture):
        wired = np.stack([architecture.branches[name].hierarchy.is_wired() for name in names])
        prior_sd = (damped_sd(preprocessor.scalers) * wired.any(axis=0))[:, None] * selected
        n_variants = architecture.n_variants(names[0], loaded.batches.n_types)
        search = Search(loaded, names[0], dataset.zscores(preprocessor), problem, stacker, prior_sd, n_variants)
        found, found_effects = search.of_samples() if dataset.pooled else search.of_cells()
        places = range(len(candidates), len(candidates) + len(found))
        candidates += found
        for name, feature_shares in zip(names, wired / np.maximum(wired.sum(axis=0), 1), strict=True):
            parts[name] = places, feature_shares, 1 / len(names)
            effects[name] = found_effects

    scores = np.stack([candidate.scores for candidate in candidates])
    mixture = stacker.stack(scores, np.array([candidate.handicap for candidate in candidates]))
    logger.debug("Linear candidates: %s", dict(zip((c.name for c in candidates), mixture.weights, strict=True)))
    coefficients = {}
    for name, (places, feature_shares, bias_share) in parts.items():
        weights = sum(mixture.weights[place] * candidates[place].coefficients.weights for place in places)
        bias = sum(mixture.weights[place] * candidates[place].coefficients.bias for place in places)
        coefficients[name] = Coefficients(feature_shares[:, None, None] * weights, np.multiply(bias_share, bias))
    return LinearFit(coefficients, effects, mixture.scores)


def _alike_branches(loaded: LoadedData, architecture: Architecture) -> list[list[str]]:
    """Group the branches with a linear path that read the same cells in the same way. They share one linear model."""
    groups: dict[tuple[bytes, int], list[str]] = {}
    for name in architecture.linear_branches:
        cells = loaded.coverage.scopes[name].cells
        groups.setdefault((cells.tobytes(), architecture.n_variants(name, loaded.batches.n_types)), []).append(name)
    return list(groups.values())
