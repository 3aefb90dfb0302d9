"""Running many fits through joblib, and none twice."""

import copy
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any, TypeAlias
from zipfile import BadZipFile

import joblib
import numpy as np
from tqdm.auto import tqdm

from scbinn._base.files import FilePath, write_whole
from scbinn._base.hashing import fingerprint
from scbinn._base.messages import Refusal, logger, quietly
from scbinn._base.store import pack_arrays, unpack_arrays
from scbinn._data import Dataset, Targets
from scbinn._estimators import Estimator
from scbinn.nn._kernels import kernel_threads

Result: TypeAlias = dict[str, np.ndarray]

_unfinished: dict[str, Result] = {}  # The fits of the latest run, until it ends.


@dataclass(frozen=True, eq=False)
class FitSpec:
    """One fit of a copy of an `estimator`.

    Attributes
    ----------
    measure
        Takes the fitted estimator, the dataset and `held_out`, and returns what is kept. It is sent to other processes.
    held_out
        The cases whose labels are hidden. Unless `transductive`, they send no messages to the others either.
    targets
        Labels to take in place of the dataset's.
    """

    estimator: Estimator
    measure: Callable[[Any, Dataset, np.ndarray], Result]
    seed: tuple[int, ...]
    held_out: np.ndarray | None = None
    transductive: bool = False
    targets: Targets | None = None


@dataclass(frozen=True)
class RunOptions:
    """How fits are run. None of it changes a result."""

    n_jobs: int | None = None
    checkpoint: FilePath | None = None
    progress_bar: bool = True


def run_fits(dataset: Dataset, specs: Sequence[FitSpec], options: RunOptions) -> list[Result]:
    """Return each fit's measurements and `seconds`. Specs with the same held-out cases should be neighbours.

    A fit is skipped if the checkpoint folder has it, or this process's latest run did and was cut short.
    """
    if joblib.effective_n_jobs(options.n_jobs) > 1 and not dataset.in_memory:
        raise Refusal("An open file cannot be sent to other workers. Use data.to_memory(), or n_jobs=1.")
    folder = None if options.checkpoint is None else Path(options.checkpoint).expanduser()
    names = _file_names(dataset, specs)
    results = _resume(names, folder)
    pending = {name: spec for name, spec in zip(names, specs, strict=True) if name not in results}
    if results:
        logger.info(f"Resuming: {len(results):,} of {len(results) + len(pending):,} fits have finished.")

    tasks = [joblib.delayed(_named_result)(name, dataset, spec) for name, spec in pending.items()]
    finished = joblib.Parallel(options.n_jobs, return_as="generator_unordered", mmap_mode="c")(tasks)
    with tqdm(
        desc="Fits", total=len(results) + len(pending), initial=len(results), disable=not options.progress_bar
    ) as bar:
        for name, result in finished:
            results[name] = _unfinished[name] = result
            if folder is not None:
                write_whole(folder / name, pack_arrays(result))
            bar.update()
    _unfinished.clear()
    return [results[name] for name in names]


def run_fit(dataset: Dataset, spec: FitSpec) -> Result:
    """Fit and measure."""
    with quietly(), kernel_threads():
        if spec.targets is not None:
            dataset = replace(dataset, targets=spec.targets)
        held_out = np.zeros(dataset.n_cases, dtype=bool)
        if spec.held_out is not None:
            held_out = spec.held_out
            dataset = dataset.holding_out(held_out, transductive=spec.transductive)
        start = time.perf_counter()
        estimator = copy.deepcopy(spec.estimator)
        senders = held_out if spec.transductive else None
        estimator.fit(dataset, ~held_out, senders=senders, rng=np.random.default_rng(spec.seed))
        result = spec.measure(estimator, dataset, held_out)
    return result | {"seconds": np.array(time.perf_counter() - start)}


def _named_result(name: str, dataset: Dataset, spec: FitSpec) -> tuple[str, Result]:
    return name, run_fit(dataset, spec)


def _file_names(dataset: Dataset, specs: Sequence[FitSpec]) -> list[str]:
    """Name each fit by a hash of all that it depends on."""
    estimators = {spec.estimator for spec in specs}
    # Only what a model reads counts, so that its fits are found again when other models join the comparison.
    settings = {estimator: (estimator.fingerprint, estimator.reads(dataset).fingerprint) for estimator in estimators}
    contents = [vars(spec) | {"estimator": settings[spec.estimator]} for spec in specs]
    return [f"fit-{fingerprint(_code_fingerprint(), content)}.npz" for content in contents]


def _resume(names: list[str], folder: Path | None) -> dict[str, Result]:
    for stale in set(_unfinished) - set(names):
        del _unfinished[stale]
    if folder is not None:
        folder.mkdir(parents=True, exist_ok=True)
        for name in {path.name for path in folder.iterdir()} & set(names):
            try:
                _unfinished[name] = unpack_arrays((folder / name).read_bytes())
            except (BadZipFile, EOFError, ValueError):
                logger.warning(f"{folder / name} is cut short or damaged, so that fit is run again.")
    return dict(_unfinished)


@cache
def _code_fingerprint() -> str:
    """Hash the package's source, so that no fit of another version is taken up, released or not."""
    return fingerprint([path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py"))])
