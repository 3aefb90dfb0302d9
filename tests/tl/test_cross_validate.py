import joblib
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from distributed import Client, LocalCluster
from helpers import BRANCHES, GENES, WITH_NETWORK, cite_seq, prepare, prepare_cite, tissue, with_values
from mudata import MuData
from sklearn import metrics
from sklearn.utils.class_weight import compute_sample_weight
from sksurv.metrics import concordance_index_censored

import scbinn as sb
from scbinn._data import Dataset, assign_folds
from scbinn._estimators import BINNEstimator, _reading
from scbinn._estimators._baselines import _choices
from scbinn._evaluation import _folds, _runner, warn_of_collapse


def run(data, models=None, **options):
    defaults = {"n_folds": 2, "n_repeats": 1, "max_epochs": 5, "baselines": False, "progress_bar": False}
    return sb.tl.cross_validate(data, models, **defaults | options)


@pytest.fixture
def fits(monkeypatch):
    """The networks' weights, in the order of their fits."""
    seen, fit = [], BINNEstimator.fit

    def recorded(*args, **kwargs):
        fitted = fit(*args, **kwargs)
        seen.append(np.concatenate([each.numpy().ravel() for each in fitted.predictor.state_dict().values()]))
        return fitted

    monkeypatch.setattr(BINNEstimator, "fit", recorded)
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
        "Lasso",
        "Ridge, multi-scale",
        "Pathway scores",
        "Depth",
    ]
    table = cv.predictions.assign(patient=adata.obs["patient"][cv.predictions["case"]].to_numpy())
    assert (table.groupby(["repeat", "patient"])["fold"].nunique() == 1).all()
    assert (table.groupby(["model", "repeat"]).size() == adata.obs["label"].count()).all()
    for (*_, row), (_, rows) in zip(
        cv.scores.iterrows(), table.groupby(["model", "repeat", "fold"], sort=False), strict=True
    ):
        truth, p = rows["label"] == "normal", rows["p(normal)"]
        expected = {"auroc": metrics.roc_auc_score(truth, p), "auprc": metrics.average_precision_score(truth, p)}
        expected |= {name: getattr(metrics, f"{name}_score")(truth, p > 0.5) for name in cv.metrics[2:7]}
        expected |= {"sensitivity": expected["recall"], "specificity": metrics.recall_score(~truth, p <= 0.5)}
        weights = compute_sample_weight("balanced", truth)
        p = p / rows["prior(normal)"] / (p / rows["prior(normal)"] + rows["p(tumor)"] / rows["prior(tumor)"])
        expected["log_loss"] = metrics.log_loss(truth, p.astype(float), sample_weight=weights)
        expected["brier"] = metrics.brier_score_loss(truth, p, sample_weight=weights)
        assert row[cv.metrics].to_dict() == pytest.approx(expected, rel=1e-5)
    summary = cv.summary()
    assert (summary["auroc"] > 0.85).all()
    assert summary.loc["BINN", "n_parameters"] > summary.loc["BINN, no graph", "n_parameters"]
    pd.testing.assert_series_equal(cv.homophily, sb.tl.homophily(adata, "label", graph_key="spatial"))
    assert "2 x 2 folds of 'patient'" in repr(cv)
    assert {"log_loss", "brier"} <= set(repr(cv).split())
    difference = summary.loc["BINN", "log_loss"] - summary.loc["Lasso", "log_loss"]
    assert cv.compare(metric="log_loss").loc["Lasso", "difference"] == pytest.approx(difference)


@pytest.mark.parametrize("seed", range(10))
def test_folds_are_stratified_and_differ_between_repeats(seed):
    rng = np.random.default_rng(seed)
    groups = np.repeat(np.arange(17), rng.integers(1, 4, 17) if seed % 2 else 1)
    strata = np.where(groups < 10, 0, np.where(groups < 15, 1, -1))
    first, second = (assign_folds(strata, groups, np.arange(len(groups)), 5, rng) for _ in range(2))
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


@pytest.mark.parametrize("pooled", [False, True])
def test_a_fold_predicts_what_train_and_predict_give_on_its_rows(pooled):
    data = prepare_cite(cite_seq()) if pooled else prepare(tissue(n_patients=8, n_cells=20))
    encoders = {"all": sb.Encoder(), "few": sb.Encoder("few", conv=None)}
    sb.pp.pathway_masks(data, pd.DataFrame({"source": "a", "target": GENES[:8]}), n_levels=1, key_added="few")
    data.obsp["fixed"] = data.obsp["knn_connectivities" if pooled else "spatial_connectivities"]
    data.uns["binn_setup"]["graph_key"] = "fixed"
    options = {"n_hidden": 7, "fusion_dropout": 0.1, "max_epochs": 5, "validation_size": 0.3}
    models = {"both": encoders, "few": encoders["few"]}
    with pytest.MonkeyPatch.context() as patch:
        seeds, run_fit = [], _runner.run_fit
        patch.setattr(_runner, "run_fit", lambda dataset, spec: seeds.append(spec.seed) or run_fit(dataset, spec))
        cv = run(data, models, **options)
    for name, model in models.items():
        expected = cv.predictions[cv.predictions["model"] == name].query("fold == 0").set_index("case").iloc[:, -1]
        held_out = (data["rna"].obs["donor"] if pooled else data.obs_names).isin(expected.index)
        training = data[~np.asarray(held_out)].copy()
        training.obsp["fixed"] = data.obsp["fixed"][~np.asarray(held_out)][:, ~np.asarray(held_out)]
        trained = sb.tl.train(training, model, rng=np.random.default_rng(seeds[0]), progress_bar=False, **options)
        np.testing.assert_allclose(trained.predict(data).iloc[:, -1][expected.index], expected, atol=1e-5)


