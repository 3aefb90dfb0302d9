import anndata as ad
import numpy as np
import pytest
import torch
from scipy.optimize import minimize
from scipy.special import softmax
from sklearn.linear_model import ElasticNet as Reference
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

import scbinn as sb
from scbinn._data import Targets
from scbinn._learners import Matrix
from scbinn._learners._elastic_net._path import ElasticNet
from scbinn._tasks import make_task


def correlated(rng, n_cases, n_columns):
    x = rng.normal(size=(n_cases, n_columns)) + rng.normal(size=(n_cases, 3)) @ rng.normal(size=(3, n_columns))
    return StandardScaler().fit_transform(x).astype(np.float32)


def fits(targets, x, l1_ratio, *, rows=None, offsets=None):
    """A fit without each third of the rows, and one on all."""
    rows = np.ones(len(x), dtype=bool) if rows is None else rows
    task = make_task(targets.task, "y", targets.classes)
    parts = [rows & (np.arange(len(x)) % 3 != fold) for fold in range(4)]
    objectives = [task.objective(targets, part, rows) for part in parts]
    design = Matrix.of_table(x[rows], np.ones(rows.sum(), dtype=bool))
    return ElasticNet(design, objectives, len(task.columns), l1_ratio, rows=rows, offsets=offsets), parts, objectives


@pytest.mark.parametrize("l1_ratio", [0, 0.5, 1])
@pytest.mark.parametrize("shape", [(300, 20), (40, 400)])
def test_every_penalty_and_fit_of_a_path_is_scikit_learns(shape, l1_ratio):
    rng = np.random.default_rng(0)
    x = correlated(rng, *shape)
    y = x[:, :3].sum(axis=1) + rng.normal(size=len(x))
    y = (y - y.mean()) / y.std()
    model, parts, _ = fits(Targets("regression", [], y), x, l1_ratio)
    penalties = np.geomspace(2, 0.05, 7).tolist()
    for penalty, solution in zip(penalties, model.path(penalties), strict=True):
        for fit, part in enumerate(parts):
            reference = Ridge(part.sum() * penalty / 2)
            if l1_ratio:
                reference = Reference(penalty / 2, l1_ratio=l1_ratio, tol=1e-6, max_iter=10**5)
            reference.fit(x[part].astype(float), y[part])
            np.testing.assert_allclose(solution.outputs[:, fit, 0], reference.predict(x), atol=0.03)
        by_coefficients = np.tensordot(x, solution.coefficients, axes=1) + solution.intercepts
        np.testing.assert_allclose(solution.outputs, by_coefficients, atol=1e-4)


@pytest.mark.parametrize("noise", [0, 1, 5])
def test_many_cases_end_within_a_hundredth_of_the_least_cost(noise):
    rng = np.random.default_rng(0)
    x = correlated(rng, 2500, 120)
    y = x[:, :10].sum(axis=1) + noise * rng.logistic(size=len(x)) > 1
    model, _, _ = fits(Targets("classification", [0, 1], y.astype(float)), x, 0)
    penalties = np.geomspace(30, 3e-4, 11).tolist()
    for penalty, solution in zip(penalties, model.path(penalties), strict=True):

        def cost(weights, intercept, penalty=penalty):
            return np.logaddexp(0, (1 - 2 * y) * (x @ weights + intercept)).mean() + penalty * weights @ weights / 4

        reference = LogisticRegression(C=2 / (len(x) * penalty), solver="newton-cholesky").fit(x.astype(float), y)
        ours = cost(2 * solution.coefficients[:, -1, 1], 2 * solution.intercepts[-1, 1])
        assert ours == pytest.approx(cost(reference.coef_[0], reference.intercept_[0]), rel=0.01)


@pytest.mark.parametrize("n_classes", [2, 3, 5])
def test_a_weak_signal_between_collinear_columns_gains_at_every_penalty(n_classes):
    rng = np.random.default_rng(0)
    y = rng.integers(n_classes, size=3000)
    noise = rng.normal(size=(3000, 2))
    x = np.column_stack([noise[:, 0], noise[:, 0] + (noise[:, 1] + y / n_classes) / 10])
    x = StandardScaler().fit_transform(x).astype(np.float32)
    model, _, _ = fits(Targets("classification", list(range(n_classes)), y.astype(float)), x, 0)
    penalties = np.geomspace(30, 3e-4, 11).tolist()
    losses = [log_loss(y, softmax(solution.outputs[:, -1], axis=1)) for solution in model.path(penalties)]
    assert (np.diff(losses) < 0).all()
    reference = LogisticRegression(C=(1 + (n_classes == 2)) / (3000 * 3e-4), tol=1e-8).fit(x.astype(float), y)
    assert losses[-1] == pytest.approx(log_loss(y, reference.predict_proba(x)), abs=1e-3)


