from collections.abc import Sequence
from dataclasses import asdict

import torch
from scipy import sparse
from torch import Tensor, nn

from scbinn._encoder import Encoder
from scbinn.nn import PathwayEncoder

from ._batch import Batch, Batches, sparse_tensor

FEW_BATCHES = 4


class Network(nn.Module):
    """A pathway encoder, and a dense layer from its top level to the classes' logits."""

    def __init__(self, masks: Sequence[sparse.csr_array], encoder: Encoder, n_classes: int) -> None:
        super().__init__()
        options = {name: value for name, value in asdict(encoder).items() if name != "mask_key"}
        self.encoder = PathwayEncoder([sparse_tensor(mask) for mask in masks], **options)
        self.head = nn.Linear(self.encoder.out_features, n_classes)

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.head.weight.device

    def forward(self, batch: Batch) -> Tensor:
        """Return (cells x classes) logits."""
        return self.head(self.encoder(batch.x, batch.graph))

    @torch.no_grad()
    def predict(self, batches: Batches, level: int | None = None) -> Tensor:
        """Return the logits, or one level's activations, of batches that cover all the data's rows."""
        width = self.head.out_features if level is None else self.encoder.blocks[level - 1].linear.out_features
        out = torch.empty(sum(region.own.sum() for region in batches.regions), width)
        self.eval()
        for batch in batches:
            here = batch.to(self.device)
            values = self(here) if level is None else self.encoder.levels(here.x, here.graph)[level - 1]
            out[batch.rows[batch.own]] = values.cpu()[batch.own]
        return out

    @torch.no_grad()
    def calibrate(self, batches: Batches) -> None:
        """Switch to evaluation, with each BatchNorm holding these cells' statistics under the present weights.

        A level's statistics depend on those below it, so each level takes its own pass.
        """
        self.eval()
        blocks = self.encoder.blocks
        reached: dict[int, tuple[int, Tensor]] = {}
        for level, block in enumerate(blocks):
            if not isinstance(block.norm, nn.BatchNorm1d):
                return
            moments = []
            for index, batch in enumerate(each.to(self.device) for each in batches):
                done, z = reached.get(index) or (0, blocks[0].linear(batch.x))
                for below in range(done, level):
                    z = blocks[below + 1].linear(blocks[below].activate(z, batch.graph))
                if index < FEW_BATCHES:
                    reached[index] = level, z
                moments.append(_moments(block.propagate(z, batch.graph), batch.own))
            sizes, means, variances = torch.stack(moments, dim=1).double()
            weights = sizes / sizes.sum(dim=0)
            mean = (weights * means).sum(dim=0)
            block.norm.get_buffer("running_mean").copy_(mean)
            block.norm.get_buffer("running_var").copy_((weights * (variances + (means - mean) ** 2)).sum(dim=0))


def _moments(values: Tensor, own: Tensor) -> Tensor:
    """Return the number, mean and variance of the own rows, by column. `values` is used up."""
    weights = own / own.sum()
    mean = weights @ values
    return torch.stack([own.sum().expand_as(mean), mean, weights @ values.sub_(mean).square_()])
