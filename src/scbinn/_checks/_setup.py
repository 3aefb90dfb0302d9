"""All the guards that a setup passes, in their order."""

from collections.abc import Mapping
from dataclasses import replace

from anndata import AnnData

from scbinn._anndata.access import Data, by_modality, check_writable, modalities, modality_rows, obs_column
from scbinn._anndata.cases import read_cases
from scbinn._anndata.graphs import find_graph
from scbinn._anndata.labels import plain
from scbinn._anndata.masks import mask_keys, masked, modality_kinds
from scbinn._base.arguments import check_choice
from scbinn._base.messages import Refusal
from scbinn._data import ChunkedMatrix, Setup, Targets, read_confounders, read_targets

from ._confounders import check_confounders
from ._donors import check_distinct_ids, check_repeated_rows, with_donors_together
from ._leaks import check_graph_grouping
from ._sections import check_sections
from ._unadjusted import warn_of_unadjusted
from ._zeros import check_joins

_MAX_CELL_TYPES = 200


def checked_setup(data: Data, setup: Setup) -> Setup:
    """Complete a setup with what the data tell, or refuse it if it could not be trained on."""
    check_writable(data)
    layers = by_modality(data, setup.layer, "layer")
    normalize = by_modality(data, setup.normalize, "normalize")
    for choice in normalize.values():
        check_choice("normalize", choice, [None, True, False, "clr"])
    check_choice("task", setup.task, [None] if setup.time_key else [None, "classification", "ordinal", "regression"])
    if setup.check_donors:
        read_targets(data, setup)  # Refuses wrong keys under the arguments' own names.
        setup = with_donors_together(data, setup)
        check_distinct_ids(data, setup)
    targets = read_targets(data, setup)
    _check_data(data, setup, targets, layers)

    settled: dict = {} if isinstance(data, AnnData) else {"layer": layers, "normalize": normalize}
    # Kept, as a MuData may change the column's type later, and a subset may have no gaps.
    if setup.labels_key is not None:
        has_floats = obs_column(data, setup.labels_key, "labels_key").dtype.kind == "f"
        if targets.task == "regression" or (has_floats and len(targets.classes) > 2):
            settled["task"] = targets.task
    return replace(setup, **settled)


def check_graph(data: Data, setup: Setup, *, for_training: bool = True) -> None:
    """Refuse a graph that is not there, that mixes sections or, in training data, that gives the labels away."""
    if setup.graph_key is None:
        return
    find_graph(data, setup.graph_key)
    if setup.check_sections:
        check_sections(data, setup.graph_key, [setup.group_key, setup.sample_key])
    if for_training and setup.labels_key is not None:
        unit_keys = [key for key in (setup.sample_key, setup.group_key) if key is not None]
        check_graph_grouping(data, setup.graph_key, setup.labels_key, unit_keys)


def _check_data(data: Data, setup: Setup, targets: Targets, layers: Mapping[str, str | None]) -> None:
    """Refuse what could not be trained on, or would give a wrong result."""
    case_of, _ = read_cases(data, setup.sample_key)
    confounders = read_confounders(data, setup, case_of)
    check_confounders(confounders, targets, setup)
    if setup.cell_type_key is not None:
        _check_cell_types(data, setup.cell_type_key)
    check_graph(data, setup)
    matrices = _checked_matrices(data, layers)
    if setup.check_donors:
        check_repeated_rows(data, setup, matrices)
    if setup.check_zeros:
        check_joins(data, setup, matrices, "check_zeros=False to the setup")
    if setup.labels_key is not None:
        warn_of_unadjusted(data, setup, targets, confounders, matrices)


def _check_cell_types(data: Data, key: str) -> None:
    """Refuse a column that does not put cells into a few kinds."""
    n_types = plain(obs_column(data, key, "cell_type_key")).nunique()
    if not 0 < n_types <= _MAX_CELL_TYPES:
        raise Refusal(
            f"cell_type_key={key!r} has {n_types:,} different values, and must have from 1 to {_MAX_CELL_TYPES}. "
            "Choose a column of cell types or clusters."
        )


def _checked_matrices(data: Data, layers: Mapping[str, str | None]) -> dict[str, ChunkedMatrix]:
    """Go through the values that a model would read, which refuses those that are not finite numbers."""
    matrices = {}
    with_masks = {modality for key in mask_keys(data) for modality in masked(data, key)}
    for modality, adata in modalities(data).items():
        if modality and modality not in with_masks:
            continue
        try:
            inputs = modality_kinds(modality, adata).inputs
            matrices[modality] = ChunkedMatrix(adata, layers[modality], inputs, modality_rows(data, modality))
            _ = matrices[modality].depths
        except (KeyError, TypeError, ValueError) as error:
            if modality:
                error.add_note(
                    f"That is in the modality {modality!r}. Give a layer by modality as {{'rna': 'counts'}}."
                )
            raise
    return matrices
