"""The shares of the classes that some probabilities assume."""

from collections.abc import Iterable

import numpy as np
import pandas as pd


def without_priors(probabilities: np.ndarray, priors: np.ndarray) -> np.ndarray:
    """Return the probabilities for a population in which all classes are equally common, by Bayes' rule."""
    likelihoods = probabilities / priors
    return likelihoods / likelihoods.sum(axis=1, keepdims=True)


def prior_titles(classes: Iterable[object]) -> list[str]:
    """Name their columns in `CrossValidation.predictions`."""
    return [f"prior({label})" for label in classes]


def priors_of(predictions: pd.DataFrame, classes: Iterable[object]) -> np.ndarray | None:
    """Return those columns of one model, if it has them."""
    priors = predictions.reindex(columns=prior_titles(classes)).to_numpy(float)
    return None if np.isnan(priors).all() else priors
