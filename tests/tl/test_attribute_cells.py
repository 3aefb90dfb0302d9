import re

import numpy as np
import pandas as pd
import pytest
from helpers import BRANCHES, GENES, SETS, cite_seq, prepare, prepare_cite, stored_scores, tissue, train, with_values

import scbinn as sb

NO_GRAPH = sb.Encoder(conv=None)
B = {"lineage": "B"}


def lineages(**setup):
    """The sugar genes mark B cells, which are commoner in the tumour. Within a lineage they say nothing."""
    adata, rng = tissue(), np.random.default_rng(1)
    is_b = rng.random(adata.n_obs) < np.where(adata.obs["label"] == "tumor", 0.8, 0.2)
    adata.obs["lineage"] = np.where(is_b, "B", "T")
    x = np.log1p(adata.X.toarray()) + 3 * np.outer(is_b, np.isin(GENES, SETS["sugar"]))
    return prepare(with_values(adata, x.astype(np.float32)), normalize=False, **setup)


@pytest.fixture(scope="module")
def plain_model():
    return train(lineages(), NO_GRAPH, max_epochs=60, validation_size=0)


def log_odds(model, data, target="tumor"):
    p = model.predict(data, check_scale=False)[target]
    return np.log(p / (1 - p))


@pytest.mark.parametrize("options", [{}, {"method": "shap", "n_draws": 2}, {"match_reference": False}])
def test_summaries_are_the_means_of_the_chosen_cells_scores(plain_model, options):
    adata = lineages()
    sb.tl.attribute(adata, plain_model, cells={"lineage": "B", "patient": ["P0", "P2"]}, **options)
    chosen = adata.obs.query("label == 'tumor' and lineage == 'B' and patient in ['P0', 'P2']").index
    for level in range(3):
        expected = stored_scores(adata, f"binn_level{level}").loc[chosen].mean()
        np.testing.assert_allclose(
            sb.get.attributions(adata, level=level)["score"][expected.index], expected, atol=1e-4
        )
    caption = sb.pl.attribution(adata).get_xlabel().replace("\n", " ")
    assert f"in {len(chosen)} labelled observations (lineage: B; patient: P0, P2)" in caption


def test_with_the_usual_reference_groups_add_up_to_the_whole_on_a_graph(model, adata):
    sb.tl.attribute(adata, model, n_steps=16)
    sizes, total = adata.obs.query("label == 'tumor'")["patient"].value_counts(normalize=True), 0
    for patient, share in sizes.items():
        sb.tl.attribute(adata, model, cells={"patient": patient}, match_reference=False, n_steps=16, key_added=patient)
        pd.testing.assert_frame_equal(stored_scores(adata, f"{patient}_level1"), stored_scores(adata, "binn_level1"))
        total += share * sb.get.flows(adata, key=patient)["flow"]
    np.testing.assert_allclose(total, sb.get.flows(adata)["flow"], atol=1e-5)


def test_on_a_graph_each_side_starts_from_its_like_among_the_training_cells(caplog):
    adata = lineages()
    model = train(adata, max_epochs=30)
    obs, is_b = adata.obs, (adata.obs["lineage"] == "B").to_numpy()
    normal = (obs["label"] == "normal").to_numpy() & np.isin(range(adata.n_obs), model.train_indices)
    start = np.where(is_b[:, None], adata.X[normal & is_b].mean(axis=0), adata.X[normal & ~is_b].mean(axis=0))
    change = log_odds(model, adata) - log_odds(model, with_values(adata, start))
    sb.tl.attribute(adata, model, cells=B, key_added="b", batch_size=50)
    total = sb.get.attributions(adata, key="b")["score"].sum()
    assert total == pytest.approx(change[is_b & (obs["label"] == "tumor")].mean(), rel=0.006)
    assert f"of 'normal' among {(normal & is_b).sum()} cells (lineage: B)" in caplog.text

    sb.tl.attribute(adata, model, cells={"lineage": "T"}, key_added="t")
    captions = [text.get_text() for text in sb.pl.sankey(adata, key=["b", "t"]).texts if "labelled" in text.get_text()]
    assert [re.search(r"lineage: (.)", caption)[1] for caption in captions] == ["B", "T"]


