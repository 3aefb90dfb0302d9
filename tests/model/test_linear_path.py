from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import log_normalized, prepare, tissue, train
from scipy import sparse
from sklearn.linear_model import Ridge
from sklearn.metrics import log_loss, roc_auc_score
from torch.testing import assert_close

import scbinn as sb
from scbinn._data import Splits, View
from scbinn._estimators import _candidates
from scbinn._learners import LeastSquares, Matrix
from scbinn._learners import Ridge as OurRidge
from scbinn._learners._ridge import _lanczos
from scbinn.nn import SparseTiles, _ops, plain_torch


def simulated(signal="niche", **options):
    adata = sb.datasets.simulate(signal, **{"n_donors": 8, "n_cells": 60, "n_genes": 300} | options)
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    return adata


def fit(adata, **options):
    return train(adata, **{"validation_size": 0, "max_epochs": 3} | options)


@pytest.mark.parametrize("shape", [(60, 8), (18, 100)])
def test_every_penalty_and_fold_is_scikit_learns_ridge(shape, monkeypatch):
    monkeypatch.setattr(_lanczos, "_TOLERANCE", 0)
    rng = np.random.default_rng(0)
    n_cases, n_columns = shape
    x = rng.normal(size=shape) + 1
    y = x[:, :2] + rng.normal(size=(n_cases, 2))
    prior_sd = rng.uniform(0.5, 2, n_columns)
    cases = np.arange(n_cases)
    fold_of = cases % 3
    fits = [fold_of != fold for fold in range(4)]
    splits = Splits(fold_of, cases, fits, [View(fits[3], 3, cases, fold_of)])
    weights = np.column_stack(fits) * rng.uniform(0.5, 2, (n_cases, 1))
    weights /= weights.sum(axis=0)
    responses = torch.tensor(y).float()[:, None].repeat(1, 4, 1)
    problem = LeastSquares(splits, torch.tensor(weights).float(), responses, None).among(fits[3])
    path = OurRidge(Matrix.of_table(x), problem).path(np.tile(prior_sd[:, None], 4))
    for fitted, share in zip(path, _lanczos._PENALTIES.tolist(), strict=True):
        penalty = share * (x * prior_sd).var(axis=0).sum()
        *inner, whole = (Ridge(penalty).fit(x * prior_sd, y, each) for each in weights.T)
        np.testing.assert_allclose(fitted.terms.linear[""].weights[:, 0], whole.coef_.T * prior_sd[:, None], atol=2e-3)
        for fold, ridge in enumerate(inner):
            expected = ridge.predict(x[fold_of == fold] * prior_sd) - weights[:, fold] @ y
            np.testing.assert_allclose(fitted.views[0][fold_of == fold], expected, atol=5e-3)


@pytest.mark.parametrize("n_lanes", [1, 16, 35])
@pytest.mark.parametrize("n_rows", [1, 6, 103])
@pytest.mark.parametrize("columns", [[0, 4, 5], [0, 1, 3, 4, 5, 8], list(range(9))])
def test_products_with_a_table_equal_torchs(n_rows, n_lanes, columns):
    torch.manual_seed(0)
    table = torch.randn(n_rows, 9)
    design = Matrix.of_table(table.numpy(), np.ones(n_rows, dtype=bool)).among(torch.tensor(columns))
    weights = torch.randn(len(columns), n_lanes)
    by_row = torch.randn(n_rows, n_lanes)
    np.testing.assert_allclose(design.matmat(weights), table[:, columns] @ weights, atol=1e-5)
    np.testing.assert_allclose(design.rmatmat(by_row), table[:, columns].T @ by_row, atol=1e-4)


@pytest.mark.parametrize("n_lanes", [1, 7, 16, 35])
def test_products_with_many_lanes_equal_the_dense_ones(n_lanes):
    torch.manual_seed(0)
    stored = torch.randn(600, 40) * (torch.rand(600, 40) < torch.linspace(0, 1, 40)[torch.randperm(40)])
    offset = torch.randn(40)
    factors, loadings = torch.randn(600, 2), torch.randn(2, 40)
    lacking, spans = (torch.rand(600, 1) < 0.3).float(), (torch.rand(1, 40) < 0.5).float()
    features = torch.arange(1, 40, 3)
    tiles = SparseTiles.from_csr(stored.to_sparse_csr(), offset=offset)
    tiles = replace(tiles, gaps=(lacking, spans), low_rank=(factors, loadings))._of_features(features)
    dense = (stored + offset * (1 - lacking @ spans) + factors @ loadings)[:, features]
    weights = torch.randn(len(features), n_lanes)
    by_cell = torch.randn(600, n_lanes)

    def check():
        assert_close(_ops.times(tiles, weights), dense @ weights, atol=1e-4, rtol=1e-4)
        assert_close(_ops.transposed_times(tiles, by_cell), dense.T @ by_cell, atol=1e-4, rtol=1e-4)

    check()
    with plain_torch():
        check()


def test_the_held_out_score_promises_no_more_than_new_donors_get(caplog):
    adata = simulated(n_donors=16, effect=0.3)
    is_new = adata.obs["donor"].cat.codes >= 8
    model = fit(adata[~is_new].copy())
    truth = adata.obs["label"][is_new] == "control"
    predicted = model.predict(adata[is_new].copy())["control"]
    assert 0 < roc_auc_score(truth, predicted) - model.held_out.loc["BINN", "auroc"] < 0.1
    assert 0 < model.held_out.loc["BINN", "log_loss"] - log_loss(truth, predicted) < 0.1
    assert model.held_out.loc["BINN", "pval"] < 0.01
    assert "by donor, chance 0.50" in caplog.text


