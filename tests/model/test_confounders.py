"""Batches and covariates."""

import anndata
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from helpers import cite_seq, clinic, patients, prepare_cite, quick, quick_cv, with_values
from sklearn.metrics import roc_auc_score
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

import scbinn as sb
from scbinn._data import Setup
from scbinn._estimators import BINNEstimator, baselines_for, read_architecture, read_training_data
from scbinn._learners import FitOptions
from scbinn._predictor import ModelOptions

BINN = sb.model.BINN
COVARIATES = {"continuous_covariate_keys": ["age"], "categorical_covariate_keys": ["sex"]}
BY_CELL = {"sample_key": None, "group_key": "donor"}


def auroc(adata, **options):
    return quick_cv(adata, **options).scores["auroc"].mean()


def design_of(obs):
    return sm.add_constant(pd.DataFrame({"sex": obs["sex"] == "m", "age": obs["age"]}).astype(float))


def test_a_batch_that_follows_a_meaningless_label_predicts_nothing_once_named():
    assert auroc(clinic(batch_key=None)) > 0.75
    assert np.mean([auroc(clinic(seed), rng=seed) for seed in range(10)]) == pytest.approx(0.5, abs=0.1)


@pytest.mark.parametrize("setup", [{}, BY_CELL])
def test_a_real_effect_beside_the_batch_is_learned_and_explained(setup):
    adata = clinic(effect=0.8, **setup)
    assert auroc(adata) > 0.8
    sb.tl.attribute(adata, quick(adata))
    scores = sb.get.attributions(adata)["score"]
    assert scores["M0"] > 0.6 * scores.sum()


def test_baselines_and_the_papers_network_are_adjusted_too():
    models = {"paper": sb.Encoder.paper(conv=None)}
    options = {"models": models, "baselines": True, "max_epochs": 20, "n_folds": 2}
    unadjusted = quick_cv(clinic(n_strays=2, batch_key=None, **BY_CELL), **options).summary()["auroc"]
    adjusted = quick_cv(clinic(n_strays=2, **BY_CELL), **options).summary()["auroc"]
    assert unadjusted[["paper", "Ridge"]].min() > 0.65
    assert adjusted.max() < 0.62


@pytest.mark.parametrize("labels", [{"labels_key": "sick"}, {"labels_key": "event", "time_key": "time"}])
def test_nothing_fitted_depends_on_held_out_labels(labels):
    adata = patients(n_rows=90)
    held_out = (np.arange(90) < 20) | (adata.obs["site"] == "C").to_numpy()
    other = adata.copy()
    for key in ["sick", "event", "time"]:
        other.obs.loc[held_out, key] = adata.obs.loc[held_out, key].to_numpy()[::-1]

    def predictions(data):
        BINN.setup_anndata(data, **labels, **COVARIATES, batch_key="site")
        setup = Setup.read(data)
        architecture = read_architecture(data, setup, None, ModelOptions())
        dataset = read_training_data(data, setup, architecture)
        options = FitOptions(max_epochs=2, progress_bar=False)
        estimators = [
            BINNEstimator(architecture, options),
            *baselines_for(dataset, architecture, options, {}, None).values(),
        ]
        return [estimator.fit(dataset, ~held_out).predict(dataset, held_out) for estimator in estimators]

    np.testing.assert_array_equal(predictions(adata), predictions(other))


def test_a_shift_of_one_training_batch_changes_no_prediction():
    adata = patients()
    adata.obs["sick"] = adata.obs["state"] > 0
    BINN.setup_anndata(adata, labels_key="sick", batch_key="site")
    shifted = with_values(adata, adata.X + 0.7 * np.outer(adata.obs["site"] == "A", np.ones(60)))
    difference = quick(adata).predict()[True] - quick(shifted).predict()[True]
    assert difference.groupby(adata.obs["site"]).mean().abs().max() < 0.03


@pytest.mark.parametrize(
    ("labels", "reference"),
    [
        ({"labels_key": "sick"}, lambda obs: sm.Logit(obs["sick"], design_of(obs)).fit(disp=0)),
        ({"labels_key": "value"}, lambda obs: sm.OLS(obs["value"], design_of(obs)).fit()),
        (
            {"labels_key": "event", "time_key": "time"},
            lambda obs: sm.PHReg(obs["time"], design_of(obs)[["sex", "age"]], obs["event"], ties="efron").fit(),
        ),
    ],
)
def test_effects_are_those_of_the_usual_regression(labels, reference):
    adata = patients()
    BINN.setup_anndata(adata, **labels, **COVARIATES)
    model = quick(adata, class_weight=None)
    fit = reference(adata.obs)
    effects = model.covariate_effects
    assert list(effects.index) == ["sex: m vs f", "age"]
    np.testing.assert_allclose(effects["effect"], np.asarray(fit.params)[-2:], rtol=0.03)
    np.testing.assert_allclose(effects[["ci_low", "ci_high"]], np.asarray(fit.conf_int())[-2:], rtol=0.05, atol=0.02)
    assert model.held_out.loc[["BINN", "Covariates"], "pval"].max() < 0.05


