"""Integrated gradients for every feature, unit and edge of a network. Arrays and tensors only.

All cells move together along a straight path from the reference to their own features. A unit's attribution is the
integral of the output's gradient against the unit's own change on that path, by the trapezoid rule. The output is a sum
over cells, so each batch explains its own cells' share, halo included, and the shares add up to the whole.
"""

import copy
from collections.abc import Iterator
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
    totals
        (levels x cells), from the features up: what all of a level's units in a cell add to the log-odds of all cells.
    flows
        For each mask, an entry per edge, and then one per top-level unit: what it adds to the mean log-odds of the
        selected cells.
    change
        Each cell's log-odds less its log-odds at the reference.
    error
        The largest relative gap, over all levels, between attributions and the change that they should add up to.
    shares
        What each batch found, by level. At level 0 that is the path's mean gradient at the first linear map's output.
    """

    totals: Tensor
    flows: list[Tensor]
    change: Tensor
    n_steps: int
    error: float = 0.0
    shares: Shelf = field(default_factory=lambda: Shelf(MIN_SHELF_BYTES))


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
        sizes = [len(block.linear.weight) // n_heads for block in self.blocks]
        sizes.append(self.network.encoder.out_features // n_heads)
        for steps in _STEPS if n_steps is None else [n_steps]:
            flows = [torch.zeros(size, dtype=torch.float64) for size in sizes]
            result = Attribution(torch.zeros(len(sizes), n_cells), flows, torch.zeros(n_cells), steps)
            for batch in self.batches:
                self._add(batch, result)
            result.error = self._error(result)
            if result.error <= _TOLERANCE:
                break
        return result

    def cells(self, result: Attribution, level: int, columns: np.ndarray) -> np.ndarray:
        """Return (cells x columns + 1): what some of a level's nodes add in each cell, then all the others together."""
        out, n = torch.zeros(len(self.selected), len(columns) + 1), len(columns)
        shares = (
            torch.from_numpy(result.shares.get(index * len(result.totals) + level)[0])
            for index in range(len(self.batches))
        )
        parts = (share[:, columns] for share in shares) if level else self._features(shares, columns)
        for region, values in zip(self.batches.regions, parts, strict=True):
            out[:, :n].index_add_(0, torch.from_numpy(region.rows), values)
        out[:, n] = result.totals[level] - out.sum(dim=1)
        return out.numpy()

    def _features(self, slopes: Iterator[Tensor], columns: np.ndarray) -> Iterator[Tensor]:
        first, n, device = self.blocks[0].linear, len(columns), self.network.device
        chosen = torch.tensor(columns, device=device)
        position = torch.full((first.in_features,), -1, device=device)
        position[chosen] = torch.arange(n, device=device)
        pick = Pattern(position[chosen], chosen, (n, first.in_features))
        inputs = position[first.pattern.columns]
        kept = (inputs >= 0).nonzero()[:, 0]
        kept = kept[torch.argsort(inputs[kept], stable=True)]
        back = Pattern(inputs[kept], first.pattern.rows[kept], (n, first.out_features))

        for batch, slope in zip(self.batches, slopes, strict=True):
            values = _ops.linear(self._moved(batch.to(device)), pick, self.reference.new_ones(n))
            yield values.mul_(_ops.linear(slope.to(device), back, first.edge_weights()[kept])).cpu()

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
            weight = (1 if 0 < step < n_steps else 0.5) / n_steps
            slope.add_(here.of_all[n], alpha=weight)
            selected_slope.add_(here.of_selected[n], alpha=weight)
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

        result.change.index_add_(0, cpu_batch.rows, ((here.output - at_reference) * outputs[0]).cpu())
        totals = torch.stack([level.sum(dim=1) for level in [direction.mul_(slope), *cells]])
        result.totals.index_add_(1, cpu_batch.rows, totals.cpu())
        for share in [slope.cpu(), *map(self._over_heads, cells)]:
            result.shares.put([share.numpy()])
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
            *(_relative(np.bincount(self.parts, level.numpy()), change) for level in result.totals),
            *(_relative(float(level.sum()), mean) for level in result.flows),
        )

    def _over_heads(self, values: Tensor) -> Tensor:
        return values.unflatten(-1, (self.network.encoder.n_heads, -1)).sum(dim=-2).cpu()


def _relative(found: np.ndarray | float, expected: np.ndarray | float) -> float:
    # The floor keeps rounding noise from counting as error where nothing changed.
    return float(np.abs(found - expected).sum() / max(np.abs(expected).sum(), 1e-3))
