"""Time courses, factorials, doses and screens."""

import numpy as np
import pandas as pd
import pytest
from experiments import counts, crossed, rank, set_up

import scbinn as sb
from scbinn._anndata.controls import named_control
from scbinn.get import findings


def effects(table):
    return findings(table)["effect"].to_dict()


@pytest.fixture(scope="module")
def factorial():
    """The drug raises M0, the knockout M1, and both together M2."""
    obs = crossed(donor=range(5), drug=["X", "vehicle"], genotype=["KO", "WT"])
    drug, knockout = obs["drug"] == "X", obs["genotype"] == "KO"
    obs["condition"] = np.select([drug & knockout, drug, knockout], ["both", "drug", "knockout"], "naive")
    return counts(obs, {0: drug, 1: 2 * knockout, 2: -1.5 * (drug & knockout)}, depth=300)


@pytest.mark.parametrize(
    ("contrast", "expected", "comparison"),
    [
        ("drug", {"M0": 1}, "drug = X against vehicle, where genotype = WT"),
        ("genotype : drug", {"M2": -1.5}, "interaction of (drug = X against vehicle) with (genotype = KO against WT)"),
        ("genotype[T.KO]", {"M1": 2}, "genotype[T.KO] against the baseline (drug = vehicle, genotype = WT)"),
        ({"drug[T.X]": 1, "drug[T.X]:genotype[T.KO]": 1}, {"M0": 1, "M2": -1.5}, "drug[T.X] + drug[T.X]:genotype"),
    ],
)
def test_a_factorial(factorial, contrast, expected, comparison):
    table = rank(set_up(factorial), design="~ drug * genotype", contrast=contrast)
    assert effects(table) == pytest.approx(expected, abs=0.1)
    assert table["comparison"].iloc[0].startswith(comparison)


def test_a_formula_can_set_its_baseline(factorial):
    table = rank(set_up(factorial), design="~ C(drug, contr.treatment('X')) * genotype", contrast="drug")
    assert effects(table) == pytest.approx({"M0": -1}, abs=0.1)
    assert table[["target", "reference"]].iloc[0].tolist() == ["drug = vehicle", "drug = X"]


def test_a_named_class_is_compared_with_the_control_and_not_the_rest(factorial, caplog):
    caplog.set_level("INFO", "scbinn")
    adata = set_up(factorial, labels_key="condition")
    table = rank(adata, target="drug")
    assert effects(table) == pytest.approx({"M0": 1}, abs=0.1)
    assert "drug against naive: 5 replicates" in caplog.text
    alone = rank(set_up(adata[adata.obs["condition"].isin(["drug", "naive"])].copy(), labels_key="condition"))
    pd.testing.assert_frame_equal(table, alone)

    assert effects(rank(adata, target="both", reference="drug")) == pytest.approx({"M1": 2, "M2": -1.5}, abs=0.1)
    of_rest = rank(adata, target="drug", reference=["both", "knockout", "naive"])
    assert of_rest.loc["M1", "effect"] == pytest.approx(-4 / 3, abs=0.1)
    assert of_rest["comparison"].iloc[0] == "drug against the other classes"


def test_without_a_target_each_class_is_compared_with_the_control(factorial):
    found = findings(rank(set_up(factorial, labels_key="condition")))
    by_class = found.groupby("target").groups
    assert {name: set(terms) for name, terms in by_class.items()} == {
        "both": {"M0", "M1", "M2"},
        "drug": {"M0"},
        "knockout": {"M1"},
    }


def test_a_factor_is_tested_as_a_whole(factorial):
    found = findings(rank(set_up(factorial), design="~ condition"))
    assert found["effect"].to_dict() == pytest.approx({"M0": 1, "M1": 2, "M2": -1.5}, abs=0.15)
    assert found.loc["M2", "at"] == "condition = both"


@pytest.mark.parametrize(
    ("classes", "control"),
    [
        (["E2", "veh"], "veh"),
        (["post", "pre"], "pre"),
        (["JAK2", "MYC", "non-targeting"], "non-targeting"),
        (["COVID", "Healthy control"], "Healthy control"),
        (["sgCtrl_1", "sgTP53"], "sgCtrl_1"),
        (["B", "CD4 naive", "non-classical"], None),
        (["case", "prediabetes"], None),
    ],
)
def test_controls_are_known_by_name(classes, control):
    assert named_control(classes) == (control and classes.index(control))


def test_every_call_has_the_same_control():
    obs = crossed(4, donor=range(6), drug=["E2", "veh"])
    adata = set_up(counts(obs, {0: obs["drug"] == "E2"}), labels_key="drug")
    sb.tl.attribute(adata, sb.tl.train(adata, progress_bar=False))
    cv = sb.tl.cross_validate(adata, n_folds=2, n_repeats=1, baselines=False, progress_bar=False)
    assert adata.uns["binn_attribution"]["params"]["target"] == cv.params["target"] == "E2"
    assert rank(adata).loc["M0", "effect"] == pytest.approx(rank(adata, design="~ drug").loc["M0", "effect"])
    assert sb.tl.rank_genes(adata).loc["g0", "effect"] > 0


def test_a_time_course_within_lines_is_a_slope():
    obs = crossed(3, donor=range(4), hours=[0.0, 6, 24])
    adata = counts(obs, {0: obs["hours"] / 12}, sd=1)
    assert effects(rank(set_up(adata), design="~ hours")) == pytest.approx({"M0": 1 / 12}, rel=0.1)
    per_sd = effects(rank(set_up(adata, labels_key="hours")))
    assert per_sd == pytest.approx({"M0": obs["hours"].std(ddof=0) / 12}, rel=0.1)


