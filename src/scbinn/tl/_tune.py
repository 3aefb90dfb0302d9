from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from tqdm.auto import tqdm

from scbinn import _evaluation
from scbinn._anndata.access import Data
from scbinn._base.arguments import check_choice, check_count
from scbinn._base.files import FilePath
from scbinn._base.messages import logger, quietly
from scbinn._base.seeds import DEFAULT_SEED, resolve_seed
from scbinn._checks import replicate_unit
from scbinn._data import Dataset, Setup
from scbinn._encoder import Encoder
from scbinn._estimators import BINNEstimator, Encoders, named_encoders, read_architecture, read_training_data
from scbinn._evaluation import IDEAL_VALUES, Folds, RunOptions, Space
from scbinn._predictor import ModelOptions
from scbinn._tasks import task_of
from scbinn.model import BINN

from ._arguments import ENCODER_FIELDS, options_of_many_fits, split_arguments

_OF_NETWORK = {"lr": (0.003, 0.03), "weight_decay": (0.003, 1.0), "dropout": (0.0, 0.5), "gene_dropout": (0.0, 0.5)}
# All other settings would change nothing in a model without a network.
_OF_LINEAR_PATH = {
    "mask_key",
    "linear_path",
    "needs_network",
    "conv",
    "hops",
    "cells",
    "class_weight",
    "n_top_features",
}
_MIN_FEATURES = 50


def tune(
    data: Data,
    encoders: Encoders = None,
    *,
    space: Mapping[str, tuple[float, float] | list] | None = None,
    n_trials: int = 20,
    n_folds: int = 3,
    metric: str | None = None,
    independent_rows: bool = False,
    n_jobs: int | None = None,
    checkpoint: FilePath | None = None,
    progress_bar: bool = True,
    rng: int | np.random.Generator | None = DEFAULT_SEED,
    **train_args: Any,
) -> BINN:
    """Choose hyperparameters on folds of whole groups with Optuna's TPE, and train with the best on all the data.

    The winner's score is optimistic, as it was chosen for being high. Judge the model on data that was not passed here.

    Parameters
    ----------
    data, encoders
        As in `model.BINN`. The first trial is these encoders and `train_args` as they are.
    space
        Fields of `Encoder`, set in every branch, or arguments of `model.BINN` or its `train`. Each has a list of
        choices, or a tuple (low, high), which is searched on a log scale if it spans a factor of ten. A trial that
        sets something of the network has one. By default that is `lr`, `weight_decay`, `dropout` and `gene_dropout`,
        less those among `train_args`. For a model that turns out linear it is `n_top_features`.
    n_trials, n_folds
        Every trial has the same folds.
    metric
        By default AUROC, R² or the C-index. `log_loss`, `brier` and `mae` are minimised.
    independent_rows, n_jobs, checkpoint, progress_bar, rng, train_args
        As in `cross_validate`.

    Returns
    -------
    The trained model. Its `trials` has a row per trial, best first: the mean score, and the settings in `space`.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> model = sb.tl.tune(adata, space={"dropout": (0.0, 0.5)}, n_trials=2, n_folds=2, max_epochs=10)
    >>> list(model.trials)
    ['auroc', 'dropout']
    """
    check_count("n_trials", n_trials)
    setup = Setup.with_label(data)
    branches = named_encoders(data, setup, encoders)
    _evaluation.check_space(space or {})
    # Each choice by itself, so that a bad name or value is refused now, and not at some later trial.
    variants = [branches]
    for name, choices in (space or {}).items():
        for value in choices:
            changed_branches, arguments = _configured(branches, train_args, {name: value})
            variants.append(named_encoders(data, setup, changed_branches))
            options_of_many_fits(arguments)

    def estimator_for(settings: Mapping[str, Any]) -> BINNEstimator:
        changed_branches, arguments = _configured(branches, train_args, settings)
        model_options, fit_options = options_of_many_fits(arguments)
        with quietly():
            architecture = read_architecture(data, setup, changed_branches, model_options)
        return BINNEstimator(architecture, fit_options)

    dataset = _evaluation.on_common_cases(_read_for_all(data, setup, variants), [estimator_for({})])
    unit = replicate_unit(data, dataset, independent_rows)
    task = task_of(dataset)
    metric = metric or task.metrics[0]
    check_choice("metric", metric, task.metrics)
    if metric in IDEAL_VALUES:
        raise ValueError(
            f"metric={metric!r} cannot choose a model: it is best at {IDEAL_VALUES[metric]:g}, which a model that "
            f"predicts next to nothing can reach too. Pass metric={task.metrics[0]!r}."
        )
    folds = Folds.draw(dataset, n_folds, 1, unit, np.random.default_rng(resolve_seed(rng)))
    dataset = _evaluation.with_graph_recipe(dataset, data)
    run_options = RunOptions(n_jobs, checkpoint, progress_bar=False)
    if space is None:
        space = _default_space(estimator_for({}), dataset, train_args, folds.seed)

    def score(settings: Mapping[str, Any]) -> float:
        estimator = estimator_for(settings)
        with quietly():
            covered = _evaluation.on_common_cases(dataset, [estimator])
            scores, _ = _evaluation.cross_validate(covered, {"trial": estimator}, folds, run_options)
        if scores[metric].isna().all():
            raise ValueError(f"{metric} is undefined in every fold. {scores['note'].iloc[0]} Lower n_folds.")
        return float(scores[metric].mean())

    minimize = metric in task.losses
    search = _evaluation.search(space, score, n_trials, folds.seed, minimize=minimize)
    results = list(tqdm(search, total=n_trials, desc="Trials", disable=not progress_bar))
    given = _shared_settings(branches, train_args, space)
    trials = pd.DataFrame([{metric: value, **(settings or given)} for settings, value in results])
    trials = trials.rename_axis("trial").sort_values(metric, ascending=minimize, kind="stable")
    best, best_score = results[trials.index[0]]
    logger.info(f"The best trial has {metric} {best_score:.3f}, with {best or 'the settings as given'}.")
    best_branches, arguments = _configured(branches, train_args, best)
    of_model, of_train = split_arguments(arguments)
    model = BINN(data, best_branches, **of_model)
    model.train(**of_train, progress_bar=progress_bar, rng=rng)
    model.trials = trials
    return model


