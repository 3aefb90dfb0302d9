"""The report's page, as a browser shows it with no network and no JavaScript."""

import logging

import anndata
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from experiments import counts, crossed, donors, pooled, set_up
from helpers import cite_seq, clinic, patients, prepare, prepare_cite, small_ontology, tissue, with_modules
from scipy import sparse

import scbinn as sb
from scbinn._base.messages import Refusal, logger

setup = sb.model.BINN.setup_anndata
QUICK = {"max_epochs": 1, "progress_bar": False}


@pytest.fixture
def read(browser, tmp_path):
    page = browser.new_page(offline=True, java_script_enabled=False)
    file = tmp_path / "report.html"
    requests = []
    page.on("request", lambda request: requests.append(request.url))

    def read(data, **options):
        sb.tl.report(data, file, **QUICK | options)
        assert not plt.get_fignums()
        page.goto(file.as_uri())
        assert all(page.locator("img").evaluate_all("images => images.map(image => image.naturalWidth > 0)"))
        assert page.evaluate("document.documentElement.scrollWidth <= window.innerWidth")
        return page

    yield read
    page.close()
    assert all(url == file.as_uri() or url.startswith("data:") for url in requests)


def text(page, selector):
    return " ".join(" ".join(page.locator(selector).all_inner_texts()).split())


def rows(page, section):
    return [row.split("\t") for row in page.locator(f"{section} tbody tr").all_inner_texts()]


def cohort(n_rows, **arguments):
    adata = patients(n_rows=n_rows, n_genes=120)
    setup(adata, **arguments)
    return adata


def test_the_page_has_the_numbers_of_ranking_and_cross_validation(read):
    adata = clinic(effect=1, shift=0.2, n_donors=12, n_cells=8, n_strays=3)
    page = read(adata, target="sick")
    assert text(page, "#verdict h2") == "1 pathway is associated with “label”."
    assert "M0 (up). Up means higher in “sick” than in “healthy”" in text(page, "#verdict")
    assert "Adjusted for “site”" in text(page, "#design")
    first = sb.tl.rank_pathways(adata, target="sick", **QUICK).iloc[0]
    effect = "{effect:.2f} ({ci_low:.2f} to {ci_high:.2f})".format(**first)
    assert rows(page, "#findings")[0][1:4] == ["up", effect, f"{first['padj']:.2g}"]
    pooled = sb.tl.cross_validate(adata, n_repeats=1, **QUICK).pooled()
    expected = {name: "{score:.2f} ({ci_low:.2f} to {ci_high:.2f})".format(**row) for name, row in pooled.iterrows()}
    assert {row[0]: row[2] for row in rows(page, "#scores")} == expected
    assert page.locator("#model img").count() == 1
    assert "rng=0" in text(page, "#methods")
    assert "ROAST" in text(page, "#methods li")


def test_meaningless_labels_find_nothing_and_draw_no_pathway(read):
    adata = clinic(shift=0, n_cells=6, batch_key=None, n_strays=4)
    page = read(adata)
    assert text(page, "#verdict h2") == "Nothing was found."
    assert not page.locator("#findings img, #findings table, #model img").count()
    assert "integrated gradients" not in text(page, "#methods")


def test_what_only_a_covariate_predicts_is_no_finding(read):
    adata = patients(n_rows=80)
    adata.obs["dose"] = np.random.default_rng(1).normal(size=80)
    adata.obs["response"] = adata.obs["dose"] + np.random.default_rng(2).normal(0, 0.5, 80)
    setup(adata, labels_key="response", continuous_covariate_keys=["dose"])
    page = read(adata)
    assert text(page, "#verdict h2") == "Nothing was found."
    assert "the genes are not shown to add" in text(page, "#verdict")
    assert "Sequencing depth" not in text(page, "#cautions")


def test_an_unadjusted_confounder_is_named_even_if_the_log_is_silenced(read, caplog):
    adata = clinic(n_cells=6, batch_key=None)
    caplog.clear()
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        page = read(adata)
        assert logger.level == logging.ERROR
    finally:
        logger.setLevel(level)
    assert "'site' follows 'label'" in text(page, "#cautions")
    assert not caplog.records


