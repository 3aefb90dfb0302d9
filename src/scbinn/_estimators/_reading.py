"""From the user's data and encoders to an architecture, and to the datasets that it trains and predicts on."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial

import pandas as pd

from scbinn._anndata.access import Data, check_data, has_column
from scbinn._anndata.cases import check_filter
from scbinn._anndata.graphs import is_spatial
from scbinn._anndata.masks import mask_keys, prior_params, read_hierarchy
from scbinn._base.messages import described, logger
from scbinn._checks import (
    check_graph,
    check_joins,
    check_labels_share_batches,
    check_new_data,
    check_panel,
    labelled_only,
    report_gaps,
    sign_of_cells,
    without_unmeasured,
)
from scbinn._data import (
    Dataset,
    Setup,
    read_dataset,
    read_known_labels,
    read_query_targets,
    wired_features,
    with_replicates,
)
from scbinn._encoder import Encoder
from scbinn._predictor import Architecture, Branch, ModelOptions, sketch_cells, training_share
from scbinn._priors import Hierarchy
from scbinn.nn._kernels import kernel_threads

from ._binn import BINNEstimator

Encoders = Encoder | Mapping[str, Encoder] | None
_HOPS_IN_TISSUE = (1, 6, 36)
_HOPS_ELSEWHERE = (1, 3)


def read_architecture(data: Data, setup: Setup, encoders: Encoders, options: ModelOptions) -> Architecture:
    """Put the encoders on the data's masks. The inputs are the features that any branch uses."""
    named = named_encoders(data, setup, encoders)
    keys = dict.fromkeys(encoder.mask_key for encoder in named.values())
    hierarchies = {key: read_hierarchy(data, key) for key in keys}
    priors = {key: prior_params(data, key) for key in keys}
    for key, hierarchy in hierarchies.items():
        _warn_of_small_units(key, hierarchy, priors[key]["min_genes"])
    features, positions = wired_features(data, hierarchies)
    hierarchies = {key: hierarchy.with_features(positions) for key, hierarchy in hierarchies.items()}
    is_tissue = setup.graph_key is not None and is_spatial(data, setup.graph_key)
    branches = {
        name: Branch(spelled_out(encoder, setup, is_tissue=is_tissue), hierarchies[encoder.mask_key])
        for name, encoder in named.items()
    }
    needs_network = any(map(asks_for_network, named.values()))
    return Architecture(features, branches, setup.sample_key is not None, options, priors, needs_network, is_tissue)


def asks_for_network(encoder: Encoder) -> bool:
    """Tell whether an encoder says so, has no linear path, or names something that one would ignore."""
    names_part = encoder.conv not in ("auto", None) or encoder.mask != "prior"
    return encoder.needs_network or not encoder.linear_path or names_part


def read_training_data(data: Data, setup: Setup, architecture: Architecture, columns: Iterable[str] = ()) -> Dataset:
    """Read what an architecture trains on, with the labels of the cases that it covers and any further `columns`."""
    if architecture.passes_messages:
        check_graph(data, setup)
    dataset = read_dataset(
        data,
        setup,
        architecture.features,
        columns=[*architecture.columns(setup), *columns],
        with_graph=architecture.passes_messages,
    )
    coverage = architecture.coverage(dataset)
    report_gaps(coverage)
    dataset = labelled_only(dataset, coverage.covered)
    if _is_label_of_cells(data, dataset, architecture):
        dataset = replace(dataset, targets=replace(dataset.targets, follows_shares=True))
    return with_replicates(data, dataset)


def read_new_data(
    data: Data, estimator: BINNEstimator, *, fill_missing: bool, check_scale: bool, with_labels: bool = False
) -> Dataset:
    """Align any data with a fitted network, and check that it is like the training data."""
    check_data(data)
    setup = estimator.setup
    task = estimator.task
    architecture = estimator.architecture
    dataset = read_dataset(
        data,
        setup,
        architecture.features,
        columns=architecture.columns(setup),
        with_graph=architecture.passes_messages,
        fill_missing=fill_missing,
        for_training=False,
    )
    if architecture.passes_messages and data.n_obs > 1:
        check_graph(data, setup, for_training=False)
    if check_scale and setup.check_zeros:
        dataset = without_unmeasured(dataset, estimator.preprocessor.scalers, fill_missing=fill_missing)
        check_joins(data, setup, dataset.matrices, "check_scale=False")
    coverage = architecture.coverage(dataset)
    report_gaps(coverage)
    has_training_cells = partial(_has_training_cells, estimator, coverage.dataset)
    check_new_data(coverage, estimator.preprocessor, estimator.degree, has_training_cells, check_scale=check_scale)
    check_panel(coverage.dataset, estimator.preprocessor, lambda: estimator.signal.on_panel(coverage.dataset))
    if with_labels:
        return replace(dataset, targets=read_known_labels(data, setup, task.classes) or dataset.targets)
    return dataset


