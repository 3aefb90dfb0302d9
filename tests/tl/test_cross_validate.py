import joblib
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from distributed import Client, LocalCluster
from helpers import BRANCHES, cite_seq, prepare, prepare_cite, tissue, with_values
from mudata import MuData
from sklearn import metrics
from sksurv.metrics import concordance_index_censored

import scbinn as sb
from scbinn._evaluation import _folds, _study
from scbinn.tl._study import warn_of_collapse


def run(data, models=None, **options):
    defaults = {"n_folds": 2, "n_repeats": 1, "max_epochs": 5, "baselines": False, "progress_bar": False}
    return sb.tl.cross_validate(data, models, **defaults | options)


@pytest.fixture
def fits(monkeypatch):
    """The networks' weights, in the order of their fits."""
    seen, fit = [], _study.split_and_fit

    def recorded(*args, **kwargs):
        fitted = fit(*args, **kwargs)
        seen.append(np.concatenate([each.numpy().ravel() for each in fitted.network.state_dict().values()]))
        return fitted

    monkeypatch.setattr(_study, "split_and_fit", recorded)
    return seen


def assert_same(first, second):
    pd.testing.assert_frame_equal(first.predictions, second.predictions, atol=1e-5)
    pd.testing.assert_frame_equal(*(cv.scores.drop(columns="seconds") for cv in (first, second)), atol=1e-5)


def test_models_share_folds_of_whole_groups_and_scores_follow_from_the_predictions(adata):
    adata.obs.loc[adata.obs_names[::9], "label"] = None
    before = list(adata.uns), list(adata.obs), list(adata.obsm)
    cv = run(adata, n_repeats=2, baselines=True, ablations=True, max_epochs=30, target="normal")
    assert (list(adata.uns), list(adata.obs), list(adata.obsm)) == before
    ablations = [f"BINN, {each}" for each in ["no graph", "dense mask", "shuffled mask"]]
    assert cv.scores["model"].unique().tolist() == [
        "BINN",
        *ablations,
        "Ridge",
        "Ridge, graph-averaged",
        "Pathway scores",
    ]
    table = cv.predictions.assign(patient=adata.obs["patient"][cv.predictions["case"]].to_numpy())
    assert (table.groupby(["repeat", "patient"])["fold"].nunique() == 1).all()
    assert (table.groupby(["model", "repeat"]).size() == adata.obs["label"].count()).all()
    for (*_, row), (_, rows) in zip(
        cv.scores.iterrows(), table.groupby(["model", "repeat", "fold"], sort=False), strict=True
    ):
        truth, p = rows["label"] == "normal", rows["p(normal)"]
        expected = {"auroc": metrics.roc_auc_score(truth, p), "auprc": metrics.average_precision_score(truth, p)}
        expected |= {name: getattr(metrics, f"{name}_score")(truth, p > 0.5) for name in cv.metrics[2:]}
        assert row[cv.metrics].to_dict() == pytest.approx(expected)
    summary = cv.summary()
    assert (summary["auroc"] > 0.85).all()
    assert summary.loc["BINN, dense mask", "n_parameters"] > summary.loc["BINN", "n_parameters"]
    pd.testing.assert_series_equal(cv.homophily, sb.tl.homophily(adata, "label", graph_key="spatial"))
    assert "2 x 2 folds of 'patient'" in repr(cv)


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_stratified_and_differ_between_repeats(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(17), rng.integers(1, 4, 17) if seed % 2 else 1)
    strata = np.where(groups < 10, 0, np.where(groups < 15, 1, -1))
    first, second = (_folds.assign_folds(strata, groups, 5, rng) for _ in range(2))
    assert (pd.crosstab(first[strata >= 0], strata[strata >= 0]) > 0).all(axis=None)
    assert (first[strata < 0] == -1).all()
    assert metrics.adjusted_rand_score(first, second) < 1


