import numpy as np
import pandas as pd
import pytest
from anndata import read_h5ad
from mudata import MuData
from planted import GENES, N_GENES, banded, independent, trained, with_programs
from scipy import sparse
from scipy.linalg import subspace_angles
from sklearn.decomposition import PCA

import scbinn as sb


@pytest.fixture(scope="module")
def model():
    return trained(with_programs(independent()))


def agreement(scores, activities):
    return np.diag(np.corrcoef(np.asarray(scores).T, np.asarray(activities).T), k=np.shape(scores)[1])


def test_each_planted_programme_is_listed_once_and_named_only_where_a_term_leads(model):
    programs = model.programs
    assert programs.index.tolist() == ["alpha", "beta", "program:3"]
    assert programs["annotated"].tolist() == [True, True, False]
    assert set(programs["outside"].iloc[0].split(", ")) == {"g0", "g1"}
    assert set(programs["name"].iloc[2].split(", ")) < set(GENES[40:52])
    assert programs["variance"].is_monotonic_decreasing
    scores = model.get_latent_representation()
    assert scores.columns.equals(programs.index)
    assert agreement(scores, independent()).min() > 0.85
    assert set(model.get_loadings()["beta"].nlargest(12).index) == set(GENES[20:32])


def test_the_solution_is_that_of_principal_components():
    adata = with_programs(independent())
    adata.X = np.log1p(adata.X) - np.log1p(adata.X).mean(axis=0)
    sd = adata.X.std(axis=0)
    components = PCA(3).fit_transform(adata.X / (sd + 2 * np.quantile(sd, 0.9)))
    scores = trained(adata).get_latent_representation()
    assert subspace_angles(scores, components).max() < 0.01


@pytest.mark.parametrize("n_rows", [6, 40, 600])
@pytest.mark.parametrize("cause", ["nothing", "depth", "one abundant gene", "pairs as batches"])
def test_noise_has_no_programme(n_rows, cause):
    rng = np.random.default_rng(1)
    shift = np.zeros((n_rows, N_GENES))
    pairs = np.arange(n_rows) // 2
    if cause == "one abundant gene":
        shift[:, 0] = rng.normal(4, 1, n_rows)
    if cause == "pairs as batches":
        shift = rng.normal(0, 0.5, (n_rows, N_GENES))[pairs]
    depth = rng.lognormal(0, 0.8, n_rows) if cause == "depth" else 1
    adata = with_programs(np.zeros((n_rows, 0)), depth=depth, shift=shift, pair=pairs.astype(str))
    model = trained(adata, batch_key="pair" if cause == "pairs as batches" else None)
    assert model.programs.empty
    assert model.get_latent_representation().shape == (n_rows, 0)


def test_few_samples_share_one_contrast_out_among_its_terms():
    is_treated = np.arange(8) % 2
    adata = with_programs(np.outer(is_treated, [1.5, -1.2]), depth=100)
    model = trained(adata)
    assert model.programs.index.tolist() == ["alpha", "beta"]
    assert {"g0", "g1"} <= set(model.programs["outside"]["alpha"].split(", "))
    np.testing.assert_allclose(
        agreement(model.get_latent_representation(), np.c_[is_treated, is_treated]), [1, -1], atol=0.02
    )


@pytest.mark.parametrize("argument", ["batch_key", "categorical_covariate_keys"])
def test_what_is_adjusted_for_is_no_programme(argument):
    site = np.arange(600) % 2
    adata = with_programs(independent(), shift=np.outer(site, np.arange(N_GENES) > 170), site=site.astype(str))
    assert len(trained(adata).programs) == 4
    model = trained(adata, **{argument: "site"})
    assert len(model.programs) == 3
    assert model.get_latent_representation().groupby(site).mean().abs().max(axis=None) < 0.05


def test_batches_of_other_mixes_keep_their_cell_types_together():
    adata = banded([(0.7, 0.85), (0.15, 0.3)], batch_effect=0.3)
    scores = trained(adata, batch_key="section").get_latent_representation()
    means = scores.groupby([adata.obs["section"], adata.obs["type"]], observed=True).mean()
    between_types = np.linalg.norm(means.loc["0", "A"] - means.loc["0", "C"])
    assert np.linalg.norm(means.loc["0"] - means.loc["1"], axis=1).max() < 0.2 * between_types


def test_only_a_pattern_in_space_is_called_spatial_and_helps_to_predict():
    adata = banded([(0.33, 0.66)])
    model = trained(adata, graph_key="spatial")
    assert model.programs["spatial"].min() > 0.15
    scores = model.get_latent_representation().to_numpy()
    graph = adata.obsp["spatial_connectivities"]
    morans = np.sum(scores * (graph @ scores), axis=0) / np.sum(scores**2, axis=0) * adata.n_obs / graph.sum()
    np.testing.assert_allclose(model.programs["spatial"], morans, atol=0.02)
    adata.X = np.random.default_rng(0).permutation(adata.X)
    model = trained(adata, graph_key="spatial")
    assert model.programs["spatial"].abs().max() < 0.06
    assert not model.held_out["kept"]["With neighbours"]


