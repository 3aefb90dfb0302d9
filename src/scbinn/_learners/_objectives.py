"""Tools for fitting a few numbers under a task's own loss."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from scbinn._tasks import Objective


class ResidualObjective(Objective):
    """An objective on what is added to fixed (cases x outputs) of `offsets`, as in boosting."""

    def __init__(self, objective: Objective, offsets: np.ndarray) -> None:
        self._objective = objective
        self._offsets = np.nan_to_num(offsets)
        self.labels = objective.labels
        self.weights = objective.weights

    def loss(self, outputs: Tensor, cases: Tensor) -> Tensor:
        return self._objective.loss(outputs + outputs.new_tensor(self._offsets[cases.cpu().numpy()]), cases)

    def metric(self, outputs: np.ndarray, cases: np.ndarray) -> dict[str, float]:
        return self._objective.metric(outputs + self._offsets[cases], cases)


def with_offsets(objective: Objective, offsets: np.ndarray | None) -> Objective:
    """Add any offsets to the outputs that an objective is given."""
    return objective if offsets is None else ResidualObjective(objective, offsets)


@torch.enable_grad()
def optimum(cost: Callable[[Tensor], Tensor], size: int, bounds: list[tuple[float, float]] | None = None) -> np.ndarray:
    """Minimise a smooth function of a few numbers, from zero."""

    def with_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = torch.tensor(values, requires_grad=True)
        value = cost(parameters)
        return value.item(), torch.autograd.grad(value, parameters)[0].numpy()

    return minimize(
        with_gradient, np.zeros(size), jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 100}
    ).x
