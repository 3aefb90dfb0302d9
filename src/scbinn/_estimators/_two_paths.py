"""The default fit: a linear path that is solved and calibrated, and a nonlinear one that learns what is left."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from scbinn._base.messages import quietly
from scbinn._tasks import Task, task_of

from ._blending import Blend, blend, is_promising, probes_of
from ._calibration import MIN_TRUST, Calibration, HeldOutLoss
from ._confounding import ConfounderRegression, Offsets
from ._held_out import HeldOutScores
from ._importance import Trials
from ._inner_folds import InnerFolds
from ._linear_path import LinearFit, LinearPath, fit_linear_paths, write_routes
from ._module import Network, new_linear_paths
from ._outputs import gene_outputs
from ._training import Budget, Trained, Trainer

_N_ROUNDS = 3
_FOR_CELLS = Budget(n_steps=450, n_batches=450)
_FOR_SAMPLES = Budget(n_steps=150, n_batches=150)
_BRIEFLY = Budget(n_steps=12, n_batches=2)  # A path that does not count still needs weights and a history.


class Fit(NamedTuple):
    """A network and the `offsets` that go with it. With inner folds, its scores and (cases x outputs) on those."""

    trained: Trained
    offsets: Offsets | None
    held_out: pd.DataFrame | None = None
    out_of_fold: np.ndarray | None = None
    trials: Trials | None = None
    tried_nonlinear: bool = True


def fit_one_path(trainer: Trainer, training: np.ndarray, rng: np.random.Generator) -> Fit:
    """Train a network without a linear path, on what batches and covariates leave."""
    regression = _confounder_regression(trainer, training)
    known = None if regression is None else regression.fit().offsets
    trained = trainer.train(training, trainer.select(training), rng, known)
    if regression is None:
        return Fit(trained, None)
    genes = gene_outputs(trained.network, trainer.loaded, trainer.preprocessor, unaligned=False)
    return Fit(trained, Offsets.fit(regression, genes, None))


def fit_two_paths(trainer: Trainer, training: np.ndarray, rng: np.random.Generator) -> Fit:
    """Fit both paths, and score them on the inner folds."""
    dataset = trainer.loaded.dataset
    task = task_of(dataset)
    folds = InnerFolds.draw(dataset, training, rng)
    regression = _confounder_regression(trainer, training)
    selected = trainer.select(training)
    linear = solve_linear_paths(trainer, folds, selected, rng)
    calibration, known = calibrate(trainer, folds, linear, regression)
    out_of_fold = calibration(linear.scores)
    paths = new_linear_paths(trainer.architecture, task, trainer.loaded.batches.n_types)
    write_coefficients(paths, linear, calibration.matrix)
    # On its own training cases the linear path would leave next to nothing to learn.
    offsets = _outputs(paths, trainer) + calibration.intercepts
    offsets[folds.cases] = out_of_fold
    if known is not None:
        offsets += known

    probes: list[Trained] = []

    def probe(rows: np.ndarray) -> np.ndarray | None:
        if not task.is_learnable(dataset.targets, rows):
            return None
        with quietly():
            allowed = trainer.select(rows)
        probes.append(trainer.train(rows, allowed, rng, offsets))
        if probes[-1].interrupted:
            return None
        return probes[-1].network.outputs(trainer.loaded.batches, dataset.n_cases)

    # Within a group, a graph network gains by learning where the labels lie, which is of no use in the next group.
    splits_groups = dataset.targets.groups is not None and not folds.by_group
    loss_on = partial(HeldOutLoss, task, dataset.targets, folds, trainer.options.class_weight, known)
    is_tried = not (splits_groups and trainer.architecture.passes_messages)
    if trainer.options.leaves_schedule_open:
        is_tried = is_tried and is_promising(trainer.loaded, trainer.architecture, folds, out_of_fold, loss_on)
        in_earnest = _FOR_SAMPLES if dataset.pooled else _FOR_CELLS
        trainer = trainer.with_budget(training, in_earnest if is_tried else _BRIEFLY)
    watched = None
    if trainer.options.is_watched:
        watched, trainer = trainer.train_watched(training, selected, rng, offsets)
        is_tried = is_tried and not watched.interrupted
    weights = Blend(1.0, 0.0, out_of_fold)
    if is_tried:
        weights = blend(folds, out_of_fold, probe, loss_on)
    # A path that is left out is not trained again, unless it has other features than the linear one.
    if watched is not None:
        trained = watched
    elif weights.nonlinear or not probes or not selected.all():
        trained = trainer.train(training, selected, rng, offsets)
    else:
        trained = probes[-1]

    network = trained.network
    network.add_linear_paths(task, trainer.loaded.batches.n_types)
    write_coefficients(network.named_linear_paths(), linear, weights.linear * calibration.matrix)
    _write_routes(network, linear, task)
    network.set_blend(weights.linear * calibration.intercepts, weights.nonlinear)

    scores = HeldOutScores(dataset, folds, trainer.options.class_weight)
    of_genes = {"BINN": weights.outputs, "Linear path": out_of_fold}
    fit = _scored(trainer, trained, regression, scores, of_genes)._replace(tried_nonlinear=is_tried)
    assert fit.held_out is not None
    scores.report(fit.held_out, weights.nonlinear)
    if not weights.nonlinear or splits_groups:
        return fit
    residuals = folds.of_all_cases(loss_on().residuals(out_of_fold))
    left_out_of = np.where(folds.is_scored, probes_of(folds), -1)
    return fit._replace(trials=Trials([trial.network for trial in probes], left_out_of, residuals))


def solve_linear_paths(
    trainer: Trainer, folds: InnerFolds, selected: np.ndarray, rng: np.random.Generator
) -> LinearFit:
    """Solve on all training cases with the `selected` features, and without each fold on those that it selects."""
    with quietly():
        by_fit = np.column_stack([*map(trainer.select, folds.training_sets()[:-1]), selected])
    class_weight = trainer.options.class_weight
    return fit_linear_paths(
        trainer.loaded, trainer.architecture, trainer.preprocessor, folds, by_fit, class_weight, rng
    )


def calibrate(
    trainer: Trainer,
    folds: InnerFolds,
    linear: LinearFit,
    regression: ConfounderRegression | None,
    min_trust: float = MIN_TRUST,
) -> tuple[Calibration, np.ndarray | None]:
    """Calibrate the scores, by turns with the batches and covariates. Also returns what those add to each case."""
    dataset = trainer.loaded.dataset
    task = task_of(dataset)

    def beside(known: np.ndarray | None) -> Calibration:
        loss = HeldOutLoss(task, dataset.targets, folds, trainer.options.class_weight, known)
        return Calibration.fit(loss, linear.scores, task.score_basis, min_trust)

    if regression is None:
        return beside(None), None
    scored = regression.among(folds.is_scored)
    of_genes = None
    for _ in range(_N_ROUNDS):
        known = scored.fit(of_genes).offsets
        calibration = beside(known)
        of_genes = folds.of_all_cases(calibration(linear.scores))
    return calibration, known


def _confounder_regression(trainer: Trainer, training: np.ndarray) -> ConfounderRegression | None:
    return ConfounderRegression.of(trainer.loaded.dataset, trainer.preprocessor, training, trainer.options.class_weight)


def _scored(
    trainer: Trainer,
    trained: Trained,
    regression: ConfounderRegression | None,
    scores: HeldOutScores,
    of_genes: dict[str, np.ndarray],
) -> Fit:
    """Add any batches and covariates to the genes' out-of-fold outputs, of which the first are the network's."""
    folds = scores.folds
    whole, *_ = of_genes.values()
    if regression is None:
        rows = {name: scores.row(outputs, outputs) for name, outputs in of_genes.items()}
        return Fit(trained, None, scores.table(rows), folds.of_all_cases(whole))

    genes = gene_outputs(trained.network, trainer.loaded, trainer.preprocessor, unaligned=True)
    offsets = Offsets.fit(regression, genes, folds.of_all_cases(whole))
    out_of_fold = offsets.out_of_fold(regression, genes, folds.of_all_cases(whole), folds.fold_of)
    added = out_of_fold[folds.cases] - whole
    scored = regression.among(folds.is_scored)
    known = scored.fit().offsets
    rows = {name: scores.row(outputs + added, outputs, known) for name, outputs in of_genes.items()}
    if trainer.preprocessor.terms:
        of_covariates = scored.out_of_fold(None, folds.fold_of)
        of_covariates = (of_covariates + scored.intercepts(of_covariates))[folds.cases]
        rows["Covariates"] = scores.row(of_covariates, of_covariates)
    return Fit(trained, offsets, scores.table(rows), out_of_fold)


def write_coefficients(paths: dict[str, LinearPath], linear: LinearFit, matrix: np.ndarray) -> None:
    """Give some paths a fit's coefficients, times the (scores x outputs) matrix of its calibration."""
    for name, path in paths.items():
        weights, bias = linear.coefficients[name]
        path.coefficients.copy_(torch.from_numpy(weights @ matrix))
        path.bias.copy_(torch.from_numpy(bias @ matrix))


def _write_routes(network: Network, linear: LinearFit, task: Task) -> None:
    for name, path in network.named_linear_paths().items():
        hierarchy = network.architecture.branches[name].hierarchy
        effects, noise = linear.effects[name]
        path.noise.copy_(torch.from_numpy(noise * hierarchy.is_wired()))
        # With one score, the two classes have the same evidence.
        write_routes(path, hierarchy, np.broadcast_to(effects, (len(noise), len(task.contrast_classes))))


def _outputs(paths: dict[str, LinearPath], trainer: Trainer) -> np.ndarray:
    """Sum the paths' outputs for the training and validation cases."""
    n_outputs = next(iter(paths.values())).bias.shape[1]
    outputs = torch.zeros(trainer.loaded.dataset.n_cases, n_outputs)
    for batches in (trainer.loaded.batches, trainer.validation_batches):
        for batch in batches:
            for name, branch in batch.branches.items():
                if name in paths:
                    outputs[batch.cases] += paths[name](branch, len(batch.cases))
    return outputs.double().numpy()
