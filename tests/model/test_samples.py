from dataclasses import replace

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import BRANCHES, cite_seq, prepare_cite, small_ontology, stored_scores, train, weights, with_values
from scipy import sparse

import scbinn as sb

POOLS = ["attention", "moments", "mean", "max"]


def donors(*, within=("lineage", "donor"), setup=None, **options):
    adata = cite_seq(**options)["rna"].copy()
    sb.pp.pathway_masks(adata, small_ontology(), n_levels=2, key_added="reactome")
    sb.pp.neighbors(adata, n_neighbors=3, group_key=within)
    sb.model.BINN.setup_anndata(
        adata, **{"labels_key": "status", "sample_key": "donor", "graph_key": "knn"} | (setup or {})
    )
    return adata


def branches(**fields):
    return {name: replace(encoder, **fields) for name, encoder in BRANCHES.items()}


@pytest.mark.parametrize("batch_size", [None, 40])
@pytest.mark.parametrize("pool", POOLS)
def test_it_predicts_new_donors(mdata, pool, batch_size):
    new = prepare_cite(cite_seq(seed=1))
    del new["rna"].obs["status"]
    predictions = train(mdata, branches(pool=pool), max_epochs=40, batch_size=batch_size).predict(new)
    assert (predictions.index.name, predictions.index.tolist()) == ("donor", [f"D{i}" for i in range(8)])
    assert predictions.idxmax(axis=1).tolist() == ["healthy", "sick"] * 4


@pytest.mark.parametrize("pool", POOLS)
def test_pooling_ignores_the_order_of_cells_and_repeating_all_of_a_donors(pool):
    adata = donors()
    model = train(adata, branches(pool=pool), max_epochs=15)
    shuffled = adata[np.random.default_rng(0).permutation(160)].copy()
    twice = ad.concat([adata, adata[adata.obs["donor"] == "D1"]], index_unique="-", pairwise=True)
    assert twice.n_obs == 180
    for predictions in [model.predict(shuffled), model.predict(twice)]:
        pd.testing.assert_frame_equal(predictions, model.predict(), atol=1e-6)
    np.testing.assert_array_equal(weights(train(shuffled, branches(pool=pool), max_epochs=15)), weights(model))


@pytest.mark.parametrize("within", [("lineage", "donor"), None])
@pytest.mark.parametrize(
    "encoders",
    [branches(needs_network=True), {"all": sb.Encoder.paper(conv="gat"), "B": replace(BRANCHES["B"], conv=None)}],
)
def test_batches_of_samples_give_the_whole_cohorts_results(encoders, within):
    adata = donors(within=within)
    model = train(adata, encoders)
    for method in [model.predict, model.get_attention, model.get_latent_representation]:
        pd.testing.assert_frame_equal(method(batch_size=7), method(), atol=1e-5)
    sb.tl.attribute(adata, model, key_added="whole", n_steps=8 * 16)
    sb.tl.attribute(adata, model, batch_size=30, n_steps=8 * 16)
    pd.testing.assert_frame_equal(sb.get.flows(adata), sb.get.flows(adata, key="whole"), atol=1e-5)
    pd.testing.assert_frame_equal(stored_scores(adata, "binn_level1"), stored_scores(adata, "whole_level1"), atol=1e-5)


def test_a_branch_reads_only_its_own_cells_even_where_the_graph_leaves_them():
    adata = donors(within="donor")
    model, is_b = train(adata, {"T": BRANCHES["T"]}), (adata.obs["lineage"] == "B").to_numpy()
    assert adata.obsp["knn_connectivities"][~is_b][:, is_b].nnz
    changed = with_values(adata, adata.X.toarray() * np.where(is_b[:, None], np.arange(20), 1))
    np.testing.assert_array_equal(weights(train(changed, {"T": BRANCHES["T"]})), weights(model))
    pd.testing.assert_frame_equal(model.predict(adata[~is_b]), model.predict())


