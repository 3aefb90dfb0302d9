"""Print the figures of docs/speed.md. Name some benchmarks to run only those."""

import logging
import multiprocessing
import os
import statistics
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

import anndata as ad
import every_call
import jobs
import pandas as pd
import resampled
import torch
import whole_jobs
import workloads

import scbinn as sb

GCN_BLOCK = {"conv": "gcn"}
GAT_BLOCK = {"conv": "gat", "n_heads": 3, "norm": "layer"}
GCN = sb.Encoder.paper(**GCN_BLOCK)
GAT = sb.Encoder.paper(**GAT_BLOCK)
PLAIN = sb.Encoder.paper(conv=None)
RELEASE = "0645c2d"
N_SPATIAL = 330_991
N_DENSE_GAT = 100_000  # PyG's GAT holds several messages per edge, and does not fit in 24 GB with all cells.

logging.getLogger("scbinn").setLevel(logging.ERROR)
warnings.simplefilter("ignore", UserWarning)


def alone(job: Callable, *arguments: object, **options: object) -> dict[str, float]:
    """Run a job in a new process."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(job, *arguments, **options).result()


def show(name: str, figures: dict[str, float]) -> dict[str, float]:
    """Print a line of figures: seconds, ratios, and GB for peaks."""
    print(f"  {name:<16}", ", ".join(f"{key} {value:.4g}" for key, value in figures.items()), flush=True)
    return figures


def compare(path: Path, paper: sb.Encoder, rivals: list[str], n_epochs: int, n_rival_epochs: int = 3) -> None:
    """Time the rivals, the paper's block and the default recipe on one file."""
    masks = sb.get.masks(ad.read_h5ad(path, backed="r"))
    print("  widths", masks[0].shape[1], *(mask.shape[0] for mask in masks))
    theirs = {name: show(name, alone(jobs.baseline_epoch, path, paper, name, n_rival_epochs)) for name in rivals}
    blocks = sb.Encoder(conv=paper.conv, n_heads=paper.n_heads, linear_path=False)
    for name, encoder in [("Encoder.paper", paper), ("Encoder", blocks)]:
        ours = alone(jobs.scbinn_epoch, path, encoder, n_epochs)
        ratios = {f"x {rival}": figures["epoch"] / ours["epoch"] for rival, figures in theirs.items()}
        show(name, ours | ratios | {"x floor": ours["epoch"] / ours["floor"]})


@contextmanager
def released_source() -> Iterator[None]:
    """Let new processes import the release's scbinn."""
    with tempfile.TemporaryDirectory() as folder:
        archive = subprocess.check_output(["git", "archive", f"{RELEASE}:src"], cwd=Path(__file__).parents[1])
        subprocess.run(["tar", "-x"], input=archive, cwd=folder, check=True)
        sys.path.insert(0, folder)
        try:
            yield
        finally:
            sys.path.remove(folder)


def simulated(path: Path, n_cells: int, graph: str) -> Path:
    """Write cells and their graph."""
    alone(workloads.simulate, path, n_cells, wide=graph != "section")
    alone(jobs.write_graph, path, graph)
    return path


def wide_gcn(path: Path) -> None:
    """GCN, 174,753 cells x 9,661 genes."""
    compare(simulated(path, 174_753, "lineage"), GCN, ["pyg"], 9)


def narrow_gcn(path: Path) -> None:
    """GCN, 330,991 cells x 217 genes."""
    compare(simulated(path, N_SPATIAL, "section"), GCN, ["pyg"], 9)


def gat(path: Path) -> None:
    """Three-head GAT, 217 genes: 100,000 cells beside PyG, then 330,991."""
    compare(simulated(path, N_DENSE_GAT, "section"), GAT, ["pyg"], 9)
    compare(simulated(path, N_SPATIAL, "section"), GAT, [], 5)


def since_release(path: Path) -> None:
    """Epochs of the narrow GCN and the GAT, by turns with the release's: how many times as fast they are."""
    for block, n_cells in [(GCN_BLOCK, N_SPATIAL), (GAT_BLOCK, N_DENSE_GAT)]:
        simulated(path, n_cells, "section")
        ratios = []
        for _ in range(3):
            with released_source():
                released = alone(jobs.paper_epoch, path, block)
            ratios.append(released / alone(jobs.paper_epoch, path, block))
        show(block["conv"], {"median": statistics.median(ratios), "least": min(ratios), "most": max(ratios)})


def tenfold(path: Path) -> None:
    """Three-head GAT from graph building to prediction, at 330,991 cells and ten times that."""
    totals = []
    for n_cells in [N_SPATIAL, 10 * N_SPATIAL]:
        alone(workloads.simulate, path, n_cells, wide=False)
        totals.append(show(f"{n_cells:,}", alone(jobs.whole_job, path, GAT, "section", from_disk=False))["total"])
    show("growth", {"x": totals[1] / totals[0]})


