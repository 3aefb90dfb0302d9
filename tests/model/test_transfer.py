"""New batches, smaller panels, other depths, and fine-tuning."""

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import ANTIBODIES, patients, quick, with_modules, with_values
from mudata import MuData
from scipy import sparse, stats
from sklearn.metrics import log_loss, r2_score

import scbinn as sb
from scbinn._data import Scaler
from scbinn._data._depth import expected_logs
from scbinn._priors import antibody_targets

BINN = sb.model.BINN


def sections(names, *, seed=0, shift=0.5, share=0.5, n_rows=100, marker=0):
    """Log values in which one module marks the tumour. Each section is shifted in every gene."""
    rng = np.random.default_rng(seed)
    section = np.repeat(np.arange(len(names)), n_rows)
    is_tumor = rng.random(len(section)) < share
    x = rng.normal(8, 1, (len(section), 120)) + rng.normal(0, shift, (len(names), 120))[section]
    x[:, 12 * marker : 12 * marker + 12] += 1.2 * is_tumor[:, None]
    obs = pd.DataFrame({"section": np.array(list(names))[section], "tumor": is_tumor}).rename(index=str)
    return with_modules(AnnData(x.astype(np.float32), obs))


@pytest.fixture(scope="module")
def aligned():
    adata = sections("ABCDE")
    BINN.setup_anndata(adata, labels_key="tumor", group_key="section", batch_key="section")
    return quick(adata)


def accuracy(model, adata, **options):
    return np.mean((model.predict(adata, **options)[True] > 0.5) == adata.obs["tumor"])


def test_a_new_batch_is_aligned_however_far_it_lies(aligned):
    new = sections("N", seed=1)
    far = with_values(new, new.X + 30)
    far.X[::3, :6] = np.nan
    assert accuracy(aligned, new) > 0.93
    assert accuracy(aligned, far) > 0.9
    with pytest.raises(ValueError, match="on another scale"):
        aligned.predict(with_values(new, new.X * 3))


@pytest.mark.parametrize("share", [0, 0.1, 1])
def test_a_section_of_mostly_one_class_is_not_split_in_two(aligned, share):
    assert np.mean([accuracy(aligned, sections("N", seed=seed, share=share)) for seed in range(1, 6)]) > 0.9


def test_a_small_batch_is_barely_moved(aligned):
    for n_rows in [1, 3]:
        new = sections([f"N{place}" for place in range(30)], seed=1, shift=0, share=1, n_rows=n_rows)
        assert accuracy(aligned, new) > 0.9


def test_a_known_batch_keeps_its_shift_and_data_without_batches_is_one(aligned, caplog):
    some = aligned.adata[aligned.adata.obs["tumor"]].copy()
    pd.testing.assert_frame_equal(aligned.predict(some), aligned.predict().loc[some.obs_names], atol=1e-5)
    new = sections("N", seed=1)
    expected = aligned.predict(new)
    del new.obs["section"]
    pd.testing.assert_frame_equal(aligned.predict(new), expected)
    assert "counts as one batch" in caplog.text


def counts(n_rows, depth, seed=0):
    """Sparse counts of which most are tumour, with more of 60 genes and twice the depth."""
    rng = np.random.default_rng(seed)
    is_tumor = rng.random(n_rows) < 0.7
    shares = np.random.default_rng(0).lognormal(0, 1, 360) * np.exp(0.6 * np.outer(is_tumor, np.arange(360) < 60))
    rates = shares / shares.sum(axis=1, keepdims=True) * depth * (1 + is_tumor[:, None])
    obs = pd.DataFrame({"tumor": is_tumor}).rename(index=str)
    return with_modules(AnnData(sparse.csr_matrix(rng.poisson(rates).astype(np.float32)), obs))


def test_calls_do_not_drift_with_depth():
    adata = counts(600, 400)
    BINN.setup_anndata(adata, labels_key="tumor")
    model = quick(adata)
    shares = [np.mean(model.predict(counts(2000, depth, seed=1))[True] > 0.5) for depth in [100, 400, 1600]]
    assert np.abs(np.diff(shares)).max() < 0.06


