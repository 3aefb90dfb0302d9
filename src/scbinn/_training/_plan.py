import math

import numpy as np
import torch
from lightning.pytorch import LightningModule
from torch import Tensor
from tqdm.auto import tqdm

from ._batch import Batch
from ._network import Network


class TrainingPlan(LightningModule):
    """Weighted cross-entropy, with validation and a copy of the weights to keep after each epoch.

    With a `patience`, those are the weights with the lowest validation loss. Without, they are the latest.
    """

    class_weights: Tensor

    def __init__(
        self,
        network: Network,
        optimizer: torch.optim.Optimizer,
        training: Batch,
        validation: Batch | None,
        class_weights: np.ndarray,
        patience: int | None,
        bar: tqdm,
    ) -> None:
        super().__init__()
        self.network, self.optimizer, self.bar = network, optimizer, bar
        self.training_cells, self.validation_cells = training, validation
        self.patience = None if validation is None else patience
        self.register_buffer("class_weights", torch.tensor(class_weights, dtype=torch.float32))
        self.history: list[dict[str, float]] = []
        self.best: tuple[int, dict[str, Tensor]] | None = None
        self._losses: list[float] = []

    def configure_optimizers(self) -> torch.optim.Optimizer:
        """Hand Lightning the optimiser."""
        return self.optimizer

    def training_step(self, batch: Batch) -> Tensor:
        """Return one batch's loss."""
        loss = self._loss(self.network(batch), batch.labels)
        self._losses.append(loss.item())
        return loss

    def on_train_epoch_end(self) -> None:
        """Validate, record, and decide whether to go on."""
        epoch = len(self.history) + 1
        scores = {"train_loss": float(np.mean(self._losses))}
        self._losses.clear()
        if self.validation_cells is not None:
            scores |= self._validate(self.validation_cells.to(self.device))
        if not all(weight.isfinite().all() for weight in self.network.parameters()):
            self._diverged()
        self.history.append({"epoch": epoch, **scores})

        best_epoch = self.best[0] if self.best else epoch
        lowest = self.history[best_epoch - 1].get("validation_loss", math.inf)
        if self.patience is None or self.best is None or scores["validation_loss"] < lowest:
            self.best = epoch, {name: value.to("cpu", copy=True) for name, value in self.network.state_dict().items()}
        elif epoch - best_epoch >= self.patience:
            self.trainer.should_stop = True
            self.bar.total = epoch
        self.bar.set_postfix({name: f"{value:.3f}" for name, value in scores.items() if "loss" in name}, refresh=False)
        self.bar.update()

    @torch.no_grad()
    def _validate(self, batch: Batch) -> dict[str, float]:
        self.network.calibrate(self.training_cells)
        logits = self.network(batch)
        self.network.train()
        right = logits.argmax(dim=1) == batch.labels
        recalls = [right[batch.labels == label].float().mean().item() for label in batch.labels.unique() if label >= 0]
        return {
            "validation_loss": self._loss(logits, batch.labels).item(),
            "validation_balanced_accuracy": float(np.mean(recalls)),
        }

    def _loss(self, logits: Tensor, labels: Tensor) -> Tensor:
        loss = torch.nn.functional.cross_entropy(logits, labels, weight=self.class_weights, ignore_index=-1)
        if not loss.isfinite():
            self._diverged()
        return loss

    def _diverged(self) -> None:
        raise FloatingPointError(
            f"The loss or the weights stopped being finite in epoch {len(self.history) + 1}. The likely cause is too "
            f"high a learning rate (lr={self.optimizer.defaults['lr']}) or weight decay. Lower it and train again."
        )
