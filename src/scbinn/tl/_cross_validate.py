from collections.abc import Mapping
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from scbinn import _evaluation
from scbinn._anndata.access import Data, has_column, obs_column
from scbinn._anndata.homophily import edges_between, homophily_scores
from scbinn._anndata.labels import Label
from scbinn._base.cell_filter import CellFilter, plain_cells
from scbinn._base.files import FilePath
from scbinn._base.messages import examples, logger, quietly
from scbinn._base.seeds import DEFAULT_SEED, resolve_seed
from scbinn._checks import replicate_unit
from scbinn._data import Dataset, Setup
from scbinn._encoder import Encoder
from scbinn._estimators import (
    BINNEstimator,
    Encoders,
    Estimator,
    asks_for_network,
    baselines_for,
    default_encoders,
    named_encoders,
    not_encoders,
    read_architecture,
    read_training_data,
)
from scbinn._evaluation import CrossValidation, Folds, RunOptions
from scbinn._predictor import ModelOptions
from scbinn._tasks import Contrast, task_of

from ._arguments import options_of_many_fits

_ABLATIONS: dict[str, dict[str, Any]] = {
    "no graph": {"conv": None, "hops": (), "n_heads": 1},
    "dense mask": {"mask": "dense"},
    "shuffled mask": {"mask": "shuffled"},
}


def cross_validate(
    data: Data,
    models: Encoder | Mapping[str, Encoders] | None = None,
    *,
    n_folds: int = 5,
    n_repeats: int = 3,
    baselines: bool = True,
    ablations: bool = False,
    transductive: bool = False,
    n_top_features: int | Mapping[str, int] | None = None,
    model_args: Mapping[str, Mapping[str, Any]] | None = None,
    independent_rows: bool = False,
    target: Label | None = None,
    cell_type_key: str | None = None,
    n_jobs: int | None = None,
    checkpoint: FilePath | None = None,
    progress_bar: bool = True,
    rng: int | np.random.Generator | None = DEFAULT_SEED,
    **train_args: Any,
) -> CrossValidation:
    """Score networks and simple baselines on the same stratified folds of whole groups. The data is not changed.

    Scaling, filling, batches, covariates, class weights, feature selection, early stopping, the baselines' penalties
    and a graph from `pp.neighbors` are all learned inside each fold. Cells with a spatial graph and fewer than two
    groups are split by section or, in a single section, by blocks of tissue.

    Parameters
    ----------
    data
        Has been through `pp.pathway_masks` and a setup.
    models
        Each model's encoder, or its branches, by the model's name. By default "BINN", as `model.BINN` would build it.
    n_folds, n_repeats
        With as many folds as groups, each is left out once a repeat.
    baselines
        Whether to add those that fit the task. For cells: ridge and lasso on their own features, ridge with their means
        at the graph's scales, and ridge on decoupler's pathway scores. For samples: pseudobulk models, per lineage too,
        composition, and the cell count. For both, sequencing depth alone, and any covariates alone. All are adjusted
        for the setup's batches and covariates as the networks are.
    ablations
        Whether to add each model with no graph, with a dense mask and with a shuffled mask. The last two always
        have a network beside the linear path, which ignores masks. `Encoder(linear_path=False)` tests the masks alone.
    transductive
        Whether held-out rows may send messages to training rows, on the graph as it is. Their labels stay hidden.
    n_top_features
        As in `model.BINN.train`. The baselines get the same features.
    model_args
        `train_args` for single models, by their names, as in `{"wide": {"n_hidden": 512}}`. Ablations get them too.
    independent_rows
        Says that each row is its own patient, so that rows may be split at random. It is refused if a donor or
        patient column of `obs` says otherwise.
    target
        Of two classes, the one that counts as positive in AUPRC, F1, precision, sensitivity and specificity. By default
        the one that is not the control, as in `rank_pathways`. With more classes they are averaged.
    cell_type_key
        The column of `obs` for the composition baseline. By default the setup's, else "cell_type", or the one in
        the encoders' `cells`.
    n_jobs
        joblib's number of workers. Under `joblib.parallel_config(backend="dask")`, fits go to the Dask cluster.
    checkpoint
        A folder for finished fits, from which the same call resumes. Within one process it does so without a folder.
    progress_bar
        Whether to show one.
    rng
        The seed of the folds and the fits. By default `scvi.settings.seed` if that is set, and else 0.
    train_args
        As in `model.BINN.train`, and the options of `model.BINN`, such as `n_hidden`.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate(n_donors=8, n_cells=30, n_genes=60)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", sample_key="donor")
    >>> cv = sb.tl.cross_validate(adata, n_folds=2, n_repeats=1, baselines=False, max_epochs=30)
    >>> cv.scores[["model", "fold", "auroc"]].values.tolist()
    [['BINN', 0, 1.0], ['BINN', 1, 1.0]]
    """
    setup = Setup.with_label(data)
    train_args |= {"n_top_features": n_top_features}
    _, fit_options = options_of_many_fits(train_args)
    networks = _networks(data, setup, _named_models(data, setup, models), train_args, model_args or {}, ablations)
    encoders = [branch.encoder for network in networks.values() for branch in network.architecture.branches.values()]
    lineages = {_lineage_name(encoder.cells): encoder.cells for encoder in encoders if encoder.cells}
    filter_columns = [column for cells in lineages.values() for column in cells]
    cell_type_key = _cell_type_column(data, cell_type_key or setup.cell_type_key, filter_columns) if baselines else None

    # One dataset serves all models: that of a network over all their masks.
    mask_keys = dict.fromkeys(encoder.mask_key for encoder in encoders)
    union = read_architecture(data, setup, default_encoders(mask_keys), ModelOptions())
    dataset = read_training_data(data, setup, union, [*filter_columns, *filter(None, [cell_type_key])])
    unit = replicate_unit(data, dataset, independent_rows)
    simple = baselines_for(dataset, union, fit_options, lineages, cell_type_key) if baselines else {}
    if set(simple) & set(networks):
        raise ValueError(f"{examples(set(simple) & set(networks))} names a baseline. Give your model another name.")
    estimators: dict[str, Estimator] = {**networks, **simple}
    dataset = _evaluation.on_common_cases(dataset, estimators.values())
    folds = Folds.draw(dataset, n_folds, n_repeats, unit, np.random.default_rng(resolve_seed(rng)))
    task = task_of(dataset)
    if target is not None and len(task.classes) != 2:
        raise ValueError("target= picks one of two classes, and these labels are not two classes. Leave it out.")
    positive = Contrast.of(task, target).target if len(task.classes) == 2 else 1
    homophily = _homophily(dataset)
    if not baselines and not any(encoder.reads_graph for encoder in encoders):
        dataset = replace(dataset, graph=None)
    if not transductive:
        dataset = _evaluation.with_graph_recipe(dataset, data)

    run_options = RunOptions(n_jobs, checkpoint, progress_bar)
    scores, predictions = _evaluation.cross_validate(
        dataset, estimators, folds, run_options, positive=positive, transductive=transductive
    )
    _evaluation.warn_of_collapse(scores, networks)
    params = {
        "task": task.name,
        "metrics": list(task.metrics),
        "labels_key": setup.labels_key,
        "time_key": setup.time_key,
        "classes": task.classes,
        "target": task.classes[positive] if len(task.classes) == 2 else None,
        "baselines": list(simple),
        "split_by": unit,
        "n_folds": int(n_folds),
        "n_repeats": int(n_repeats),
        "same_folds": folds.leave_one_out,
        "transductive": bool(transductive),
    }
    return CrossValidation(scores, predictions, homophily, params)