def from_disk(path: Path) -> None:
    """GCN, 1,000,000 cells x 9,661 genes in a backed h5ad."""
    alone(workloads.simulate, path, 1_000_000, wide=True)
    show("Encoder.paper", alone(jobs.whole_job, path, GCN, "donor", from_disk=True))


def attribution(path: Path) -> None:
    """GCN attribution, 1,000,000 cells x 9,661 genes in a backed h5ad."""
    alone(workloads.simulate, path, 1_000_000, wide=True)
    show("Encoder.paper", alone(jobs.attribute_from_disk, path, GCN))


def no_graph(path: Path) -> None:
    """No graph, on her2st and then septic_aki."""
    if not os.environ.get("SCBINN_DATA"):
        print("  skipped: SCBINN_DATA is not set")
        return
    for name, labels_key, n_epochs in [("her2st", "tumor", 100), ("septic_aki", "group", 1000)]:
        alone(workloads.real, path, name, labels_key)
        compare(path, PLAIN, ["binn", "kpnn2"], n_epochs, n_epochs // 5)


def whole(_: Path) -> None:
    """Whole jobs on 45,000 cells, in logistic regressions; and AUROC on two other donors."""
    for design in resampled.DESIGNS:
        show(design, alone(whole_jobs.in_fits, design, 45_000, ["attribute", "rank", "rank by", "programmes"]))
    for design in ["cells", "spatial"]:
        show(design, alone(whole_jobs.accuracy, design, 45_000))


def whole_large(_: Path) -> None:
    """Whole jobs on 450,000 cells."""
    for design in resampled.DESIGNS:
        show(design, alone(whole_jobs.in_fits, design, 450_000, ["attribute", "rank", "rank by", "programmes"]))


def studies(_: Path) -> None:
    """Time a public cohort as it is, in seconds."""
    show("seconds", alone(whole_jobs.public_cohorts))


def many_fits(_: Path) -> None:
    """Cross-validation on 45,000 cells, in logistic regressions."""
    show(
        "cells", alone(whole_jobs.in_fits, "cells", 45_000, ["LogisticRegressionCV", "cross_validate", "no baselines"])
    )
    for design in ["donors", "spatial"]:
        show(design, alone(whole_jobs.in_fits, design, 45_000, ["cross_validate"]))


def many_large_fits(_: Path) -> None:
    """Cross-validation on 450,000 cells."""
    for design in resampled.DESIGNS:
        show(design, alone(whole_jobs.in_fits, design, 450_000, ["cross_validate"]))


def other_calls(path: Path) -> None:
    """Time the other public calls on a small and a large input, in seconds."""
    for job, sizes in [(every_call.on_cells, [9_000, 90_000]), (every_call.on_graph, [0.2, 1.0])]:
        by_size = {f"{size:,}": alone(job, size, path.parent) for size in sizes}
        print(pd.DataFrame(by_size).round(2).to_string(), flush=True)


def tissue(_: Path) -> None:
    """Time the default with its network, on 343 genes at the paper's size and a tenth of it, in seconds."""
    if not os.environ.get("SCBINN_DATA"):
        print("  skipped: SCBINN_DATA is not set")
        return
    for labels_key, n_cells in product(["halves", "cell types"], [N_SPATIAL // 10, N_SPATIAL]):
        show(f"{labels_key}, {n_cells:,}", alone(whole_jobs.in_tissue, n_cells, labels_key))


def atlas(path: Path) -> None:
    """Ten million spots x 500 genes in a backed h5ad, in seconds."""
    alone(resampled.write_atlas, path, 10_000_000)
    show("default", alone(whole_jobs.from_disk, path))


def niches(path: Path) -> None:
    """Go from counts to niches on a million spots x 500 genes, in seconds."""
    alone(resampled.write_atlas, path, 1_000_000)
    for name, backed in [("in memory", False), ("backed", True)]:
        show(name, alone(whole_jobs.without_label, path, backed=backed))


def graphs(_: Path) -> None:
    """Expression graphs."""
    for n_cells in [10_000, 100_000]:
        show(f"{n_cells:,}", alone(whole_jobs.neighbors, n_cells))


def writing(_: Path) -> None:
    """Write results, and divide by the time for the plain data."""
    for n_cells in [2_400, 45_000]:
        show(f"{n_cells:,}", alone(whole_jobs.writing, n_cells))


def start_up(_: Path) -> None:
    """Start-up."""
    show("seconds", jobs.start_up())
    show("README", jobs.readme())


if __name__ == "__main__":
    every = [whole, whole_large, studies, many_fits, many_large_fits, other_calls, tissue, atlas, niches]
    every += [graphs, writing]
    every += [wide_gcn, narrow_gcn, gat, since_release, tenfold, from_disk, attribution, no_graph, start_up]
    benchmarks = {each.__name__: each for each in every}
    print(f"torch {torch.__version__}, {torch.get_num_threads()} threads")
    for benchmark in [benchmarks[name] for name in sys.argv[1:] or benchmarks]:
        print(benchmark.__doc__, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            benchmark(Path(folder) / "data.h5ad")
