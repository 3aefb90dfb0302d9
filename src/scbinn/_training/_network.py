from collections.abc import Sequence
from dataclasses import asdict

import torch
from scipy import sparse
from torch import Tensor, nn

from scbinn._encoder import Encoder
from scbinn.nn import PathwayEncoder

from ._batch import Batch, sparse_tensor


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
        return self.head(self.encoder(batch.x, batch.graph, offset=batch.offset))

    @torch.no_grad()
    def calibrate(self, batch: Batch) -> None:
        """Switch to evaluation, with each BatchNorm holding these cells' statistics under the present weights."""
        self.eval()
        if any(isinstance(module, nn.BatchNorm1d) for module in self.modules()):
            batch = batch.to(self.device)
            self.encoder.levels(batch.x, batch.graph, offset=batch.offset, calibrate=True)
