"""Getting a dataset ready for comparing models on the same folds."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Self

import numpy as np

from scbinn._anndata.access import Data
from scbinn._base.arguments import check_count
from scbinn._base.messages import Refusal, logger
from scbinn._checks import labelled_only
from scbinn._data import Dataset, assign_folds, count_units, read_recipe
from scbinn._estimators import Estimator
from scbinn._tasks import task_of


@dataclass(frozen=True)
class Folds:
    """Repeated, stratified folds of whole groups.

    Attributes
    ----------
    assignments
        (repeats x cases), with -1 for cases that are never held out.
    seed
        That of the fits.
    leave_one_out
        Whether each fold is one group, so that all repeats have the same folds.
    """

    assignments: np.ndarray
    seed: int
    leave_one_out: bool

    @classmethod
    def draw(cls, dataset: Dataset, n_folds: int, n_repeats: int, unit: str, rng: np.random.Generator) -> Self:
        """Assign the labelled cases, or refuse if some fold would leave nothing to learn. `unit` names the groups."""
        check_count("n_folds", n_folds, 2)
        check_count("n_repeats", n_repeats)
        task = task_of(dataset)
        targets = dataset.targets
        strata = task.strata(targets, targets.known)
        n_units = count_units(strata, targets.groups)
        if n_units < n_folds:
            remedy = f"Pass n_folds={n_units}." if n_units > 1 else "Cross-validation needs at least two."
            raise Refusal(f"n_folds={n_folds} is more than the {n_units} labelled group(s) of {unit}. {remedy}")
        assignments = [assign_folds(strata, targets.groups, dataset.case_order, n_folds, rng) for _ in range(n_repeats)]
        folds = cls(np.stack(assignments), int(rng.integers(2**31)), bool(n_folds == n_units))

        if not all(task.is_learnable(targets, ~held_out) for _, _, held_out in folds):
            raise Refusal(
                f"Without one of the folds, the labels are all the same: too few groups of {unit} have the other "
                "class, or an event. That label cannot be told from the group."
            )
        n_uniform = sum(not task.is_learnable(targets, held_out) for _, _, held_out in folds)
        if targets.classes and n_uniform:
            logger.info(
                f"{n_uniform} of {n_folds * n_repeats} folds hold one class only, and have no AUROC, F1 or precision. "
                "The results' pooled() scores all folds together."
            )
        return folds

    def __iter__(self) -> Iterator[tuple[int, int, np.ndarray]]:
        """Yield each repeat and fold, and the cases that it holds out."""
        for repeat, fold in product(range(len(self.assignments)), range(self.assignments.max() + 1)):
            yield repeat, fold, self.assignments[repeat] == fold


def on_common_cases(dataset: Dataset, estimators: Iterable[Estimator]) -> Dataset:
    """Keep only the labels of the cases that every estimator can predict."""
    labelled = dataset.targets.known
    labelled_by_model = [labelled & estimator.covered(dataset) for estimator in estimators]
    common = np.logical_and.reduce(labelled_by_model)
    if not common.any():
        raise Refusal("The models read no labelled cell in common, so they cannot be compared. Run each on its own.")
    if any((rows != common).any() for rows in labelled_by_model):
        logger.info(f"All models train and are scored on the {common.sum():,} labelled rows that each of them reads.")
    if np.array_equal(common, labelled):
        return dataset
    return labelled_only(dataset, common)


def with_graph_recipe(dataset: Dataset, data: Data) -> Dataset:
    """Let each fold build the graph again, if `pp.neighbors` built it."""
    if dataset.graph is None or dataset.setup.graph_key is None:
        return dataset
    return replace(dataset, graph_recipe=read_recipe(data, dataset.setup.graph_key, dataset.graph > 0))