@pytest.mark.parametrize("kind", ["classification", "binary", "ordinal", "regression", "survival"])
def test_each_task_with_offsets_and_a_part_of_the_cases_reaches_scipys_optimum(kind):
    rng = np.random.default_rng(1)
    x = correlated(rng, 90, 4)
    y = x[:, 0] + rng.normal(size=90)
    targets = {
        "binary": Targets("classification", [0, 1], (y > 0).astype(float)),
        "regression": Targets("regression", [], y),
        "survival": Targets("survival", [], (rng.random(90) < 0.7).astype(float), np.ceil(5 * np.exp(y))),
    }.get(kind) or Targets(kind, [0, 1, 2], np.digitize(y, [-0.5, 0.5]).astype(float))
    n_outputs = max(len(targets.classes), 1)
    rows = np.arange(90) % 7 > 0
    offsets = rng.normal(size=(90, n_outputs)) / 2
    model, parts, objectives = fits(targets, x, 0, rows=rows, offsets=offsets)
    *_, solution = model.path([3, 1, 0.3, 0.2, 0.1])
    cases = np.flatnonzero(parts[1])

    def cost(parameters):
        intercepts, *weights = parameters.reshape(5, n_outputs)
        outputs = torch.tensor(x[cases] @ weights + intercepts + offsets[cases])
        loss = objectives[1].loss(outputs, torch.tensor(cases)).item() / objectives[1].weights.sum()
        return loss + 0.1 * np.square(weights).sum() / 2

    expected = minimize(cost, np.zeros(5 * n_outputs)).x.reshape(5, n_outputs)[1:]
    np.testing.assert_allclose(solution.coefficients[:, 1], expected, atol=3e-3)


@pytest.mark.parametrize("l1_ratio", [0, 1])
@pytest.mark.parametrize("seed", range(3))
def test_a_few_separable_cases_lose_less_at_each_weaker_penalty(seed, l1_ratio):
    x = correlated(np.random.default_rng(seed), 12, 500)
    y = np.arange(12) % 2
    x[:, :20] = 2 * y[:, None] - 1
    x[:, 20:40] = 0
    model, _, _ = fits(Targets("classification", [0, 1], y.astype(float)), x, l1_ratio)
    path = list(model.path((model.largest_penalty() / 2 ** np.arange(1, 14)).tolist()))
    losses = [np.logaddexp(0, (2 - 4 * y) * solution.outputs[:, -1, 1]).mean() for solution in path]
    assert (np.diff(losses) < 0).all()
    assert not path[-1].coefficients[20:40].any()


@pytest.mark.parametrize("l1_ratio", [0, 1])
def test_columns_of_zeros_leave_the_intercept(l1_ratio):
    y = (np.arange(24) < 6).astype(float)
    model, _, _ = fits(Targets("classification", [0, 1], y), np.zeros((24, 2), dtype=np.float32), l1_ratio)
    for solution in model.path([model.largest_penalty()] * 5):
        np.testing.assert_allclose(2 * solution.outputs[..., 1], np.log(1 / 3), atol=5e-3)


def test_a_class_that_one_donor_alone_has_does_not_end_the_search_for_a_penalty():
    rng = np.random.default_rng(0)
    adata = sb.datasets.simulate(n_donors=6, n_cells=100, n_genes=40)
    adata = ad.AnnData(rng.normal(size=adata.shape).astype(np.float32), adata.obs[["donor"]], adata.var)
    kinds = rng.integers(3, size=adata.n_obs)
    kinds[adata.obs["donor"] == adata.obs["donor"].iloc[0]] = 3
    adata.X[np.arange(adata.n_obs), kinds] += 4
    adata.obs["kind"] = kinds.astype(str)
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, labels_key="kind", group_key="donor")
    cv = sb.tl.cross_validate(adata, n_folds=3, n_repeats=1, max_epochs=1, progress_bar=False)
    assert cv.scores.query("model in ['Ridge', 'Lasso']")["log_loss"].max() < 0.15