def test_pathways_get_only_what_they_add_to_a_covariate():
    adata = patients()
    shares = {}
    for name, covariates in {"alone": {}, "adjusted": COVARIATES}.items():
        BINN.setup_anndata(adata, labels_key="value", **covariates)
        sb.tl.attribute(adata, quick(adata))
        scores = sb.get.attributions(adata)["score"]
        shares[name] = scores["M1"] / scores["M0"]
    assert shares["alone"] > 0.2
    assert abs(shares["adjusted"]) < 0.05


def test_survival_curves_are_those_of_a_cox_model():
    adata = patients()
    BINN.setup_anndata(adata, labels_key="event", time_key="time", **COVARIATES)
    model = quick(adata)
    risks = model.predict()
    cox = CoxPHSurvivalAnalysis().fit(risks, Surv.from_arrays(adata.obs["event"], adata.obs["time"]))
    expected = [curve([0.2, 1.0]) for curve in cox.predict_survival_function(risks)]
    curves = model.predict_survival(times=[0.2, 1.0])
    assert curves.index.equals(adata.obs_names)
    assert np.abs(curves.to_numpy() - expected).mean() < 0.025
    with pytest.raises(ValueError, match="from 0 to 2, the longest follow-up"):
        model.predict_survival(times=[1, 5])


def test_covariates_may_be_missing_or_new(caplog):
    adata = patients()
    adata.obs.loc[adata.obs_names[:30], ["age", "sex"]] = np.nan
    BINN.setup_anndata(adata, labels_key="sick", **COVARIATES)
    model = quick(adata)
    assert model.covariate_effects.loc["age", "effect"] == pytest.approx(0.06, abs=0.03)
    new = adata[:30].copy()
    unknown = model.predict(new)
    new.obs["age"] = adata.obs["age"].mean()
    new.obs["sex"] = "M"
    pd.testing.assert_frame_equal(model.predict(new), unknown, atol=1e-5)
    assert "have a 'sex' that training did not see, such as 'M'" in caplog.text
    del new.obs["age"]
    with pytest.raises(ValueError, match="reads the covariate 'age'"):
        model.predict(new)
    pd.testing.assert_frame_equal(model.predict(new, fill_missing=True), unknown, atol=1e-5)


def test_a_covariate_in_another_unit_is_refused_and_a_redundant_one_is_named(caplog):
    adata = patients()
    adata.obs["months"] = 12 * adata.obs["age"]
    BINN.setup_anndata(adata, labels_key="sick", continuous_covariate_keys=["age", "months"])
    assert [record.message[:22] for record in caplog.records if "add nothing" in record.message] == [
        "The covariate 'months'"
    ]
    model = quick(adata)
    adata.obs["age"] *= 12
    with pytest.raises(ValueError, match="Give it in the same unit"):
        model.predict(adata)


def test_a_donors_covariate_is_judged_on_donors_and_not_on_cells():
    adata = clinic(batch_key=None, shift=0, **BY_CELL)
    pvals = []
    for seed in range(6):
        adata.obs["age"] = np.random.default_rng(seed).normal(size=16).repeat(30)
        BINN.setup_anndata(adata, labels_key="label", group_key="donor", continuous_covariate_keys="age")
        pvals.append(quick(adata).covariate_effects.loc["age", "pval"])
    assert np.median(pvals) > 0.2


@pytest.mark.parametrize(
    ("setup", "message"),
    [
        ({"batch_key": "donor"}, "determines labels_key='label': each batch has one label only"),
        ({"labels_key": "three"}, "no batch has both 'apart' and any other class"),
        ({"categorical_covariate_keys": ["label"]}, "which is what the model predicts"),
        ({"categorical_covariate_keys": ["site"]}, "named twice"),
        ({"categorical_covariate_keys": ["donor"]}, "16 categories among 16 samples"),
        ({"continuous_covariate_keys": ["donor"]}, "must hold finite numbers"),
        ({"continuous_covariate_keys": ["by_cell"]}, "varies inside the sample"),
    ],
)
def test_what_cannot_be_adjusted_for_is_refused(setup, message):
    adata = clinic(n_strays=3)
    adata.obs.loc[adata.obs["donor"] == "D05", "site"] = "C"
    adata.obs["three"] = adata.obs["label"].where(adata.obs["site"] != "C", "apart")
    adata.obs["by_cell"] = np.arange(adata.n_obs)
    before = dict(adata.uns["binn_setup"])
    with pytest.raises(ValueError, match=message):
        BINN.setup_anndata(adata, **{"labels_key": "label", "sample_key": "donor", "batch_key": "site"} | setup)
    assert adata.uns["binn_setup"] == before