def test_attention_is_written_back_ready_to_plot():
    adata = donors()[3:].copy()
    model = train(adata, branches(linear_path=False) | {"rest": sb.Encoder(pool="mean", linear_path=False)})
    sb.tl.predict(adata, model)
    table, by = adata.obsm["binn_attention_weights"], [adata.obs["donor"], adata.obs["lineage"]]
    assert table.columns.tolist() == ["T", "B"]
    assert table["T"].notna().equals(adata.obs["lineage"] == "T")
    np.testing.assert_allclose(table.groupby(by[0], observed=True).sum(), 1, atol=1e-6)
    np.testing.assert_allclose(adata.obs["binn_attention"].groupby(by, observed=True).mean(), 1, atol=1e-6)
    assert adata.obs["binn_attention"].std() > 1e-3
    np.testing.assert_array_equal(adata.obsm["binn_probabilities"], model.predict().loc[adata.obs["donor"]])

    other = train(adata, sb.Encoder(pool="mean"))
    sb.tl.predict(adata, other)
    assert "binn_attention" not in adata.obs
    with pytest.raises(ValueError, match="No branch pools by attention"):
        other.get_attention()


def test_the_presence_bit_can_be_learned_from():
    adata = donors()
    adata = with_values(adata, np.ones(adata.shape))[
        (adata.obs["lineage"] == "T") | (adata.obs["status"] == "sick")
    ].copy()
    predictions = train(adata, branches(conv=None), max_epochs=60, validation_size=0).predict()
    assert ((predictions["sick"] > 0.9) == [False, True] * 4).all()
    assert predictions["sick"].min() < 0.1


def test_a_donor_in_no_branch_gets_nan_and_no_class(caplog):
    adata = donors()
    adata.obs["lineage"] = adata.obs["lineage"].where(adata.obs["donor"] != "D0")
    model = train(adata, BRANCHES)
    sb.tl.predict(adata, model)
    sb.tl.attribute(adata, model, target="healthy")
    assert model.predict().isna().any(axis=1).tolist() == [True] + [False] * 7
    assert adata.obs["binn_prediction"].isna().equals(adata.obs["donor"] == "D0")
    assert adata.uns["binn_attribution"]["params"]["n_cases"] == 3
    assert "1 samples are in no branch and get NaN, such as 'D0'" in caplog.text


@pytest.mark.parametrize("seed", range(3))
def test_a_paired_design_pools_by_sample_and_splits_by_donor(seed):
    adata = donors()
    adata.obs["pair"] = adata.obs["donor"].cat.codes // 2
    sb.model.BINN.setup_anndata(adata, labels_key="status", sample_key="donor", group_key="pair")
    model = train(adata, rng=seed, max_epochs=1)
    held_out = adata.obs.iloc[model.validation_indices]
    assert (held_out["pair"].nunique(), held_out["donor"].nunique(), len(held_out)) == (1, 2, 40)
    with pytest.raises(ValueError, match=r"labels_key='status' varies inside the sample '0' of 'pair'.* paired design"):
        sb.model.BINN.setup_anndata(adata, labels_key="status", sample_key="pair")
    with pytest.raises(ValueError, match="group_key='lineage' varies inside the sample 'D0'"):
        sb.model.BINN.setup_anndata(adata, labels_key="status", sample_key="donor", group_key="lineage")


def test_training_never_sees_validation_donors():
    adata = donors(within=None)
    first = train(adata, BRANCHES, early_stopping=False)
    x = adata.X.toarray()
    x[first.validation_indices] *= np.arange(20)
    second = train(with_values(adata, x), BRANCHES, early_stopping=False)
    np.testing.assert_allclose(weights(second), weights(first), rtol=0, atol=1e-6)  # Sums may be in another order.


@pytest.mark.parametrize("batch_size", [None, 2])
@pytest.mark.parametrize("pool", POOLS)
def test_a_donor_with_one_cell_beside_large_ones_trains(pool, batch_size):
    adata = donors(n_donors=4, n_cells=300)[299:].copy()
    encoders = {name: sb.Encoder.paper(conv="gcn", pool=pool, cells={"lineage": name}) for name in "TB"}
    predictions = train(adata, encoders, max_epochs=2, validation_size=0, batch_size=batch_size).predict()
    assert predictions.shape == (4, 2)
    assert np.isfinite(predictions).all(axis=None)


