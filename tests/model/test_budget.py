"""The default fit spends steps on a network only where they may pay, and no more for more cells."""

import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import scbinn as sb
from scbinn._batching import _planning, plan_minibatches
from scbinn._data import Setup
from scbinn._estimators import _subsample, read_architecture, read_training_data
from scbinn._learners._network import _loop
from scbinn._predictor import ModelOptions


def simulated(signal, setup=(), **options):
    adata = sb.datasets.simulate(signal, **{"n_donors": 8, "n_cells": 150, "n_genes": 200, "effect": 1.5} | options)
    sb.pp.pathway_masks(adata)
    sb.pp.spatial_neighbors(adata, library_key="donor")
    sb.model.BINN.setup_anndata(adata, labels_key="label", **{"group_key": "donor"} | dict(setup))
    return adata


@pytest.fixture
def steps(monkeypatch):
    """List the number of cases of each step."""
    sizes = []
    step = _loop.TrainingLoop.step
    monkeypatch.setattr(
        _loop.TrainingLoop, "step", lambda loop, batch: sizes.append(len(batch.cases)) or step(loop, batch)
    )
    return sizes


@pytest.mark.parametrize("options", [{}, {"effect": 0}, {"n_cells": 600}])
def test_a_linear_or_absent_signal_takes_no_step(options, steps):
    model = sb.tl.train(simulated("niche", **options), progress_bar=False)
    assert (steps, model.module.network) == ([], None)


def test_an_interaction_is_learned_beside_a_graph_that_has_nothing_to_do_with_it(steps):
    model = sb.tl.train(simulated("interaction", {"graph_key": "spatial"}), progress_bar=False)
    assert model.held_out["auroc"]["BINN"] > 0.9 > 0.7 > model.held_out["auroc"]["Linear path"]
    assert len(steps) <= 4 * 450


def test_given_epochs_go_over_all_cells(steps):
    adata = simulated("niche")
    sb.tl.train(adata, max_epochs=3, progress_bar=False)
    assert steps[:3] == [adata.n_obs] * 3


def test_minibatches_take_bags_of_several_samples_and_each_cell_once():
    adata = simulated("donor", {"sample_key": "donor"}, n_cells=3000, n_genes=40)
    setup = Setup.read(adata)
    architecture = read_architecture(adata, setup, None, ModelOptions())
    coverage = architecture.coverage(read_training_data(adata, setup, architecture))
    rows = np.arange(8) > 0
    plans = plan_minibatches(coverage, rows, architecture.memory_estimate(coverage), 99, senders=rows, seed=0)
    subgraphs = [plan.subgraphs["reactome"] for plan in plans]
    case_of = coverage.dataset.case_of
    assert sorted(np.concatenate([each.cells for each in subgraphs])) == list(np.flatnonzero(rows[case_of]))
    for plan, subgraph in zip(plans, subgraphs, strict=True):
        assert len(plan.cases) > 1
        assert len(subgraph.cells) < 8500
        np.testing.assert_array_equal(plan.cases[subgraph.slots], case_of[subgraph.cells])


@pytest.mark.parametrize("setup", [{}, {"graph_key": "spatial", "batch_key": "donor"}])
def test_an_atlas_is_fitted_on_a_share_of_its_cells_and_predicted_whole(setup, monkeypatch):
    monkeypatch.setattr(_subsample, "MAX_CELLS", 600)
    monkeypatch.setattr(_subsample, "_MIN_OF_CLASS", 50)
    monkeypatch.setattr(_subsample, "_PIECE_SIZE", 60)
    adata = simulated("niche", setup, n_cells=300)
    model = sb.tl.train(adata, progress_bar=False)
    assert len(model.train_indices) == pytest.approx(600, rel=0.2)
    unseen = ~np.isin(np.arange(adata.n_obs), model.train_indices)
    assert roc_auc_score(adata.obs["label"][unseen] == "case", model.predict()["case"][unseen]) > 0.98

    # The others' values have no part in it.
    adata.X = sparse.diags(np.where(unseen, 3.0, 1.0)) @ adata.X
    np.testing.assert_allclose(sb.tl.train(adata, progress_bar=False).held_out["auroc"], model.held_out["auroc"])


def test_a_rare_class_keeps_all_cells_in_the_fit(monkeypatch):
    monkeypatch.setattr(_subsample, "MAX_CELLS", 300)
    adata = simulated("niche")
    assert len(sb.tl.train(adata, progress_bar=False).train_indices) == adata.n_obs


def test_a_share_of_an_atlas_has_every_section_and_all_of_a_rare_class(monkeypatch):
    monkeypatch.setattr(_subsample, "MAX_CELLS", 600)
    monkeypatch.setattr(_subsample, "_PIECE_SIZE", 40)
    adata = simulated("niche", n_cells=300)
    adata.obs["label"] = np.where(np.arange(adata.n_obs) % 500 == 0, "rare", adata.obs["label"])
    sb.pp.spatial_neighbors(adata, library_key="donor")
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor", graph_key="spatial")
    drawn = adata.obs.iloc[sb.tl.train(adata, progress_bar=False).train_indices]
    assert len(drawn) < 1000
    assert drawn["donor"].nunique() == adata.obs["donor"].nunique()
    assert (drawn["label"] == "rare").sum() == (adata.obs["label"] == "rare").sum()


def test_the_network_is_ranked_on_a_share_of_an_atlas(monkeypatch):
    monkeypatch.setattr(_subsample, "MAX_CELLS", 1200)
    monkeypatch.setattr(_subsample, "_MIN_OF_CLASS", 50)
    adata = simulated("interaction", n_cells=300, n_genes=300, n_planted=15)
    table = sb.tl.rank_pathways(adata, progress_bar=False).head(2)
    assert (table["evidence"].tolist(), table["padj"].max() < 0.05) == (["network"] * 2, True)


def test_a_graph_that_is_too_large_to_keep_prepared_gives_the_same(monkeypatch):
    model = sb.tl.train(simulated("niche", {"graph_key": "spatial"}), sb.Encoder(linear_path=False), max_epochs=2)
    expected = model.predict(batch_size=200)
    monkeypatch.setattr(_planning, "_MAX_PREPARED_EDGES", 0)
    np.testing.assert_array_equal(model.predict(batch_size=200), expected)
