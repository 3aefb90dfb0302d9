"""What every learner is given, and what it gives back."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple, Self

import numpy as np

from scbinn._data import Dataset, Preprocessor, Splits, View
from scbinn._predictor import Terms
from scbinn._tasks import ClassWeight, Objective, Task, task_of

from ._confounders import ConfounderRegression
from ._held_out_loss import HeldOutLoss
from ._objectives import with_offsets


class Fitted(NamedTuple):
    """What was learned from all training cases, and held-out (cases x outputs) for each view of the splits.

    The outputs of a view depend on no label outside it. They are NaN where a learner has none.
    """

    terms: Terms
    views: list[np.ndarray]


@dataclass(frozen=True, eq=False)
class Problem:
    """The labels to learn, and the splits to learn them on.

    Attributes
    ----------
    regression
        That on the batches and covariates, if there are any. Learners fit what it leaves.
    fixed_offsets
        Without one, any (cases x outputs) that they add to.
    """

    dataset: Dataset
    splits: Splits
    class_weight: ClassWeight
    seed: int
    regression: ConfounderRegression | None = None
    fixed_offsets: np.ndarray | None = None
    _offsets: dict[bytes, np.ndarray] = field(default_factory=dict, init=False)

    def adjusted_by(self, preprocessor: Preprocessor) -> Self:
        """Take up the batches and covariates that a preprocessor took out of the values."""
        regression = ConfounderRegression.of(self.dataset, preprocessor, self.splits.training, self.class_weight)
        return replace(self, regression=regression)

    @property
    def task(self) -> Task:
        """What follows from the kind of label."""
        return task_of(self.dataset)

    def offsets(self, training: np.ndarray) -> np.ndarray | None:
        """Return what is known of all cases' outputs without the features, given the labels of some."""
        if self.regression is None:
            return self.fixed_offsets
        key = training.tobytes()
        if key not in self._offsets:
            self._offsets[key] = self.regression.knowing(training).fit().offsets
        return self._offsets[key]

    def objective(self, rows: np.ndarray, training: np.ndarray, logit_penalty: float = 0) -> Objective:
        """Return the loss on some rows of what is added to the offsets, as the `training` cases define both."""
        objective = self.task.objective(self.dataset.targets, rows, training, self.class_weight, logit_penalty)
        return with_offsets(objective, self.offsets(training))

    def loss(self, view: View, among: np.ndarray) -> HeldOutLoss:
        """Return the loss on the marked ones of a view's cases."""
        cases = view.cases[among]
        rows = np.bincount(cases, minlength=self.dataset.n_cases) > 0
        return HeldOutLoss(
            self.objective(rows, view.training), cases, self.splits.unit_of[cases], len(self.task.columns)
        )

    @cached_property
    def losses(self) -> list[HeldOutLoss]:
        """For each view, the loss on the cases whose labels it knows."""
        return [self.loss(view, view.is_seen) for view in self.splits.views]


def draw_splits(
    dataset: Dataset, training: np.ndarray, n_folds: int, rng: np.random.Generator, *, nested: bool
) -> Splits:
    """Split some training cases as their task needs."""
    task = task_of(dataset)
    is_learnable = partial(task.is_learnable, dataset.targets)
    return Splits.draw(
        dataset, training, task.strata(dataset.targets, training), is_learnable, n_folds, rng, nested=nested
    )
