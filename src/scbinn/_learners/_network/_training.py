"""Training a network on batches that are loaded once."""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from scbinn._base.messages import logger, quietly
from scbinn._batching import Batches, LoadedData, plan_minibatches
from scbinn._data import Preprocessor, damped_sd
from scbinn._predictor import Architecture, Network, network_outputs, seeded

from .._problem import Problem
from .._selection import select_features
from ._batchnorm import FEW_BATCHES, update_batchnorm
from ._loop import Process, Progress, TrainingData, TrainingLoop, load_vector
from ._optimizer import emphasize
from ._options import MAX_EPOCHS, FitOptions

_N_TRIALS = 3
_STEPS_FOR_CELLS = 450
_STEPS_FOR_SAMPLES = 150
_STEPS_FOR_TISSUE = 100
_STEPS_FROM_PLATEAU = 250


class Trained(NamedTuple):
    """A network on the CPU, how its training went, and this process's rank."""

    network: Network
    progress: Progress
    rank: int

    @property
    def history(self) -> pd.DataFrame:
        """A row per epoch."""
        return pd.DataFrame(self.progress.history).set_index("epoch")

    @property
    def best_epoch(self) -> int:
        """The epoch whose weights the network has."""
        assert self.progress.best is not None
        return self.progress.best[0]


@dataclass(frozen=True)
class Trainer:
    """All that the fits of one call share. `loaded` has the training cases. A `reference` is trained further.

    With `minibatches`, networks train on those in place of all that is loaded.
    """

    architecture: Architecture
    options: FitOptions
    preprocessor: Preprocessor
    loaded: LoadedData
    validation: np.ndarray
    validation_batches: Batches
    reference: Network | None = None
    minibatches: Batches | None = None

    def select(self, rows: np.ndarray) -> np.ndarray:
        """Mark the features that a fit on some rows may use."""
        cells = self.loaded.coverage.is_read_in(rows)
        return select_features(self.loaded.dataset, cells, self.preprocessor.scalers, self.options.n_top_features)

    def in_small_steps(self, problem: Problem, *, has_slope: bool = True) -> Self:
        """Take a fixed number of small steps, however many cases there are.

        Unless the label `has_slope` in some genes, cell states start on a plateau, and need more steps to leave it.
        """
        coverage = self.loaded.coverage
        training = problem.splits.training
        n_steps = _STEPS_FOR_SAMPLES if coverage.dataset.pooled else _STEPS_FOR_CELLS
        rows = training & coverage.dataset.targets.known
        if self.architecture.state_hops:  # Cells without a label are part of the others' surroundings.
            n_steps = _STEPS_FOR_TISSUE if has_slope else _STEPS_FROM_PLATEAU
            rows = coverage.joined_to(rows) & training
        memory = replace(self.architecture.memory_estimate(coverage), device_bytes=self.options.device_bytes)
        plans = plan_minibatches(coverage, rows, memory, n_steps, senders=training, seed=problem.seed)
        minibatches = Batches.load(self.preprocessor.zscores(coverage.dataset), plans)
        options = replace(self.options, max_epochs=min(round(n_steps / len(plans)), MAX_EPOCHS))
        return replace(self, options=options, minibatches=minibatches)

    def train(self, problem: Problem, rows: np.ndarray | None = None) -> Trained:
        """Learn the labels of some rows, by default of all training cases."""
        rows = problem.splits.training if rows is None else rows
        network = self._new_network(problem, rows)
        batches, validation_batches = self._batches
        objective = problem.objective(rows, rows, self.options.logit_penalty)
        validation_objective = problem.objective(self.validation, rows)
        data = TrainingData(batches, objective, validation_batches, validation_objective, self._emphasis)
        rank = 0
        if self.options.n_processes == 1:
            progress = TrainingLoop(network, data, self.options, problem.seed + 1, Process(self.options.device)).run()
        else:
            from ._processes import train_together  # Lightning takes seconds to import.

            progress, rank = train_together(network, data, self.options, problem.seed + 1)

        if progress.interrupted and not self.options.keep_if_interrupted:
            raise KeyboardInterrupt
        if progress.best is None:
            raise KeyboardInterrupt("Training was interrupted before this process had any weights to keep.")
        best_epoch, weights = progress.best
        if progress.interrupted:
            logger.warning(
                f"Training was interrupted after {len(progress.history)} epochs. Keeping those of epoch {best_epoch}."
            )
        load_vector(network.cpu(), weights)
        update_batchnorm(network, batches if self.minibatches is None else batches.first(FEW_BATCHES))
        return Trained(network, progress, rank)

    def trials(self, problem: Problem, final: Trained | None) -> Iterator[list[np.ndarray]]:
        """Train without a third of the folds at a time, and yield the views' outputs so far.

        A fold's view gets those of the one trial that left it out. Callbacks and loggers see none of this. Where the
        `final` network has been trained, trials are cut short as it was.
        """
        options = replace(self.options, callbacks=(), loggers=())
        if final is not None and final.progress.interrupted:
            return
        if final is not None and final.progress.stopped_by_callback:
            options = replace(options, max_epochs=len(final.history))
        splits = problem.splits
        trial_of = np.where(splits.fold_of >= 0, splits.fold_of % _N_TRIALS, -1)
        views = [np.full((len(view.cases), len(problem.task.columns)), np.nan) for view in splits.views]
        for trial in range(trial_of.max() + 1):
            rows = splits.training & (trial_of != trial)
            outputs = np.zeros((len(rows), len(problem.task.columns)))
            if problem.task.is_learnable(problem.dataset.targets, rows):
                with quietly():
                    trained = replace(self, options=options).train(problem, rows)
                if trained.progress.interrupted:
                    logger.warning("Training was interrupted before the network was tried on all held-out cases.")
                    return
                outputs = network_outputs(trained.network, self.loaded.batches, len(rows))
            for view, of_view in zip(splits.views, views, strict=True):
                if not (rows & ~view.training).any():
                    is_left_out = trial_of[view.cases] == trial
                    of_view[is_left_out] = outputs[view.cases[is_left_out]]
            yield views

    @cached_property
    def _batches(self) -> list[Batches]:
        """Those to train on, and those to validate on."""
        training = self.loaded.batches if self.minibatches is None else self.minibatches
        architecture = self.architecture
        return [
            batches.each_alone(self.loaded.dataset.graph, architecture.state_hops, is_tissue=architecture.is_tissue)
            for batches in (training, self.validation_batches)
        ]

    @property
    def _emphasis(self) -> np.ndarray | None:
        return damped_sd(self.preprocessor.scalers) if self.architecture.state_hops else None

    def _new_network(self, problem: Problem, rows: np.ndarray) -> Network:
        if self.reference is not None:
            return copy.deepcopy(self.reference)
        architecture = self.architecture.with_selected(self.select(rows))
        with seeded(problem.seed):
            network = Network(
                architecture.with_controls(np.random.default_rng(problem.seed)), len(problem.task.columns)
            )
        if self._emphasis is not None:
            emphasize(network, self._emphasis)
        return network
