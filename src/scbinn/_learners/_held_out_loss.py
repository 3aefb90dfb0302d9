"""The task's own loss on held-out cases, and the one test of whether some outputs lower it."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from scbinn._data import MIN_TESTED
from scbinn._tasks import Objective

from ._objectives import optimum


class Evidence(NamedTuple):
    """A one-sided score test over the replicates: its t statistic and p-value."""

    t: float
    pval: float

    @property
    def trust(self) -> float:
        """`t² / (2 + t²)`: the factor that minimises an estimate's squared error, as by chance t² is about 2."""
        return float(1 - 2 / (2 + max(self.t, 0) ** 2))


class HeldOutLoss:
    """An objective on a list of `cases`, each of some replicate, as a function of their (cases x outputs)."""

    def __init__(self, objective: Objective, cases: np.ndarray, replicates: np.ndarray, n_outputs: int) -> None:
        self._objective = objective
        self._cases = torch.from_numpy(cases)
        self._weights = objective.weights[cases]
        distinct, self._replicates = np.unique(replicates, return_inverse=True)
        self.n_cases = len(cases)
        self.n_replicates = len(distinct)
        self.n_outputs = n_outputs

    def __call__(self, outputs: Tensor) -> Tensor:
        """Return the mean loss."""
        return self._objective.loss(outputs, self._cases) / max(self._weights.sum(), 1e-30)

    @cached_property
    def chance(self) -> np.ndarray:
        """The outputs of a model without features, which are the same for all cases."""
        return self.intercepts(np.zeros((self.n_cases, self.n_outputs)))

    def intercepts(self, outputs: np.ndarray) -> np.ndarray:
        """Return the best constant to add to each output."""
        fixed = torch.from_numpy(outputs)
        # The weak prior holds that of a class without cases, and of a risk, which the loss leaves open.
        return optimum(lambda shift: self(fixed + shift) + 0.01 * shift.square().sum() / self.n_cases, self.n_outputs)

    @torch.enable_grad()
    def residuals(self, outputs: np.ndarray) -> np.ndarray:
        """Return the direction in which each output lowers the loss fastest."""
        at = torch.tensor(np.broadcast_to(outputs, (self.n_cases, self.n_outputs)), requires_grad=True)
        return -torch.autograd.grad(self(at), at)[0].numpy()

    def evidence(
        self, direction: np.ndarray, start: np.ndarray | None = None, degrees_of_freedom: int | None = None
    ) -> Evidence:
        """Test whether moving the outputs in a direction lowers the loss, from some `start` or else from chance.

        Replicates that are parts of a few groups have fewer `degrees_of_freedom` than their number suggests.
        """
        residuals = self.residuals(self.chance if start is None else start)
        # A constant is no evidence, as intercepts are fitted on these same cases.
        centred = direction - self._weights @ direction / max(self._weights.sum(), 1e-30)
        gains = np.bincount(self._replicates, (residuals * centred).sum(axis=1))
        n = self.n_replicates
        if n < 2 or not gains.any():
            return Evidence(0.0, 1.0)
        sizes = np.bincount(self._replicates, self._weights)
        deviations = gains - sizes * gains.sum() / sizes.sum()
        t = gains.sum() / np.sqrt(np.sum(deviations**2) * n / (n - 1) + 1e-200)
        if n < MIN_TESTED:
            return Evidence(float(t), 1.0)
        # Where one replicate happens to predict another, that one predicts it too, so every pair counts twice.
        inflation = 2 * (n - 1) / (n - 2)
        pval = stats.t.sf(t / np.sqrt(inflation), degrees_of_freedom or n - 1)
        # However well a handful of cases agree, a coin calls them all right this often.
        return Evidence(float(t), float(max(pval, 0.5**self.n_cases)))
