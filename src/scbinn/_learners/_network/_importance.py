"""What each feature adds, through a network, to the prediction for replicates that it did not train on."""

import numpy as np
import torch

from scbinn._batching import Batch
from scbinn._predictor import Network

_N_STEPS = 4


@torch.enable_grad()
def feature_gains(network: Network, batch: Batch, residuals: np.ndarray) -> np.ndarray:
    """Share `sum(residuals * outputs)` out among the features, by integrated gradients from the mean cell.

    Scaling a feature is scaling its weights, so its gradient is the sum of those times their own.
    """
    network.eval()
    layers = [network.encoder(name).blocks[0].linear for name in batch.branches]
    trained = [layer.weight.detach().clone() for layer in layers]
    gains = np.zeros(network.architecture.n_features)
    for share in (np.arange(_N_STEPS) + 0.5) / _N_STEPS:
        for layer, weights in zip(layers, trained, strict=True):
            layer.weight.data = share * weights
        outputs = network(batch)
        gain = (outputs * outputs.new_tensor(residuals[batch.cases.numpy()])).sum()
        gradients = torch.autograd.grad(gain, [layer.weight for layer in layers])
        for layer, weights, gradient in zip(layers, trained, gradients, strict=True):
            gains += np.bincount(layer.pattern.columns, gradient * weights, len(gains)) / _N_STEPS
    for layer, weights in zip(layers, trained, strict=True):
        layer.weight.data = weights
    return gains
