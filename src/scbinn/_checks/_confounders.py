"""Refusing batches and covariates that leave nothing to learn, or that are unlike those of training."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scbinn._base.messages import Refusal, examples, logger
from scbinn._data import Confounders, CovariateTerm, Dataset, Setup, Targets, categories_of, check_learnable, one_hot

_MAX_CATEGORIES = 50
_MAX_SDS = 5


def labelled_only(dataset: Dataset, rows: np.ndarray) -> Dataset:
    """Keep the labels of some cases, and the classes that those have. Refuse if that leaves nothing to learn."""
    if dataset.setup.labels_key is None:
        return dataset
    targets = dataset.targets.masked(rows).without_empty_classes()
    check_learnable(targets, dataset.setup)
    check_confounders(dataset.confounders, targets, dataset.setup)
    return replace(dataset, targets=targets)


def check_confounders(confounders: Confounders, targets: Targets, setup: Setup) -> None:
    """Refuse batches that leave nothing to learn, and covariates that cannot be fitted."""
    for key, column in confounders.covariates[targets.counted].items():
        argument = setup.covariate_arguments[str(key)]
        if key in {setup.labels_key, setup.time_key}:
            raise Refusal(f"{argument} names {key!r}, which is what the model predicts. Leave it out.")
        if column.isna().all():
            raise Refusal(f"{argument} names {key!r}, which is missing for all labelled {setup.noun}. Leave it out.")
        n_values = column.nunique()
        is_too_fine = n_values > _MAX_CATEGORIES or 2 < n_values == column.count()
        if is_too_fine and not pd.api.types.is_numeric_dtype(column):
            raise Refusal(
                f"{argument} names {key!r}, which has {n_values:,} categories among {column.count():,} {setup.noun}. "
                f"A covariate may have {_MAX_CATEGORIES}, shared by several. Pass numbers as "
                "continuous_covariate_keys, and donors or runs as batch_key."
            )
    check_labels_share_batches(confounders, targets, setup)


def check_labels_share_batches(confounders: Confounders, targets: Targets, setup: Setup) -> None:
    """Labels are only ever compared within a batch, so every class needs a chain of shared batches to every other."""
    if setup.batch_key is None or setup.labels_key is None:
        return
    batches = confounders.case_batches[targets.known]
    labels = pd.DataFrame(targets.columns(targets.known))
    codes = labels.groupby(list(labels)).ngroup().to_numpy()
    shared = one_hot(codes, codes.max() + 1).T @ one_hot(batches, len(confounders.batch_names))
    _, part_of = connected_components(sparse.block_array([[None, shared], [shared.T, None]]), directed=False)
    part_of = part_of[: codes.max() + 1]
    if len(np.unique(part_of)) == len(part_of):
        cause = "each batch has one label only"
    elif targets.classes and part_of.any():
        apart = labels["label"][part_of[codes] != np.bincount(part_of).argmax()].unique()
        cause = f"no batch has both {examples(apart)} and any other class"
    else:
        return
    raise Refusal(
        f"batch_key={setup.batch_key!r} determines labels_key={setup.labels_key!r}: {cause}. No method can tell such a "
        "label from its batch. If the batches are donors or their sections, pass them as group_key instead. If they "
        "are sites or runs, the study needs batches in which the labels are mixed."
    )


def report_unknown_values(covariates: pd.DataFrame, terms: Sequence[CovariateTerm], noun: str) -> None:
    """Say where the training mean stands in for a covariate."""
    for key in dict.fromkeys(term.key for term in terms):
        values = covariates[key]
        if values.isna().any():
            logger.info(f"{values.isna().sum():,} {noun} lack {key!r}, and count as average in it.")
        categories = categories_of(terms, key)
        unknown = values[values.notna() & ~values.isin(categories)]
        if categories and len(unknown):
            logger.warning(
                f"{len(unknown):,} {noun} have a {key!r} that training did not see, such as "
                f"{examples(unknown.unique(), 3)}, and count as average in it. The model knows {examples(categories)}."
            )


def check_covariate_scale(covariates: pd.DataFrame, terms: Sequence[CovariateTerm]) -> None:
    """Refuse a covariate whose values lie far from all that training saw, as in another unit or coding."""
    for term in terms:
        values = covariates[term.key].dropna()
        if term.category is None and len(values) and abs(values.median() - term.mean) > _MAX_SDS * term.sd:
            raise Refusal(
                f"The covariate {term.key!r} is typically {values.median():.4g} here, and was {term.mean:.4g} ± "
                f"{term.sd:.2g} in training. Give it in the same unit. If it is, pass check_scale=False."
            )
        categories = categories_of(terms, term.key)
        if categories and values.nunique() > 1 and not values.isin(categories).any():
            raise Refusal(
                f"The covariate {term.key!r} has {examples(values.unique())} here, and had {examples(categories)} in "
                "training. Spell it the same way. To count all as average in it, pass check_scale=False."
            )
