from dataclasses import replace

import decoupler as dc
import numpy as np
import pandas as pd
import pytest
import torch
from helpers import cite_seq, log_normalized, prepare, prepare_cite, tissue, train, with_values
from mudata import MuData
from scipy import sparse, stats
from sklearn.feature_selection import chi2, f_classif, f_regression
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.preprocessing import StandardScaler
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv
from torch_geometric.utils import homophily

import scbinn as sb
from scbinn._base.threads import using_threads
from scbinn._batching import gains
from scbinn._data import Preprocessor, Setup, Targets, _matrix
from scbinn._estimators import read_architecture, read_training_data
from scbinn._estimators._baselines import _values
from scbinn._estimators._baselines._representations import Cells, Inputs, PathwayScores, Pseudobulk
from scbinn._estimators._baselines._values import SelectedValues
from scbinn._learners import Matrix
from scbinn._learners._elastic_net._path import ElasticNet as OurElasticNet
from scbinn._learners._selection import relevance
from scbinn._predictor import ModelOptions
from scbinn._tasks import make_task
from scbinn.nn import _ops


def dataset_of(data):
    setup = Setup.read(data)
    dataset = read_training_data(data, setup, read_architecture(data, setup, None, ModelOptions()))
    return dataset, [name for features in dataset.features.values() for name in features.names]


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", ["logistic", "binary", "ridge", "elastic net", "cox"])
def test_linear_baselines_equal_scikit_learn_and_scikit_survival(kind, seed):
    rng, n, penalty = np.random.default_rng(seed), 80, 0.1
    x = rng.normal(1, 1, (100, 6)).astype(np.float32)
    y, training = x[:, 0] - x[:, 1] + rng.normal(size=100), np.arange(100) < n
    y = (y - y[:n].mean()) / y[:n].std()
    if kind == "logistic":
        targets = Targets("classification", [0, 1, 2], np.digitize(y, [0, 1]).astype(float))
        reference = LogisticRegression(C=1 / (n * penalty), class_weight="balanced").fit(x[:n], targets.values[:n])
    elif kind == "binary":
        targets = Targets("classification", [0, 1], (y > 0.5).astype(float))
        reference = LogisticRegression(C=2 / (n * penalty), class_weight="balanced").fit(x[:n], targets.values[:n])
        reference.coef_ = np.array([[-0.5], [0.5]]) * reference.coef_
    elif kind == "cox":
        targets = Targets("survival", [], (rng.random(100) < 0.7).astype(float), np.ceil(5 * np.exp(y)))
        reference = CoxPHSurvivalAnalysis(penalty * targets.values[:n].sum(), ties="efron")
        reference.fit(x[:n], Surv.from_arrays(targets.values[:n] > 0, targets.times[:n]))
    else:
        targets = Targets("regression", [], y)
        reference = (Ridge(n * penalty / 2) if kind == "ridge" else ElasticNet(penalty / 2)).fit(x[:n], y[:n])
    task = make_task(targets.task, "y", targets.classes)
    objective = task.objective(targets, training, training, "balanced")
    model = OurElasticNet(
        Matrix.of_table(x, training), [objective], len(task.columns), l1_ratio=0.5 * (kind == "elastic net")
    )
    [solution] = model.path([penalty])
    np.testing.assert_allclose(solution.coefficients.T.squeeze(), reference.coef_, atol=3e-3)


@pytest.mark.parametrize("penalty", [0.1, 0.02])
def test_a_lasso_on_far_more_features_than_cases_equals_scikit_learns(penalty):
    rng = np.random.default_rng(0)
    x = rng.normal(1, 1, (150, 3000)).astype(np.float32)
    # The second feature is useless alone, so that it joins the working set late.
    x[:, 0] += x[:, 1]
    y = x[:, 0] - x[:, 1] + rng.normal(size=150) / 2
    y = (y - y.mean()) / y.std()
    rows = np.ones(150, dtype=bool)
    task = make_task("regression", "y", [])
    objectives = [task.objective(Targets("regression", [], y), part, part) for part in (np.arange(150) < 99, rows)]
    model = OurElasticNet(Matrix.of_table(x, rows), objectives, 1, l1_ratio=1)
    [solution] = model.path([penalty])
    reference = ElasticNet(penalty / 2, l1_ratio=1, tol=1e-8, max_iter=10000).fit(x.astype(float), y)
    np.testing.assert_allclose(solution.coefficients[:, 1, 0], reference.coef_, atol=0.02)
    np.testing.assert_allclose(solution.outputs[:, 1, 0], reference.predict(x), atol=0.02)


