"""Running Lightning without touching the user's process."""

import logging
import signal
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from lightning.pytorch import Trainer
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.utilities.warnings import PossibleUserWarning
from tqdm.auto import tqdm

from scbinn._messages import check_choice, check_count, logger

from ._batch import Batch
from ._network import Network
from ._plan import TrainingPlan
from ._seed import seeded


@dataclass(frozen=True)
class FitOptions:
    """The arguments of `BINN.train` that steer the loop, checked."""

    max_epochs: int
    patience: int | None
    batch_size: int | None
    lr: float
    weight_decay: float
    accelerator: str
    devices: int | str | Sequence[int]
    progress_bar: bool

    def __post_init__(self) -> None:
        check_count("max_epochs", self.max_epochs)
        for name, value, minimum in [("patience", self.patience, 1), ("batch_size", self.batch_size, 2)]:
            if value is not None:
                check_count(name, value, minimum)
        if not (self.lr > 0 and self.weight_decay >= 0):
            raise ValueError(f"lr={self.lr!r} must be positive, and weight_decay={self.weight_decay!r} not negative.")
        check_choice("accelerator", self.accelerator, ["auto", "cpu", "gpu", "cuda"])
        if self.devices not in ("auto", 1) and not (isinstance(self.devices, list | tuple) and len(self.devices) == 1):
            raise ValueError(f"devices={self.devices!r}: training uses one device. Pass 1, or [index] to pick a GPU.")


def run_epochs(
    network: Network,
    training: Batch,
    validation: Batch | None,
    class_weights: np.ndarray,
    options: FitOptions,
    rng: np.random.Generator,
) -> tuple[pd.DataFrame, int]:
    """Train `network` in place, and return the history and the epoch whose weights it is left with."""
    # Lightning's own "auto" would pick Apple's GPU, which has no sparse tensors.
    on_gpu = torch.cuda.is_available() if options.accelerator == "auto" else options.accelerator != "cpu"
    with _quiet(), tqdm(total=options.max_epochs, desc="Training", disable=not options.progress_bar) as bar:
        trainer = Trainer(
            accelerator="cuda" if on_gpu else "cpu",
            devices=1 if options.devices == "auto" else options.devices,  # type: ignore[arg-type]
            max_epochs=options.max_epochs,
            plugins=[LightningEnvironment()],
            barebones=True,
        )
        optimizer = torch.optim.AdamW(network.parameters(), lr=options.lr, weight_decay=options.weight_decay)
        plan = TrainingPlan(network, optimizer, training, validation, class_weights, options.patience, bar)
        with seeded(int(rng.integers(2**63)), trainer.strategy.root_device):
            batches = _Batches(training, options.batch_size, len(network.encoder.blocks))
            interrupted = _run(trainer, plan, batches)

    if plan.best is None:
        raise KeyboardInterrupt("Training was interrupted in its first epoch, so there are no weights to keep.")
    epoch, weights = plan.best
    if interrupted:
        logger.warning(
            f"Training was interrupted after {len(plan.history)} epochs. Keeping the weights of epoch {epoch}."
        )
    network.load_state_dict(weights)
    network.cpu().calibrate(training)
    return pd.DataFrame(plan.history).set_index("epoch"), epoch


class _Batches:
    """An epoch's batches: all cells at once, or shuffled shares of the labelled ones with the cells they need."""

    def __init__(self, cells: Batch, size: int | None, n_hops: int) -> None:
        self.cells, self.n_hops, self.labelled = cells, n_hops, cells.labelled()
        n = len(self.labelled)
        # Equal shares, so that BatchNorm never gets a last batch of one cell.
        self.n_batches = 1 if size is None else max(1, min(-(-n // size), n // 2))

    def __len__(self) -> int:
        return self.n_batches

    def __iter__(self) -> Iterator[Batch]:
        if self.n_batches == 1:
            yield self.cells
            return
        for share in self.labelled[torch.randperm(len(self.labelled))].tensor_split(self.n_batches):
            yield self.cells.around(share, self.n_hops)


def _run(trainer: Trainer, plan: TrainingPlan, batches: _Batches) -> bool:
    """Fit, and tell whether the user interrupted. Lightning answers Ctrl-C by ignoring further ones and exiting."""
    handler = signal.getsignal(signal.SIGINT)
    try:
        trainer.fit(plan, batches)
    except SystemExit as exit_request:
        if not isinstance(exit_request.__context__, KeyboardInterrupt):
            raise
        signal.signal(signal.SIGINT, handler)
        return True
    return False


@contextmanager
def _quiet() -> Iterator[None]:
    """Hold back Lightning's remarks on hardware, loaders and its own use of torch."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [each.level for each in loggers]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
        try:
            for each in loggers:
                each.setLevel(logging.WARNING)
            yield
        finally:
            for each, level in zip(loggers, levels, strict=True):
                each.setLevel(level)
