import hashlib
import math
from collections.abc import Iterator, Sequence
from itertools import repeat
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from torch.nn.utils import parameters_to_vector
from tqdm import auto, tqdm

from ._batch import Batch, Batches
from ._network import FEW_BATCHES, Network
from ._objective import Objective
from ._optimizer import optimizer_for
from ._options import FitOptions
from ._seed import seeded
from ._shelf import ScratchFile

_AVERAGING = 8


class TrainingPlan(LightningModule):
    """Minimise an objective, with validation and a copy of the weights to keep after each epoch.

    Those are a running average over about the last eighth of the steps, which evens out the noise of dropout. With a
    `patience`, the average with the lowest validation loss is kept, and else the latest. Every
    process sees all validation outputs, so that all of them stop together.

    `batches` and `objectives` are those for training, then those for validation.
    """

    def __init__(
        self,
        network: Network,
        batches: tuple[Batches, Batches],
        objectives: Sequence[Objective],
        options: FitOptions,
        seed: int,
    ) -> None:
        super().__init__()
        self.network, (self.training_batches, self.validation_batches) = network, batches
        self.objective, self.validation_objective = objectives
        self.options, self.seed = options, seed
        weights = np.array([self.objective.weights[region.cases].sum() for region in self.training_batches.regions])
        self.steps = np.flatnonzero(weights)
        self.step_weight = float(weights[self.steps].mean())
        self.n_steps = -(-len(self.steps) // options.n_processes)
        self.max_epochs = options.n_epochs(self.n_steps)
        self.history: list[dict[str, float]] = []
        self.best: tuple[int, Tensor] | None = None
        self.outcome_file: ScratchFile | None = None
        self._weights, self._average = list(network.parameters()), torch.empty(0)
        self._losses: list[float] = []
        self._bar: tqdm | None = None

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Hand Lightning the optimiser."""
        return optimizer_for(self.network, self.options.lr, self.options.weight_decay)

    def train_dataloader(self) -> "_Epochs":
        """Hand Lightning the batches of all epochs in one run. Its own epochs cost more than a small step."""
        shape = self.max_epochs, self.n_steps, self.trainer.world_size
        return _Epochs(self.training_batches.pick(self.steps.tolist()), self.seed, self.global_rank, shape)

    def on_train_start(self) -> None:
        """Check that the processes agree, and show the bar."""
        alone = self.trainer.world_size == 1
        if not alone and self._summed(mark := self._fingerprint()) != mark * self.trainer.world_size:
            raise RuntimeError(
                "The processes differ in their data, labels, split or batches. Each runs the whole script, so seed "
                "whatever in it is random, and give all the same rng and batch_size."
            )
        if self.options.progress_bar and self.trainer.is_global_zero:
            # A forked process cannot update a notebook's widget.
            self._bar = (auto.tqdm if alone else tqdm)(total=self.max_epochs, desc="Training")

    def training_step(self, batch: Batch) -> Tensor:
        """Return one batch's loss. All share one divisor, or a batch of a single class would undo its weight."""
        with seeded(self.seed + self.global_step * self.trainer.world_size + self.global_rank, self.device):
            loss = self.objective.loss(self.network(batch), batch.cases) / self.step_weight
        self._losses.append(loss.item())
        if len(batch.parts) < len(self.network.names) and self.trainer.world_size > 1:
            # DDP waits for every weight's gradient, also in a branch that has no cells here.
            return loss + 0 * sum(weight.sum() for weight in self.parameters())
        return loss

    @torch.no_grad()
    def on_train_batch_end(self, *_: Any) -> None:
        """Take the step's weights into the average."""
        latest, step = parameters_to_vector(self._weights), self.global_step
        self._average = latest if step <= _AVERAGING else self._average.lerp(latest, _AVERAGING / step)
        if step % self.n_steps == 0:
            self._end_epoch()

    @torch.no_grad()
    def load_weights(self, vector: Tensor) -> None:
        """Copy a flat vector into the network."""
        for weight, values in zip(self._weights, vector.split([each.numel() for each in self._weights]), strict=True):
            weight.copy_(values.view_as(weight))

    def _end_epoch(self) -> None:
        """Validate, record, and decide whether to go on."""
        epoch, validates = len(self.history) + 1, len(self.validation_batches) > 0
        total = self._summed(torch.tensor(sum(self._losses))).item()
        scores = {"train_loss": total / (self.n_steps * self.trainer.world_size)} | (
            self._validate() if validates else {}
        )
        self._losses.clear()
        weights = self._average.cpu()
        losses = {name: score for name, score in scores.items() if name.endswith("loss")}
        if not all(np.isfinite(each).all() for each in [*losses.values(), weights.numpy()]):
            raise FloatingPointError(
                f"The loss or the weights stopped being finite in epoch {epoch}. The likely cause is too high a "
                f"learning rate (lr={self.options.lr}) or weight decay. Lower it and train again."
            )
        self.history.append({"epoch": epoch, **scores})

        patience = self.options.patience if validates and self.options.early_stopping is not False else None
        best_epoch = self.best[0] if self.best else epoch
        lowest = self.history[best_epoch - 1].get("validation_loss", math.inf)
        if patience is None or self.best is None or scores["validation_loss"] < lowest:
            self.best = epoch, weights
        elif epoch - best_epoch >= patience:
            self.trainer.should_stop = True
        if self._bar:
            self._bar.total = epoch if self.trainer.should_stop else self._bar.total
            self._bar.set_postfix({name: f"{loss:.3f}" for name, loss in losses.items()}, refresh=False)
            self._bar.update()

    def on_train_end(self) -> None:
        """Leave the outcome where the parent finds it, in case this process was spawned or forked."""
        self.close_bar()
        if self.outcome_file is not None and self.trainer.local_rank == 0:
            torch.save((self.history, self.best), self.outcome_file.file)
            self.outcome_file.file.flush()

    def close_bar(self) -> None:
        """Finish the progress bar."""
        if self._bar is not None:
            self._bar.close()

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        latest = parameters_to_vector(self._weights)
        self.load_weights(self._average)
        # Batches are random samples of regions, so a few give BatchNorm's statistics closely enough to pick an epoch.
        self.network.calibrate(self.training_batches.pick(range(min(FEW_BATCHES, len(self.training_batches)))))
        objective, batches = self.validation_objective, self.validation_batches
        cases = np.concatenate([region.cases for region in batches.regions])
        outputs = torch.zeros(len(cases), self.network.n_outputs, device=self.device)
        pieces = outputs.split([len(region.cases) for region in batches.regions])
        for index in range(self.global_rank, len(batches), self.trainer.world_size):
            pieces[index].copy_(self.network(batches[index].to(self.device)))
        self.load_weights(latest)
        self.network.train()
        outputs, known = self._summed(outputs).cpu(), objective.weights[cases] > 0
        loss = objective.loss(outputs, torch.from_numpy(cases)).item() / objective.weights.sum()
        scores = {"loss": float(loss)} | objective.metric(outputs.numpy()[known], cases[known])
        return {f"validation_{name}": score for name, score in scores.items()}

    def _fingerprint(self) -> Tensor:
        regions = self.training_batches.regions + self.validation_batches.regions
        # Rounded, as machines may differ in the last bits.
        values = [self.objective.labels, self.training_batches.offset.numpy().round(3), np.array(self.seed)]
        digest = hashlib.sha256(b"".join(each.tobytes() for each in [*values, *(region.cases for region in regions)]))
        return torch.tensor(int.from_bytes(digest.digest()[:5]), device=self.device)

    def _summed(self, values: Tensor) -> Any:
        return self.trainer.strategy.reduce(values.to(self.device, copy=True), reduce_op="sum")


class _Epochs:
    """One process's batches, in a new order each epoch. Some repeat, so that all processes take as many steps.

    `shape` is the number of epochs, of steps in one, and of processes.
    """

    def __init__(self, batches: Batches, seed: int, rank: int, shape: tuple[int, int, int]) -> None:
        self.batches, self.seed, self.rank, self.shape = batches, seed, rank, shape

    def __len__(self) -> int:
        return self.shape[0] * self.shape[1]

    def __iter__(self) -> Iterator[Batch]:
        rng = np.random.default_rng(self.seed)
        if len(self.batches) == 1:
            yield from repeat(self.batches[0], len(self))
            return
        for _ in range(self.shape[0]):
            order = np.resize(rng.permutation(len(self.batches)), self.shape[1:])
            yield from self.batches.pick(order[:, self.rank].tolist())
