"""Training in several processes at once. Lightning's Fabric starts them and joins them by DDP, and does no more."""

import logging
import multiprocessing
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from lightning.fabric import Fabric
from lightning.fabric.utilities.warnings import PossibleUserWarning
from torch import Tensor, nn

from scbinn._base.messages import logger
from scbinn._predictor import Network

from ._loop import Process, Progress, TrainingData, TrainingLoop
from ._options import FitOptions


class _FabricProcess(Process):
    """One of several processes that train together."""

    def __init__(self, fabric: Fabric) -> None:
        super().__init__(fabric.device)
        self.rank = fabric.global_rank
        self.world_size = fabric.world_size
        self._strategy = fabric.strategy

    def synchronized(self, network: Network) -> nn.Module:
        return self._strategy.setup_module(network)

    def sum(self, values: Tensor) -> Tensor:
        return self._strategy.all_reduce(values.to(self.device, copy=True), reduce_op="sum")


def train_together(network: Network, data: TrainingData, options: FitOptions, seed: int) -> tuple[Progress, int]:
    """Run the loop in all processes. Returns how far they came, and this process's rank."""
    if options.num_nodes > 1:
        logger.info(
            f"Waiting for {options.num_nodes} machines to meet, by SLURM or MASTER_ADDR, MASTER_PORT and NODE_RANK."
        )
    earlier_children = set(multiprocessing.active_children())
    with TemporaryDirectory() as folder, quiet_lightning():
        # Fabric's own way back from a spawned or forked process is a pipe, which blocks on large results.
        # The file goes by its name, as Windows cannot hand a descriptor to another process.
        result_file = Path(folder, "progress.pt")
        fabric = Fabric(
            accelerator="cuda" if options.on_gpu else "cpu",
            devices=list(options.devices) if isinstance(options.devices, list | tuple) else options.n_devices,
            num_nodes=options.num_nodes,
            strategy=options.strategy,
        )
        train = partial(_train, data=data, options=options, seed=seed, result_file=result_file, caller=os.getpid())
        try:
            # Fabric finds the network among its arguments, and gives each spawned process weights of its own.
            rank = fabric.launch(train, network)  # type: ignore[arg-type]
        finally:
            for child in set(multiprocessing.active_children()) - earlier_children:
                child.terminate()
        return Progress(**torch.load(result_file, weights_only=True)), rank


def _train(
    fabric: Fabric,
    network: Network,
    data: TrainingData,
    options: FitOptions,
    seed: int,
    result_file: Path,
    caller: int,
) -> int:
    progress = TrainingLoop(network, data, options, seed, _FabricProcess(fabric)).run()
    # Spawned and forked processes share their parent's file. Those that run the whole script each have their own.
    if fabric.local_rank == 0 or os.getpid() == caller:
        torch.save(vars(progress), result_file)
    return fabric.global_rank


@contextmanager
def quiet_lightning() -> Iterator[None]:
    """Hold back Lightning's remarks on hardware, loaders and its own use of torch."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = {lightning_logger: lightning_logger.level for lightning_logger in loggers}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
        try:
            for lightning_logger in loggers:
                lightning_logger.setLevel(logging.WARNING)
            yield
        finally:
            for lightning_logger, level in levels.items():
                lightning_logger.setLevel(level)