def _default_space(estimator: BINNEstimator, dataset: Dataset, given: Mapping[str, Any], seed: int) -> Space:
    """Return how a network is trained if the model has one, and else how many features it keeps."""
    if not estimator.architecture.needs_network:
        with quietly():
            estimator.fit(dataset, np.ones(dataset.n_cases, dtype=bool), rng=seed)
        if estimator.predictor.network is None and "n_top_features" not in given:
            logger.info("The model is linear, so the search is over n_top_features.")
            n_features = max(len(features.names) for features in dataset.features.values())
            return {"n_top_features": (min(_MIN_FEATURES, n_features), n_features)}
    return {name: choices for name, choices in _OF_NETWORK.items() if name not in given}


def _configured(
    branches: Mapping[str, Encoder], train_args: Mapping[str, Any], settings: Mapping[str, Any]
) -> tuple[dict[str, Encoder], dict[str, Any]]:
    """Put some settings into the encoders, and the rest among the arguments."""
    of_encoder = {name: value for name, value in settings.items() if name in ENCODER_FIELDS}
    if settings.keys() - _OF_LINEAR_PATH:
        of_encoder.setdefault("needs_network", True)
    others = {name: value for name, value in settings.items() if name not in ENCODER_FIELDS}
    return {name: replace(encoder, **of_encoder) for name, encoder in branches.items()}, {**train_args, **others}


def _read_for_all(data: Data, setup: Setup, variants: Iterable[Mapping[str, Encoder]]) -> Dataset:
    """Read one dataset with the features, columns and graph that any of some models needs."""
    encoders = [encoder for branches in variants for encoder in branches.values()]
    conv: Any = "auto" if any(encoder.reads_graph for encoder in encoders) else None
    union = {encoder.mask_key: Encoder(encoder.mask_key, conv=conv) for encoder in encoders}
    columns = [column for encoder in encoders for column in encoder.cells or {}]
    return read_training_data(data, setup, read_architecture(data, setup, union, ModelOptions()), columns)


def _shared_settings(
    branches: Mapping[str, Encoder], train_args: Mapping[str, Any], names: Iterable[str]
) -> dict[str, Any]:
    """Return the named settings on which all branches agree."""
    model_options, fit_options = options_of_many_fits(train_args)
    first, *others = (vars(encoder) | vars(model_options) | vars(fit_options) for encoder in branches.values())
    return {name: first[name] for name in names if all(other[name] == first[name] for other in others)}
