"""What is known of each case, and reading it from `obs`."""

from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from mudata import MuData

from scbinn._anndata.access import Data, complete_column, has_column
from scbinn._anndata.cases import case_column, read_cases
from scbinn._anndata.labels import (
    Label,
    encode,
    find_classes,
    is_continuous,
    numbers,
    ordered_classes,
    plain,
    read_ids,
    read_labels,
    steadied,
)
from scbinn._base.messages import examples

from ._setup import Setup

TaskName = Literal["classification", "ordinal", "regression", "survival"]


@dataclass(frozen=True)
class Targets:
    """The labels, with an entry per case.

    Attributes
    ----------
    task
        The name of the task that they call for.
    classes
        The classes in sorted order, or in their own if they have one. Empty unless the labels are classes.
    values
        The class's place in `classes`, the value, or 1 for an event and 0 for censoring. NaN where there is no label.
    times
        For survival, when that happened.
    groups
        Places in `group_names`. Cases of one group are never split. `None` if each case is on its own.
    scale
        The centre and spread of values, where they are not to be learned from the training cases.
    split_by
        What the groups are, in words.
    blocks
        In a tissue with only two or three groups, compact parts of those.
    follows_shares
        Whether the classes' shares are those of the cells in a sample, and so should show in predictions. Those of
        donors or patients are set by the study's design.
    """

    task: TaskName
    classes: list[Label]
    values: np.ndarray
    times: np.ndarray | None = None
    groups: np.ndarray | None = None
    group_names: list[str] | None = None
    scale: tuple[float, float] | None = None
    split_by: str = "rows"
    blocks: np.ndarray | None = None
    follows_shares: bool = False

    @classmethod
    def unknown(cls, n_cases: int) -> Self:
        """Stand in for the labels of data that has none, or is only predicted on."""
        return cls("regression", [], np.full(n_cases, np.nan))

    @property
    def known(self) -> np.ndarray:
        """Whether each case has a label."""
        return ~np.isnan(self.values)

    @property
    def counted(self) -> np.ndarray:
        """Whether each case counts among the replicates: those with a label or, if none has one, all."""
        return self.known | ~self.known.any()

    def masked(self, kept: np.ndarray) -> Self:
        """Hide the labels of all cases but those that are `kept`."""
        return replace(self, values=np.where(kept, self.values, np.nan))

    def n_independent(self, rows: np.ndarray) -> int:
        """Count the labels among some rows that were given one by one. A group that has one label counts once."""
        rows = rows & self.known
        if self.groups is None:
            return int(rows.sum())
        by_group = pd.DataFrame(self.columns(rows)).groupby(self.groups[rows])
        is_uniform = by_group.nunique().max(axis=1) == 1
        return int(by_group.size().where(~is_uniform, 1).sum())

    def without_empty_classes(self) -> Self:
        """Drop the classes that no case has."""
        if not self.classes:
            return self
        present, codes = np.unique(self.values[self.known], return_inverse=True)
        values = self.values.copy()
        values[self.known] = codes
        return replace(self, classes=[self.classes[int(code)] for code in present], values=values)

    def columns(self, rows: np.ndarray) -> dict[str, np.ndarray | pd.Index]:
        """Return some labelled cases' `label` as the user gave it, and their `time` if there is one."""
        if self.classes:
            return {"label": pd.Index(self.classes)[self.values[rows].astype(int)]}
        if self.times is None:
            return {"label": self.values[rows]}
        return {"label": self.values[rows], "time": self.times[rows]}


def read_targets(data: Data, setup: Setup) -> Targets:
    """Read the labels, and tell the task from them. Refuse what could not be trained on."""
    if setup.labels_key is None:
        return replace(Targets.unknown(len(read_cases(data, setup.sample_key)[1])), **_read_groups(data, setup))
    labels = read_labels(case_column(data, setup.sample_key, setup.labels_key, "labels_key"))
    grouping = _read_groups(data, setup)
    groups = grouping.get("groups")
    if setup.time_key is not None:
        times = _by_group(case_column(data, setup.sample_key, setup.time_key, "time_key"), groups)
        targets = _as_events(labels, times)
    elif setup.task == "ordinal":
        targets = replace(_as_classes(labels, ordered_classes(labels)), task="ordinal")
    elif _holds_values(labels, setup, data):
        targets = _as_values(_by_group(labels, groups))
    else:
        targets = _as_classes(labels, find_classes(labels))
    check_learnable(targets, setup)
    return replace(targets, **grouping)


