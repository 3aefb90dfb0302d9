from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ._network import Network

_UPPER_SHRINKAGE = 0.1


def optimizer_for(network: Network, lr: float, weight_decay: float) -> torch.optim.Optimizer:
    """Return AdamW, with each encoder's `shrinkage` and `pace`."""
    recipes = network.recipes
    firsts = {network.encoder(name).blocks[0].linear.weight: each.shrinkage for name, each in recipes.items()}
    pace, shrinkage = np.mean([(each.pace or 1, each.shrinkage) for each in recipes.values()], axis=0).tolist()
    # Decay would hold attention near uniform for longer than training lasts.
    upper = lr * pace, weight_decay + (0 if network.pooled else _UPPER_SHRINKAGE * shrinkage), False
    groups: dict[tuple[float, float, bool], list[Tensor]] = {}
    for weight in network.parameters():
        settings = (lr, weight_decay + firsts[weight], firsts[weight] > 0) if weight in firsts else upper
        groups.setdefault(settings, []).append(weight)
    listed = [
        dict(zip(["lr", "weight_decay", "graded"], key, strict=True), params=each) for key, each in groups.items()
    ]
    return (_GradedAdamW if shrinkage else torch.optim.AdamW)(listed, fused=True)


class _GradedAdamW(torch.optim.AdamW):
    """AdamW in which the weights of a `graded` group take steps that grow with their gradients.

    Adam moves a gene of no consequence as fast as a marker. Here each weight's second moment gives way to its geometric
    mean with the whole tensor's, which lies halfway to gradient descent, and so to ridge regression.
    """

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        for group in self.param_groups:
            for weight in group["params"] if group["graded"] else []:
                if weight.grad is not None:
                    self._graded_step(weight.data, weight.grad, self.state[weight], group)
                    weight.grad = None
        super().step()
        return loss

    @staticmethod
    def _graded_step(weight: Tensor, grad: Tensor, state: dict[str, Any], group: dict[str, Any]) -> None:
        if not state:
            state.update(n=0, mean=torch.zeros_like(grad), square=torch.zeros_like(grad))
        (first, second), state["n"] = group["betas"], state["n"] + 1
        mean = state["mean"].lerp_(grad, 1 - first) / (1 - first ** state["n"])
        size = (state["square"].lerp_(grad.square(), 1 - second) / (1 - second ** state["n"])).sqrt_()
        size = size.mul_(size.square().mean().sqrt()).sqrt_().add_(1e-12)
        weight.mul_(1 - group["lr"] * group["weight_decay"]).addcdiv_(mean, size, value=-group["lr"])