@pytest.mark.parametrize("graph", ["built", "given", "of X"])
@pytest.mark.parametrize("options", [{"n_top_features": 8}, {"early_stopping": True, "patience": 1}])
def test_held_out_features_and_labels_do_not_reach_the_weights(graph, options, fits, monkeypatch):
    def study(adata):
        sb.pp.neighbors(adata, n_neighbors=5, use_rep="X" if graph == "of X" else None)
        if graph == "given":
            adata.obsp["mine"] = given
        sb.model.BINN.setup_anndata(
            adata, labels_key="label", group_key="patient", graph_key="mine" if graph == "given" else "knn"
        )
        return run(adata, n_folds=4, baselines=True, **options)

    monkeypatch.setattr(_folds, "assign_folds", lambda _, groups, *__: groups)
    adata, rng = prepare(tissue()), np.random.default_rng(0)
    given, x = rng.random((160, 160)) < 0.03, adata.X.toarray()
    x[:40] = rng.poisson(rng.uniform(0, 50, 20), (40, 20))
    changed = with_values(adata, type(adata.X)(x))
    changed.obs.loc[changed.obs_names[:40], "label"] = rng.choice(["tumor", "normal"], 40, p=[0.9, 0.1])
    study(adata), study(changed)
    np.testing.assert_array_equal(fits[4], fits[0])
    assert not np.array_equal(fits[5], fits[1])


@pytest.mark.parametrize("transductive", [False, True])
def test_held_out_labels_reach_no_prediction_and_their_features_only_if_transductive(transductive, fits, monkeypatch):
    monkeypatch.setattr(_folds, "assign_folds", lambda _, groups, *__: groups // 2)
    adata = prepare(tissue())
    adata.obsp["mine"] = np.random.default_rng(0).random((160, 160)) < 0.03
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="patient", graph_key="mine")
    relabelled, changed = adata.copy(), with_values(adata, adata.X.toarray()[np.r_[79:-1:-1, 80:160]])
    relabelled.obs["label"] = adata.obs["label"].to_numpy()[np.r_[79:-1:-1, 80:160]]
    first, second, _ = (
        run(each, baselines=True, transductive=transductive, n_top_features=9) for each in (adata, relabelled, changed)
    )
    np.testing.assert_array_equal(*(cv.predictions.query("fold == 0")["p(tumor)"] for cv in (first, second)))
    assert np.array_equal(fits[4], fits[0]) != transductive


def test_selecting_among_noise_scores_chance():
    rng = np.random.default_rng(0)
    adata = AnnData((rng.random((500, 3000)) < 0.2).astype(np.float32))
    adata.obs["label"], adata.var_names = rng.integers(2, size=500), [f"x{i}" for i in range(3000)]
    sb.pp.pathway_masks(adata, pd.DataFrame({"source": np.arange(3000) % 30, "target": adata.var_names}), n_levels=1)
    sb.model.BINN.setup_anndata(adata, labels_key="label")
    cv = run(adata, n_folds=4, baselines=True, n_top_features=100, independent_rows=True, max_epochs=30)
    np.testing.assert_allclose(cv.summary()["auroc"], 0.5, atol=0.1)


def test_samples_get_pseudobulk_lineage_composition_and_count_baselines():
    mdata = cite_seq(n_donors=12)
    mdata = prepare_cite(MuData({"rna": mdata["rna"].copy(), "prot": mdata["prot"][30:].copy()}))
    cv = run(mdata, {"branches": BRANCHES}, baselines=True, max_epochs=40)
    auroc = cv.summary()["auroc"]
    assert (
        auroc[["branches", "Pseudobulk ridge", "Pseudobulk elastic net, T", "Pseudobulk boosting, by lineage"]] > 0.9
    ).all()
    assert auroc[["Composition", "Cell count"]].tolist() == [0.5, 0.5]
    assert auroc["Pseudobulk elastic net, B"] < 0.9
    assert cv.scores.groupby("model")["collapsed"].all()[["Cell count", "branches"]].tolist() == [True, False]
    assert set(cv.predictions["case"]) == set(mdata["rna"].obs["donor"])


