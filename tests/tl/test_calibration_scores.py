import numpy as np
import pytest
from helpers import cite_seq, prepare_cite
from sklearn.metrics import brier_score_loss, log_loss
from sklearn.utils.class_weight import compute_sample_weight
from statsmodels.duration.hazard_regression import PHReg

import scbinn as sb
from scbinn._base.hazards import fit_cox
from scbinn._data import Targets
from scbinn._evaluation import scores_of_a_guess
from scbinn._evaluation._metrics import LOWER_IS_BETTER
from scbinn._tasks import _TASKS, make_task


def class_scores(truth, probabilities, learned=None):
    """Score held-out cases after training on one case of each `learned` class."""
    classes = list(range(probabilities.shape[1]))
    values = np.r_[truth, classes if learned is None else learned].astype(float)
    training = np.arange(len(values)) >= len(truth)
    task = make_task("classification", "y", classes)
    return task.score(Targets("classification", classes, values), training, np.flatnonzero(~training), probabilities, 1)


def risk_scores(times, events, risks):
    targets = Targets("survival", [], np.asarray(events, dtype=float), np.asarray(times, dtype=float))
    cases = np.arange(len(times))
    return make_task("survival", "y", []).score(targets, cases < 0, cases, np.asarray(risks)[:, None], 1)


@pytest.mark.parametrize("frequencies", [[0.9, 0.1], [0.6, 0.3, 0.1], [0.8, 0, 0.2], [1, 0]])
def test_log_loss_and_brier_score_equal_scikit_learns_with_balanced_weights(frequencies):
    rng = np.random.default_rng(0)
    n_classes = len(frequencies)
    truth = rng.choice(n_classes, 100, p=frequencies)
    probabilities = rng.dirichlet(np.ones(n_classes), 100)
    probabilities[0] = np.eye(n_classes)[(truth[0] + 1) % n_classes]  # A certain mistake.
    options = {"sample_weight": compute_sample_weight("balanced", truth), "labels": range(n_classes)}
    scores = class_scores(truth, probabilities)
    assert scores["log_loss"] == pytest.approx(log_loss(truth, probabilities, **options))
    assert scores["brier"] == pytest.approx(brier_score_loss(truth, probabilities, **options))


@pytest.mark.parametrize(("n_classes", "brier"), [(2, 0.25), (4, 0.75)])
def test_a_guess_scores_the_same_whatever_the_classes_sizes(n_classes, brier):
    scores = class_scores([0] * 9 + [1], np.full((10, n_classes), 1 / n_classes))
    expected = pytest.approx({"log_loss": np.log(n_classes), "brier": brier})
    assert {metric: scores[metric] for metric in ["log_loss", "brier"]} == expected
    assert scores_of_a_guess(n_classes) == expected


def test_cases_of_a_class_that_training_lacks_are_left_out():
    probabilities = np.array([[0.8, 0.2, 0], [0.4, 0.6, 0], [0.5, 0.5, 0]])
    scores = class_scores([0, 1, 2], probabilities, learned=[0, 1])
    assert scores["log_loss"] == pytest.approx(-np.log([0.8, 0.6]).mean())
    assert scores["brier"] == pytest.approx((0.08 + 0.32) / 2)
    assert "training rows lack '2'" in scores["note"]
    assert np.isnan(class_scores([2, 2, 2], probabilities, learned=[0, 1])["log_loss"])


def test_results_and_tasks_agree_on_what_is_a_loss():
    assert {metric for task in _TASKS for metric in task.losses} == LOWER_IS_BETTER


@pytest.mark.parametrize("stretch", [1e-4, 1, 30, -1])
def test_the_calibration_slope_is_the_cox_coefficient_of_statsmodels(stretch):
    rng = np.random.default_rng(0)
    risks = rng.normal(size=300)
    times = np.ceil(10 * rng.exponential(np.exp(-risks)))
    events = rng.random(300) < 0.7
    expected = PHReg(times, risks[:, None], events, ties="efron").fit().params[0]
    assert risk_scores(times, events, stretch * risks + 5)["calibration_slope"] == pytest.approx(expected / stretch)


def test_stratified_cox_regression_equals_that_of_statsmodels():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(200, 3))
    strata = rng.integers(3, size=200)
    times = np.ceil(10 * rng.exponential(np.exp(strata - x[:, 0])))
    events = rng.random(200) < 0.7
    expected = PHReg(times, x, events, strata=strata, ties="efron").fit()
    fit = fit_cox(times, events, x, strata=strata)
    np.testing.assert_allclose(fit.coefficients, expected.params, atol=1e-6)
    np.testing.assert_allclose(fit.covariance, expected.cov_params(), atol=1e-6)


@pytest.mark.parametrize(
    ("events", "risks", "note"),
    [
        ([1, 1, 1, 0], [2.0, 2, 2, 2], "no finite slope"),
        ([1, 1, 1, 0], [4.0, 3, 2, 1], "no finite slope"),
        ([1, 1, 1, 0], [1.0, 2, 2.001, 9], "no finite slope"),
        ([0, 0, 0, 0], [1.0, 3, 2, 4], "No event"),
    ],
)
def test_a_slope_that_is_not_finite_is_nan_and_says_why(events, risks, note):
    scores = risk_scores([1, 2, 3, 4], events, risks)
    assert np.isnan(scores["calibration_slope"])
    assert note in scores["note"]


@pytest.mark.parametrize("metric", ["log_loss", "brier"])
def test_tuning_minimises_a_loss(adata, metric):
    options = {"n_trials": 4, "n_folds": 2, "max_epochs": 5, "progress_bar": False}
    model = sb.tl.tune(adata, space={"lr": (1e-4, 0.03)}, metric=metric, **options)
    assert model.trials[metric].is_monotonic_increasing


def test_tuning_refuses_the_calibration_slope():
    mdata = cite_seq(n_donors=8, n_cells=10)
    mdata.obs["event"] = True
    prepare_cite(mdata, labels_key="event", time_key="age")
    with pytest.raises(ValueError, match=r"best at 1.*metric='c_index'"):
        sb.tl.tune(mdata, metric="calibration_slope")
