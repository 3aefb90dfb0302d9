"""The task's own regression on the covariates, with an intercept for each batch."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from scipy import stats
from torch import Tensor

from scbinn._data import ConfounderDesign, Dataset, Preprocessor, Projection, one_hot
from scbinn._tasks import ClassWeight, Objective, Task, task_of

from ._objectives import optimum

# Of an intercept, and of the effect of one SD. It only keeps them finite where a covariate separates the labels
# (Gelman et al. 2008).
_PRIOR_SD = 2.5


class ConfounderFit(NamedTuple):
    """The covariates' (terms x effects) of `coefficients`, and the same as (terms x outputs) of `slopes`.

    `offsets` has what those and the intercepts add to each case's outputs.
    """

    coefficients: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray


@dataclass(frozen=True, eq=False)
class ConfounderRegression:
    """Fits on some labelled `rows`, with the class weights and the scale of all the `training` cases."""

    dataset: Dataset
    preprocessor: Preprocessor
    design: ConfounderDesign
    training: np.ndarray
    rows: np.ndarray
    class_weight: ClassWeight

    @classmethod
    def of(
        cls, dataset: Dataset, preprocessor: Preprocessor, training: np.ndarray, class_weight: ClassWeight
    ) -> Self | None:
        """Pose it for some training cases, unless there is nothing to adjust for."""
        if not preprocessor.is_adjusted:
            return None
        design = preprocessor.design(dataset)
        return cls(dataset, preprocessor, design, training, training & dataset.targets.known, class_weight)

    @property
    def task(self) -> Task:
        """The task."""
        return task_of(self.dataset)

    @cached_property
    def projection(self) -> Projection:
        """Least squares on the same rows."""
        return Projection(self.design, self.rows.astype(float))

    def among(self, rows: np.ndarray) -> Self:
        """Fit on fewer rows."""
        return replace(self, rows=self.rows & rows)

    def knowing(self, training: np.ndarray) -> Self:
        """Pose it for fewer training cases, as if there were no others."""
        return replace(self, training=training, rows=self.rows & training)

    def among_all(self) -> Self:
        """Fit on all labelled training cases."""
        return replace(self, rows=self.training & self.dataset.targets.known)

    def fit(self, outputs: np.ndarray | None = None) -> ConfounderFit:
        """Fit beside some fixed (cases x outputs), by default none."""
        design = self.design
        basis = self._basis
        n_terms = design.covariates.shape[1]
        # So scaled, a small batch's intercept converges as fast as a large one's.
        batch_shares = np.bincount(design.batch_of, self.rows, design.n_batches) / self.rows.sum()
        units = torch.from_numpy(1 / np.sqrt(batch_shares + 1 / self._n_labels))[:, None]
        fixed = self._on_rows(np.zeros((len(self.rows), basis.shape[1])) if outputs is None else outputs)
        covariates = self._on_rows(self.projection.within)
        batch_of = torch.from_numpy(design.batch_of[self.rows])
        n_effects, n_outputs = basis.shape

        def split(parameters: Tensor) -> tuple[Tensor, Tensor]:
            coefficients, intercepts = parameters.split([n_terms * n_effects, design.n_batches * n_outputs])
            return coefficients.view(n_terms, n_effects), intercepts.view(-1, n_outputs) * units

        def cost(parameters: Tensor) -> Tensor:
            coefficients, intercepts = split(parameters)
            loss = self._loss(fixed + covariates @ coefficients @ torch.from_numpy(basis) + intercepts[batch_of])
            prior = (coefficients.square().sum() + intercepts.square().sum()) / (2 * _PRIOR_SD**2)
            return loss / max(self._objective.weights.sum(), 1e-30) + prior / self._n_labels

        size = n_terms * n_effects + design.n_batches * n_outputs
        coefficients, intercepts = (part.numpy() for part in split(torch.from_numpy(optimum(cost, size))))
        slopes = coefficients @ basis
        return ConfounderFit(coefficients, slopes, self.projection.within @ slopes + intercepts[design.batch_of])

    def intercepts(self, outputs: np.ndarray) -> np.ndarray:
        """Return the best constant to add to each output, whatever the batch."""
        n_cases = len(self.rows)
        alike = ConfounderDesign(np.zeros(n_cases, dtype=int), 1, np.empty((n_cases, 0)))
        return replace(self, design=alike).fit(outputs).offsets[0]

    def effects(self) -> pd.DataFrame | None:
        """Tabulate the covariates' effects in their own units, with 95% intervals and Wald tests.

        The genes are no part of this fit. They were regressed on the covariates, so beside them an effect would keep
        the chance error of the whole label, and get the standard error of what they leave.
        """
        terms = self.preprocessor.terms
        if not terms:
            return None
        fit = self.fit()
        errors, degrees_of_freedom = self._standard_errors(fit.offsets)
        spread = self.task.initial_scale(self.dataset.targets, self.training).spread
        per_unit = spread / np.array([term.sd for term in terms])[:, None]
        # The batches may leave nothing of a covariate.
        per_unit[self.projection.within[self.rows].std(axis=0) < 1e-3] = np.nan
        effect = (fit.coefficients * per_unit).ravel()
        error = (errors * per_unit).ravel()
        margin = stats.t.ppf(0.975, degrees_of_freedom) * error
        columns = {
            "on": list(self.task.effect_basis) * len(terms),
            "effect": effect,
            "ci_low": effect - margin,
            "ci_high": effect + margin,
            "pval": 2 * stats.t.sf(np.abs(effect / error), degrees_of_freedom),
        }
        return pd.DataFrame(columns, pd.Index([term.name for term in terms]).repeat(len(self._basis)))

    @torch.enable_grad()
    def _standard_errors(self, outputs: np.ndarray) -> tuple[np.ndarray, int]:
        """Return (terms x effects) from the loss's Hessian H, and the degrees of freedom.

        With groups or class weights they are at least the sandwich's (Liang and Zeger 1986): `H^-1 (sum g g') H^-1`
        over each group's gradient g.
        """
        targets = self.dataset.targets
        at = self._on_rows(outputs).requires_grad_()
        x = self._on_rows(np.column_stack([self.projection.within, np.ones(len(outputs))]))
        basis = torch.from_numpy(self._basis)
        shape = x.shape[1], len(basis)
        hessian = torch.autograd.functional.hessian(
            lambda step: self._loss(at + x @ step.view(shape) @ basis), at.new_zeros(shape).flatten()
        ).numpy()
        inverse = np.linalg.inv(hessian + 1e-9 * (1 + hessian.trace()) * np.eye(len(hessian)))
        loss = self._loss(at)
        n_fitted = x.shape[1] - 1 + len(np.unique(self.design.batch_of[self.rows]))
        inflation = self.rows.sum() / self._n_labels
        variances = inverse.diagonal() * self._objective.dispersion(loss.item(), n_fitted) * inflation

        groups = np.arange(len(x)) if targets.groups is None else targets.groups[self.rows]
        n_groups = len(np.unique(groups))
        degrees_of_freedom = max(min(n_groups - 1, self._n_labels - n_fitted), 1)
        if n_groups > 1 and (n_groups < len(x) or np.ptp(self._objective.weights[self.rows])):
            by_case = x[:, :, None] * (torch.autograd.grad(loss, at)[0] @ basis.T)[:, None]
            influences = one_hot(groups, groups.max() + 1).T @ by_case.flatten(1).numpy() @ inverse
            variances = np.maximum(variances, np.square(influences).sum(axis=0) * n_groups / degrees_of_freedom)
        return np.sqrt(variances).reshape(shape)[:-1], degrees_of_freedom

    @cached_property
    def _objective(self) -> Objective:
        return self.task.objective(self.dataset.targets, self.rows, self.training, self.class_weight)

    @cached_property
    def _n_labels(self) -> int:
        return max(self.dataset.targets.n_independent(self.rows), 1)

    @property
    def _basis(self) -> np.ndarray:
        return np.stack(list(self.task.effect_basis.values())).astype(float)

    def _loss(self, outputs: Tensor) -> Tensor:
        return self._objective.loss(outputs, torch.from_numpy(np.flatnonzero(self.rows)))

    def _on_rows(self, by_case: np.ndarray) -> Tensor:
        return torch.from_numpy(by_case[self.rows]).double()