@pytest.mark.parametrize("depth", [30, 1000, 50_000])
def test_the_expected_logarithm_is_that_of_poisson_counts(depth):
    x = sparse.csr_array(np.random.default_rng(0).poisson([1, 5, 50, 900], (200, 4)).astype(float))
    scaler = Scaler.fit(lambda: [x])
    target = scaler.typical.sum()
    values = np.arange(60_000)
    expected = stats.poisson.pmf(values, depth * scaler.typical[:, None] / target) @ np.log1p(values * target / depth)
    ceiling = np.minimum(1, (scaler.mean + 10 / scaler.scale) / np.log1p(target / depth))
    np.testing.assert_allclose(expected_logs(scaler, depth), expected * ceiling, rtol=2e-3)


@pytest.fixture(scope="module")
def by_state():
    adata = patients()
    adata.obs["tumor"] = adata.obs["state"] > -0.5
    BINN.setup_anndata(adata, labels_key="tumor")
    return quick(adata)


def test_absent_genes_are_predicted_and_probabilities_widen(by_state, tmp_path):
    by_state.save(tmp_path)
    new = patients(seed=1)
    whole, half, few = (BINN.load(tmp_path).predict(new[:, start:], fill_missing=True)[True] for start in [0, 6, 10])
    assert np.mean((half > 0.5) == (whole > 0.5)) > 0.85
    assert np.mean(few > 0.5) == pytest.approx(np.mean(whole > 0.5), abs=0.06)
    assert (whole - 0.5).abs().mean() > (half - 0.5).abs().mean() > (few - 0.5).abs().mean()
    with pytest.raises(ValueError, match=r"carry only \d+% of the model's signal"):
        by_state.predict(new[:, 12:], fill_missing=True)


@pytest.mark.parametrize("n_rows", [60, 300])
def test_many_unrelated_genes_do_not_pass_for_signal(n_rows):
    adata = patients(n_rows=n_rows, n_genes=600)
    adata.obs["tumor"] = adata.obs["state"] > -0.5
    BINN.setup_anndata(adata, labels_key="tumor")
    with pytest.raises(ValueError, match="of the model's signal"):
        quick(adata).predict(patients(seed=1, n_genes=600)[:, 12:], fill_missing=True)


def test_attributions_count_only_what_was_measured(by_state):
    panel = patients(seed=1)[:, 5:48].copy()
    sb.tl.attribute(panel, by_state, fill_missing=True)
    terms = sb.get.attributions(panel)
    assert terms["n_features"].to_dict() == {"M0": 7, "M1": 12, "M2": 12, "M3": 12}
    genes = sb.get.attributions(panel, level=0)
    assert set(genes.index) == set(panel.var_names)
    assert genes["score"].sum() == pytest.approx(panel.uns["binn_attribution"]["params"]["change"], rel=0.01)


def test_antibodies_match_under_any_spelling_of_their_target(mdata):
    model = quick(mdata)
    assert ANTIBODIES[:4] == ["CD3_TotalSeqB", "HLA.DR", "CD45RA", "CD45RO"]
    protein = mdata["prot"][:, [3, 2, 1, 0]].copy()
    protein.var_names = ["Hu.CD45RO", "CD45RA-AB", "HLA-DR_TotalSeqC", "anti-human CD3"]
    other = MuData({"rna": mdata["rna"].copy(), "prot": protein})
    other.obsp["knn_connectivities"] = mdata.obsp["knn_connectivities"]
    pd.testing.assert_frame_equal(model.predict(other), model.predict())


@pytest.mark.parametrize(
    "names", [("CD45RA", "CD45"), ("STAT3", "pSTAT3"), ("Akt_pS473", "Akt_pT308"), ("CLA", "CD162")]
)
def test_other_forms_of_a_protein_are_other_targets(names):
    first, second = antibody_targets(names, "human")
    assert first[0] == second[0]
    assert first != second


def partly_labelled(adata, n_labelled, key="tumor"):
    query = adata.copy()
    query.obs[key] = adata.obs[key].where(np.arange(adata.n_obs) < n_labelled)
    return query


