import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from tqdm.auto import tqdm

from ._batch import Batch, Batches
from ._network import FEW_BATCHES, Network
from ._options import FitOptions
from ._seed import seeded


class TrainingPlan(LightningModule):
    """Weighted cross-entropy, with validation and a copy of the weights to keep after each epoch.

    With a `patience`, those are the weights with the lowest validation loss. Without, they are the latest. Scores are
    summed over all processes, so that all of them stop together.

    `labels` has an entry per row of the data, with -1 for none.
    """

    def __init__(
        self,
        network: Network,
        training: Batches,
        validation: Batches,
        labels: np.ndarray,
        class_weights: np.ndarray,
        options: FitOptions,
        seed: int,
    ) -> None:
        super().__init__()
        self.network, self.training_batches, self.validation_batches = network, training, validation
        self.options, self.seed = options, seed
        # Not buffers, which DDP would send to every process at every step.
        self.labels, self.class_weights = torch.tensor(labels), torch.tensor(class_weights, dtype=torch.float32)
        own = [labels[region.rows[region.own]] for region in training.regions]
        weights = np.array([class_weights[codes[codes >= 0]].sum() for codes in own])
        self.steps = np.flatnonzero(weights)
        self.step_weight = float(weights[self.steps].mean())
        self.history: list[dict[str, float]] = []
        self.best: tuple[int, dict[str, Tensor]] | None = None
        self.outcome_file: Path | None = None
        self._losses: list[float] = []
        self._bar: tqdm | None = None

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Hand Lightning the optimiser."""
        return torch.optim.AdamW(
            self.parameters(), lr=self.options.lr, weight_decay=self.options.weight_decay, fused=True
        )

    def train_dataloader(self) -> "_Epochs":
        """Hand Lightning this process's share of the batches."""
        return _Epochs(
            self.training_batches.pick(self.steps.tolist()), self.seed, self.global_rank, self.trainer.world_size
        )

    def on_train_start(self) -> None:
        """Move the labels, and show the bar."""
        self.labels, self.class_weights = self.labels.to(self.device), self.class_weights.to(self.device)
        if self._summed(torch.tensor(len(self.steps))) != len(self.steps) * self.trainer.world_size:
            raise RuntimeError(
                "The processes cut the cells into different batches. Give all the same data and batch_size."
            )
        if self.options.progress_bar and self.trainer.is_global_zero:
            self._bar = tqdm(total=self.options.max_epochs, desc="Training")

    def training_step(self, batch: Batch) -> Tensor:
        """Return one batch's loss. All share one divisor, or a batch of a single class would undo its weight."""
        with seeded(self.seed + self.global_step * self.trainer.world_size + self.global_rank, self.device):
            loss = self._loss(self.network(batch), self._labels(batch)) / self.step_weight
        self._losses.append(loss.item())
        return loss

    def on_train_epoch_end(self) -> None:
        """Validate, record, and decide whether to go on."""
        epoch, validates = len(self.history) + 1, len(self.validation_batches) > 0
        total, n_steps = self._summed(torch.tensor([sum(self._losses), len(self._losses)])).tolist()
        scores = {"train_loss": total / n_steps} | (self._validate() if validates else {})
        self._losses.clear()
        weights = {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}
        if not all(map(math.isfinite, scores.values())) or not all(
            np.isfinite(w.numpy()).all() for w in weights.values()
        ):
            raise FloatingPointError(
                f"The loss or the weights stopped being finite in epoch {epoch}. The likely cause is too high a "
                f"learning rate (lr={self.options.lr}) or weight decay. Lower it and train again."
            )
        self.history.append({"epoch": epoch, **scores})

        patience = self.options.patience if validates else None
        best_epoch = self.best[0] if self.best else epoch
        lowest = self.history[best_epoch - 1].get("validation_loss", math.inf)
        if patience is None or self.best is None or scores["validation_loss"] < lowest:
            self.best = epoch, weights
        elif epoch - best_epoch >= patience:
            self.trainer.should_stop = True
        if self._bar:
            self._bar.total = epoch if self.trainer.should_stop else self._bar.total
            self._bar.set_postfix({name: f"{scores[name]:.3f}" for name in scores if "loss" in name}, refresh=False)
            self._bar.update()

    def on_train_end(self) -> None:
        """Leave the outcome where the parent finds it, in case this process was spawned or forked."""
        self.close_bar()
        if self.outcome_file is not None and self.trainer.local_rank == 0:
            torch.save((self.history, self.best), self.outcome_file)

    def close_bar(self) -> None:
        """Finish the progress bar."""
        if self._bar is not None:
            self._bar.close()

    @torch.no_grad()
    def _validate(self) -> dict[str, float]:
        # Batches are random samples of regions, so a few give BatchNorm's statistics closely enough to pick an epoch.
        self.network.calibrate(self.training_batches.pick(range(min(FEW_BATCHES, len(self.training_batches)))))
        n_classes = len(self.class_weights)
        loss, sizes, hits = tallies = torch.zeros(3, n_classes, dtype=torch.float64, device=self.device)
        for index in range(self.global_rank, len(self.validation_batches), self.trainer.world_size):
            batch = self.validation_batches[index].to(self.device)
            logits, labels = self.network(batch), self._labels(batch)
            loss[0] += self._loss(logits, labels)
            sizes += labels[labels >= 0].bincount(minlength=n_classes)
            hits += labels[logits.argmax(dim=1) == labels].bincount(minlength=n_classes)
        self.network.train()
        loss, sizes, hits = self._summed(tallies)
        return {
            "validation_loss": (loss[0] / (sizes * self.class_weights).sum()).item(),
            "validation_balanced_accuracy": (hits / sizes).nanmean().item(),
        }

    def _labels(self, batch: Batch) -> Tensor:
        return self.labels[batch.rows].where(batch.own, -1)

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        # Class-major, so that the softmax vectorises along the cells and not along a few classes.
        logits, labels = logits.T[None].contiguous(), labels[None]
        return torch.nn.functional.cross_entropy(logits, labels, self.class_weights, ignore_index=-1, reduction="sum")

    def _summed(self, values: Tensor) -> Any:
        return self.trainer.strategy.reduce(values.to(self.device), reduce_op="sum")


class _Epochs:
    """One process's batches, in a new order each epoch. Some repeat, so that all processes take as many steps."""

    def __init__(self, batches: Batches, seed: int, rank: int, n_processes: int) -> None:
        self.batches, self.rng, self.rank, self.n_processes = batches, np.random.default_rng(seed), rank, n_processes

    def __len__(self) -> int:
        return -(-len(self.batches) // self.n_processes)

    def __iter__(self) -> Iterator[Batch]:
        order = np.resize(self.rng.permutation(len(self.batches)), (len(self), self.n_processes))
        return iter(self.batches.pick(order[:, self.rank].tolist()))
