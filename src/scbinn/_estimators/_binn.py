"""From a dataset to a fitted model, and from that to predictions."""

from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd

from scbinn._base.arguments import check_count
from scbinn._base.blas import one_blas_thread
from scbinn._base.hashing import fingerprint
from scbinn._base.hazards import BaselineHazard
from scbinn._base.messages import logger, quietly
from scbinn._batching import Batches, BatchPlan, LoadedData, MemoryEstimate, plan_batches, planned_cases
from scbinn._compose import Offsets, class_shares, offsets_for, with_covariates
from scbinn._data import Coverage, Dataset, Preprocessor, Setup, Splits, damped_sd
from scbinn._learners import FitOptions, Problem, Trainer, draw_splits
from scbinn._predictor import (
    Architecture,
    CellTypes,
    ClassMeans,
    Predictor,
    Signal,
    class_means,
    gene_outputs,
    sketch_cells,
    surroundings,
    write_routes,
)
from scbinn._tasks import ClassWeight, Task, task_of
from scbinn.nn._kernels import kernel_threads

from ._estimator import Estimator
from ._fine_tuning import fine_tune
from ._held_out import held_out_table, report_held_out
from ._recipe import Fit, fit_network_alone, fit_paths
from ._subsample import drawn_cells
from ._validation import report_validation, split_validation

_N_FOLDS = 5


