import numpy as np
import pandas as pd
import pytest
import scanpy as sc
import squidpy as sq
from anndata import AnnData
from helpers import NETWORK_ALONE, log_normalized, prepare, tissue, train, weights, with_values
from scipy import sparse

import scbinn as sb

setup = sb.model.BINN.setup_anndata


@pytest.mark.parametrize(
    ("convert", "classes"),
    [
        (lambda is_tumor: is_tumor, [False, True]),
        (lambda is_tumor: is_tumor.astype("boolean"), [False, True]),
        (lambda is_tumor: is_tumor.astype(int), [0, 1]),
        (lambda is_tumor: is_tumor.astype("Int64"), [0, 1]),
        (lambda is_tumor: is_tumor.astype(float), [0, 1]),
        (lambda is_tumor: is_tumor + 0.5, [0.5, 1.5]),
        (lambda is_tumor: is_tumor.map({False: "a/b", True: "c"}), ["a/b", "c"]),
        (lambda is_tumor: is_tumor.map({False: 1, True: "x"}), ["1", "x"]),
        (lambda is_tumor: pd.Categorical(np.where(is_tumor, "b", "a"), ["unused", "b", "a"]), ["a", "b"]),
    ],
)
def test_labels_of_any_type_give_the_same_classes(adata, convert, classes):
    expected = train(adata).predict()
    adata.obs["label"] = convert(adata.obs["label"] == "tumor")
    model = train(adata)
    assert list(map(repr, model.classes)) == list(map(repr, classes))
    np.testing.assert_array_equal(model.predict(), expected)
    sb.tl.predict(adata, model)
    sb.tl.attribute(adata, model, target=classes[1])
    assert adata.uns["binn_attribution"]["params"]["cases"] == "labelled cells"


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("tumor", "has 1 class"),
        (None, "has 0 class"),
        (np.arange(160) % 60, "could be values or classes. Pass task="),
        ([f"id{row}" for row in range(160)], "does not hold classes"),
        (np.r_[np.inf, np.linspace(0, 1, 159)], "must hold finite numbers, and has 'inf'"),
    ],
)
def test_labels_that_are_not_classes_are_refused(labels, message):
    adata = tissue()
    adata.obs["label"] = labels
    with pytest.raises(ValueError, match=message):
        setup(adata, labels_key="label")
    assert not adata.uns


@pytest.mark.parametrize("argument", ["labels_key", "group_key", "layer", "graph_key"])
def test_a_wrong_key_is_named(adata, argument):
    with pytest.raises(KeyError, match=f"{argument}='typo' .* which has"):
        setup(adata, **{"labels_key": "label", argument: "typo"})


@pytest.mark.parametrize("missing", [None, np.nan, "nan", ""])
def test_unlabelled_cells_add_no_loss_and_are_predicted(adata, missing):
    adata.obs["label"] = adata.obs["label"].astype(object)
    adata.obs.loc[adata.obs_names[::3], "label"] = missing
    adata = log_normalized(adata)  # Of counts, a prediction also allows for their depth.
    model = train(adata, sb.Encoder(**NETWORK_ALONE), validation_size=0, class_weight=None, max_epochs=1, lr=1e-12)
    probabilities, labels = model.predict(), adata.obs["label"].drop(adata.obs_names[::3])
    assert probabilities.shape == (160, 2)
    loss = -np.mean([np.log(probabilities.loc[cell, label]) for cell, label in labels.items()])
    assert model.history["train_loss"].item() == pytest.approx(loss, rel=1e-5)


def test_unlabelled_cells_pass_messages(adata):
    adata.obs.loc[adata.obs_names[::3], "label"] = None
    x = adata.X.toarray()
    x[::3] = x[::3][::-1]
    swapped = with_values(adata, x)
    for conv, matters in [(None, False), ("gcn", True)]:
        first, second = (weights(train(data, sb.Encoder(conv=conv), validation_size=0)) for data in (adata, swapped))
        assert np.allclose(first, second, atol=1e-5) != matters


def test_row_i_lists_the_cells_that_i_receives_from(adata):
    model = train(log_normalized(adata), sb.Encoder(hops=[1], linear_path=False))
    pair = log_normalized(tissue())[:2].copy()
    pair.obsp["spatial_connectivities"] = sparse.csr_matrix([[0.0, 1.0], [0.0, 0.0]])
    together = model.predict(pair)["tumor"]
    alone = [model.predict(pair[[row]])["tumor"].item() for row in range(2)]
    assert together.iloc[1] == pytest.approx(alone[1], abs=1e-6)
    assert together.iloc[0] != pytest.approx(alone[0], abs=1e-4)


