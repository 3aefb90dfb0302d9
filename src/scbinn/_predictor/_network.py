"""An architecture as a torch module that takes batches."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scbinn._batching import Batch, Batches, sparse_tensor
from scbinn.nn import Ensemble, PathwayEncoder

from ._architecture import Architecture, Branch


class Network(Ensemble):
    """The ensemble of an architecture's branches."""

    def __init__(self, architecture: Architecture, n_outputs: int) -> None:
        encoders = {name: branch.encoder for name, branch in architecture.branches.items()}
        super().__init__(
            {name: _pathway_encoder(branch) for name, branch in architecture.branches.items()},
            n_outputs,
            pool={name: encoder.pool for name, encoder in encoders.items()} if architecture.pooled else None,
            n_embedding={name: encoder.n_embedding for name, encoder in encoders.items()},
            n_hidden=architecture.options.n_hidden,
            dropout=architecture.options.fusion_dropout,
            head=next(iter(encoders.values())).head,
        )
        self.architecture = architecture
        self.n_outputs = n_outputs

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def forward(self, batch: Batch) -> Tensor:  # type: ignore[override]
        """Return (cases x outputs)."""
        encoded = {}
        for name, branch in batch.branches.items():
            encoder = self.encoder(name)
            if len(branch.cells) == 1 and encoder.training:  # BatchNorm cannot train on one cell.
                encoded[name] = encoder.eval()(branch.x, branch.graph)
                encoder.train()
            else:
                encoded[name] = encoder(branch.x, branch.graph)
        return self.read_out(encoded, batch)

    def read_out(self, encoded: Mapping[str, Tensor], batch: Batch) -> Tensor:
        """Finish from each branch's top level."""
        slots = {}
        for name, branch in batch.branches.items():
            slots[name] = branch.slots
            if self.training and self.pooled and branch.slots is not None:
                slots[name] = _drop_cells(branch.slots, self.architecture.branches[name].encoder.cell_dropout)
        return self.fuse(encoded, slots, len(batch.cases))


def _pathway_encoder(branch: Branch) -> PathwayEncoder:
    encoder = branch.encoder
    assert encoder.conv != "auto"
    blocks = PathwayEncoder(
        [sparse_tensor(mask) for mask in branch.hierarchy.masks],
        conv=encoder.conv,
        n_heads=encoder.n_heads,
        keep_own=encoder.keep_own,
        norm=encoder.norm,
        activation=encoder.activation,
        dropout=encoder.dropout,
        gene_dropout=encoder.gene_dropout,
        init=encoder.init,
    )
    if branch.hierarchy.repressed is not None:  # A unit then starts as its term's activity.
        weight = blocks.blocks[0].linear.weight
        with torch.no_grad():
            weight.mul_(weight.new_tensor(np.tile(branch.hierarchy.signs(), encoder.n_heads)))
    return blocks


def _drop_cells(slots: Tensor, share: float) -> Tensor:
    """Take a share of the cells out of their samples, unless none would be left, which would pass for absence."""
    kept = torch.rand(len(slots), device=slots.device) >= share
    n_kept_in_sample = (slots + 1).bincount(kept)[slots + 1]
    return slots.where(kept | (n_kept_in_sample == 0), -1)


@torch.no_grad()
def outputs_of(module: Any, batches: Batches, n_cases: int) -> np.ndarray:
    """Run a network or a predictor, and return (cases x outputs) with NaN for the cases that the batches lack."""
    outputs = torch.full((n_cases, module.n_outputs), torch.nan, dtype=torch.float64)
    module.eval()
    for batch in batches:
        outputs[batch.cases] = module(batch.to(module.device)).double().cpu()
    return outputs.numpy()