def test_baselines_read_z_scores_their_graph_averages_and_their_means_by_sample():
    full = cite_seq()
    mdata = MuData({"rna": full["rna"].copy(), "prot": full["prot"][:9:-1].copy()})
    dataset, names = dataset_of(prepare_cite(mdata, normalize=False))
    table = pd.concat([each.to_df() for each in mdata.mod.values()], axis=1)[names]
    training = np.arange(8) < 6
    z = StandardScaler().fit(table[:120]).transform(table)
    preprocessor = Preprocessor.fit(dataset, training[dataset.case_of])
    inputs = Inputs(dataset, SelectedValues.of(dataset, preprocessor, np.ones(len(names), dtype=bool)))
    some_cells = np.arange(160) % 16 == 3
    step = mdata.obsp["knn_connectivities"].toarray() + np.eye(160)
    own = np.nan_to_num(z)
    far = np.linalg.matrix_power(step / 4, 2) @ own * gains([2])[1]
    for hops, expected in {(): own[some_cells], (2,): np.hstack([own, far])[some_cells]}.items():
        design = Cells(hops).transform(inputs, some_cells)
        np.testing.assert_allclose(design.matmat(torch.eye(expected.shape[1])), expected, atol=1e-5)
        np.testing.assert_allclose(design.rmatmat(torch.eye(10)), expected.T, atol=1e-5)
    members = np.random.default_rng(0).random((3, len(names))) < 0.3
    net = pd.DataFrame(np.argwhere(members).astype(str), columns=["source", "target"])
    by_decoupler, _ = dc.mt.ulm(pd.DataFrame(np.nan_to_num(z)).rename(index=str, columns=str), net, tmin=1)
    of_cells = replace(inputs, dataset=dataset_of(prepare_cite(mdata, sample_key=None, normalize=False))[0])
    scores = PathwayScores(sparse.csr_array(members)).table(of_cells, np.ones(160, dtype=bool))
    np.testing.assert_allclose(scores, by_decoupler, atol=1e-4)
    means = pd.DataFrame(z).groupby(np.arange(160) // 20).mean().to_numpy()
    pseudobulk = Pseudobulk()
    np.testing.assert_allclose(
        np.vstack([pseudobulk.fit_transform(inputs, training), pseudobulk.transform(inputs, ~training)]),
        StandardScaler().fit(means[:6]).transform(means).clip(-10, 10),
        atol=1e-3,
    )


@pytest.mark.parametrize("n_threads", [1, 3])
def test_values_that_are_loaded_in_blocks_equal_those_loaded_whole(n_threads, monkeypatch):
    monkeypatch.setattr(_values, "_MIN_BLOCK_TILES", 1)
    monkeypatch.setattr(_matrix, "_CHUNK_VALUES", 2000)
    adata = sb.datasets.simulate(n_donors=8, n_cells=120, n_genes=40)
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, labels_key="label")
    dataset, names = dataset_of(adata)
    cells = np.arange(adata.n_obs) % 5 > 0
    selected = np.arange(len(names)) % 3 > 0
    with using_threads(n_threads):
        values = SelectedValues.of(dataset, Preprocessor.fit(dataset, cells), selected)
        found = _ops.times(values.tiles(cells), torch.eye(selected.sum()))
    np.testing.assert_allclose(found, values.zscores.load(cells).dense()[:, selected], atol=1e-5)


@pytest.mark.parametrize(
    ("shift", "labels_key", "reference"), [(0, "zone", chi2), (-5, "zone", f_classif), (0, "position", f_regression)]
)
def test_features_are_ranked_as_scikit_learn_ranks_them(shift, labels_key, reference):
    adata = log_normalized(tissue())
    adata.obs["position"] = adata.obsm["spatial"][:, 0]
    adata = prepare(with_values(adata, adata.X + shift), labels_key=labels_key)
    (dataset, names), training = dataset_of(adata), np.arange(160) < 120
    ours = relevance(dataset, "", training, Preprocessor.fit(dataset, training).scalers[""])
    theirs = reference(adata[:120, names].X, adata.obs[labels_key][:120])[0]
    np.testing.assert_array_equal(np.argsort(ours), np.argsort(theirs))
    if reference is chi2:
        np.testing.assert_allclose(ours, theirs)


