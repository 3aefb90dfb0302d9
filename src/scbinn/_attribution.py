"""Integrated gradients for every feature, unit and edge of a network. Arrays and tensors only.

All cells move together along a straight path from the reference to their own features. A unit's attribution is the
integral of the output's gradient against the unit's own change on that path, by the trapezoid rule. The output is a sum
over cells, so each batch explains its own cells' share, halo included, and the shares add up to the whole.
"""

import copy
from dataclasses import dataclass, field, replace

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from scbinn._training import MIN_SHELF_BYTES, Batch, Batches, Network, Shelf
from scbinn.nn import SparseTiles, _ops
from scbinn.nn._pattern import Pattern

_STEPS = (16, 32, 64, 128, 256, 512, 1024)
_TOLERANCE = 0.005


@dataclass
class Attribution:
    """Contributions to the target's log-odds against all other classes.

    Attributes
    ----------
    cells
        For each level, (cells x units): what a unit in a cell adds to the log-odds of all cells. At level 0, one
        column for all features.
    flows
        For each mask, an entry per edge, and then one per top-level unit: what it adds to the mean log-odds of the
        selected cells.
    change
        Each cell's log-odds less its log-odds at the reference.
    error
        The largest relative gap, over all levels, between attributions and the change that they should add up to.
    slopes
        For each batch, the mean gradient on the path at the first linear map's output.
    """

    cells: list[Tensor]
    flows: list[Tensor]
    change: Tensor
    n_steps: int
    error: float = 0.0
    slopes: Shelf = field(default_factory=lambda: Shelf(MIN_SHELF_BYTES))


@dataclass(frozen=True)
class _Point:
    """The network at one point of the path, with its gradients at each level's activations and linear map's output."""

    output: Tensor
    activations: list[Tensor]
    of_all: tuple[Tensor, ...]
    of_selected: tuple[Tensor, ...]


