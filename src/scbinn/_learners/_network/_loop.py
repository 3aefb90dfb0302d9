"""The training loop, as one process runs it. `_processes.py` starts several."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.utils import parameters_to_vector
from tqdm import auto, tqdm

from scbinn._base.hashing import checksum
from scbinn._batching import MIN_BUDGET_BYTES, Batch, Batches
from scbinn._predictor import Network, seeded
from scbinn._tasks import Objective

from ._batchnorm import FEW_BATCHES, update_batchnorm
from ._callbacks import Hooks
from ._optimizer import Optimizer
from ._options import FitOptions

_AVERAGING = 8
_DEVICE_COPIES = 6  # Tiles, and two CSR tensors with wide indices.


@dataclass(frozen=True)
class TrainingData:
    """The batches and the objective to train on, those to validate on, and any `emphasis` for the `Optimizer`."""

    batches: Batches
    objective: Objective
    validation_batches: Batches
    validation_objective: Objective
    emphasis: np.ndarray | None = None


@dataclass
class Progress:
    """The scores of each finished epoch, and the weights to keep, as one vector, with their epoch."""

    history: list[dict[str, float]] = field(default_factory=list)
    best: tuple[int, Tensor] | None = None
    interrupted: bool = False
    stopped_by_callback: bool = False


class Process:
    """A process that trains alone."""

    rank = 0
    world_size = 1

    def __init__(self, device: torch.device) -> None:
        self.device = device

    def synchronized(self, network: Network) -> nn.Module:
        """Return a module whose gradients are averaged over all processes."""
        return network

    def sum(self, values: Tensor) -> Tensor:
        """Sum a tensor over all processes."""
        return values


class TrainingLoop:
    """Minimises an objective, with validation and a copy of the weights to keep after each epoch.

    Those are a running average over about the last eighth of the steps, which evens out the noise of dropout. Under
    early stopping the average with the lowest validation loss is kept, and else the latest. Every process sees all
    validation outputs, so that all of them stop together.
    """

    def __init__(self, network: Network, data: TrainingData, options: FitOptions, seed: int, process: Process) -> None:
        self.network = network.to(process.device)
        self.data = data
        self.options = options
        self.seed = seed
        self.process = process
        self.progress = Progress()
        batch_weights = np.array([data.objective.weights[plan.cases].sum() for plan in data.batches.plans])
        self._labelled_batches = data.batches.pick(np.flatnonzero(batch_weights))
        self._mean_batch_weight = float(batch_weights[batch_weights > 0].mean())
        self._steps_per_epoch = -(-len(self._labelled_batches) // process.world_size)
        self._synchronized = process.synchronized(network)
        self._weights = list(network.parameters())
        self._optimizer = Optimizer(network, options, data.emphasis)
        self._average = torch.empty(0)
        self._n_steps = 0
        self._n_epochs = options.n_epochs(self._steps_per_epoch)
        self._hooks = Hooks(network, options.callbacks, options.loggers, self._n_epochs)

    @torch.enable_grad()
    def run(self) -> Progress:
        """Train until the last epoch, an early stop or an interrupt."""
        self._check_processes_agree()
        n_epochs = self._n_epochs
        settings = self.options.hyperparameters | {"max_epochs": n_epochs}
        # A forked process cannot update a notebook's widget.
        bar_type = auto.tqdm if self.process.world_size == 1 else tqdm
        shows_bar = self.options.progress_bar and self.process.rank == 0
        with bar_type(total=n_epochs, desc="Training", disable=not shows_bar) as bar, self._hooks.fit(settings):
            try:
                for epoch, batches in zip(range(1, n_epochs + 1), self._epochs(), strict=False):
                    losses = self._end_epoch(epoch, self._train_epoch(batches))
                    bar.set_postfix({name: f"{loss:.3f}" for name, loss in losses.items()}, refresh=False)
                    bar.update()
                    self.progress.stopped_by_callback = bool(self._hooks.should_stop)
                    if self._has_stalled(epoch) or self.progress.stopped_by_callback:
                        bar.total = epoch
                        break
            except KeyboardInterrupt:
                self.progress.interrupted = True
        return self.progress

    def step(self, batch: Batch) -> float:
        """Learn from one batch on the device, and return its loss."""
        process = self.process
        with seeded(self.seed + self._n_steps * process.world_size + process.rank, process.device):
            outputs = self._synchronized(batch)
        # All batches share one divisor, or a batch of a single class would undo its weight.
        loss = self.data.objective.loss(outputs, batch.cases) / self._mean_batch_weight
        if process.world_size > 1 and len(batch.branches) < len(self.network.names):
            # DDP waits for every weight's gradient, also in a branch that has no cells here.
            loss = loss + 0 * sum(weight.sum() for weight in self._weights)
        self._optimizer.zero_grad()
        loss.backward()
        self._optimizer.step()
        self._n_steps += 1
        self._update_average()
        return loss.item()

    def _train_epoch(self, batches: Iterator[Batch]) -> float:
        """Learn from each batch, and return the sum of their losses."""
        self._hooks.start_epoch()
        losses = []
        for index, batch in enumerate(batches):
            self._hooks.start_batch(batch, index)
            losses.append(self.step(batch))
            self._hooks.end_batch(batch, index, losses[-1])
        return sum(losses)

    def _epochs(self) -> Iterator[Iterator[Batch]]:
        """Yield this process's batches in a new order each epoch. Some repeat, so that all take as many steps."""
        batches = self._labelled_batches
        fetch = cache(self._on_device) if self._fit_on_device() else self._on_device
        rng = np.random.default_rng(self.seed)
        while True:
            order = np.resize(rng.permutation(len(batches)), (self._steps_per_epoch, self.process.world_size))
            yield map(fetch, order[:, self.process.rank])

    def _on_device(self, index: int) -> Batch:
        return self._labelled_batches[index].to(self.process.device)

    def _fit_on_device(self) -> bool:
        """Tell whether all batches can stay where they are used, and leave half of the memory for a step."""
        batches = self._labelled_batches
        device = self.process.device
        if device.type == "cpu":
            return batches.n_bytes <= MIN_BUDGET_BYTES or len(batches) == 1
        return _DEVICE_COPIES * batches.n_bytes <= torch.cuda.mem_get_info(device)[0] / 2

    @torch.no_grad()
    def _update_average(self) -> None:
        latest = parameters_to_vector(self._weights)
        if self._n_steps <= _AVERAGING:
            self._average = latest
        else:
            self._average = self._average.lerp(latest, _AVERAGING / self._n_steps)

    def _end_epoch(self, epoch: int, summed_loss: float) -> dict[str, float]:
        """Validate and record an epoch, and return its losses."""
        n_steps = self._steps_per_epoch * self.process.world_size
        scores = {"train_loss": self.process.sum(torch.tensor(summed_loss)).item() / n_steps}
        if len(self.data.validation_batches):
            self._hooks.start_validation()
            scores |= self._validate()
        weights = self._average.cpu()
        losses = {name: score for name, score in scores.items() if name.endswith("loss")}
        if not np.isfinite(list(losses.values())).all() or not np.isfinite(weights.numpy()).all():
            raise FloatingPointError(
                f"The loss or the weights stopped being finite in epoch {epoch}. The likely cause is too high a "
                f"learning rate (lr={self.options.lr}) or weight decay. Lower it and train again."
            )
        is_best = self._is_best(scores)
        self.progress.history.append({"epoch": epoch, **scores})
        if is_best:
            self.progress.best = epoch, weights
        self._hooks.end_epoch(scores)
        return losses

    def _is_best(self, scores: dict[str, float]) -> bool:
        if self.progress.best is None or not self.options.stops_early:
            return True
        best_epoch, _ = self.progress.best
        return scores["validation_loss"] < self.progress.history[best_epoch - 1]["validation_loss"]

    def _has_stalled(self, epoch: int) -> bool:
        return self.progress.best is not None and epoch - self.progress.best[0] >= self.options.patience

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        batches = self.data.validation_batches
        objective = self.data.validation_objective
        latest = parameters_to_vector(self._weights)
        load_vector(self.network, self._average)
        # Batches are random samples of regions, so a few give BatchNorm's statistics closely enough to pick an epoch.
        update_batchnorm(self.network, self.data.batches.first(FEW_BATCHES))
        outputs = self._shared_outputs(batches)
        load_vector(self.network, latest)
        self.network.train()

        cases = np.concatenate([plan.cases for plan in batches.plans])
        labelled = objective.weights[cases] > 0
        loss = objective.loss(outputs, torch.from_numpy(cases)).item() / objective.weights.sum()
        scores = {"loss": float(loss)} | objective.metric(outputs.numpy()[labelled], cases[labelled])
        return {f"validation_{name}": score for name, score in scores.items()}

    def _shared_outputs(self, batches: Batches) -> Tensor:
        """Let each process take some of the batches, and return the outputs of all."""
        process = self.process
        sizes = [len(plan.cases) for plan in batches.plans]
        outputs = torch.zeros(sum(sizes), self.network.n_outputs, device=process.device)
        pieces = outputs.split(sizes)
        for index in range(process.rank, len(batches), process.world_size):
            pieces[index].copy_(self.network(batches[index].to(process.device)))
        return process.sum(outputs).cpu()

    def _check_processes_agree(self) -> None:
        if self.process.world_size == 1:
            return
        plans = self.data.batches.plans + self.data.validation_batches.plans
        offset = self.data.batches.offset.numpy().round(3)  # Machines may differ in the last bits.
        arrays = [self.data.objective.labels, offset, np.array(self.seed), *(plan.cases for plan in plans)]
        own_hash = int(checksum(*(array.tobytes() for array in arrays))[:10], 16)
        if self.process.sum(torch.tensor(own_hash)).item() != own_hash * self.process.world_size:
            raise RuntimeError(
                "The processes differ in their data, labels, split or batches. Each runs the whole script, so seed "
                "whatever in it is random, and give all the same rng and batch_size."
            )


@torch.no_grad()
def load_vector(network: Network, vector: Tensor) -> None:
    """Copy a flat vector into a network's parameters."""
    weights = list(network.parameters())
    for weight, values in zip(weights, vector.split([weight.numel() for weight in weights]), strict=True):
        weight.copy_(values.view_as(weight))
