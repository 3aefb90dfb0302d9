from collections.abc import Mapping
from typing import cast

import numpy as np
import torch
from scipy import sparse
from torch import Tensor, nn

from scbinn.nn import CellGraph, Ensemble, PathwayEncoder

from ._batch import Batch, Batches, sparse_tensor
from ._design import Branch, Design

FEW_BATCHES = 4
_BLOCK_FIELDS = ["conv", "n_heads", "keep_own", "norm", "activation", "dropout", "init"]


class Network(Ensemble):
    """A design's ensemble, which takes batches. Its outputs are stretched by `spread` and moved by `centre`."""

    centre: Tensor
    spread: Tensor

    def __init__(self, design: Design, n_outputs: int) -> None:
        encoders = {name: branch.encoder for name, branch in design.branches.items()}
        super().__init__(
            {name: _pathway_encoder(branch) for name, branch in design.branches.items()},
            n_outputs,
            pool={name: encoder.pool for name, encoder in encoders.items()} if design.pooled else None,
            n_embedding={name: encoder.n_embedding for name, encoder in encoders.items()},
            n_hidden=design.n_hidden,
            dropout=design.fusion_dropout,
            head=next(iter(encoders.values())).head,
        )
        self.n_outputs, self.recipes = n_outputs, encoders
        self.register_buffer("centre", torch.zeros((), dtype=torch.float64))
        self.register_buffer("spread", torch.ones((), dtype=torch.float64))

    @property
    def device(self) -> torch.device:
        """Where the weights are."""
        return self.centre.device

    def forward(self, batch: Batch) -> Tensor:  # type: ignore[override]
        """Return (cases x outputs), before `spread` and `centre`."""
        encoded = {}
        for name, part in batch.parts.items():
            encoder = self.encoder(name)
            if len(part.rows) == 1 and encoder.training:  # BatchNorm cannot train on one cell.
                encoded[name] = encoder.eval()(part.x, part.graph)
                encoder.train()
            else:
                encoded[name] = encoder(part.x, part.graph)
        return self.read_out(encoded, batch)

    def read_out(self, encoded: Mapping[str, Tensor], batch: Batch) -> Tensor:
        """Go on from each branch's top level."""
        index = {name: part.slots for name, part in batch.parts.items()}
        for name, slots in index.items() if self.training and self.pooled else []:
            index[name] = _thinned(cast("Tensor", slots), self.recipes[name].cell_dropout)
        return self.fuse(encoded, index, len(batch.cases))

    @torch.no_grad()
    def predict(self, batches: Batches, n_cases: int) -> Tensor:
        """Return the logits, values or risks of all cases, with NaN for those that the batches lack."""
        out = torch.full((n_cases, self.n_outputs), torch.nan, dtype=torch.float64)
        self.eval()
        for batch in batches:
            out[batch.cases] = (self(batch.to(self.device)).double() * self.spread + self.centre).cpu()
        return out

    @torch.no_grad()
    def fill_activities(self, batches: Batches, name: str, level: int, out: Tensor) -> None:
        """Write one level's activations into the rows of `out` that a branch reads."""
        self.eval()
        for part in batches.parts(name):
            here = part.to(self.device)
            out[part.rows[part.own]] = self.encoder(name).levels(here.x, here.graph)[level - 1].cpu()[part.own]

    @torch.no_grad()
    def pooling_weights(self, batches: Batches, name: str, n_cells: int) -> Tensor:
        """Return each cell's attention in its sample, with NaN for those that a branch does not read."""
        out = torch.full((n_cells,), torch.nan)
        self.eval()
        for part in batches.parts(name):
            here = part.to(self.device)
            encoded = self.encoder(name)(here.x, here.graph)[here.own]
            out[part.rows[part.own]] = self.attention(name, encoded, here.slots[here.own]).cpu()  # type: ignore[index]
        return out

    @torch.no_grad()
    def graph_attention(self, batches: Batches, name: str, n_cells: int) -> list[sparse.csr_matrix]:
        """Return a GAT's weights at each level, averaged over its heads. Row i has those of i's senders and itself."""
        self.eval()
        levels = [sparse.csr_matrix((n_cells, n_cells), dtype=np.float32) for _ in self.encoder(name).blocks]
        for part in (each.to(self.device) for each in batches.parts(name)):
            h, pattern = part.x, cast("CellGraph", part.graph).pattern
            kept = part.own[pattern.rows]
            edges = tuple(part.rows[side[kept]].cpu().numpy() for side in (pattern.rows, pattern.columns))
            for level, block in enumerate(self.encoder(name).blocks):
                weights = block.propagation.weights(z := block.linear(h), part.graph).mean(dim=1)
                levels[level] += sparse.csr_matrix((weights[kept].cpu().numpy(), edges), (n_cells, n_cells))
                h = block.activate(z, part.graph)
        return levels

    @torch.no_grad()
    def calibrate(self, batches: Batches) -> None:
        """Switch to evaluation, with each BatchNorm holding these cells' statistics under the present weights."""
        self.eval()
        for name in self.names:
            if isinstance(self.encoder(name).blocks[0].norm, nn.BatchNorm1d):
                self._calibrate(name, batches)

    def _calibrate(self, name: str, batches: Batches) -> None:
        """Take a pass per level, since its statistics depend on those below it."""
        blocks = self.encoder(name).blocks
        reached: dict[int, tuple[int, Tensor]] = {}
        for level, block in enumerate(blocks):
            moments = []
            for index, part in enumerate(each.to(self.device) for each in batches.parts(name)):
                done, z = reached.get(index) or (0, blocks[0].linear(part.x))
                for below in range(done, level):
                    z = blocks[below + 1].linear(blocks[below].activate(z, part.graph))
                if index < FEW_BATCHES:
                    reached[index] = level, z
                moments.append(_moments(block.propagate(z, part.graph), part.own))
            if not moments:
                return
            sizes, means, variances = torch.stack(moments, dim=1).double()
            weights = sizes / sizes.sum(dim=0)
            mean = (weights * means).sum(dim=0)
            block.norm.running_mean.copy_(mean)
            block.norm.running_var.copy_((weights * (variances + (means - mean) ** 2)).sum(dim=0))


def _pathway_encoder(branch: Branch) -> PathwayEncoder:
    options = {name: getattr(branch.encoder, name) for name in _BLOCK_FIELDS}
    options["gene_dropout"] = branch.encoder.gene_dropout or 0
    return PathwayEncoder([sparse_tensor(mask) for mask in branch.hierarchy.masks], **options)


def _thinned(slots: Tensor, share: float) -> Tensor:
    """Take a share of the cells out of their samples, unless none would be left, which would pass for absence."""
    kept = torch.rand(len(slots), device=slots.device) >= share
    return slots.where(kept | ((slots + 1).bincount(kept)[slots + 1] == 0), -1)


def _moments(values: Tensor, own: Tensor) -> Tensor:
    """Return the number, mean and variance of the own rows, by column. `values` is used up."""
    weights = own / own.sum()
    mean = weights @ values
    return torch.stack([own.sum().expand_as(mean), mean, weights @ values.sub_(mean).square_()])
