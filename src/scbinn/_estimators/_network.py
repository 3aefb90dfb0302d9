"""From a dataset to a trained network, and from that to predictions."""

from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from scbinn._base.arguments import check_count
from scbinn._base.blas import one_blas_thread
from scbinn._base.hashing import fingerprint
from scbinn._base.hazards import BaselineHazard
from scbinn._base.messages import logger
from scbinn._batching import Batches, BatchPlan, Coverage, LoadedData, MemoryEstimate, plan_batches
from scbinn._dataset import Dataset, Preprocessor, Setup, damped_sd
from scbinn._tasks import Task, task_of
from scbinn.nn._kernels import kernel_threads

from ._architecture import Architecture
from ._cell_types import CellTypes
from ._class_means import ClassMeans, class_means
from ._confounding import Offsets
from ._estimator import Estimator, Weights
from ._fine_tuning import fine_tune
from ._importance import Trials, feature_gains
from ._module import Network
from ._options import FitOptions
from ._outputs import gene_outputs
from ._seed import seeded
from ._signal import Signal
from ._sketches import sketch_cells
from ._subsample import drawn_cells
from ._training import Trainer
from ._two_paths import Fit, fit_one_path, fit_two_paths
from ._validation import report_validation, split_validation
from ._weights import get_weights


