import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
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
from scbinn._predictor import NETWORK, gathered

from ._linear_track import LinearFeatureScores, LinearTrack, Routes
from ._references import References
from ._scales import MeanSlopes
from ._track import FeatureScores, Point, Stages, Track

PASSES_HELD = 4  # Three points of the path with their gradients, and the running sums.
_STEPS = (16, 32, 64, 128, 256, 512, 1024)
_TOLERANCE = 0.005
WHOLE = "whole"


class TrackKey(NamedTuple):
    """A branch's linear path, or its part of the network."""

    branch: str
    is_linear: bool

    @property
    def part(self) -> str:
        """The name of the predictor's part that it feeds."""
        return self.branch if self.is_linear else NETWORK


AnyTrack: TypeAlias = Track | LinearTrack


Parts: TypeAlias = dict[str, Tensor]  # A row per case, under each name that `PathIntegral.output` has.


class _Weights(NamedTuple):
    """What `PathIntegral.output` is multiplied by, for the sum of all cases and for that of the explained ones."""

    of_all: Parts
    of_explained: Parts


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
    of_types, of_cells
        By kind and branch, what cell types' shares and contacts add to that. By kind, what each cell's type and
        surroundings add to the outputs of all cases.
    change
        Each case's output less its output at the reference.
    error
        The largest relative gap, over all levels, between attributions and the change that they should add up to.
    tickets, store
        The per-cell results, by track and batch.
    """

    totals: Tensor
    flows: dict[str, list[Tensor]]
    change: Tensor
    n_steps: int
    error: float = 0.0
    of_types: dict[tuple[str, str], Tensor] = field(default_factory=dict)
    of_cells: dict[str, Tensor] = field(default_factory=dict)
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
            weights = [self._weights(draw, integral) for draw in range(self.references.n_rounds)]
            for batch in self.loaded.batches:
                self._add(batch, weights, integral)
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

    def output(self, stages: Mapping[TrackKey, Stages], batch: Batch) -> Parts:
        """Return what is explained of each case as a `WHOLE` or, with scales, the parts before they are mixed."""
        parts = {}
        encoded = {}
        for (name, is_linear), (activations, linear, shortcuts) in stages.items():
            if is_linear:
                parts[name] = self.routes[name].path.read_out(linear[0], batch.branches[name], len(batch.cases))
            else:
                encoded[name] = torch.cat([*shortcuts, activations[-1]], dim=1) if shortcuts else activations[-1]
        if encoded and self.predictor.network is not None:
            parts[NETWORK] = self.predictor.network.read_out(encoded, batch)
        return parts if self.has_scales else {WHOLE: self._explain(self.predictor.mixed(parts, {}))}

    @property
    def has_scales(self) -> bool:
        """Whether the integral is taken in two halves."""
        return bool(self.loaded.batches.neighborhoods)

    def mean_slopes(self, draw: int, n_steps: int) -> MeanSlopes:
        """Integrate the half that lies beyond the means over the graph."""

        @torch.no_grad()
        def at(share: float, cpu_batch: Batch) -> Parts:
            batch = cpu_batch.to(self.predictor.device)
            tracks = self.tracks(batch)
            self.begin(tracks, draw)
            parts = self.output({key: track.forward(share) for key, track in tracks.items()}, batch)
            return {name: part.detach() for name, part in parts.items()}

        batches = self.loaded.batches
        first, last = (gathered(partial(at, share), batches, len(self.explained)) for share in (0, 1))
        return MeanSlopes(self.predictor, batches.neighborhoods, (first, last), self._explain, n_steps)

    def begin(self, tracks: Mapping[TrackKey, AnyTrack], draw: int) -> None:
        """Set some tracks out on the paths of one round."""
        for key, track in tracks.items():
            track.begin(self.references.start(key.branch, track.batch, draw))

    def _explain(self, mixed: Parts) -> Tensor:
        return self.task.explained(self.predictor.add_up(mixed), self.target, self.predictor.output_scale)

    def _weights(self, draw: int, integral: Integral) -> _Weights:
        everything = torch.ones_like(self.explained)
        if not self.has_scales:
            return _Weights({WHOLE: everything.float()}, {WHOLE: self.explained.float()})
        slopes = self.mean_slopes(draw, integral.n_steps)
        integral.change += slopes.change / self.references.n_rounds
        return _Weights(slopes.of_senders(everything), slopes.of_senders(self.explained))

    def _cell_scores(
        self, integral: Integral, key: TrackKey, level: int, nodes: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield some cells at a time with their scores: of a level's units, or of the features among the `nodes`."""
        feature_scores = self.feature_scores(key, torch.from_numpy(nodes)) if level == 0 else None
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

    def feature_scores(self, key: TrackKey, features: Tensor) -> FeatureScores | LinearFeatureScores:
        """Return what turns a track's slope into some features' scores."""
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
        return Integral(totals, flows, torch.zeros(len(self.explained)), n_steps)

    def _add(self, cpu_batch: Batch, weights: list[_Weights], integral: Integral) -> None:
        batch = cpu_batch.to(self.predictor.device)
        n_rounds = self.references.n_rounds
        tracks = self.tracks(batch)
        if not tracks:
            return
        is_straight = self.has_scales and self.predictor.network is None
        slopes: dict[TrackKey, list[int]] = {key: [] for key in tracks}
        for draw, of_round in enumerate(weights):
            self.begin(tracks, draw)
            own_weights = _Weights(*(of_cases(parts, batch) for parts in of_round))
            first, last = self._walk(tracks, batch, own_weights, 1 if is_straight else integral.n_steps)
            if not self.has_scales:
                integral.change[cpu_batch.cases] += (last[WHOLE] - first[WHOLE]).cpu() / n_rounds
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
                for kind, credit in track.of_types.items():
                    earlier = integral.of_types.get((kind, key.branch), 0)
                    integral.of_types[kind, key.branch] = earlier + credit.cpu().double() / n_paths
                    by_cell = integral.of_cells.setdefault(kind, torch.zeros_like(integral.totals[0]))
                    by_cell.index_add_(0, cells, track.of_cells[kind].cpu(), alpha=1 / n_rounds)

    def _walk(
        self, tracks: Mapping[TrackKey, AnyTrack], batch: Batch, weights: _Weights, n_steps: int
    ) -> tuple[Parts, Parts]:
        """Take the tracks along one path, and return the outputs at its ends."""
        first_output, here = self._points(tracks, 0, batch, weights)
        last_output = first_output
        before = here
        for step in range(n_steps + 1):
            after = here
            if step < n_steps:
                last_output, after = self._points(tracks, (step + 1) / n_steps, batch, weights)
            weight = 1 if 0 < step < n_steps else 0.5
            for name, track in tracks.items():
                track.add(before[name], here[name], after[name], weight / n_steps)
            before = here
            here = after
        return first_output, last_output

    @torch.enable_grad()
    def _points(
        self, tracks: Mapping[TrackKey, AnyTrack], share: float, batch: Batch, weights: _Weights
    ) -> tuple[Parts, dict[TrackKey, Point]]:
        """Return the cases' outputs at a share of the way, and each branch there."""
        stages = {name: track.forward(share) for name, track in tracks.items()}
        output = self.output(stages, batch)
        of_all, of_explained = (_gradients(output, stages, each) for each in weights)
        points = {}
        for name, branch in stages.items():
            activations = [level.detach() for level in branch.activations]
            points[name] = Point(activations, of_all[name], of_explained[name])
        return {name: part.detach() for name, part in output.items()}, points

    def _error(self, integral: Integral) -> float:
        """Compare each level's per-cell scores and flows with the change in output."""
        component_of = _components(self.loaded.coverage)
        changes = np.bincount(component_of, integral.change.numpy())
        mean_change = float(integral.change[self.explained].mean())
        of_types = sum(float(credit.sum()) for credit in integral.of_types.values())
        errors = []
        for level, totals in enumerate(integral.totals):
            sums = np.bincount(
                component_of[self.loaded.dataset.case_of], sum(integral.of_cells.values(), totals).numpy()
            )
            flow = of_types + sum(float(flows[min(level, len(flows) - 1)].sum()) for flows in integral.flows.values())
            errors += [_relative_error(sums, changes), _relative_error(flow, mean_change)]
        return max(errors)


def of_cases(parts: Parts, batch: Batch) -> Parts:
    """Take a batch's rows, to its device."""
    return {name: part[batch.cases.to(part.device)].to(batch.cases.device) for name, part in parts.items()}


def _gradients(output: Parts, stages: Mapping[TrackKey, Stages], weights: Parts) -> dict[TrackKey, Stages]:
    """Differentiate a weighted sum of the outputs at every stage, in one backward pass."""
    tensors = [tensor for branch in stages.values() for part in branch for tensor in part]
    gradients = iter(
        torch.autograd.grad(list(output.values()), tensors, [weights[name] for name in output], retain_graph=True)
    )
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
