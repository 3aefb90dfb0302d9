"""Integrated gradients for every feature, unit and edge of a network. Tensors only.

All cells move together along a straight path from the reference to their own features. A unit's attribution is the
integral of the output's gradient against the unit's own change on that path, by the trapezoid rule.
"""

from dataclasses import dataclass

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from scbinn._training import Batch, Network
from scbinn.nn import MaskedLinear, _ops
from scbinn.nn._pattern import Pattern

_STEPS = (16, 32, 64, 128, 256, 512, 1024)
_TOLERANCE = 0.005


@dataclass(frozen=True)
class Attribution:
    """Contributions to the target's log-odds against all other classes.

    Attributes
    ----------
    cells
        For each level from 1 up, (cells x units): what a unit in a cell adds to the log-odds of all cells.
    flows
        For each mask, an entry per edge: what the edge adds to the mean log-odds of the selected cells.
    top
        The same for each top-level unit.
    slope
        The mean gradient on the path at the first linear map's output, from which `features` derives its result.
    change
        Each cell's log-odds less its log-odds at the reference.
    error
        The largest relative gap, over all levels, between attributions and the change that they should add up to.
    """

    cells: list[Tensor]
    flows: list[Tensor]
    top: Tensor
    slope: Tensor
    change: Tensor
    error: float
    n_steps: int


@dataclass(frozen=True)
class _Point:
    """The network at one point of the path. Gradients are stacked: of all cells' output, then of the selected's."""

    output: Tensor
    activations: list[Tensor]
    activation_gradients: list[Tensor]
    linear_gradients: list[Tensor]


