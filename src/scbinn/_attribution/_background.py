"""The cells that an attribution compares with."""

from dataclasses import dataclass, replace

import numpy as np

from scbinn._base.messages import Refusal
from scbinn._batching import LoadedData
from scbinn._data import Dataset
from scbinn._estimators import BINNEstimator
from scbinn._predictor import class_means
from scbinn._tasks import Contrast

from ._contrast import cases_of_classes
from ._references import Reference, References

_POOL_SIZE = 512


@dataclass(frozen=True)
class Matching:
    """A kind of case that is compared with its like: as masks over the explained data and the background, in words."""

    in_data: np.ndarray
    in_background: np.ndarray
    description: str


@dataclass(frozen=True)
class Background:
    """Data to find references in: `n_draws` single cells for each path or, without that, the mean cell.

    The cases of the `excluded_cells` are never taken.
    """

    dataset: Dataset
    excluded_cells: np.ndarray | None
    matching: Matching | None
    n_draws: int | None
    rng: np.random.Generator


def stored_references(estimator: BINNEstimator, loaded: LoadedData, contrast: Contrast) -> References:
    """Start each branch from its mean training cell of the reference classes, which the estimator keeps."""
    is_reference = np.isin(range(len(estimator.task.contrast_classes)), contrast.reference)
    absent = estimator.preprocessor.zscores(loaded.dataset).absent
    sides = {}
    for name, by_class in estimator.class_means.items():
        means, shares = by_class.of(is_reference)
        sides[name] = [
            _as_measured(Reference(list(means[:, None]), shares, by_class.contacts_of(is_reference)), absent)
        ]
    return References(sides)


def background_references(
    estimator: BINNEstimator, loaded: LoadedData, contrast: Contrast, background: Background, source: LoadedData
) -> tuple[References, int]:
    """Start from the background's cases of the reference classes, loaded as `source`. Also counts the matching ones.

    Matching cells start from matching cases, and the others from the others. Under a graph the others move too, and
    from the same start they would be credited with being another kind of cell.
    """
    cases, _ = cases_of_classes(estimator, source, contrast.reference, source.coverage.covered)
    if background.excluded_cells is not None:
        cases[source.dataset.case_of[background.excluded_cells]] = False
    matching = background.matching
    is_matching = np.ones(loaded.dataset.n_cells, dtype=bool)
    is_alike = np.ones_like(cases)
    if matching is not None:
        is_matching = matching.in_data[loaded.dataset.case_of]
        is_alike = matching.in_background

    for name, scope in loaded.coverage.scopes.items():
        if matching and (is_matching & scope.cells).any() and not _has_cells(source, name, cases & is_alike):
            raise Refusal(
                f"The branch {name!r} has no training cell of the reference classes with {matching.description}, "
                "so there is no like to compare with. Pass match_reference=False to compare with all of them."
            )
        if not _has_cells(source, name, cases):
            raise Refusal(f"The background has no cell of the reference classes in the branch {name!r}.")

    absent = estimator.preprocessor.zscores(loaded.dataset).absent

    def reference_among(name: str, preferred: np.ndarray) -> Reference:
        used = cases & preferred if _has_cells(source, name, cases & preferred) else cases
        # A cell type that those cases lack is taken from the rest of the background.
        by_class = class_means(source, name, (~used).astype(float), 2)
        is_used = np.array([True, False])
        means, shares = by_class.of(is_used)
        pools = list(means[:, None])
        if background.n_draws is not None:
            drawn = _draw_cells(estimator, source, name, used, background.rng)
            pools = [cells if len(cells) else mean for cells, mean in zip(drawn, pools, strict=True)]
        return _as_measured(Reference(pools, shares, by_class.contacts_of(is_used)), absent)

    references = References({name: [reference_among(name, is_alike)] for name in estimator.architecture.branches})
    if background.n_draws is not None:
        references = references.drawn(loaded.dataset.order, background.n_draws, background.rng)
    if not is_matching.all():
        sides = {name: [*alike, reference_among(name, ~is_alike)] for name, alike in references.sides.items()}
        references = replace(references, sides=sides, side_of=(~is_matching).astype(int))
    return references, int((cases & is_alike).sum())


def _has_cells(source: LoadedData, branch: str, cases: np.ndarray) -> bool:
    return bool((cases[source.dataset.case_of] & source.coverage.scopes[branch].cells).any())


def _draw_cells(
    estimator: BINNEstimator, source: LoadedData, branch: str, cases: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """Draw a branch's z-scores from some cases, every case being as likely, and sort them by cell type.

    It takes all cells if they are few.
    """
    dataset = source.dataset
    is_candidate = cases[dataset.case_of] & source.coverage.scopes[branch].cells
    cells = dataset.order[is_candidate[dataset.order]]
    if len(cells) > _POOL_SIZE:
        weights = 1 / np.bincount(dataset.case_of[cells])[dataset.case_of[cells]]
        cells = rng.choice(cells, _POOL_SIZE, replace=dataset.pooled, p=weights / weights.sum())
    is_drawn = np.bincount(cells, minlength=dataset.n_cells) > 0
    row_of = is_drawn.cumsum() - 1
    zscores = estimator.preprocessor.zscores(dataset).load(is_drawn).dense(row_of[cells])
    types = source.batches.cell_types
    if types is None:
        return [zscores]
    return [zscores[types[cells] == code] for code in range(source.batches.n_types)]


def _as_measured(reference: Reference, absent: np.ndarray) -> Reference:
    """Hold features that the data lacks at their training mean all along the path, so that they get no credit."""
    return reference._replace(pools=[np.where(absent, 0, pool) for pool in reference.pools])