def test_a_model_keeps_only_the_top_features_of_each_modality(mdata, tmp_path):
    model = train(prepare_cite(mdata, normalize=False), n_top_features={"rna": 5, "prot": 1})
    model.save(tmp_path)
    sb.tl.attribute(mdata, sb.model.BINN.load(tmp_path))
    scores = sb.get.attributions(mdata, level=0)
    assert set(scores.index[scores["modality"] == "rna"]) == {f"rna:{gene}" for gene in mdata["rna"].var_names[:5]}
    assert (scores["modality"] == "prot").sum() == 1
    assert "sugar" not in sb.get.attributions(mdata).index


@pytest.mark.parametrize("seed", range(3))
def test_homophily_equals_pytorch_geometrics_on_the_labelled_cells(seed):
    adata = prepare(tissue(seed=seed))
    adata.obs.loc[adata.obs_names[::3], "zone"] = None
    found, known = sb.tl.homophily(adata, "zone", graph_key="spatial"), adata[adata.obs["zone"].notna()]
    edges = torch.tensor(np.stack(known.obsp["spatial_connectivities"].nonzero()[::-1])).long()
    codes = torch.tensor(known.obs["zone"].cat.codes.to_numpy()).long()
    assert found["edge"] == pytest.approx(homophily(edges, codes, method="edge"))
    assert found["node"] == pytest.approx(
        homophily(edges, codes, method="node") * (edges[1].max() + 1) / len(edges[1].unique())
    )
    shares = sb.get.neighborhoods(adata, "zone", graph_key="spatial")
    assert shares.loc["far", "rim/edge"] == pytest.approx((codes[edges[0]][codes[edges[1]] == 1] == 2).float().mean())


def test_a_random_graph_has_chance_homophily_however_unequal_the_classes():
    adata = tissue(n_patients=41, n_cells=50)
    adata.obs["label"], adata.obsm["X_pca"] = (
        adata.obs["patient"].cat.codes < 33,
        np.random.default_rng(0).random((2050, 3)),
    )
    sb.pp.neighbors(adata, n_neighbors=5)
    found = sb.tl.homophily(adata, "label", graph_key="knn")
    assert found.tolist() == pytest.approx([0.69, 0.69, 0.69, 0], abs=0.03)


def result(differences, *, same_folds=False):
    folds = pd.DataFrame({"repeat": np.arange(15) // 5, "fold": np.arange(15) % 5})
    scores = pd.concat([folds.assign(model="a", auroc=0.7 + differences), folds.assign(model="b", auroc=0.7)])
    return sb.tl.CrossValidation(scores, None, None, {"metrics": ["auroc"], "n_folds": 5, "same_folds": same_folds})


@pytest.mark.parametrize("seed", range(3))
def test_paired_tests_equal_scipys_and_the_correction_widens_them(seed):
    differences = np.random.default_rng(seed).normal(0.02, 0.03, 15)
    cv, reference = result(differences), stats.ttest_1samp(differences, 0)
    expected = [differences.mean(), *reference.confidence_interval(), reference.pvalue, 15]
    assert cv.compare(test="t").loc["b"].tolist() == pytest.approx(expected)
    corrected = 2 * stats.t.sf(abs(reference.statistic) * np.sqrt((1 / 15) / (1 / 15 + 1 / 4)), 14)
    assert cv.compare("b").loc["a", ["difference", "pval"]].tolist() == pytest.approx([-differences.mean(), corrected])
    ranks = cv.compare(test="wilcoxon").loc["b"]
    assert ranks["pval"] == pytest.approx(stats.wilcoxon(differences).pvalue)
    for end, inwards in [(ranks["ci_low"], 1e-9), (ranks["ci_high"], -1e-9)]:
        assert (
            stats.wilcoxon(differences - end + inwards).pvalue
            <= 0.05
            < stats.wilcoxon(differences - end - inwards).pvalue
        )


def test_repeats_of_the_same_folds_and_ties_are_no_evidence():
    differences = np.tile([0.01, 0.02, 0.03, -0.01, 0.04], 3)
    assert result(differences, same_folds=True).compare(test="t").loc["b", "pval"] == pytest.approx(
        stats.ttest_1samp(differences[:5], 0).pvalue
    )
    assert np.isnan(result(np.full(15, 0.25)).compare().loc["b", "pval"])
