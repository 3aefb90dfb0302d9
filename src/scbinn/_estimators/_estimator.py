from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Self, TypeAlias

import numpy as np

from scbinn._dataset import Dataset

Weights: TypeAlias = Mapping[str, np.ndarray]


class Estimator(ABC):
    """A model that owns its preprocessing and its task. `rows` is a boolean mask over a dataset's cases.

    Attributes
    ----------
    tried_nonlinear
        Whether a nonlinear path had a chance to count. If not, how it is trained has no bearing on any prediction.
    """

    tried_nonlinear = False

    @abstractmethod
    def fit(
        self,
        dataset: Dataset,
        rows: np.ndarray,
        *,
        start: Weights | None = None,
        senders: np.ndarray | None = None,
        rng: int | np.random.Generator | None = 0,
    ) -> Self:
        """Learn from some rows, beginning at another fit's `weights` if given a `start`.

        The labels and values of other rows reach no statistic. Rows among `senders` pass messages all the same.
        """

    @abstractmethod
    def predict(self, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
        """Return (cases x outputs): probabilities, values or risks for some rows, and NaN for the others."""

    @abstractmethod
    def covered(self, dataset: Dataset) -> np.ndarray:
        """Mark the cases that this model can predict."""

    @abstractmethod
    def reads(self, dataset: Dataset) -> Dataset:
        """Cut a dataset down to the features, columns and graph that this model depends on."""

    @abstractmethod
    def weights(self) -> Weights:
        """Return copies of the fitted weights, by name."""

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of fitted parameters that are in use."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the settings."""
