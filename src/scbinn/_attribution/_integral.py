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

from ._references import References
from ._track import FeatureScores, Point, Track

PASSES_HELD = 4  # Three points of the path with their gradients, and the running sums.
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
        By branch and batch, where `shares` has the track's slope for each path, and then each level's sums.
    """

    totals: Tensor
    flows: dict[str, list[Tensor]]
    change: Tensor
    n_steps: int
    error: float = 0.0
    tickets: dict[str, list[list[int]]] = field(default_factory=lambda: defaultdict(list))
    shares: Shelf = field(default_factory=lambda: Shelf(MIN_SHELF_BYTES))


class PathIntegral:
    """The paths from the references to each branch's cells, averaged. Flows explain the `selected` cases.

    `target` is a class. Of a value or a risk, 1 explains what raises it, and 0 what lowers it.
    """

    def __init__(
        self,
        network: Network,
        cohort: Cohort,
        batches: Batches,
        references: References,
        target: int,
        selected: np.ndarray,
    ) -> None:
        self.network = copy.deepcopy(network).eval().requires_grad_(False)
        self.cohort, self.batches, self.target, self.selected = cohort, batches, target, torch.tensor(selected)
        self.references = references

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
        targets, n_rounds = torch.from_numpy(places)[columns], self.references.n_rounds
        features = None if level else FeatureScores(self.network.encoder(name), columns.to(device))
        for cpu_part, tickets in zip(self.batches.parts(name), result.tickets[name], strict=True):
            wanted = tickets[: n_rounds + level][-1:] if level else tickets[:n_rounds]
            part, values = cpu_part.to(device), out.new_zeros(len(cpu_part.rows), out.shape[1])
            for draw, share in enumerate(torch.from_numpy(result.shares.get(ticket)[0]) for ticket in wanted):
                found = (
                    share[:, columns]
                    if features is None
                    else features(part.x, self.references.start(name, part, draw), share.to(device))
                )
                values.index_add_(1, targets, found)
            out.index_add_(0, cpu_part.rows, values, alpha=1 / n_rounds)

    def output(self, stages: Mapping[str, list[Tensor]], batch: Batch) -> Tensor:
        """Return what is explained for each case, given what `Track.forward` returned for each branch."""
        outputs = self.network.read_out({name: each[len(each) // 2 - 1] for name, each in stages.items()}, batch)
        if outputs.shape[1] == 1:
            return outputs[:, 0] * float(self.network.spread) * (1 if self.target else -1)
        others = torch.arange(outputs.shape[1], device=outputs.device) != self.target
        return outputs[:, self.target] - outputs[:, others].logsumexp(dim=1)

    def _add(self, cpu_batch: Batch, result: Attribution) -> None:
        batch, n_rounds = cpu_batch.to(self.network.device), self.references.n_rounds
        selected = self.selected[cpu_batch.cases].float().to(self.network.device)
        tracks = {name: Track(self.network.encoder(name), part) for name, part in batch.parts.items()}
        tickets: dict[str, list[int]] = {name: [] for name in tracks}
        for draw in range(n_rounds):
            for name, track in tracks.items():
                track.begin(self.references.start(name, track.part, draw))
            result.change[cpu_batch.cases] += self._walk(tracks, batch, selected, result.n_steps).cpu() / n_rounds
            for name, track in tracks.items():
                track.finish()
                tickets[name].append(result.shares.put([track.slope.cpu().numpy()]))

        for name, track in tracks.items():
            levels = torch.arange(len(result.totals)).clamp(max=len(track.cells))
            result.totals.index_add_(1, cpu_batch.parts[name].rows, track.totals()[levels], alpha=1 / n_rounds)
            result.tickets[name].append(
                tickets[name] + [result.shares.put([track.over_heads(each).numpy()]) for each in track.cells]
            )
            for total, values in zip(result.flows[name], track.edges, strict=True):
                total += track.over_heads(values) / (n_rounds * self.selected.sum())

    def _walk(self, tracks: Mapping[str, Track], batch: Batch, selected: Tensor, n_steps: int) -> Tensor:
        """Take the tracks along one path, and return each case's change in output."""
        at_reference, here = self._points(tracks, 0, batch, selected)
        output, before = at_reference, here
        for step in range(n_steps + 1):
            after = here
            if step < n_steps:
                output, after = self._points(tracks, (step + 1) / n_steps, batch, selected)
            for name, track in tracks.items():
                track.add(before[name], here[name], after[name], (1 if 0 < step < n_steps else 0.5) / n_steps)
            before, here = here, after
        return output - at_reference

    @torch.enable_grad()
    def _points(
        self, tracks: Mapping[str, Track], share: float, batch: Batch, selected: Tensor
    ) -> tuple[Tensor, dict[str, Point]]:
        """Return the cases' outputs at a share of the way, and each branch there."""
        stages = {name: track.forward(share) for name, track in tracks.items()}
        output = self.output(stages, batch)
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
