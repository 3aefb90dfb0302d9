"""Holding some training cases out, to follow the loss on them."""

import numpy as np

from scbinn._base.messages import Refusal, examples, logger
from scbinn._data import Dataset, split_off
from scbinn._tasks import task_of


def split_validation(dataset: Dataset, rows: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Mark about a `share` of some rows, in whole groups and with like shares of each stratum."""
    if share == 0:
        return np.zeros(dataset.n_cases, dtype=bool)
    task = task_of(dataset)
    targets = dataset.targets
    validation = rows & split_off(task.strata(targets, rows), targets.groups, dataset.case_order, share, rng)
    task.check_validation(targets, validation)
    if not validation.any():
        cause = "no group can leave without taking a class along"
        if targets.groups is None:
            cause = "there are too few labelled cases"
        raise Refusal(f"Nothing can be held out for validation: {cause}. Pass validation_size=0 to train on all.")
    return validation


def report_validation(dataset: Dataset, training: np.ndarray, validation: np.ndarray) -> None:
    """Say what is held out."""
    if not validation.any():
        return
    setup = dataset.setup
    targets = dataset.targets
    if targets.groups is not None and targets.group_names is not None:
        names = [targets.group_names[group] for group in np.unique(targets.groups[validation])]
        held_out = f"{targets.split_by} {examples(names)}"
    elif dataset.pooled:
        held_out = examples(dataset.case_names[validation])
    else:
        held_out = "single rows, as no group_key is set"
    logger.info(f"Training on {training.sum():,} {setup.noun} and validating on {validation.sum():,}: {held_out}.")
    unseen = [label for code, label in enumerate(targets.classes) if code not in targets.values[validation]]
    if unseen:
        logger.warning(f"Validation says nothing about {examples(unseen)}: no group or case of it can be spared.")
