"""One branch's way along the path, in one batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from scbinn._training import Part
from scbinn.nn import PathwayEncoder, SparseTiles, _ops
from scbinn.nn._pattern import Pattern

from ._references import Start


class Point(NamedTuple):
    """A branch at one point of the path.

    The gradients are at each level's activations, then at each linear map's output. They are those of all the batch's
    cases, and of the selected ones.
    """

    activations: list[Tensor]
    of_all: Sequence[Tensor]
    of_selected: Sequence[Tensor]


class Track:
    """The sums of a branch over one or more paths.

    Attributes
    ----------
    edges
        What each edge of each mask, and then each top-level unit, adds to the selected cases.
    cells
        For each level, (cells x units): what each adds to all cases.
    slope
        The present path's mean gradient of all cases at the first linear map's output.
    """

    def __init__(self, encoder: PathwayEncoder, part: Part) -> None:
        self.encoder, self.part, self.linears = encoder, part, [block.linear for block in encoder.blocks]
        self.cells = [part.x.offset.new_zeros(len(part.rows), linear.out_features) for linear in self.linears]
        self.differences = [torch.empty_like(level) for level in self.cells]
        self.features = torch.zeros_like(self.cells[0][:, 0])
        self.edges = [*(torch.zeros_like(each.weight) for each in self.linears), torch.zeros_like(self.cells[-1][0])]

    def begin(self, start: Start) -> None:
        """Set out on a path. The first map is linear, so the path is a straight line at its output too."""
        first = self.linears[0]
        self.start, self.origin = start, start.spread(first(start.rows))
        self.direction = first(self.part.x).sub_(self.origin)
        self.slope, self.selected_slope = torch.zeros_like(self.direction), torch.zeros_like(self.direction)

    def forward(self, share: float) -> list[Tensor]:
        """Run the branch at a share of the way. Returns the activations, then the linear maps' outputs."""
        activations: list[Tensor] = []
        linears: list[Tensor] = []
        for block in self.encoder.blocks:
            z = block.linear(activations[-1]) if activations else self.origin.add(self.direction, alpha=share)
            linears.append(z.requires_grad_())
            activations.append(block.activate(z, self.part.graph))
        return activations + linears

    def add(self, before: Point, here: Point, after: Point, weight: float) -> None:
        """Add one point of the trapezoid rule, given those on either side of it."""
        n = len(self.cells)
        self.slope.add_(here.of_all[n], alpha=weight)
        self.selected_slope.add_(here.of_selected[n], alpha=weight)
        for level, (difference, flows) in enumerate(zip(self.differences, self.edges[1:], strict=True)):
            torch.sub(after.activations[level], before.activations[level], out=difference)
            self.cells[level].addcmul_(here.of_all[level], difference, value=0.5)
            if level + 1 < n:
                above = self.linears[level + 1]
                flows += (
                    _ops.edge_sums(difference, above.pattern, here.of_selected[n + level + 1])
                    * above.edge_weights()
                    / 2
                )
            else:
                flows += (here.of_selected[level] * difference).sum(dim=0) / 2

    def finish(self) -> None:
        """Credit the features with the path that has been walked."""
        first, slope = self.linears[0], self.selected_slope
        sums = _ops.edge_sums(self.part.x, first.pattern, slope)
        self.edges[0] += (
            sums - _ops.edge_sums(self.start.rows, first.pattern, self.start.gather(slope))
        ) * first.edge_weights()
        self.features += self.direction.mul_(self.slope).sum(dim=1)

    def totals(self) -> Tensor:
        """Return (levels x cells), from the features up: what all of a level's nodes in a cell add to all cases."""
        return torch.stack([self.features, *(level.sum(dim=1) for level in self.cells)]).cpu()

    def over_heads(self, values: Tensor) -> Tensor:
        """Sum the heads' copies of each unit or edge."""
        return values.unflatten(-1, (self.encoder.n_heads, -1)).sum(dim=-2).cpu()


class FeatureScores:
    """Turns a track's `slope` into what some features add in each cell."""

    def __init__(self, encoder: PathwayEncoder, columns: Tensor) -> None:
        first, n = encoder.blocks[0].linear, len(columns)
        position = torch.full((first.in_features,), -1, device=columns.device)
        position[columns] = torch.arange(n, device=columns.device)
        inputs = position[first.pattern.columns]
        kept = (inputs >= 0).nonzero()[:, 0]
        kept = kept[torch.argsort(inputs[kept], stable=True)]
        self.pick = Pattern(position[columns], columns, (n, first.in_features))
        self.back = Pattern(inputs[kept], first.pattern.rows[kept], (n, first.out_features))
        self.columns, self.weights = columns, first.edge_weights()[kept]

    def __call__(self, x: SparseTiles, start: Start, slope: Tensor) -> Tensor:
        """Return (cells x columns)."""
        moved = _ops.linear(x, self.pick, slope.new_ones(len(self.pick))).sub_(
            start.spread(start.rows[:, self.columns])
        )
        return moved.mul_(_ops.linear(slope, self.back, self.weights)).cpu()
