"""What every estimator promises."""

import inspect
from dataclasses import fields

import numpy as np
import pytest
from helpers import BRANCHES, cite_seq, prepare, prepare_cite, tissue

import scbinn as sb
from scbinn._data import Setup, read_dataset
from scbinn._estimators import BINNEstimator, baselines_for, read_architecture, read_training_data
from scbinn._learners import FitOptions
from scbinn._predictor import ModelOptions

OPTIONS = FitOptions(max_epochs=20, progress_bar=False)


def read(data, encoders=None):
    setup = Setup.read(data)
    architecture = read_architecture(data, setup, encoders, ModelOptions())
    return read_training_data(data, setup, architecture), architecture


@pytest.mark.parametrize("pooled", [False, True])
def test_each_predicts_another_dataset_as_it_predicts_the_same_rows_held_out(pooled):
    data = prepare_cite(cite_seq(n_donors=12)) if pooled else prepare(tissue())
    dataset, architecture = read(data, BRANCHES if pooled else None)
    lineages = {name: encoder.cells for name, encoder in BRANCHES.items()} if pooled else {}
    estimators = baselines_for(dataset, architecture, OPTIONS, lineages, "lineage" if pooled else None)
    estimators["network"] = BINNEstimator(architecture, OPTIONS)
    first_cells = np.arange(data.n_obs) < 80
    held_out = dataset.cases_with(first_cells)
    new_data = data[first_cells].copy()
    for key, graph in data.obsp.items():
        new_data.obsp[key] = graph[first_cells][:, first_cells]
    new = read_dataset(new_data, dataset.setup, dataset.features, columns=dataset.annotations, for_training=False)
    new_rows = dataset.case_names.get_indexer(new.case_names)
    for name, estimator in estimators.items():
        predictions = estimator.fit(dataset, ~held_out).predict(dataset, held_out)
        assert np.isnan(predictions[~held_out]).all(), name
        np.testing.assert_allclose(predictions[held_out].sum(axis=1), 1, atol=1e-6, err_msg=name)
        found = estimator.predict(new, np.ones(new.n_cases, dtype=bool))
        np.testing.assert_allclose(found, predictions[new_rows], atol=1e-4, err_msg=name)


def test_the_models_defaults_are_those_of_the_estimator():
    for function, options in [(sb.model.BINN, ModelOptions), (sb.model.BINN.train, FitOptions)]:
        parameters = inspect.signature(function).parameters
        others = {"keep_if_interrupted", "is_tested_later", "callbacks", "loggers"}  # The last two are Lightning's.
        defaults = {field.name: field.default for field in fields(options) if field.name not in others}
        assert {name: parameters[name].default for name in defaults} == defaults