@pytest.mark.parametrize("sample_key", [None, "donor"])
@pytest.mark.parametrize("survival", [False, True])
def test_values_and_risks(survival, sample_key, tmp_path):
    mdata = cite_seq(n_donors=16, n_cells=10)
    mdata.obs["event"] = (mdata["rna"].obs["donor"] != "D2").to_numpy()
    setup = {"labels_key": "event", "time_key": "age"} if survival else {"labels_key": "age"}
    cv = run(prepare_cite(mdata, sample_key=sample_key, group_key="donor", **setup), baselines=True, max_epochs=40)
    rows, scores = cv.predictions.query("model == 'BINN' and fold == 0"), cv.scores.iloc[0]
    if survival:
        assert scores["c_index"] == concordance_index_censored(rows["label"] > 0, rows["time"], rows["prediction"])[0]
    else:
        assert scores["r2"] == metrics.r2_score(rows["label"], rows["prediction"])
        assert scores["mae"] == metrics.mean_absolute_error(rows["label"], rows["prediction"])
    learned = ["BINN", *(["Pseudobulk ridge", "Pseudobulk boosting"] if sample_key else ["Ridge"])]
    assert (cv.summary().loc[learned, cv.metrics[0]] > (0.55 if survival else 0.15)).all()
    cv.save(tmp_path)
    assert_same(sb.tl.CrossValidation.load(tmp_path), cv)


def test_an_undefined_score_is_nan_and_says_why(adata, tmp_path):
    adata.obs["label"] = adata.obs["label"].astype(str)
    adata.obs.loc[adata.obs["patient"] == "P0", "label"] = "tumor"
    adata.obs.loc[adata.obs_names[40:45], "label"] = "rare/$"
    cv = run(adata, n_folds=4, baselines=True)
    notes = cv.scores.query("model == 'BINN'").set_index("note")["auroc"]
    assert np.isnan(notes["The held-out rows lack 'normal', 'rare/$'."])
    assert notes["The training rows lack 'rare/$'."] > 0
    assert "auroc is undefined in 1 fold(s)" in repr(cv)
    cv.save(tmp_path)
    read = sb.tl.CrossValidation.load(tmp_path)
    assert_same(read, cv)
    assert (read.params, repr(read)) == (cv.params, repr(cv))
    with pytest.raises(FileExistsError):
        cv.save(tmp_path)


def test_a_fold_of_one_class_has_no_precision(mdata, caplog):
    cv = run(mdata, n_folds=8, max_epochs=1)
    assert cv.scores[["auroc", "auprc", "f1", "precision", "balanced_accuracy"]].isna().all(axis=None)
    assert cv.scores["accuracy"].notna().all()
    assert "8 of 8 folds hold one class only" in caplog.text


def test_a_collapse_is_reported_only_where_nothing_was_learned(caplog):
    scores = pd.DataFrame({"model": ["BINN", "BINN", "Ridge", "Ridge"], "collapsed": True, "auroc": [1, 1, 0.5, 0.5]})
    warn_of_collapse(scores, ["BINN"])
    assert not caplog.text
    warn_of_collapse(scores.assign(auroc=[1, 0.5, 0.5, 0]), ["BINN"])
    assert "no better than by chance: BINN in 1 of 2; Ridge in 2 of 2." in caplog.text
    warn_of_collapse(scores.drop(columns="auroc").assign(collapsed=[True, True, False, False]), ["BINN"])
    assert "the same value: BINN in 2 of 2." in caplog.text


def test_the_order_of_cells_does_not_matter(adata):
    shuffled = adata[np.random.default_rng(0).permutation(160)].copy()
    first, second = (run(each, baselines=True).scores["auroc"] for each in (adata, shuffled))
    np.testing.assert_allclose(first, second, atol=2e-3)


