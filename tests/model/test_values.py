import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
import pytest
import torch
import zarr
from helpers import GENES, log_normalized, prepare, tissue, train, with_values
from scipy import sparse
from sklearn.preprocessing import StandardScaler

import scbinn as sb
from scbinn._data import _matrix
from scbinn._data._scaler import Scaler


def untidy(x):
    """Split each entry in two, store the zeros too, and list the columns backwards."""
    n_rows, n_columns = x.shape
    columns = np.tile(np.arange(n_columns)[::-1], 2 * n_rows)
    data = np.tile(x[:, ::-1] / 2, 2).ravel()
    return sparse.csr_matrix((data, columns, np.arange(n_rows + 1) * 2 * n_columns), shape=x.shape)


@pytest.fixture(scope="module")
def expected():
    return train(prepare(tissue())).predict()


@pytest.mark.parametrize(
    "convert",
    [
        np.asarray,
        np.asfortranarray,
        lambda x: x.astype(np.float64),
        lambda x: x.astype(np.float16),
        lambda x: x.astype(np.uint8),
        lambda x: sparse.csr_matrix(x.astype(np.int64)),
        sparse.csc_matrix,
        sparse.csr_array,
        sparse.csc_array,
        untidy,
    ],
)
def test_every_array_type_gives_the_same_and_is_not_changed(convert, expected, monkeypatch):
    monkeypatch.setattr(_matrix, "_CHUNK_ELEMENTS", 1000)
    adata = tissue()
    adata = with_values(adata, convert(adata.X.toarray()))
    stored = adata.X.data if sparse.issparse(adata.X) else adata.X
    before = stored.copy()
    pd.testing.assert_frame_equal(train(prepare(adata)).predict(), expected)
    np.testing.assert_array_equal(stored, before)


@pytest.mark.parametrize("convert", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
@pytest.mark.parametrize("store", ["h5ad", "zarr"])
def test_values_on_disk_give_the_same(store, convert, expected, tmp_path, monkeypatch):
    monkeypatch.setattr(_matrix, "_CHUNK_ELEMENTS", 1000)
    adata, path = with_values(tissue(), convert(tissue().X.toarray())), tmp_path / f"data.{store}"
    getattr(adata, f"write_{store}")(path)
    if store == "h5ad":
        adata = ad.read_h5ad(path, backed="r")
    else:
        x = zarr.open(path, mode="r")["X"]
        adata = ad.AnnData(
            x if convert is np.asarray else ad.io.sparse_dataset(x), adata.obs, adata.var, obsm=adata.obsm
        )
    model = train(prepare(adata))
    pd.testing.assert_frame_equal(model.predict(), expected)
    if store == "h5ad":
        pd.testing.assert_frame_equal(model.predict(adata[:40]), expected[:40], atol=1e-6)
        adata.file.close()


def test_a_view_gives_the_same_and_its_parent_is_not_changed(expected):
    parent = tissue()
    pd.testing.assert_frame_equal(train(prepare(parent[:])).predict(), expected)
    assert not parent.uns
    pd.testing.assert_frame_equal(train(prepare(parent)[:]).predict(), expected)


def test_a_layer_is_read_in_place_of_x(expected):
    adata = log_normalized(tissue())
    adata.layers["counts"] = tissue().X
    model = train(prepare(adata, layer="counts"))
    pd.testing.assert_frame_equal(model.predict(), expected)
    with pytest.raises(KeyError, match="layer='counts' is not in"):
        model.predict(prepare(tissue()))


class LargestTensor(torch.overrides.TorchFunctionMode):
    size = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        result = func(*args, **kwargs or {})
        if isinstance(result, torch.Tensor) and result.layout == torch.strided:
            self.size = max(self.size, result.numel())
        return result


def test_sparse_values_are_never_dense_as_a_whole():
    rng, shape = np.random.default_rng(0), (6000, 10_000)
    x = sparse.random_array(shape, density=0.002, format="csr", dtype=np.float32, random_state=rng)
    adata = ad.AnnData(x, obs=pd.DataFrame({"label": rng.integers(2, size=6000)}, index=map(str, range(6000))))
    adata.var_names = [*GENES, *(f"x{i}" for i in range(10_000 - len(GENES)))]
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, labels_key="label")
    train(adata, max_epochs=1)
    tracemalloc.start()
    with LargestTensor() as tensors:
        sb.tl.attribute(adata, train(adata, max_epochs=1), features=10)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0 < tensors.size < np.prod(shape) / 10
    assert peak < np.prod(shape) * 4 / 2


@pytest.mark.parametrize("seed", range(3))
def test_logarithms_equal_numpys_from_the_smallest_share_to_the_largest(seed):
    x = 10.0 ** np.random.default_rng(seed).uniform(-12, 12, (5, 300))
    scaler = Scaler.fit(lambda: [sparse.csr_array(x)], normalize=True)
    expected = np.log1p(x * np.median(x.sum(axis=1)) / x.sum(axis=1, keepdims=True))
    np.testing.assert_allclose(scaler.normalized(sparse.csr_array(x)).toarray(), expected, rtol=1e-12)


def standardize(x, new=None, **options):
    scaler = Scaler.fit(lambda: map(sparse.csr_array, np.array_split(x, 3)), **options)
    absent = np.zeros(x.shape[1], dtype=bool)
    return scaler.transform(sparse.csr_array(x if new is None else new), absent).toarray() + scaler.offset(absent)


@pytest.mark.parametrize("seed", range(5))
def test_standardising_equals_scikit_learn_with_nan_at_the_mean(seed):
    rng = np.random.default_rng(seed)
    x, new = rng.normal(3, 2, (2, 50, 6)) * (rng.random((2, 50, 6)) < 0.6)
    x[:, 0], new[:, 0] = rng.normal(1e7, 1, (2, 50))
    x[rng.random(x.shape) < 0.2] = new[rng.random(x.shape) < 0.2] = np.nan
    np.testing.assert_allclose(standardize(x, new), np.nan_to_num(StandardScaler().fit(x).transform(new)), atol=1e-5)


