import copy
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import islice

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from scbinn._training import MIN_SHELF_BYTES, Batch, Batches, Cohort, Network, Shelf

from ._track import FeatureScores, Point, Track

_STEPS = (16, 32, 64, 128, 256, 512, 1024)
_TOLERANCE = 0.005


@dataclass
class Attribution:
    """Contributions to the output: the target's log-odds against all other classes, or the value, or the risk.

    Attributes
    ----------
    totals
        (levels x cells), from the features up: what all of a level's nodes in a cell add to the outputs of all cases.
        Above its own top, a branch counts with its top level.
    flows
        By branch and mask, an entry per edge, and then one per top-level unit: what it adds to the mean output of the
        selected cases.
    change
        Each case's output less its output at the reference.
    error
        The largest relative gap, over all levels, between attributions and the change that they should add up to.
    tickets
        By branch and batch, where `shares` has what was found at each level. At level 0 that is the track's slope.
    """

    totals: Tensor
    flows: dict[str, list[Tensor]]
    change: Tensor
    n_steps: int
    error: float = 0.0
    tickets: dict[str, list[list[int]]] = field(default_factory=lambda: defaultdict(list))
    shares: Shelf = field(default_factory=lambda: Shelf(MIN_SHELF_BYTES))


class PathIntegral:
    """The path from each branch's reference (a value per feature) to its cells. Flows explain the `selected` cases.

    `target` is a class. Of a value or a risk, 1 explains what raises it, and 0 what lowers it.
    """

    def __init__(
        self,
        network: Network,
        cohort: Cohort,
        batches: Batches,
        references: Mapping[str, np.ndarray],
        target: int,
        selected: np.ndarray,
    ) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self.cohort, self.batches, self.target, self.selected = cohort, batches, target, torch.tensor(selected)
        self.references = {name: torch.tensor(each).float().to(network.device) for name, each in references.items()}

    def integrate(self, n_steps: int | None = None) -> Attribution:
        """Integrate in `n_steps` steps or, by default, in as many as it takes to add up."""
        sizes = {}
        for name in self.network.names:
            encoder = self.network.encoder(name)
            widths = [*(len(block.linear.weight) for block in encoder.blocks), encoder.out_features]
            sizes[name] = [width // encoder.n_heads for width in widths]
        for steps in _STEPS if n_steps is None else [n_steps]:
            flows = {name: [torch.zeros(size, dtype=torch.float64) for size in each] for name, each in sizes.items()}
            totals = torch.zeros(max(map(len, sizes.values())), len(self.cohort.order))
            result = Attribution(totals, flows, torch.zeros(len(self.selected)), steps)
            for batch in self.batches:
                self._add(batch, result)
            result.error = self._error(result)
            if result.error <= _TOLERANCE:
                break
        return result

    def add_cells(self, result: Attribution, name: str, level: int, places: np.ndarray, out: Tensor) -> None:
        """Add what a branch's nodes add in each cell to the columns `places` of `out`. Those at -1 are left out."""
        device, columns = self.network.device, torch.from_numpy(np.flatnonzero(places >= 0))
        if not len(columns):
            return
        targets = torch.from_numpy(places)[columns]
        features = (
            None if level else FeatureScores(self.network.encoder(name), self.references[name], columns.to(device))
        )
        for part, tickets in zip(self.batches.parts(name), result.tickets[name], strict=True):
            share = torch.from_numpy(result.shares.get(tickets[min(level, len(tickets) - 1)])[0])
            values = share[:, columns] if features is None else features(part.x.to(device), share.to(device))
            out.index_add_(0, part.rows, out.new_zeros(len(values), out.shape[1]).index_copy_(1, targets, values))

    def _add(self, cpu_batch: Batch, result: Attribution) -> None:
        batch, n_steps = cpu_batch.to(self.network.device), result.n_steps
        selected = self.selected[cpu_batch.cases].float().to(self.network.device)
        tracks = {
            name: Track(self.network.encoder(name), part, self.references[name]) for name, part in batch.parts.items()
        }
        at_reference, here = self._points(tracks, 0, batch, selected)
        output, before = at_reference, here
        for step in range(n_steps + 1):
            after = here
            if step < n_steps:
                output, after = self._points(tracks, (step + 1) / n_steps, batch, selected)
            for name, track in tracks.items():
                track.add(before[name], here[name], after[name], (1 if 0 < step < n_steps else 0.5) / n_steps)
            before, here = here, after

        result.change[cpu_batch.cases] = (output - at_reference).cpu()
        for name, track in tracks.items():
            levels = torch.arange(len(result.totals)).clamp(max=len(track.cells))
            result.totals.index_add_(1, cpu_batch.parts[name].rows, track.totals()[levels])
            shares = [track.slope.cpu(), *map(track.over_heads, track.cells)]
            result.tickets[name].append([result.shares.put([share.numpy()]) for share in shares])
            for total, values in zip(result.flows[name], track.flows(), strict=True):
                total += values / self.selected.sum()

    @torch.enable_grad()
    def _points(
        self, tracks: Mapping[str, Track], share: float, batch: Batch, selected: Tensor
    ) -> tuple[Tensor, dict[str, Point]]:
        """Return the cases' outputs at a share of the way, and each branch there."""
        stages = {name: track.forward(share) for name, track in tracks.items()}
        outputs = self.network.read_out({name: each[len(each) // 2 - 1] for name, each in stages.items()}, batch)
        if outputs.shape[1] == 1:
            output = outputs[:, 0] * float(self.network.spread) * (1 if self.target else -1)
        else:
            others = torch.arange(outputs.shape[1], device=outputs.device) != self.target
            output = outputs[:, self.target] - outputs[:, others].logsumexp(dim=1)
        everything = [stage for each in stages.values() for stage in each]
        gradients = [
            iter(torch.autograd.grad(output, everything, weights, retain_graph=True))
            for weights in (torch.ones_like(selected), selected)
        ]
        return output.detach(), {
            name: Point([h.detach() for h in each[: len(each) // 2]], *(list(islice(g, len(each))) for g in gradients))
            for name, each in stages.items()
        }

    def _error(self, result: Attribution) -> float:
        parts, mean = _independent_parts(self.cohort), float(result.change[self.selected].mean())
        change = np.bincount(parts, result.change.numpy())
        flows = [
            sum(float(each[min(level, len(each) - 1)].sum()) for each in result.flows.values())
            for level in range(len(result.totals))
        ]
        return max(
            *(_relative(np.bincount(parts[self.cohort.case_of], level.numpy()), change) for level in result.totals),
            *(_relative(flow, mean) for flow in flows),
        )


def _independent_parts(cohort: Cohort) -> np.ndarray:
    """Label the sets of cases that no edge joins. Attributions add up within each, so errors cannot cancel."""
    graph, n_cases = cohort.graph, len(cohort.covered)
    if graph is None:
        return np.arange(n_cases)
    if cohort.samples is not None:
        graph = sparse.csr_array((graph.data, tuple(cohort.samples[side] for side in graph.nonzero())), (n_cases,) * 2)
    return connected_components(graph, connection="weak")[1]


def _relative(found: np.ndarray | float, expected: np.ndarray | float) -> float:
    # The floor keeps rounding noise from counting as error where nothing changed.
    return float(np.abs(found - expected).sum() / max(np.abs(expected).sum(), 1e-3))