class BINNEstimator(Estimator):
    """A pathway-masked model. `fit` sets the attributes below, and validation cases reach none of the learned ones.

    With a fitted `reference`, it keeps that one's preprocessing, cell types and scale, and fine-tunes its weights.
    Only one that `is_scored` nests its splits, which changes no weight.

    Attributes
    ----------
    predictor
        Its own `architecture` has the masks as they were trained: after feature selection, and rewired in a control.
    offsets
        What batches and covariates add to the predictor's outputs.
    doubt
        What is added to the outputs of a case that has none of the model's signal, so that they say "don't know".
    baseline_hazard
        For survival.
    class_means
        By branch.
    cell_types
        Those that a pooled model with a linear path reads.
    held_out
        With a linear path, the scores on its own folds.
    sketches
        A few numbers for each training cell, by which it is known again.
    history, best_epoch
        With a network: a row per epoch, and the epoch whose weights it has.
    degree
        The mean number of senders of a training cell.
    saved_fingerprint
        That of a loaded model's weights, by which its results and its data name it.
    training_cells, validation_cells
        Their places in the training data. They are not saved.
    rank
        That of this process, among those that trained together.
    """

    setup: Setup
    task: Task
    predictor: Predictor
    preprocessor: Preprocessor
    class_means: dict[str, ClassMeans]
    degree: float
    offsets: Offsets | None = None
    doubt: np.ndarray | None = None
    history: pd.DataFrame | None = None
    best_epoch: int | None = None
    saved_fingerprint: str | None = None
    baseline_hazard: BaselineHazard | None = None
    cell_types: CellTypes | None = None
    sketches: np.ndarray | None = None
    held_out: pd.DataFrame | None = None
    training_cells: np.ndarray | None = None
    validation_cells: np.ndarray | None = None
    rank = 0

    def __init__(
        self, architecture: Architecture, options: FitOptions, reference: Self | None = None, *, is_scored: bool = False
    ) -> None:
        self.architecture = architecture
        self.options = options
        self.reference = reference
        self.is_scored = is_scored

    def fit(
        self,
        dataset: Dataset,
        rows: np.ndarray,
        *,
        senders: np.ndarray | None = None,
        rng: int | np.random.Generator | None = 0,
    ) -> Self:
        """Train on some rows, less those that the options hold out for validation."""
        rng = np.random.default_rng(rng)
        coverage = self.architecture.coverage(dataset)
        cells = (
            drawn_cells(coverage, rows, rng, at_scales=self.architecture.has_scales)
            if self._sets_own_schedule
            else None
        )
        if cells is None:
            self._fit(coverage, rows, senders, rng)
            return self
        logger.info(f"Fitting on {np.sum(rows & cells):,} of the cells, at random. With max_epochs, all are used.")
        drawn = self.architecture.coverage(coverage.dataset.of_cells(cells))
        self._fit(drawn, rows[cells], None if senders is None else senders[cells], rng)
        self.training_cells = np.flatnonzero(cells)[self.training_cells]
        return self

    @property
    def _sets_own_schedule(self) -> bool:
        return bool(self.architecture.linear_branches) and self.options.leaves_schedule_open and self.reference is None

    @property
    def _class_weight(self) -> ClassWeight:
        """Without a linear path there are no folds, on which to choose how far to follow the classes' shares."""
        is_open = self.options.class_weight == "auto" and not self.architecture.linear_branches
        return "balanced" if is_open else self.options.class_weight

    def _fit(self, coverage: Coverage, rows: np.ndarray, senders: np.ndarray | None, rng: np.random.Generator) -> None:
        dataset = coverage.dataset
        self.setup = dataset.setup
        self.task = task_of(dataset)
        validation = split_validation(dataset, rows & coverage.covered, self.options.validation_share, rng)
        training = rows & coverage.covered & ~validation
        logger.info(self.task.describe(dataset.targets, self.setup.noun))
        report_validation(dataset, training, validation)
        self.training_cells = np.flatnonzero(coverage.is_read_in(training))
        self.validation_cells = np.flatnonzero(coverage.is_read_in(validation))
        self.task.case_weights(dataset.targets, training, self.options.class_weight)  # Refuses bad ones early.
        self.degree = coverage.mean_degree(training)
        self.preprocessor = self._fit_preprocessor(coverage, training)
        self.cell_types = self._find_cell_types(coverage, training, rng)

        problem = self._problem(dataset, training, rng)
        if problem.splits.is_compact:
            coverage = replace(coverage, dataset=dataset.cut_between(problem.splits.fold_of))
        plans = self._plan_training(coverage, training, senders, problem.seed)
        validation_plans = self._plan_validation(coverage, validation, training, senders)
        with kernel_threads(self.options.n_devices), one_blas_thread():
            batches = self._load(coverage, plans + validation_plans, planned_cases(plans, dataset.n_cases))
            loaded = LoadedData(coverage, batches.pick(range(len(plans))))
            validation_batches = batches.pick(range(len(plans), len(batches)))
            trainer = Trainer(
                self.architecture, self.options, self.preprocessor, loaded, validation, validation_batches
            )
            if self.reference is None:
                self._learn(trainer, problem)
            else:
                self._fine_tune(self.reference, trainer, problem)
            self._describe_training_data(loaded, training)

    def _problem(self, dataset: Dataset, training: np.ndarray, rng: np.random.Generator) -> Problem:
        splits = Splits.none(training)
        if self.architecture.linear_branches:
            splits = draw_splits(dataset, training, _N_FOLDS, rng, nested=self.is_scored)
        # All folds measure values in one unit.
        targets = replace(dataset.targets, scale=self.task.initial_scale(dataset.targets, training)[:2])
        problem = Problem(replace(dataset, targets=targets), splits, self._class_weight, int(rng.integers(2**31 - 1)))
        return problem.adjusted_by(self.preprocessor)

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
            predictions = self.predict_loaded(self.load(dataset, rows, batch_size=batch_size))
        return predictions if rows is None else np.where(rows[:, None], predictions, np.nan)

    def load(
        self, dataset: Dataset, rows: np.ndarray | None = None, *, batch_size: int | None = None, copies: int = 1
    ) -> LoadedData:
        """Standardise and batch some rows, and any that their scales reach.

        `copies` is for work that holds several passes in memory.
        """
        if batch_size is not None:
            check_count("batch_size", batch_size)
        coverage = self.architecture.coverage(dataset)
        rows = coverage.covered if rows is None else rows & coverage.covered
        memory = self.predictor.architecture.memory_estimate(coverage, copies=copies)
        if self.architecture.has_scales:
            rows = coverage.joined_to(rows)
        if self.predictor.network is None:
            memory = memory.for_products()
        plans = plan_batches(coverage, rows, memory, batch_size, senders=coverage.covered)
        return LoadedData(coverage, self._load(coverage, plans, rows))

    def predict_loaded(self, loaded: LoadedData) -> np.ndarray:
        """Predict for what `load` returned."""
        return self.task.link(self.outputs(loaded))

    def outputs(self, loaded: LoadedData) -> np.ndarray:
        """Return each case's logits, value or risk."""
        dataset = loaded.dataset
        infers_levels = self.offsets is not None and self.offsets.needs_unaligned(dataset)
        genes = gene_outputs(self.predictor, loaded, self.preprocessor, unaligned=infers_levels)
        outputs = genes.aligned
        retained = np.ones(len(outputs))
        variance = np.zeros(len(outputs))
        if self.doubt is not None:
            signal = self.signal
            retained = signal.retained(loaded.coverage)
            variance += signal.lost_variance(dataset)
        if self.offsets is not None:
            outputs, of_levels = self.offsets.apply(dataset, self.preprocessor, genes, retained)
            variance += of_levels
        if self.doubt is not None:
            outputs = outputs + (1 - retained[:, None]) * self.doubt
        return self.predictor.output_scale(self.task.widened(outputs, variance))

    @property
    def signal(self) -> Signal:
        """What tells the classes apart."""
        n_cells = 1 if self.sketches is None else len(self.sketches)
        return Signal.of(self.predictor, self.preprocessor, self.class_means, n_cells)

    def predicted_classes(self, loaded: LoadedData) -> np.ndarray:
        """Return each case's place in the task's `contrast_classes` by its prediction, or NaN."""
        return self.task.predicted_classes(self.outputs(loaded), self.predictor.output_scale)

    def labelled_classes(self, dataset: Dataset) -> np.ndarray | None:
        """Return the same by its label, unless labels cannot tell."""
        return self.task.labelled_classes(dataset.targets, self.predictor.output_scale)

    def covered(self, dataset: Dataset) -> np.ndarray:
        """Mark the cases that have a cell in any branch."""
        return self.architecture.coverage(dataset).covered

    def reads(self, dataset: Dataset) -> Dataset:
        """Keep its features, its columns and, if it passes messages, the graph."""
        architecture = self.architecture
        columns = architecture.columns(dataset.setup)
        return dataset.narrowed(columns, with_graph=architecture.passes_messages).with_features(architecture.features)

    @property
    def n_parameters(self) -> int:
        """The number of weights that count."""
        return self.predictor.n_parameters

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
            training | senders if self.architecture.has_scales and senders is not None else training,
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
        architecture = self.architecture
        return Preprocessor.fit(
            coverage.dataset,
            coverage.is_read_in(training),
            corrects_depth=bool(architecture.linear_branches) or architecture.has_scales,
            by_section=architecture.reads_regions,
        )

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
        zscores = self.preprocessor.zscores(dataset)
        clusters = CellTypes.learned(
            dataset, zscores, cells, prior_sd, rng, are_needed=self.architecture.reads_arrangement
        )
        if clusters is not None:
            logger.info(
                f"There is no cell_type_key, so composition is read from {len(clusters.names)} learned clusters."
            )
        return clusters

    def _load(self, coverage: Coverage, plans: list[BatchPlan], joined: np.ndarray) -> Batches:
        """Read the planned cells. The `joined` cases make up each other's neighbourhoods."""
        batches = Batches.load(self.preprocessor.zscores(coverage.dataset), plans)
        batches = replace(batches, neighborhoods=self.architecture.neighborhoods(coverage, joined))
        if self.cell_types is None:
            return batches
        codes = self.cell_types.assign(LoadedData(coverage, batches))
        n_types = self.cell_types.n_codes
        around = surroundings(coverage.dataset, codes, n_types) if self.architecture.reads_arrangement else None
        return replace(batches, cell_types=codes, n_types=n_types, surroundings=around)

    def _learn(self, trainer: Trainer, problem: Problem) -> None:
        fit = (fit_paths if self.architecture.linear_branches else fit_network_alone)(trainer, problem)
        with quietly():
            architecture = self.architecture.with_selected(trainer.select(problem.splits.training))
        self._adopt(fit, architecture, trainer)
        for name, path in self.predictor.linear_paths.items():
            hierarchy = self.predictor.architecture.branches[name].hierarchy
            write_routes(path, hierarchy, *fit.effects[name])
        training_outputs = partial(gene_outputs, self.predictor, trainer.loaded, self.preprocessor)
        self.offsets = offsets_for(fit.fitted, problem, training_outputs)
        self.doubt = None
        self._fit_scale(trainer.loaded, problem, fit.fitted.views[:1])
        shift, self.prior = class_shares(fit.fitted, problem)
        self.predictor.set_output_scale(self.predictor.output_scale._replace(shift=shift))
        is_chosen = fit.trained is not None and not self.architecture.needs_network
        self._score(fit, problem, n_tried=1 + is_chosen)

    def _fine_tune(self, reference: Self, trainer: Trainer, problem: Problem) -> None:
        trainer = replace(trainer, reference=reference.predictor.network)
        fit, self.offsets = fine_tune(reference.predictor, reference.offsets, trainer, problem)
        self._adopt(fit, reference.predictor.architecture, trainer)
        for name, path in self.predictor.linear_paths.items():
            path.noise.copy_(reference.predictor.linear_paths[name].noise)
            path.routes.copy_(reference.predictor.linear_paths[name].routes)
        self.predictor.set_output_scale(reference.predictor.output_scale)
        self.baseline_hazard = reference.baseline_hazard
        if fit.trained is None:
            self.history = reference.history
            self.best_epoch = reference.best_epoch
        self._score(fit, replace(problem, regression=None), n_tried=1)

    def _adopt(self, fit: Fit, architecture: Architecture, trainer: Trainer) -> None:
        self.predictor = Predictor.of(fit.fitted.terms, architecture, self.task, trainer.loaded.batches.n_types)
        self.history = fit.trained and fit.trained.history
        self.best_epoch = fit.trained and fit.trained.best_epoch
        self.rank = 0 if fit.trained is None else fit.trained.rank

    def _score(self, fit: Fit, problem: Problem, *, n_tried: int) -> None:
        if not (self.is_scored and fit.fitted.views):
            return
        self.held_out = held_out_table(problem, {"BINN": fit.fitted.views} | fit.rivals, n_tried=n_tried)
        model = "a linear model, as held-out cases do not support a network"
        if self.predictor.network is not None:
            model = f"a linear path and a network, which has the weight {float(self.predictor.network_weight):.2f}"
        report_held_out(self.held_out, model)

    def _fit_scale(self, training: LoadedData, problem: Problem, first_view: list[np.ndarray]) -> None:
        """Take the outputs into the labels' units: for survival, those of a baseline hazard."""
        targets = training.dataset.targets
        self.predictor.set_output_scale(self.task.initial_scale(targets, problem.splits.training))
        scale = self.task.final_scale(
            self.predictor.output_scale,
            targets,
            lambda: self.outputs(training),
            self.architecture.n_features,
            is_calibrated=bool(first_view) or self.offsets is not None,
        )
        self.predictor.set_output_scale(scale)
        if targets.times is not None:
            risks = self.outputs(training)[:, 0]
            if first_view and not np.isnan(first_view[0]).any():
                held_out = problem.splits.of_all_cases(with_covariates(first_view, problem)[0])[:, 0]
                risks = held_out - np.nanmean(held_out)
            known = targets.known & ~np.isnan(risks)
            self.baseline_hazard = BaselineHazard.fit(targets.times[known], targets.values[known], risks[known])

    def _describe_training_data(self, training: LoadedData, rows: np.ndarray) -> None:
        """Keep what attributions start from, and what new data is compared with."""
        sketches = sketch_cells(training)
        self.sketches = np.unique(sketches[~np.isnan(sketches[:, 0])], axis=0)  # Sorted, so that no row can be told.
        classes = self.labelled_classes(training.dataset)
        if classes is None:
            classes = self.predicted_classes(training)
        n_classes = len(self.task.contrast_classes)
        self.class_means = {
            name: class_means(training, name, classes, n_classes) for name in self.architecture.branches
        }
        if self.reference is None:
            mean = np.nanmean(self.outputs(training), axis=0) - self.predictor.output_scale.shift
            self.doubt = self.task.doubt(training.dataset.targets, rows, self._class_weight, mean)
