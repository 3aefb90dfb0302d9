import tempfile
import tracemalloc

import anndata as ad
import numpy as np
import pandas as pd
import pytest
from helpers import NO_NOISE, prepare, stored_scores, tissue, train, weights
from scipy import sparse

import scbinn as sb
from scbinn._attribution import _cell_scores
from scbinn._base.threads import using_threads
from scbinn._batching import MemoryEstimate, SpillStore, _memory, plan_batches
from scbinn._data import Coverage, Scope, Setup, _matrix, read_dataset

ENCODERS = [
    sb.Encoder(conv=None),
    sb.Encoder(),
    sb.Encoder(conv="mpnn"),
    sb.Encoder.paper(conv="gcn"),
    sb.Encoder(conv="gat", n_heads=2),
]


@pytest.mark.parametrize("batch_size", [1, 25])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_batched_results_equal_the_whole_graphs(adata, encoder, batch_size):
    adata = adata[:80].copy()
    adata.obsp["spatial_connectivities"] += sparse.diags((np.arange(80) % 3 == 0).astype(float))
    model = train(adata, encoder)
    for method in [model.predict, model.get_latent_representation]:
        pd.testing.assert_frame_equal(method(batch_size=batch_size), method(), atol=1e-5)
    sb.tl.attribute(adata, model, key_added="whole", features=5)
    sb.tl.attribute(adata, model, batch_size=batch_size, features=5)
    pd.testing.assert_frame_equal(sb.get.flows(adata), sb.get.flows(adata, key="whole"), atol=1e-5)
    for level in range(3):
        pd.testing.assert_frame_equal(
            stored_scores(adata, f"binn_level{level}"), stored_scores(adata, f"whole_level{level}"), atol=1e-5
        )


@pytest.mark.parametrize("encoder", [sb.Encoder(conv=conv, **NO_NOISE) for conv in ["gcn", "gat"]])
def test_an_epoch_of_batches_has_the_whole_graphs_loss(adata, encoder):
    whole, batched = (train(adata, encoder, lr=1e-12, max_epochs=1, batch_size=size).history for size in (None, 20))
    pd.testing.assert_frame_equal(batched, whole, atol=1e-5)


def test_the_kernels_train_as_plain_torch_does(adata):
    encoder = sb.Encoder(conv="gat", n_heads=2, norm="layer", dropout=0)
    with sb.nn.plain_torch():
        plain = train(adata, encoder, batch_size=50).predict()
    pd.testing.assert_frame_equal(train(adata, encoder, batch_size=50).predict(), plain, atol=1e-3)


def knn(points, k=6, groups=None):
    adata = ad.AnnData(shape=(len(points), 1), obsm={"X_pca": points})
    adata.obs["group"] = 0 if groups is None else groups
    sb.pp.neighbors(adata, n_neighbors=k, group_key="group")
    return sparse.csr_array(adata.obsp["knn_connectivities"], dtype=bool)


def plan(graph, batch_size):
    every = np.ones(graph.shape[0], dtype=bool)
    adata = ad.AnnData(shape=(len(every), 1), obsp={"graph": graph})
    dataset = read_dataset(adata, Setup("label", graph_key="graph"), {}, for_training=False)
    coverage = Coverage(dataset, {"only": Scope(every, messages=True)})
    return plan_batches(coverage, every, MemoryEstimate(2**19, 0, n_hops=3), batch_size, seed=0)


def test_regions_of_a_section_are_compact_and_cover_each_cell_once():
    regions = plan(knn(np.random.default_rng(0).random((40_000, 2))), 8000)
    own = [region.cases for region in regions]
    np.testing.assert_array_equal(np.sort(np.concatenate(own)), np.arange(40_000))
    assert all(6000 <= len(cells) <= 10_000 for cells in own)
    assert sum(len(region.subgraphs["only"].cells) for region in regions) < 1.4 * 40_000


def test_small_sections_stay_whole_and_share_batches():
    sections = np.arange(4000) % 40
    regions = plan(knn(np.random.default_rng(0).random((4000, 2)), groups=sections), 1000)
    assert [len(set(sections[region.cases])) for region in regions] == [10] * 4
    assert all(region.subgraphs["only"].slots is None for region in regions)


def test_batches_grow_where_halos_would_cover_the_graph():
    rng = np.random.default_rng(0)
    assert len(plan(knn(rng.normal(size=(6000, 30))), None)) <= 2
    assert len(plan(knn(rng.random((6000, 1))), None)) == 6


