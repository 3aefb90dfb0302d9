from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from scbinn._anndata.labels import Label
from scbinn._anndata.slots import ABUNDANCE, ARRANGEMENT
from scbinn._batching import LoadedData
from scbinn._data import Dataset
from scbinn._estimators import BINNEstimator
from scbinn._predictor import as_measured, class_means
from scbinn._priors import Hierarchy
from scbinn._tasks import Contrast
from scbinn.nn._kernels import kernel_threads

from ._background import Background, background_references, stored_references
from ._cell_types import type_nodes, with_cell_types
from ._contrast import cases_of_classes
from ._integral import PASSES_HELD, Integral, PathIntegral
from ._tables import node_tables, summaries, unit_shifts


@dataclass(frozen=True)
class Attribution:
    """What `attribute` found.

    Attributes
    ----------
    nodes
        By branch, a table for the features and for each level's units.
    scores, flows
        What each wired node and each edge adds to the mean output of the `explained` cases.
    explained, chosen_by
        Those cases, and whether they are "labelled" or "predicted" as the target, or "non-target" for lack of either.
    n_reference_cases
        How many cases of a background the reference rests on.
    cell_types
        Those whose abundance is among the `scores`.
    """

    nodes: dict[str, list[pd.DataFrame]]
    scores: pd.DataFrame
    flows: pd.DataFrame
    explained: np.ndarray
    chosen_by: str
    n_reference_cases: int | None
    cell_types: list[Label]
    hierarchies: dict[str, Hierarchy]
    path: PathIntegral
    integral: Integral

    @property
    def change(self) -> float:
        """The explained cases' mean output less that at the reference, to which each level adds up."""
        return float(self.integral.change[self.explained].mean())

    @cached_property
    def shifts(self) -> pd.DataFrame:
        """How far the explained cases lie above the reference: a feature in SDs within cell types, a type in share.

        A pair of types has the shift of its contacts. A term has the mean of its features' shifts, by their flows, if
        those mostly agree.
        """
        tables = []
        for name, (reference, *_) in self.path.references.sides.items():
            by_class = class_means(self.path.loaded, name, np.where(self.explained, 0, np.nan), 1)
            means, shares = by_class.of(np.array([True]))
            shift = shares @ (means - reference.means) * (1 if by_class.sizes.any() else np.nan)
            if name in self.path.routes and self.cell_types:
                tables.append(type_nodes(ABUNDANCE, name, self.cell_types, shift=shares - reference.shares))
                if reference.contacts is not None:
                    moved = by_class.contacts_of(np.array([True])) - reference.contacts
                    tables.append(
                        type_nodes(ARRANGEMENT, name, self.cell_types, shift=moved / (2 - np.eye(len(moved))))
                    )
            by_level = [shift, *unit_shifts(self.hierarchies[name], shift, self.integral.flows[name])]
            for level, nodes in enumerate(self.nodes[name]):
                tables.append(nodes.assign(shift=by_level[min(level, len(by_level) - 1)]))
        return pd.concat(tables)[["branch", "level", "id", "shift"]]


def attribute(
    estimator: BINNEstimator,
    dataset: Dataset,
    contrast: Contrast,
    *,
    rows: np.ndarray | None = None,
    background: Background | None = None,
    n_steps: int | None = None,
    batch_size: int | None = None,
) -> Attribution:
    """Explain the target's cases among some `rows` or, if it has none, all of those.

    Paths start from the mean training cell of the reference classes, or else from cells of a `background`.
    """
    with kernel_threads():
        loaded = estimator.load(dataset, batch_size=batch_size, copies=PASSES_HELD)
        rows = loaded.coverage.covered if rows is None else rows & loaded.coverage.covered
        explained, chosen_by = _explained_cases(estimator, loaded, contrast, rows)
        n_reference_cases = None
        if background is None:
            references = stored_references(estimator, loaded, contrast)
        else:
            source = loaded
            if background.dataset is not dataset:
                source = estimator.load(background.dataset, batch_size=batch_size)
            references, n_reference_cases = background_references(estimator, loaded, contrast, background, source)
        path = PathIntegral(
            estimator, as_measured(loaded, estimator.preprocessor), references, contrast.target, explained
        )
        integral = path.integrate(n_steps)
    nodes = node_tables(estimator.predictor.architecture, ~estimator.preprocessor.zscores(loaded.dataset).absent)
    cell_types = estimator.cell_types.names if estimator.cell_types else []
    output_name = estimator.task.class_name(contrast.target)
    scores, flows = summaries(nodes, estimator.predictor, integral.flows, path.routes, output_name)
    if cell_types:
        scores, flows = with_cell_types(scores, flows, integral.of_types, cell_types, output_name)
    hierarchies = {name: branch.hierarchy for name, branch in estimator.predictor.architecture.branches.items()}
    return Attribution(
        nodes, scores, flows, explained, chosen_by, n_reference_cases, cell_types, hierarchies, path, integral
    )


def _explained_cases(
    estimator: BINNEstimator, loaded: LoadedData, contrast: Contrast, rows: np.ndarray
) -> tuple[np.ndarray, str]:
    explained, chosen_by = cases_of_classes(estimator, loaded, [contrast.target], rows)
    if explained.any():
        return explained, chosen_by
    return rows, "non-target"
