"""Any task as weighted least squares, for each fit of the splits. Confounders are regressed out, unpenalised."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from scbinn._data import ConfounderDesign, Projection, Splits

from .._problem import Problem


@dataclass(frozen=True)
class LeastSquares:
    """A task as least squares.

    Attributes
    ----------
    weights, responses
        (cases x fits) and (cases x fits x scores). A fit's weights sum to 1.
    confounders
        The batches and covariates, if there are any.
    """

    splits: Splits
    weights: Tensor
    responses: Tensor
    confounders: ConfounderDesign | None

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """Pose the problem of each fit."""
        splits = problem.splits
        targets = problem.dataset.targets
        n_cases = problem.dataset.n_cases
        weights = np.zeros((n_cases, len(splits.fits)), dtype=np.float32)
        responses = np.zeros((*weights.shape, len(problem.task.score_basis)), dtype=np.float32)
        for fit, rows in enumerate(splits.fits):
            if targets.known[rows].any():  # Of a handful of cases, a nested fit may have none.
                weights[:, fit], responses[:, fit] = problem.task.working_responses(targets, rows, problem.class_weight)
        confounders = None if problem.regression is None else problem.regression.design
        unweighted = cls(splits, torch.from_numpy(weights), torch.from_numpy(responses), confounders)
        return unweighted.among(np.ones(n_cases, dtype=bool))

    def among(self, covered: np.ndarray) -> Self:
        """Weigh only some cases, and centre the responses on those."""
        weights = self.weights * torch.from_numpy(covered)[:, None]
        weights /= weights.sum(dim=0).clamp(min=1e-30)
        weighted = replace(self, weights=weights)
        responses = weighted.centred(self.responses)
        # Where the confounders explain the labels, what is left is rounding error.
        return replace(weighted, responses=responses.masked_fill_(responses.abs() <= 1e-5 * self.responses.max(), 0))

    def centred(self, values: Tensor) -> Tensor:
        """Take each fit's mean out of (cases x fits x scores), or all that the confounders explain."""
        if self.confounders is None:
            return values - (self.weights[:, :, None] * values).sum(dim=0)
        by_fit = zip(self._projections, values.unbind(1), strict=True)
        return torch.from_numpy(np.stack([fit.residuals(scores.numpy()) for fit, scores in by_fit], axis=1)).float()

    def held_out(self, scores: Tensor, centred: Tensor) -> Tensor:
        """Return the scores of the `places`, centred as new cases would be."""
        cases, fits = self.places
        if self.confounders is None:
            return centred.flatten(0, 1).index_select(0, cases * self.weights.shape[1] + fits)
        by_fit = zip(self._label_free_projections, scores.unbind(1), strict=True)
        residuals = np.stack([fit.residuals(own.numpy()) for fit, own in by_fit])
        return torch.from_numpy(residuals[fits, cases]).float()

    @cached_property
    def places(self) -> tuple[Tensor, Tensor]:
        """The distinct pairs of a case and a fit that the views read, ordered by fit."""
        fits, cases = np.divmod(self._pairs[0], len(self.weights))
        return torch.from_numpy(cases), torch.from_numpy(fits)

    @property
    def places_by_view(self) -> list[np.ndarray]:
        """Where each view's cases are among those."""
        return self._pairs[1]

    @cached_property
    def seen(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each view, the weights and responses of its cases. Those whose labels it does not know weigh 0."""
        return [
            (self.weights[view.cases, view.fit].double().numpy(), self.responses[view.cases, view.fit].double().numpy())
            for view in self.splits.views
        ]

    def correlations(self, candidates: np.ndarray, view: int = 0) -> np.ndarray:
        """Return how each of a view's (candidates x cases x scores) correlates with the responses."""
        weights, responses = self.seen[view]
        products = np.einsum("kcs,cs->k", candidates, weights[:, None] * responses)
        squares = np.einsum("kcs,kcs->kc", candidates, candidates) @ weights
        return products / np.sqrt(squares * (weights @ (responses**2).sum(axis=1)) + 1e-300)

    @cached_property
    def _pairs(self) -> tuple[np.ndarray, list[np.ndarray]]:
        by_view = [view.fits * len(self.weights) + view.cases for view in self.splits.views]
        distinct = np.unique(np.concatenate(by_view))
        return distinct, [distinct.searchsorted(own) for own in by_view]

    @cached_property
    def _projections(self) -> list[Projection]:
        assert self.confounders is not None
        return [Projection(self.confounders, weights) for weights in self.weights.T.double().numpy()]

    @cached_property
    def _label_free_projections(self) -> list[Projection]:
        """For each fit, over its cases, and over the others in the batches that it lacks."""
        assert self.confounders is not None
        batch_of = self.confounders.batch_of
        is_labelled = self.splits.unit_of >= 0
        projections = []
        for rows in self.splits.fits:
            is_unseen = self.splits.training & ~np.isin(batch_of, batch_of[rows & is_labelled])
            projections.append(Projection(self.confounders, ((rows | is_unseen) & is_labelled).astype(float)))
        return projections
