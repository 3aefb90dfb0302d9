"""A simple model: the network's preprocessing, a representation, and a learner on that."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
import torch

from scbinn._base.blas import one_blas_thread
from scbinn._base.hashing import fingerprint
from scbinn._compose import class_shares, offsets_for
from scbinn._data import Dataset, Preprocessor, Splits
from scbinn._learners import FitOptions, Fitted, Matrix, Problem, draw_splits, select_features
from scbinn._predictor import GeneOutputs
from scbinn._tasks import task_of

from .._estimator import Estimator
from ._representations import Inputs, Representation
from ._values import SelectedValues

Learner = Callable[[Any, Problem], Fitted]


class SimpleEstimator(Estimator):
    """A learner on a representation, with so many folds to tune on. It heeds `class_weight` and `n_top_features`."""

    def __init__(self, representation: Representation, learner: Learner, options: FitOptions, n_folds: int = 0) -> None:
        self.representation = representation
        self.learner = learner
        self.n_folds = n_folds
        self.class_weight = options.class_weight
        self.n_top_features = options.n_top_features

    def fit(
        self,
        dataset: Dataset,
        rows: np.ndarray,
        *,
        senders: np.ndarray | None = None,
        rng: int | np.random.Generator | None = 0,
    ) -> Self:
        """Learn from some rows. Messages follow the dataset's graph as it is, so it must have been cut if need be."""
        rng = np.random.default_rng(rng)
        rows = rows & self.covered(dataset)
        cells = rows[dataset.case_of] & dataset.is_measured(list(dataset.matrices))
        self.task = task_of(dataset)
        self.scale = self.task.initial_scale(dataset.targets, rows)
        self.preprocessor = Preprocessor.fit(dataset, cells)
        self.selected = select_features(dataset, cells, self.preprocessor.scalers, self.n_top_features)
        x = self.representation.fit_transform(self._inputs(dataset), rows)
        splits = draw_splits(dataset, rows, self.n_folds, rng, nested=False) if self.n_folds else Splits.none(rows)
        problem = Problem(dataset, splits, self.class_weight, int(rng.integers(2**31))).adjusted_by(self.preprocessor)
        with one_blas_thread():
            fitted = self.learner(x, problem)
        self.terms = fitted.terms
        self.offsets = offsets_for(fitted, problem, partial(self._gene_outputs, x, dataset, rows))
        shift, self.prior = class_shares(fitted, problem)
        self.scale = self.scale._replace(shift=shift)
        return self

    def predict(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Predict for some rows."""
        rows = rows & self.covered(dataset)
        x = self.representation.transform(self._inputs(dataset), rows)
        infers_levels = self.offsets is not None and self.offsets.needs_unaligned(dataset)
        genes = self._gene_outputs(x, dataset, rows, unaligned=infers_levels)
        outputs = genes.aligned
        if self.offsets is not None:
            outputs = self.task.widened(*self.offsets.apply(dataset, self.preprocessor, genes))
        return self.task.link(self.scale(outputs))

    def covered(self, dataset: Dataset) -> np.ndarray:
        """Mark the cases that have a measured cell."""
        return dataset.cases_with(dataset.is_measured(list(dataset.matrices)))

    def reads(self, dataset: Dataset) -> Dataset:
        """Keep all of it."""
        return dataset

    @property
    def n_parameters(self) -> int:
        """The number of leaves, or else of intercepts, covariates' slopes and coefficients that are not zero."""
        if self.terms.nonlinear is not None:
            return self.terms.nonlinear.n_leaves
        n_weights = sum(np.count_nonzero(weights) for weights, _ in self.terms.linear.values())
        return int(n_weights) + len(self.preprocessor.terms) * len(self.task.effect_basis) + len(self.task.columns)

    @property
    def fingerprint(self) -> str:
        """A hash of the settings, as long as it is not fitted."""
        return fingerprint(self)

    def _inputs(self, dataset: Dataset) -> Inputs:
        return Inputs(dataset, SelectedValues.of(dataset, self.preprocessor, self.selected))

    def _gene_outputs(self, x: Any, dataset: Dataset, rows: np.ndarray, *, unaligned: bool) -> GeneOutputs:
        aligned = self._outputs(x, rows)
        if not unaligned or self.preprocessor.batches is None:
            return GeneOutputs(aligned)
        as_measured = Inputs(dataset, self._inputs(dataset).values.unaligned())
        return GeneOutputs(aligned, self._outputs(self.representation.transform(as_measured, rows), rows))

    def _outputs(self, x: Any, rows: np.ndarray) -> np.ndarray:
        """Return all cases' unscaled outputs, given the representation of some rows."""
        outputs = np.full((len(rows), len(self.task.columns)), np.nan)
        outputs[rows] = 0 if self.terms.nonlinear is None else self.terms.nonlinear(x)
        for weights, bias in self.terms.linear.values():
            outputs[rows] += as_matrix(x).matmat(torch.from_numpy(weights[:, 0])).numpy() + bias
        return outputs


def as_matrix(x: Matrix | np.ndarray) -> Matrix:
    """Take any representation."""
    return x if isinstance(x, Matrix) else Matrix.of_table(x)
