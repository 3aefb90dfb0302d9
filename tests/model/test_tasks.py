import numpy as np
import pandas as pd
import pytest
import torch
from helpers import cite_seq, prepare, prepare_cite, tissue, train, with_values
from sklearn.metrics import r2_score
from sksurv.metrics import concordance_index_censored
from statsmodels.duration.hazard_regression import PHReg

import scbinn as sb
from scbinn._data import Targets
from scbinn._tasks._cox import RiskSets, concordance
from scbinn._tasks._survival import PartialLikelihood

PLAIN = sb.Encoder(conv=None, needs_network=True)


def patients(seed=0, **setup):
    """The interferon genes raise a dose and shorten survival."""
    adata, rng = tissue(n_patients=5, n_cells=60, seed=seed), np.random.default_rng(seed)
    x = rng.normal(size=adata.shape)
    adata, signal = with_values(adata, x), x[:, :5].sum(axis=1)
    death, censoring = rng.exponential(np.exp(-signal)), rng.exponential(5, len(x))
    adata.obs["dose"] = 1e6 + 100 * signal + rng.normal(0, 50, len(x))
    adata.obs["days"], adata.obs["died"] = np.ceil(10 * np.minimum(death, censoring)), death < censoring
    return prepare(adata, **setup)


def tied_cohort(seed, n=60):
    rng = np.random.default_rng(seed)
    return rng.integers(1, 12, n).astype(float), (rng.random(n) < 0.7).astype(float), rng.normal(size=(n, 3))


@pytest.mark.parametrize("seed", range(5))
def test_the_cox_loss_and_its_gradient_equal_statsmodels_with_ties_and_censoring(seed):
    times, events, x = tied_cohort(seed)
    beta = torch.tensor([0.5, -2.0, 0.1], dtype=torch.float64, requires_grad=True)
    loss = RiskSets(times, events).loss(torch.tensor(x) @ beta)
    reference = PHReg(times, x, status=events, ties="efron")
    assert loss.item() == pytest.approx(-reference.loglike(beta.detach().numpy()), rel=1e-10)
    np.testing.assert_allclose(torch.autograd.grad(loss, beta)[0], -reference.score(beta.detach().numpy()), rtol=1e-8)
    assert RiskSets(times, events).loss(torch.tensor(x) @ beta + 5000).item() == pytest.approx(loss.item())


@pytest.mark.parametrize("seed", range(5))
def test_concordance_equals_scikit_survival_with_tied_times_and_risks(seed):
    times, events, x = tied_cohort(seed)
    risks = x[:, 0].round(1)
    assert concordance(times, events, risks) == pytest.approx(concordance_index_censored(events > 0, times, risks)[0])
    assert np.isnan(concordance(times, 0 * events, risks))


def test_batches_are_ranked_against_the_whole_cohort():
    times, events, x = tied_cohort(0)
    risks, batches = torch.tensor(x[:, :1], requires_grad=True), torch.arange(60).view(-1, 2)
    objective = PartialLikelihood(Targets("survival", [], events, times), np.ones(60, dtype=bool))
    for _ in range(2):
        total = sum(objective.loss(risks[cases], cases) for cases in batches)
    whole = RiskSets(times, events).loss(risks[:, 0])
    torch.testing.assert_close(total, whole)
    torch.testing.assert_close(*(torch.autograd.grad(loss, risks)[0] for loss in (total, whole)))


@pytest.mark.parametrize("batch_size", [None, 50])
def test_regression_predicts_in_the_labels_units(batch_size):
    adata, new = patients(labels_key="dose"), patients(1)
    adata.obs.loc[adata.obs_names[::7], "dose"] = np.nan
    model = train(adata, PLAIN, max_epochs=100, batch_size=batch_size)
    assert (model.task, model.classes, model.predict().columns.tolist()) == ("regression", [], ["dose"])
    assert r2_score(new.obs["dose"], model.predict(new)) > 0.85
    assert np.polyfit(model.predict(new)["dose"] - 1e6, new.obs["dose"], 1)[0] == pytest.approx(1, abs=0.15)
    assert model.history["validation_r2"].max() > 0.7


