"""The half of the integral that lies beyond the means over the graph. They reach too far for any batch.

Those means are linear, so each case's mean gradient at them can be sent back to its senders as fixed weights. Each cell
then explains its own weighted scores and states. For a linear model, that is the same as integrating in one piece.
"""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor

from scbinn._batching import Neighborhoods
from scbinn._predictor import NETWORK, Predictor


class MeanSlopes:
    """Follows a straight line between the mixed parts of all cases at the start and at the end.

    Attributes
    ----------
    change
        In what is explained of each case.
    of_receivers
        By part, each case's mean gradient at what is mixed for it.
    """

    @torch.enable_grad()
    def __init__(
        self,
        predictor: Predictor,
        neighborhoods: Mapping[str, Neighborhoods],
        ends: tuple[dict[str, Tensor], dict[str, Tensor]],
        explain: Callable[[dict[str, Tensor]], Tensor],
        n_steps: int,
    ) -> None:
        self._predictor = predictor
        self._neighborhoods = neighborhoods
        first, last = (predictor.mixed(parts, neighborhoods) for parts in ends)
        self.change = (explain(last) - explain(first)).cpu()
        self.of_receivers = {name: torch.zeros_like(part) for name, part in first.items()}
        for step in range(n_steps):
            mixed = {name: first[name].lerp(last[name], (step + 0.5) / n_steps).requires_grad_() for name in first}
            for name, slope in zip(mixed, torch.autograd.grad(explain(mixed).sum(), list(mixed.values())), strict=True):
                self.of_receivers[name] += slope / n_steps

    def of_senders(self, cases: Tensor) -> dict[str, Tensor]:
        """Return, by part, the weight of each of its values in the sum of the marked cases."""
        weights = {}
        for name, slopes in self.of_receivers.items():
            slopes = slopes * cases[:, None].to(slopes)
            if name not in self._neighborhoods:
                weights[name] = slopes if name == NETWORK else slopes[:, None]
                continue
            by_scale = self._neighborhoods[name].spread(slopes)
            weights[name] = torch.einsum("csm,skm->ck", by_scale, self._head_slopes) if name == NETWORK else by_scale
        return weights

    def by_scale(self, name: str) -> Tensor:
        """Return (cases x scales x outputs or states): the mean gradient at each mean of a part that has scales."""
        slopes = self.of_receivers[name]
        if name == NETWORK:
            return torch.einsum("cm,skm->csk", slopes, self._head_slopes)
        return slopes[:, None].expand(-1, 1 + len(self._neighborhoods[name].hops), -1)

    @property
    def _head_slopes(self) -> Tensor:
        assert self._predictor.network is not None
        assert self._predictor.network.scales is not None
        return self._predictor.network.scales.slopes