def test_a_slope_within_donors_ignores_how_donors_differ():
    obs = crossed(donor=range(8), dose=[0.0, 1, 2])
    level = obs["donor"].astype(int)
    obs["dose"] += level
    table = rank(set_up(counts(obs, {0: level / 2}, depth=300)), design="~ dose")
    assert findings(table).empty
    assert abs(table.loc["M0", "effect"]) < 0.05


def test_slopes_that_differ_between_donors_are_no_common_slope():
    obs = crossed(donor=range(6), hours=np.arange(10.0))
    slopes = np.array([0.3, -0.2, 0.25, -0.1, 0.2, 0.05])[obs["donor"].astype(int)]
    assert findings(rank(set_up(counts(obs, {0: slopes * obs["hours"]})), design="~ hours")).empty


def test_a_spline_finds_a_peak_that_a_slope_misses():
    obs = crossed(150, donor=range(5))
    obs["distance"] = np.random.default_rng(0).uniform(-100, 100, len(obs))
    adata = set_up(counts(obs, {3: np.log2(1 + 2 * np.exp(-((obs["distance"] / 45) ** 2)))}, depth=2))
    assert findings(rank(adata, design="~ distance")).empty
    (peak,) = findings(rank(adata, design="~ bs(distance, df=5)")).itertuples()
    assert (peak.Index, peak.direction) == ("M3", "up")
    assert peak.effect == pytest.approx(np.log2(3), abs=0.3)
    assert abs(float(peak.at.removeprefix("distance = "))) < 25


@pytest.mark.parametrize("argument", ["batch_key", "categorical_covariate_keys"])
def test_a_batch_that_varies_within_donors_is_adjusted_for(argument):
    obs = crossed(12, donor=range(10))
    obs["sick"] = obs["donor"].astype(int) % 2 == 1
    obs["run"] = np.where((obs.index % 12 < 9) == obs["sick"], "A", "B")
    adata = counts(obs, {0: obs["sick"], 5: 2 * (obs["run"] == "A")})
    assert set(effects(rank(set_up(adata, labels_key="sick")))) == {"M0", "M5"}
    table = rank(set_up(adata, labels_key="sick", **{argument: "run"}))
    assert effects(table) == pytest.approx({"M0": 1}, abs=0.1)
    assert table["n_target"].iloc[0] == 5


def test_a_number_by_cell_is_adjusted_for():
    obs = crossed(60, donor=range(10))
    obs["sick"] = obs["donor"].astype(int) % 2 == 1
    obs["stress"] = np.random.default_rng(0).uniform(size=len(obs)) + 0.5 * obs["sick"]
    adata = counts(obs, {5: obs["stress"]})
    assert rank(set_up(adata, labels_key="sick")).loc["M5", "ci_low"] > 0.3
    assert abs(rank(set_up(adata, labels_key="sick", continuous_covariate_keys="stress")).loc["M5", "effect"]) < 0.12


def test_pairs_and_single_samples_count_together():
    obs = crossed(donor=range(4), stim=[False, True]).drop([4, 7])
    table = rank(set_up(counts(obs, {0: 1.5 * obs["stim"]}, depth=100), labels_key="stim"))
    assert effects(table) == pytest.approx({"M0": 1.5}, abs=0.15)
    assert table[["n_target", "n_reference"]].iloc[0].tolist() == [3, 3]


def test_technical_replicates_are_no_evidence():
    obs = crossed(donor=range(6), run=list("abcdef"))
    obs["sick"] = obs["donor"].astype(int) % 2 == 1
    adata = counts(obs, {}, depth=1000, sd=0.5)
    once = rank(set_up(adata[adata.obs["run"] == "a"].copy(), labels_key="sick"))
    often = rank(set_up(adata, labels_key="sick", batch_key="run")).loc[once.index]
    np.testing.assert_allclose(often["ci_high"] - often["ci_low"], once["ci_high"] - once["ci_low"], rtol=0.25)


def test_rows_without_a_value_are_left_out_and_counted(factorial, caplog):
    caplog.set_level("INFO", "scbinn")
    adata = factorial.copy()
    adata.obs["drug"] = adata.obs["drug"].where(adata.obs["donor"] != "0")
    assert rank(set_up(adata), design="~ drug + genotype", contrast="drug")["n_target"].iloc[0] == 4
    assert "4 rows lack 'drug'" in caplog.text


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, ValueError, "Pass design="),
        ({"contrast": "drug"}, TypeError, "Give that as design="),
        ({"design": "~ drug", "reference": "X"}, TypeError, "contr.treatment"),
        ({"design": "~ drug * genotype"}, ValueError, "Say what to test.*'drug:genotype'"),
        ({"design": "~ drug + sex", "contrast": "drug"}, ValueError, "`sex` is not present"),
        ({"design": "~ sex"}, ValueError, "names no column"),
        ({"design": "~ drug + (1 | donor)"}, ValueError, "cannot be evaluated"),
        ({"design": "condition ~ drug"}, ValueError, "right-hand side only"),
        ({"design": "~ drug", "contrast": "genotype"}, ValueError, "neither a term"),
        ({"design": "~ drug", "contrast": {"drug[T.vehicle]": 1}}, ValueError, r"columns are.*drug\[T.X\]"),
        ({"design": "~ drug + condition", "contrast": "drug"}, ValueError, "follows from the batches, covariates and"),
    ],
)
def test_mistakes_are_named(factorial, options, error, message):
    with pytest.raises(error, match=message):
        rank(set_up(factorial), **options)


def test_calls_that_need_a_label_say_so(factorial):
    for call in [sb.tl.cross_validate, sb.tl.tune]:
        with pytest.raises(ValueError, match="needs a label"):
            call(set_up(factorial))
