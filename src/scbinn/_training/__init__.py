"""Splits, batches and the training loop. Arrays and tensors only."""

from ._batch import MIN_SHELF_BYTES, Batch, Batches, Part
from ._cohort import Cohort, Outcome, Scope, Task
from ._design import Branch, Design
from ._fit import Fitted, fit, split_and_fit
from ._memory import Footprint, available_bytes, too_large
from ._network import Network
from ._options import FitOptions
from ._problem import Problem
from ._reference import ClassMeans, class_means, sides
from ._regions import plan_regions
from ._seed import seeded
from ._shelf import Shelf
from ._split import validation_split

__all__ = [
    "MIN_SHELF_BYTES",
    "Batch",
    "Batches",
    "Branch",
    "ClassMeans",
    "Cohort",
    "Design",
    "FitOptions",
    "Fitted",
    "Footprint",
    "Network",
    "Outcome",
    "Part",
    "Problem",
    "Scope",
    "Shelf",
    "Task",
    "available_bytes",
    "class_means",
    "fit",
    "plan_regions",
    "seeded",
    "sides",
    "split_and_fit",
    "too_large",
    "validation_split",
]