def test_cells_of_donors_that_the_setup_found_are_tested_by_cell_type(read):
    adata = sb.datasets.simulate(n_donors=6, n_cells=14, n_genes=300, effect=2)
    sb.pp.pathway_masks(adata)
    setup(adata, labels_key="label", cell_type_key="lineage")
    page = read(adata, target="case")
    assert "Interferon Signaling (up in T)" in text(page, "#verdict")
    assert rows(page, "#findings")[0][:3] == ["T", "Interferon Signaling", "up"]
    assert "finds this column by its name" in text(page, "#design")
    assert "Replicates 6 " in text(page, "#design")
    assert "3-fold" in text(page, "#methods")


def test_a_backed_tissue_gets_maps_and_stays_as_it_was(read, tmp_path):
    prepare(tissue(n_patients=6, n_cells=20)).write_h5ad(tmp_path / "tissue.h5ad")
    adata = anndata.read_h5ad(tmp_path / "tissue.h5ad", backed="r")
    before = repr(adata)
    page = read(adata)
    assert page.locator("#tissue img").count() == 3
    assert "6 of them are compared within themselves" in text(page, "#design")
    assert repr(adata) == before
    assert adata.X[:1].shape == (1, adata.n_vars)
    adata.file.close()


def test_a_mudata_is_pooled_and_stays_as_it_was(read):
    mdata = prepare_cite(cite_seq(n_cells=10), cell_type_key="lineage")
    before = repr(mdata), list(mdata.uns), list(mdata.obsm)
    page = read(mdata, encoders=sb.Encoder(conv=None, pool="mean"))
    assert "Composition" in text(page, "#scores")
    assert "pool=mean" in text(page, "#methods")
    assert page.locator("#model img").count() == 1
    assert (repr(mdata), list(mdata.uns), list(mdata.obsm)) == before


@pytest.mark.parametrize(
    ("arguments", "meaning"),
    [
        ({"labels_key": "state"}, "as “state” rises"),
        ({"labels_key": "grade", "task": "ordinal"}, "with each step towards “high”"),
        ({"labels_key": "event", "time_key": "time", "batch_key": "site"}, "as the risk of “event” rises"),
    ],
)
def test_bulk_patients_need_no_arguments(read, arguments, meaning):
    page = read(cohort(120, continuous_covariate_keys=["age"], **arguments))
    assert f"M0 (up). Up means higher {meaning}" in text(page, "#verdict")
    assert "Each of the 120 rows is taken as an independent patient" in text(page, "#cautions")
    assert page.locator("#survival img").count() == ("time_key" in arguments)
    assert "cells" not in text(page, "#verdict, #design, #scores")


def test_each_of_several_classes_is_tested_under_one_error_rate(read):
    adata = cohort(200, labels_key="grade")
    page = read(adata, reference="low")
    assert "Up means higher in “high” than in “low”" in page.locator("#findings h3").all_inner_texts()
    first = sb.tl.rank_pathways(adata, reference="low", independent_rows=True, **QUICK).iloc[0]
    assert [first["name"], "up", f"{first['padj']:.2g}"] in [[*row[:2], row[3]] for row in rows(page, "#findings")]


def test_a_formula_takes_the_place_of_the_label_and_an_odd_donor_is_named(read):
    obs = crossed(donor=range(8), drug=[False, True], knockout=[False, True])
    adata = set_up(counts(obs, {0: 2 * obs["knockout"] * (obs["drug"] ^ (obs["donor"] == "5"))}, depth=100))
    page = read(adata, design="~ drug * knockout", contrast="drug:knockout")
    assert text(page, "#verdict h2") == "1 pathway is associated with “drug:knockout”."
    assert "“5” is unlike all other donors" in text(page, "#cautions")
    assert "(~ drug * knockout)" in text(page, "#methods")
    assert page.locator("#scores, #model").count() == 0


