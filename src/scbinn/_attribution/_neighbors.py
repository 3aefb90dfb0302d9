"""What each cell's own output owes to its own features and to its neighbours', by feature and by level-1 unit.

Where the model takes means at scales, what each cell adds to each of its scores or states is averaged in the same way.

Where blocks pass messages, one backward pass tells what every sender adds to a sum of outputs. If no two of those share
a sender, that is also what it adds to each. So cells are coloured such that those of one colour share none.
"""

from collections.abc import Iterator, Mapping
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._base.jit import kernel
from scbinn._batching import Batch, BranchBatch
from scbinn._predictor import NETWORK

from ._integral import WHOLE, AnyTrack, Parts, PathIntegral, TrackKey, of_cases
from ._scales import MeanSlopes

_MAX_COLORS = 1024
_MESSAGES = "messages"


class Columns(NamedTuple):
    """By branch, the place of each level-1 unit among `n_units` columns. The `features` have the next ones."""

    places: Mapping[str, Tensor]
    n_units: int
    features: Tensor

    @property
    def width(self) -> int:
        """The number of all columns."""
        return self.n_units + len(self.features)


class SenderSplit:
    """Integrates by the midpoint rule.

    Attributes
    ----------
    own, neighbors
        (cells x columns).
    by_scale
        What the neighbours at each scale, and any blocks' messages, add to the mean explained cell.
    """

    def __init__(self, path: PathIntegral, columns: Columns, n_steps: int) -> None:
        self._path = path
        self._columns = columns
        self._n_steps = n_steps
        self._averaging = path.explained.float() / path.explained.sum()
        self.own, self.neighbors = torch.zeros(2, len(path.explained), columns.width)
        self.by_scale: dict[str, Tensor] = {}
        for draw in range(path.references.n_rounds):
            weights = {WHOLE: torch.ones_like(self._averaging)}
            if path.has_scales:
                slopes = path.mean_slopes(draw, n_steps)
                weights = slopes.of_senders(torch.ones_like(path.explained))
                for name in path.loaded.batches.neighborhoods.keys() & weights.keys():
                    self._add_means(name, slopes, draw)
            for batch in path.loaded.batches:
                self._add_messages(batch, weights, draw)

    def _add_means(self, name: str, slopes: MeanSlopes, draw: int) -> None:
        neighborhoods = self._path.loaded.batches.neighborhoods[name]
        own_weights = neighborhoods.own_weights(len(self.own))
        by_scale = slopes.by_scale(name).cpu()
        for scales, lane, picked in _lanes(by_scale.shape, is_shared=name == NETWORK):
            sent = self._sent(name, picked, draw)
            for scale, mean in islice(enumerate(neighborhoods.means(sent)), scales.start, scales.stop):
                weights = by_scale[:, scale, lane, None]
                returned = own_weights[:, scale, None] * sent
                self.own.addcmul_(returned, weights)
                if scale:
                    hops = neighborhoods.hops[scale - 1]
                    self._add_neighbors(f"{hops} hop{'s' * (hops > 1)}", slice(None), (mean - returned).mul_(weights))

    def _sent(self, name: str, picked: Tensor, draw: int) -> Tensor:
        """Return (cells x columns): what each adds to one of its own values in a part."""
        sent = torch.zeros_like(self.own)
        for cpu_batch in self._path.loaded.batches:
            batch = cpu_batch.to(self._path.predictor.device)
            tracks = {key: track for key, track in self._path.tracks(batch).items() if key.part == name}
            self._path.begin(tracks, draw)
            weights = {name: picked.to(batch.cases.device).expand(len(batch.cases), *picked.shape)}
            for key, scores in self._scores(tracks, batch, weights, draw):
                sent.index_add_(0, cpu_batch.branches[key.branch].cells, scores)
        return sent

    def _add_messages(self, cpu_batch: Batch, weights: Parts, draw: int) -> None:
        """Follow the parts that have no scales."""
        path = self._path
        batch = cpu_batch.to(path.predictor.device)
        neighborhoods = path.loaded.batches.neighborhoods
        tracks = {key: track for key, track in path.tracks(batch).items() if key.part not in neighborhoods}
        if not tracks:
            return
        fields = {}
        for key in tracks:
            n_hops = 0 if key.is_linear else path.predictor.architecture.branches[key.branch].reach
            fields[key] = _receptive_field(cpu_batch.branches[key.branch], len(batch.cases), n_hops)
        colors = _colors(sparse.hstack(list(fields.values()), "csr"))
        path.begin(tracks, draw)
        for color in range(colors.max() + 1):
            is_colored = torch.from_numpy(colors == color).to(batch.cases.device)
            masked = {
                name: (part.movedim(0, -1) * is_colored).movedim(-1, 0)
                for name, part in of_cases(weights, batch).items()
            }
            cases = np.flatnonzero(colors == color)
            receivers = cpu_batch.cases[cases]
            for key, scores in self._scores(tracks, batch, masked, draw):
                places, senders = map(torch.from_numpy, fields[key][cases].nonzero())
                is_neighbor = cpu_batch.branches[key.branch].cells[senders] != receivers[places]
                sums = scores.new_zeros(2 * len(cases), scores.shape[1])
                own, others = sums.index_add_(0, places + len(cases) * is_neighbor, scores[senders]).chunk(2)
                self.own[receivers] += own
                if is_neighbor.any():
                    self._add_neighbors(_MESSAGES, receivers, others)

    def _add_neighbors(self, scale: str, cells: Tensor | slice, scores: Tensor) -> None:
        self.neighbors[cells] += scores
        self.by_scale[scale] = self.by_scale.get(scale, 0) + self._averaging[cells] @ scores

    def _scores(
        self, tracks: Mapping[TrackKey, AnyTrack], batch: Batch, weights: Parts, draw: int
    ) -> Iterator[tuple[TrackKey, Tensor]]:
        """Yield each track's (cells x columns): what they add to a weighted sum of the outputs, in one round."""
        path = self._path
        columns = self._columns
        for key, slope in self._slopes(tracks, batch, weights).items():
            track = tracks[key]
            scores = torch.zeros(len(slope), columns.width)
            scores.index_add_(1, columns.places[key.branch], track.over_heads(track.first_level(slope)))
            if len(columns.features):
                start = path.references.start(key.branch, track.batch, draw)
                scores[:, columns.n_units :] = path.feature_scores(key, columns.features)(track.batch.x, start, slope)
            yield key, scores.div_(path.references.n_rounds)

    @torch.enable_grad()
    def _slopes(self, tracks: Mapping[TrackKey, AnyTrack], batch: Batch, weights: Parts) -> dict[TrackKey, Tensor]:
        """Return each track's mean gradient at its first linear map's output."""
        n_steps = 1 if self._path.has_scales and all(key.is_linear for key in tracks) else self._n_steps
        slopes: dict[TrackKey, Tensor] = {}
        for step in range(n_steps if tracks else 0):
            stages = {key: track.forward((step + 0.5) / n_steps) for key, track in tracks.items()}
            output = self._path.output(stages, batch)
            first_maps = [each.linear[0] for each in stages.values()]
            gradients = torch.autograd.grad(list(output.values()), first_maps, [weights[name] for name in output])
            for key, gradient in zip(tracks, gradients, strict=True):
                slopes[key] = slopes.get(key, 0) + gradient / n_steps
        return slopes


