"""What is shown is the model that predicts."""

import numpy as np
import pandas as pd
import pytest
from helpers import caption, cite_seq, patients, prepare, prepare_cite, tissue, train

import scbinn as sb
from scbinn._estimators import _recipe


@pytest.fixture(scope="module")
def linear():
    return sb.tl.train(prepare(tissue()), sb.Encoder(conv=None), progress_bar=False)


@pytest.mark.parametrize(
    "fields", [{"conv": "gcn"}, {"conv": "gat"}, {"conv": "mpnn"}, {"mask": "shuffled"}, {"mask": "dense"}]
)
def test_what_is_named_is_trained_and_counts(fields, linear):
    model = sb.tl.train(prepare(tissue()), sb.Encoder(**fields), progress_bar=False)
    assert model.module.network_weight >= 0.25
    assert model.history["train_loss"].iloc[-1] < model.history["train_loss"].iloc[0] / 2
    assert (model.predict() - linear.predict()).abs().max().max() > 0.01
    assert model.held_out.loc["BINN", "auroc"] > 0.95


def test_a_saved_model_remembers_what_was_named(tmp_path, linear, adata):
    for name, model in {"named": train(adata, sb.Encoder(conv="gcn")), "linear": linear}.items():
        model.save(tmp_path / name)
        loaded = sb.model.BINN.load(tmp_path / name, adata)
        assert (loaded.fingerprint, repr(loaded)) == (model.fingerprint, repr(model))
        loaded.train(max_epochs=1, progress_bar=False)
        assert (loaded.module.network is None) == (name == "linear")


def test_a_linear_model_says_so_everywhere(linear, adata, caplog):
    sb.tl.train(adata, sb.Encoder(conv=None), progress_bar=False)
    assert "Learned a linear model" in caplog.text
    assert "A linear model" in repr(linear)
    assert sb.get.branches(linear)[["conv", "network"]].values.tolist() == [[None, False]]
    sb.tl.attribute(adata, linear)
    assert "linear model" in caption(sb.pl.attribution(adata))
    assert linear.best_epoch is None
    for ask in [lambda: linear.history, lambda: sb.pl.history(linear)]:
        with pytest.raises(ValueError, match="linear, and has no history"):
            ask()


def test_a_linear_model_writes_no_attention_and_clears_an_earlier_ones(mdata):
    sb.tl.predict(mdata, train(mdata, sb.Encoder(conv="gcn")))
    assert "binn_attention" in mdata.obs
    model = sb.tl.train(mdata, progress_bar=False)
    sb.tl.predict(mdata, model)
    assert not [key for key in [*mdata.obs, *mdata.obsm] if "attention" in key]
    with pytest.raises(ValueError, match="linear, and has no attention"):
        model.get_attention()


@pytest.mark.parametrize("level", [1, 2])
def test_a_linear_models_units_add_up_to_its_log_odds(linear, level):
    units = linear.get_latent_representation(level=level)
    predictions = np.log(linear.predict())
    assert np.ptp(predictions["tumor"] - predictions["normal"] - units.sum(axis=1)) < 0.03
    assert units.std().idxmax() == ["ifn", "immune"][level - 1]


def test_its_units_add_up_to_a_value_in_the_labels_unit():
    adata = patients()
    adata.obs["value"] *= 100
    sb.model.BINN.setup_anndata(adata, labels_key="value")
    model = sb.tl.train(adata, progress_bar=False)
    assert np.ptp(model.predict()["value"] - model.get_latent_representation().sum(axis=1)) < 0.01


def test_of_several_classes_a_unit_shows_the_contrast_that_it_tells():
    adata = patients()
    adata.obs["kind"] = np.resize(list("abc"), adata.n_obs)
    adata.X[adata.obs["kind"] == "a", 24:36] += 1
    adata.X[adata.obs["kind"] == "b", 36:48] += 1
    sb.model.BINN.setup_anndata(adata, labels_key="kind")
    units = sb.tl.train(adata, progress_bar=False).get_latent_representation()
    correlations = pd.get_dummies(adata.obs["kind"]).apply(units.corrwith).abs()
    assert (correlations.loc["M2", "a"] > 0.8, correlations.loc["M3", "b"] > 0.8) == (True, True)


def test_a_pooled_models_units_follow_each_cells_type():
    mdata = prepare_cite(cite_seq(), cell_type_key="lineage")
    units = sb.tl.train(mdata, progress_bar=False).get_latent_representation()["ifn"]
    means = units.groupby([mdata["rna"].obs["lineage"], mdata["rna"].obs["status"]], observed=True).mean().unstack()
    gaps = means["sick"] - means["healthy"]
    assert gaps["T"] > 5 * abs(gaps["B"])


def test_tune_searches_what_can_change_the_model():
    adata = patients(n_rows=90, n_genes=240)
    sb.model.BINN.setup_anndata(adata, labels_key="sick")
    options = {"n_trials": 3, "n_folds": 2, "metric": "log_loss", "independent_rows": True, "progress_bar": False}
    trials = sb.tl.tune(adata, **options).trials
    assert (list(trials), trials["log_loss"].nunique()) == (["log_loss", "n_top_features"], 3)
    model = sb.tl.tune(adata, space={"lr": (0.003, 0.03)}, max_epochs=5, **options)
    assert model.trials["log_loss"].nunique() == 3
    assert (model.module.network is None) == (model.trials.index[0] == 0)


def test_they_do_so_over_the_scales_of_a_tissue_too(monkeypatch):
    monkeypatch.setattr(_recipe, "promise", lambda *_: None)
    model = sb.tl.train(prepare(tissue()), progress_bar=False)
    model.module.paths["0"].coefficients[:, 1:] += 0.2 * model.module.paths["0"].coefficients[:, :1]
    predictions = np.log(model.predict(check_scale=False))
    gaps = predictions["tumor"] - predictions["normal"] - model.get_latent_representation().sum(axis=1)
    assert np.ptp(gaps) < 0.01
