"""What the simple models share: the network's preprocessing, then a representation."""

from abc import abstractmethod
from typing import Any, Self

import numpy as np

from scbinn._base.blas import one_blas_thread
from scbinn._base.hashing import fingerprint
from scbinn._dataset import Dataset
from scbinn._tasks import task_of

from ._confounding import ConfounderRegression, GeneOutputs, Offsets
from ._estimator import Estimator, Weights
from ._options import FitOptions
from ._representations import Inputs, Nothing, Representation
from ._selection import select_features
from ._values import SelectedValues


class SimpleEstimator(Estimator):
    """A learner on a representation. Of the options it heeds `class_weight` and `n_top_features`."""

    def __init__(self, representation: Representation, options: FitOptions) -> None:
        self.representation = representation
        self.class_weight = options.class_weight
        self.n_top_features = options.n_top_features

    def fit(
        self,
        dataset: Dataset,
        rows: np.ndarray,
        *,
        start: Weights | None = None,
        senders: np.ndarray | None = None,
        rng: int | np.random.Generator | None = 0,
    ) -> Self:
        """Learn from some rows. Messages follow the dataset's graph as it is, so it must have been cut if need be."""
        rows = rows & self.covered(dataset)
        cells = rows[dataset.case_of] & dataset.is_measured(list(dataset.matrices))
        self.task = task_of(dataset)
        self.scale = self.task.initial_scale(dataset.targets, rows)
        self.preprocessor = dataset.fit_preprocessor(cells)
        self.selected = select_features(dataset, cells, self.preprocessor.scalers, self.n_top_features)
        x = self.representation.fit_transform(self._inputs(dataset), rows)
        regression = ConfounderRegression.of(dataset, self.preprocessor, rows, self.class_weight)
        known = None if regression is None else regression.fit().offsets
        with one_blas_thread():
            held_out = self._fit(x, dataset, rows, known, start, np.random.default_rng(rng))
        self.offsets = None
        if regression is not None:
            genes = self._gene_outputs(x, dataset, rows, unaligned=held_out is not None)
            self.offsets = Offsets.fit(regression, genes, held_out)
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
    def fingerprint(self) -> str:
        """A hash of the settings, as long as it is not fitted."""
        return fingerprint(self)

    @abstractmethod
    def _fit(
        self,
        x: Any,
        dataset: Dataset,
        rows: np.ndarray,
        known: np.ndarray | None,
        start: Weights | None,
        rng: np.random.Generator,
    ) -> np.ndarray | None:
        """Learn what the `known` offsets leave of the training rows. Return their out-of-fold outputs, if any."""

    @abstractmethod
    def _outputs(self, x: Any) -> np.ndarray:
        """Return the unscaled outputs for the rows of a representation."""

    def _inputs(self, dataset: Dataset) -> Inputs:
        return Inputs(dataset, SelectedValues.of(dataset, self.preprocessor, self.selected))

    def _gene_outputs(self, x: Any, dataset: Dataset, rows: np.ndarray, *, unaligned: bool) -> GeneOutputs:
        aligned = self._of_all_cases(x, rows)
        if not unaligned or self.preprocessor.batches is None:
            return GeneOutputs(aligned)
        as_measured = Inputs(dataset, self._inputs(dataset).values.unaligned())
        return GeneOutputs(aligned, self._of_all_cases(self.representation.transform(as_measured, rows), rows))

    def _of_all_cases(self, x: Any, rows: np.ndarray) -> np.ndarray:
        outputs = np.full((len(rows), len(self.task.columns)), np.nan)
        outputs[rows] = self._outputs(x)
        return outputs


class CovariatesEstimator(SimpleEstimator):
    """The covariates alone."""

    def __init__(self, options: FitOptions) -> None:
        super().__init__(Nothing(), options)

    def weights(self) -> Weights:
        """Return the covariates' `slopes`."""
        return {} if self.offsets is None else {"slopes": self.offsets.slopes.copy()}

    @property
    def n_parameters(self) -> int:
        """The number of slopes and intercepts."""
        return len(self.preprocessor.terms) * len(self.task.effect_basis) + len(self.task.columns)

    def _fit(self, *_: Any) -> None:  # type: ignore[override]
        """Leave all to the offsets."""

    def _outputs(self, x: np.ndarray) -> np.ndarray:
        return np.zeros((len(x), len(self.task.columns)))
