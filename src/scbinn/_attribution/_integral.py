import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple, TypeAlias

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from scbinn._base.jit import kernel
from scbinn._base.threads import run
from scbinn._batching import MIN_BUDGET_BYTES, Batch, LoadedData, SpillStore
from scbinn._data import Coverage
from scbinn._estimators import BINNEstimator

from ._linear_track import LinearFeatureScores, LinearTrack, Routes
from ._references import References
from ._track import FeatureScores, Point, Stages, Track

PASSES_HELD = 4  # Three points of the path with their gradients, and the running sums.
_STEPS = (16, 32, 64, 128, 256, 512, 1024)
_TOLERANCE = 0.005


class TrackKey(NamedTuple):
    """A branch's linear path, or its part of the network."""

    branch: str
    is_linear: bool


AnyTrack: TypeAlias = Track | LinearTrack


class _Tickets(NamedTuple):
    """Where a store has one track's `slope` for each round, and its `units` for each level."""

    slopes: list[int]
    units: list[int]


@dataclass
class Integral:
    """Contributions to what the task explains: the target's log-odds, the value or the risk.

    Attributes
    ----------
    totals
        (levels x cells), from the features up: what all of a level's nodes in a cell add to the outputs of all cases.
        Above its own top, a branch counts with its top level.
    flows
        By branch and mask, an entry per edge, and then one per top-level unit: what it adds to the mean output of the
        explained cases.
    abundance, cell_abundance
        By branch, what each cell type's share adds to that, and what each cell's type adds to the outputs of all cases.
    change
        Each case's output less its output at the reference.
    error
        The largest relative gap, over all levels, between attributions and the change that they should add up to.
    tickets, store
        The per-cell results, by track and batch.
    """

    totals: Tensor
    flows: dict[str, list[Tensor]]
    abundance: dict[str, Tensor]
    cell_abundance: Tensor
    change: Tensor
    n_steps: int
    error: float = 0.0
    tickets: dict[TrackKey, list[_Tickets]] = field(default_factory=lambda: defaultdict(list))
    store: SpillStore = field(default_factory=lambda: SpillStore(MIN_BUDGET_BYTES))

    def put(self, values: Tensor) -> int:
        """Store a tensor, and return its ticket."""
        return self.store.put([values.cpu().numpy()])

    def get(self, ticket: int) -> Tensor:
        """Return a stored tensor."""
        return torch.from_numpy(self.store.get(ticket)[0])


