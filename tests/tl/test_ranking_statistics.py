import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, special, stats
from statsmodels.stats.anova import AnovaRM

from scbinn._experiment import Design, LinearModel
from scbinn._ranking._abundance import share_tests
from scbinn._ranking._between import Influence, repeated_measures
from scbinn._ranking._groups import fitted, largest_effects
from scbinn._ranking._members import Members
from scbinn._ranking._rotation import RotationTest


def model_of(label, nuisance=None, donors=None, **options):
    donors = np.arange(len(label)) if donors is None else donors
    design = Design(np.ones((len(label), 1)) if nuisance is None else nuisance, donors, donors).after(label)
    return LinearModel.of(design, np.ones(1), np.ones(len(label)), **options)


def with_variances(model, variances):
    return replace(model, covariance=replace(model.covariance, variances=np.array(variances, float)))


def modules(n_terms, size):
    return Members(sparse.csr_array(np.kron(np.eye(n_terms), np.ones(size)), dtype=np.float32))


def test_effects_and_intervals_are_those_of_weighted_least_squares():
    rng = np.random.default_rng(0)
    label, values = rng.normal(size=(2, 15))
    nuisance = np.column_stack([np.ones(15), rng.normal(size=(15, 2))])
    model = with_variances(model_of(label, np.hstack([nuisance, nuisance])), [1, 0, 3, 0, 0, 0])
    ours = largest_effects([fitted(model, values[:, None])]).iloc[0]
    theirs = sm.WLS(values, np.column_stack([label, nuisance]), np.where(model.sides > 0, 1 / 4, 1)).fit()
    np.testing.assert_allclose(ours[["effect", "ci_low", "ci_high"]], [theirs.params[0], *theirs.conf_int()[0]])


def test_pairs_and_singles_are_weighed_as_by_generalised_least_squares():
    donors = np.array([0, 0, 1, 1, 2, 2, 3, 4, 5])
    label = np.array([0.0, 1, 0, 1, 0, 1, 0, 1, 1])
    values = np.random.default_rng(0).normal(size=9)
    model = with_variances(model_of(label, donors=donors), [1, 0, 0, 0, 2, 0])
    theirs = sm.GLS(values, sm.add_constant(label), np.eye(9) + 2 * (donors[:, None] == donors)).fit()
    assert model.fit(values[:, None])[0].item() == pytest.approx(theirs.params[1])
    assert model.unit == pytest.approx(theirs.bse[1] / np.sqrt(theirs.scale))
    assert (model.n_paired, len(model.replicates)) == (3, 6)


def test_slopes_within_donors_are_a_t_test_of_their_slopes():
    hours = np.array([0.0, 1, 6, 24])
    values = np.random.default_rng(0).normal(size=(5, 4))
    model = model_of(np.tile(hours, 5), donors=np.repeat(range(5), 4), is_slope=True)
    slopes = np.polyfit(hours, values.T, 1)[0]
    np.testing.assert_allclose(np.ravel(model.fit(values.reshape(-1, 1))), [slopes.mean(), stats.sem(slopes)])
    assert model.degrees_of_freedom == 4


@pytest.mark.parametrize("seed", range(5))
def test_contrasts_are_independent_and_blind_to_the_rest_of_any_design(seed):
    rng = np.random.default_rng(seed)
    donors = np.repeat(range(9), rng.integers(1, 5, 9))
    label = rng.integers(2, size=len(donors)).astype(float)
    nuisance = np.column_stack([np.ones(len(donors)), rng.normal(size=(len(donors), 2))])
    model = with_variances(model_of(label, nuisance, donors), rng.uniform(0.1, 2, 6))
    roots = np.linalg.inv(model.covariance.whiten(np.eye(len(donors))))
    basis = model.contrasts(roots)
    np.testing.assert_allclose(basis @ basis.T, np.eye(1 + model.degrees_of_freedom), atol=1e-9)
    np.testing.assert_allclose(model.contrasts(nuisance), 0, atol=1e-9)
    np.testing.assert_allclose(model.contrasts(label[:, None]).ravel() * model.unit, np.eye(len(basis))[0], atol=1e-9)