def test_counts_are_log_normalised_to_the_median_total(caplog):
    adata = tissue()
    x = adata.X.toarray()
    logs = log_normalized(adata, np.median(x.sum(axis=1))).X
    np.testing.assert_allclose(standardize(x), StandardScaler().fit_transform(logs), atol=1e-5)
    np.testing.assert_allclose(standardize(x, normalize=False), StandardScaler().fit_transform(x), atol=1e-5)
    train(prepare(adata))
    assert "look like raw counts, and are normalised" in caplog.text
    train(prepare(adata, normalize=False))
    assert "As set by normalize=, the values are standardised" in caplog.text


@pytest.mark.parametrize("calls", [(0, 1), (-2, 2), (0, 4)])
def test_calls_are_not_counts(calls):
    x = np.random.default_rng(0).integers(*calls, size=(50, 6), endpoint=True).astype(float)
    np.testing.assert_allclose(standardize(x), StandardScaler().fit_transform(x), atol=1e-5)


def test_a_constant_gene_has_no_effect_and_outliers_are_clipped():
    x = np.column_stack([np.full(40, 0.1), np.zeros(40), np.full(40, np.nan), np.linspace(-1, 1, 40)])
    np.testing.assert_allclose(standardize(x, np.full((1, 4), 3515.0)), [[0, 0, 0, 10]], atol=1e-6)


def test_nan_and_empty_cells_train_and_are_reported(caplog):
    x = tissue().X.toarray()
    x[0], x[1], x[2:, 3] = 0, np.nan, np.nan
    assert np.isfinite(train(prepare(with_values(tissue(), x))).predict()).all(axis=None)
    assert "values are NaN, and are filled" in caplog.text


def test_infinity_is_refused_at_setup_and_at_prediction(adata, model):
    x = adata.X.toarray()
    x[7, 2] = -np.inf
    adata = with_values(adata, x)
    del adata.uns["binn_setup"]
    for call in [lambda: sb.model.BINN.setup_anndata(adata, labels_key="label"), lambda: model.predict(adata)]:
        with pytest.raises(ValueError, match="infinite for cell 'cell7' and feature 'MX1'"):
            call()
    assert "binn_setup" not in adata.uns


SCALES = {
    "counts": lambda adata: adata,
    "calls": lambda adata: with_values(adata, (adata.X.toarray() > 0).astype(int)),
    "log": log_normalized,
    "log2": lambda adata: with_values(adata, log_normalized(adata).X / np.log(2)),
    "log of another total": lambda adata: log_normalized(adata, 5e3),
    "not logged": lambda adata: with_values(adata, np.expm1(log_normalized(adata).X)),
    "scaled": lambda adata: with_values(adata, StandardScaler().fit_transform(log_normalized(adata).X)),
}


@pytest.mark.parametrize("trained_on", SCALES)
def test_only_the_training_scale_is_predicted(trained_on):
    setup = {"normalize": True} if trained_on == "not logged" else {}
    model, new = train(prepare(SCALES[trained_on](tissue()), **setup), max_epochs=1), prepare(tissue(seed=1))
    for name, rescale in SCALES.items():
        if {name, trained_on} == {"counts", "not logged"}:
            same = model.predict(SCALES[trained_on](new))
            pd.testing.assert_frame_equal(model.predict(rescale(new)), same, atol=1e-5)
        elif name != trained_on:
            with pytest.raises(ValueError, match=r"another scale|trained on counts"):
                model.predict(rescale(new))
    same = SCALES[trained_on](new)
    assert len(model.predict(same, check_scale=trained_on != "scaled")) == 160  # Scaled on its own, it is refused.
    assert all(len(model.predict(same[[row]])) == 1 for row in range(0, 160, 4))


def test_the_scale_check_can_be_waived(adata, model):
    assert len(model.predict(log_normalized(adata), check_scale=False)) == 160


def test_sequencing_depth_does_not_change_a_prediction(adata, model):
    pd.testing.assert_frame_equal(model.predict(with_values(adata, adata.X * 50)), model.predict(adata), atol=1e-6)


@pytest.mark.parametrize("rescale", [lambda x: x / np.log(2), np.log1p])
def test_filling_a_gene_does_not_switch_the_scale_check_off(rescale):
    adata = prepare(log_normalized(tissue()))
    model = train(adata, max_epochs=1)
    assert len(model.predict(adata[:, 3:], fill_missing=True)) == 160
    with pytest.raises(ValueError, match="another scale"):
        model.predict(with_values(adata, rescale(adata.X))[:, 1:], fill_missing=True)


def test_corrected_counts_are_counts():
    adata = tissue()
    x = adata.X.toarray() * (adata.X.toarray() > 1) * 20
    whole, corrected = (prepare(with_values(adata, x * factor)) for factor in (1, 0.97))
    model = train(corrected)
    pd.testing.assert_frame_equal(model.predict(whole), model.predict(), atol=1e-5)
    pd.testing.assert_frame_equal(train(whole).predict(), model.predict(), atol=5e-2)


def test_row_starts_that_are_wider_than_the_columns(monkeypatch):
    monkeypatch.setattr("scbinn._data._matrix._MAX_SAMPLED_ROWS", 50)
    wide = tissue()
    wide.X.indptr = wide.X.indptr.astype(np.int64)
    expected = train(prepare(tissue()), max_epochs=1).predict()
    np.testing.assert_array_equal(train(prepare(wide), max_epochs=1).predict(), expected)
