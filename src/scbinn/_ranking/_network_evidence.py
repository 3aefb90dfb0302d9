"""What only a network can find: the genes by which it predicts replicates that had no part in making it.

Half of the replicates train the model and decide whether it has a network. Only the other half is tested.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from scbinn._anndata.labels import Label
from scbinn._base.cell_filter import plain_cells
from scbinn._data import MIN_TESTED, Dataset, Splits, Targets, assign_folds
from scbinn._estimators import BINNEstimator
from scbinn._evaluation import FitSpec, Result, RunOptions, run_fits
from scbinn._experiment import Design, LinearModel
from scbinn._learners import HeldOutLoss, Problem, feature_gains
from scbinn._predictor import Branch
from scbinn._tasks import task_of

from ._changes import Changes
from ._study import Study

Key = tuple[int, Label]  # a comparison's place, and a group of cells

_MIN_CELLS = 100  # With fewer, held-out cases cannot support a network.
_MAX_REPLICATES = 100


def network_gains(
    study: Study, estimator: BINNEstimator, keys: list[Key], n_seeds: int, options: RunOptions, seed: int
) -> dict[Key, Changes]:
    """Return what each feature gains in each tested replicate, where there is a network. A formula has none."""
    dataset = study.dataset
    specs = {}
    for place, name in keys if study.question.design is None else []:
        reader = _reading(estimator, study.question.by, name)
        coverage = reader.architecture.coverage(dataset)
        targets = _compared(study, place).masked(coverage.covered)
        if coverage.is_read_in(targets.known).sum() < _MIN_CELLS:
            continue
        tested = _tested_replicates(replace(dataset, targets=targets), np.random.default_rng(seed))
        if tested is not None:
            measure = partial(_gains, targets=targets, replicates=tested)
            for repeat in range(n_seeds):
                specs[(place, name), repeat] = FitSpec(reader, measure, (seed, repeat), tested >= 0, targets=targets)
    results = dict(zip(specs, run_fits(dataset, list(specs.values()), options) if specs else [], strict=True))

    changes = {}
    for key in keys:
        by_seed = [results.get((key, repeat), {}) for repeat in range(n_seeds)]
        gains = [result["gains"] for result in by_seed if "gains" in result]
        if 2 * len(gains) >= n_seeds:
            changes[key] = _mean_of(np.mean(gains, axis=0))
    return changes


def _mean_of(gains: np.ndarray) -> Changes:
    ones = np.ones(len(gains))
    replicates = np.arange(len(gains))
    model = LinearModel.of(Design(ones[:, None], replicates, replicates), np.ones(1), ones)
    assert model is not None
    return Changes([model], gains / np.abs(gains).max(), np.zeros(gains.shape[1], dtype=int), one_sided=True)


def _reading(estimator: BINNEstimator, by: str | None, name: Label) -> BINNEstimator:
    """Return a model that reads one group's cells, and has a network only if that adds to a linear path."""
    branches = {}
    for branch, (encoder, hierarchy) in estimator.architecture.branches.items():
        cells = plain_cells(encoder.cells)
        if by is not None:
            if name not in cells.get(by, [name]):
                continue
            cells[by] = [name]
        branches[branch] = Branch(replace(encoder, cells=cells or None, linear_path=True), hierarchy)
    architecture = replace(estimator.architecture, branches=branches, needs_network=False)
    return BINNEstimator(architecture, replace(estimator.options, is_tested_later=True))


def _compared(study: Study, place: int) -> Targets:
    """Keep the labels of a comparison's samples. Of several classes, all but its target become one."""
    dataset = study.dataset
    whole, _ = study.wholes[place]
    targets = dataset.targets.masked(dataset.cases_with(np.isin(study.samples.of_cell, whole.comparison.samples)))
    if len(targets.classes) < 3:
        return targets
    target = study.question.contrasts(task_of(dataset))[place].target
    return replace(targets, classes=[False, True], values=np.where(targets.known, targets.values == target, np.nan))


def _tested_replicates(dataset: Dataset, rng: np.random.Generator) -> np.ndarray | None:
    """Give half of the groups, or else of the cases, a number, and the others -1. Many are merged into fewer."""
    task = task_of(dataset)
    targets = dataset.targets
    is_tested = assign_folds(task.strata(targets, targets.known), targets.groups, dataset.case_order, 2, rng) == 0
    keys = dataset.case_order.argsort() if targets.groups is None else targets.groups
    replicates = np.full(dataset.n_cases, -1)
    replicates[is_tested] = np.unique(keys[is_tested], return_inverse=True)[1] % _MAX_REPLICATES
    can_learn = task.is_learnable(targets, is_tested) and task.is_learnable(targets, ~is_tested)
    return replicates if can_learn and replicates.max() + 1 >= MIN_TESTED else None


def _gains(
    estimator: BINNEstimator, dataset: Dataset, held_out: np.ndarray, *, targets: Targets, replicates: np.ndarray
) -> Result:
    """Return (replicates x features): how well what each adds to the network follows a mean case's residuals."""
    network = estimator.predictor.network
    if network is None:
        return {}
    rows = held_out & targets.known
    cases = np.flatnonzero(rows)
    problem = Problem(replace(dataset, targets=targets), Splits.none(rows), estimator.options.class_weight, 0)
    objective = problem.adjusted_by(estimator.preprocessor).objective(rows, rows)
    loss = HeldOutLoss(objective, cases, replicates[cases], network.n_outputs)
    residuals = np.zeros((dataset.n_cases, network.n_outputs))
    residuals[cases] = loss.residuals(loss.chance)
    gains = np.zeros((replicates.max() + 1, estimator.architecture.n_features))
    architecture = estimator.architecture
    for replicate in np.unique(replicates[rows]):
        is_member = rows & (replicates == replicate)
        batches = estimator.load(dataset, is_member).batches
        for batch in batches.each_alone(dataset.graph, architecture.state_hops, is_tissue=architecture.is_tissue):
            gains[replicate] += feature_gains(network, batch, residuals * is_member[:, None]) / is_member.sum()
    return {"gains": gains}