def test_a_batch_that_cannot_fit_is_refused_with_a_size_that_can(monkeypatch):
    adata = prepare(tissue(n_cells=500))
    monkeypatch.setattr(_memory, "available_bytes", lambda: 400_000)
    with pytest.raises(
        MemoryError, match=r"1,500 cells.* needs about 0\.000\d+ GB.* batch_size=\d+ would fit"
    ) as error:
        train(adata, batch_size=1500)
    assert train(adata, batch_size=int(str(error.value).split("=")[1].split()[0]), max_epochs=1).is_trained
    assert train(adata, max_epochs=1).is_trained


def test_scores_that_cannot_fit_are_refused(adata, model, monkeypatch):
    monkeypatch.setattr(_cell_scores, "available_bytes", lambda: 4 * 160 * 20)
    with pytest.raises(MemoryError, match="features=3, n_units=3 would fit"):
        sb.tl.attribute(adata, model)
    sb.tl.attribute(adata, model, features=3, n_units=3)
    assert {"ifn", "other"} < set(stored_scores(adata, "binn_level1"))
    assert stored_scores(adata, "binn_level1").shape[1] == 4


@pytest.mark.filterwarnings("ignore::anndata.ExperimentalFeatureWarning")
@pytest.mark.parametrize("store", ["h5ad", "zarr"])
def test_the_whole_job_from_disk_gives_the_same_and_leaves_no_file(store, tmp_path, monkeypatch):
    adata, path = prepare(tissue()), tmp_path / f"data.{store}"
    expected = train(adata, batch_size=40)
    sb.tl.attribute(adata, expected)
    getattr(adata, f"write_{store}")(path)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(_memory, "MIN_BUDGET_BYTES", 0)
    monkeypatch.setattr(_matrix, "_CHUNK_ELEMENTS", 1000)
    written, write = [], SpillStore._write
    monkeypatch.setattr(SpillStore, "_write", lambda store, array: written.append(1) or write(store, array))
    backed = ad.read_h5ad(path, backed="r") if store == "h5ad" else ad.experimental.read_lazy(path)
    pd.testing.assert_frame_equal(sb.get.flows(backed), sb.get.flows(adata), check_dtype=False)
    model = train(backed, batch_size=40)
    sb.tl.predict(backed, model)
    sb.tl.attribute(backed, model, batch_size=40)

    assert written
    np.testing.assert_allclose(weights(model), weights(expected), atol=1e-5)
    pd.testing.assert_frame_equal(sb.get.flows(backed), sb.get.flows(adata), atol=1e-4)
    assert list(tmp_path.iterdir()) == [path]


def test_a_subset_of_a_backed_file_trains_and_is_told_where_results_can_go(adata, tmp_path):
    adata.write_h5ad(tmp_path / "data.h5ad")
    backed = ad.read_h5ad(tmp_path / "data.h5ad", backed="r")
    model = train(backed[:120])
    pd.testing.assert_frame_equal(model.predict(), train(adata[:120].copy()).predict())
    for write in [sb.tl.predict, sb.tl.attribute]:
        with pytest.raises(ValueError, match="subset of a backed file"):
            write(backed[120:], model)
    backed.file.close()


def test_values_on_disk_stay_there(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    adata = ad.AnnData(sparse.csr_matrix(rng.poisson(2, (8000, 1000)).astype(np.float32)))
    adata.obs["label"] = rng.integers(2, size=8000)
    adata.var_names = [f"x{i}" for i in range(1000)]
    sb.pp.pathway_masks(adata, pd.DataFrame({"source": np.arange(1000) % 5, "target": adata.var_names}))
    sb.model.BINN.setup_anndata(adata, labels_key="label")
    train(adata[:100].copy(), max_epochs=1)
    adata.write_h5ad(tmp_path / "data.h5ad")
    monkeypatch.setattr(_memory, "MIN_BUDGET_BYTES", 0)
    monkeypatch.setattr(_matrix, "_CHUNK_VALUES", 100_000)
    monkeypatch.setattr("scbinn._data._preprocessor._MAX_VALUES", 100_000)
    backed = ad.read_h5ad(tmp_path / "data.h5ad", backed="r")
    tracemalloc.start()
    with using_threads(1):  # Each thread holds a chunk.
        train(backed, max_epochs=1, batch_size=400).predict(batch_size=400)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    backed.file.close()
    assert peak < adata.X.nnz * 8 / 3
