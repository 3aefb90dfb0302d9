"""What earlier releases saved. A failure here is a fault in the code: the files are never written again."""

import gzip
from pathlib import Path

import anndata
import mudata
import numpy as np
import pandas as pd
import pytest
from helpers import SETS, caption, quick_cv

import scbinn as sb

FOLDER = Path(__file__).parent / "data" / "format1"
FORMAT2 = FOLDER.with_name("format2")
FORMAT3 = FOLDER.with_name("format3")


def unpacked(name, tmp_path, folder=FOLDER):
    (tmp_path / name).write_bytes(gzip.decompress((folder / f"{name}.gz").read_bytes()))
    return tmp_path / name


@pytest.fixture
def cells(tmp_path):
    return anndata.read_h5ad(unpacked("cells.h5ad", tmp_path))


def assert_as_saved(table, name, atol=1e-5, folder=FOLDER):
    """Later releases may add columns."""
    for title, expected in pd.read_csv(folder / f"{name}.csv", keep_default_na=False).items():
        if expected.dtype.kind == "f":
            np.testing.assert_allclose(table[title], expected, atol=atol, err_msg=title)
        else:
            assert table[title].tolist() == expected.tolist(), title


def test_a_graph_model_predicts_the_same(cells):
    predictions = sb.model.BINN.load(FOLDER / "cells").predict(cells)
    assert_as_saved(predictions.reset_index(names="cell"), "cells_predictions")


def test_a_pooled_model_of_two_branches_predicts_the_same(tmp_path):
    mdata = mudata.read_h5mu(unpacked("samples.h5mu", tmp_path))
    assert_as_saved(sb.model.BINN.load(FOLDER / "samples").predict(mdata).reset_index(), "samples_predictions")


def test_stored_attributions_read_the_same_and_the_model_gives_them_again(cells):
    sb.tl.attribute(cells, sb.model.BINN.load(FOLDER / "cells"), target="tumor", key_added="again")
    for key, atol in [("binn", 1e-5), ("again", 5e-3)]:
        assert_as_saved(sb.get.attributions(cells, key=key).reset_index(), "cells_attributions", atol)
        assert_as_saved(sb.get.flows(cells, key=key), "cells_flows", atol)
    np.testing.assert_allclose(sb.get.cell_scores(cells).X, sb.get.cell_scores(cells, key="again").X, atol=5e-3)
    assert "in 20 labelled observations" in sb.pl.attribution(cells).get_xlabel()


def test_stored_masks_and_setup_build_a_model(cells):
    first, second = (mask.toarray() for mask in sb.get.masks(cells))
    units = sb.get.terms(cells).query("level == 1")["id"]
    found = {unit: set(cells.var_names[row]) for unit, row in zip(units, first, strict=True)}
    assert found == {name: set(genes) for name, genes in SETS.items()} | {"unannotated:1": {"JCHAIN", "MALAT1"}}
    assert second.astype(int).tolist() == [[1, 0, 1, 0, 0], [0, 1, 0, 1, 0], [0, 0, 0, 0, 1]]
    assert sb.model.BINN(cells).classes == ["normal", "tumor"]


def test_a_cross_validation_reads_the_same():
    cv = sb.tl.CrossValidation.load(FOLDER / "cross_validation")
    assert_as_saved(cv.scores, "cross_validation_scores")
    assert_as_saved(cv.predictions, "cross_validation_predictions")
    assert cv.homophily["adjusted"] == pytest.approx(0.605016, abs=1e-6)
    assert cv.compare()["n_folds"].to_dict() == {"no graph": 3}
    assert sb.get.roc(cv, models="GCN")["auroc"].iloc[0] == pytest.approx(cv.summary().loc["GCN", "auroc"])


