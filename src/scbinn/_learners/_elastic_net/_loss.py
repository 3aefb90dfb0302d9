"""The fits' mean losses, as functions of (rows x penalties x fits x scores)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scbinn._base.jit import empty
from scbinn._base.threads import run
from scbinn._tasks import CrossEntropy, Objective
from scbinn.nn._kernels import logistic_loss

from ._lanes import dot


class Trial(NamedTuple):
    """Each lane's `loss` and `slope` at a point on a line of scores, and the gradient there as `residuals`.

    `spread` is the mean square of the line's direction.
    """

    loss: Tensor
    slope: Tensor
    spread: Tensor
    residuals: Tensor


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

    def lacking_classes(self) -> Tensor:
        """Mark, as (fits x scores), the classes of which a fit has no case."""
        n_scores = len(self.basis)
        if n_scores == 1:
            return torch.zeros(len(self._objectives), 1, dtype=torch.bool)
        is_lacking = [~np.isin(np.arange(n_scores), objective.labels) for objective in self._objectives]
        return torch.from_numpy(np.stack(is_lacking))

    def at(self, scores: Tensor) -> Trial:
        """Evaluate at some scores."""
        return self.along(scores, torch.zeros_like(scores), torch.zeros_like(scores[:1, ..., :1]))

    @torch.enable_grad()
    def along(self, scores: Tensor, change: Tensor, length: Tensor) -> Trial:
        """Evaluate at `scores + length * change`."""
        moved = scores.addcmul(change, length).requires_grad_()
        by_fit = []
        for objective, rows, own in zip(self._objectives, self._rows, moved.unbind(2), strict=True):
            outputs = own.index_select(0, rows) @ self.basis + self._offsets[rows, None]
            by_fit.append(objective.losses(outputs, self._cases[rows]) / objective.weights.sum())
        losses = torch.stack(by_fit, dim=1)
        (residuals,) = torch.autograd.grad(losses.sum(), moved)
        spread = dot(self.shares[:, None, :, None] * change, change)
        return Trial(losses.detach().view_as(length), dot(residuals, change), spread, residuals)


class _LogisticLoss(Loss):
    """Two classes. A case's loss is `softplus(m)` for the log-odds m of the wrong one."""

    def __init__(self, objectives: Sequence[Objective], cases: np.ndarray, offsets: Tensor) -> None:
        super().__init__(objectives, cases, offsets)
        is_first = np.any([objective.labels[cases] == 0 for objective in objectives], axis=0)
        signs = np.where(is_first, -1, 1).astype(np.float32)
        self._terms = 2 * signs, signs * (offsets @ self.basis[0]).numpy()
        self._shares_by_lane = self.shares.numpy()

    def along(self, scores: Tensor, change: Tensor, length: Tensor) -> Trial:
        if self._shares_by_lane.shape[1] != length.numel():
            self._shares_by_lane = np.tile(self.shares.numpy(), scores.shape[1])
        line = *(part.flatten(1).contiguous().numpy() for part in (scores, change)), length.flatten().numpy()
        residuals = empty(*self._shares_by_lane.shape)
        work = 16 * residuals.size
        sums = run(logistic_loss, len(scores), work, line, *self._terms, self._shares_by_lane, residuals)
        loss, slope, spread = torch.from_numpy(np.sum(sums, axis=0)).float().view(3, *length.shape)
        return Trial(loss, slope, spread, torch.from_numpy(residuals).view_as(scores))
