"""A file per task, with its loss, link, metrics and strata."""

from scbinn._anndata.labels import Label
from scbinn._data import Dataset

from ._classification import FEW_CELLS, Classification, CrossEntropy
from ._contrast import Contrast, Reference
from ._ordinal import Ordinal
from ._rates import call_rates
from ._regression import Regression
from ._survival import Survival
from ._task import ClassWeight, Objective, OutputScale, Task

_TASKS: list[type[Task]] = [Classification, Ordinal, Regression, Survival]


def make_task(name: str, labels_key: str, classes: list[Label]) -> Task:
    """Return a task by its name."""
    [task_type] = [task_type for task_type in _TASKS if task_type.name == name]
    return task_type(labels_key, classes)


def task_of(dataset: Dataset) -> Task:
    """Return the task that a dataset's labels call for."""
    return make_task(dataset.targets.task, dataset.setup.label, dataset.targets.classes)
