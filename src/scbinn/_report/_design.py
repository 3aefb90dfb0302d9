"""What a setup allows to be asked of the data."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from scbinn._anndata.access import Data
from scbinn._anndata.labels import Label, plain
from scbinn._attribution import Contrast
from scbinn._base.messages import Refusal, quietly
from scbinn._checks import checked_setup, determines, doubt_about_rows, replicate_unit, with_donors_together
from scbinn._data import Dataset, Setup, count_units
from scbinn._estimators import Encoders, read_architecture, read_training_data
from scbinn._predictor import Architecture, ModelOptions
from scbinn._ranking._replicates import Replicates
from scbinn._tasks import Task, task_of

from ._log import kept_warnings

_CONTROL = re.compile(
    r"controls?|ctr?l|healthy|hc|normal|wt|wild.?type|vehicle|dmso|mock|sham|un(treated|stim\w*)", re.I
)

_N_FOLDS = 5


@dataclass(frozen=True, eq=False)
class Design:
    """The data as the analysis will take them.

    Attributes
    ----------
    targets
        The classes to compare with the others, as places among the task's `contrast_classes`.
    obstacle
        Why nothing can be tested, if so.
    knows_donors_by_name
        Whether the setup finds the `group_key` by itself.
    warnings
        The setup's, such as of confounders.
    """

    dataset: Dataset
    architecture: Architecture
    targets: list[int]
    independent_rows: bool
    obstacle: str | None
    knows_donors_by_name: bool
    warnings: list[str]

    @classmethod
    def read(
        cls, data: Data, encoders: Encoders, options: ModelOptions, target: Label | None, *, independent_rows: bool
    ) -> Self:
        """Check the setup again, as the data may have changed since, and refuse wrong arguments."""
        warnings: list[str] = []
        with kept_warnings(warnings):
            checked_setup(data, Setup.read(data)).write(data)
            setup = Setup.read(data)
            architecture = read_architecture(data, setup, encoders, options)
            dataset = read_training_data(data, setup, architecture, filter(None, [setup.cell_type_key]))
        task = task_of(dataset)
        if target is None and task.default_target is None:
            targets = list(range(len(task.classes)))
        elif target is None and _controls(task) == [1]:
            targets = [0]
        else:
            targets = [Contrast.of(task, target).target]

        obstacle = None
        # Pooled cells are never patients, nor are those of a tissue.
        independent_rows = independent_rows and not (dataset.pooled or dataset.is_tissue)
        if independent_rows or dataset.pooled or dataset.targets.groups is not None:
            with quietly():
                replicate_unit(data, dataset, independent_rows)
        elif doubt := doubt_about_rows(data, dataset, architecture.in_pathway):
            obstacle = (
                f"The setup does not say which rows belong to one donor, and they may not be independent: {doubt}. "
                "Counted as replicates, cells of one donor make even a meaningless label significant. Pass group_key= "
                "to the setup or, if each row is its own patient, independent_rows=True to the report."
            )
        else:
            independent_rows = True
        return cls(dataset, architecture, targets, independent_rows, obstacle, _finds_groups(data, setup), warnings)

    @property
    def setup(self) -> Setup:
        """What the data mean."""
        return self.dataset.setup

    @property
    def task(self) -> Task:
        """What follows from the kind of label."""
        return task_of(self.dataset)

    @property
    def unit_key(self) -> str | None:
        """The column whose values are held out whole."""
        return self.setup.group_key or self.setup.sample_key

    @property
    def n_units(self) -> int:
        """The number of labelled groups, samples or patients."""
        targets = self.dataset.targets
        return count_units(self.task.strata(targets, targets.known), targets.groups)

    @property
    def n_folds(self) -> int:
        """Five, or as many as can each hold every class."""
        n_folds = min(_N_FOLDS, self.n_units)
        if self.task.classes:
            n_folds = min(n_folds, self.class_sizes["units"].min())
        return max(2, int(n_folds))

    @property
    def class_sizes(self) -> pd.DataFrame:
        """By class, the number of `cases`, and of `units` that have any."""
        targets = self.dataset.targets
        units = np.arange(self.dataset.n_cases) if targets.groups is None else targets.groups
        sizes = pd.Series(units).groupby(targets.values).agg(cases="size", units="nunique")
        return sizes.set_axis(self.task.classes)

    @property
    def replicates(self) -> Replicates:
        """Those that pathways are tested over."""
        replicates = Replicates.of(self.dataset, self.targets[0], independent_rows=self.independent_rows)
        return replicates.within(self.architecture.coverage(self.dataset).is_read)

    @property
    def by(self) -> str | None:
        """The cell types' column, unless the label is constant within each type."""
        key = self.setup.cell_type_key
        if key is None:
            return None
        labels = pd.Series(self.dataset.targets.values[self.dataset.case_of])
        cell_types = plain(self.dataset.annotations[key]).reset_index(drop=True)
        return None if determines(cell_types, labels) and self.setup.time_key is None else key


def _finds_groups(data: Data, setup: Setup) -> bool:
    if setup.group_key and setup.check_donors:
        with quietly(), suppress(Refusal):
            return with_donors_together(data, replace(setup, group_key=None)).group_key == setup.group_key
    return False


def _controls(task: Task) -> list[int]:
    """Return the places of those of two classes that are named like controls. "Up" is expected in the other."""
    if len(task.classes) != 2:
        return []
    return [place for place, label in enumerate(task.classes) if _CONTROL.fullmatch(str(label))]