def test_shap_draws_from_like_cells(plain_model):
    adata = lineages()
    odds, is_b, normal = log_odds(plain_model, adata), adata.obs["lineage"] == "B", adata.obs["label"] == "normal"
    sb.tl.attribute(adata, plain_model, cells=B, method="shap", n_draws=100)
    found = stored_scores(adata, "binn_level1").sum(axis=1)
    np.testing.assert_allclose(found[is_b], odds[is_b] - odds[is_b & normal].mean(), atol=0.03)
    assert found[~is_b].mean() == pytest.approx(odds[~is_b].mean() - odds[~is_b & normal].mean(), abs=0.1)


def test_a_matched_reference_gives_no_credit_for_the_kind_of_cell(plain_model):
    adata, scores = lineages(), {}
    for match in [True, False]:
        sb.tl.attribute(adata, plain_model, cells=B, match_reference=match)
        scores[match] = sb.get.attributions(adata)["score"]
    assert abs(scores[True]["sugar"]) < 0.1 * scores[False]["sugar"]
    assert scores[True].index[0] == "ifn"


def test_a_branch_that_reads_none_of_the_chosen_cells_needs_no_like():
    adata = lineages(graph_key=None)
    sb.tl.attribute(adata, train(adata, BRANCHES), cells=B)
    assert sb.get.attributions(adata, branch="B")["score"].any()
    assert not sb.get.attributions(adata, branch="T")["score"].any()
    with pytest.raises(ValueError, match="No branch reads any of cells="):
        sb.tl.attribute(adata, train(adata, BRANCHES["T"]), cells=B)


def test_under_pooling_it_picks_samples():
    mdata = cite_seq()
    mdata.obs["site"] = np.where(mdata["rna"].obs["donor"].isin(["D0", "D1", "D2", "D3"]), "north", "south")
    model = train(prepare_cite(mdata), BRANCHES, validation_size=0)
    sb.tl.attribute(mdata, model, cells={"site": "north"})
    expected = (
        stored_scores(mdata, "binn_level1")
        .groupby(mdata["rna"].obs["donor"].astype(str))
        .sum()
        .loc[["D1", "D3"]]
        .mean()
    )
    np.testing.assert_allclose(sb.get.attributions(mdata)["score"][expected.index], expected, atol=1e-5)
    params = mdata.uns["binn_attribution"]["params"]
    assert (params["n_cases"], params["cases"]) == (2, "labelled samples (site: north)")
    assert params["reference"].endswith("among 2 samples (site: north)")
    with pytest.raises(ValueError, match=r"'lineage' varies inside the sample 'D0'.*attributions_by"):
        sb.tl.attribute(mdata, model, cells=B)


def test_a_loaded_model_needs_a_background_to_match(plain_model, tmp_path):
    plain_model.save(tmp_path)
    adata, loaded = lineages()[:60].copy(), sb.model.BINN.load(tmp_path)
    with pytest.raises(ValueError, match="background=, or match_reference=False"):
        sb.tl.attribute(adata, loaded, cells=B)
    sb.tl.attribute(adata, loaded, cells=B, background=lineages(), key_added="loaded")
    sb.tl.attribute(adata, plain_model, cells=B)
    pd.testing.assert_frame_equal(sb.get.flows(adata, key="loaded"), sb.get.flows(adata))


@pytest.mark.parametrize(
    ("cells", "error", "message"),
    [
        ("B", TypeError, "cells must map"),
        ({"type": "B"}, KeyError, "'type' is not in .obs"),
        ({"lineage": ["B", "NK"]}, ValueError, "is 'NK', and there are none. That column has 'B', 'T'"),
        ({"zone": "core", "label": "normal"}, ValueError, "No cell meets all"),
        ({"zone": "core"}, ValueError, "no like to compare with. Pass match_reference=False"),
    ],
)
def test_mistakes_are_named_before_anything_is_written(plain_model, cells, error, message):
    adata = lineages()
    with pytest.raises(error, match=message):
        sb.tl.attribute(adata, plain_model, cells=cells)
    assert "binn_attribution" not in adata.uns


def test_rows_without_groups_are_not_called_cells(caplog):
    adata = lineages(group_key=None)
    model = train(adata, NO_GRAPH)
    sb.tl.attribute(adata, model)
    assert sb.pl.attribution(adata).get_xlabel().endswith("labelled observations")
    assert sb.get.branches(model)["cells"].item() == "all rows"
    assert "rows and validating on" in caplog.text
