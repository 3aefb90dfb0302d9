"""Which cases stand for a class."""

from collections.abc import Sequence

import numpy as np

from scbinn._batching import LoadedData
from scbinn._estimators import BINNEstimator


def cases_of_classes(
    estimator: BINNEstimator, loaded: LoadedData, classes: Sequence[int], rows: np.ndarray
) -> tuple[np.ndarray, str]:
    """Mark the `rows` that are labelled as one of some classes or, if none is, predicted so. Also says which."""
    labels = estimator.labelled_classes(loaded.dataset)
    if labels is not None:
        labelled = rows & np.isin(labels, classes)
        if labelled.any():
            return labelled, "labelled"
    return rows & np.isin(estimator.predicted_classes(loaded), classes), "predicted"
