"""The one plan by which a learner is tuned, calibrated and scored within its training cases."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np

from ._dataset import Dataset
from ._folds import assign_folds, count_units
from ._tissue import MIN_TESTED

_N_PARTS = 3  # of each of two folds
_MAX_UNITS = 100
# More cases would take memory, and change no choice.
_MAX_SCORED = 20_000
_MAX_INNER = 4000


class View(NamedTuple):
    """Held-out outputs, as they look to someone who knows only the labels of some `training` cases.

    Attributes
    ----------
    fit
        The place of the fit on all of those.
    cases, fits
        The cases that have outputs, and for each the fit that gives them. That fit saw no other labels, nor the case's.
    """

    training: np.ndarray
    fit: int
    cases: np.ndarray
    fits: np.ndarray

    @property
    def is_seen(self) -> np.ndarray:
        """Whether the label of each of the `cases` may be used."""
        return self.training[self.cases]


@dataclass(frozen=True, eq=False)
class Splits:
    """Stratified folds of whole replicates, and the fits that leave them out.

    Attributes
    ----------
    fold_of
        Each case's fold, or -1.
    unit_of
        Each labelled case's replicate. Many are merged into fewer, and too few are cut up.
    fits
        The cases that each fit trains on. The last has all.
    views
        The first knows all labels, and the model is made from it. If the splits are nested, one follows for each fold,
        and knows none of that fold's.
    is_independent
        Whether the folds keep replicates whole. If that would leave nothing to learn, they only serve to tune.
    is_compact
        Whether the folds are of groups or blocks, and not of single cases.
    """

    fold_of: np.ndarray
    unit_of: np.ndarray
    fits: list[np.ndarray]
    views: list[View]
    is_independent: bool = False
    is_compact: bool = False

    @classmethod
    def none(cls, training: np.ndarray) -> Self:
        """Plan a single fit, for a learner that has nothing to choose."""
        nowhere = np.full(len(training), -1)
        return cls(nowhere, nowhere, [training], [])

    @classmethod
    def draw(
        cls,
        dataset: Dataset,
        training: np.ndarray,
        strata: np.ndarray,
        is_learnable: Callable[[np.ndarray], bool],
        n_folds: int,
        rng: np.random.Generator,
        *,
        nested: bool,
    ) -> Self:
        """Split some training cases. `strata` is as for `assign_folds`, and `is_learnable` judges a set of cases."""
        split = partial(_split, order=dataset.case_order)
        groups = dataset.targets.groups
        blocks = dataset.targets.blocks
        ladder = [groups, blocks, None]
        commonest = np.bincount(strata[strata >= 0]).argmax()
        for held_out_whole in ladder:
            # A fold of one class can only be scored against other folds, which is biased either way.
            n_mixed = count_units(np.where(strata == commonest, -1, strata), held_out_whole) or n_folds
            fold_of = split(strata, held_out_whole, min(n_folds, max(n_mixed, MIN_TESTED)), rng)
            can_learn = all(is_learnable(training & (fold_of != fold)) for fold in range(fold_of.max() + 1))
            if can_learn:
                break
        is_independent = can_learn and held_out_whole is groups
        has_replicates = count_units(strata, held_out_whole) >= MIN_TESTED
        unit_of = split(strata, held_out_whole if has_replicates else blocks, _MAX_UNITS, rng)
        scored = rng.permutation(dataset.case_order[strata[dataset.case_order] >= 0])[:_MAX_SCORED]
        fold_of = np.where(training, fold_of, -1)

        part_of = fold_of
        if nested and fold_of.max() == 1:
            # Without both folds nothing would be left. A generator of its own keeps the model as it is without nesting.
            of_parts = rng.spawn(1)[0]
            first, second = (
                split(np.where(fold_of == fold, strata, -1), blocks, _N_PARTS, of_parts) for fold in (0, 1)
            )
            part_of = np.where(fold_of == 0, first, _N_PARTS + second)
        fits, views = _plan(training, scored, fold_of, part_of if nested else None)
        return cls(fold_of, unit_of, fits, views, is_independent, held_out_whole is not None)

    @property
    def training(self) -> np.ndarray:
        """All training cases."""
        return self.fits[-1]

    @property
    def scored(self) -> np.ndarray:
        """The cases that get out-of-fold outputs: all that have a label, or an even sample of them."""
        return self.views[0].cases

    def of_all_cases(self, of_scored: np.ndarray) -> np.ndarray:
        """Give (scored cases x columns) a row for every case, with NaN for the others."""
        of_all = np.full((len(self.training), of_scored.shape[1]), np.nan)
        of_all[self.scored] = of_scored
        return of_all

    def out_of_fold(self, by_view: list[np.ndarray]) -> np.ndarray:
        """Take each scored case's outputs from the view that knows nothing of its fold's labels."""
        of_all = np.full((len(self.training), by_view[0].shape[1]), np.nan)
        for view, outputs in zip(self.views[1:], by_view[1:], strict=True):
            of_all[view.cases[~view.is_seen]] = outputs[~view.is_seen]
        return of_all[self.scored]


def _split(
    strata: np.ndarray, groups: np.ndarray | None, n_most: int, rng: np.random.Generator, *, order: np.ndarray
) -> np.ndarray:
    """Assign folds. Only the groups with labels are numbered, so that the others do not change what is drawn."""
    if groups is not None:
        with_labels = np.unique(groups[strata >= 0])
        groups = np.where(np.isin(groups, with_labels), with_labels.searchsorted(groups), len(with_labels))
    return assign_folds(strata, groups, order, min(n_most, count_units(strata, groups)), rng)


def _plan(
    training: np.ndarray, scored: np.ndarray, fold_of: np.ndarray, part_of: np.ndarray | None
) -> tuple[list[np.ndarray], list[View]]:
    """List the fits and the views. Within a fold's view, each other case is left out with its part.

    Where the parts are the folds, the fit without two of them serves both their views.
    """
    places: dict[bytes, int] = {}

    def fit_on(cases: np.ndarray) -> int:
        return places.setdefault(cases.tobytes(), len(places))

    without_fold = [training & (fold_of != fold) for fold in range(fold_of.max() + 1)]
    of_folds = np.array([fit_on(rest) for rest in without_fold])
    views = []
    for fold, rest in enumerate([] if part_of is None else without_fold):
        assert part_of is not None
        own = scored[fold_of[scored] == fold]
        others = scored[fold_of[scored] != fold][:_MAX_INNER]
        parts, part_places = np.unique(part_of[others], return_inverse=True)
        of_parts = np.array([fit_on(rest & (part_of != part)) for part in parts], dtype=int)
        fits = np.append(of_parts[part_places], np.full(len(own), of_folds[fold]))
        views.append(View(rest, of_folds[fold], np.append(others, own), fits))
    whole = View(training, fit_on(training), scored, of_folds[fold_of[scored]])
    return [np.frombuffer(cases, dtype=bool).copy() for cases in places], [whole, *views]
