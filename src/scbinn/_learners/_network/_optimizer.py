"""How gradients become steps."""

import numpy as np
import torch
from torch import Tensor

from scbinn._predictor import Network
from scbinn.nn import MaskedLinear

from ._options import FitOptions

_GENE_RATE = 0.3  # of the learning rate
_MOMENTUM = 0.9


class Optimizer:
    """AdamW. With an `emphasis` for each feature, the genes' weights follow their gradient's own direction instead.

    Adam moves every weight equally far, and so gives a gene that is noise as much as a marker. Plain descent learns
    the strong directions first, as ridge regression does, and the emphasis is that one's prior SD.
    """

    def __init__(self, network: Network, options: FitOptions, emphasis: np.ndarray | None) -> None:
        self._network = network
        self._emphases = {} if emphasis is None else _by_weight(network, emphasis)
        others = [weight for weight in network.parameters() if weight not in self._emphases]
        self._optimizers: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(others, options.lr, weight_decay=options.weight_decay, fused=True)
        ]
        if self._emphases:
            rate = _GENE_RATE * options.lr
            self._optimizers.append(torch.optim.SGD(list(self._emphases), rate, _MOMENTUM, dampening=_MOMENTUM))

    def zero_grad(self) -> None:
        """Forget the gradients."""
        self._network.zero_grad()

    def step(self) -> None:
        """Move the weights."""
        for weight, emphasis in self._emphases.items():
            if weight.grad is not None:
                scaled = weight.grad * emphasis
                weight.grad = emphasis * scaled / scaled.square().mean().sqrt().clamp(min=1e-30)
        for optimizer in self._optimizers:
            optimizer.step()


@torch.no_grad()
def emphasize(network: Network, emphasis: np.ndarray) -> None:
    """Start the genes' weights in proportion to their emphasis."""
    for weight, of_edges in _by_weight(network, emphasis).items():
        weight.mul_(of_edges)


def _by_weight(network: Network, emphasis: np.ndarray) -> dict[Tensor, Tensor]:
    layers = [network.encoder(name).blocks[0].linear for name in network.names]
    return {layer.weight: _by_edge(layer, emphasis) for layer in layers}


def _by_edge(layer: MaskedLinear, emphasis: np.ndarray) -> Tensor:
    of_edges = layer.weight.new_tensor(emphasis)[layer.pattern.columns]
    return of_edges / of_edges.square().mean().sqrt().clamp(min=1e-30)
