"""Scoring a model on its own folds, each by a version of it that knows nothing of that fold's labels."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from scbinn._base.messages import ALPHA, logger
from scbinn._compose import with_covariates
from scbinn._data import BLOCKS, MIN_TESTED, count_units
from scbinn._learners import Problem

_METRIC_NAMES = {"auroc": "AUROC", "r2": "R²", "c_index": "C-index"}
_OF_ORDER = {"auroc", "c_index"}


def held_out_table(problem: Problem, models: Mapping[str, list[np.ndarray]], *, n_tried: int = 1) -> pd.DataFrame:
    """Score some models' views beside chance. The first was chosen among `n_tried` on these same folds."""
    splits = problem.splits
    chance = [
        np.tile(loss.chance, (len(view.cases), 1)) for view, loss in zip(splits.views, problem.losses, strict=True)
    ]
    rows = {name: _row(problem, views, chance) for name, views in models.items()}
    if problem.regression is not None and problem.regression.preprocessor.terms:
        alone = Problem(problem.dataset, splits, problem.class_weight, problem.seed)
        rows["Covariates"] = _row(alone, with_covariates(chance, problem), chance)
    rows["Chance"] = _scores(problem, np.zeros_like(chance[0])) | {"pval": np.nan}

    table = pd.DataFrame.from_dict(rows, "index")
    table.iloc[0, -1] = np.minimum(n_tried * table.iloc[0, -1], 1)
    if not splits.is_independent:
        table.iloc[:-1] = np.nan
    split_by = problem.dataset.targets.split_by if splits.is_independent else "nothing"
    note = _note(problem, table.iloc[0])
    return table.assign(n_cases=len(splits.scored), split_by=split_by, note=note)


def held_out_in_words(held_out: pd.DataFrame) -> str:
    """Give the model's first metric beside chance's, or beside that of the covariates alone. Empty if it has none."""
    metric = held_out.columns[0]
    scores = held_out[metric]
    if np.isnan(scores.iloc[0]):
        return ""
    rival = f"chance {scores['Chance']:z.2f}"
    if "Covariates" in scores:
        rival = f"covariates alone {scores['Covariates']:z.2f}"
    split_by = held_out["split_by"].iloc[0]
    return f"held-out {_METRIC_NAMES.get(metric, metric)} {scores.iloc[0]:z.2f} by {split_by}, {rival}"


def report_held_out(held_out: pd.DataFrame, model: str) -> None:
    """Log what kind of `model` was learned, and how far it can be trusted."""
    logger.info(f"Learned {model}: {held_out_in_words(held_out) or 'no held-out score'}.")
    pval, note = held_out[["pval", "note"]].iloc[0]
    if note:
        logger.warning(note)
    if pval >= ALPHA:
        verdict = "the model is not shown to be better than chance"
        if "Covariates" in held_out.index:
            verdict = "the genes are not shown to add to the covariates"
        logger.warning(f"On held-out cases {verdict} (p = {pval:.2g}). Its attributions may describe noise.")


def _row(problem: Problem, views: list[np.ndarray], chance: list[np.ndarray]) -> dict[str, float]:
    """Score what each view adds to its own chance, as a fold's mean label runs against that of the others."""
    splits = problem.splits
    of_genes = splits.out_of_fold(views) - splits.out_of_fold(chance)
    added = splits.out_of_fold(with_covariates(views, problem)) - splits.out_of_fold(chance)
    if np.isnan(added).any():
        return {}
    return _scores(problem, added) | {"pval": _pval(problem, of_genes)}


def _pval(problem: Problem, added: np.ndarray) -> float:
    """Test over the replicates. Two or three sections agree by chance too often, so their blocks have to agree too."""
    splits = problem.splits
    targets = problem.dataset.targets
    if not splits.is_independent:
        return np.nan
    n_groups = count_units(splits.unit_of, targets.groups)
    pvals = [problem.losses[0].evidence(added).pval] if n_groups >= MIN_TESTED else []
    if targets.groups is not None and targets.blocks is not None:
        within_groups = added - pd.DataFrame(added).groupby(targets.groups[splits.scored]).transform("mean").to_numpy()
        by_block = replace(problem, splits=replace(splits, unit_of=targets.blocks)).losses[0]
        pvals.append(by_block.evidence(within_groups, degrees_of_freedom=1).pval)
    return max(pvals, default=np.nan)


def _scores(problem: Problem, added: np.ndarray) -> dict[str, float]:
    task = problem.task
    targets = problem.dataset.targets
    splits = problem.splits
    chance = problem.losses[0].chance
    offsets = problem.offsets(splits.training)
    if offsets is not None:
        chance = chance + offsets[splits.scored].mean(axis=0)
    predictions = task.link(task.initial_scale(targets, splits.training)(chance + added))
    prior = task.learned_prior(targets, splits.training, problem.class_weight)
    first = task.metrics[0]

    def score(metric: str, among: np.ndarray | slice = slice(None)) -> float:
        return task.score(targets, splits.training, splits.scored[among], predictions[among], 1, [metric], prior)[
            metric
        ]

    scores = {metric: score(metric) for metric in task.metrics if metric in {first, "log_loss"}}
    if first in _OF_ORDER:
        # Cases of different folds helped to score each other, which puts them in the wrong order more often than not.
        fold_of = splits.fold_of[splits.scored]
        by_fold = pd.Series([score(first, fold_of == fold) for fold in np.unique(fold_of)])
        if by_fold.notna().mean() > 0.5:
            scores[first] = by_fold.mean()
    return scores


def _note(problem: Problem, scores: pd.Series) -> str:
    """Say why a figure is missing, or how far it holds."""
    targets = problem.dataset.targets
    splits = problem.splits
    n_groups = count_units(splits.unit_of, targets.groups)
    of_what = f"{n_groups:,} replicate(s) ({targets.split_by})"
    if not splits.is_independent:
        return (
            f"There is no held-out score: the {of_what} cannot be held out in turn and leave something to learn. "
            "Nothing shows that the model, or its probabilities, hold for another."
        )
    if scores.isna().all():
        return "There is no held-out score, as training was interrupted."
    if np.isnan(scores["pval"]):
        return f"The held-out score has no p-value: {of_what} are too few for a test."
    if targets.split_by == BLOCKS or n_groups < MIN_TESTED:
        return f"With so few sections, the test is over {BLOCKS}, and holds for this tissue alone."
    if targets.blocks is not None and scores["pval"] >= ALPHA:
        return f"The test has little power, as it rests on {of_what}."
    return ""