def test_each_model_can_have_its_own_options(mdata):
    alone = sb.Encoder(linear_path=False)
    models = {"wide": alone, "narrow": alone}
    cv = run(mdata, models, n_hidden=4, model_args={"wide": {"n_hidden": 64}}, ablations=True, max_epochs=1)
    sizes = cv.summary()["n_parameters"]
    for name, n_hidden in [("wide", 64), ("narrow", 4)]:
        for suffix, encoder in [("", alone), (", no graph", sb.Encoder(conv=None, linear_path=False))]:
            network = sb.model.BINN(mdata, encoder, n_hidden=n_hidden).module
            assert sizes[name + suffix] == sum(weight.numel() for weight in network.parameters())


def test_the_models_own_options_can_be_tuned(mdata):
    options = {"n_trials": 3, "n_folds": 2, "max_epochs": 2, "progress_bar": False}
    model = sb.tl.tune(
        mdata, WITH_NETWORK, space={"n_hidden": [3, 5], "fusion_dropout": (0.0, 0.5)}, n_hidden=2, **options
    )
    assert model.trials.loc[0, ["n_hidden", "fusion_dropout"]].tolist() == [2, 0.3]
    assert set(model.trials["n_hidden"]) <= {2, 3, 5}
    assert model.module.network.fusion.hidden.out_features == model.trials["n_hidden"].iloc[0]


def test_all_models_and_folds_share_one_reading_of_the_data(adata, monkeypatch):
    readings, read = [], _reading.read_dataset
    monkeypatch.setattr(_reading, "read_dataset", lambda *args, **kwargs: readings.append(1) or read(*args, **kwargs))
    run(adata, ablations=True, baselines=True, max_epochs=1)
    sb.tl.rank_pathways(adata, n_seeds=2, n_permutations=2, max_epochs=1, progress_bar=False)
    assert len(readings) == 2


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
    assert auroc["Pseudobulk lasso"] > 0.75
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
    options, step = {"n_folds": 4, "checkpoint": tmp_path if folder else None}, _runner.run_fit
    expected = run(adata, n_folds=4)

    def interrupted(dataset, spec):
        if spec.seed[-1] == 3:
            raise KeyboardInterrupt
        return step(dataset, spec)

    with monkeypatch.context() as patch:
        patch.setattr(_runner, "run_fit", interrupted)
        with pytest.raises(KeyboardInterrupt):
            run(adata, **options)
    if folder:
        _runner._unfinished.clear()
    assert_same(run(adata, **options), expected)
    assert len(fits) == 8
    adata.X.data[0] += 1
    run(adata, **options), run(adata, lr=0.02, **options)
    assert len(fits) == 16


def test_a_comparison_that_gains_a_model_fits_only_that_one(adata, fits, tmp_path):
    run(adata, {"graph": sb.Encoder()}, checkpoint=tmp_path)
    run(adata, {"graph": sb.Encoder(), "none": sb.Encoder(conv=None)}, checkpoint=tmp_path)
    assert len(fits) == 4


def test_worker_processes_give_the_same(mdata):
    expected = run(mdata, baselines=True)
    assert_same(run(mdata, baselines=True, n_jobs=2), expected)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dask_cluster_gives_the_same_and_gets_the_data_once(adata, monkeypatch):
    expected, sent, getstate = run(adata, n_folds=4, n_repeats=3), [], Dataset.__getstate__
    monkeypatch.setattr(Dataset, "__getstate__", lambda dataset: sent.append(1) or getstate(dataset))
    with (
        LocalCluster(n_workers=1, threads_per_worker=2, host="127.0.0.1", dashboard_address=None) as cluster,
        Client(cluster),
        joblib.parallel_config(backend="dask"),
    ):
        assert_same(run(adata, n_folds=4, n_repeats=3), expected)
    assert 0 < len(sent) < 6


def test_baselines_that_cannot_fit_are_refused(adata, monkeypatch):
    monkeypatch.setattr(_choices, "available_bytes", lambda: 1000)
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
        (None, {"n_hidden": 0}, "n_hidden=0"),
        (None, {"model_args": {"wide": {"n_hidden": 9}}}, "names of the models, 'BINN'"),
        (None, {"model_args": {"BINN": {"hidden": 9}}}, "'hidden' is no argument"),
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
    space = {"lr": [1e-9, 0.03], "dropout": (0.0, 0.3)}
    model = sb.tl.tune(adata, sb.Encoder(linear_path=False), space=space, n_trials=6, lr=1e-9, **options)
    best = model.trials.iloc[0]
    assert (best["lr"], len(model.trials), len(model.train_indices)) == (0.03, 6, 160)
    assert model.trials.loc[0, ["lr", "dropout"]].tolist() == [1e-9, sb.Encoder().dropout]
    assert model.trials["auroc"].is_monotonic_decreasing
    encoder = sb.Encoder(dropout=best["dropout"], linear_path=False)
    refitted = sb.tl.train(adata, encoder, lr=0.03, max_epochs=20, progress_bar=False)
    pd.testing.assert_frame_equal(model.predict(), refitted.predict())
    for space, message in [
        ({"rate": [1]}, "'rate' is no argument"),
        ({"dropout": (0, 1.5)}, "share"),
        ({"lr": 1}, "list"),
    ]:
        with pytest.raises((ValueError, TypeError), match=message):
            sb.tl.tune(adata, space=space, **options)
