"""What the user asks, and the comparisons that answer it."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scbinn._anndata.access import Data, obs_column
from scbinn._anndata.labels import Label
from scbinn._base.messages import Refusal, examples, logger
from scbinn._data import Dataset, Setup
from scbinn._experiment import (
    OTHER_CLASSES,
    Comparison,
    Design,
    FormulaContrast,
    Samples,
    Words,
    formula_comparison,
    read_variables,
)
from scbinn._tasks import Contrast, Reference, Task, task_of

_FIRST = np.ones((1, 1))


@dataclass(frozen=True)
class Question:
    """The arguments that `tl.rank_pathways`, `tl.rank_genes` and `tl.report` share."""

    target: Label | None = None
    reference: Reference = None
    design: str | None = None
    contrast: FormulaContrast = None
    by: str | None = None
    independent_rows: bool = False
    keep_odd: bool = False

    def __post_init__(self) -> None:
        if self.design is None and self.contrast is not None:
            raise TypeError("contrast= names a part of a formula. Give that as design=, such as '~ genotype * drug'.")
        if self.design is not None and (self.target is not None or self.reference is not None):
            raise TypeError(
                "target= and reference= are classes of the setup's label. With design=, name a column in contrast=, "
                """and set a baseline as in "~ C(drug, contr.treatment('DMSO'))"."""
            )

    def setup_for(self, setup: Setup) -> Setup:
        """Drop the label for a formula, which takes its place."""
        if self.design is not None:
            return setup.without_label()
        if setup.labels_key is None:
            raise ValueError(
                "There is nothing to compare. Pass design='~ column', or set the data up with labels_key=."
            )
        return setup

    def contrasts(self, task: Task) -> list[Contrast]:
        """Return the label's classes to compare."""
        contrasts = Contrast.all_of(task, self.target, self.reference)
        if contrasts[0].target in contrasts[0].reference:
            raise ValueError(f"target={self.target!r} is also the reference. Compare it with another class.")
        return contrasts

    def columns(self, data: Data, setup: Setup) -> list[str]:
        """List the columns that put cells into kinds."""
        if self.by is not None:
            obs_column(data, self.by, "by")  # Refuses a wrong key under the argument's own name.
        return [key for key in (self.by, setup.cell_type_key) if key]

    def comparisons(self, data: Data, dataset: Dataset, cells: np.ndarray) -> tuple[Samples, list[Comparison]]:
        """Sum the marked cells into samples, and ask those."""
        if self.design is None:
            return self._of_label(dataset, cells & dataset.targets.known[dataset.case_of])
        variables = read_variables(data, self.design)
        is_complete = variables.notna().all(axis=1).to_numpy()
        lacking = variables.columns[variables[cells].isna().any()]
        if not (cells & is_complete).any():
            raise Refusal(f"No row has a value for all of {examples(lacking)}.")
        if len(lacking):
            logger.info(f"{np.sum(cells & ~is_complete):,} rows lack {examples(lacking)}, and are left out.")
        samples = Samples.of(dataset, cells & is_complete, variables, independent_rows=self.independent_rows)
        return samples, [formula_comparison(dataset, samples, variables, self.design, self.contrast)]

    def _of_label(self, dataset: Dataset, cells: np.ndarray) -> tuple[Samples, list[Comparison]]:
        task = task_of(dataset)
        contrasts = self.contrasts(task)
        trend = task.trend(dataset.targets)
        is_at_end = contrasts[0].target in (0, len(task.contrast_classes) - 1)
        if task.classes and (self.reference is not None or not is_at_end):
            trend = None
        labels = (dataset.targets.values if trend is None else trend)[dataset.case_of]
        variables = pd.DataFrame({"label": labels}, dtype=object if task.classes else float)
        samples = Samples.of(dataset, cells, variables, independent_rows=self.independent_rows)
        nuisance = samples.nuisance(dataset)
        if trend is not None:
            return samples, [_slope(task, samples.means(labels), nuisance, contrasts[0])]
        classes = samples.means(labels).round().astype(int)
        return samples, [_of_classes(task, classes, nuisance, contrast) for contrast in contrasts]


def _slope(task: Task, trend: np.ndarray, nuisance: Design, contrast: Contrast) -> Comparison:
    target = task.class_name(contrast.target)
    reference = task.class_name(0 if contrast.target else len(task.contrast_classes) - 1)
    phrase = f"per step from {reference} to {target}" if task.classes else f"per SD towards {target}"
    design = nuisance.after(trend if contrast.target else -trend)
    return Comparison(np.arange(len(trend)), design, _FIRST, _FIRST, Words(target, reference, phrase), is_slope=True)


def _of_classes(task: Task, classes: np.ndarray, nuisance: Design, contrast: Contrast) -> Comparison:
    """Compare the target with the mean of the reference's means. Other classes have no part."""
    samples = np.flatnonzero(np.isin(classes, [contrast.target, *contrast.reference]))
    references = (classes[samples, None] == contrast.reference).astype(float)
    columns = np.column_stack([classes[samples] == contrast.target, references[:, 1:] - references[:, :1]])
    target = task.class_name(contrast.target)
    reference = " and ".join(map(task.class_name, contrast.reference))
    if 1 < len(contrast.reference) == len(task.classes) - 1:
        reference = OTHER_CLASSES
    words = Words(target, reference, f"{target} against {reference}")
    return Comparison(samples, nuisance.among(samples).after(columns), _FIRST, _FIRST, words)