@pytest.mark.parametrize("setup", [{}, BY_CELL])
def test_the_setup_names_a_column_that_follows_the_label_until_it_is_adjusted_for(setup, caplog):
    adata = clinic(shift=0, **setup)
    assert "follows" not in caplog.text
    adata.obs["Sex"] = np.tile(["f", "m"], 8).repeat(30)
    BINN.setup_anndata(adata, **{"labels_key": "label", "sample_key": "donor"} | setup)
    [message] = [record.message for record in caplog.records if "follows" in record.message]
    assert message.startswith("'site' follows 'label' (R² 0.56")
    assert "batch_key='site'" in message


def test_the_setup_names_depth_and_a_covariate_of_survival(caplog):
    adata = clinic(shift=0, n_strays=4)
    adata.X = adata.X.multiply(1 + (adata.obs["label"] == "sick").to_numpy()[:, None]).tocsr()
    BINN.setup_anndata(adata, labels_key="label", sample_key="donor")
    assert "The sequencing depth follows 'label'" in caplog.text
    BINN.setup_anndata(patients(), labels_key="event", time_key="time")
    assert "continuous_covariate_keys=['age']" in caplog.text


def test_a_mudata_with_gaps_is_adjusted_and_saved(tmp_path):
    mdata = cite_seq(n_donors=12)
    mdata.mod["prot"] = mdata["prot"][30:].copy()
    mdata.update()
    mdata["rna"].obs["run"] = np.arange(mdata.n_obs) // 80
    model = quick(prepare_cite(mdata, batch_key="run", continuous_covariate_keys=["age"], cell_type_key="lineage"))
    zscores = (
        model.estimator.preprocessor.zscores(model._read(mdata, False, True)).load(np.ones(mdata.n_obs, bool)).dense()
    )
    is_protein = np.char.startswith(model.get_var_names(), "prot:")
    assert not zscores[:30, is_protein].any()
    assert np.abs(zscores[80:160].mean(axis=0)).max() < 0.3
    model.save(tmp_path)
    loaded = BINN.load(tmp_path)
    pd.testing.assert_frame_equal(loaded.predict(mdata), model.predict())
    pd.testing.assert_frame_equal(loaded.covariate_effects, model.covariate_effects)


def test_it_runs_from_disk_in_any_order_of_rows(tmp_path):
    adata = patients(n_rows=100)
    BINN.setup_anndata(adata, labels_key="event", time_key="time", batch_key="site", **COVARIATES)
    expected = quick(adata).predict_survival(times=1)
    adata[::-1].copy().write_h5ad(tmp_path / "data.h5ad")
    backed = anndata.read_h5ad(tmp_path / "data.h5ad", backed="r")
    quick(backed).save(tmp_path / "model")
    found = BINN.load(tmp_path / "model").predict_survival(backed, times=1)
    backed.file.close()
    pd.testing.assert_frame_equal(found.iloc[::-1], expected, atol=1e-3)


def test_ordinal_classes_keep_their_order():
    adata = patients()
    BINN.setup_anndata(adata, labels_key="grade", task="ordinal", continuous_covariate_keys=["age"])
    model = quick(adata)
    probabilities = model.predict()
    assert list(probabilities) == ["low", "mid", "high"]
    steps = np.diff(np.log(probabilities), axis=1)
    assert np.ptp(steps[:, 1] - steps[:, 0]) < 1e-3
    assert roc_auc_score(adata.obs["grade"] == "high", probabilities["high"]) > 0.75
    sb.tl.attribute(adata, model)
    assert adata.uns["binn_attribution"]["params"]["target"] == "high"
    assert sb.get.attributions(adata).index[0] == "M0"

    adata.obs["grade"] = adata.obs["grade"].astype(str)
    with pytest.raises(ValueError, match="needs the order of 'high', 'low', 'mid'"):
        BINN.setup_anndata(adata, labels_key="grade", task="ordinal")


def test_an_encoder_follows_the_setups_graph(adata):
    sb.pp.neighbors(adata, n_neighbors=3)
    for graph_key, expected in {"spatial": [None, (1, 6, 36)], "knn": ["gcn", (1, 3)], None: [None, ()]}.items():
        BINN.setup_anndata(adata, labels_key="label", graph_key=graph_key)
        assert sb.get.branches(BINN(adata, sb.Encoder())).iloc[0][["conv", "hops"]].tolist() == expected
