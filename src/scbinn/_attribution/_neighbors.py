"""What each cell's own output owes to its own features and to its neighbours', by level-1 unit.

One backward pass tells what every sender adds to a sum of outputs. If no two of those outputs share a sender, that is
also what it adds to each. So cells are coloured such that those of one colour share none, and each colour takes a pass.
"""

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._base.jit import kernel
from scbinn._batching import Batch, BranchBatch

from ._integral import AnyTrack, PathIntegral
from ._linear_track import LinearTrack

_MAX_COLORS = 1024


def split_by_sender(path: PathIntegral, n_steps: int, places: dict[str, np.ndarray], n_columns: int) -> Tensor:
    """Return (own, neighbours) x cells x columns. `places` has each branch's column for each of its level-1 units."""
    out = torch.zeros(2, path.loaded.dataset.n_cells, n_columns)
    for cpu_batch in path.loaded.batches:
        n_cases = len(cpu_batch.cases)
        fields = {
            name: _receptive_field(branch, n_cases, path.predictor.architecture.branches[name].hierarchy.n_levels)
            for name, branch in cpu_batch.branches.items()
        }
        colors = _colors(sparse.hstack(list(fields.values()), "csr"))
        for name, sums in _integrate(path, cpu_batch.to(path.predictor.device), fields, colors, n_steps):
            by_column = sums.new_zeros(2, n_cases, n_columns).index_add_(2, torch.from_numpy(places[name]), sums)
            out.index_add_(1, cpu_batch.cases, by_column)
    return out


@torch.enable_grad()
def _integrate(
    path: PathIntegral, batch: Batch, fields: dict[str, sparse.csr_array], colors: np.ndarray, n_steps: int
) -> list[tuple[str, Tensor]]:
    """Return (own, neighbours) x cases x units for each track, with its branch, by the midpoint rule."""
    n_cases = len(colors)
    weight = 1 / (n_steps * path.references.n_rounds)
    cases_by_color = [np.flatnonzero(colors == color) for color in range(colors.max() + 1)]
    tracks = path.tracks(batch)
    routes = {
        name: [_routes(field, cases, batch.branches[name]) for cases in cases_by_color]
        for name, field in fields.items()
    }
    sums = {key: _SenderSums(track, routes[key.branch], n_cases) for key, track in tracks.items()}
    for draw in range(path.references.n_rounds if tracks else 0):
        for key, track in tracks.items():
            track.begin(path.references.start(key.branch, track.batch, draw))
        for step in range(n_steps):
            stages = {key: track.forward((step + 0.5) / n_steps) for key, track in tracks.items()}
            output = path.output(stages, batch)
            first_maps = [track_stages.linear[0] for track_stages in stages.values()]
            for color, cases in enumerate(cases_by_color):
                slopes = torch.autograd.grad(output[cases].sum(), first_maps, retain_graph=True)
                for track_sums, slope in zip(sums.values(), slopes, strict=True):
                    track_sums.add(color, slope, weight)
        for track_sums in sums.values():
            track_sums.finish()
    return [(key.branch, track.over_heads(sums[key].total).view(2, n_cases, -1)) for key, track in tracks.items()]


class _SenderSums:
    """What one track's level-1 units in each sender add to each case: the case's own cell first, then the others."""

    def __init__(self, track: AnyTrack, routes: list[tuple[Tensor, Tensor]], n_cases: int) -> None:
        self.total = track.units[0].new_zeros(2 * n_cases, track.units[0].shape[1])
        self._track = track
        self._routes = routes
        self._slopes: dict[int, Tensor] = {}

    def add(self, color: int, slope: Tensor, weight: float) -> None:
        """Add the gradient of one colour's cases at one point."""
        senders, slots = self._routes[color]
        if isinstance(self._track, LinearTrack):  # Its slopes are few, and are turned into units once, at the end.
            self._slopes[color] = self._slopes.get(color, 0) + weight * slope.flatten(1)[senders]
        else:
            self.total.index_add_(0, slots, slope[senders] * self._track.direction[senders], alpha=weight)

    def finish(self) -> None:
        """End a path."""
        if not isinstance(self._track, LinearTrack):
            return
        for lane, unit_changes in self._track.unit_changes():
            for color, (senders, slots) in enumerate(self._routes):
                self.total.index_add_(0, slots, unit_changes[senders] * self._slopes[color][:, lane, None])
        self._slopes.clear()


def _receptive_field(batch: BranchBatch, n_cases: int, n_hops: int) -> sparse.csr_array:
    """Return (cases x the batch's cells): which reach which."""
    n_cells = len(batch.cells)
    own = np.flatnonzero(batch.own)
    cases = own if batch.slots is None else batch.slots.numpy()[own]
    field = sparse.csr_array((np.ones(len(own), bool), (cases, own)), (n_cases, n_cells))
    if batch.graph is None:
        return field
    pattern = batch.graph.pattern
    edges = np.ones(len(pattern), bool), pattern.columns.numpy(), pattern.row_starts.numpy()
    step = sparse.csr_array(edges, (n_cells, n_cells))
    for _ in range(n_hops):
        field = field @ step
    return field


def _routes(field: sparse.csr_array, cases: np.ndarray, batch: BranchBatch) -> tuple[Tensor, Tensor]:
    """List the senders of some cases, and where each counts: at its case if it is that cell, else as a neighbour."""
    places, cells = field[cases].nonzero()
    receivers = torch.from_numpy(cases[places]).to(batch.cells)
    senders = torch.from_numpy(cells).to(batch.cells)
    case_of_sender = senders if batch.slots is None else batch.slots[senders]
    is_neighbor = case_of_sender != receivers
    return senders, receivers + field.shape[0] * is_neighbor


def _colors(field: sparse.csr_array) -> np.ndarray:
    colors = _first_fit(field.indptr, field.indices, field.shape[1])
    if colors.min() < 0:
        raise ValueError(
            f"neighbors=True takes a pass for each of the cells that share a sender: here over {_MAX_COLORS:,}, as is "
            "usual for an expression graph. Use a spatial graph, fewer neighbours or fewer levels."
        )
    return colors


@kernel
def _first_fit(starts: np.ndarray, senders: np.ndarray, n_senders: int) -> np.ndarray:
    """Colour greedily: each case gets the first colour that none of its senders has served, or -1 if none is left."""
    has_served = np.zeros((n_senders, _MAX_COLORS), dtype=np.bool_)
    colors = np.full(len(starts) - 1, -1)
    for case in range(len(colors)):
        own_senders = senders[starts[case] : starts[case + 1]]
        for color in range(_MAX_COLORS):
            if not has_served[own_senders, color].any():
                has_served[own_senders, color] = True
                colors[case] = color
                break
        if colors[case] < 0:
            break
    return colors
