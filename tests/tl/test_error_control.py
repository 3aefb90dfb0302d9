"""Few, unequal and odd replicates, and many groups."""

import numpy as np
import pandas as pd
import pytest
from experiments import counts, crossed, donors, pooled, rank, set_up

from scbinn.get import findings


def unequal(n_sick, n_donors, n_cells=1, **levels):
    obs = crossed(n_cells, donor=range(n_donors), **levels)
    return obs.assign(sick=obs["donor"].astype(int) < n_sick)


def test_a_small_class_that_varies_more_lists_nothing():
    obs = unequal(3, 15)
    cohorts = [counts(obs, {}, seed, depth=1000, sd=np.where(obs["sick"], 0.6, 0.3)) for seed in range(40)]
    assert sum(len(findings(rank(pooled(adata), n_permutations=199))) > 0 for adata in cohorts) <= 4


def test_one_donor_makes_no_finding_and_is_named():
    obs = unequal(3, 60)
    table = rank(pooled(counts(obs, {4: 3 * (obs["donor"] == "1")})))
    assert findings(table).empty
    assert table.loc["M4", "pval"] < 0.01
    assert table.loc["M4", ["padj", "stands_out", "hinges_on"]].tolist() == [1, True, "1"]


def test_a_swapped_pair_destroys_no_finding_and_is_named(caplog):
    obs = crossed(donor=range(8), stim=[False, True])
    adata = set_up(counts(obs, {0: 1.5 * (obs["stim"] ^ (obs["donor"] == "5"))}, depth=100), labels_key="stim")
    (found,) = findings(rank(adata)).itertuples()
    assert (found.Index, found.left_out, found.n_target) == ("M0", "5", 7)
    assert found.effect == pytest.approx(1.5, abs=0.1)
    assert "'5' is unlike all other replicates" in caplog.text
    kept = rank(adata, keep_odd=True).loc["M0"]
    assert (kept["left_out"], kept["effect"]) == ("", pytest.approx(1.5 * 6 / 8, abs=0.1))


def test_a_spoilt_sample_destroys_no_finding_and_is_named():
    obs = unequal(4, 8)
    adata = pooled(counts(obs, {0: 0.5 * obs["sick"]}, depth=300, sd=np.where(obs["donor"] == "2", 1.5, 0.1)))
    assert findings(rank(adata))["left_out"].to_dict() == {"M0": "2"}


def test_one_of_three_is_not_left_out_for_lacking_what_two_share():
    obs = unequal(3, 6)
    table = rank(pooled(counts(obs, {0: 3 * obs["donor"].isin(["0", "1"])}, depth=300)))
    assert findings(table).empty
    assert table["left_out"].iloc[0] == ""


def test_a_cell_type_needs_donors_and_cells_in_each_class(caplog):
    obs = unequal(4, 10, 12, type=["common", "few donors", "few cells"])
    is_lacking = (obs["type"] == "few donors") & obs["donor"].isin(["0", "1"])
    obs = obs[~is_lacking & ((obs["type"] != "few cells") | (obs.index % 12 == 0))]
    table = rank(pooled(counts(obs, {0: obs["sick"]})), by="type").query("evidence == 'mean'")
    assert set(table["group"]) == {"common"}
    assert table[["n_target", "n_reference", "n_cells_target", "n_cells_reference"]].iloc[0].tolist() == [4, 6, 48, 72]
    assert "'few cells', 'few donors' are not tested" in caplog.text


def test_one_finding_among_200_groups():
    obs = unequal(6, 12, type=range(200))
    adata = pooled(counts(obs, {0: obs["sick"] & (obs["type"] == 77)}, depth=300, sd=0))
    assert findings(rank(adata, by="type"))["group"].to_dict() == {"M0": 77}


def test_cell_types_are_compared_within_donors():
    obs = crossed(10, donor=range(8), stim=[False, True], type=["B", "T"])
    response = np.linspace(0.5, 3, 8)[obs["donor"].astype(int)]
    table = rank(
        set_up(counts(obs, {0: obs["stim"] * (response + 0.3 * (obs["type"] == "T"))}), labels_key="stim"), by="type"
    )
    assert table.loc["M0", "ci_low"].max() < table.loc["M0", "effect"].min()
    assert table.loc["M0", "padj_between"].max() < 0.001


def test_three_pairs_find_a_strong_change_beside_modules_that_vary_together():
    obs = crossed(donor=range(3), stim=[False, True])
    n_found = 0
    for seed in range(10):
        rng = np.random.default_rng(seed)
        changes = {module: rng.normal(0, 0.25, 6) for module in range(1, 20)} | {0: 2 * obs["stim"]}
        n_found += "M0" in findings(rank(set_up(counts(obs, changes, seed, 100), labels_key="stim"))).index
    assert n_found == 10


def test_survival_follows_rankings_without_each_donor():
    obs = donors(8, 1)
    adata = pooled(counts(obs, {0: 2 * obs["sick"], 1: 0.43 * obs["sick"]}, seed=1, depth=300, sd=0.25))
    found = findings(rank(adata))
    again = pd.concat([findings(rank(adata[adata.obs["donor"] != donor].copy())) for donor in obs["donor"]])
    assert found["survives"].min() < found["survives"].max() == 1
    assert found["survives"].to_dict() == pytest.approx((again.index.value_counts() / 8).to_dict(), abs=0.15)


def test_a_term_that_moves_like_the_others_says_why_it_is_no_finding():
    obs = donors()
    changes = np.random.default_rng(0).normal(size=(20, 12))
    table = rank(pooled(counts(obs, {module: np.outer(obs["sick"], own) for module, own in enumerate(changes)})))
    unexplained = table[(table["pval"] < 0.01) & (table["padj"] == 1)]
    assert len(unexplained) > 10
    assert not unexplained["stands_out"].any()