class PathIntegral:
    """The path from `reference` (a value per feature) to the cells of `batches`. Flows explain the `selected` cells."""

    def __init__(
        self,
        network: Network,
        batches: Batches,
        graph: sparse.csr_array | None,
        reference: np.ndarray,
        target: int,
        selected: np.ndarray,
    ) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self.blocks, self.batches, self.target = self.network.encoder.blocks, batches, target
        self.reference = torch.tensor(reference, dtype=torch.float32, device=network.device)
        self.selected = torch.tensor(selected)
        # Attributions add up within each connected part, so errors cannot cancel between parts.
        self.parts = np.arange(len(selected)) if graph is None else connected_components(graph, connection="weak")[1]

    def integrate(self, n_steps: int | None = None) -> Attribution:
        """Integrate in `n_steps` steps or, by default, in as many as it takes to add up."""
        n_cells, n_heads = len(self.selected), self.network.encoder.n_heads
        widths = [1, *(block.linear.out_features // n_heads for block in self.blocks)]
        cells = [torch.empty(n_cells, width) for width in widths]
        sizes = [*(len(block.linear.weight) // n_heads for block in self.blocks), widths[-1]]
        for steps in _STEPS if n_steps is None else [n_steps]:
            flows = [torch.zeros(size, dtype=torch.float64) for size in sizes]
            result = Attribution([level.zero_() for level in cells], flows, torch.zeros(n_cells), steps)
            for batch in self.batches:
                self._add(batch, result)
            result.error = self._error(result)
            if result.error <= _TOLERANCE:
                break
        return result

    def features(self, result: Attribution, columns: np.ndarray) -> np.ndarray:
        """Return (cells x columns + 1) attributions of some features, then of all the others together."""
        first, n, device = self.blocks[0].linear, len(columns), self.network.device
        chosen = torch.tensor(columns, device=device)
        position = torch.full((first.in_features,), -1, device=device)
        position[chosen] = torch.arange(n, device=device)
        pick = Pattern(position[chosen], chosen, (n, first.in_features))
        inputs = position[first.pattern.columns]
        kept = (inputs >= 0).nonzero()[:, 0]
        kept = kept[torch.argsort(inputs[kept], stable=True)]
        back = Pattern(inputs[kept], first.pattern.rows[kept], (n, first.out_features))

        out = torch.zeros(len(self.selected), n + 1)
        for index, batch in enumerate(self.batches):
            slope = torch.from_numpy(result.slopes.get(index)[0]).to(device)
            values = _ops.linear(self._moved(batch.to(device)), pick, self.reference.new_ones(n))
            values *= _ops.linear(slope, back, first.edge_weights()[kept])
            out[:, :n].index_add_(0, batch.rows, values.cpu())
        out[:, n] = result.cells[0][:, 0] - out.sum(dim=1)
        return out.numpy()

    def _add(self, cpu_batch: Batch, result: Attribution) -> None:
        batch, n_steps, n = cpu_batch.to(self.network.device), result.n_steps, len(self.blocks)
        outputs = torch.stack([cpu_batch.own, cpu_batch.own & self.selected[cpu_batch.rows]]).to(self.reference)
        # The first map is linear, so the path is a straight line at its output too, and X is read only once.
        moved, linears = self._moved(batch), [block.linear for block in self.blocks]
        start, direction = linears[0](self.reference[None]), linears[0](moved)

        before = here = self._point(start + 0 * direction, batch, outputs)
        at_reference = here.output
        cells = [torch.zeros_like(level) for level in here.activations]
        flows = [*(torch.zeros_like(linear.weight) for linear in linears), torch.zeros_like(cells[-1][0])]
        slope, selected_slope = torch.zeros_like(direction), torch.zeros_like(direction)
        differences = [torch.empty_like(level) for level in cells]
        for step in range(n_steps + 1):
            after = here
            if step < n_steps:
                after = self._point(start.add(direction, alpha=(step + 1) / n_steps), batch, outputs)
            share = (1 if 0 < step < n_steps else 0.5) / n_steps
            slope.add_(here.of_all[n], alpha=share)
            selected_slope.add_(here.of_selected[n], alpha=share)
            for level, difference in enumerate(differences):
                torch.sub(after.activations[level], before.activations[level], out=difference)
                cells[level].addcmul_(here.of_all[level], difference, value=0.5)
                if level + 1 < n:
                    sums = _ops.edge_sums(difference, linears[level + 1].pattern, here.of_selected[n + level + 1])
                    flows[level + 1] += sums * linears[level + 1].edge_weights() / 2
                else:
                    flows[n] += (here.of_selected[level] * difference).sum(dim=0) / 2
            before, here = here, after
        flows[0] = _ops.edge_sums(moved, linears[0].pattern, selected_slope) * linears[0].edge_weights()

        result.slopes.put([slope.cpu().numpy()])
        result.change.index_add_(0, cpu_batch.rows, ((here.output - at_reference) * outputs[0]).cpu())
        result.cells[0].index_add_(0, cpu_batch.rows, direction.mul_(slope).sum(dim=1, keepdim=True).cpu())
        for total, values in zip(result.cells[1:], cells, strict=True):
            total.index_add_(0, cpu_batch.rows, self._over_heads(values))
        for total, values in zip(result.flows, flows, strict=True):
            total += self._over_heads(values) / self.selected.sum()

    def _moved(self, batch: Batch) -> SparseTiles:
        return replace(batch.x, offset=batch.x.offset - self.reference)

    @torch.enable_grad()
    def _point(self, z: Tensor, batch: Batch, outputs: Tensor) -> _Point:
        linears: list[Tensor] = []
        activations: list[Tensor] = []
        for block in self.blocks:
            linears.append(block.linear(activations[-1]) if activations else z.requires_grad_())
            activations.append(block.activate(linears[-1], batch.graph))
        logits = self.network.head(activations[-1])
        others = torch.arange(logits.shape[1], device=logits.device) != self.target
        output = logits[:, self.target] - logits[:, others].logsumexp(dim=1)
        of_all, of_selected = (
            torch.autograd.grad(output, activations + linears, cells, retain_graph=True) for cells in outputs
        )
        return _Point(output.detach(), [level.detach() for level in activations], of_all, of_selected)

    def _error(self, result: Attribution) -> float:
        change, mean = np.bincount(self.parts, result.change.numpy()), float(result.change[self.selected].mean())
        return max(
            *(_relative(np.bincount(self.parts, level.sum(dim=1).numpy()), change) for level in result.cells),
            *(_relative(float(level.sum()), mean) for level in result.flows),
        )

    def _over_heads(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (self.network.encoder.n_heads, -1)).sum(dim=-2).cpu()


def _relative(found: np.ndarray | float, expected: np.ndarray | float) -> float:
    # The floor keeps rounding noise from counting as error where nothing changed.
    return float(np.abs(found - expected).sum() / max(np.abs(expected).sum(), 1e-3))
