"""An architecture as a torch module that takes batches."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from scbinn._batching import Batch, Neighborhoods, sparse_tensor
from scbinn.nn import CellGraph, Ensemble, PathwayEncoder, SparseTiles

from ._architecture import Architecture, Branch
from ._scale_head import N_STATES, ScaleHead

_GENE_DROPOUT = 0.3  # A mean over many cells would make any gene's drift between sections look reliable.


class Network(Ensemble):
    """The ensemble of an architecture's branches.

    With `state_hops`, that reads all levels and gives each cell's states. The `scales` then give the outputs.
    """

    def __init__(self, architecture: Architecture, n_outputs: int) -> None:
        encoders = {name: branch.encoder for name, branch in architecture.branches.items()}
        first = next(iter(encoders.values()))
        hops = architecture.state_hops
        super().__init__(
            {name: _pathway_encoder(branch, has_states=bool(hops)) for name, branch in architecture.branches.items()},
            N_STATES if hops else n_outputs,
            pool={name: encoder.pool for name, encoder in encoders.items()} if architecture.pooled else None,
            n_embedding={
                name: encoder.n_embedding or (N_STATES if hops else None) for name, encoder in encoders.items()
            },
            n_hidden=architecture.options.n_hidden,
            dropout=architecture.options.fusion_dropout,
            head="linear" if hops else first.head,
        )
        self.scales = ScaleHead(hops, n_outputs, first.dropout) if hops else None
        self.architecture = architecture
        self.n_outputs = n_outputs

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return next(self.parameters()).device

    def forward(self, batch: Batch) -> Tensor:  # type: ignore[override]
        """Return (cases x outputs), from this batch alone."""
        return self.finish(self.mixed(self.by_case(batch), batch.neighborhoods))

    def mixed(self, by_case: Tensor, neighborhoods: Neighborhoods | None) -> Tensor:
        """Take any states over the graph, which is linear in them."""
        if self.scales is None:
            return by_case
        assert neighborhoods is not None
        if self.training:
            self.scales.follow(by_case)
        return self.scales.mixed(neighborhoods.means(by_case))

    def finish(self, mixed: Tensor) -> Tensor:
        """Return (cases x outputs)."""
        return mixed if self.scales is None else self.scales.finish(mixed)

    def by_case(self, batch: Batch) -> Tensor:
        """Return the cases' states, or else their outputs."""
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
        """Finish `by_case`, from what each branch's encoder returned."""
        slots = {}
        for name, branch in batch.branches.items():
            slots[name] = branch.slots
            if self.training and self.pooled and branch.slots is not None:
                slots[name] = _drop_cells(branch.slots, self.architecture.branches[name].encoder.cell_dropout)
        fused = self.fuse(encoded, slots, len(batch.cases))
        return fused if self.scales is None else fused.relu()


class AllLevels(PathwayEncoder):
    """An encoder that returns every level's activations, side by side."""

    def __init__(self, masks: Sequence[Tensor], **options: Any) -> None:
        super().__init__(masks, **options)
        self.out_features = sum(mask.shape[0] for mask in masks)

    def forward(self, x: Tensor | SparseTiles, graph: CellGraph | Tensor | None = None) -> Tensor:
        """Return (cells x units of all levels)."""
        return torch.cat(self.levels(x, graph), dim=1)


def _pathway_encoder(branch: Branch, *, has_states: bool) -> PathwayEncoder:
    encoder = branch.encoder
    assert encoder.conv != "auto"
    blocks = (AllLevels if has_states else PathwayEncoder)(
        [sparse_tensor(mask) for mask in branch.hierarchy.masks],
        conv=encoder.conv,
        n_heads=encoder.n_heads,
        keep_own=encoder.keep_own,
        norm=encoder.norm,
        activation=encoder.activation,
        dropout=encoder.dropout,
        gene_dropout=_GENE_DROPOUT * has_states if encoder.gene_dropout is None else encoder.gene_dropout,
        init=encoder.init,
    )
    if callable(encoder.conv):  # Each copy of the user's layer starts anew, from the model's seed.
        blocks.reset_parameters()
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
