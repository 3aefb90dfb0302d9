"""The fits' mean losses, as functions of (rows x penalties x fits x scores)."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from scbinn._tasks import CrossEntropy, Objective


class Loss:
    """That of each objective. Each row is one of some `cases`, and its scores add to their (rows x outputs) `offsets`.

    Attributes
    ----------
    basis
        (scores x outputs). Of two outputs, each is the other's negative, so one score does for both.
    shares
        (rows x fits): each one's part in a mean.
    """

    def __init__(self, objectives: Sequence[Objective], cases: np.ndarray, offsets: Tensor) -> None:
        n_outputs = offsets.shape[1]
        self.basis = torch.tensor([[1.0, -1.0]]) if n_outputs == 2 else torch.eye(n_outputs)
        weights = np.column_stack([objective.weights[cases] for objective in objectives])
        self.shares = torch.from_numpy(weights / weights.sum(axis=0)).float()
        self._objectives = objectives
        self._cases = torch.from_numpy(cases)
        self._rows = [torch.from_numpy(np.flatnonzero(own)) for own in weights.T]
        self._offsets = offsets

    @staticmethod
    def of(
        objectives: Sequence[Objective], n_outputs: int, rows: np.ndarray | None, offsets: np.ndarray | None
    ) -> "Loss":
        """Choose the quickest kind, for the cases that are marked in `rows`, and any offsets of all cases."""
        cases = np.arange(len(objectives[0].weights)) if rows is None else np.flatnonzero(rows)
        own_offsets = np.zeros((len(cases), n_outputs)) if offsets is None else np.nan_to_num(offsets[cases])
        is_logistic = n_outputs == 2 and all(isinstance(objective, CrossEntropy) for objective in objectives)
        kind = _LogisticLoss if is_logistic else Loss
        return kind(objectives, cases, torch.from_numpy(own_offsets).float())

    def values(self, scores: Tensor) -> Tensor:
        """Return (penalties x fits)."""
        losses = []
        for objective, rows, own in zip(self._objectives, self._rows, scores.unbind(2), strict=True):
            outputs = own.index_select(0, rows) @ self.basis + self._offsets[rows, None]
            losses.append(objective.losses(outputs, self._cases[rows]) / objective.weights.sum())
        return torch.stack(losses, dim=1)

    @torch.enable_grad()
    def gradient(self, scores: Tensor) -> Tensor:
        """Return the gradient of each lane's loss."""
        scores = scores.detach().requires_grad_()
        return torch.autograd.grad(self.values(scores).sum(), scores)[0]


class _LogisticLoss(Loss):
    """Two classes. A case's loss is `softplus(m)` for the log-odds m of the wrong one."""

    def __init__(self, objectives: Sequence[Objective], cases: np.ndarray, offsets: Tensor) -> None:
        super().__init__(objectives, cases, offsets)
        is_first = np.any([objective.labels[cases] == 0 for objective in objectives], axis=0)
        signs = torch.from_numpy(np.where(is_first, -1, 1)).float()[:, None]
        self._terms = signs * (self._offsets @ self.basis.T), 2 * signs, self.shares, 2 * signs * self.shares
        self._by_lane: dict[torch.Size, list[Tensor]] = {}

    def values(self, scores: Tensor) -> Tensor:
        offsets, slopes, shares, _ = self._like(scores)
        log_odds = offsets.addcmul(slopes, scores)
        return torch.nn.functional.softplus(log_odds).mul_(shares).sum(dim=0)[..., 0]

    def gradient(self, scores: Tensor) -> Tensor:
        offsets, slopes, _, weighted_slopes = self._like(scores)
        return offsets.addcmul(slopes, scores).sigmoid_().mul_(weighted_slopes)

    def _like(self, scores: Tensor) -> list[Tensor]:
        """Repeat the terms for each lane, since torch vectorises only over arrays of one shape."""
        if scores.shape not in self._by_lane:
            self._by_lane[scores.shape] = [
                term[:, None, :, None].expand_as(scores).contiguous() for term in self._terms
            ]
        return self._by_lane[scores.shape]