class PathIntegral:
    """The path from `reference` (a value per feature) to the cells of `batch`, through a network in evaluation mode.

    `selected` marks the cells that flows explain.
    """

    def __init__(self, network: Network, batch: Batch, reference: Tensor, target: int, selected: Tensor) -> None:
        self.network, self.batch, self.target = network, batch, target
        self.components = _components(batch)
        self.blocks, self.n_heads = network.encoder.blocks, network.encoder.n_heads
        self.outputs = torch.stack([torch.ones_like(selected), selected]).float()
        self.shift = (batch.offset - reference)[None]
        with torch.no_grad():
            # The first map is linear, so the path is a straight line at its output too, and X is read only once.
            self.start = self.blocks[0].linear(reference[None])
            self.direction = self.blocks[0].linear(batch.x) + self.blocks[0].linear(self.shift)

    def integrate(self, n_steps: int | None = None) -> Attribution:
        """Integrate in `n_steps` steps or, by default, in as many as the `_TOLERANCE` needs."""
        for steps in _STEPS if n_steps is None else [n_steps]:
            result = self._integrate(steps)
            if result.error <= _TOLERANCE:
                break
        return result

    @torch.no_grad()
    def features(self, result: Attribution, columns: Tensor) -> Tensor:
        """Return (cells x columns + 1) attributions of some features, then of all the others together."""
        first, n, columns = self.blocks[0].linear, len(columns), columns.to(self.shift.device)
        position = torch.full((first.in_features,), -1, device=columns.device)
        position[columns] = torch.arange(n, device=columns.device)
        pick = Pattern(position[columns], columns, (n, first.in_features))
        change = _ops.linear(self.batch.x, pick, self.shift.new_ones(n)) + self.shift[:, columns]

        inputs = position[first.pattern.columns]
        kept = (inputs >= 0).nonzero()[:, 0]
        kept = kept[torch.argsort(inputs[kept], stable=True)]
        back = Pattern(inputs[kept], first.pattern.rows[kept], (n, first.out_features))
        chosen = change * _ops.linear(result.slope, back, first.edge_weights()[kept])
        rest = (result.slope * self.direction).sum(dim=1) - chosen.sum(dim=1)
        return torch.cat([chosen, rest[:, None]], dim=1)

    def _integrate(self, n_steps: int) -> Attribution:
        first = before = self._point(0.0)
        cells = [torch.zeros_like(activation) for activation in first.activations]
        flows = [torch.zeros_like(block.linear.weight) for block in self.blocks]
        top, slopes = torch.zeros_like(cells[-1][0]), torch.zeros_like(first.linear_gradients[0])
        for step in range(1, n_steps + 1):
            after = self._point(step / n_steps)
            slopes += (before.linear_gradients[0] + after.linear_gradients[0]) / (2 * n_steps)
            for level, total in enumerate(cells):
                moved = after.activations[level] - before.activations[level]
                gradients = (before.activation_gradients[level] + after.activation_gradients[level]) / 2
                total += gradients[0] * moved
                if level + 1 < len(cells):
                    gradient = (before.linear_gradients[level + 1][1] + after.linear_gradients[level + 1][1]) / 2
                    flows[level + 1] += _edge_sums(self.blocks[level + 1].linear, moved, gradient)
                else:
                    top += (gradients[1] * moved).sum(dim=0)
            before = after
        linear = self.blocks[0].linear
        flows[0] = _edge_sums(linear, self.batch.x, slopes[1]) + _edge_sums(linear, self.shift, slopes[1].sum(0)[None])

        change = before.output - first.output
        row_sums = [(slopes[0] * self.direction).sum(dim=1), *(level.sum(dim=1) for level in cells)]
        selected_change = (change * self.outputs[1]).sum()
        error = max(
            *(_relative(self._by_component(sums - change), self._by_component(change)) for sums in row_sums),
            *(_relative(level.sum() - selected_change, selected_change) for level in [*flows, top]),
        )
        n_selected = self.outputs[1].sum()
        return Attribution(
            cells=[self._over_heads(level) for level in cells],
            flows=[self._over_heads(level) / n_selected for level in flows],
            top=self._over_heads(top) / n_selected,
            slope=slopes[0],
            change=change,
            error=error,
            n_steps=n_steps,
        )

    @torch.enable_grad()
    def _point(self, position: float) -> _Point:
        linears: list[Tensor] = []
        activations: list[Tensor] = []
        z = (self.start + position * self.direction).requires_grad_()
        for block in self.blocks:
            linears.append(block.linear(activations[-1]) if activations else z)
            activations.append(block.activate(linears[-1], self.batch.graph))
        logits = self.network.head(activations[-1])
        others = torch.arange(logits.shape[1], device=logits.device) != self.target
        output = logits[:, self.target] - logits[:, others].logsumexp(dim=1)
        passes = [
            torch.autograd.grad(output, activations + linears, cells, retain_graph=True) for cells in self.outputs
        ]
        gradients, n = [torch.stack(pair) for pair in zip(*passes, strict=True)], len(activations)
        return _Point(output.detach(), [level.detach() for level in activations], gradients[:n], gradients[n:])

    def _by_component(self, values: Tensor) -> Tensor:
        return torch.zeros_like(values).index_add(0, self.components, values)

    def _over_heads(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (self.n_heads, -1)).sum(dim=-2)


def _components(batch: Batch) -> Tensor:
    """Label the graph's connected parts. Attributions add up within each, so errors cannot cancel between them."""
    n_cells = len(batch.labels)
    if batch.graph is None:
        return torch.arange(n_cells, device=batch.labels.device)
    edges = batch.graph.pattern.rows.cpu().numpy(), batch.graph.pattern.columns.cpu().numpy()
    graph = sparse.coo_array((np.ones(len(edges[0]), dtype=bool), edges), shape=(n_cells, n_cells))
    return batch.labels.new_tensor(connected_components(graph, connection="weak")[1])


@torch.enable_grad()
def _edge_sums(linear: MaskedLinear, inputs: Tensor, gradient: Tensor) -> Tensor:
    """Sum input x weight x gradient over cells, for each edge: that is the weight times its own gradient."""
    weight = linear.edge_weights().detach().requires_grad_()
    return torch.autograd.grad(_ops.linear(inputs, linear.pattern, weight), weight, gradient)[0] * weight.detach()


def _relative(gap: Tensor, total: Tensor) -> float:
    # The floor keeps rounding noise from counting as error where nothing changed.
    return float(gap.abs().sum() / total.abs().sum().clamp(min=1e-3))
