"""One branch's way along the path, in one batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from scbinn._batching import BranchBatch
from scbinn._predictor import AllLevels
from scbinn.nn import PathwayEncoder, SparseTiles, _ops
from scbinn.nn._pattern import Pattern

from ._references import Start


class Stages(NamedTuple):
    """Something for each level of a branch: at its activations, and at its linear map's output.

    Where the head reads all levels, `shortcuts` are the lower ones' activations as it takes them.
    """

    activations: Sequence[Tensor]
    linear: Sequence[Tensor]
    shortcuts: Sequence[Tensor]


class Point(NamedTuple):
    """A branch at one point of the path, with the gradients of all the batch's cases, and of the explained ones."""

    activations: list[Tensor]
    of_all: Stages
    of_explained: Stages


class Track:
    """The sums of a branch over one or more paths.

    What a unit adds by a shortcut is booked as passing through its parents, in equal shares. So each level adds up.

    Attributes
    ----------
    edges
        What each edge of each mask, and then each top-level unit, adds to the explained cases.
    units
        For each level, (cells x units): what each adds to all cases.
    slope
        The present path's mean gradient of all cases at the first linear map's output.
    """

    def __init__(self, encoder: PathwayEncoder, batch: BranchBatch) -> None:
        self.encoder = encoder
        self.batch = batch
        self._linears = [block.linear for block in encoder.blocks]
        self.units = [batch.x.offset.new_zeros(len(batch.cells), linear.out_features) for linear in self._linears]
        self.edges = [torch.zeros_like(linear.weight) for linear in self._linears]
        self.edges.append(torch.zeros_like(self.units[-1][0]))
        self._features = torch.zeros_like(self.units[0][:, 0])
        self._n_shortcuts = len(self._linears) - 1 if isinstance(encoder, AllLevels) else 0
        self._differences = [torch.empty_like(level) for level in self.units]

    def begin(self, start: Start) -> None:
        """Set out on a path. The first map is linear, so the path is a straight line at its output too."""
        first = self._linears[0]
        self._start = start
        self._origin = start.spread(first(start.rows))
        self.direction = first(self.batch.x).sub_(self._origin)
        self.slope = torch.zeros_like(self.direction)
        self._explained_slope = torch.zeros_like(self.direction)
        self._by_shortcut = [torch.zeros_like(level) for level in self.units[: self._n_shortcuts]]
        self._explained_by_shortcut = [torch.zeros_like(level[:1]) for level in self._by_shortcut]

    def forward(self, share: float) -> Stages:
        """Run the branch at a share of the way."""
        activations: list[Tensor] = []
        linear: list[Tensor] = []
        for block in self.encoder.blocks:
            z = block.linear(activations[-1]) if activations else self._origin.add(self.direction, alpha=share)
            linear.append(z.requires_grad_())
            activations.append(block.activate(z, self.batch.graph))
        return Stages(activations, linear, [level.view_as(level) for level in activations[: self._n_shortcuts]])

    def add(self, before: Point, here: Point, after: Point, weight: float) -> None:
        """Add one point of the trapezoid rule, given those on either side of it."""
        self.slope.add_(here.of_all.linear[0], alpha=weight)
        self._explained_slope.add_(here.of_explained.linear[0], alpha=weight)
        for level, difference in enumerate(self._differences):
            torch.sub(after.activations[level], before.activations[level], out=difference)
            self.units[level].addcmul_(here.of_all.activations[level], difference, value=0.5)
            if level < self._n_shortcuts:
                self._by_shortcut[level].addcmul_(here.of_all.shortcuts[level], difference, value=0.5)
                self._explained_by_shortcut[level] += (here.of_explained.shortcuts[level] * difference).sum(dim=0) / 2
            if level + 1 < len(self._linears):
                above = self._linears[level + 1]
                sums = _ops.edge_sums(difference, above.pattern, here.of_explained.linear[level + 1])
                self.edges[level + 1] += sums * above.edge_weights() / 2
            else:
                self.edges[level + 1] += (here.of_explained.activations[level] * difference).sum(dim=0) / 2

    def finish(self) -> None:
        """Credit the features with the path that has been walked."""
        first = self._linears[0]
        at_end = _ops.edge_sums(self.batch.x, first.pattern, self._explained_slope)
        at_start = _ops.edge_sums(self._start.rows, first.pattern, self._start.gather(self._explained_slope))
        self.edges[0] += (at_end - at_start) * first.edge_weights()
        self._features += self.first_level(self.slope).sum(dim=1)
        self._book_shortcuts()

    def first_level(self, slope: Tensor) -> Tensor:
        """Return (cells x level-1 units): what the features add through each along the path, under some `slope`."""
        return self.direction * slope

    def totals(self) -> Tensor:
        """Return (levels x cells), from the features up: what all of a level's nodes in a cell add to all cases."""
        return torch.stack([self._features, *(level.sum(dim=1) for level in self.units)]).cpu()

    def over_heads(self, values: Tensor) -> Tensor:
        """Sum the heads' copies of each unit or edge."""
        return values.unflatten(-1, (self.encoder.n_heads, -1)).sum(dim=-2).cpu()

    def _book_shortcuts(self) -> None:
        by_cell = flows = self.direction.new_zeros(())
        for level in range(self._n_shortcuts):
            pattern = self._linears[level + 1].pattern
            shares = 1 / pattern.columns.bincount()[pattern.columns]
            flows = flows + self._explained_by_shortcut[level]
            self.edges[level + 1] += flows[0, pattern.columns] * shares
            flows = _ops.linear(flows, pattern, shares)
            by_cell = _ops.linear(by_cell + self._by_shortcut[level], pattern, shares)
            self.units[level + 1] += by_cell
        self.edges[-1] += flows.flatten()


class FeatureScores:
    """Turns a track's `slope` into what some features add in each cell: their change times their mean gradient."""

    def __init__(self, encoder: PathwayEncoder, features: Tensor) -> None:
        first = encoder.blocks[0].linear
        place_of = torch.full((first.in_features,), -1, device=features.device)
        place_of[features] = torch.arange(len(features), device=features.device)
        sources = place_of[first.pattern.columns]
        edges = (sources >= 0).nonzero()[:, 0]
        edges = edges[torch.argsort(sources[edges], stable=True)]
        self._selection = Pattern(place_of[features], features, (len(features), first.in_features))
        self._transpose = Pattern(sources[edges], first.pattern.rows[edges], (len(features), first.out_features))
        self._weights = first.edge_weights()[edges]

    def __call__(self, x: SparseTiles, start: Start, slope: Tensor) -> Tensor:
        """Return (cells x features)."""
        return start.changes(x, self._selection).mul_(_ops.linear(slope, self._transpose, self._weights)).cpu()
