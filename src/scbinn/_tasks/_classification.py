from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, ClassVar

import numpy as np
import torch
from scipy.special import softmax
from sklearn import metrics
from torch import Tensor

from scbinn._anndata.controls import named_control
from scbinn._anndata.labels import Label, class_index
from scbinn._base.messages import examples
from scbinn._data import Targets, TaskName

from ._rates import CallRates, area_under_roc, call_rates
from ._scoring_rules import balanced_brier_score, balanced_log_loss
from ._task import ClassWeight, Objective, OutputScale, Task, check_class_weight

FEW_CELLS = 1000  # Among fewer, a handful with a whole class's weight would steer the fit.


class CrossEntropy(Objective):
    """Cross-entropy with a weight by class: `-sum_i w[y_i] * log softmax(logits_i)[y_i]`.

    A `penalty` on the logits' variance steers the gradient, but is not reported.
    """

    def __init__(self, targets: Targets, rows: np.ndarray, class_weights: np.ndarray, penalty: float) -> None:
        self.penalty = penalty
        self.labels = np.where(rows & targets.known, targets.values, -1).astype(np.int64)
        self.weights = np.append(class_weights, 0)[self.labels]
        self.class_weights = torch.tensor(class_weights, dtype=torch.float32)

    def loss(self, outputs: Tensor, cases: Tensor) -> Tensor:
        # Class-major, so that the softmax vectorises along the cells and not along a few classes.
        logits = outputs.T[None].contiguous()
        codes = torch.from_numpy(self.labels)[cases.cpu()].to(cases)[None]
        loss = self._unpenalized(logits, codes)
        if not self.penalty:
            return loss
        variances = (logits[0] - logits[0].mean(dim=0)).square().mean(dim=0)
        total_variance = variances @ outputs.new_tensor(self.weights[cases.cpu().numpy()])
        return loss + self.penalty * (total_variance - total_variance.detach())

    def dispersion(self, loss: float, n_fitted: int) -> float:
        return float(self.weights[self.labels >= 0].mean())

    def _unpenalized(self, logits: Tensor, codes: Tensor) -> Tensor:
        class_weights = self.class_weights.to(logits)
        return torch.nn.functional.cross_entropy(logits, codes, class_weights, ignore_index=-1, reduction="sum")

    def metric(self, outputs: np.ndarray, cases: np.ndarray) -> dict[str, float]:
        codes = self.labels[cases]
        sizes = np.bincount(codes)
        hits = np.bincount(codes, outputs.argmax(axis=1) == codes)
        return {"balanced_accuracy": float(np.mean(hits[sizes > 0] / sizes[sizes > 0]))}


