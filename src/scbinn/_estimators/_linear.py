from typing import Any, NamedTuple

import numpy as np
import torch

from scbinn._dataset import Dataset, assign_folds, count_units
from scbinn._tasks import Objective

from ._elastic_net import ElasticNet
from ._estimator import Weights
from ._linear_path import Design, TableDesign
from ._objectives import with_offsets
from ._options import FitOptions
from ._representations import Representation
from ._simple import SimpleEstimator

_PENALTY_STEP = 10**0.5
_N_PENALTIES = 13
_N_INNER_FOLDS = 3
_PATIENCE = 2


class _InnerFold(NamedTuple):
    """The loss without some `rows`, and that on those. Only the second has the offsets."""

    training: Objective
    held_out: Objective
    rows: np.ndarray


class LinearEstimator(SimpleEstimator):
    """Penalised logistic, linear or Cox regression, with the penalty that has the lowest loss on inner folds."""

    def __init__(self, representation: Representation, options: FitOptions, l1_ratio: float = 0) -> None:
        super().__init__(representation, options)
        self.l1_ratio = l1_ratio

    def weights(self) -> Weights:
        """Return the `coefficients` and `intercepts`."""
        return {"coefficients": self.coefficients.copy(), "intercepts": self.intercepts.copy()}

    @property
    def n_parameters(self) -> int:
        """The number of intercepts and of coefficients that are not zero."""
        return int(np.count_nonzero(self.coefficients)) + len(self.intercepts)

    def _fit(
        self,
        x: Any,
        dataset: Dataset,
        rows: np.ndarray,
        known: np.ndarray | None,
        start: Weights | None,
        rng: np.random.Generator,
    ) -> np.ndarray | None:
        folds = self._inner_folds(dataset, rows, known, rng)
        whole = self._objective(dataset, rows, rows)
        objectives = [*(fold.training for fold in folds), whole]
        model = ElasticNet(_as_design(x), objectives, len(self.task.columns), self.l1_ratio, rows=rows, offsets=known)
        step = _PENALTY_STEP**0.5 if self.l1_ratio else _PENALTY_STEP
        penalties = model.largest_penalty() / step ** np.arange(1, _N_PENALTIES + 1)
        if not folds:
            penalties = penalties[[_N_PENALTIES // 3]]
        # The penalty weakens while the loss on the inner folds falls.
        losses = []
        for solution in model.path(penalties.tolist(), start):
            losses.append(_held_out_loss(folds, rows, solution.outputs))
            n_since_best = len(losses) - 1 - np.argmin(losses)
            if not n_since_best:
                best = solution
            if n_since_best >= _PATIENCE:
                break
        self.coefficients = best.coefficients[:, -1].astype(float)
        self.intercepts = best.intercepts[-1].astype(float)
        out_of_fold = np.full((len(rows), len(self.intercepts)), np.nan)
        for fit, fold in enumerate(folds):
            out_of_fold[fold.rows] = best.outputs[fold.rows[rows], fit]
        return out_of_fold if folds else None

    def _outputs(self, x: Any) -> np.ndarray:
        coefficients = torch.from_numpy(self.coefficients).float()
        return _as_design(x).times(coefficients).numpy() + self.intercepts

    def _objective(self, dataset: Dataset, rows: np.ndarray, training: np.ndarray) -> Objective:
        return self.task.objective(dataset.targets, rows, training, self.class_weight)

    def _inner_folds(
        self, dataset: Dataset, rows: np.ndarray, known: np.ndarray | None, rng: np.random.Generator
    ) -> list[_InnerFold]:
        targets = dataset.targets
        strata = self.task.strata(targets, rows)
        n_folds = min(_N_INNER_FOLDS, count_units(strata, targets.groups))
        fold_of = assign_folds(strata, targets.groups, dataset.case_order, n_folds, rng)
        folds = []
        for fold in range(fold_of.max() + 1):
            rest = rows & (fold_of != fold)
            if self.task.is_learnable(targets, rest):
                is_judged = rows & ~rest
                if self.task.classes:
                    # The loss on a class that a fit never saw grows without end, whatever the penalty.
                    is_judged &= np.isin(targets.values, np.unique(targets.values[rest]))
                held_out = with_offsets(self._objective(dataset, is_judged, rest), known)
                if held_out.weights.any():
                    folds.append(_InnerFold(self._objective(dataset, rest, rest), held_out, rows & ~rest))
        return folds


def _as_design(x: Design | np.ndarray) -> Design:
    return x if isinstance(x, Design) else TableDesign(x, np.ones(len(x), dtype=bool))


def _held_out_loss(folds: list[_InnerFold], rows: np.ndarray, outputs: np.ndarray) -> float:
    """Sum over the folds, given (marked cases x fits x outputs)."""
    total = 0.0
    for fit, fold in enumerate(folds):
        own = torch.from_numpy(outputs.compress(fold.rows[rows], axis=0)[:, fit]).double()
        total += fold.held_out.loss(own, torch.from_numpy(np.flatnonzero(fold.rows))).item()
    return total
