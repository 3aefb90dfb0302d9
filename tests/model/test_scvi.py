"""The conventions of scvi-tools: its seed, keywords, callbacks, loggers and inherited methods."""

import gc
import inspect
import weakref

import numpy as np
import pandas as pd
import pytest
import scvi
from helpers import WITH_NETWORK, clinic, patients, prepare, quick, quick_cv, tissue, train
from lightning.pytorch.callbacks import Callback, EarlyStopping, LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from pandas.testing import assert_frame_equal
from scvi.model.base import BaseModelClass

import scbinn as sb
from scbinn._learners._network._loop import TrainingLoop
from scbinn.model import BINN

BLOCKS_ALONE = sb.Encoder(linear_path=False)
MEANINGLESS = {
    "convert_legacy_save",
    "differential_abundance",
    "get_normalized_expression",
    "setup_annbatch",
    "update_setup_method_args",
}


def shap_scores(adata, **rng):
    sb.tl.attribute(adata, quick(adata, BLOCKS_ALONE, rng=0), method="shap", n_draws=1, **rng)
    return np.asarray(adata.obsm["binn_level0"]).tolist()


def ranked(_, **rng):
    return sb.tl.rank_pathways(clinic(n_cells=5), n_permutations=99, progress_bar=False, **rng)["pval"].to_dict()


def tuned(adata, **rng):
    options = {"n_trials": 1, "n_folds": 2, "max_epochs": 1, "progress_bar": False}
    model = sb.tl.tune(adata, BLOCKS_ALONE, **options, **rng)
    return model.fingerprint, model.trials["auroc"].tolist()


@pytest.mark.parametrize(
    "run",
    [
        lambda adata, **rng: quick(adata, BLOCKS_ALONE, **rng).fingerprint,
        lambda adata, **rng: quick_cv(adata, models=BLOCKS_ALONE, n_folds=2, **rng).scores["log_loss"].tolist(),
        shap_scores,
        ranked,
        tuned,
    ],
)
def test_the_seed_of_scvi_tools_is_the_default(adata, monkeypatch, run):
    unseeded = run(adata)
    of_seven = run(adata, rng=7)
    monkeypatch.setattr(scvi.settings, "_seed", 7)  # The setter would reseed the whole process.
    assert run(adata) == of_seven != unseeded
    assert run(adata, rng=0) == unseeded


def test_none_draws_a_new_seed(adata):
    assert len({quick(adata, BLOCKS_ALONE, rng=None).fingerprint for _ in range(2)}) == 2


def test_its_keywords_do_as_ours(adata):
    ours = train(adata, validation_size=0.25, patience=2)
    theirs = BINN(adata=adata)
    theirs.train(max_epochs=8, train_size=0.75, early_stopping_patience=2, enable_progress_bar=False)
    assert theirs.estimator.options.patience == 2
    assert_frame_equal(theirs.predict(adata=adata[:40]), ours.predict(adata[:40]))
    assert len(sb.tl.train(adata=adata, max_epochs=1, train_size=1, enable_progress_bar=False).train_indices) == 160
    with pytest.raises(TypeError, match="another name for data"):
        ours.predict(data=adata, adata=adata)
    with pytest.raises(ValueError, match="must add up to 1"):
        train(adata, train_size=0.5)
    with pytest.raises(TypeError, match="makes many fits"):
        quick_cv(adata, callbacks=[Callback()])


def test_indices_pick_rows_of_the_whole_graph(model):
    for method in (model.predict, model.get_latent_representation):
        assert_frame_equal(method(indices=[50, 3, 3]), method().iloc[[50, 3, 3]])
    assert_frame_equal(model.predict(indices=np.arange(160) < 2), model.predict()[:2])
    for wrong in (["cell0"], [-1], [160], [True], 3):
        with pytest.raises(ValueError, match="positions from 0 to 159"):
            model.predict(indices=wrong)


def test_indices_pick_whole_samples(mdata):
    model = quick(mdata, WITH_NETWORK)
    cells = np.r_[60:80, 0:20]
    assert_frame_equal(model.predict(indices=cells), model.predict().loc[["D3", "D0"]])
    assert_frame_equal(model.get_attention(indices=cells), model.get_attention().iloc[cells])
    with pytest.raises(ValueError, match="only a part of the samples 'D0'"):
        model.predict(indices=[0, 1])


def test_indices_pick_survival_curves():
    adata = patients(n_rows=60)
    BINN.setup_anndata(adata, labels_key="event", time_key="time")
    model = quick(adata)
    assert_frame_equal(model.predict_survival(indices=[4], times=1), model.predict_survival(times=1).iloc[[4]])


@pytest.mark.parametrize(("kind", "name"), [("adata", "adata.h5ad"), ("mdata", "mdata.h5mu")])
def test_the_data_is_saved_on_request_and_only_loaded_with_its_model(request, tmp_path, kind, name):
    data = request.getfixturevalue(kind)
    model = quick(data)
    model.save(dir_path=tmp_path, save_anndata=True)
    assert {path.name for path in tmp_path.iterdir() if path.suffix not in {".npz", ".json", ""}} == {name}
    assert_frame_equal(BINN.load(dir_path=tmp_path).predict(), model.predict())
    assert BINN.load(tmp_path, adata=data).adata is data

    quick(data, rng=1).save(tmp_path, overwrite=True)
    loaded = BINN.load(tmp_path)
    assert loaded.adata is None
    with pytest.raises(ValueError, match="no data in memory"):
        loaded.save(tmp_path, overwrite=True, save_anndata=True)