def check_learnable(targets: Targets, setup: Setup) -> None:
    """Refuse labels that are all alike."""
    values = targets.values[targets.known]
    if targets.times is None:
        if len(np.unique(values)) < 2:
            raise ValueError(
                f"labels_key={setup.labels_key!r} does not vary among the {setup.noun} that are read: it has "
                f"{examples(targets.classes or np.unique(values))}. Choose another column, or keep cells that differ."
            )
    elif not values.any() or len(np.unique(targets.times[targets.known])) < 2:
        raise ValueError(f"Survival needs an event in {setup.labels_key!r}, and different times in {setup.time_key!r}.")


def read_known_labels(data: Data, setup: Setup, classes: list[Label]) -> Targets | None:
    """Read whatever new data has of a model's classes or, without those, of its values. It need not have any."""
    if setup.time_key is not None or not has_column(data, setup.label):
        return None
    labels = case_column(data, setup.sample_key, setup.label, "labels_key")
    return _as_classes(labels, classes) if classes else _as_values(labels)


def read_query_targets(data: Data, setup: Setup, task: TaskName, classes: list[Label]) -> Targets:
    """Read another cohort's labels as those of a fitted model, or refuse classes that it does not know."""
    if not classes:
        return read_targets(data, setup if setup.time_key else replace(setup, task="regression"))
    labels = read_labels(case_column(data, setup.sample_key, setup.label, "labels_key"))
    targets = _as_classes(labels, classes)
    unknown = plain(labels)[~targets.known].dropna().unique()
    if len(unknown):
        raise ValueError(
            f"labels_key={setup.labels_key!r} has {examples(unknown)}, and the model knows only "
            f"{examples(classes, 30)}. Rename those labels, or set them to NaN."
        )
    if len(targets.without_empty_classes().classes) < 2:
        raise ValueError(
            f"Fine-tuning needs rows of two classes or more in {setup.labels_key!r}. Label some of another."
        )
    return replace(targets, task=task, **_read_groups(data, setup))


def _holds_values(labels: pd.Series, setup: Setup, data: Data) -> bool:
    if setup.task is not None:
        return setup.task == "regression"
    return is_continuous(labels, may_have_been_floats=isinstance(data, MuData))


def _read_groups(data: Data, setup: Setup) -> dict[str, Any]:
    if setup.group_key is None:
        return {"split_by": setup.sample_key or "rows"}
    complete_column(data, setup.group_key, "group_key")
    column = case_column(data, setup.sample_key, setup.group_key, "group_key")
    groups, names = pd.factorize(read_ids(column, "group_key").map(str), sort=True)
    return {"groups": groups, "group_names": list(names), "split_by": setup.group_key}


def _by_group(values: pd.Series, groups: np.ndarray | None) -> pd.Series:
    """Noise in a donor's value would pass for a contrast among its cells."""
    return values if groups is None else steadied(values, groups)


def _as_classes(labels: pd.Series, classes: list[Label]) -> Targets:
    codes = encode(labels, classes)
    return Targets("classification", classes, np.where(codes >= 0, codes, np.nan))


def _as_values(labels: pd.Series) -> Targets:
    return Targets("regression", [], numbers(labels, "labels_key"))


def _as_events(labels: pd.Series, durations: pd.Series) -> Targets:
    codes = encode(labels, [0, 1])
    given = plain(labels)
    unknown = given[(codes < 0) & given.notna()]
    if len(unknown):
        raise ValueError(
            f"With a time_key, labels_key={labels.name!r} must be 1 or True for an event and 0 or False for censoring, "
            f"and it has {examples(unknown.unique(), 3)}. Recode it, as in obs['event'] = obs['status'].map(...)."
        )
    times = numbers(durations, "time_key")
    if (times < 0).any():
        raise ValueError(
            f"time_key={durations.name!r} is negative for {examples(durations.index[times < 0], 3)}. "
            "Set unknown times to NaN."
        )
    known = (codes >= 0) & ~np.isnan(times)
    return Targets("survival", [], np.where(known, codes, np.nan), times)
