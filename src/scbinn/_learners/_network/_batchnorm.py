"""Exact statistics for BatchNorm, in place of running averages over weights that have since changed."""

import torch
from torch import Tensor, nn

from scbinn._batching import Batches
from scbinn._predictor import Network

FEW_BATCHES = 4


@torch.no_grad()
def update_batchnorm(network: Network, batches: Batches) -> None:
    """Switch to evaluation, with each BatchNorm holding these cells' statistics under the present weights."""
    network.eval()
    for name in network.names:
        if isinstance(network.encoder(name).blocks[0].norm, nn.BatchNorm1d):
            _update_branch(network, name, batches)


def _update_branch(network: Network, name: str, batches: Batches) -> None:
    """Take a pass per level, since its statistics depend on those below it."""
    blocks = network.encoder(name).blocks
    # The first few batches keep the level that they have reached, and their linear map's output there.
    reached: dict[int, tuple[int, Tensor]] = {}
    for level, block in enumerate(blocks):
        moments = []
        for index, cpu_batch in enumerate(batches.of_branch(name)):
            batch = cpu_batch.to(network.device)
            start, z = reached.get(index) or (0, blocks[0].linear(batch.x))
            for below in range(start, level):
                z = blocks[below + 1].linear(blocks[below].activate(z, batch.graph))
            if index < FEW_BATCHES:
                reached[index] = level, z
            moments.append(_moments(block.propagate(z, batch.graph), batch.own))
        if not moments:
            return
        sizes, means, variances = torch.stack(moments, dim=1).double()
        shares = sizes / sizes.sum(dim=0)
        mean = (shares * means).sum(dim=0)
        block.norm.running_mean.copy_(mean)
        # The law of total variance: that within batches, plus that of their means.
        block.norm.running_var.copy_((shares * (variances + (means - mean) ** 2)).sum(dim=0))


def _moments(values: Tensor, own: Tensor) -> Tensor:
    """Return the number, mean and variance of the own rows, by column. `values` is used up."""
    weights = own / own.sum()
    mean = weights @ values
    variance = weights @ values.sub_(mean).square_()
    return torch.stack([own.sum().expand_as(mean), mean, variance])