@pytest.mark.parametrize("pool", POOLS)
def test_attributions_add_up_through_pooling_and_branches(pool):
    adata = donors()
    adata = with_values(adata, np.log1p(adata.X.toarray()))
    model = train(adata, branches(pool=pool), max_epochs=30, validation_size=0)
    sb.tl.attribute(adata, model, target="sick")
    healthy = adata[adata.obs["status"] == "healthy"].to_df().groupby(adata.obs["lineage"], observed=True).mean()
    reference = with_values(adata, healthy.loc[adata.obs["lineage"]].to_numpy())
    now, before = (np.log(model.predict(each, check_scale=False)).diff(axis=1)["sick"] for each in (adata, reference))
    change = now - before
    for level in range(3):
        by_donor = (
            stored_scores(adata, f"binn_level{level}").sum(axis=1).groupby(adata.obs["donor"], observed=True).sum()
        )
        np.testing.assert_allclose(by_donor, change, atol=0.02 * change.abs().max())
        total, *parts = (sb.get.attributions(adata, level=level, branch=name)["score"] for name in [None, "T", "B"])
        assert total.sum() == pytest.approx(change[1::2].mean(), rel=0.01)
        np.testing.assert_allclose(sum(parts)[total.index], total, atol=1e-6)
    assert sb.get.attributions(adata, branch="T").index[0] == sb.get.attributions(adata).index[0] == "ifn"
    assert adata.uns["binn_attribution"]["params"]["cases"] == "labelled samples"


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (
            lambda adata: train(adata, sb.Encoder(cells={"lineage": "NK"})),
            "'NK', and there are none. That column has 'B', 'T'",
        ),
        (lambda adata: train(adata, sb.Encoder(cells={"type": "T"})), "'type' is not in .obs"),
        (lambda adata: train(adata, sb.Encoder(cells={"donor": "D0", "status": "sick"})), "No cell meets all"),
        (lambda _: sb.Encoder(cells="T"), "cells must map"),
        (lambda _: sb.Encoder(pool="sum"), "pool='sum'"),
        (lambda adata: train(adata, [sb.Encoder()]), "in a mapping by name"),
        (lambda adata: train(adata).predict(ad.AnnData(adata.X, var=adata.var)), "sample_key='donor' is not in"),
        (lambda adata: train(adata).get_latent_representation(branch="T"), "branch='T' is not one of"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises((ValueError, KeyError, TypeError), match=message):
        call(donors())


def test_a_graph_with_the_marks_of_added_cells_is_refused():
    adata = donors()
    adata.obsp["knn_connectivities"] -= sparse.eye(160, k=3)
    with pytest.raises(ValueError, match="negative values, as when cells were added"):
        train(adata)


@pytest.mark.parametrize(
    ("labels_key", "within"), [("lineage", ["lineage", "donor"]), ("status", "status"), ("type", "lineage")]
)
def test_a_graph_within_groups_that_follow_from_the_label_is_refused(labels_key, within):
    adata = donors(within=None)
    adata.obs["type"] = np.arange(160) % 4
    sb.model.BINN.setup_anndata(adata, labels_key=labels_key, graph_key="knn")
    sb.pp.neighbors(adata, n_neighbors=3, group_key=within)
    for call in [train, lambda adata: sb.model.BINN.setup_anndata(adata, labels_key=labels_key, graph_key="knn")]:
        with pytest.raises(ValueError, match="would give the answer away"):
            call(adata)
    assert train(donors(within=["status", "donor"])).is_trained


def test_doubtful_designs_are_warned_of(caplog):
    adata = donors()
    caplog.clear()
    model = train(adata, BRANCHES)
    assert "WARNING" not in caplog.text
    adata.obs["lineage"] = adata.obs["lineage"].cat.rename_categories({"T": "T cells"})
    model.predict(adata)
    assert "The branch 'T' has no cells" in caplog.text
    mdata = cite_seq()
    mdata["prot"].obs_names += "-1"
    train(prepare_cite(type(mdata)(dict(mdata.mod)), within="donor"))
    assert "No cell is in two modalities" in caplog.text


def test_the_ages_of_a_few_donors_are_not_taken_for_classes():
    adata = donors()
    for ages, message in [
        (adata.obs["age"].astype(int), "values or classes"),
        (pd.to_timedelta(adata.obs["age"]), "dt.days"),
    ]:
        adata.obs["years"] = ages
        with pytest.raises(ValueError, match=message):
            sb.model.BINN.setup_anndata(adata, labels_key="years", sample_key="donor")
