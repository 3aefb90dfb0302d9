import gc
import json
import random
import signal
import weakref
from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import WITH_NETWORK, prepare, tissue, train, weights, with_values
from scipy import sparse
from scvi.model.base import BaseModelClass
from sklearn.metrics import log_loss, roc_auc_score

import scbinn as sb
from scbinn._learners._network._loop import TrainingLoop

ENCODERS = [
    sb.Encoder(),
    sb.Encoder(conv=None),
    sb.Encoder(conv="gat", n_heads=2),
    sb.Encoder.paper(conv="gcn"),
    sb.Encoder.paper(conv="gat", n_heads=3, norm="layer"),
]


@pytest.mark.parametrize("batch_size", [None, 50])
@pytest.mark.parametrize("encoder", ENCODERS)
def test_it_predicts_new_patients_whichever_way_the_labels_point(adata, encoder, batch_size):
    # An untrained unit is the mean of its genes, and ranks the cells well or badly by the luck of its sign. With one
    # seed it ranks them the same way under both labellings, so only learning can pass both.
    new = prepare(tissue(seed=1))
    for _ in range(2):
        probabilities = train(adata, encoder, max_epochs=60, batch_size=batch_size).predict(new)
        assert probabilities.columns.tolist() == ["normal", "tumor"]
        np.testing.assert_allclose(probabilities.sum(axis=1), 1)
        assert roc_auc_score(new.obs["label"] == "tumor", probabilities["tumor"]) > 0.9
        assert log_loss(new.obs["label"].astype(str), probabilities) < 0.5
        for data in (adata, new):
            data.obs["label"] = data.obs["label"].map({"tumor": "normal", "normal": "tumor"})


@pytest.mark.parametrize("encoder", ENCODERS)
def test_a_seed_repeats_a_run_and_leaves_global_state_alone(adata, encoder):
    def states():
        return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()  # noqa: NPY002

    before = states()
    first = train(adata, encoder, rng=3, batch_size=64)
    assert states() == before
    torch.rand(1)
    np.testing.assert_array_equal(weights(train(adata, encoder, rng=3, batch_size=64)), weights(first))
    assert not np.allclose(weights(train(adata, encoder, rng=4, batch_size=64)), weights(first))


def test_the_order_of_cells_and_genes_does_not_matter(adata):
    rng = np.random.default_rng(0)
    shuffled = adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy()
    expected = train(adata).predict().loc[shuffled.obs_names]
    pd.testing.assert_frame_equal(train(shuffled).predict(), expected, atol=1e-6)


@pytest.mark.parametrize("group_key", ["patient", None])
@pytest.mark.parametrize("encoder", [WITH_NETWORK, sb.Encoder.paper(conv="gat")])
def test_training_never_sees_validation_cells(encoder, group_key):
    adata = prepare(tissue())
    sb.pp.neighbors(adata, n_neighbors=5)
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key=group_key, graph_key="knn")
    first = train(adata, encoder, early_stopping=False)
    held_out = first.validation_indices
    assert adata.obsp["knn_connectivities"][first.train_indices][:, held_out].nnz > 0

    x = adata.X.toarray()
    x[held_out] = np.random.default_rng(0).uniform(0, 500, x[held_out].shape)
    changed = with_values(adata, x)
    graph = changed.obsp["knn_connectivities"].toarray()
    graph[:, held_out] = 1
    changed.obsp["knn_connectivities"] = sparse.csr_matrix(graph)
    second = train(changed, encoder, early_stopping=False)

    np.testing.assert_array_equal(weights(second), weights(first))
    pd.testing.assert_frame_equal(second.predict(adata), first.predict(adata))
    assert not np.allclose(second.history["validation_loss"], first.history["validation_loss"])


@pytest.mark.parametrize("seed", range(5))
def test_validation_takes_whole_labelled_groups_and_leaves_every_class(seed, caplog):
    adata = tissue(n_patients=6, n_cells=20)
    adata.obs["label"] = adata.obs["label"].astype(object).mask(adata.obs["patient"] == "P1")
    adata.obs.loc[adata.obs["patient"] == "P0", "label"] = "rare"
    model = train(prepare(adata), max_epochs=1, rng=seed)
    used, held = (set(adata.obs["patient"].iloc[rows]) for rows in (model.train_indices, model.validation_indices))
    assert len(held) == 1
    assert {"P0", "P1"} <= used
    assert not used & held
    assert "says nothing about 'rare'" in caplog.text


def test_groups_that_cannot_be_spared_are_refused():
    adata = prepare(tissue(n_patients=2))
    adata.obs["label"] = adata.obs["patient"]
    with pytest.raises(ValueError, match="validation_size=0"):
        train(adata)
    model = train(adata, WITH_NETWORK, validation_size=0)
    assert (len(model.train_indices), model.history.columns.tolist(), model.best_epoch) == (80, ["train_loss"], 8)


@pytest.mark.parametrize("encoder", [sb.Encoder(linear_path=False), sb.Encoder.paper(conv="gcn")])
def test_early_stopping_restores_the_best_weights(adata, encoder):
    adata.obs["label"] = np.random.default_rng(0).permutation(adata.obs["label"])
    model = train(adata, encoder, max_epochs=200, patience=5, class_weight=None)
    losses, rows = model.history["validation_loss"], model.validation_indices
    assert model.best_epoch == losses.idxmin() == len(losses) - 5
    loss = log_loss(adata.obs["label"].iloc[rows], model.predict().iloc[rows])
    assert loss == pytest.approx(losses.min(), abs=1e-5)