def test_states_are_kept_only_where_they_predict_more(model):
    assert model.held_out["kept"].to_dict() == {"Programmes": True, "With cell states": False}
    of_types = trained(with_programs(2.5 * np.eye(3)[np.arange(3000) % 3], depth=0.05)).held_out
    assert of_types["kept"].all()
    assert of_types["r2"]["With cell states"] > of_types["r2"]["Programmes"] > 0


def test_the_order_of_cells_and_genes_and_the_kind_of_matrix_change_nothing(model, tmp_path):
    rng = np.random.default_rng(0)
    adata = model.adata[rng.permutation(600)][:, rng.permutation(N_GENES)].copy()
    adata.X = sparse.csr_matrix(adata.X)
    adata.write_h5ad(tmp_path / "cells.h5ad")
    scores = trained(read_h5ad(tmp_path / "cells.h5ad", backed="r")).get_latent_representation()
    pd.testing.assert_frame_equal(scores.loc[model.adata.obs_names], model.get_latent_representation(), atol=0.01)


def test_new_cells_and_smaller_panels_are_scored(model):
    activities = independent(200, seed=1)
    new = with_programs(activities, seed=1)
    scores = model.get_latent_representation(new)
    assert agreement(scores, activities).min() > 0.85
    pd.testing.assert_frame_equal(model.get_latent_representation(new[:7]), scores[:7], atol=1e-5)
    with pytest.raises(ValueError, match="fill_missing=True"):
        model.get_latent_representation(new[:, ::2])
    on_half = model.get_latent_representation(new[:, ::2], fill_missing=True)
    assert agreement(on_half, scores).min() > 0.85
    np.testing.assert_allclose(on_half.std() / scores.std(), 1, atol=0.2)
    with pytest.raises(ValueError, match="carry only"):
        model.get_latent_representation(new[:, 60:], fill_missing=True)


def test_a_modality_that_cells_lack_is_predicted_from_the_other():
    activities = independent()
    mdata = MuData({"a": with_programs(activities), "b": with_programs(activities, seed=1)[:400].copy()})
    sb.pp.pathway_masks(
        mdata, pd.DataFrame({"source": "alpha", "target": GENES[:12]}), organism="other", key_added="sets"
    )
    sb.model.BINN.setup_mudata(mdata)
    scores = sb.tl.train(mdata).get_latent_representation()["alpha"]
    slopes = [np.polyfit(activities[cells, 0], scores[cells], 1)[0] for cells in (slice(400), slice(400, None))]
    assert slopes[1] == pytest.approx(slopes[0], rel=0.2)


def test_a_saved_model_gives_the_same(tmp_path):
    adata = banded([(0.3, 0.6), (0.4, 0.7)], batch_effect=0.2)
    model = trained(adata, graph_key="spatial", batch_key="section")
    model.save(tmp_path / "model")
    loaded = sb.model.BINN.load(tmp_path / "model")
    assert (loaded.fingerprint, repr(loaded)) == (model.fingerprint, repr(model))
    pd.testing.assert_frame_equal(loaded.programs, model.programs)
    pd.testing.assert_frame_equal(loaded.held_out, model.held_out)
    pd.testing.assert_frame_equal(loaded.get_latent_representation(adata), model.get_latent_representation())
    query = sb.model.BINN.load_query_data(adata[:50].copy(), tmp_path / "model")
    pd.testing.assert_frame_equal(query.get_latent_representation(), model.get_latent_representation()[:50], atol=1e-5)


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.predict(),
        lambda model: model.get_attention(),
        lambda model: model.predict_survival(times=1),
        lambda model: model.covariate_effects,
        lambda model: sb.tl.predict(model.adata, model),
        lambda model: sb.tl.attribute(model.adata, model),
        lambda model: sb.tl.cross_validate(model.adata),
        lambda model: sb.get.branches(model),
        lambda model: sb.tl.train(model.adata, sb.Encoder("sets", mask="dense")),
    ],
)
def test_calls_that_need_a_label_say_so(model, call):
    with pytest.raises(ValueError, match="a label"):
        call(model)


def test_a_model_with_a_label_has_no_programmes():
    adata = with_programs(independent(40), kind=np.arange(40) % 2 > 0)
    with pytest.raises(ValueError, match="without labels_key"):
        _ = trained(adata, labels_key="kind").programs