def test_a_small_panel_shows_its_genes(read):
    obs = donors()
    page = read(pooled(counts(obs, {2: np.outer(obs["sick"], [3] + [0] * 11)})))
    assert text(page, "#verdict h2") == "1 gene is associated with “sick”, but no pathway stands out."
    assert [row[0] for row in rows(page, "#genes")] == ["g24"]


def test_two_donors_get_reasons_in_place_of_results(read):
    page = read(clinic(effect=1, n_donors=2, n_cells=10, batch_key=None))
    assert text(page, "#verdict h2") == "Nothing was found: pathways could not be tested."
    assert "too few replicates" in text(page, "#findings .left-out")
    assert "too few groups" in text(page, "#scores .left-out")


@pytest.mark.parametrize("sign", ["zero", "barcodes", "leiden", "same 'donor'"])
def test_rows_that_may_be_cells_are_not_tested(read, sign):
    adata = patients(n_rows=40)
    if sign == "zero":
        counts = np.random.default_rng(0).poisson(0.5, adata.shape).astype(np.float32)
        adata = with_modules(anndata.AnnData(sparse.csr_matrix(counts), adata.obs))
    elif sign == "barcodes":
        adata.obs_names = [f"ACGTACGTACGT-{row}" for row in range(40)]
    elif sign == "leiden":
        adata.obs["leiden"] = "0"
    else:
        adata.obs["donor"] = "D1"
    setup(adata, labels_key="sick")
    page = read(adata)
    assert text(page, "#verdict h2") == "Nothing was tested."
    assert sign in text(page, "#verdict")
    assert not page.locator("#findings, #scores").count()
    if sign == "zero":
        assert read(adata, independent_rows=True).locator("#scores table").count() == 1


def test_the_users_text_stays_text(read):
    odd = r"<b>$\no$ &amp; {{ 1 }}</b>"
    adata = tissue(n_cells=20)
    adata.obs[odd] = pd.Categorical(adata.obs["label"].map({"normal": "<i>a</i>", "tumor": odd}))
    sb.pp.pathway_masks(adata, small_ontology({"ifn": odd}), n_levels=2, key_added="reactome")
    setup(adata, labels_key=odd, group_key="patient")
    page = read(adata[:60], title=odd)
    assert page.title() == text(page, "h1") == odd
    assert f"“{odd}”: {odd} (" in text(page, "#design")
    assert not page.locator("i, h1 b, #verdict b, td b").count()


@pytest.mark.parametrize(
    ("name", "error"), [("data.h5ad", ValueError), ("absent/r.html", FileNotFoundError), ("", IsADirectoryError)]
)
def test_the_path_is_checked_before_the_data(tmp_path, name, error):
    with pytest.raises(error):
        sb.tl.report(None, tmp_path / name)


def test_wrong_arguments_are_refused_and_leave_an_earlier_page(adata, tmp_path):
    file = tmp_path / "report.html"
    file.write_text("earlier")
    with pytest.raises(ValueError, match="not one of the classes"):
        sb.tl.report(adata, file, target="absent")
    with pytest.raises(TypeError, match="'epochs' is no argument"):
        sb.tl.report(adata, file, epochs=1)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_up_is_not_in_the_controls_by_default(read):
    adata = clinic(effect=1, shift=0.2, n_donors=12, n_cells=8, n_strays=3)
    adata.obs["label"] = adata.obs["label"].map({"sick": "AD", "healthy": "control"})
    assert "M0 (up). Up means higher in “AD”" in text(read(adata), "#verdict")


@pytest.mark.parametrize("error", [ValueError, KeyError, Refusal])
def test_only_a_refusal_costs_a_section(adata, read, monkeypatch, error):
    def fail(*_, **__):
        raise error("Not these data.")

    monkeypatch.setattr(sb.pl, "spatial", fail)
    if error is Refusal:
        assert "Not these data." in text(read(adata), "body")
    else:
        with pytest.raises(error, match="Not these data"):
            read(adata)