def test_effects_without_each_replicate_are_those_of_a_new_fit():
    rng = np.random.default_rng(0)
    model = model_of(np.arange(9) % 3 // 2.0, np.column_stack([np.ones(9), rng.normal(size=9)]))
    values = rng.normal(size=(9, 4))
    refitted = [model.without(replicate).fit(values)[0] for replicate in range(9)]
    np.testing.assert_allclose(model.left_out(values) * model.unit, refitted)


def test_the_robust_error_is_welchs():
    rng = np.random.default_rng(0)
    few, many = rng.normal(0, 3, 4), rng.normal(0, 1, 11)
    effect, error, _ = model_of(np.repeat([1.0, 0], [4, 11])).robust_fit(np.r_[few, many][:, None])
    assert (effect / error).item() == pytest.approx(stats.ttest_ind(few, many, equal_var=False).statistic)


def test_variance_components_are_recovered():
    rng = np.random.default_rng(0)
    label = np.repeat([1.0, 0], [3, 12])
    logs = rng.normal(size=(15, 2000)) * np.where(label, 2, 1)[:, None]
    covariance = model_of(label).weighted(logs).covariance
    precisions = covariance.whiten(np.eye(15)).diagonal()
    assert precisions[-1] / precisions[0] == pytest.approx(2, rel=0.15)


def influences(effects):
    """Given (donors x groups) of differences within pairs."""
    n_donors = len(effects)
    model = model_of(np.tile([0.0, 1], n_donors), donors=np.repeat(range(n_donors), 2))
    return [Influence.of(model, np.column_stack([np.zeros(n_donors), own]).reshape(-1, 1)) for own in effects.T]


def test_two_groups_are_compared_by_a_paired_t_test():
    rng = np.random.default_rng(0)
    effects = rng.normal([0, 0.5], [0.2, 0.6], (7, 2)) + rng.normal(0, 3, (7, 1))
    assert repeated_measures(influences(effects)).item() == pytest.approx(stats.ttest_rel(*effects.T).pvalue)


def test_several_groups_are_compared_by_a_repeated_measures_anova():
    effects = stats.zscore(np.random.default_rng(0).normal(size=(8, 4))) + np.array([0, 0.3, 1, 1.5])
    table = pd.DataFrame(effects).melt(ignore_index=False).reset_index()
    f = AnovaRM(table, "value", "index", ["variable"]).fit().anova_table["F Value"].item()
    variances = np.linalg.eigvalsh(np.cov(effects - effects.mean(axis=1, keepdims=True), rowvar=False))
    n_free = variances.sum() ** 2 / np.square(variances).sum()
    assert repeated_measures(influences(effects)).item() == pytest.approx(stats.f.sf(f, n_free, 7 * n_free))


@pytest.mark.parametrize("n_contrasts", [3, 12])
def test_the_smallest_adjusted_pvalue_is_uniform_however_genes_correlate(n_contrasts):
    rng = np.random.default_rng(0)
    smallest = []
    for _ in range(300):
        shared = np.repeat(rng.normal(size=(n_contrasts, 8)), 5, axis=1) + rng.normal(size=(n_contrasts, 1))
        contrasts = (shared + rng.normal(size=shared.shape)) * np.geomspace(0.2, 5, 40)
        smallest.append(RotationTest([contrasts], modules(8, 5), 99, rng, one_sided=False).adjusted.min())
    for level in [0.05, 0.2]:
        assert stats.binomtest(sum(np.array(smallest) <= level), 300, level).pvalue > 0.01


FRY = """
y <- as.matrix(read.table("y.txt"))
design <- model.matrix(~ factor(rep(1:6, each = 2)) + rep(0:1, 6))
sets <- split(seq_len(nrow(y)), rep(1:40, each = 10))
cat(limma::fry(y, sets, design, sort = "none")$PValue)
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_pvalues_follow_those_of_limmas_fry(tmp_path):
    if subprocess.run(["Rscript", "-e", "library(limma); library(statmod)"], capture_output=True).returncode:
        pytest.skip("needs limma and statmod")
    rng = np.random.default_rng(0)
    label = np.tile([0.0, 1], 6)
    y = rng.normal(size=(12, 400)) + np.outer(label, np.repeat(np.linspace(0, 0.7, 40), 10))
    np.savetxt(tmp_path / "y.txt", y.T)
    printed = subprocess.run(["Rscript", "-e", FRY], cwd=tmp_path, capture_output=True, check=True).stdout
    model = model_of(label, donors=np.repeat(range(6), 2))
    ours = RotationTest([model.contrasts(y)], modules(40, 10), 4999, rng, one_sided=False).pvals
    assert stats.spearmanr(ours, np.array(printed.split(), float)).statistic > 0.85


def test_abundance_holds_its_level_where_one_type_dominates():
    rng = np.random.default_rng(0)
    model = model_of(np.arange(30) % 2.0)
    tables = []
    for _ in range(400):
        shares = special.softmax(rng.normal([4, 1, 1, 0, 0, 0], [1.5, 0.5, 0.5, 0.5, 0.5, 0.5], (30, 6)), axis=1)
        tables.append(share_tests(model, rng.multinomial(500, shares)))
    assert np.mean([table["pval"].min() < 0.05 / 6 for table in tables]) < 0.07
    assert np.mean([table["pval"][0] < 0.05 for table in tables]) < 0.08
