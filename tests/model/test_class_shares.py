"""Calls that follow how common the classes are."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import patients, with_modules
from sklearn import metrics

import scbinn as sb

SHARES = {"common": 0.75, "faint": 0.15, "rare": 0.09, "stray": 0.01}


def cells(seed=0, n_cells=2100):
    """The faint and the stray type barely differ from the common one. The rare one has markers."""
    rng = np.random.default_rng(seed)
    kinds = rng.choice(list(SHARES), n_cells, p=list(SHARES.values()))
    x = rng.normal(8, 1, (n_cells, 36))
    x[:, :4] += 0.6 * (kinds == "faint")[:, None]
    x[:, 12:24] += 1.5 * (kinds == "rare")[:, None]
    x[:, 24:26] += 0.5 * (kinds == "stray")[:, None]
    obs = {"cell_type": kinds, "donor": (np.arange(n_cells) % 6).astype(str)}
    adata = with_modules(AnnData(x.astype(np.float32), pd.DataFrame(obs, [f"c{i}" for i in range(n_cells)])))
    sb.model.BINN.setup_anndata(adata, labels_key="cell_type", group_key="donor")
    return adata


@pytest.fixture(scope="module")
def cv():
    models = {"auto": sb.Encoder(), "balanced": sb.Encoder()}
    options = {"n_folds": 3, "n_repeats": 2, "baselines": False, "progress_bar": False}
    return sb.tl.cross_validate(cells(), models, model_args={"balanced": {"class_weight": "balanced"}}, **options)


def test_calls_follow_the_shares_and_keep_the_rare_type(tmp_path):
    sb.tl.train(cells(), progress_bar=False).save(tmp_path)
    new = cells(1)
    truth = new.obs["cell_type"]
    calls = sb.model.BINN.load(tmp_path).predict(new).idxmax(axis=1)
    assert (calls == truth).mean() > SHARES["common"]
    assert (calls == "stray").sum() <= 2 * (truth == "stray").sum()
    assert (calls[truth == "rare"] == "rare").mean() > 0.95
    assert (calls[truth == "faint"] == "faint").mean() > 0.25


def test_the_classes_of_patients_weigh_the_same():
    adata = patients()
    adata.obs["rare"] = adata.obs["value"] > 2
    sb.model.BINN.setup_anndata(adata, labels_key="rare")
    auto, balanced = (sb.tl.train(adata, class_weight=how, progress_bar=False) for how in ["auto", "balanced"])
    pd.testing.assert_frame_equal(auto.predict(), balanced.predict())


def test_scoring_rules_and_curves_allow_for_the_shares(cv):
    scores = cv.scores.groupby("model")[["accuracy", "log_loss"]].mean()
    assert scores.loc["auto", "accuracy"] > scores.loc["balanced", "accuracy"] + 0.1
    assert scores.loc["auto", "log_loss"] == pytest.approx(scores.loc["balanced", "log_loss"], abs=0.1)
    assert cv.pooled("log_loss").loc["auto", "score"] == pytest.approx(scores.loc["auto", "log_loss"], abs=0.1)
    curve = sb.get.calibration(cv, target="faint", models="auto", n_bins=3)
    np.testing.assert_allclose(curve["predicted"], curve["observed"], atol=0.12)


@pytest.mark.parametrize("model", [None, "balanced"])
def test_confusion_matches_scikit_learn(cv, model):
    rows = cv.predictions[cv.predictions["model"] == (model or "auto")]
    calls = np.array(list(SHARES))[rows[[f"p({label})" for label in SHARES]].to_numpy().argmax(axis=1)]
    table = sb.get.confusion(cv, model=model)
    np.testing.assert_allclose(table[list(SHARES)], metrics.confusion_matrix(rows["label"], calls) / 2)
    precision, recall, *_ = metrics.precision_recall_fscore_support(rows["label"], calls, zero_division=np.nan)
    np.testing.assert_allclose(table[["recall", "precision"]].T, [recall, precision])
    texts = [text.get_text() for text in sb.pl.confusion(cv, model=model).texts]
    assert texts[0] == f"{table.iloc[0, 0]:,.0f}"
    assert texts[4] == f"{recall[0]:.2f}"


def test_confusion_refuses_other_tasks_and_unknown_models(cv):
    with pytest.raises(ValueError, match="'auto', 'balanced'"):
        sb.get.confusion(cv, model="Ridge")
    adata = patients(n_rows=60)
    sb.model.BINN.setup_anndata(adata, labels_key="value")
    of_values = sb.tl.cross_validate(adata, n_folds=2, n_repeats=1, baselines=False, independent_rows=True)
    with pytest.raises(ValueError, match="Only classes"):
        sb.pl.confusion(of_values)