@pytest.mark.parametrize(
    ("build", "keys", "slot"),
    [
        (sq.gr.spatial_neighbors_delaunay, {"key": "spatial", "library_key": "patient"}, "spatial_connectivities"),
        (
            sq.gr.spatial_neighbors_radius,
            {"key": "near", "key_added": "near", "radius": 0.15, "library_key": "patient", "set_diag": True},
            "near_connectivities",
        ),
        (sc.pp.neighbors, {"key": "neighbors", "use_rep": "X", "method": "gauss"}, "connectivities"),
        (sc.pp.neighbors, {"key": "distances", "use_rep": "X", "method": "gauss"}, "distances"),
        (sc.pp.neighbors, {"key": "n", "key_added": "n", "use_rep": "X", "method": "gauss"}, "n_connectivities"),
    ],
)
def test_scanpy_and_squidpy_graphs(adata, build, keys, slot):
    options = dict(keys)
    key = options.pop("key")
    build(adata, **options)
    if build is not sc.pp.neighbors:
        del adata.obsp[f"{key}_distances"]
    setup(adata, labels_key="label", graph_key=key, group_key="patient")
    predictions = train(adata).predict()
    adata.obsp["spatial_plain" if build is not sc.pp.neighbors else "plain"] = (
        adata.obsp[slot].toarray() > 0
    ) & ~np.eye(160, dtype=bool)
    setup(
        adata,
        labels_key="label",
        graph_key=next(key for key in adata.obsp if key.endswith("plain")),
        group_key="patient",
    )
    pd.testing.assert_frame_equal(train(adata).predict(), predictions)


def laid_out(xy, regions, n_neighbors=6):
    adata = AnnData(np.ones((len(xy), 1)), obsm={"spatial": xy.astype(float)})
    adata.obs["label"], adata.obs["region"] = np.arange(len(xy)) % 2, regions
    sb.pp.spatial_neighbors(adata, n_neighbors=n_neighbors)
    return adata


GRID = np.indices((20, 20)).reshape(2, -1).T


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("layout", ["random", "small", "unequal", "partial", "same grid", "shifted grid"])
def test_overlapping_sections_are_refused(layout, seed):
    first, second = np.random.default_rng(seed).random((2, 1000, 2))
    sections = {
        "random": [first, second],
        "small": [first[:50], second[:50]],
        "unequal": [first, second[:40]],
        "partial": [first, second + np.array([0.6, 0])],
        "same grid": [GRID, GRID],
        "shifted grid": [GRID, GRID + 0.5],
    }[layout]
    adata = laid_out(np.concatenate(sections), np.repeat([0, 1], list(map(len, sections))))
    with pytest.raises(ValueError, match="library_key='region'"):
        setup(adata, labels_key="label", graph_key="spatial", group_key="region")
    assert "binn_setup" not in adata.uns


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("layout", ["halves", "tiles", "small tiles", "bands", "diagonal"])
def test_regions_that_only_touch_are_accepted(layout, seed):
    xy = np.random.default_rng(seed).random((1000, 2))
    adata = {
        "halves": lambda: laid_out(xy, xy[:, 0] > 0.5),
        "tiles": lambda: laid_out(xy, (xy * 3).astype(int) @ [1, 3]),
        "small tiles": lambda: laid_out(xy, (xy * 6).astype(int) @ [1, 6]),
        "bands": lambda: laid_out(xy, (xy[:, 0] * 8).astype(int)),
        "diagonal": lambda: laid_out(GRID, GRID.sum(axis=1) > 19, n_neighbors=4),
    }[layout]()
    setup(adata, labels_key="label", graph_key="spatial", group_key="region")
    assert adata.uns["binn_setup"]["group_key"] == "region"


def test_mixed_sections_are_found_without_a_group_key_and_in_new_data(model):
    adata = tissue()
    sq.gr.spatial_neighbors_knn(adata)
    for call in [lambda: setup(adata, labels_key="label", graph_key="spatial"), lambda: model.predict(adata)]:
        with pytest.raises(ValueError, match="library_key='patient'"):
            call()
    setup(adata, labels_key="label", graph_key="spatial", check_sections=False)


def test_one_cell_beside_many_trains():
    adata = tissue(n_patients=3, n_cells=200)[199:].copy()
    assert np.isfinite(train(prepare(adata), sb.Encoder.paper(conv="gat")).predict()).all(axis=None)


@pytest.mark.parametrize("column", ["batch", "orig.ident", "Sample_ID"])
def test_mixed_sections_are_found_under_the_usual_names_and_in_any_graph_of_coordinates(column):
    adata = tissue()
    adata.obs = adata.obs.rename(columns={"patient": column})
    sb.pp.neighbors(adata, n_neighbors=6, use_rep="spatial")
    with pytest.raises(ValueError, match=f"library_key='{column}'"):
        setup(adata, labels_key="label", graph_key="knn")