@pytest.mark.parametrize("n_top_features", [None, 20])
def test_labels_without_a_cause_get_dont_know(n_top_features):
    """Donors differ in every gene, so the training cells could be told apart by heart."""
    losses = []
    pvalues = []
    for seed in range(5):
        adata = simulated("donor", n_donors=20, n_cells=20, effect=0, donor_effect=0.5, rng=seed)
        is_new = adata.obs["donor"].cat.codes >= 12
        model = fit(adata[~is_new].copy(), n_top_features=n_top_features)
        losses.append(log_loss(adata.obs["label"][is_new], model.predict(adata[is_new].copy())))
        pvalues.append(model.held_out.loc["BINN", "pval"])
    assert np.mean(losses) < np.log(2) + 0.05
    assert np.median(pvalues) > 0.1


def test_one_telling_gene_is_not_drowned_by_the_rest():
    adata = log_normalized(simulated("donor", n_donors=20, n_cells=20, effect=0, donor_effect=0.5))
    adata.X[:, 0] = 2.0 * (adata.obs["label"] == "case")
    sb.model.BINN.setup_anndata(adata, labels_key="label", sample_key="donor")
    model = fit(adata)
    sb.tl.attribute(adata, model, target="case")
    assert model.held_out.loc["BINN", "auroc"] > 0.9
    assert sb.get.attributions(adata, level=0).index[0] == adata.var_names[0]


def test_a_graph_that_misleads_is_not_averaged_over():
    adata = tissue()
    adata.obsm["spatial"] = np.random.default_rng(1).random((160, 2))
    model = fit(prepare(adata))
    own, *averaged = model.module.paths["0"].coefficients.abs().sum(dim=(0, 2))
    assert sum(averaged) < 0.1 * own


@pytest.mark.parametrize(("signal", "is_kept"), [("niche", False), ("interaction", True)])
def test_the_network_is_kept_only_where_it_adds(signal, is_kept):
    adata = simulated(signal, n_cells=100, effect=1.5)
    model = sb.tl.train(adata, progress_bar=False)
    sb.tl.attribute(adata, model, target="case")
    planted = set(adata.var["planted"]) - {""}
    assert set(sb.get.attributions(adata).index[: len(planted)]) == planted
    assert (model.module.network is not None) == is_kept
    assert model.held_out.loc["BINN", "auroc"] > 0.9
    assert (model.held_out.loc["Linear path", "auroc"] < 0.7) == is_kept


def test_a_shared_gene_credits_the_pathway_that_the_data_support():
    adata = simulated()
    sb.tl.attribute(adata, fit(adata), target="case")
    terms = sb.get.attributions(adata)
    genes = sb.get.attributions(adata, level=0)["score"][adata.var_names[adata.var["planted"] != ""]]
    assert terms["name"].iloc[0] == "Interferon Signaling"
    assert terms["score"].iloc[0] == pytest.approx(genes.sum(), rel=1e-3)
    assert terms.query("score > 0")["enrichment"].dropna().is_monotonic_decreasing


def test_a_large_term_does_not_lead_for_its_size():
    adata = simulated(n_planted=5, effect=0.6)
    sb.tl.attribute(adata, fit(adata), target="case")
    terms = sb.get.attributions(adata).query("annotated")
    assert terms["name"].iloc[0] == "Interferon Signaling"
    assert terms[["enrichment", "n_features"]].corr("spearman").iloc[0, 1] < 0.1


def test_values_and_risks_are_calibrated():
    adata = simulated(n_donors=16)
    rng = np.random.default_rng(0)
    cause = 2.0 * (adata.obs["label"] == "case")
    adata.obs["value"] = cause + rng.normal(size=adata.n_obs)
    adata.obs["time"] = rng.exponential(np.exp(-cause))
    adata.obs["event"] = True
    is_new = adata.obs["donor"].cat.codes >= 8
    for setup in [{"labels_key": "value", "task": "regression"}, {"labels_key": "event", "time_key": "time"}]:
        sb.model.BINN.setup_anndata(adata, group_key="donor", **setup)
        predicted = fit(adata[~is_new].copy()).predict(adata[is_new].copy()).iloc[:, 0]
        assert np.polyfit(predicted, cause[is_new], 1)[0] == pytest.approx(1, abs=0.25)


def test_sparse_and_dense_values_give_the_same():
    adata = simulated()
    dense = adata.copy()
    dense.X = sparse.csr_array(adata.X).toarray()
    np.testing.assert_allclose(fit(dense).predict(), fit(adata).predict(), atol=1e-5)


@pytest.mark.parametrize("budget", [0, 2**30])
def test_copying_the_selected_columns_changes_no_prediction(budget, monkeypatch):
    adata = simulated("donor")
    options = {"n_top_features": 60, "batch_size": 100, "max_epochs": 1}
    monkeypatch.setattr(_candidates, "storage_budget", lambda _: budget)
    copied = train(adata, **options).predict()
    monkeypatch.setattr(Matrix, "among", lambda matrix, columns: replace(matrix, columns=columns))
    np.testing.assert_allclose(copied, train(adata, **options).predict(), atol=1e-4)
