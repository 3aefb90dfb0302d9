import numpy as np
import pandas as pd
import pytest
from helpers import BRANCHES, GENES, cite_seq, log_normalized, prepare_cite, small_ontology, stored_scores, train
from sklearn.metrics import roc_auc_score

import scbinn as sb
from scbinn._anndata.masks import read_hierarchy
from scbinn._predictor._controls import control_hierarchy


@pytest.fixture
def two_priors(adata):
    net = pd.DataFrame({"source": ["first"] * 3 + ["second"] * 6, "target": GENES[:9]})
    sb.pp.pathway_masks(adata, net, n_levels=1, key_added="net")
    return adata


def test_by_default_each_mask_is_a_branch_and_levels_add_up_whatever_their_depth(two_priors):
    adata = two_priors
    model = train(adata, max_epochs=30)
    assert roc_auc_score(adata.obs["label"] == "tumor", model.predict()["tumor"]) > 0.9
    assert {"net:first", "reactome:ifn"} < set(model.get_latent_representation())
    assert "ifn" in model.get_latent_representation(branch="reactome")
    sb.tl.attribute(adata, model)
    change = adata.uns["binn_attribution"]["params"]["change"]
    np.testing.assert_allclose(sb.get.flows(adata).groupby("level")["flow"].sum(), change, rtol=0.01)
    totals = [stored_scores(adata, f"binn_level{level}").sum().sum() for level in range(3)]
    np.testing.assert_allclose(totals, totals[0], rtol=0.01)
    assert {"first", "ifn", "unannotated:1:net", "unannotated:1:reactome"} < set(sb.get.attributions(adata).index)
    assert "ifn" not in sb.get.attributions(adata, branch="net").index
    sb.pl.sankey(adata)


@pytest.mark.parametrize("batch_size", [None, 30])
def test_cells_outside_every_branch_get_nan_and_add_no_loss(adata, batch_size):
    adata.obs["side"] = np.where(adata.obsm["spatial"][:, 1] > 0.3, 1, 2)
    inside = (adata.obs["side"] == 1).to_numpy()
    adata = log_normalized(adata)  # Nothing is then read from whole sections: neither their depth nor edges' lengths.
    del adata.obsp["spatial_distances"]
    predictions = train(adata, sb.Encoder(cells={"side": np.array([1])}), batch_size=batch_size).predict()
    assert predictions[~inside].isna().all(axis=None)
    pd.testing.assert_frame_equal(
        predictions[inside], train(adata[inside].copy(), batch_size=batch_size).predict(), atol=1e-4
    )


def test_a_branch_per_modality_knows_which_cells_lack_it():
    mdata = cite_seq()
    mdata = prepare_cite(type(mdata)({"rna": mdata["rna"].copy(), "prot": mdata["prot"][::2].copy()}), sample_key=None)
    sb.pp.pathway_masks(mdata, small_ontology(), modalities="prot", key_added="protein")
    activities = train(mdata).get_latent_representation()
    assert activities["protein:tcr"].isna().tolist() == [False, True] * 80
    assert activities["reactome:tcr"].notna().all()


def wired(adata, mask, seed=0):
    prior = read_hierarchy(adata, "reactome")
    return prior, control_hierarchy(prior, mask, "only", np.random.default_rng(seed))


@pytest.mark.parametrize("seed", range(3))
def test_a_shuffled_mask_keeps_every_degree_and_few_edges(seed):
    adata = sb.datasets.simulate(n_donors=2, n_cells=14, n_genes=2000)
    sb.pp.pathway_masks(adata)
    prior, shuffled = wired(adata, "shuffled", seed)
    for before, after in zip(prior.masks, shuffled.masks, strict=True):
        for axis in [0, 1]:
            np.testing.assert_array_equal(after.sum(axis=axis), before.sum(axis=axis))
        assert before.multiply(after).nnz < 0.15 * before.nnz
    assert (wired(adata, "shuffled", seed + 1)[1].masks[0] != shuffled.masks[0]).nnz


def test_a_dense_mask_has_every_edge_but_none_from_controls(mdata):
    prior, dense = wired(mdata, "dense")
    assert [mask.nnz for mask in dense.masks] == [
        prior.masks[0].shape[0] * (len(GENES) + 4),
        np.prod(prior.masks[1].shape),
    ]


@pytest.mark.parametrize("mask", ["dense", "shuffled"])
def test_a_control_learns_and_its_units_do_not_pose_as_pathways(adata, mask):
    model = train(adata, sb.Encoder(mask=mask), max_epochs=30)
    assert roc_auc_score(adata.obs["label"] == "tumor", model.predict()["tumor"]) > 0.9
    sb.tl.attribute(adata, model)
    assert sb.get.attributions(adata)["name"].str.fullmatch(rf"Unit \d \({mask}\)").all()
    assert model.get_latent_representation().columns.str.startswith(mask).all()


@pytest.mark.filterwarnings("ignore:With 32 steps")
@pytest.mark.parametrize(
    ("setup", "encoders"),
    [
        ({}, BRANCHES),
        ({}, {pool: sb.Encoder.paper(conv="gat", pool=pool, n_embedding=5) for pool in ["moments", "mean", "max"]}),
        ({"labels_key": "age"}, sb.Encoder(conv="mpnn", mask="shuffled")),
        ({"labels_key": "age", "sample_key": None}, {"train": sb.Encoder(mask="dense"), "a.b": BRANCHES["T"]}),
        ({"labels_key": "event", "time_key": "age"}, sb.Encoder(conv=None)),
        ({"labels_key": "event", "time_key": "age", "sample_key": None}, None),
    ],
)
def test_saved_models_of_every_design_predict_explain_and_retrain_the_same(setup, encoders, tmp_path):
    mdata = cite_seq()
    mdata.obs["event"] = True
    model = sb.model.BINN(prepare_cite(mdata, **setup), encoders, n_hidden=7)
    model.train(max_epochs=5, progress_bar=False, rng=3)
    model.save(tmp_path)
    loaded = sb.model.BINN.load(tmp_path, mdata)
    assert repr(loaded) == repr(model)
    pd.testing.assert_frame_equal(sb.get.branches(loaded), sb.get.branches(model))
    if model.module.network is not None:
        pd.testing.assert_frame_equal(loaded.history, model.history, check_exact=True)
    pd.testing.assert_frame_equal(loaded.predict(), model.predict(), check_exact=True)
    for key, each in [("a", model), ("b", loaded)]:
        sb.tl.attribute(mdata, each, key_added=key, n_steps=32)
    pd.testing.assert_frame_equal(sb.get.flows(mdata, key="a"), sb.get.flows(mdata, key="b"), check_exact=True)
    loaded.train(max_epochs=5, progress_bar=False, rng=3)
    pd.testing.assert_frame_equal(loaded.predict(), model.predict(), check_exact=True)