@pytest.mark.parametrize("batch_size", [None, 32])
@pytest.mark.parametrize("conv", [None, "gcn", "gat"])
def test_batchnorm_holds_the_training_cells_statistics_under_the_final_weights(adata, conv, batch_size):
    model = train(adata, sb.Encoder.paper(conv=conv), batch_size=batch_size)
    seen = []
    for block in model.module.network.encoder("reactome").blocks:
        block.norm.register_forward_pre_hook(lambda norm, inputs: seen.append((norm, inputs[0])))
    with sb.nn.plain_torch():
        model.predict(adata[model.train_indices])
    assert len(seen) == 2
    for norm, values in seen:
        torch.testing.assert_close(norm.running_mean, values.mean(dim=0))
        torch.testing.assert_close(norm.running_var, values.var(dim=0, correction=0))


@pytest.mark.parametrize(("class_weight", "expected"), [("balanced", 0.5), (None, 0.2), ({"tumor": 12}, 0.75)])
def test_class_weights_set_the_call_where_features_say_nothing(class_weight, expected):
    adata = with_values(tissue(), np.ones((160, 20)))
    adata.obs["label"] = np.where(np.arange(160) < 32, "tumor", "normal")
    options = {"class_weight": class_weight, "validation_size": 0, "max_epochs": 100, "lr": 0.05}
    model = train(prepare(adata, graph_key=None), sb.Encoder(conv=None, dropout=0), **options)
    np.testing.assert_allclose(model.predict()["tumor"], expected, atol=0.01)


@pytest.mark.parametrize(("n_cells", "batch_size"), [(129, 128), (5, 2)])
def test_no_batch_is_left_with_one_cell(n_cells, batch_size):
    adata = prepare(tissue(n_patients=1, n_cells=n_cells))
    model = train(adata, sb.Encoder.paper(conv=None), batch_size=batch_size, validation_size=0)
    assert np.isfinite(model.predict()).all(axis=None)


def test_a_loss_that_is_not_finite_stops_training_and_keeps_the_old_model(adata):
    model = train(adata, WITH_NETWORK)
    before = weights(model)
    with pytest.raises(FloatingPointError, match=r"in epoch \d+\. .* learning rate"):
        model.train(lr=1e30, progress_bar=False)
    np.testing.assert_array_equal(weights(model), before)


@pytest.mark.parametrize("encoder", [WITH_NETWORK, sb.Encoder(linear_path=False)])
def test_an_interrupt_keeps_the_best_weights_so_far(adata, monkeypatch, encoder):
    expected, step = train(adata, encoder, max_epochs=4).module.network.state_dict(), TrainingLoop.step

    def interrupted_step(loop, batch):
        if len(loop.progress.history) == 4:
            signal.raise_signal(signal.SIGINT)
        return step(loop, batch)

    monkeypatch.setattr(TrainingLoop, "step", interrupted_step)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        model = train(adata, encoder, max_epochs=50)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    assert len(model.history) == 4
    torch.testing.assert_close(model.module.network.state_dict(), expected, rtol=0, atol=0)
    assert np.isfinite(model.predict()).all(axis=None)


def test_training_shows_a_bar_and_writes_no_files(adata, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    train(adata, progress_bar=True)
    assert "8/8" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


def test_it_is_a_scvi_model_that_lets_its_data_go(capsys):
    adata = prepare(tissue())
    model = train(adata)
    assert isinstance(model, BaseModelClass)
    assert (model.is_trained, model.summary_stats["n_labels"]) == (True, 2)
    assert model.adata_manager.get_from_registry("X") is adata.X
    model.view_anndata_setup()
    assert "spatial_connectivities" in capsys.readouterr().out
    reference = weakref.ref(adata)
    del adata, model
    gc.collect()
    gc.collect()
    assert reference() is None


def test_two_setups_of_one_object_do_not_mix(adata):
    first = sb.model.BINN(adata)
    sb.model.BINN.setup_anndata(adata, labels_key="zone")
    second = train(adata)
    first.train(max_epochs=1, progress_bar=False)
    assert (first.classes, second.classes) == (["normal", "tumor"], ["core", "far", "rim/edge"])


@pytest.mark.parametrize("encoder", ENCODERS)
def test_an_encoder_survives_json(encoder):
    assert sb.Encoder(**json.loads(json.dumps(asdict(encoder)))) == encoder


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda _: sb.model.BINN(tissue()), "setup_anndata"),
        (lambda adata: sb.model.BINN(adata).predict(), "not trained"),
        (lambda adata: sb.model.BINN(adata, sb.Encoder("go_bp")), "no pathway masks under 'go_bp'"),
        (lambda _: sb.model.BINN(prepare(tissue(), graph_key=None), sb.Encoder(conv="gcn")), "needs a graph"),
        (lambda _: sb.Encoder(conv="GCN"), "conv='GCN' is not one of"),
        (lambda _: sb.Encoder(n_heads=2), "needs conv='gat'"),
        (lambda adata: train(adata, validation_size=20), "must be a share"),
        (lambda adata: train(adata, max_epochs=0), "max_epochs=0"),
        (lambda adata: train(adata, devices=2, rng=None), "whole number as rng"),
        (lambda adata: train(adata, class_weight={"tumour": 2}), "'tumour', which is not one of"),
    ],
)
def test_mistakes_are_named(adata, call, message):
    with pytest.raises((ValueError, KeyError, RuntimeError), match=message):
        call(adata)
