"""What a label is, whichever way it is spelled."""

import numpy as np
import pandas as pd
import pytest
from helpers import clinic, patients, prepare, quick, tissue

import scbinn as sb
from scbinn._data import Setup, read_targets

setup = sb.model.BINN.setup_anndata


def targets(labels, dtype=None, **options):
    """Read some labels, repeated over the cells."""
    adata = tissue()
    adata.obs["y"] = pd.Series(list(labels) * 160, dtype=dtype)[:160].set_axis(adata.obs_names)
    setup(adata, labels_key="y", **options)
    return read_targets(adata, Setup.read(adata))


@pytest.mark.parametrize("dtype", [object, "category"])
@pytest.mark.parametrize("missing", ["NA", "N/A", "n/a", " NA ", "#N/A", "NaN", "[Not Available]", "unknown", "?"])
def test_spellings_of_a_missing_label(missing, dtype):
    found = targets(["sick", " well", "well ", missing], dtype)
    assert found.classes == ["sick", "well"]
    np.testing.assert_array_equal(found.values[:4], [0, 1, 1, np.nan])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([0, 1, -(2**31)], [0, 1]),
        ([0.0, 1.0, -(2.0**31)], [0, 1]),
        (["0", "1", "None"], ["0", "1"]),
        (["0", "1", "1.0"], ["0", "1"]),
        ([0, 1, 2, 5, np.nan], [0, 1, 2, 5]),
        (["Na", "K", "Ca"], ["Ca", "K", "Na"]),
        (["none", "LPS"], ["LPS", "none"]),
        (["AA", "Aa", "aa"], ["AA", "Aa", "aa"]),
    ],
)
def test_classes(labels, classes):
    assert targets(labels).classes == classes


def test_class_numbers_stay_classes_in_a_subset_without_gaps():
    adata = tissue()
    adata.obs["y"] = np.resize([0, 1, 2, np.nan], 160)
    setup(adata, labels_key="y")
    labelled = adata[adata.obs["y"].notna()]
    assert read_targets(labelled, Setup.read(labelled)).classes == [0, 1, 2]


@pytest.mark.parametrize("labels", [["a", "b", "None"], ["a", "None"], ["none", "mild", "severe"], ["EU", "AS", "NA"]])
def test_what_could_be_a_class_or_missing_is_refused(labels):
    with pytest.raises(ValueError, match="could be a class or a missing label"):
        targets(labels)


def test_none_is_a_class_where_it_has_a_place_in_an_order():
    order = ["none", "mild", "severe"]
    assert targets(order, pd.CategoricalDtype(order, ordered=True), task="ordinal").classes == order


def test_classes_that_differ_in_letter_case_are_refused():
    with pytest.raises(ValueError, match="both 'tumor' and 'Tumor'"):
        targets(["normal", "tumor", "Tumor"])


@pytest.mark.parametrize("dtype", [object, "category"])
def test_ages_as_text_are_not_classes(dtype):
    ages = [34, 41, 58, 62, 70, 77, 83]
    for texts in [map(str, ages), [f"{age} years" for age in ages], [*map(str, ages), "90+"]]:
        with pytest.raises(ValueError, match="values or classes"):
            targets(texts, dtype)
    np.testing.assert_array_equal(
        targets([*map(str, ages), "NA"], dtype, task="regression").values[:8], [*ages, np.nan]
    )


def test_numbered_clusters_are_classes():
    assert len(targets(map(str, range(30)), "category").classes) == 30


def test_rs_missing_integer_is_no_value():
    np.testing.assert_array_equal(targets([30, 50, 70, -(2**31)], task="regression").values[:4], [30, 50, 70, np.nan])


@pytest.mark.parametrize("argument", ["group_key", "sample_key"])
def test_slight_noise_in_a_donors_value_is_taken_out(argument):
    ages = np.repeat([30.0, 45.0, 60.0, 75.0], 40)
    noise = np.random.default_rng(0).normal(0, 0.1, 160)
    values = targets(ages + noise, **{argument: "patient"}).values
    np.testing.assert_allclose(np.unique(values), np.unique(ages), atol=0.05)
    np.testing.assert_array_equal(targets(ages + 100 * noise, group_key="patient").values, ages + 100 * noise)


def test_one_stray_cell_is_no_noise():
    labels = np.repeat([0.0, 1.0], 80)
    labels[0] = 1
    with pytest.raises(ValueError, match="varies inside the sample 'P0'"):
        targets(labels, sample_key="patient")


def test_attributions_name_their_model_and_label_once_another_is_trained(caplog, tmp_path):
    adata = prepare(tissue())
    first = quick(adata)
    sb.tl.attribute(adata, first)
    first.save(tmp_path / "model")
    assert sb.model.BINN.load(tmp_path / "model").fingerprint == first.fingerprint
    quick(adata)
    sb.get.attributions(adata)
    assert "trained on this data since" not in caplog.text

    second = quick(prepare(adata, labels_key="zone"))
    adata.write_h5ad(tmp_path / "data.h5ad")
    for read in [sb.get.attributions, sb.get.cell_scores]:
        caplog.clear()
        read(adata)
        assert f"model {first.fingerprint} of 'label'. The model {second.fingerprint} of 'zone'" in caplog.text
    sb.tl.attribute(adata, second, target="core")
    caplog.clear()
    sb.get.attributions(adata)
    assert not caplog.text


def test_a_covariate_in_another_coding_is_refused():
    adata = patients()
    setup(adata, labels_key="sick", categorical_covariate_keys=["sex"])
    model = quick(adata)
    adata.obs["sex"] = adata.obs["sex"].map({"f": "female", "m": "male"})
    with pytest.raises(ValueError, match=r"'sex' has .*'female'.* and had 'f', 'm'"):
        model.predict(adata)


def test_a_ranking_is_the_same_with_slight_noise_in_a_donors_value():
    adata = clinic(effect=1.0, shift=0, batch_key=None)
    ages = 40.0 + 20 * (adata.obs["label"] == "sick") + adata.obs["donor"].str[1:].astype(int)
    rankings = []
    for noise in [0, np.random.default_rng(0).normal(0, 0.01, adata.n_obs)]:
        adata.obs["age"] = ages + noise
        setup(adata, labels_key="age", group_key="donor")
        rankings.append(sb.tl.rank_pathways(adata, max_epochs=1, progress_bar=False))
    assert rankings[0].index[0] == "M0"
    np.testing.assert_allclose(rankings[1]["effect"][rankings[0].index], rankings[0]["effect"], atol=1e-3)