def _lanes(shape: torch.Size, *, is_shared: bool) -> Iterator[tuple[slice, int, Tensor]]:
    """Yield each of a part's values: the scales that read it, its lane there, and weights that pick it."""
    _, n_scales, n_lanes = shape
    if is_shared:
        for lane, picked in enumerate(torch.eye(n_lanes)):
            yield slice(0, n_scales), lane, picked
        return
    for (scale, lane), picked in zip(
        product(range(n_scales), range(n_lanes)), torch.eye(n_scales * n_lanes), strict=True
    ):
        yield slice(scale, scale + 1), lane, picked.view(n_scales, n_lanes)


def _receptive_field(batch: BranchBatch, n_cases: int, n_hops: int) -> sparse.csr_array:
    """Return (cases x the batch's cells): which reach which."""
    n_cells = len(batch.cells)
    own = np.flatnonzero(batch.own)
    cases = own if batch.slots is None else batch.slots.numpy()[own]
    field = sparse.csr_array((np.ones(len(own), bool), (cases, own)), (n_cases, n_cells))
    if batch.graph is None or not n_hops:
        return field
    pattern = batch.graph.pattern
    edges = np.ones(len(pattern), bool), pattern.columns.numpy(), pattern.row_starts.numpy()
    step = sparse.csr_array(edges, (n_cells, n_cells))
    for _ in range(n_hops):
        field = field @ step
    return field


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
