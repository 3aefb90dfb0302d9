"""From arrays to a trained network. Validation rows reach neither its weights nor its statistics."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scbinn._encoder import Encoder
from scbinn._messages import logger
from scbinn._scaling import Scaler, report_missing

from ._batch import Batch
from ._loop import FitOptions, run_epochs
from ._network import Network
from ._seed import seeded


@dataclass(frozen=True)
class Fitted:
    """All that training learns. `class_means` holds each class's standardised features."""

    network: Network
    scaler: Scaler
    class_means: np.ndarray
    class_sizes: np.ndarray
    history: pd.DataFrame
    best_epoch: int

    def mean_of_others(self, target: int) -> np.ndarray:
        """Average the standardised features of the training cells that are not of the target class."""
        weights = np.where(np.arange(len(self.class_sizes)) == target, 0, self.class_sizes)
        return np.average(self.class_means, axis=0, weights=weights)


def fit(
    x: sparse.csr_array,
    graph: sparse.csr_array | None,
    labels: np.ndarray,
    held_out: np.ndarray,
    *,
    masks: Sequence[sparse.csr_array],
    encoder: Encoder,
    normalize: bool | None,
    class_weights: np.ndarray,
    options: FitOptions,
    rng: np.random.Generator,
) -> Fitted:
    """Train on the rows that are not `held_out`, and validate on those that are."""
    rows = np.flatnonzero(~held_out)
    scaler = Scaler.fit(x[rows], normalize=normalize)
    _report(scaler, x, chosen=normalize is not None)
    features = scaler.transform(x[rows])
    training = Batch.of(features, _among(graph, rows), labels[rows])
    members = [np.flatnonzero(labels[rows] == label) for label in range(len(class_weights))]
    class_means = np.stack([features.mean(cells) for cells in members])

    validation = None
    if held_out.any():
        # Validation cells may receive from training cells, as they will when the whole graph is predicted.
        parts = np.arange(len(labels)) if graph is None else connected_components(graph, connection="weak")[1]
        rows = np.flatnonzero(np.isin(parts, parts[held_out]))
        validation = Batch.of(scaler.transform(x[rows]), _among(graph, rows), np.where(held_out, labels, -1)[rows])

    with seeded(int(rng.integers(2**63))):
        network = Network(masks, encoder, len(class_weights))
    history, best_epoch = run_epochs(network, training, validation, class_weights, options, rng)
    return Fitted(network, scaler, class_means, np.array([len(cells) for cells in members]), history, best_epoch)


def _among(graph: sparse.csr_array | None, rows: np.ndarray) -> sparse.csr_array | None:
    return None if graph is None else graph[rows][:, rows]


def _report(scaler: Scaler, x: sparse.csr_array, *, chosen: bool) -> None:
    steps = "standardised"
    if scaler.counts is not None:
        steps = f"normalised to {scaler.counts.sum():,.0f} per cell, log-transformed and {steps}"
    reason = "As set by normalize=, the values" if chosen else f"The values look like {scaler.profile.kind}, and"
    logger.info(f"{reason} are {steps}.")
    report_missing(x)
