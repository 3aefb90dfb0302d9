import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import sparse, special, stats
from statsmodels.stats.oneway import anova_oneway

from scbinn._ranking._effects import abundance_table, differences_between_groups, effect_table
from scbinn._ranking._members import Members
from scbinn._ranking._replicates import LinearModel
from scbinn._ranking._rotation import RotationTest


def modules(n_terms, size):
    return Members(sparse.csr_array(np.kron(np.eye(n_terms), np.ones(size)), dtype=np.float32))


def test_effects_and_intervals_are_those_of_weighted_least_squares():
    rng = np.random.default_rng(0)
    label, values = rng.normal(size=(2, 15))
    nuisance = np.column_stack([np.ones(15), rng.normal(size=(15, 2))])
    weights = rng.uniform(0.2, 3, 15)
    ours = effect_table(LinearModel(label, np.hstack([nuisance, nuisance]), weights), values[:, None]).iloc[0]
    theirs = sm.WLS(values, np.column_stack([label, nuisance]), weights).fit()
    np.testing.assert_allclose(ours[["effect", "ci_low", "ci_high"]], [theirs.params[0], *theirs.conf_int()[0]])


def test_groups_are_compared_by_welchs_anova():
    rng = np.random.default_rng(0)
    groups = [rng.normal(mean, sd, size) for mean, sd, size in [(0, 1, 5), (1, 2, 9), (2, 0.5, 4)]]
    rows = [{"effect": each.mean(), "error": stats.sem(each), "degrees": len(each) - 1} for each in groups]
    pval = differences_between_groups(pd.DataFrame(rows, ["term"] * 3)).item()
    assert pval == pytest.approx(anova_oneway(groups, use_var="unequal").pvalue)


@pytest.mark.parametrize("n_contrasts", [3, 12])
def test_the_smallest_adjusted_pvalue_is_uniform_however_genes_correlate(n_contrasts):
    rng = np.random.default_rng(0)
    smallest = []
    for _ in range(300):
        shared = np.repeat(rng.normal(size=(n_contrasts, 8)), 5, axis=1) + rng.normal(size=(n_contrasts, 1))
        contrasts = (shared + rng.normal(size=shared.shape)) * np.geomspace(0.2, 5, 40)
        smallest.append(RotationTest(contrasts, modules(8, 5), 99, rng, one_sided=False).adjusted.min())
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
    model = LinearModel(label, np.repeat(np.eye(6), 2, axis=0), np.ones(12))
    ours = RotationTest(model.basis @ y, modules(40, 10), 4999, rng, one_sided=False).pvals
    assert stats.spearmanr(ours, np.array(printed.split(), float)).statistic > 0.85


def test_abundance_holds_its_level_where_one_type_dominates():
    rng = np.random.default_rng(0)
    model = LinearModel(np.arange(30) % 2.0, np.ones((30, 1)), np.ones(30))
    tables = []
    for _ in range(400):
        shares = special.softmax(rng.normal([4, 1, 1, 0, 0, 0], [1.5, 0.5, 0.5, 0.5, 0.5, 0.5], (30, 6)), axis=1)
        tables.append(abundance_table(model, rng.multinomial(500, shares)))
    assert np.mean([table["padj"].min() < 0.05 for table in tables]) < 0.07
    assert np.mean([table["ci_low"][0] * table["ci_high"][0] > 0 for table in tables]) < 0.08
