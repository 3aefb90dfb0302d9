"""Which baselines fit a dataset."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from scipy import sparse

from scbinn._base.cell_filter import CellFilter
from scbinn._base.memory import available_bytes, too_large
from scbinn._data import Dataset
from scbinn._learners import FitOptions, Fitted, Problem, fit_elastic_net, fit_trees
from scbinn._predictor import Architecture, Terms

from .._estimator import Estimator
from ._representations import CellCount, Cells, Composition, Depth, Nothing, PathwayScores, Pseudobulk, Representation
from ._simple import SimpleEstimator, as_matrix

_N_FOLDS = 3
_BYTES_PER_VALUE = 24  # In tiles, with and without the senders of a graph, and in a lasso's copy of its columns.
_ELASTIC_NET = 0.5
_LASSO = 1.0


def baselines_for(
    dataset: Dataset,
    architecture: Architecture,
    options: FitOptions,
    lineages: Mapping[str, CellFilter],
    cell_type_key: str | None,
) -> dict[str, Estimator]:
    """List the baselines that fit a dataset, by name, or refuse if its values would not fit in memory.

    The `architecture` is over all the dataset's features, and gives the pathways and the scales.
    """
    n_bytes = _BYTES_PER_VALUE * dataset.n_stored
    if n_bytes > available_bytes():
        raise too_large("Holding the values for the baselines", n_bytes, "Pass baselines=False, or fewer cells.")
    if dataset.pooled:
        baselines = _for_samples(options, lineages, cell_type_key)
    else:
        baselines = {"Ridge": _linear(Cells(), options), "Lasso": _linear(Cells(), options, _LASSO)}
        if dataset.graph is not None:
            hops = next(iter(architecture.branches.values())).hops
            baselines["Ridge, multi-scale"] = _linear(Cells(hops), options)
    baselines["Pathway scores"] = _linear(PathwayScores(_pathways(architecture)), options)
    baselines["Depth"] = _linear(Depth(), options)
    if dataset.setup.covariate_arguments:
        baselines["Covariates"] = SimpleEstimator(Nothing(), _fit_nothing, options)
    return baselines


def _for_samples(
    options: FitOptions, lineages: Mapping[str, CellFilter], cell_type_key: str | None
) -> dict[str, Estimator]:
    baselines: dict[str, Estimator] = {"Pseudobulk ridge": _linear(Pseudobulk(), options)}
    baselines["Pseudobulk lasso"] = _linear(Pseudobulk(), options, _LASSO)
    selections: dict[str, tuple[CellFilter, ...]] = {"": (None,)}
    selections |= {f", {name}": (cells,) for name, cells in lineages.items()}
    if len(lineages) > 1:
        selections[", by lineage"] = tuple(lineages.values())
    for suffix, filters in selections.items():
        baselines[f"Pseudobulk elastic net{suffix}"] = _linear(Pseudobulk(filters), options, _ELASTIC_NET)
        baselines[f"Pseudobulk boosting{suffix}"] = SimpleEstimator(Pseudobulk(filters), fit_trees, options)
    if cell_type_key is not None:
        baselines["Composition"] = _linear(Composition(cell_type_key), options)
    baselines["Cell count"] = _linear(CellCount(), options)
    return baselines


def _pathways(architecture: Architecture) -> sparse.csr_array:
    """Return (pathways x features) for the annotated level-1 units of all branches."""
    hierarchies = [branch.hierarchy for branch in architecture.branches.values()]
    masks = [hierarchy.masks[0][hierarchy.units(1)["annotated"].to_numpy()] for hierarchy in hierarchies]
    return sparse.vstack(masks, "csr")


def _linear(representation: Representation, options: FitOptions, l1_ratio: float = 0) -> SimpleEstimator:
    return SimpleEstimator(representation, partial(_fit_linear, l1_ratio=l1_ratio), options, _N_FOLDS)


def _fit_linear(x: Any, problem: Problem, *, l1_ratio: float) -> Fitted:
    return fit_elastic_net(as_matrix(x), problem, l1_ratio)


def _fit_nothing(x: Any, problem: Problem) -> Fitted:
    """Leave all to the covariates."""
    return Fitted(Terms(), [])