class PathIntegral:
    """The paths from the references to each branch's cells, averaged. Flows are those of the `explained` cases."""

    def __init__(
        self,
        estimator: BINNEstimator,
        loaded: LoadedData,
        references: References,
        target: int,
        explained: np.ndarray,
    ) -> None:
        # The copy shares the architecture, which has no weights.
        shared = {id(estimator.predictor.architecture): estimator.predictor.architecture}
        self.predictor = copy.deepcopy(estimator.predictor, shared).eval().requires_grad_(False)
        self.task = estimator.task
        self.loaded = loaded
        self.references = references
        self.target = target
        self.explained = torch.tensor(explained)
        self.routes = {
            name: Routes(path, self.predictor.architecture.branches[name].hierarchy, target)
            for name, path in self.predictor.linear_paths.items()
        }

    def tracks(self, batch: Batch) -> dict[TrackKey, AnyTrack]:
        """Make a track for each part of the predictor, of each branch that has cells in a batch."""
        tracks: dict[TrackKey, AnyTrack] = {}
        for name, branch in batch.branches.items():
            if self.predictor.network is not None:
                tracks[TrackKey(name, False)] = Track(self.predictor.network.encoder(name), branch)
            if name in self.routes:
                tracks[TrackKey(name, True)] = LinearTrack(self.routes[name], branch)
        return tracks

    def integrate(self, n_steps: int | None = None) -> Integral:
        """Integrate in `n_steps` steps or, by default, in as many as it takes to add up."""
        for steps in _STEPS if n_steps is None else [n_steps]:
            integral = self._empty_integral(steps)
            for batch in self.loaded.batches:
                self._add(batch, integral)
            integral.error = self._error(integral)
            if integral.error <= _TOLERANCE:
                break
        return integral

    def add_cell_scores(self, integral: Integral, name: str, level: int, places: np.ndarray, out: np.ndarray) -> None:
        """Add what a branch's nodes add in each cell to the columns `places` of `out`. Those at -1 are left out."""
        nodes = np.flatnonzero(places >= 0)
        if not len(nodes):
            return
        sources = np.arange(len(nodes)) if level == 0 else nodes
        share = np.float32(1 / self.references.n_rounds)
        for key in [key for key in integral.tickets if key.branch == name]:
            for cells, scores in self._cell_scores(integral, key, level, nodes):
                run(_add_columns, len(cells), scores.size, scores, sources, share, out, cells, places[nodes])

    def output(self, stages: Mapping[TrackKey, Stages], batch: Batch) -> Tensor:
        """Return what is explained for each case, given what each track's `forward` returned."""
        n_cases = len(batch.cases)
        linear = []
        encoded = {}
        for (name, is_linear), track_stages in stages.items():
            if is_linear:
                linear.append(self.routes[name].path.read_out(track_stages.linear[0], batch.branches[name], n_cases))
            else:
                encoded[name] = track_stages.activations[-1]
        network = self.predictor.network
        outputs = self.predictor.add_up(linear, None if network is None else network.read_out(encoded, batch), n_cases)
        return self.task.explained(outputs, self.target, self.predictor.output_scale)

    def _cell_scores(
        self, integral: Integral, key: TrackKey, level: int, nodes: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield some cells at a time with their scores: of a level's units, or of the features among the `nodes`."""
        feature_scores = self._feature_scores(key, torch.from_numpy(nodes)) if level == 0 else None
        for cpu_batch, tickets in zip(self.loaded.batches.of_branch(key.branch), integral.tickets[key], strict=True):
            cells = cpu_batch.cells.numpy()
            if feature_scores is None:
                yield cells, integral.get(tickets.units[min(level, len(tickets.units)) - 1]).numpy()
                continue
            batch = cpu_batch.to(self.predictor.device)
            for draw, ticket in enumerate(tickets.slopes):
                start = self.references.start(key.branch, batch, draw)
                slope = integral.get(ticket).to(self.predictor.device)
                yield cells, feature_scores(batch.x, start, slope).contiguous().numpy()

    def _feature_scores(self, key: TrackKey, features: Tensor) -> FeatureScores | LinearFeatureScores:
        features = features.to(self.predictor.device)
        if key.is_linear:
            return LinearFeatureScores(self.routes[key.branch], features)
        assert self.predictor.network is not None
        return FeatureScores(self.predictor.network.encoder(key.branch), features)

    def _empty_integral(self, n_steps: int) -> Integral:
        flows = {}
        for name, (_, hierarchy) in self.predictor.architecture.branches.items():
            sizes = [*(mask.nnz for mask in hierarchy.masks), hierarchy.masks[-1].shape[0]]
            flows[name] = [torch.zeros(size, dtype=torch.float64) for size in sizes]
        totals = torch.zeros(1 + self.predictor.architecture.n_levels, self.loaded.dataset.n_cells)
        abundance = {
            name: torch.zeros(len(routes.path.bias), dtype=torch.float64) for name, routes in self.routes.items()
        }
        return Integral(
            totals, flows, abundance, torch.zeros_like(totals[0]), torch.zeros(len(self.explained)), n_steps
        )

    def _add(self, cpu_batch: Batch, integral: Integral) -> None:
        batch = cpu_batch.to(self.predictor.device)
        n_rounds = self.references.n_rounds
        explained = self.explained[cpu_batch.cases].float().to(self.predictor.device)
        tracks = self.tracks(batch)
        if not tracks:
            return
        slopes: dict[TrackKey, list[int]] = {key: [] for key in tracks}
        for draw in range(n_rounds):
            for key, track in tracks.items():
                track.begin(self.references.start(key.branch, track.batch, draw))
            change = self._walk(tracks, batch, explained, integral.n_steps)
            integral.change[cpu_batch.cases] += change.cpu() / n_rounds
            for key, track in tracks.items():
                track.finish()
                slopes[key].append(integral.put(track.slope))

        n_paths = n_rounds * self.explained.sum()
        for key, track in tracks.items():
            cells = cpu_batch.branches[key.branch].cells
            levels = torch.arange(len(integral.totals)).clamp(max=len(track.units))
            integral.totals.index_add_(1, cells, track.totals()[levels], alpha=1 / n_rounds)
            units = [integral.put(track.over_heads(level)) for level in track.units]
            integral.tickets[key].append(_Tickets(slopes[key], units))
            for flows, edges in zip(integral.flows[key.branch], track.edges, strict=True):
                flows += track.over_heads(edges) / n_paths
            if isinstance(track, LinearTrack):
                integral.abundance[key.branch] += track.abundance.cpu() / n_paths
                integral.cell_abundance.index_add_(0, cells, track.cell_abundance.cpu(), alpha=1 / n_rounds)

    def _walk(self, tracks: Mapping[TrackKey, AnyTrack], batch: Batch, explained: Tensor, n_steps: int) -> Tensor:
        """Take the tracks along one path, and return each case's change in output."""
        first_output, here = self._points(tracks, 0, batch, explained)
        last_output = first_output
        before = here
        for step in range(n_steps + 1):
            after = here
            if step < n_steps:
                last_output, after = self._points(tracks, (step + 1) / n_steps, batch, explained)
            weight = 1 if 0 < step < n_steps else 0.5
            for name, track in tracks.items():
                track.add(before[name], here[name], after[name], weight / n_steps)
            before = here
            here = after
        return last_output - first_output

    @torch.enable_grad()
    def _points(
        self, tracks: Mapping[TrackKey, AnyTrack], share: float, batch: Batch, explained: Tensor
    ) -> tuple[Tensor, dict[TrackKey, Point]]:
        """Return the cases' outputs at a share of the way, and each branch there."""
        stages = {name: track.forward(share) for name, track in tracks.items()}
        output = self.output(stages, batch)
        of_all = _gradients(output, stages, torch.ones_like(explained))
        of_explained = _gradients(output, stages, explained)
        points = {}
        for name, branch in stages.items():
            activations = [level.detach() for level in branch.activations]
            points[name] = Point(activations, of_all[name], of_explained[name])
        return output.detach(), points

    def _error(self, integral: Integral) -> float:
        """Compare each level's per-cell scores and flows with the change in output."""
        component_of = _components(self.loaded.coverage)
        changes = np.bincount(component_of, integral.change.numpy())
        mean_change = float(integral.change[self.explained].mean())
        abundance = sum(float(by_type.sum()) for by_type in integral.abundance.values())
        errors = []
        for level, totals in enumerate(integral.totals):
            sums = np.bincount(component_of[self.loaded.dataset.case_of], (totals + integral.cell_abundance).numpy())
            flow = abundance + sum(float(flows[min(level, len(flows) - 1)].sum()) for flows in integral.flows.values())
            errors += [_relative_error(sums, changes), _relative_error(flow, mean_change)]
        return max(errors)


def _gradients(output: Tensor, stages: Mapping[TrackKey, Stages], weights: Tensor) -> dict[TrackKey, Stages]:
    """Differentiate a weighted sum of the outputs at every stage, in one backward pass."""
    tensors = [tensor for branch in stages.values() for tensor in (*branch.activations, *branch.linear)]
    gradients = iter(torch.autograd.grad(output, tensors, weights, retain_graph=True))
    return {name: Stages(*(list(islice(gradients, len(part))) for part in branch)) for name, branch in stages.items()}


def _components(coverage: Coverage) -> np.ndarray:
    """Label the sets of cases that no edge joins. Attributions add up within each, so errors cannot cancel."""
    dataset = coverage.dataset
    graph = coverage.graph
    if graph is None:
        return np.arange(dataset.n_cases)
    if dataset.pooled:
        receivers, senders = graph.nonzero()
        edges = dataset.case_of[receivers], dataset.case_of[senders]
        graph = sparse.csr_array((graph.data, edges), (dataset.n_cases, dataset.n_cases))
    return connected_components(graph, connection="weak")[1]


def _relative_error(found: np.ndarray | float, expected: np.ndarray | float) -> float:
    # The floor keeps rounding noise from counting as error where nothing changed.
    return float(np.abs(found - expected).sum() / max(np.abs(expected).sum(), 1e-3))


@kernel
def _add_columns(
    start: int,
    stop: int,
    scores: np.ndarray,
    sources: np.ndarray,
    share: float,
    out: np.ndarray,
    cells: np.ndarray,
    targets: np.ndarray,
) -> None:
    """Do `out[cells][:, targets] += share * scores[:, sources]` on some rows, without copies."""
    for row in range(start, stop):
        own_scores = scores[row]
        own_out = out[cells[row]]
        for column in range(len(sources)):
            own_out[np.uintp(targets[column])] += share * own_scores[np.uintp(sources[column])]
