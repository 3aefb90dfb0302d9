"""A linear path's way along the integral, in one batch.

Only the gradient changes on the way, so a feature's credit is its change times its mean gradient. That credit then
follows the target class's routes up the masks.
"""

from collections import defaultdict

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._anndata.slots import ABUNDANCE, ARRANGEMENT
from scbinn._batching import BranchBatch
from scbinn._predictor import LinearPath, NullModel, shares_by_evidence
from scbinn._priors import Hierarchy
from scbinn.nn import SparseTiles, _ops
from scbinn.nn._pattern import Pattern

from ._references import Start
from ._track import Point, Stages


class Routes:
    """One class's way through a branch's masks."""

    def __init__(self, path: LinearPath, hierarchy: Hierarchy, target: int) -> None:
        self.path = path
        self.hierarchy = hierarchy
        self.shares = path.shares(target)
        self.patterns = []
        for mask in hierarchy.masks:
            rows, columns = map(torch.from_numpy, mask.nonzero())
            self.patterns.append(Pattern(rows, columns, mask.shape).to(path.bias.device))
        self.coefficients = path.coefficients.flatten(1)

    def upwards(self, by_source: Tensor, first_level: int) -> list[Tensor]:
        """Pass (rows x nodes) of one level up, and return it with every level above."""
        levels = [by_source]
        for pattern, shares in zip(self.patterns[first_level:], self.shares[first_level:], strict=True):
            levels.append(_ops.linear(levels[-1], pattern, shares))
        return levels

    def flows(self, credit: Tensor) -> list[Tensor]:
        """Return what each edge of each mask, and then each top-level unit, carries of the features' credit."""
        *levels, top = (level[0] for level in self.upwards(credit[None], 0))
        edges = zip(levels, self.patterns, self.shares, strict=True)
        return [*(level[pattern.columns] * shares for level, pattern, shares in edges), top]

    def excess(
        self, credit: np.ndarray, measured: np.ndarray, *, is_all_linear: bool
    ) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return what each level's units get of the features' credit beyond what noise would, and its variance.

        The routes know nothing of what a network learned, so with one they are drawn again from the credit.
        """
        null = NullModel.of(credit, self.path.noise.double().cpu().numpy() * measured, self.hierarchy)
        if is_all_linear:
            shares = [share.cpu().numpy() for share in self.shares]
        else:
            shares = shares_by_evidence(self.hierarchy, credit, null)
        excess = credit - null.expected
        variance = null.variance
        levels = []
        for mask, share in zip(self.hierarchy.masks, shares, strict=True):
            layer = sparse.csr_array((share, mask.nonzero()), mask.shape)
            excess = layer @ excess
            variance = layer @ variance
            levels.append((excess, variance + null.least_variance))
        return levels


class LinearTrack:
    """The sums of a linear path over one or more paths. `edges`, `units` and `slope` are as in `Track`.

    Under pooling with cell types, every cell sets out from the reference's average cell. The way from there to the
    reference's cell of its own type is `abundance`, and the rest is state, which alone goes to the features.

    Attributes
    ----------
    of_types, of_cells
        By kind: what each type's share or each pair's contacts add to the explained cases, and what each cell's type
        or surroundings add to all cases.
    """

    def __init__(self, routes: Routes, batch: BranchBatch) -> None:
        self.routes = routes
        self.batch = batch
        zeros = batch.x.offset.new_zeros
        self.units = [zeros(len(batch.cells), pattern.shape[0]) for pattern in routes.patterns]
        self.edges = routes.flows(zeros(batch.x.shape[1]))
        self.of_types: dict[str, Tensor] = defaultdict(lambda: zeros(()))
        self.of_cells: dict[str, Tensor] = defaultdict(lambda: zeros(()))

    def begin(self, start: Start) -> None:
        """Set out on a path."""
        path = self.routes.path
        self._start = start
        self._own_start = start.spread(start.rows @ self.routes.coefficients).view(-1, *path.bias.shape) + path.bias
        self._origin = self._own_start
        if self.batch.types is not None:
            self._type_scores = torch.einsum("stf,fto->sto", start.type_means, path.coefficients) + path.bias
            self._average_scores = torch.einsum("st,sto->so", start.type_shares, self._type_scores)
            self._origin = self._average_scores[start.sides, None].expand_as(self._own_start)
        self._direction = path.scores(self.batch.x) - self._origin
        self._arranged_origin = self._origin
        if start.contacts is not None:
            at_start = torch.einsum("sbt,bto->so", start.contacts, path.arrangement)[start.sides, None]
            self._arranged_origin = self._origin + at_start
            self._rearranged = path.of_surroundings(self.batch) - at_start
            self._direction += self._rearranged
        self._slope = torch.zeros_like(self._direction)
        self._explained_slope = torch.zeros_like(self._direction)

    @property
    def slope(self) -> Tensor:
        """The present path's mean gradient of all cases, as (cells x lanes): one for each variant and output."""
        return self._slope.flatten(1)

    def forward(self, share: float) -> Stages:
        """Return the scores at a share of the way."""
        return Stages([], [self._arranged_origin.add(self._direction, alpha=share).requires_grad_()], [])

    def add(self, before: Point, here: Point, after: Point, weight: float) -> None:
        """Add one point of the trapezoid rule."""
        self._slope.add_(here.of_all.linear[0], alpha=weight)
        self._explained_slope.add_(here.of_explained.linear[0], alpha=weight)

    def finish(self) -> None:
        """Credit the features, units and cell types with the path that has been walked."""
        slope = self._explained_slope.flatten(1)
        changes = _ops.transposed_times(self.batch.x, slope) - self._start.rows.T @ self._start.gather(slope)
        credit = (changes * self.routes.coefficients).sum(dim=1)
        for edges, flows in zip(self.edges, self.routes.flows(credit), strict=True):
            edges += flows
        for units, scores in zip(self.units, self.routes.upwards(self.first_level(self.slope), 1), strict=True):
            units += scores
        if self.batch.types is not None:
            self._add_abundance()
        if self._start.contacts is not None:
            self._add_arrangement(self._start.contacts)

    def first_level(self, slope: Tensor) -> Tensor:
        """Return (cells x level-1 units): what each adds along the path, under some `slope`."""
        pattern = self.routes.patterns[0]
        slope = slope.flatten(1)
        scores = torch.zeros_like(self.units[0])
        for lane in (self.routes.coefficients.any(dim=0) & slope.any(dim=0)).nonzero()[:, 0].tolist():
            weights = self.routes.coefficients[pattern.columns, lane] * self.routes.shares[0]
            at_start = self._start.spread(_ops.linear(self._start.rows, pattern, weights))
            scores.addcmul_(_ops.linear(self.batch.x, pattern, weights).sub_(at_start), slope[:, lane, None])
        return scores

    def totals(self) -> Tensor:
        """Return (levels x cells), from the features up: what all of a level's nodes in a cell add to all cases."""
        return self.units[0].sum(dim=1).expand(1 + len(self.units), -1).cpu()

    def over_heads(self, values: Tensor) -> Tensor:
        """Return the values of its one head."""
        return values.cpu()

    def _add_abundance(self) -> None:
        leaps = self._own_start - self._origin
        self.of_cells[ABUNDANCE] = self.of_cells[ABUNDANCE] + (self._slope * leaps).sum(dim=(1, 2))
        by_type = (self._explained_slope * leaps).sum(dim=(0, 2))
        # A type counts by how far its share lies from the reference's. What is taken off here sums to zero.
        type_leaps = self._type_scores - self._average_scores[:, None]
        by_type -= torch.einsum("st,sto,so->t", self._start.type_shares, type_leaps, self._slope_by_side())
        self.of_types[ABUNDANCE] = self.of_types[ABUNDANCE] + by_type

    def _add_arrangement(self, contacts: Tensor) -> None:
        self.of_cells[ARRANGEMENT] = self.of_cells[ARRANGEMENT] + (self._slope * self._rearranged).sum(dim=(1, 2))
        at_end = torch.einsum("cb,cto->bto", self.batch.surroundings, self._explained_slope)
        at_start = torch.einsum("sbt,so->bto", contacts, self._slope_by_side())
        by_pair = ((at_end - at_start) * self.routes.path.arrangement).sum(dim=2)
        self.of_types[ARRANGEMENT] = self.of_types[ARRANGEMENT] + by_pair

    def _slope_by_side(self) -> Tensor:
        by_cell = self._explained_slope.sum(dim=1)
        return torch.zeros_like(self._average_scores).index_add_(0, self._start.sides, by_cell)


class LinearFeatureScores:
    """Turns a linear track's `slope` into what some features add in each cell."""

    def __init__(self, routes: Routes, features: Tensor) -> None:
        self._coefficients = routes.coefficients[features]
        self._selection = Pattern(
            torch.arange(len(features)).to(features), features, (len(features), len(routes.coefficients))
        )

    def __call__(self, x: SparseTiles, start: Start, slope: Tensor) -> Tensor:
        """Return (cells x features)."""
        return start.changes(x, self._selection).mul_(slope.flatten(1) @ self._coefficients.T).cpu()
