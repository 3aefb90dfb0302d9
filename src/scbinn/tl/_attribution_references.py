"""The cells that an attribution compares with."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from scbinn._attribution import References, background_pool
from scbinn._encoder import cells_in_words
from scbinn._training import class_means
from scbinn.model import BINN
from scbinn.model._inputs import Inputs

from ._contrast import cases_of


def stored_references(model: BINN, inputs: Inputs, classes: np.ndarray) -> References:
    """Start each branch from its mean training cell of some classes, which the model keeps."""
    return References(
        {name: _as_measured(means.of(classes), inputs) for name, means in model._fitted().class_means.items()}
    )


@dataclass(frozen=True)
class Background:
    """Data to find references in: `n_draws` single cells for each path or, without that, the mean cell."""

    model: BINN
    source: Inputs
    n_draws: int | None
    rng: np.random.Generator

    def references(self, inputs: Inputs, classes: np.ndarray, cells: Mapping[str, list]) -> tuple[References, int]:
        """Start from the cases of some classes. Also counts those that are among `cells`.

        Cells among `cells` start from such cases, and the others from the others. Under a graph the others move too,
        and from the same start they would be credited with being another kind of cell.
        """
        cases, alike = self._cases(classes), self.source.cases.matching(cells)
        chosen = inputs.cases.matching(cells)[inputs.cohort.case_of]
        for name, scope in inputs.cohort.scopes.items():
            if cells and (chosen & scope.cells).any() and not self._has(name, cases & alike):
                raise ValueError(
                    f"The branch {name!r} has no training cell of the reference classes with {cells_in_words(cells)}, "
                    "so there is no like to compare with. Pass match_reference=False to compare with all of them."
                )
            if not self._has(name, cases):
                raise ValueError(f"The background has no cell of the reference classes in the branch {name!r}.")

        def rows(side: np.ndarray) -> dict[str, np.ndarray]:
            return {
                name: _as_measured(self._rows(name, cases & side if self._has(name, cases & side) else cases), inputs)
                for name in self.model.module.names
            }

        found = References(rows(alike))
        if self.n_draws is not None:
            found = References.drawn(found.rows, inputs.cohort.order, self.n_draws, self.rng)
        if not chosen.all():
            found = replace(found, other_rows=rows(~alike), is_other=~chosen)
        return found, int((cases & alike).sum())

    def _cases(self, classes: np.ndarray) -> np.ndarray:
        model, cohort = self.model, self.source.cohort
        cases = cases_of(model, self.source, classes, cohort.covered)[0]
        if self.source.cases.data is model.adata and model.validation_indices is not None:
            cases[cohort.case_of[model.validation_indices]] = False
        return cases

    def _has(self, name: str, cases: np.ndarray) -> bool:
        return bool((cases[self.source.cohort.case_of] & self.source.cohort.scopes[name].cells).any())

    def _rows(self, name: str, cases: np.ndarray) -> np.ndarray:
        if self.n_draws is None:
            return class_means(self.source.batches, name, self.source.cohort, np.where(cases, 0, np.nan), 1).means
        return background_pool(self.source.cohort, self.model._fitted().scalers, name, cases, self.rng)


def _as_measured(rows: np.ndarray, inputs: Inputs) -> np.ndarray:
    """Hold features that the data lacks at their training mean all along the path, so that they get no credit."""
    return np.where(np.concatenate([values.absent for values in inputs.cohort.values.values()]), 0, rows)
