"""Any task as weighted least squares, for each inner fold. Batches and covariates are regressed out, unpenalised."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from torch import Tensor

from scbinn._dataset import ConfounderDesign, Projection, Targets
from scbinn._tasks import ClassWeight, Task

from .._inner_folds import InnerFolds


@dataclass(frozen=True)
class LeastSquares:
    """A task as least squares. Fit f leaves out inner fold f, and the last fit leaves out nothing.

    Attributes
    ----------
    weights, responses
        (cases x fits) and (cases x fits x scores). A fit's weights sum to 1.
    confounders
        The batches and covariates, if there are any.
    """

    folds: InnerFolds
    weights: Tensor
    responses: Tensor
    confounders: ConfounderDesign | None

    @classmethod
    def of(
        cls,
        task: Task,
        targets: Targets,
        folds: InnerFolds,
        class_weight: ClassWeight,
        confounders: ConfounderDesign | None,
    ) -> Self:
        """Pose the problem of each fit."""
        fits = [task.working_responses(targets, rows, class_weight) for rows in folds.training_sets()]
        weights, responses = (torch.from_numpy(np.stack(arrays, axis=1)).float() for arrays in zip(*fits, strict=True))
        return cls(folds, weights, responses, confounders).among(np.ones(len(weights), dtype=bool))

    def among(self, covered: np.ndarray) -> Self:
        """Weigh only some cases, and centre the responses on those."""
        weights = self.weights * torch.from_numpy(covered)[:, None]
        weights /= weights.sum(dim=0).clamp(min=1e-30)
        weighted = replace(self, weights=weights)
        responses = weighted.centred(self.responses)
        # Where the confounders explain the labels, what is left is rounding error.
        return replace(weighted, responses=responses.where(responses.abs() > 1e-5 * self.responses.abs().max(), 0))

    def centred(self, values: Tensor) -> Tensor:
        """Take each fit's mean out of (cases x fits x scores), or all that the confounders explain."""
        if self.confounders is None:
            return values - (self.weights[:, :, None] * values).sum(dim=0)
        by_fit = zip(self._projections, values.unbind(1), strict=True)
        return torch.from_numpy(np.stack([fit.residuals(scores.numpy()) for fit, scores in by_fit], axis=1)).float()

    def left_out(self, scores: Tensor, centred: Tensor) -> Tensor:
        """Return the scored cases' scores from the fits that left them out, centred as new cases would be."""
        if self.confounders is None:
            return centred.flatten(0, 1).index_select(0, self._left_out_places)
        cases = self.folds.cases
        fits = self.folds.fold_of[cases]
        left_out = np.zeros((len(cases), scores.shape[2]), dtype=np.float32)
        for fit, projection in enumerate(self._label_free_projections):
            left_out[fits == fit] = projection.residuals(scores[:, fit].numpy())[cases[fits == fit]]
        return torch.from_numpy(left_out)

    @cached_property
    def _left_out_places(self) -> Tensor:
        cases = self.folds.cases
        return torch.from_numpy(cases * self.weights.shape[1] + self.folds.fold_of[cases])

    @cached_property
    def _projections(self) -> list[Projection]:
        assert self.confounders is not None
        return [Projection(self.confounders, weights) for weights in self.weights.T.double().numpy()]

    @cached_property
    def _label_free_projections(self) -> list[Projection]:
        """For each fold, over the other folds' cases, and over its own in the batches that those lack."""
        assert self.confounders is not None
        fold_of = self.folds.fold_of
        batch_of = self.confounders.batch_of
        projections = []
        for fold in range(self.folds.n_folds):
            training = (fold_of >= 0) & (fold_of != fold)
            is_unseen = (fold_of == fold) & ~np.isin(batch_of, batch_of[training])
            projections.append(Projection(self.confounders, (training | is_unseen).astype(float)))
        return projections

    @cached_property
    def scored(self) -> tuple[np.ndarray, np.ndarray]:
        """The weights and responses of the cases that have out-of-fold scores."""
        cases = self.folds.cases
        return self.weights[cases, -1].double().numpy(), self.responses[cases, -1].double().numpy()

    def correlations(self, candidates: np.ndarray) -> np.ndarray:
        """Return how each of (candidates x scored cases x scores) correlates with the responses."""
        weights, responses = self.scored
        products = np.einsum("kcs,cs->k", candidates, weights[:, None] * responses)
        squares = np.einsum("kcs,kcs->kc", candidates, candidates) @ weights
        return products / np.sqrt(squares * (weights @ (responses**2).sum(axis=1)) + 1e-300)

    def best(self, candidates: np.ndarray) -> int:
        """Return the place of the one that correlates best."""
        return int(self.correlations(candidates).argmax())
