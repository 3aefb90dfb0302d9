"""The simple models that a network has to beat, on the same features and folds."""

from collections.abc import Mapping

from scipy import sparse

from scbinn._base.cell_filter import CellFilter
from scbinn._batching import available_bytes, too_large
from scbinn._dataset import Dataset

from ._architecture import Architecture
from ._boosting import BoostingEstimator
from ._estimator import Estimator
from ._linear import LinearEstimator
from ._options import FitOptions
from ._representations import CellCount, Cells, Composition, Depth, PathwayScores, Pseudobulk
from ._simple import CovariatesEstimator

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

    The `architecture` is over all the dataset's features, and gives the pathways and the number of hops.
    """
    n_bytes = _BYTES_PER_VALUE * dataset.n_stored
    if n_bytes > available_bytes():
        raise too_large("Holding the values for the baselines", n_bytes, "Pass baselines=False, or fewer cells.")
    if dataset.pooled:
        baselines = _for_samples(options, lineages, cell_type_key)
    else:
        baselines = {"Ridge": LinearEstimator(Cells(), options), "Lasso": LinearEstimator(Cells(), options, _LASSO)}
        if dataset.graph is not None:
            baselines["Ridge, graph-averaged"] = LinearEstimator(Cells(architecture.n_levels), options)
    baselines["Pathway scores"] = LinearEstimator(PathwayScores(_pathways(architecture)), options)
    baselines["Depth"] = LinearEstimator(Depth(), options)
    if dataset.setup.covariate_arguments:
        baselines["Covariates"] = CovariatesEstimator(options)
    return baselines


def _for_samples(
    options: FitOptions, lineages: Mapping[str, CellFilter], cell_type_key: str | None
) -> dict[str, Estimator]:
    baselines: dict[str, Estimator] = {"Pseudobulk ridge": LinearEstimator(Pseudobulk(), options)}
    baselines["Pseudobulk lasso"] = LinearEstimator(Pseudobulk(), options, _LASSO)
    selections: dict[str, tuple[CellFilter, ...]] = {"": (None,)}
    selections |= {f", {name}": (cells,) for name, cells in lineages.items()}
    if len(lineages) > 1:
        selections[", by lineage"] = tuple(lineages.values())
    for suffix, filters in selections.items():
        baselines[f"Pseudobulk elastic net{suffix}"] = LinearEstimator(Pseudobulk(filters), options, _ELASTIC_NET)
        baselines[f"Pseudobulk boosting{suffix}"] = BoostingEstimator(Pseudobulk(filters), options)
    if cell_type_key is not None:
        baselines["Composition"] = LinearEstimator(Composition(cell_type_key), options)
    baselines["Cell count"] = LinearEstimator(CellCount(), options)
    return baselines


def _pathways(architecture: Architecture) -> sparse.csr_array:
    """Return (pathways x features) for the annotated level-1 units of all branches."""
    hierarchies = [branch.hierarchy for branch in architecture.branches.values()]
    masks = [hierarchy.masks[0][hierarchy.units(1)["annotated"].to_numpy()] for hierarchy in hierarchies]
    return sparse.vstack(masks, "csr")