@pytest.mark.parametrize(("name", "target"), [("cells", "tumor"), ("samples", "sick"), ("patients", "high")])
def test_a_model_with_a_linear_path_predicts_and_explains_the_same(name, target, tmp_path):
    adata = anndata.read_h5ad(unpacked(f"{name}.h5ad", tmp_path, FORMAT2))
    model = sb.model.BINN.load(FORMAT2 / name)
    assert_as_saved(model.predict(adata).reset_index(names="case"), f"{name}_predictions", folder=FORMAT2)
    sb.tl.attribute(adata, model, target=target, key_added="again")
    for key, atol in [("binn", 1e-5), ("again", 5e-3)]:
        table = sb.get.attributions(adata, key=key).fillna(0).reset_index()
        assert_as_saved(table, f"{name}_attributions", atol, FORMAT2)
        assert adata.uns[f"{key}_attribution"]["params"]["training_share"] == 1


def test_an_adjusted_model_gives_the_same_curves_for_a_new_site_and_a_smaller_panel(tmp_path):
    new = anndata.read_h5ad(unpacked("patients.h5ad", tmp_path, FORMAT2))[:20, 4:].copy()
    new.obs["site"] = "new"
    curves = sb.model.BINN.load(FORMAT2 / "patients").predict_survival(new, times=[0.5, 1.0], fill_missing=True)
    assert_as_saved(curves.rename(columns=str).reset_index(names="case"), "patients_survival", folder=FORMAT2)


def test_a_cross_validation_without_groups_is_pooled_over_its_folds():
    cv = sb.tl.CrossValidation.load(FOLDER / "cross_validation")
    assert cv.pooled()["n_groups"].tolist() == [3, 3]


def test_signed_masks_a_graph_and_scores_as_arrays_read_the_same(tmp_path, caplog):
    adata = anndata.read_h5ad(unpacked("results.h5ad", tmp_path, FORMAT2))
    assert_as_saved(sb.get.cell_scores(adata).to_df().reset_index(names="cell"), "results_cell_scores", folder=FORMAT2)
    assert sb.get.net(adata).query("weight < 0")["target"].tolist() == ["LCK"]
    assert sb.tl.rank_pathways(adata, target="tumor", progress_bar=False).index[0] == "ifn"
    quick_cv(adata, n_folds=2)
    assert "has changed since" not in caplog.text


def test_a_cross_validation_with_groups_reads_the_same():
    cv = sb.tl.CrossValidation.load(FORMAT2 / "cross_validation")
    assert_as_saved(cv.predictions, "cross_validation_predictions", folder=FORMAT2)


def test_a_linear_model_of_version_2_loses_its_unused_network_and_keeps_its_fingerprint(tmp_path):
    adata = anndata.read_h5ad(unpacked("patients.h5ad", tmp_path, FORMAT2))
    sb.model.BINN.load(FORMAT2 / "patients").save(tmp_path / "again")
    for folder in [FORMAT2 / "patients", tmp_path / "again"]:
        model = sb.model.BINN.load(folder)
        assert model.module.network is None
        assert model.fingerprint == adata.uns["binn_attribution"]["params"]["model"]


@pytest.mark.parametrize("name", ["linear", "network"])
def test_a_model_of_version_3_predicts_and_explains_the_same(name, tmp_path):
    adata = anndata.read_h5ad(unpacked("cells.h5ad", tmp_path, FORMAT3))
    model = sb.model.BINN.load(FORMAT3 / name)
    assert sb.get.branches(model)["network"].tolist() == [name == "network"]
    assert_as_saved(model.predict(adata).reset_index(names="case"), f"{name}_predictions", folder=FORMAT3)
    assert_as_saved(model.held_out.iloc[:1], f"{name}_held_out", folder=FORMAT3)
    sb.tl.attribute(adata, model, target="tumor", key_added="again")
    for key, atol in [(name, 1e-5), ("again", 5e-3)]:
        table = sb.get.attributions(adata, key=key).fillna(0).reset_index()
        assert_as_saved(table, f"{name}_attributions", atol, FORMAT3)
        assert ("linear model" in caption(sb.pl.attribution(adata, key=key))) == (name == "linear")