@pytest.mark.parametrize("batch_size", [None, 10])
def test_survival_ranks_new_patients(batch_size):
    adata, new = patients(labels_key="died", time_key="days"), patients(1)
    adata.obs.loc[adata.obs_names[::7], "days"] = np.nan
    model = train(adata, PLAIN, max_epochs=60 if batch_size is None else 8, batch_size=batch_size)
    assert concordance_index_censored(new.obs["died"], new.obs["days"], model.predict(new)["risk"])[0] > 0.8
    assert model.predict()["risk"].iloc[model.train_indices].mean() == pytest.approx(0, abs=1e-5)
    assert model.history["validation_c_index"].max() > 0.8


@pytest.mark.parametrize("target", [None, "low"])
@pytest.mark.parametrize("setup", [{"labels_key": "dose"}, {"labels_key": "died", "time_key": "days"}])
def test_attributions_of_a_value_or_risk_contrast_its_high_and_low_side(setup, target):
    adata = patients(**setup)
    model = train(adata, PLAIN, max_epochs=40, validation_size=0)
    sb.tl.predict(adata, model)
    sb.tl.attribute(adata, model, target=target)
    output = adata.obs["binn_prediction"]
    sides = output if "time_key" in setup else adata.obs["dose"]
    chosen, sign = (sides > sides.mean(), 1) if target is None else (sides <= sides.mean(), -1)
    reference = with_values(adata, np.tile(adata.X[~chosen].mean(axis=0), (300, 1)))
    expected = sign * (output - model.predict(reference, check_scale=False).iloc[:, 0])[chosen].mean()
    scores = sb.get.attributions(adata)["score"]
    assert (scores.index[0], scores.sum()) == ("ifn", pytest.approx(expected, rel=0.01))
    assert ("log hazard" if "time_key" in setup else "dose") in sb.pl.attribution(adata).get_xlabel()
    assert sb.pl.history(model).get_ylabel() != "Cross-entropy"


@pytest.mark.parametrize("setup", [{"labels_key": "age"}, {"labels_key": "event", "time_key": "age"}])
def test_values_and_risks_of_samples(setup):
    mdata = cite_seq(n_donors=12)
    mdata.obs["event"] = 1
    predictions = train(prepare_cite(mdata, **setup), max_epochs=60).predict(prepare_cite(cite_seq(seed=1))).iloc[:, 0]
    older = predictions * (-1 if "time_key" in setup else 1)
    assert older[1::2].min() > older[::2].max()


@pytest.mark.parametrize("convert", [int, float, "boolean", "category"])
def test_events_of_any_type_give_the_same(convert):
    adata = patients(labels_key="died", time_key="days")
    expected = train(adata, PLAIN).predict()
    adata.obs["died"], adata.obs["days"] = adata.obs["died"].astype(convert), adata.obs["days"].astype(int)
    pd.testing.assert_frame_equal(train(adata, PLAIN).predict(), expected)


@pytest.mark.parametrize(
    ("column", "spoil", "message"),
    [
        ("died", lambda died: died.map({True: "Dead", False: "Alive"}), "1 or True for an event"),
        ("died", lambda died: died + 1, "and it has '2'"),
        ("died", lambda died: died & False, "needs an event"),
        ("days", lambda days: days - 2, "is negative for 'cell"),
        (
            "days",
            lambda days: days.astype(object).mask(days == 1, "one week"),
            "finite numbers, and has 'one week'",
        ),
    ],
)
def test_survival_labels_that_could_be_misread_are_refused(column, spoil, message):
    adata = patients()
    adata.obs[column] = spoil(adata.obs[column])
    with pytest.raises(ValueError, match=message):
        sb.model.BINN.setup_anndata(adata, labels_key="died", time_key="days")


def test_whole_values_stay_values_when_a_mudata_makes_them_integers():
    def as_read(mdata):
        mdata.obs["years"] = mdata["rna"].obs["age"].astype(int)
        return mdata

    few = cite_seq()
    few.obs["years"] = few["rna"].obs["age"]
    assert sb.model.BINN(as_read(prepare_cite(few, labels_key="years"))).task == "regression"
    assert (
        sb.model.BINN(prepare_cite(as_read(cite_seq(n_donors=40, n_cells=4)), labels_key="years")).task == "regression"
    )
    with pytest.raises(ValueError, match="could be values or classes"):
        prepare_cite(few, labels_key="years")
    for task in ["regression", "classification"]:
        assert sb.model.BINN(prepare_cite(few, labels_key="years", task=task)).task == task
