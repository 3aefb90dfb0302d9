"""From values to a trained network. Validation rows reach neither its weights nor its statistics."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from scbinn._encoder import Encoder
from scbinn._messages import logger
from scbinn._scaling import Scaler
from scbinn.nn import _ops
from scbinn.nn._kernels import kernel_threads
from scbinn.nn._pattern import Pattern

from ._batch import Batches
from ._loop import run_epochs
from ._memory import Footprint
from ._network import Network
from ._options import FitOptions
from ._plan import TrainingPlan
from ._regions import plan_regions
from ._seed import seeded

if TYPE_CHECKING:
    from scbinn._values import Values


@dataclass(frozen=True)
class Fitted:
    """All that training learns. `class_means` are standardised, and `degree` is a cell's mean number of senders."""

    network: Network
    scaler: Scaler
    class_means: np.ndarray
    class_sizes: np.ndarray
    history: pd.DataFrame
    best_epoch: int
    degree: float
    rank: int = 0

    def mean_of_others(self, target: int) -> np.ndarray:
        """Average the standardised features of the training cells that are not of the target class."""
        weights = np.where(np.arange(len(self.class_sizes)) == target, 0, self.class_sizes)
        return np.average(self.class_means, axis=0, weights=weights)


def fit(
    values: "Values",
    graph: sparse.csr_array | None,
    labels: np.ndarray,
    training: np.ndarray,
    validation: np.ndarray,
    *,
    masks: Sequence[sparse.csr_array],
    encoder: Encoder,
    normalize: bool | None,
    class_weights: np.ndarray,
    options: FitOptions,
    rng: np.random.Generator,
) -> Fitted:
    """Train on some rows and validate on others. Chance goes by the order in which the rows are listed."""
    batch_seed, weight_seed, step_seed = rng.integers(2**31, size=3).tolist()
    footprint = Footprint.of(masks, encoder.n_heads, values.n_stored / values.shape[0])
    regions = plan_regions(
        graph, training, footprint, options.batch_size, min_batches=options.n_processes, seed=batch_seed
    )
    n_batches = len(regions)
    if n_batches > 1:
        logger.info(f"An epoch has {n_batches:,} batches of about {len(training) // n_batches:,} cells.")
    if len(validation):
        # Validation cells may receive from training cells, as they will when the whole graph is predicted.
        cells = np.concatenate([training, validation])
        regions += plan_regions(
            graph, cells, footprint, options.batch_size, wanted=np.arange(len(cells)) >= len(training)
        )

    degree = 0.0 if graph is None else float(np.diff(graph.indptr)[training].mean())
    if graph is not None and degree < 1:
        logger.warning(
            f"Cells have only {degree:.1f} neighbours. Check the graph's radius, or rebuild it after subsetting."
        )

    is_training = np.bincount(training, minlength=len(labels)) > 0
    scaler = Scaler.fit(lambda: values.rows(is_training), normalize=normalize)
    _report(scaler, chosen=normalize is not None)
    with seeded(weight_seed):
        network = Network(masks, encoder, len(class_weights))
    with kernel_threads(options.n_devices):
        batches = Batches.load(values, scaler, regions)
        seen, unseen = batches.pick(range(n_batches)), batches.pick(range(n_batches, len(regions)))
        history, best_epoch, rank = run_epochs(
            TrainingPlan(network, seen, unseen, labels, class_weights, options, step_seed)
        )
        network.cpu().calibrate(seen)
        sizes = np.bincount(labels[is_training & (labels >= 0)])
        class_means = _class_sums(seen, torch.tensor(labels), len(sizes)) / sizes[:, None]
    return Fitted(network, scaler, class_means, sizes, history, best_epoch, degree, rank)


def _class_sums(batches: Batches, labels: torch.Tensor, n_classes: int) -> np.ndarray:
    """Sum the standardised features by class."""
    shape = n_classes, len(batches.offset)
    rows, columns = torch.ones(shape).nonzero().T
    everywhere, sums = Pattern(rows, columns, shape), np.zeros(shape)
    for batch in batches:
        members = (labels[batch.rows, None] == torch.arange(n_classes)) & batch.own[:, None]
        sums += _ops.edge_sums(batch.x, everywhere, members.float()).view(shape).numpy()
    return sums


def _report(scaler: Scaler, *, chosen: bool) -> None:
    steps = "standardised"
    if scaler.counts is not None:
        steps = f"normalised to {scaler.counts.sum():,.0f} per cell, log-transformed and {steps}"
    reason = "As set by normalize=, the values" if chosen else f"The values look like {scaler.profile.kind}, and"
    logger.info(f"{reason} are {steps}.")
    scaler.profile.report_missing()
