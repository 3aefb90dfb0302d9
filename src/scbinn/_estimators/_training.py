"""Training a network's nonlinear path on batches that are loaded once."""

import copy
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from scbinn._base.messages import logger
from scbinn._batching import Batches, LoadedData, plan_minibatches
from scbinn._dataset import Preprocessor
from scbinn._tasks import Objective, task_of

from ._architecture import Architecture
from ._batchnorm import FEW_BATCHES, update_batchnorm
from ._estimator import Weights
from ._loop import Process, Progress, TrainingData, TrainingLoop, load_vector
from ._module import Network
from ._objectives import with_offsets
from ._options import MAX_EPOCHS, FitOptions
from ._seed import seeded
from ._selection import select_features
from ._weights import set_weights


class Trained(NamedTuple):
    """A network on the CPU, a row of `history` per epoch, the epoch of its weights, and this process's rank."""

    network: Network
    history: pd.DataFrame
    best_epoch: int
    rank: int
    interrupted: bool


class Budget(NamedTuple):
    """About how many steps to take, and on at most how many different minibatches."""

    n_steps: int
    n_batches: int


@dataclass(frozen=True)
class Trainer:
    """All that the fits of one call share. `loaded` has the training cases. A `reference` is trained further.

    With `minibatches`, the nonlinear path trains on those in place of all that is loaded.
    """

    architecture: Architecture
    options: FitOptions
    preprocessor: Preprocessor
    loaded: LoadedData
    validation: np.ndarray
    validation_batches: Batches
    start: Weights | None
    reference: Network | None
    weight_seed: int
    step_seed: int
    minibatches: Batches | None = None

    def select(self, rows: np.ndarray) -> np.ndarray:
        """Mark the features that a fit on some rows may use."""
        cells = self.loaded.coverage.is_read_in(rows)
        return select_features(self.loaded.dataset, cells, self.preprocessor.scalers, self.options.n_top_features)

    def with_budget(self, rows: np.ndarray, budget: Budget) -> Self:
        """Take about so many small steps on some rows, however many they are."""
        coverage = self.loaded.coverage
        labelled = rows & coverage.dataset.targets.known
        memory = replace(self.architecture.memory_estimate(coverage), device_bytes=self.options.device_bytes)
        plans = plan_minibatches(coverage, labelled, memory, budget.n_batches, senders=rows, seed=self.step_seed)
        minibatches = Batches.load(coverage.dataset.zscores(self.preprocessor), plans)
        options = replace(self.options, max_epochs=min(round(budget.n_steps / len(plans)), MAX_EPOCHS))
        return replace(self, options=options, minibatches=minibatches)

    def train(
        self, rows: np.ndarray, selected: np.ndarray, rng: np.random.Generator, offsets: np.ndarray | None = None
    ) -> Trained:
        """Learn the labels of some rows or, given (cases x outputs) of `offsets`, what those leave."""
        trained, _ = self._run(rows, selected, rng, offsets)
        return trained

    def train_watched(
        self, rows: np.ndarray, selected: np.ndarray, rng: np.random.Generator, offsets: np.ndarray
    ) -> tuple[Trained, Self]:
        """Train the network to keep, which is the one run that callbacks and loggers see.

        Also returns a trainer for the trials that score it. Where a callback stopped this run, they are as short.
        """
        trained, progress = self._run(rows, selected, rng, offsets)
        options = replace(self.options, callbacks=(), loggers=())
        if progress.stopped_by_callback:
            options = replace(options, max_epochs=len(trained.history))
        return trained, replace(self, options=options)

    def _run(
        self, rows: np.ndarray, selected: np.ndarray, rng: np.random.Generator, offsets: np.ndarray | None
    ) -> tuple[Trained, Progress]:
        network = self._new_network(selected, rng)
        objectives = [self._objective(rows, rows, self.options.logit_penalty), self._objective(self.validation, rows)]
        objectives = [with_offsets(objective, offsets) for objective in objectives]
        batches = self.loaded.batches if self.minibatches is None else self.minibatches
        data = TrainingData(batches, objectives[0], self.validation_batches, objectives[1])
        rank = 0
        if self.options.n_processes == 1:
            progress = TrainingLoop(network, data, self.options, self.step_seed, Process(self.options.device)).run()
        else:
            from ._processes import train_together  # Lightning takes seconds to import.

            progress, rank = train_together(network, data, self.options, self.step_seed)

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
        history = pd.DataFrame(progress.history).set_index("epoch")
        return Trained(network, history, best_epoch, rank, progress.interrupted), progress

    def _objective(self, rows: np.ndarray, training: np.ndarray, logit_penalty: float = 0) -> Objective:
        dataset = self.loaded.dataset
        return task_of(dataset).objective(dataset.targets, rows, training, self.options.class_weight, logit_penalty)

    def _new_network(self, selected: np.ndarray, rng: np.random.Generator) -> Network:
        if self.reference is not None:
            return copy.deepcopy(self.reference)
        architecture = self.architecture.with_selected(selected).with_controls(rng)
        with seeded(self.weight_seed):
            network = Network(architecture, len(task_of(self.loaded.dataset).columns))
        if self.start is not None:
            set_weights(network, self.start, nonlinear_only=True)
        return network