class Classification(Task):
    """A logit per class. An attribution explains one class's log-odds against all the others."""

    name: ClassVar[TaskName] = "classification"
    metrics: ClassVar = [
        "auroc",
        "auprc",
        "f1",
        "accuracy",
        "balanced_accuracy",
        "precision",
        "recall",
        "sensitivity",
        "specificity",
        "log_loss",
        "brier",
    ]
    losses: ClassVar = ["log_loss", "brier"]
    loss_name = "Cross-entropy"

    def objective(
        self,
        targets: Targets,
        rows: np.ndarray,
        training: np.ndarray,
        class_weight: ClassWeight = None,
        logit_penalty: float = 0,
    ) -> Objective:
        return CrossEntropy(targets, rows, self._class_weights(targets, training, class_weight), logit_penalty)

    def describe(self, targets: Targets, noun: str) -> str:
        sizes = zip(self.classes, self._class_sizes(targets, targets.known), strict=True)
        return f"Classes: {', '.join(f'{label} ({size:,})' for label, size in sizes)}."

    def case_weights(self, targets: Targets, training: np.ndarray, class_weight: ClassWeight) -> np.ndarray:
        codes = targets.values[training & targets.known].astype(int)
        return self._class_weights(targets, training, class_weight)[codes]

    def learned_prior(self, targets: Targets, training: np.ndarray, class_weight: ClassWeight) -> np.ndarray | None:
        if class_weight != "auto" or not targets.follows_shares:
            return None
        weights = np.maximum(self._class_sizes(targets, training), 1) * self._class_weights(targets, training, "auto")
        return weights / weights.sum()

    def working_responses(
        self, targets: Targets, rows: np.ndarray, class_weight: ClassWeight
    ) -> tuple[np.ndarray, np.ndarray]:
        weights, responses = super().working_responses(targets, rows, class_weight)
        return weights, responses @ self.score_basis.T

    @property
    def score_basis(self) -> np.ndarray:
        if len(self.classes) == 2:  # One score, the log-odds, does for both.
            return np.array([[-0.5, 0.5]])
        return super().score_basis

    @property
    def effect_basis(self) -> dict[str, np.ndarray]:
        first, *others = self.classes
        directions = np.eye(len(self.classes))[1:]
        return {f"log-odds of {label} vs {first}": row for label, row in zip(others, directions, strict=True)}

    @property
    def columns(self) -> list[Label]:
        return self.classes

    def link(self, outputs: np.ndarray) -> np.ndarray:
        # NumPy is slow along a short last axis.
        return np.ascontiguousarray(softmax(np.asfortranarray(outputs), axis=1))

    def doubt(self, targets: Targets, training: np.ndarray, class_weight: ClassWeight, mean: np.ndarray) -> np.ndarray:
        weights = self._class_sizes(targets, training) * self._class_weights(targets, training, class_weight)
        differences = np.log(weights, where=weights > 0, out=np.full(len(mean), np.nan)) - mean
        return np.nan_to_num(differences - np.nanmean(differences))

    def widened(self, outputs: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Average over a normal error of variance v in the log-odds: `logit / sqrt(1 + pi * v / 8)` (MacKay 1992)."""
        of_log_odds = 2 * variance / (len(self.classes) - 1)
        return outputs / np.sqrt(1 + np.pi * of_log_odds / 8)[:, None]

    def _scores(
        self, targets: Targets, training: np.ndarray, cases: np.ndarray, predictions: np.ndarray, positive: int
    ) -> dict[str, Callable[[], Any]]:
        truth = targets.values[cases].astype(int)
        calls = predictions.argmax(axis=1)
        codes = np.arange(len(self.classes))
        is_held_out = np.isin(codes, truth)
        is_learned = np.isin(codes, targets.values[training])
        is_wanted = is_learned & ((codes == positive) | (len(codes) > 2))
        scored = codes[is_wanted & is_held_out]
        # Among rows of one class there is no false call to count.
        has_contrast = is_held_out.sum() > 1
        contrasted = scored if has_contrast else codes[:0]

        @cache
        def rates() -> CallRates:
            return call_rates(truth, calls, len(codes))

        def by_class(metric: Callable[[np.ndarray, np.ndarray], float]) -> float:
            return _mean([metric(truth == code, predictions[:, code]) for code in contrasted])

        names = np.array(self.classes, dtype=object)
        lacking = {"held-out": names[~is_held_out], "training": names[~is_learned]}
        notes = [f"The {side} rows lack {examples(labels)}." for side, labels in lacking.items() if len(labels)]
        # No model can give a fair probability to a class that it never saw.
        is_judged = is_learned[truth]
        return {
            "auroc": lambda: by_class(area_under_roc),
            "auprc": lambda: by_class(metrics.average_precision_score),
            "f1": lambda: _mean(rates().f1[contrasted]),
            "accuracy": lambda: np.mean(truth == calls),
            "balanced_accuracy": lambda: _mean(rates().sensitivity[is_held_out]) if has_contrast else np.nan,
            "precision": lambda: _mean(rates().precision[contrasted]),
            "recall": lambda: _mean(rates().sensitivity[scored]),
            "sensitivity": lambda: _mean(rates().sensitivity[scored]),
            "specificity": lambda: _mean(rates().specificity[is_wanted & (has_contrast | ~is_held_out)]),
            "log_loss": lambda: balanced_log_loss(truth[is_judged], predictions[is_judged]),
            "brier": lambda: balanced_brier_score(truth[is_judged], predictions[is_judged]),
            "collapsed": lambda: bool(has_contrast and not np.ptp(calls)),
            "note": lambda: " ".join(notes),
        }

    @property
    def quantity(self) -> str:
        return "log-odds"

    @property
    def contrast_classes(self) -> list[Label]:
        return self.classes

    @property
    def control(self) -> int | None:
        named = named_control(self.classes)
        return 0 if named is None and len(self.classes) == 2 else named

    def class_name(self, code: int) -> str:
        label = self.classes[code]
        return label if isinstance(label, str) else f"{self.labels_key} = {label}"

    def explained(self, outputs: Tensor, target: int, scale: OutputScale) -> Tensor:
        outputs = outputs + outputs.new_tensor(scale.shift)
        others = torch.arange(outputs.shape[1], device=outputs.device) != target
        return outputs[:, target] - outputs[:, others].logsumexp(dim=1)

    def trend(self, targets: Targets) -> np.ndarray | None:
        return None

    def labelled_classes(self, targets: Targets, scale: OutputScale) -> np.ndarray:
        return targets.values

    def predicted_classes(self, outputs: np.ndarray, scale: OutputScale) -> np.ndarray:
        return np.where(np.isnan(outputs[:, 0]), np.nan, outputs.argmax(axis=1))

    def _responses(self, targets: Targets, labelled: np.ndarray) -> np.ndarray:
        return targets.values[labelled, None] == np.arange(len(self.classes))

    def _class_sizes(self, targets: Targets, rows: np.ndarray) -> np.ndarray:
        return np.bincount(targets.values[rows & targets.known].astype(int), minlength=len(self.classes))

    def _class_weights(self, targets: Targets, training: np.ndarray, class_weight: ClassWeight) -> np.ndarray:
        check_class_weight(class_weight)
        sizes = self._class_sizes(targets, training)
        if class_weight == "auto" and targets.follows_shares and sizes.sum() < FEW_CELLS:
            weights = 1 / np.sqrt(np.maximum(sizes, 1))
            return weights * max(sizes.sum(), 1) / max(sizes @ weights, 1e-30)
        if class_weight in ("auto", "balanced"):
            return np.where(sizes, sizes.mean() / np.maximum(sizes, 1), 1)
        weights = np.ones(len(self.classes))
        if isinstance(class_weight, Mapping):
            for label, weight in class_weight.items():
                if not 0 < weight < np.inf:
                    raise ValueError(f"class_weight gives {label!r} the weight {weight!r}. Weights must be positive.")
                weights[class_index(label, self.classes, "class_weight")] = weight
        return weights


def _mean(values: Any) -> float:
    return float(np.mean(values)) if len(values) else np.nan
