"""L-BFGS (Liu and Nocedal 1989) in many lanes at once, each with its own steps.

Under L1 a step keeps to one orthant, as in OWL-QN (Andrew and Gao 2007). Arrays are (rows x penalties x fits x scores),
and the first row of the parameters is the intercept.
"""

from collections import deque
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._centred import CentredDesign
from ._lanes import dot, total
from ._line_search import Point, line_search
from ._loss import Loss

_MEMORY = 7
_MIN_SCALE = 1e-4
_MIN_CURVATURE = 1e-8
_TINY = 1e-30


class _Pair(NamedTuple):
    """A step, and the change in the gradient over it."""

    step: Tensor
    change: Tensor


class Descent:
    """Minimises `loss + ridge * |w|² / 2 + lasso * |w|₁`, with a `ridge` and a `lasso` for each penalty.

    Attributes
    ----------
    parameters, scores
        Where the lanes are.
    """

    def __init__(self, design: CentredDesign, loss: Loss, parameters: Tensor, ridge: Tensor, lasso: Tensor) -> None:
        self.design = design
        self.parameters = parameters
        self.scores = design.times(parameters)
        self._loss = loss
        self._ridge = ridge[:, None, None].clone()
        self._lasso = lasso[:, None, None].clone()
        self._has_lasso = bool(lasso.any())
        self._losses, _, _, self._residuals = loss.at(self.scores)
        self._of_loss = design.transposed_times(self._residuals)
        self._curvature = torch.ones_like(self._losses)
        self._gains = torch.full_like(self._losses, torch.inf)
        self._pairs: deque[_Pair] = deque(maxlen=_MEMORY)

    def gap(self, place: int) -> float:
        """Estimate how far above its least cost the worst fit of a penalty is, as a share of its penalty term.

        That bounds the weights' relative error. As a share of the cost, a weak signal would count as nothing. The
        Newton decrement misses directions of low variance, so the last step's gain has to be small too.
        """
        own = slice(place, place + 1)
        steepest = self._steepest_ascent(own)
        decrements = dot(steepest, self.design.precondition(steepest, self._curvature[:, own], self._ridge[own])) / 2
        scales = self._penalty(self.parameters[:, own], own) + _MIN_SCALE * self._losses[:, own] + _TINY
        return float((decrements.maximum(self._gains[:, own]) / scales).max())

    def pulls(self) -> Tensor:
        """Return each column's largest gradient over the lasso. Above 1, a weight of zero is not optimal."""
        return (self._of_loss[1:].abs() / self._lasso).flatten(1).amax(dim=1)

    def step(self) -> None:
        """Take a step in each lane."""
        steepest = self._steepest_ascent()
        direction = self._direction(steepest)
        change_of_scores = self.design.times(direction)
        first_slope = dot(steepest, direction)
        first_loss_slope = dot(self._residuals, change_of_scores)
        bend = self._ridge * dot(direction[1:], direction[1:])

        def evaluate(length: Tensor) -> Point:
            trial = self._loss.along(self.scores, change_of_scores, length)
            cost = trial.loss + self._penalty(self.parameters + length * direction)
            # Within an orthant, the penalty is a parabola.
            return Point(cost, trial.slope + (first_slope - first_loss_slope) + length * bend, trial)

        first_cost = self._losses + self._penalty(self.parameters)
        length, trial = line_search(evaluate, first_cost, first_slope, under_l1=self._has_lasso)
        step = length * direction
        self.parameters += step
        self.scores.addcmul_(change_of_scores, length)
        curvature = (trial.slope - first_loss_slope) / (length * trial.spread)
        is_measured = curvature.isfinite() & (curvature > 0)
        self._curvature = curvature.clamp(min=_MIN_CURVATURE).where(is_measured, self._curvature)
        of_loss = self.design.transposed_times(trial.residuals)
        self._pairs.append(_Pair(step, of_loss - self._of_loss + _penalized(self._ridge * step)))
        self._gains = -length * first_slope / 2  # as on a parabola
        self._losses = trial.loss
        self._residuals = trial.residuals
        self._of_loss = of_loss

    def restart(self, place: int, source: int, ridge: float, lasso: float) -> None:
        """Give a place a new penalty, and all that the lanes of another have learned."""
        for state in [self.parameters, self.scores, self._losses, self._residuals, self._of_loss, self._curvature]:
            state[:, place] = state[:, source]
        for step, change in self._pairs:
            step[:, place] = step[:, source]
            change[:, place] = change[:, source] + _penalized((ridge - self._ridge[source]) * step[:, source])
        self._ridge[place] = ridge
        self._lasso[place] = lasso
        self._gains[:, place] = torch.inf

    def move_to(self, design: CentredDesign) -> None:
        """Go on with fewer columns, among which are all that have a weight, or with more."""
        if len(design.columns) > len(self.design.columns):
            self._of_loss = design.transposed_times(self._residuals)
        else:
            self._of_loss = design.adopt(self._of_loss, self.design)
        self.parameters = design.adopt(self.parameters, self.design)
        pairs = [_Pair(*(design.adopt(part, self.design) for part in pair)) for pair in self._pairs]
        self._pairs = deque(pairs, maxlen=_MEMORY)
        self.design = design

    def _penalty(self, parameters: Tensor, places: slice = slice(None)) -> Tensor:
        weights = parameters[1:]
        penalty = self._ridge[places] / 2 * dot(weights, weights)
        if self._has_lasso:
            penalty += self._lasso[places] * total(weights.abs())
        return penalty

    def _precondition(self, vector: Tensor) -> Tensor:
        return self.design.precondition(vector, self._curvature, self._ridge)

    def _steepest_ascent(self, places: slice = slice(None)) -> Tensor:
        """Return the gradient or, at a weight of zero, what the lasso leaves of it."""
        parameters = self.parameters[:, places]
        gradient = self._of_loss[:, places] + _penalized(self._ridge[places] * parameters)
        if not self._has_lasso:
            return gradient
        lasso = _penalized(self._lasso[places].expand_as(gradient).clone())
        at_zero = gradient - gradient.clamp(-lasso, lasso)
        return at_zero.where(parameters == 0, gradient + lasso * parameters.sign())

    def _direction(self, steepest: Tensor) -> Tensor:
        if not self._has_lasso:
            return -self._inverse_hessian_times(steepest, self._pairs)
        is_free = (self.parameters != 0) | (steepest != 0)
        pairs = [_Pair(step * is_free, change * is_free) for step, change in self._pairs]
        direction = self._in_orthant(-self._inverse_hessian_times(steepest, pairs) * is_free, steepest)
        descends = dot(steepest, direction) < 0
        if descends.all():
            return direction
        return direction.where(descends, self._in_orthant(-self._inverse_hessian_times(steepest, []), steepest))

    def _in_orthant(self, direction: Tensor, steepest: Tensor) -> Tensor:
        """Stop weights at zero, and let those that are there move only downhill."""
        orthant = self.parameters.where(self.parameters != 0, -steepest)
        leaves = _penalized((self.parameters + direction) * orthant.sign()) < 0
        return direction.where(~leaves, -self.parameters)

    def _inverse_hessian_times(self, vector: Tensor, pairs: Sequence[_Pair]) -> Tensor:
        """Apply the two-loop recursion. A pair without curvature, as in a lane that has converged, has no effect."""
        vector = vector.clone()
        terms = []
        for step, change in reversed(pairs):
            curvature = dot(step, change)
            inverse = curvature.reciprocal().where(curvature > _TINY, 0)
            weight = inverse * dot(step, vector)
            vector.addcmul_(change, weight, value=-1)
            terms.append((step, change, inverse, weight))
        vector = self._precondition(vector)
        if terms:
            _, change, inverse, _ = terms[0]
            size = inverse * dot(change, self._precondition(change))
            vector /= size.where(size > _TINY, 1)
        for step, change, inverse, weight in reversed(terms):
            vector.addcmul_(step, weight - inverse * dot(change, vector))
        return vector


def _penalized(by_parameter: Tensor) -> Tensor:
    """Set the intercept's row to zero, in place."""
    by_parameter[0] = 0
    return by_parameter
