"""One comparison in one group of cells, such as a cell type: its expression, and its fitted models."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from scbinn._anndata.labels import Label
from scbinn._experiment import Comparison, Expression, LinearModel, Sums


@dataclass(frozen=True, eq=False)
class Group:
    """The samples of a `comparison` that have cells of the group, with each modality's `sums` and `expressions`.

    Attributes
    ----------
    name
        That of the cells, or "" for all.
    n_cells
        By sample.
    """

    name: Label
    comparison: Comparison
    sums: list[Sums]
    expressions: list[Expression]
    n_cells: np.ndarray

    @classmethod
    def of(cls, name: Label, comparison: Comparison, sums: list[Sums], n_cells: np.ndarray) -> Self | None:
        """Take the comparison's rows of all samples' sums. `None` if they cannot show any effect."""
        sums = [modality.rows(comparison.samples) for modality in sums]
        has_cells = np.any([modality.has_values for modality in sums], axis=0)
        if has_cells.sum() < 2:
            return None
        comparison = comparison.among(has_cells)
        sums = [modality.rows(has_cells) for modality in sums]
        group = cls(name, comparison, sums, [Expression.of(each) for each in sums], n_cells[comparison.samples])
        return group if group.tested.any() and group.unweighted and comparison.models(comparison.effects) else None

    def by_gene(self) -> Self:
        """Take the logarithms that suit single genes."""
        pairs = zip(self.expressions, self.sums, strict=True)
        return replace(self, expressions=[expression.by_gene(sums) for expression, sums in pairs])

    @cached_property
    def tested(self) -> np.ndarray:
        """Whether there is enough of each feature."""
        return np.concatenate([expression.is_tested for expression in self.expressions])

    @property
    def modalities(self) -> np.ndarray:
        """Each tested feature's."""
        return np.repeat(np.arange(len(self.sums)), [expression.is_tested.sum() for expression in self.expressions])

    @property
    def logs(self) -> np.ndarray:
        """(samples x tested features)."""
        return np.hstack([expression.tested_logs for expression in self.expressions])

    @property
    def widest(self) -> Expression:
        """The modality with the most tested features, which tells how precise each sample is."""
        return max(self.expressions, key=lambda expression: expression.is_tested.sum())

    @cached_property
    def unweighted(self) -> list[LinearModel]:
        """The `tests`, before the errors' covariance is estimated."""
        return list(self.comparison.models(self.comparison.tests, self.widest.sizes).values())

    @cached_property
    def tests(self) -> list[LinearModel]:
        """A model for each contrast that is tested."""
        return [self._weighted(model) for model in self.unweighted]

    @cached_property
    def effects(self) -> dict[int, LinearModel]:
        """The same for those that are reported, by their place among the comparison's."""
        if not self.comparison.is_whole:
            return dict(enumerate(self.tests))
        models = self.comparison.models(self.comparison.effects, self.widest.sizes)
        return {place: self._weighted(model) for place, model in models.items()}

    @property
    def degrees_of_freedom(self) -> int:
        """The most that a test has."""
        return max(model.degrees_of_freedom for model in self.tests)

    def effect_table(self, fits: list[pd.DataFrame]) -> pd.DataFrame:
        """Describe each column's largest effect, given its `effect`, `error` and `degrees` in each of the `effects`."""
        labelled = [
            fit.assign(at=self.comparison.settings[place], **sizes_of(model, self.n_cells))
            for fit, (place, model) in zip(fits, self.effects.items(), strict=True)
        ]
        return largest_effects(labelled).assign(group=self.name)

    def _weighted(self, model: LinearModel) -> LinearModel:
        return model.weighted(self.widest.tested_logs, by_side=not self.comparison.is_slope)


def sizes_of(model: LinearModel, n_cells: np.ndarray) -> dict:
    """Count the replicates and the cells on either side of a contrast. `n_cells` has a row per sample."""
    sides = {"target": model.sides > 0, "reference": model.sides < 0}
    replicates = {f"n_{name}": len(np.unique(model.design.replicates[side])) for name, side in sides.items()}
    return replicates | {f"n_cells_{name}": n_cells[side].sum(axis=0) for name, side in sides.items()}


def fitted(model: LinearModel, values: np.ndarray, least_errors: np.ndarray | float = 0) -> pd.DataFrame:
    """Return each column's `effect`, with its standard `error` and its `degrees` of freedom."""
    effects, errors = model.fit(values)
    columns = {"effect": effects, "error": np.maximum(errors, least_errors), "degrees": model.degrees_of_freedom}
    return pd.DataFrame(columns)


def largest_effects(fits: list[pd.DataFrame]) -> pd.DataFrame:
    """Take each row from the fit in which its effect is largest, with a 95% interval that allows for that choice."""
    n_rows = len(fits[0])
    largest = np.argmax([fit["effect"].abs() for fit in fits], axis=0)
    table = pd.concat(fits).iloc[largest * n_rows + np.arange(n_rows)]
    degrees, places = np.unique(table["degrees"], return_inverse=True)
    margins = stats.t.isf(0.025 / len(fits), degrees)[places] * table["error"]
    return table.assign(ci_low=table["effect"] - margins, ci_high=table["effect"] + margins)
