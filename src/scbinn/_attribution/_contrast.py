"""What an attribution explains, and against what."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from scbinn._anndata.labels import Label, class_index
from scbinn._base.arguments import listed
from scbinn._base.messages import examples
from scbinn._batching import LoadedData
from scbinn._estimators import BINNEstimator
from scbinn._tasks import Task


@dataclass(frozen=True)
class Contrast:
    """The `target` class against the `reference` classes, both among a task's `contrast_classes`."""

    target: int
    reference: tuple[int, ...]

    @classmethod
    def of(cls, task: Task, target: Label | None = None, reference: Label | Sequence[Label] | None = None) -> Self:
        """Look up the classes that the user named. By default the task's own choice, against all others."""
        classes = task.contrast_classes
        code = task.default_target if target is None else class_index(target, classes, "target")
        if code is None:
            raise ValueError(f"Say which class to explain with target=. The classes: {examples(classes, 30)}.")
        if reference is None:
            return cls(code, tuple(other for other in range(len(classes)) if other != code))
        labels = listed(reference)
        if not labels:
            raise ValueError("reference is empty. Name at least one class, or leave it out.")
        return cls(code, tuple(sorted({class_index(label, classes, "reference") for label in labels})))


def cases_of_classes(
    estimator: BINNEstimator, loaded: LoadedData, classes: Sequence[int], rows: np.ndarray
) -> tuple[np.ndarray, str]:
    """Mark the `rows` that are labelled as one of some classes or, if none is, predicted so. Also says which."""
    labels = estimator.labelled_classes(loaded.dataset)
    if labels is not None:
        labelled = rows & np.isin(labels, classes)
        if labelled.any():
            return labelled, "labelled"
    return rows & np.isin(estimator.predicted_classes(loaded), classes), "predicted"
