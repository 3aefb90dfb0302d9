from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from scbinn._anndata.controls import named_control
from scbinn._data import Targets

from ._classification import Classification, CrossEntropy
from ._cox import concordance
from ._task import ClassWeight, Objective


class CumulativeCrossEntropy(CrossEntropy):
    """The cross-entropy of "above or not" at each step between two classes, summed. A far miss costs more."""

    def _unpenalized(self, logits: Tensor, codes: Tensor) -> Tensor:
        log_probabilities = logits[0].log_softmax(dim=0)
        up_to = log_probabilities.logcumsumexp(dim=0)[:-1]
        above = log_probabilities.flip(0).logcumsumexp(dim=0).flip(0)[1:]
        is_above = codes > torch.arange(len(up_to), device=codes.device)[:, None]
        weights = self.class_weights.to(logits)[codes[0]] * (codes[0] >= 0)
        return -above.where(is_above, up_to).sum(dim=0) @ weights


class Ordinal(Classification):
    """Classes in an order. A linear path has one score, which moves the log-odds of every step up alike.

    That is the adjacent-category logit model (Agresti 2010).
    """

    name = "ordinal"
    metrics: ClassVar = ["c_index", "mae", "accuracy", "balanced_accuracy", "log_loss", "brier"]
    losses: ClassVar = ["mae", "log_loss", "brier"]
    loss_name = "Cumulative cross-entropy"

    def objective(
        self,
        targets: Targets,
        rows: np.ndarray,
        training: np.ndarray,
        class_weight: ClassWeight = None,
        logit_penalty: float = 0,
    ) -> Objective:
        class_weights = self._class_weights(targets, training, class_weight)
        return CumulativeCrossEntropy(targets, rows, class_weights, logit_penalty)

    @property
    def score_basis(self) -> np.ndarray:
        ranks = np.arange(len(self.classes))
        return (ranks - ranks.mean())[None]

    @property
    def effect_basis(self) -> dict[str, np.ndarray]:
        return {"log-odds of the next higher class": self.score_basis[0]}

    @property
    def default_target(self) -> int:
        return len(self.classes) - 1

    @property
    def control(self) -> int | None:
        return 0 if len(self.classes) == 2 else named_control(self.classes)

    def trend(self, targets: Targets) -> np.ndarray:
        return targets.values

    def _scores(
        self, targets: Targets, training: np.ndarray, cases: np.ndarray, predictions: np.ndarray, positive: int
    ) -> dict[str, Callable[[], Any]]:
        truth = targets.values[cases]
        expected = predictions @ np.arange(len(self.classes))
        median = (predictions.cumsum(axis=1) < 0.5).sum(axis=1)
        return super()._scores(targets, training, cases, predictions, positive) | {
            "c_index": lambda: concordance(-truth, np.ones(len(truth)), expected),
            "mae": lambda: np.abs(median - truth).mean(),
        }
