"""What every learner and wrapper promises: changing one fold's labels does not move that fold's outputs."""

from dataclasses import replace
from functools import partial

import nulls
import numpy as np
import pytest
from helpers import WITH_NETWORK

import scbinn as sb
from scbinn._batching import Batches, LoadedData, plan_batches
from scbinn._compose import calibrated, with_covariates
from scbinn._data import Preprocessor, Setup
from scbinn._estimators import read_architecture, read_training_data
from scbinn._estimators._candidates import fit_linear_paths
from scbinn._estimators._fine_tuning import fine_tune
from scbinn._estimators._recipe import fit_paths
from scbinn._learners import (
    FitOptions,
    LeastSquares,
    Matrix,
    Problem,
    Ridge,
    Trainer,
    _trees,
    draw_splits,
    fit_elastic_net,
    fit_trees,
)
from scbinn._learners._elastic_net import _path
from scbinn._learners._ridge import _lanczos
from scbinn._predictor import ModelOptions

FOLD = 1


@pytest.fixture(autouse=True)
def exact_solvers(monkeypatch):
    """Fits share their passes over the data, so where a solver starts and stops would depend on all of them."""
    monkeypatch.setattr(_path.ElasticNet, "largest_penalty", lambda _: 0.3)
    monkeypatch.setattr(_lanczos, "_TOLERANCE", 0)
    monkeypatch.setattr(_lanczos, "_MAX_STEPS", 8)
    monkeypatch.setattr(_path, "_TOLERANCES", {0: 1e-8, 2000: 1e-8})
    monkeypatch.setitem(_trees._SETTINGS, "n_estimators", 3)


def adjusted(kind, rng):
    adata = nulls.rows(kind, rng, n_rows=80)
    adata.obs["age"] = rng.normal(size=adata.n_obs)
    adata.obs["site"] = rng.choice(["A", "B"], adata.n_obs)
    adata.uns["binn_setup"] |= {"batch_key": "site", "continuous_covariate_keys": ["age"]}
    return adata


def pose(adata):
    setup = Setup.read(adata)
    architecture = read_architecture(adata, setup, WITH_NETWORK, ModelOptions())
    dataset = read_training_data(adata, setup, architecture)
    rows = dataset.targets.known
    splits = draw_splits(dataset, rows, 5, np.random.default_rng(0), nested=True)
    coverage = architecture.coverage(dataset)
    preprocessor = Preprocessor.fit(dataset, coverage.is_read)
    plans = plan_batches(coverage, rows, architecture.memory_estimate(coverage), None)
    batches = Batches.load(preprocessor.zscores(dataset), plans)
    batches = replace(batches, neighborhoods=architecture.neighborhoods(coverage, rows))
    options = FitOptions(max_epochs=2, n_top_features=60, progress_bar=False)
    trainer = Trainer(architecture, options, preprocessor, LoadedData(coverage, batches), ~rows, batches.first(0))
    return trainer, Problem(dataset, splits, "balanced", 0).adjusted_by(preprocessor)


def relabelled(trainer, problem, cases):
    """Give some cases labels that are drawn from the others', so that the classes' shares change too."""
    targets = problem.dataset.targets
    source = np.where(cases, np.random.default_rng(0).choice(np.flatnonzero(~cases), len(cases)), np.arange(len(cases)))
    times = None if targets.times is None else targets.times[source]
    dataset = replace(
        problem.dataset, targets=replace(targets, values=targets.values[source], times=times, scale=(0, 1))
    )
    loaded = trainer.loaded._replace(coverage=replace(trainer.loaded.coverage, dataset=dataset))
    return replace(trainer, loaded=loaded), replace(problem, dataset=dataset).adjusted_by(trainer.preprocessor)


def table(trainer):
    dataset = trainer.loaded.dataset
    return trainer.preprocessor.zscores(dataset).load(np.ones(dataset.n_cells, dtype=bool)).dense()[:, :20]


def ridge(trainer, problem):
    prior_sd = np.ones((20, len(problem.splits.fits)))
    return Ridge(Matrix.of_table(table(trainer)), LeastSquares.of(problem)).path(prior_sd)[5].views


def elastic_net(trainer, problem, l1_ratio):
    # Its fits share one set of offsets, which a baseline takes from all its training cases.
    return fit_elastic_net(Matrix.of_table(table(trainer)), replace(problem, regression=None), l1_ratio).views


LEARNERS = {
    "ridge": ridge,
    "logistic ridge": partial(elastic_net, l1_ratio=0),
    "lasso": partial(elastic_net, l1_ratio=1),
    "trees": lambda trainer, problem: fit_trees(table(trainer), problem).views,
    "network": lambda trainer, problem: list(trainer.trials(problem, None))[-1],
    "bagged": lambda trainer, problem: fit_linear_paths(trainer, problem)[0].views,
    "calibrated": lambda trainer, problem: calibrated(fit_linear_paths(trainer, problem)[0], problem).views,
    "stacked and adjusted": lambda trainer, problem: with_covariates(fit_paths(trainer, problem).fitted.views, problem),
}


def assert_blind(learn, adata, atol=1e-4):
    trainer, problem = pose(adata)
    splits = problem.splits
    is_changed = splits.fold_of == FOLD
    before = splits.out_of_fold(learn(*relabelled(trainer, problem, np.zeros_like(is_changed))))
    after = splits.out_of_fold(learn(*relabelled(trainer, problem, is_changed)))
    moves = np.abs(after - before).max(axis=1) / np.abs(before).max()
    assert moves[is_changed[splits.scored]].max() < atol
    assert moves[~is_changed[splits.scored]].max() > 0.01


@pytest.mark.parametrize("kind", ["2 classes", "4 classes", "ordinal", "values", "survival"])
@pytest.mark.parametrize("name", LEARNERS)
def test_a_folds_labels_do_not_move_its_outputs(name, kind):
    is_iterative = name in {"logistic ridge", "lasso"}
    assert_blind(LEARNERS[name], adjusted(kind, np.random.default_rng(0)), 5e-3 if is_iterative else 1e-4)


@pytest.mark.parametrize(
    "draw",
    [
        partial(nulls.donors, key="group_key"),
        partial(nulls.donors, key="sample_key"),
        *(partial(nulls.sections, n_sections=n_sections) for n_sections in [1, 2, 3]),
    ],
)
def test_that_holds_for_the_whole_model_in_every_design(draw):
    assert_blind(LEARNERS["stacked and adjusted"], draw("4 classes", np.random.default_rng(0)))


@pytest.mark.parametrize("kind", ["4 classes", "values"])
def test_that_holds_for_fine_tuning(kind):
    reference = sb.tl.train(nulls.rows(kind, np.random.default_rng(1)), progress_bar=False).module
    adata = nulls.rows(kind, np.random.default_rng(0))
    assert_blind(lambda *posed: fine_tune(reference, None, *posed)[0].fitted.views, adata)


@pytest.mark.parametrize("n_sections", [1, 2, 3])
def test_scoring_a_model_changes_none_of_its_predictions(n_sections):
    adata = nulls.sections("2 classes", np.random.default_rng(0), n_sections=n_sections, effect=0.3)
    scored = sb.tl.train(adata, progress_bar=False).estimator
    dataset = read_training_data(adata, scored.setup, scored.architecture)
    plain = type(scored)(scored.architecture, scored.options).fit(dataset, dataset.targets.known)
    assert plain.held_out is None
    np.testing.assert_allclose(plain.predict(dataset), scored.predict(dataset), atol=1e-4)
