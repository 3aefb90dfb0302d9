import json
import os
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from helpers import train, weights

JOB = """
import json, os, sys
import numpy as np
import scbinn as sb
from helpers import prepare, tissue, train, weights
from scbinn._batching import _loader, _rows, _spill

if __name__ == "__main__":
    if os.environ["PASSES_DESCRIPTORS"] == "True":
        _loader.storage_budget = _rows.working_budget = lambda _: 0
    else:
        _spill.reduction = None  # Windows has no DupFd.
    adata = prepare(tissue())
    options = {"lr": 0.05, "max_epochs": 200, "patience": 3, "batch_size": 40} | json.loads(sys.argv[1])
    few = sb.Encoder(cells={"first": True}, linear_path=False, hops=[])
    encoders = {"all": sb.Encoder.paper(conv="gcn"), "few": few}
    adata.obs["first"] = np.arange(160) % 80 == 0
    if options["devices"] == 1:
        try:
            train(adata[: 150 + int(os.environ["NODE_RANK"])], **options)
        except RuntimeError as error:
            print(error)
    model = train(adata, encoders, class_weight=None, **options)
    held_out = model.predict().iloc[model.validation_indices]
    loss = -np.mean([np.log(row[adata.obs["label"][cell]]) for cell, row in held_out.iterrows()])
    result = {"weights": weights(model).tolist(), "losses": model.history["validation_loss"].tolist(), "loss": loss}
    with open(f"rank{model.global_rank}.json", "w") as file:
        json.dump(result, file)
"""

NEEDS_FORK = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks safely")


@pytest.mark.parametrize(
    ("options", "n_results", "passes_descriptors"),
    [
        ({"devices": 2, "strategy": "ddp"}, 2, True),
        pytest.param({"devices": 2, "strategy": "ddp_fork"}, 1, True, marks=NEEDS_FORK),
        ({"devices": 2, "strategy": "ddp_spawn"}, 1, True),
        ({"devices": 2, "strategy": "ddp_spawn"}, 1, False),
        ({"devices": 1, "num_nodes": 2}, 2, True),
    ],
)
def test_two_processes_stop_early_together_with_the_same_best_weights(tmp_path, options, n_results, passes_descriptors):
    (tmp_path / "job.py").write_text(JOB)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    environment = os.environ | {
        "PYTHONPATH": os.pathsep.join(sys.path),
        "PASSES_DESCRIPTORS": str(passes_descriptors),
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }

    def node(rank):
        command, variables = [sys.executable, "job.py", json.dumps(options)], environment | {"NODE_RANK": str(rank)}
        # Reading the pipe waits for the second process too.
        return subprocess.check_output(command, cwd=tmp_path, env=variables, timeout=300, text=True)

    with ThreadPoolExecutor() as pool:
        printed = list(pool.map(node, range(options.get("num_nodes", 1))))
    if "num_nodes" in options:
        assert all("The processes differ in their data" in text for text in printed)
    first, *others = (json.loads(path.read_text()) for path in tmp_path.glob("rank*.json"))
    assert others == [first] * (n_results - 1)
    assert np.argmin(first["losses"]) == len(first["losses"]) - 4 < 196
    assert first["loss"] == pytest.approx(min(first["losses"]), abs=1e-4)
    assert first["loss"] < 0.5


def test_threads_that_train_at_once_get_what_their_seed_means(adata):
    expected = weights(train(adata, batch_size=20))
    with ThreadPoolExecutor(3) as pool:
        for model in pool.map(lambda data: train(data, batch_size=20), [adata.copy() for _ in range(3)]):
            np.testing.assert_array_equal(weights(model), expected)


TERMINATED = """
import signal
from helpers import prepare, tissue, train
from scbinn._learners._network._loop import TrainingLoop

TrainingLoop.step = lambda *_: signal.raise_signal(signal.SIGTERM)
train(prepare(tissue()))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no exit status for signals")
def test_being_terminated_does_not_pass_for_success():
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1] / "support")}
    assert subprocess.run([sys.executable, "-c", TERMINATED], env=environment).returncode == -signal.SIGTERM


DEFAULT_JOB = """
import sys
import scbinn as sb

if __name__ == "__main__":
    adata = sb.datasets.simulate("interaction", n_donors=6, n_cells=60, n_genes=300, n_planted=15, effect=2)
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    model = sb.tl.train(adata, devices=2, strategy=sys.argv[1], max_epochs=120, progress_bar=False)
    model.held_out.to_csv(f"rank{model.global_rank}.csv")
"""


@pytest.mark.parametrize(("strategy", "n_results"), [("ddp", 2), pytest.param("ddp_fork", 1, marks=NEEDS_FORK)])
def test_two_processes_try_and_keep_the_defaults_nonlinear_path(tmp_path, strategy, n_results):
    (tmp_path / "job.py").write_text(DEFAULT_JOB)
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.check_output([sys.executable, "job.py", strategy], cwd=tmp_path, env=environment, timeout=200)
    tables = [path.read_text() for path in tmp_path.glob("rank*.csv")]
    assert tables == tables[:1] * n_results
    scores = pd.read_csv(tmp_path / "rank0.csv", index_col=0)["auroc"]
    assert scores["BINN"] > 0.9 > 0.7 > scores["Linear path"]