class NetworkEstimator(Estimator):
    """A pathway-masked network. `fit` sets the attributes below, and validation cases reach none of the learned ones.

    With a fitted `reference`, it keeps that one's preprocessing, cell types and scale, and fine-tunes its weights.

    Attributes
    ----------
    network
        Its own `architecture` has the masks as they were trained: after feature selection, and rewired in a control.
    offsets
        What batches and covariates add to the network's outputs.
    doubt
        What is added to the outputs of a case that has none of the model's signal, so that they say "don't know".
    baseline_hazard
        For survival.
    class_means
        By branch.
    cell_types
        Those that a pooled model with a linear path reads.
    held_out
        With a linear path, the scores on the inner folds.
    sketches
        A few numbers for each training cell, by which it is known again.
    history, best_epoch
        A row per epoch, and the epoch whose weights the network has.
    degree
        The mean number of senders of a training cell.
    trials
        Those that showed the nonlinear path to add to the linear one, if they did. They are not saved.
    training_cells, validation_cells
        Their places in the training data. They are not saved.
    rank
        That of this process, among those that trained together.
    """

    setup: Setup
    task: Task
    network: Network
    preprocessor: Preprocessor
    class_means: dict[str, ClassMeans]
    history: pd.DataFrame
    best_epoch: int
    degree: float
    offsets: Offsets | None = None
    doubt: np.ndarray | None = None
    trials: Trials | None = None
    baseline_hazard: BaselineHazard | None = None
    cell_types: CellTypes | None = None
    sketches: np.ndarray | None = None
    held_out: pd.DataFrame | None = None
    training_cells: np.ndarray | None = None
    validation_cells: np.ndarray | None = None
    rank = 0

    def __init__(self, architecture: Architecture, options: FitOptions, reference: Self | None = None) -> None:
        self.architecture = architecture
        self.options = options
        self.reference = reference

    def fit(
        self,
        dataset: Dataset,
        rows: np.ndarray,
        *,
        start: Weights | None = None,
        senders: np.ndarray | None = None,
        rng: int | np.random.Generator | None = 0,
    ) -> Self:
        """Train on some rows, less those that the options hold out for validation."""
        rng = np.random.default_rng(rng)
        coverage = self.architecture.coverage(dataset)
        cells = drawn_cells(coverage, rows, rng) if self._sets_own_schedule else None
        if cells is None:
            self._fit(coverage, rows, start, senders, rng)
            return self
        logger.info(f"Fitting on {np.sum(rows & cells):,} of the cells, at random. With max_epochs, all are used.")
        drawn = self.architecture.coverage(coverage.dataset.of_cells(cells))
        self._fit(drawn, rows[cells], start, None if senders is None else senders[cells], rng)
        self.training_cells = np.flatnonzero(cells)[self.training_cells]
        self.trials = self.trials and self.trials.among_all(cells)
        return self

    @property
    def _sets_own_schedule(self) -> bool:
        return bool(self.architecture.linear_branches) and self.options.leaves_schedule_open and self.reference is None

    def _fit(
        self,
        coverage: Coverage,
        rows: np.ndarray,
        start: Weights | None,
        senders: np.ndarray | None,
        rng: np.random.Generator,
    ) -> None:
        dataset = coverage.dataset
        self.setup = dataset.setup
        self.task = task_of(dataset)
        validation = split_validation(dataset, rows & coverage.covered, self.options.validation_share, rng)
        training = rows & coverage.covered & ~validation
        logger.info(self.task.describe(dataset.targets, self.setup.noun))
        report_validation(dataset, training, validation)
        self.training_cells = np.flatnonzero(coverage.is_read_in(training))
        self.validation_cells = np.flatnonzero(coverage.is_read_in(validation))

        batch_seed, weight_seed, step_seed = rng.integers(2**31, size=3).tolist()
        self.task.case_weights(dataset.targets, training, self.options.class_weight)  # Refuses bad ones early.
        plans = self._plan_training(coverage, training, senders, batch_seed)
        validation_plans = self._plan_validation(coverage, validation, training, senders)
        self.preprocessor = self._fit_preprocessor(coverage, training)
        self.cell_types = self._find_cell_types(coverage, training, rng)

        with kernel_threads(self.options.n_devices), one_blas_thread():
            all_batches = self._load(coverage, plans + validation_plans)
            loaded = LoadedData(coverage, all_batches.pick(range(len(plans))))
            trainer = Trainer(
                architecture=self.architecture,
                options=self.options,
                preprocessor=self.preprocessor,
                loaded=loaded,
                validation=validation,
                validation_batches=all_batches.pick(range(len(plans), len(all_batches))),
                start=start,
                reference=None if self.reference is None else self.reference.network,
                weight_seed=weight_seed,
                step_seed=step_seed,
            )
            if self.reference is not None:
                fit = fine_tune(self.reference, trainer, training, rng)
            elif self.architecture.linear_branches:
                fit = fit_two_paths(trainer, training, rng)
            else:
                fit = fit_one_path(trainer, training, rng)
            self._finish(fit, loaded, training)

    def learn_to_impute(self, dataset: Dataset) -> None:
        """Fit the factor models behind `fill_missing`, on the training data. Cross-validation needs none."""
        if self.reference is None:
            assert self.training_cells is not None
            dataset = dataset.with_features(self.architecture.features)
            cells = np.bincount(self.training_cells, minlength=dataset.n_cells) > 0
            self.preprocessor = self.preprocessor.with_factor_models(dataset, cells)

    def predict(self, dataset: Dataset, rows: np.ndarray | None = None, *, batch_size: int | None = None) -> np.ndarray:
        """Predict for some rows, by default all. Every cell of the dataset may send messages."""
        with kernel_threads():
            return self.predict_loaded(self.load(dataset, rows, batch_size=batch_size))

    def load(
        self, dataset: Dataset, rows: np.ndarray | None = None, *, batch_size: int | None = None, copies: int = 1
    ) -> LoadedData:
        """Standardise and batch some rows, for work that goes over them more than once.

        `copies` is for work that holds several passes in memory.
        """
        if batch_size is not None:
            check_count("batch_size", batch_size)
        coverage = self.architecture.coverage(dataset)
        rows = coverage.covered if rows is None else rows & coverage.covered
        memory = self.network.architecture.memory_estimate(coverage, copies=copies)
        if not self.network.has_nonlinear_path:
            memory = memory.for_products()
        plans = plan_batches(coverage, rows, memory, batch_size, senders=coverage.covered)
        return LoadedData(coverage, self._load(coverage, plans))

    def predict_loaded(self, loaded: LoadedData) -> np.ndarray:
        """Predict for what `load` returned."""
        return self.task.link(self.outputs(loaded))

    def outputs(self, loaded: LoadedData) -> np.ndarray:
        """Return each case's logits, value or risk."""
        dataset = loaded.dataset
        infers_levels = self.offsets is not None and self.offsets.needs_unaligned(dataset)
        genes = gene_outputs(self.network, loaded, self.preprocessor, unaligned=infers_levels)
        outputs = genes.aligned
        retained = np.ones(len(outputs))
        variance = np.zeros(len(outputs))
        if self.doubt is not None:
            signal = Signal.of(self)
            retained = signal.retained(loaded.coverage)
            variance += signal.lost_variance(dataset)
        if self.offsets is not None:
            outputs, of_levels = self.offsets.apply(dataset, self.preprocessor, genes, retained)
            variance += of_levels
        if self.doubt is not None:
            outputs = outputs + (1 - retained[:, None]) * self.doubt
        return self.network.output_scale(self.task.widened(outputs, variance))

    def held_out_gains(self, dataset: Dataset, replicates: np.ndarray) -> np.ndarray:
        """Return (replicates x features): what each adds to the `trials` in a replicate's mean left-out case."""
        assert self.trials is not None
        networks, left_out_of, residuals = self.trials
        coverage = self.architecture.coverage(dataset)
        memory = self.architecture.memory_estimate(coverage)
        is_used = (left_out_of >= 0) & (replicates >= 0)
        plans = []
        owners = []
        for replicate, trial in np.unique(np.column_stack([replicates, left_out_of])[is_used], axis=0):
            rows = (replicates == replicate) & (left_out_of == trial)
            own_plans = plan_batches(coverage, rows, memory, None, senders=coverage.covered)
            plans += own_plans
            owners += [(replicate, trial)] * len(own_plans)
        gains = np.zeros((replicates.max() + 1, self.architecture.n_features))
        for (replicate, trial), batch in zip(owners, self._load(coverage, plans), strict=True):
            gains[replicate] += feature_gains(networks[trial], batch, residuals)
        return gains / np.maximum(np.bincount(replicates[is_used], minlength=len(gains)), 1)[:, None]

    def predicted_classes(self, loaded: LoadedData) -> np.ndarray:
        """Return each case's place in the task's `contrast_classes` by its prediction, or NaN."""
        return self.task.predicted_classes(self.outputs(loaded), self.network.output_scale)

    def labelled_classes(self, dataset: Dataset) -> np.ndarray | None:
        """Return the same by its label, unless labels cannot tell."""
        return self.task.labelled_classes(dataset.targets, self.network.output_scale)

    def covered(self, dataset: Dataset) -> np.ndarray:
        """Mark the cases that have a cell in any branch."""
        return self.architecture.coverage(dataset).covered

    def reads(self, dataset: Dataset) -> Dataset:
        """Keep its features, its columns and, if it passes messages, the graph."""
        architecture = self.architecture
        columns = architecture.columns(dataset.setup)
        return dataset.narrowed(columns, with_graph=architecture.passes_messages).with_features(architecture.features)

    def weights(self) -> Weights:
        """Return copies of the network's weights and buffers."""
        return get_weights(self.network)

    @property
    def n_parameters(self) -> int:
        """The number of weights that count."""
        return self.network.n_parameters

    @property
    def fingerprint(self) -> str:
        """A hash of the architecture and the options."""
        return fingerprint(self.architecture.fingerprint, repr(self.options))

    def _plan_training(
        self, coverage: Coverage, training: np.ndarray, senders: np.ndarray | None, seed: int
    ) -> list[BatchPlan]:
        memory = self._training_memory(coverage)
        plans = plan_batches(
            coverage,
            training,
            memory.for_products() if self._sets_own_schedule else memory,
            self.options.batch_size,
            senders=senders,
            min_batches=self.options.n_processes,
            seed=seed,
        )
        if len(plans) > 1 and not self._sets_own_schedule:
            n_cells = coverage.is_read_in(training).sum()
            logger.info(f"An epoch has {len(plans):,} batches of about {n_cells // len(plans):,} cells.")
            has_batchnorm = any(branch.encoder.norm == "batch" for branch in self.architecture.branches.values())
            if self.architecture.pooled and has_batchnorm and any(len(plan.cases) == 1 for plan in plans):
                logger.warning("BatchNorm erases what marks a sample that is alone in its batch. Raise batch_size.")
        self.degree = coverage.mean_degree(training)
        if coverage.graph is not None and self.degree < 1:
            logger.warning(
                f"Cells have only {self.degree:.1f} neighbours. Check the graph's radius, or rebuild it after "
                "subsetting."
            )
        return plans

    def _plan_validation(
        self, coverage: Coverage, validation: np.ndarray, training: np.ndarray, senders: np.ndarray | None
    ) -> list[BatchPlan]:
        if not validation.any():
            return []
        # Validation cells may receive from training cells, as they will when the whole graph is predicted.
        senders = training if senders is None else training | senders
        memory = self._training_memory(coverage)
        return plan_batches(coverage, validation, memory, self.options.batch_size, senders=senders)

    def _training_memory(self, coverage: Coverage) -> MemoryEstimate:
        return replace(self.architecture.memory_estimate(coverage), device_bytes=self.options.device_bytes)

    def _fit_preprocessor(self, coverage: Coverage, training: np.ndarray) -> Preprocessor:
        if self.reference is not None:
            return self.reference.preprocessor.including(coverage.dataset)
        corrects_depth = bool(self.architecture.linear_branches)
        return coverage.dataset.fit_preprocessor(coverage.is_read_in(training), corrects_depth=corrects_depth)

    def _find_cell_types(self, coverage: Coverage, training: np.ndarray, rng: np.random.Generator) -> CellTypes | None:
        if self.reference is not None:
            return self.reference.cell_types
        if not self.architecture.reads_cell_types:
            return None
        dataset = coverage.dataset
        cells = coverage.is_read_in(training)
        if self.setup.cell_type_key is not None:
            return CellTypes.given(dataset, cells)
        prior_sd = damped_sd(self.preprocessor.scalers)
        clusters = CellTypes.learned(dataset, dataset.zscores(self.preprocessor), cells, prior_sd, rng)
        if clusters is not None:
            logger.info(
                f"There is no cell_type_key, so composition is read from {len(clusters.names)} learned clusters."
            )
        return clusters

    def _load(self, coverage: Coverage, plans: list[BatchPlan]) -> Batches:
        batches = Batches.load(coverage.dataset.zscores(self.preprocessor), plans)
        if self.cell_types is None:
            return batches
        codes = self.cell_types.assign(LoadedData(coverage, batches))
        return replace(batches, cell_types=codes, n_types=self.cell_types.n_codes)

    def _finish(self, fit: Fit, training: LoadedData, rows: np.ndarray) -> None:
        """Take over a fit, and learn what follows from its weights."""
        self.network, self.history, self.best_epoch, self.rank, _ = fit.trained
        self.offsets = fit.offsets
        self.held_out = fit.held_out
        self.trials = fit.trials
        self.tried_nonlinear = fit.tried_nonlinear
        self.doubt = None
        if self.reference is None:
            self._fit_scale(training, rows, fit.out_of_fold)
        else:
            self.baseline_hazard = self.reference.baseline_hazard
        sketches = sketch_cells(training)
        self.sketches = np.unique(sketches[~np.isnan(sketches[:, 0])], axis=0)  # Sorted, so that no row can be told.
        classes = self.labelled_classes(training.dataset)
        if classes is None:
            classes = self.predicted_classes(training)
        n_classes = len(self.task.contrast_classes)
        self.class_means = {name: class_means(training, name, classes, n_classes) for name in self.network.names}
        if self.reference is None:
            mean = np.nanmean(self.outputs(training), axis=0)
            self.doubt = self.task.doubt(training.dataset.targets, rows, self.options.class_weight, mean)

    def _fit_scale(self, training: LoadedData, rows: np.ndarray, out_of_fold: np.ndarray | None) -> None:
        """Take the outputs into the labels' units: for survival, those of a baseline hazard."""
        targets = training.dataset.targets
        self.network.set_output_scale(self.task.initial_scale(targets, rows))
        scale = self.task.final_scale(
            self.network.output_scale,
            targets,
            lambda: self.outputs(training),
            self.architecture.n_features,
            is_calibrated=self.held_out is not None or self.offsets is not None,
        )
        self.network.set_output_scale(scale)
        if targets.times is not None:
            risks = (self.outputs(training) if out_of_fold is None else scale(out_of_fold))[:, 0]
            known = targets.known & ~np.isnan(risks)
            self.baseline_hazard = BaselineHazard.fit(targets.times[known], targets.values[known], risks[known])


def untrained_network(architecture: Architecture, task: Task, n_types: int = 1) -> Network:
    """Build a network without drawing on the user's random state."""
    with seeded(0):
        network = Network(architecture, len(task.columns))
    network.add_linear_paths(task, n_types)
    return network.eval()
