"""From values to a trained network. Validation cases reach neither its weights nor its statistics."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scbinn._messages import logger, of
from scbinn._scaling import Normalize, Scaler
from scbinn.nn._kernels import kernel_threads

from ._batch import Batches
from ._cohort import Cohort, Outcome
from ._design import Design
from ._loop import run_epochs
from ._memory import Footprint
from ._network import Network
from ._objective import CrossEntropy, Objective, PartialLikelihood, SquaredError
from ._options import FitOptions
from ._plan import TrainingPlan
from ._reference import ClassMeans, class_means
from ._regions import Region, plan_regions
from ._seed import seeded


@dataclass(frozen=True)
class Fitted:
    """All that training learns. `design` has the masks as they were trained, and `degree` is a cell's mean senders."""

    design: Design
    network: Network
    scalers: dict[str, Scaler]
    class_means: dict[str, ClassMeans]
    history: pd.DataFrame
    best_epoch: int
    degree: float
    rank: int = 0


def fit(
    cohort: Cohort,
    outcome: Outcome,
    design: Design,
    training: np.ndarray,
    validation: np.ndarray,
    *,
    normalize: Mapping[str, tuple[Normalize, bool]],
    class_weights: np.ndarray,
    options: FitOptions,
    rng: np.random.Generator,
) -> Fitted:
    """Train on the cases of one boolean mask, and validate on those of another.

    `normalize` has the user's choice for each modality, and whether it holds antibodies.
    """
    batch_seed, weight_seed, step_seed = rng.integers(2**31, size=3).tolist()
    design, cells = design.wired(rng), cohort.cells(training)
    footprint = Footprint.of(design, cohort)
    regions = plan_regions(
        cohort, training, footprint, options.batch_size, min_batches=options.n_processes, seed=batch_seed
    )
    _report_batches(regions, design, len(cells))
    n_batches = len(regions)
    if validation.any():
        # Validation cells may receive from training cells, as they will when the whole graph is predicted.
        regions += plan_regions(cohort, validation, footprint, options.batch_size, senders=training)

    degree = cohort.mean_degree(cells)
    if cohort.graph is not None and degree < 1:
        logger.warning(
            f"Cells have only {degree:.1f} neighbours. Check the graph's radius, or rebuild it after subsetting."
        )
    is_training = training[cohort.case_of] & cohort.is_read
    scalers = {name: _scaler(cohort, name, is_training, *normalize[name]) for name in cohort.values}
    with seeded(weight_seed):
        network = Network(design, max(1, len(outcome.classes)))
    if outcome.task == "regression":
        network.centre.fill_(np.nanmean(outcome.values[training]))
        network.spread.fill_(np.nanstd(outcome.values[training]))
    objectives = [_objective(outcome, among, network, class_weights) for among in (training, validation)]

    with kernel_threads(options.n_devices):
        batches = Batches.load(cohort, scalers, regions)
        seen, unseen = batches.pick(range(n_batches)), batches.pick(range(n_batches, len(regions)))
        history, best_epoch, rank = run_epochs(TrainingPlan(network, (seen, unseen), objectives, options, step_seed))
        network.cpu().calibrate(seen)
        values = outcome.values
        if outcome.task == "survival":
            values = network.predict(seen, len(values))[:, 0].numpy()
            network.centre.fill_(-np.nanmean(values))
        if outcome.task != "classification":
            values = np.where(np.isnan(values), np.nan, values > np.nanmean(values[training]))
        means = {name: class_means(seen, name, cohort, values, max(2, len(outcome.classes))) for name in network.names}
    return Fitted(design, network, scalers, means, history, best_epoch, degree, rank)


def _objective(outcome: Outcome, among: np.ndarray, network: Network, class_weights: np.ndarray) -> Objective:
    if outcome.task == "classification":
        return CrossEntropy(outcome, among, class_weights)
    if outcome.task == "regression":
        return SquaredError(outcome, among, float(network.centre), float(network.spread))
    return PartialLikelihood(outcome, among)


def _scaler(cohort: Cohort, name: str, cells: np.ndarray, normalize: Normalize, antibodies: bool) -> Scaler:
    scaler = Scaler.fit(lambda: cohort.values[name].among(cells), normalize=normalize, antibodies=antibodies)
    if not scaler.profile.n_values:
        logger.warning(f"The training cells have no values{of(name)} but zeros, so those features have no effect.")
    elif normalize is None:
        logger.info(f"The values{of(name)} look like {scaler.profile.kind}, and are {scaler.steps}.")
    else:
        logger.info(f"As set by normalize=, the values{of(name)} are {scaler.steps}.")
    scaler.profile.report_missing(name)
    return scaler


def _report_batches(regions: list[Region], design: Design, n_cells: int) -> None:
    if len(regions) == 1:
        return
    logger.info(f"An epoch has {len(regions):,} batches of about {n_cells // len(regions):,} cells.")
    batch_norm = any(branch.encoder.norm == "batch" for branch in design.branches.values())
    if design.pooled and batch_norm and min(len(region.cases) for region in regions) == 1:
        logger.warning("BatchNorm erases what marks a sample that is alone in its batch. Raise batch_size.")