def read_query_data(data: Data, reference: BINNEstimator, dataset: Dataset) -> Dataset:
    """Add another cohort's labels to its dataset, in the terms of a fitted network. It need not have groups."""
    setup = reference.setup
    if setup.group_key is not None and not has_column(data, setup.group_key):
        setup = replace(setup, group_key=None)
    if dataset.graph is not None:
        check_graph(data, setup)
    task = reference.task
    targets = read_query_targets(data, setup, task.name, task.classes)
    targets = replace(targets.masked(reference.covered(dataset)), scale=reference.predictor.output_scale[:2])
    check_labels_share_batches(dataset.confounders, targets.without_empty_classes(), setup)
    return with_replicates(data, replace(dataset, setup=setup, targets=targets))


def named_encoders(data: Data, setup: Setup, encoders: Encoders) -> dict[str, Encoder]:
    """Spell out the user's encoders, or refuse those that do not fit the data."""
    if encoders is None:
        encoders = default_encoders(mask_keys(data) or ["reactome"])
    elif isinstance(encoders, Encoder):
        encoders = {encoders.mask_key: encoders}
    if not isinstance(encoders, Mapping) or not encoders:
        raise not_encoders("encoders", encoders)
    for encoder in encoders.values():
        if not isinstance(encoder, Encoder):
            raise not_encoders("encoders", encoder)
    named = {str(name): encoder for name, encoder in encoders.items()}
    if len(named) < len(encoders) or "" in named:
        raise ValueError(f"The encoders' names must be distinct and not empty, and are {list(encoders)}.")
    for name, encoder in named.items():
        if encoder.conv not in ("auto", None) and setup.graph_key is None:
            raise ValueError(
                f"conv={encoder.conv!r} needs a graph, and the setup has none. Leave conv out of the encoder {name!r}, "
                "or pass graph_key= to the setup."
            )
        if encoder.hops not in ("auto", ()) and (setup.graph_key is None or setup.sample_key is not None):
            raise ValueError(
                f"hops needs a graph_key in the setup, and no sample_key. Leave it out of the encoder {name!r}."
            )
        check_filter(data, None, encoder.cells, f"The encoder {name!r}")
    return named


def default_encoders(keys: Iterable[str]) -> dict[str, Encoder]:
    """Return a branch over all cells for each mask key, which passes messages if there is a graph."""
    return {key: Encoder(key) for key in keys}


def not_encoders(argument: str, value: object) -> TypeError:
    """Word the refusal of what stands in the place of encoders, which is often a model."""
    found = "an empty mapping" if isinstance(value, Mapping) and not value else described(value)
    return TypeError(
        f"{argument} must be an sb.Encoder, alone or in a mapping by name, not {found}. This call takes encoders and "
        "builds its own model: pass those that describe yours, or leave them out for the default."
    )


def spelled_out(encoder: Encoder, setup: Setup, *, is_tissue: bool) -> Encoder:
    """Make the automatic choices of how to read the graph."""
    hops = encoder.hops
    if setup.graph_key is None or setup.sample_key is not None or not encoder.reads_graph:
        hops = ()  # Averaging over the graph would barely change a sample's mean.
    elif hops == "auto":
        hops = _HOPS_IN_TISSUE if is_tissue else _HOPS_ELSEWHERE
    conv = encoder.conv
    if conv == "auto":
        conv = None if setup.graph_key is None or (is_tissue and hops) else "gcn"
    return replace(encoder, conv=conv, hops=hops if encoder.linear_path or conv is None else ())


def _is_label_of_cells(data: Data, dataset: Dataset, architecture: Architecture) -> bool:
    """Tell whether cells or spots have classes that differ within a group."""
    targets = dataset.targets
    if dataset.pooled or not targets.classes:
        return False
    if targets.groups is not None and pd.Series(targets.values).groupby(targets.groups).nunique().max() < 2:
        return False
    key = dataset.setup.graph_key
    is_tissue = key is not None and is_spatial(data, key)
    return is_tissue or sign_of_cells(dataset, architecture.in_pathway) is not None


def _has_training_cells(estimator: BINNEstimator, dataset: Dataset) -> bool:
    if estimator.sketches is None:  # A model of 0.1.0 cannot tell, and gets the benefit of the doubt.
        return True
    if any(matrix.absent.any() for matrix in dataset.matrices.values()):
        # With features filled in, a training cell cannot be known again.
        scalers = estimator.preprocessor.scalers
        return all(len(matrix.cells) == scalers[name].profile.n_rows for name, matrix in dataset.matrices.items())
    with kernel_threads():
        return training_share(estimator.sketches, sketch_cells(estimator.load(dataset))) > 0


def _warn_of_small_units(key: str, hierarchy: Hierarchy, min_genes: int) -> None:
    is_pathway = hierarchy.units(1)["annotated"].to_numpy()
    sizes = hierarchy.masks[0].sum(axis=1)[is_pathway]
    n_small = (sizes < min_genes).sum()
    if n_small:
        logger.warning(
            f"Features were dropped after the masks {key!r} were made, and {n_small:,} of {len(sizes):,} pathways now "
            f"have fewer than min_genes={min_genes}. Run sb.pp.pathway_masks again to leave them out."
        )
