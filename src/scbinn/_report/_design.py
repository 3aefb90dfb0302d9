"""What a setup allows to be asked of the data."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from scbinn._anndata.access import Data
from scbinn._anndata.labels import plain
from scbinn._base.messages import Refusal, quietly
from scbinn._checks import checked_setup, determines, doubt_about_rows, replicate_unit, with_donors_together
from scbinn._data import Dataset, Setup, count_units
from scbinn._estimators import Encoders, read_architecture, read_training_data
from scbinn._experiment import Comparison, LinearModel, read_variables
from scbinn._predictor import Architecture, ModelOptions
from scbinn._ranking import Question
from scbinn._tasks import Task, task_of

from ._log import kept_warnings

_N_FOLDS = 5
_MAX_PANEL = 1000


@dataclass(frozen=True, eq=False)
class Design:
    """The data as the analysis will take them.

    Attributes
    ----------
    question, comparisons
        What is asked, with `independent_rows` and `by` as the data call for, and what that compares.
    obstacle
        Why nothing can be tested, if so.
    knows_donors_by_name
        Whether the setup finds the `group_key` by itself.
    warnings
        The setup's, such as of confounders.
    """

    dataset: Dataset
    architecture: Architecture
    question: Question
    comparisons: list[Comparison]
    obstacle: str | None
    knows_donors_by_name: bool
    warnings: list[str]

    @classmethod
    def read(cls, data: Data, encoders: Encoders, options: ModelOptions, question: Question) -> Self:
        """Check the setup again, as the data may have changed since, and refuse wrong arguments."""
        warnings: list[str] = []
        with kept_warnings(warnings):
            checked_setup(data, question.setup_for(Setup.read(data))).write(data)
            setup = Setup.read(data)
            architecture = read_architecture(data, setup, encoders, options)
            dataset = read_training_data(data, setup, architecture, question.columns(data, setup))

        obstacle = None
        # Pooled cells are never patients, nor are those of a tissue.
        independent_rows = question.independent_rows and not (dataset.pooled or dataset.is_tissue)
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
        question = replace(question, independent_rows=independent_rows, by=_by(data, dataset, question))
        with quietly():
            _, comparisons = question.comparisons(data, dataset, architecture.coverage(dataset).is_read)
        return cls(dataset, architecture, question, comparisons, obstacle, _finds_groups(data, setup), warnings)

    @property
    def independent_rows(self) -> bool:
        """Whether each row is taken as a patient."""
        return self.question.independent_rows

    @property
    def has_label(self) -> bool:
        """Whether there is something to predict. A formula takes the label's place."""
        return self.setup.labels_key is not None

    @property
    def is_panel(self) -> bool:
        """Whether there are so few features that a pathway may not stand out from them."""
        return self.architecture.n_features <= _MAX_PANEL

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
        return count_units(np.where(targets.counted, 0, -1), targets.groups)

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
    def model(self) -> LinearModel | None:
        """That of the first comparison, if it can be made."""
        first = self.comparisons[0]
        return next(iter(first.models(first.tests).values()), None)


def _by(data: Data, dataset: Dataset, question: Question) -> str | None:
    """Return the cell types' column, unless what is compared is constant within each type."""
    key = dataset.setup.cell_type_key
    if key is None:
        return None
    if question.design is not None:
        return None if key in read_variables(data, question.design) else key
    labels = pd.Series(dataset.targets.values[dataset.case_of])
    cell_types = plain(dataset.annotations[key]).reset_index(drop=True)
    return None if determines(cell_types, labels) and dataset.setup.time_key is None else key


def _finds_groups(data: Data, setup: Setup) -> bool:
    if setup.group_key and setup.check_donors:
        with quietly(), suppress(Refusal):
            return with_donors_together(data, replace(setup, group_key=None)).group_key == setup.group_key
    return False