def test_fine_tuning_beats_the_reference_and_a_fresh_model_and_keeps_the_units(tmp_path):
    adata = sections("ABCDE")
    BINN.setup_anndata(adata, labels_key="tumor", group_key="section")
    reference = quick(adata)
    new = sections("N", seed=1, n_rows=400)
    new.X[:, :12] += 1
    before = reference.predict(new)
    query = partly_labelled(new, 20)
    tuned = BINN.load_query_data(query, reference)
    pd.testing.assert_frame_equal(tuned.predict(), before)
    tuned.train()
    tuned.save(tmp_path)
    BINN.setup_anndata(query, labels_key="tumor")
    models = [BINN.load(tmp_path), reference, quick(query)]
    ours, *others = (log_loss(new.obs["tumor"][20:], model.predict(new)[True][20:]) for model in models)
    assert ours < 0.7 * min(others)
    pd.testing.assert_frame_equal(reference.predict(new), before)
    [(old_path, new_path)] = zip(
        reference.module.linear_paths.values(), tuned.module.linear_paths.values(), strict=True
    )
    assert old_path.routes.equal(new_path.routes)


def test_fine_tuning_learns_a_new_marker_in_an_aligned_batch(aligned):
    new = sections("N", seed=1, n_rows=400, marker=3)
    tuned = BINN.load_query_data(partly_labelled(new, 80), aligned)
    tuned.train()
    assert accuracy(aligned, new) < 0.65
    assert accuracy(tuned, new[80:]) > 0.85


@pytest.mark.parametrize("encoder", [sb.Encoder(), sb.Encoder(linear_path=False)])
def test_fine_tuning_keeps_the_units_of_values(encoder):
    adata = patients()
    adata.obs["level"] = 100 + 10 * adata.obs["state"]
    BINN.setup_anndata(adata, labels_key="level")
    new = patients(seed=1)
    new.obs["level"] = 108 + 10 * new.obs["state"]
    tuned = BINN.load_query_data(partly_labelled(new, 40, "level"), quick(adata, encoder, max_epochs=80))
    assert r2_score(new.obs["level"], tuned.predict()) < 0.5
    tuned.train(max_epochs=40, progress_bar=False)
    assert r2_score(new.obs["level"], tuned.predict()) > 0.7


def test_fine_tuning_keeps_a_class_without_new_labels_and_refuses_an_unknown_one():
    adata = patients()
    adata.obs["kind"] = pd.cut(adata.obs["state"], [-9, -0.5, 0.5, 9], labels=["a", "b", "c"]).astype(str)
    BINN.setup_anndata(adata, labels_key="kind")
    query = adata[:100].copy()
    query.obs["kind"] = query.obs["kind"].where(query.obs["kind"] != "c")
    tuned = BINN.load_query_data(query, quick(adata))
    tuned.train()
    assert (tuned.predict(adata).idxmax(axis=1)[adata.obs["kind"] == "c"] == "c").mean() > 0.6
    query.obs["kind"] = query.obs["kind"].fillna("d")
    with pytest.raises(ValueError, match="has 'd', and the model knows only 'a', 'b', 'c'"):
        tuned.train()


def test_fine_tuning_refuses_labels_that_its_batches_determine(aligned):
    query = sections("N", seed=1)
    query.obs["section"] = query.obs["tumor"].map({True: "X", False: "Y"})
    with pytest.raises(ValueError, match="each batch has one label only"):
        BINN.load_query_data(query, aligned).train()


def test_a_batch_of_sorted_cells_keeps_its_type_among_many():
    adata = sections("ABCDEN", share=0, n_rows=240)
    kinds = np.arange(adata.n_obs) % 8
    adata.X += 2 * (np.arange(120) // 12 == kinds[:, None])
    adata.obs["kind"] = kinds
    BINN.setup_anndata(adata, labels_key="kind", group_key="section", batch_key="section")
    is_new = (adata.obs["section"] == "N").to_numpy()
    model = quick(adata[~is_new].copy())
    for kind in [0, 5]:
        assert (model.predict(adata[is_new & (kinds == kind)]).idxmax(axis=1) == kind).mean() > 0.9
