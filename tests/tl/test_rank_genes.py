import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData, read_h5ad
from experiments import counts, crossed, donors, pooled, set_up
from helpers import cite_seq, prepare_cite
from scipy import stats

import scbinn as sb


def bulk(obs, changes, seed=0, depth=1, sd=1, level=5):
    """Counts of 1,000 genes without masks, whose variances differ. `changes` is (samples x genes)."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(len(obs), 1000)) * 0.5 / np.sqrt(rng.chisquare(6, 1000)) * np.reshape(sd, (-1, 1))
    rates = 2 ** (rng.normal(level, 2, 1000) + changes + noise) * np.reshape(depth, (-1, 1))
    return AnnData(rng.poisson(rates).astype(np.float32), obs.rename(index=str))


def test_effects_shares_and_files(tmp_path):
    obs = donors(12, 20)
    adata = pooled(counts(obs, {0: obs["sick"], 1: -2 * obs["sick"]}, depth=2))
    table = sb.tl.rank_genes(adata)
    found = sb.get.findings(table)
    assert set(table.index[:24]) == set(adata.var_names[:24]) <= set(found.index)
    assert len(found) < 28
    assert table.loc[adata.var_names[:12], "effect"].mean() == pytest.approx(1, abs=0.1)
    expressed = (adata.to_df() > 0).groupby(adata.obs["sick"]).mean().T.loc[table.index]
    np.testing.assert_allclose(table[["share_reference", "share_target"]], expressed)

    adata.uns["genes"] = table
    adata.write_h5ad(tmp_path / "genes.h5ad")
    pd.testing.assert_frame_equal(
        read_h5ad(tmp_path / "genes.h5ad").uns["genes"], table, check_dtype=False, check_index_type=False
    )


@pytest.mark.parametrize(
    ("n_sick", "n_donors", "options"),
    [(3, 6, {}), (3, 15, {"sd": 2}), (10, 20, {"depth": 0.1, "level": 2})],
)
def test_the_false_discovery_rate_holds(n_sick, n_donors, options):
    obs = crossed(donor=range(n_donors)).assign(sick=np.arange(n_donors) < n_sick)
    options = {name: value if name == "level" else np.where(obs["sick"], value, 1) for name, value in options.items()}
    changes = np.r_[np.resize([1.5, -1.5], 100), np.zeros(900)]
    tables = [
        sb.tl.rank_genes(pooled(bulk(obs, np.outer(obs["sick"], changes), seed, **options), check_zeros=False))
        for seed in range(12)
    ]
    are_true = np.concatenate([sb.get.findings(table).index.astype(int) < 100 for table in tables])
    assert are_true.sum() > 200
    assert stats.binomtest(np.sum(~are_true), len(are_true), 0.05, "greater").pvalue > 0.01


def test_a_spline_is_tested_as_a_whole():
    obs = crossed(donor=range(21)).assign(dose=np.repeat(np.arange(7.0), 3))
    hump = 2 - 2 * (obs["dose"] / 3 - 1) ** 2
    adata = set_up(bulk(obs, np.outer(hump, np.arange(1000) < 30), level=8))
    found = sb.get.findings(sb.tl.rank_genes(adata, design="~ bs(dose, df=3)"))
    planted = found[found.index.astype(int) < 30]
    assert len(planted) > max(27, 0.85 * len(found))
    assert planted["at"].mode().item() == "dose = 3"
    assert planted["effect"].median() == pytest.approx(2, abs=0.2)


def test_modalities_are_named():
    table = sb.tl.rank_genes(prepare_cite(cite_seq(n_cells=10)))
    assert {name.partition(":")[0] for name in table.index} == {"rna", "prot"}


VOOM = """
suppressMessages(library(edgeR))
design <- as.matrix(read.table("design.txt"))
fit <- eBayes(lmFit(voom(calcNormFactors(DGEList(t(read.table("counts.txt")))), design), design))
write.table(cbind(fit$coefficients[, 4], fit$t[, 4]), "fit.txt")
"""


@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
def test_an_interaction_is_limma_vooms(tmp_path):
    if subprocess.run(["Rscript", "-e", "library(edgeR)"], capture_output=True).returncode:
        pytest.skip("needs limma and edgeR")
    obs = crossed(donor=range(4), a=[0, 1], b=[0, 1]).assign(donor=np.arange(16).astype(str))
    design = np.column_stack([np.ones(16), obs["a"], obs["b"], obs["a"] * obs["b"]])
    adata = set_up(bulk(obs, design @ np.random.default_rng(1).laplace(0, 0.3, (4, 1000)), level=8))
    np.savetxt(tmp_path / "design.txt", design)
    np.savetxt(tmp_path / "counts.txt", adata.X)
    subprocess.run(["Rscript", "-e", VOOM], cwd=tmp_path, check=True)
    effects, t = pd.read_csv(tmp_path / "fit.txt", sep=" ").to_numpy().T
    ours = sb.tl.rank_genes(adata, design="~ a * b", contrast="a:b").loc[adata.var_names]
    assert np.corrcoef(ours["effect"], effects)[0, 1] > 0.99
    assert stats.spearmanr(ours["pval"], -np.abs(t)).statistic > 0.95
