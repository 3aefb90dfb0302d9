from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from scbinn._data import Dataset


class Estimator(ABC):
    """A learner with its preprocessing and its task. `rows` is a boolean mask over a dataset's cases.

    Attributes
    ----------
    prior
        After a fit that follows how common the classes are, the shares that its probabilities assume.
    """

    prior: np.ndarray | None = None

    @abstractmethod
    def fit(
        self,
        dataset: Dataset,
        rows: np.ndarray,
        *,
        senders: np.ndarray | None = None,
        rng: int | np.random.Generator | None = 0,
    ) -> Self:
        """Learn from some rows.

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

    @property
    @abstractmethod
    def n_parameters(self) -> int:
        """The number of fitted parameters that are in use."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A hash of the settings."""