def _named_models(
    data: Data, setup: Setup, models: Encoder | Mapping[str, Encoders] | None
) -> dict[str, dict[str, Encoder]]:
    if models is None or isinstance(models, Encoder):
        models = {"BINN": models}
    if not isinstance(models, Mapping) or not models:
        raise not_encoders("models", models)
    filters = {str(model.cells) for model in models.values() if isinstance(model, Encoder) and model.cells}
    if len(filters) == len(models) > 1:
        logger.warning(
            "Each entry of models is a model of its own. For one with these branches, pass {'name': encoders}."
        )
    return {str(name): named_encoders(data, setup, encoders) for name, encoders in models.items()}


def _networks(
    data: Data,
    setup: Setup,
    models: Mapping[str, dict[str, Encoder]],
    train_args: Mapping[str, Any],
    model_args: Mapping[str, Mapping[str, Any]],
    ablations: bool,
) -> dict[str, BINNEstimator]:
    """Make an estimator for each model, and for each ablation that is not among the models already."""
    if not all(name in models and isinstance(arguments, Mapping) for name, arguments in model_args.items()):
        raise ValueError(f"model_args must hold arguments under the names of the models, {examples(models)}.")

    def estimator(name: str, changes: Mapping[str, Any]) -> BINNEstimator:
        model_options, fit_options = options_of_many_fits({**train_args, **model_args.get(name, {})})
        # Without its graph, a model that was to have a network still has one.
        needs_network = any(map(asks_for_network, models[name].values())) or "mask" in changes
        encoders = {key: replace(own, needs_network=needs_network, **changes) for key, own in models[name].items()}
        with quietly():
            architecture = read_architecture(data, setup, encoders, model_options)
        return BINNEstimator(architecture, fit_options)

    networks = {name: estimator(name, {}) for name in models}
    if not ablations:
        return networks
    if not all(network.architecture.needs_network for network in networks.values()):
        logger.warning(
            "A model under the automatic choice may be linear, whereas its masks' ablations have a network. To compare "
            "like with like, pass sb.Encoder(linear_path=False)."
        )
    for name, (ablation, changes) in product(models, _ABLATIONS.items()):
        ablated = estimator(name, changes)
        if all(ablated.fingerprint != network.fingerprint for network in networks.values()):
            networks[f"{name}, {ablation}"] = ablated
    return networks


def _lineage_name(cells: CellFilter) -> str:
    return " ".join("+".join(map(str, values)) for values in plain_cells(cells).values())


def _cell_type_column(data: Data, key: str | None, filter_columns: list[str]) -> str | None:
    if key:
        obs_column(data, key, "cell_type_key")  # Refuses a wrong key under the argument's own name.
        return key
    return next((column for column in ["cell_type", *filter_columns] if has_column(data, column)), None)


def _homophily(dataset: Dataset) -> pd.Series | None:
    targets = dataset.targets
    if not targets.classes or dataset.graph is None:
        return None
    codes = np.nan_to_num(targets.values, nan=-1).astype(int)[dataset.case_of]
    return homophily_scores(edges_between(codes, dataset.graph), len(targets.classes))
