import multiprocessing

import numpy as np
import pytest
import torch
from helpers import BRANCHES, NETWORK_ALONE, WITH_NETWORK, cite_seq, prepare, prepare_cite, tissue, train
from mock_gpu import GPU, MockGPU

import scbinn as sb
from scbinn._learners import FitOptions
from scbinn._learners._network import _loop, _training
from scbinn._predictor import _seed


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (2**30, 2**30))
    # These two would talk to the driver.
    monkeypatch.setattr(_loop, "seeded", lambda seed, _: _seed.seeded(seed))
    monkeypatch.setattr(torch.optim.AdamW, "_accelerator_graph_capture_health_check", lambda _: None, raising=False)
    return MockGPU()


def test_the_mock_has_cudas_rules(gpu):
    with gpu:
        there = torch.ones(3).to(GPU)
        assert (there * 2).device == GPU
        assert (there * torch.tensor(2)).cpu().numpy().tolist() == [2, 2, 2]
        with pytest.raises(RuntimeError, match="both"):
            there + torch.ones(3)
        with pytest.raises(TypeError, match="NumPy"):
            there.numpy()


@pytest.mark.parametrize("fields", [{"conv": "gcn", "norm": "batch"}, {"conv": "gat", "n_heads": 2}, {"conv": "mpnn"}])
def test_training_on_a_device_gives_the_cpus_model(adata, gpu, fields):
    encoder = sb.Encoder(**fields, **NETWORK_ALONE)
    expected = train(adata, encoder, max_epochs=3, batch_size=64).predict()
    with gpu:
        model = train(adata, encoder, max_epochs=3, batch_size=64, accelerator="gpu")
    assert gpu.copied
    np.testing.assert_allclose(model.predict(), expected, atol=5e-3)


@pytest.mark.parametrize("setup", [{}, {"labels_key": "age"}, {"labels_key": "event", "time_key": "age"}])
def test_every_task_keeps_its_tensors_in_one_place(gpu, setup):
    mdata = cite_seq()
    mdata.obs["event"] = True
    with gpu:
        model = train(prepare_cite(mdata, **setup), BRANCHES, max_epochs=2, accelerator="gpu")
    assert gpu.copied
    assert np.isfinite(model.predict()).all(axis=None)


def test_batches_go_to_the_device_once(adata, gpu):
    n_copies = []
    for n_epochs in [1, 4]:
        gpu.copied.clear()
        with gpu:
            train(
                adata,
                sb.Encoder(**NETWORK_ALONE),
                max_epochs=n_epochs,
                batch_size=40,
                validation_size=0,
                accelerator="gpu",
            )
        n_copies.append(sum(dtype == torch.uint8 for dtype, _ in gpu.copied))
    assert n_copies == [4, 4]


def test_batches_are_sized_by_the_devices_memory(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (20_000, 2**30))
    with pytest.raises(MemoryError, match="2e-05 GB are free"):
        train(prepare(tissue(), graph_key=None), batch_size=160, accelerator="gpu")


def test_the_defaults_small_batches_are_planned_for_the_devices_memory(adata, gpu, monkeypatch):
    limits = []
    plan = _training.plan_minibatches

    def recording(coverage, rows, memory, *arguments, **options):
        limits.append(memory.device_bytes)
        return plan(coverage, rows, memory, *arguments, **options)

    monkeypatch.setattr(_training, "plan_minibatches", recording)
    with gpu:
        sb.tl.train(adata, WITH_NETWORK, accelerator="gpu", progress_bar=False)
    assert limits == [FitOptions(accelerator="gpu").device_bytes]
    assert limits[0] <= 2**30


def test_auto_is_the_cpu_and_each_worker_has_its_own_gpu(gpu, monkeypatch):
    assert FitOptions().device.type == "cpu"
    indices = set()
    for number in range(3, 7):
        monkeypatch.setattr(multiprocessing.current_process(), "name", f"LokyProcess-{number}")
        indices.add(FitOptions(accelerator="gpu").device.index)
    assert indices == {0, 1, 2, 3}
