"""What each task minimises, over the labelled cases of one set."""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor

from ._cohort import Outcome
from ._survival import RiskSets, concordance


class Objective(ABC):
    """A loss that is a sum over cases. `weights` has each case's part in it, and 0 outside the set."""

    labels: np.ndarray
    weights: np.ndarray

    @abstractmethod
    def loss(self, outputs: Tensor, cases: Tensor) -> Tensor:
        """Return some cases' part of the loss."""

    @abstractmethod
    def metric(self, outputs: np.ndarray, cases: np.ndarray) -> dict[str, float]:
        """Score the outputs of the labelled `cases` in a way that people can read."""


class CrossEntropy(Objective):
    """Cross-entropy with a weight by class.

    A `penalty` on the logits' variance steers the gradient, but is not reported.
    """

    def __init__(self, outcome: Outcome, among: np.ndarray, class_weights: np.ndarray, penalty: float = 0) -> None:
        self.penalty = penalty
        self.labels = np.where(among & outcome.known, outcome.values, -1).astype(np.int64)
        self.weights = np.append(class_weights, 0)[self.labels]
        self.class_weights = torch.tensor(class_weights, dtype=torch.float32)

    def loss(self, outputs: Tensor, cases: Tensor) -> Tensor:
        # Class-major, so that the softmax vectorises along the cells and not along a few classes.
        logits, codes = outputs.T[None].contiguous(), torch.from_numpy(self.labels)[cases.cpu()].to(cases)[None]
        weights = self.class_weights.to(outputs)
        loss = torch.nn.functional.cross_entropy(logits, codes, weights, ignore_index=-1, reduction="sum")
        if self.penalty:
            spread = (logits[0] - logits[0].mean(dim=0)).square().mean(dim=0) @ outputs.new_tensor(
                self.weights[cases.cpu().numpy()]
            )
            return loss + self.penalty * (spread - spread.detach())
        return loss

    def metric(self, outputs: np.ndarray, cases: np.ndarray) -> dict[str, float]:
        codes = self.labels[cases]
        sizes, hits = np.bincount(codes), np.bincount(codes, outputs.argmax(axis=1) == codes)
        return {"balanced_accuracy": float(np.mean(hits[sizes > 0] / sizes[sizes > 0]))}


class SquaredError(Objective):
    """The squared error on values that are standardised by `centre` and `spread`."""

    def __init__(self, outcome: Outcome, among: np.ndarray, centre: float, spread: float) -> None:
        self.weights = (among & outcome.known).astype(float)
        self.labels = np.where(self.weights, (outcome.values - centre) / spread, 0)

    def loss(self, outputs: Tensor, cases: Tensor) -> Tensor:
        values, weights = (outputs.new_tensor(each[cases.cpu().numpy()]) for each in (self.labels, self.weights))
        return (outputs[:, 0] - values).square() @ weights

    def metric(self, outputs: np.ndarray, cases: np.ndarray) -> dict[str, float]:
        values = self.labels[cases]
        return {"r2": float(1 - np.mean((outputs[:, 0] - values) ** 2) / values.var()) if np.ptp(values) else np.nan}


class PartialLikelihood(Objective):
    """Cox's loss per event. A batch is ranked among all cases of the set, the others at the risk that they last had."""

    def __init__(self, outcome: Outcome, among: np.ndarray) -> None:
        assert outcome.times is not None
        members = among & outcome.known
        self.times, self.labels = outcome.times, outcome.values
        self.weights = members * (self.labels[members].mean() if members.any() else 0.0)
        self.members = torch.from_numpy(np.flatnonzero(members))
        self.sets = RiskSets(self.times[members], self.labels[members])
        self.risks = torch.zeros(len(members), dtype=torch.float64)

    def loss(self, outputs: Tensor, cases: Tensor) -> Tensor:
        risks = self.risks.index_put((cases.cpu(),), outputs[:, 0].cpu().double())
        self.risks = risks.detach()
        whole = self.sets.loss(risks[self.members])
        # The gradient is that of the whole loss, and the value these cases' share of it.
        others = 1 - self.weights[cases.cpu().numpy()].sum() / self.weights.sum()
        return (whole - others * whole.detach()).to(outputs)

    def metric(self, outputs: np.ndarray, cases: np.ndarray) -> dict[str, float]:
        return {"c_index": concordance(self.times[cases], self.labels[cases], outputs[:, 0])}


def objective(
    outcome: Outcome, among: np.ndarray, training: np.ndarray, class_weights: np.ndarray, penalty: float = 0
) -> Objective:
    """Return the task's loss on the cases `among`. Values are standardised as those of `training` are."""
    if outcome.task == "classification":
        return CrossEntropy(outcome, among, class_weights, penalty)
    if outcome.task == "regression":
        return SquaredError(outcome, among, *outcome.centre_and_spread(training))
    return PartialLikelihood(outcome, among)