class Recorder(Callback):
    def __init__(self):
        self.events = []
        self.losses = []

    def on_train_start(self, trainer, pl_module):
        self.events.append("start")

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        self.events.append(f"step {trainer.global_step}")

    def on_validation_end(self, trainer, pl_module):
        self.losses.append(trainer.callback_metrics["validation_loss"].item())
        pl_module.module.eval()

    def on_train_epoch_end(self, trainer, pl_module):
        self.events.append(f"epoch {trainer.current_epoch}")
        pl_module.log("own", 2 * trainer.current_epoch)

    def on_train_end(self, trainer, pl_module):
        self.events.append("end")


@pytest.mark.parametrize("encoder", [BLOCKS_ALONE, WITH_NETWORK])
def test_callbacks_and_loggers_see_the_run_of_the_history_and_change_nothing(adata, tmp_path, encoder):
    recorder = Recorder()
    model = train(adata, encoder, max_epochs=2, callbacks=[recorder], logger=CSVLogger(tmp_path, name="", version=0))
    assert recorder.events == ["start", "step 1", "epoch 0", "step 2", "epoch 1", "end"]
    assert recorder.losses == model.history["validation_loss"].tolist()
    logged = pd.read_csv(tmp_path / "version_0" / "metrics.csv")
    np.testing.assert_allclose(logged[model.history.columns], model.history)
    assert logged["own"].tolist() == [0, 2]
    assert "max_epochs: 2" in (tmp_path / "version_0" / "hparams.yaml").read_text()
    assert_frame_equal(model.predict(), train(adata, encoder, max_epochs=2).predict())


def test_the_trials_are_as_short_as_a_run_that_a_callback_stopped(adata, monkeypatch):
    lengths = []
    run = TrainingLoop.run

    def counted(loop):
        progress = run(loop)
        lengths.append(len(progress.history))
        return progress

    monkeypatch.setattr(TrainingLoop, "run", counted)
    model = quick(adata, WITH_NETWORK, max_epochs=50, callbacks=EarlyStopping("train_loss", min_delta=100, patience=2))
    assert len(model.history) == 3
    assert len(lengths) > 1
    assert set(lengths) == {3}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"callbacks": [LambdaCallback(on_after_backward=print)]}, "'on_after_backward', which would never run"),
        ({"callbacks": [Recorder()]}, "nothing is held out"),
        ({"callbacks": [ModelCheckpoint()]}, "Call model.save"),
        ({"callbacks": [Recorder]}, "instances of Lightning's Callback"),
        ({"callbacks": [Callback()], "devices": 2}, "follow one process"),
        ({"callbacks": [LambdaCallback(on_fit_start=lambda trainer, _: trainer.optimizers)]}, "trainer.optimizers"),
        ({"logger": True}, "such as CSVLogger"),
    ],
)
def test_what_could_not_follow_the_training_is_refused(adata, arguments, message):
    with pytest.raises((ValueError, TypeError, AttributeError), match=message):
        quick(adata, BLOCKS_ALONE, **arguments)


def test_fine_tuning_without_epochs_refuses_callbacks(model, adata):
    with pytest.raises(ValueError, match="no epochs to follow"):
        BINN.load_query_data(adata=adata, reference_model=model).train(callbacks=[Callback()])


@pytest.fixture(scope="module")
def folder(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    model.save(folder)
    return folder


@pytest.mark.parametrize("kind", ["anndata", "mudata", "view", "no data"])
def test_every_inherited_name_works_or_says_what_to_call(request, folder, kind, monkeypatch):
    data = request.getfixturevalue("mdata" if kind == "mudata" else "adata")
    model = BINN.load(folder) if kind == "no data" else BINN(data[:120] if kind == "view" else data)
    monkeypatch.setattr(BINN, "_setup_adata_manager_store", {})
    values = {
        "adata": data,
        "adata_manager": model.get_anndata_manager(data),
        "device": "cpu",
        "dir_path": folder,
        "registry_key": "labels",
        "setup_arg": "labels_key",
    }
    refused = {}
    for name in set(dir(BaseModelClass)) - set(vars(BINN)):
        if name.startswith("_") or not callable(method := getattr(model, name)):
            continue
        parameters = inspect.signature(method).parameters.values()
        needed = [part.name for part in parameters if part.default is part.empty and part.kind < part.VAR_POSITIONAL]
        try:
            method(*(values[argument] for argument in needed))
        except (NotImplementedError, ValueError) as error:
            refused[name] = str(error)
    assert all("call " in message.lower() for message in refused.values()), refused
    expected = MEANINGLESS & set(dir(BaseModelClass))
    if kind == "no data":
        expected.add("data_registry")
    assert set(refused) == expected


def test_the_registry_points_to_what_the_model_reads(mdata, folder, capsys):
    model = BINN(mdata)
    assert model.data_registry("prot") is mdata["prot"].X
    assert model.data_registry("graph") is mdata.obsp["knn_connectivities"]
    assert model.get_from_registry(mdata[:20], "labels").tolist() == [["healthy"]] * 20
    BINN.view_setup_args(folder)
    assert "'group_key': 'patient'" in capsys.readouterr().out


def test_data_can_be_assigned_and_is_not_kept_alive(model, folder):
    loaded = BINN.load(folder)
    loaded.adata = prepare(tissue())
    assert loaded.is_trained
    assert_frame_equal(loaded.predict(), model.predict())
    first = weakref.ref(loaded.adata)
    loaded.adata = prepare(tissue(seed=1))
    gc.collect()
    assert first() is None