@pytest.mark.parametrize("folder", [False, True])
def test_an_interrupted_run_resumes_and_other_data_does_not(adata, fits, folder, tmp_path, monkeypatch):
    options, step = {"n_folds": 4, "checkpoint": tmp_path if folder else None}, _study.Study.run
    expected = run(adata, n_folds=4)

    def interrupted(study, job):
        if job.fold == 3:
            raise KeyboardInterrupt
        return step(study, job)

    with monkeypatch.context() as patch:
        patch.setattr(_study.Study, "run", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(adata, **options)
    if folder:
        sb._evaluation._many._unfinished.clear()
    assert_same(run(adata, **options), expected)
    assert len(fits) == 8
    adata.X.data[0] += 1
    run(adata, **options), run(adata, lr=0.02, **options)
    assert len(fits) == 16


def test_worker_processes_give_the_same(mdata):
    expected = run(mdata, baselines=True)
    assert_same(run(mdata, baselines=True, n_jobs=2), expected)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dask_cluster_gives_the_same_and_gets_the_data_once(adata, monkeypatch):
    expected, sent, getstate = run(adata, n_folds=4, n_repeats=3), [], _study.Study.__getstate__
    monkeypatch.setattr(_study.Study, "__getstate__", lambda study: sent.append(1) or getstate(study))
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        assert_same(run(adata, n_folds=4, n_repeats=3), expected)
    assert 0 < len(sent) < 6


def test_baselines_that_cannot_fit_are_refused(adata, monkeypatch):
    monkeypatch.setattr(sb._evaluation._baselines, "available_bytes", lambda: 1000)
    with pytest.raises(MemoryError, match="baselines=False"):
        run(adata, baselines=True)


def one_tumour(adata):
    adata.obs["label"] = adata.obs["patient"] == "P0"


def no_groups(adata):
    sb.model.BINN.setup_anndata(adata, labels_key="label")


@pytest.mark.parametrize(
    ("spoil", "options", "message"),
    [
        (no_groups, {}, "split rows at random.* independent_rows=True"),
        (no_groups, {"independent_rows": True}, "160 rows share 4 values of 'patient'.* group_key='patient'"),
        (one_tumour, {}, "too few groups of 'patient' have the other class"),
        (None, {"n_folds": 5}, "more than the 4 labelled group.* n_folds=4"),
        (None, {"n_folds": 1}, "n_folds=1"),
        (None, {"epochs": 3}, "'epochs' is no argument"),
        (None, {"conv": "gat"}, r"Pass sb.Encoder\(conv="),
        (None, {"devices": 2}, "n_jobs"),
        (None, {"models": {"Ridge": None}, "baselines": True}, "names a baseline"),
        (None, {"target": "Tumor"}, "not one of the classes"),
        (None, {"n_top_features": {"rna": 3}}, "n_top_features names 'rna'"),
    ],
)
def test_mistakes_are_named(adata, spoil, options, message):
    if spoil:
        spoil(adata)
    with pytest.raises((ValueError, TypeError), match=message):
        run(adata, **options)


@pytest.mark.parametrize("people", [lambda n: ["one"] * n, range])
def test_rows_of_one_person_or_of_one_each_may_be_split_at_random(adata, people):
    adata.obs["patient"] = people(adata.n_obs)
    no_groups(adata)
    assert run(adata, independent_rows=True, max_epochs=1).params["split_by"] == "rows"


def test_tuning_finds_the_setting_that_works_and_refits_on_everything(adata):
    options = {"n_folds": 2, "progress_bar": False, "max_epochs": 20}
    model = sb.tl.tune(adata, space={"lr": [1e-9, 0.03], "dropout": (0.0, 0.3)}, n_trials=6, lr=1e-9, **options)
    best = model.trials.iloc[0]
    assert (best["lr"], len(model.trials), len(model.train_indices)) == (0.03, 6, 160)
    assert model.trials.loc[0, ["lr", "dropout"]].tolist() == [1e-9, sb.Encoder().dropout]
    assert model.trials["auroc"].is_monotonic_decreasing
    refitted = sb.tl.train(adata, sb.Encoder(dropout=best["dropout"]), lr=0.03, max_epochs=20, progress_bar=False)
    pd.testing.assert_frame_equal(model.predict(), refitted.predict())
    for space, message in [
        ({"rate": [1]}, "'rate' is no argument"),
        ({"dropout": (0, 1.5)}, "share"),
        ({"lr": 1}, "list"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            sb.tl.tune(adata, space=space, **options)
