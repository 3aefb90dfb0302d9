"""One measurement each. `run.py` gives every one a process of its own, so that its peak memory is its own."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import anndata as ad
import baselines
import numpy as np
import torch
from torch.optim.optimizer import register_optimizer_step_post_hook
from workloads import add_graph

import scbinn as sb


def seconds(work: Callable[[], object]) -> float:
    """Time one call."""
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def peak_gb() -> float:
    """Read this process's peak resident memory, on Linux."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e9


def write_graph(path: Path, kind: str) -> None:
    """Add a graph to a file, for all contenders to share."""
    adata = ad.read_h5ad(path, backed="r+")
    add_graph(adata, kind)
    ad.io.write_elem(adata.file._file, "obsp", dict(adata.obsp))
    adata.file.close()


def scbinn_epoch(path: Path, encoder: sb.Encoder, n_epochs: int) -> dict[str, float]:
    """Time the median epoch of one call of `tl.train`, by the optimiser's steps, and the rest of the call."""
    adata = ad.read_h5ad(path)
    sb.model.BINN.setup_anndata(adata, labels_key="label", graph_key=encoder.conv and "graph")
    train = partial(sb.tl.train, encoders=encoder, validation_size=0, progress_bar=False)
    train(adata[:2000].copy(), max_epochs=1)  # loads the compiled kernels
    steps = []
    register_optimizer_step_post_hook(lambda *_: steps.append(time.perf_counter()))
    whole = seconds(lambda: train(adata, max_epochs=1 + n_epochs))
    epoch = float(np.median(np.diff(np.reshape(steps, (1 + n_epochs, -1))[:, -1])))
    return {"epoch": epoch, "rest": whole - (1 + n_epochs) * epoch, "peak": peak_gb(), "floor": floor(adata, encoder)}


def paper_epoch(path: Path, block: dict) -> float:
    """Time an epoch of `Encoder.paper`, in whichever version of scbinn this process imports."""
    return scbinn_epoch(path, sb.Encoder.paper(**block), 9)["epoch"]


def floor(adata: ad.AnnData, encoder: sb.Encoder) -> float:
    """Time the least memory traffic of an epoch: X read twice, and activations and gradients written and read once."""
    source = torch.ones(2**27)
    target = source.clone()
    bandwidth = 2 * source.nbytes / min(seconds(lambda: target.copy_(source)) for _ in range(5))
    n_units = encoder.n_heads * sum(mask.shape[0] for mask in sb.get.masks(adata))
    return (2 * 5 * adata.X.size + 4 * 4 * adata.n_obs * n_units) / bandwidth


def baseline_epoch(path: Path, encoder: sb.Encoder, name: str, n_epochs: int) -> dict[str, float]:
    """Time the median full-batch epoch of a bare training loop, after one to warm up."""
    adata = ad.read_h5ad(path)
    network, forward = getattr(baselines, name)(adata, encoder)
    x, labels = baselines.standardized(adata), torch.tensor(adata.obs["label"].to_numpy())
    del adata
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.01)

    def epoch() -> None:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(forward(x), labels).backward()
        optimizer.step()

    return {"epoch": statistics.median([seconds(epoch) for _ in range(1 + n_epochs)][1:]), "peak": peak_gb()}


def whole_job(path: Path, encoder: sb.Encoder, graph: str, *, from_disk: bool) -> dict[str, float]:
    """Build the graph, train three epochs with validation, and predict."""
    adata = ad.read_h5ad(path, backed="r" if from_disk else None)
    sb.tl.train  # noqa: B018  Importing is not part of the job.
    times = {"graph": seconds(lambda: add_graph(adata, graph))}
    start = time.perf_counter()
    sb.model.BINN.setup_anndata(adata, labels_key="label", graph_key="graph", group_key="group")
    model = sb.tl.train(adata, encoder, max_epochs=3, validation_size=0.2, progress_bar=False)
    times["train"] = time.perf_counter() - start
    times["predict"] = seconds(lambda: sb.tl.predict(adata, model))
    return times | {"total": sum(times.values()), "peak": peak_gb()}


def attribute_from_disk(path: Path, encoder: sb.Encoder) -> dict[str, float]:
    """Explain every cell of a backed file in 16 steps, with a model of its first few donors."""
    adata = ad.read_h5ad(path, backed="r")
    add_graph(adata, "donor")
    first = adata[adata.obs["group"] < 2].to_memory()
    sb.model.BINN.setup_anndata(first, labels_key="label", graph_key="graph")
    model = sb.tl.train(first, encoder, max_epochs=3, progress_bar=False)
    return {"attribute": seconds(lambda: sb.tl.attribute(adata, model, n_steps=16)), "peak": peak_gb()}


TINY_FIT = """
import scvi, scanpy as sc
adata = sc.datasets.pbmc68k_reduced().raw.to_adata()[:200].copy()
start = time.perf_counter()
import scbinn as sb
sb.pp.pathway_masks(adata)
sb.pp.neighbors(adata, n_neighbors=5)
sb.model.BINN.setup_anndata(adata, labels_key="phase", graph_key="knn")
sb.tl.train(adata, max_epochs=10)
"""


README = """
import scanpy as sc
import scbinn as sb
adata = sc.datasets.pbmc68k_reduced().raw.to_adata()
sb.pp.pathway_masks(adata)
sb.pp.neighbors(adata, n_neighbors=5)
sb.model.BINN.setup_anndata(adata, labels_key="bulk_labels", graph_key="knn")
sb.tl.attribute(adata, sb.tl.train(adata), target="CD14+ Monocyte")
sb.pl.sankey(adata).figure.canvas.draw()
"""


def readme() -> dict[str, float]:
    """Time the README's offline example in a new process, imports included, before and after the kernels compile."""
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NUMBA_CACHE_DIR": cache, "MPLBACKEND": "Agg"}
        run = partial(subprocess.run, [sys.executable, "-c", README], capture_output=True, check=True, env=environment)
        return {"cold": seconds(run), "warm": seconds(run)}


def start_up() -> dict[str, float]:
    """Time, in new processes, the import and a first tiny fit. The median leaves out a run that compiles."""

    def timed(code: str) -> float:
        program = f"import time; start = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
        runs = [subprocess.run([sys.executable, "-c", program], capture_output=True, check=True) for _ in range(3)]
        return statistics.median(float(run.stdout.split()[-1]) for run in runs)

    return {"import scbinn": timed("import scbinn"), "tiny fit after importing scvi-tools": timed(TINY_FIT)}
