"""Univariate feature selection on the training labels."""

from collections.abc import Mapping

import numpy as np

from scbinn._base.messages import examples, logger, of
from scbinn._data import Dataset, Scaler
from scbinn._tasks import task_of


def select_features(
    dataset: Dataset, cells: np.ndarray, scalers: Mapping[str, Scaler], n_top: int | Mapping[str, int] | None
) -> np.ndarray:
    """Mark each modality's features that say most about the labels of the marked training cells."""
    limits = n_top if isinstance(n_top, Mapping) else dict.fromkeys(scalers, n_top)
    unknown = set(limits) - set(scalers)
    if unknown:
        raise ValueError(f"n_top_features names {examples(unknown)}. The modalities are {examples(scalers)}.")
    selections = []
    for modality, scaler in scalers.items():
        selected = np.ones(len(scaler.mean), dtype=bool)
        limit = limits.get(modality)
        if limit is not None and limit < len(selected):
            best_first = np.argsort(-relevance(dataset, modality, cells, scaler), kind="stable")
            selected[best_first[limit:]] = False
            logger.info(f"Selected {limit:,} of {len(selected):,} features{of(modality)} on the training labels.")
        selections.append(selected)
    return np.concatenate(selections)


def relevance(dataset: Dataset, modality: str, cells: np.ndarray, scaler: Scaler) -> np.ndarray:
    """Score each feature by its sum of squares between classes, `B = sum_k (sum_i x_i * r_ik)² / n_k`.

    `x_i` is a case's mean value and `r_ik` its residual for class k. `B / mean(x)` is Pearson's chi-squared, which is
    returned for classes and values that are never negative. Otherwise it is `B / var(x)`, which ranks as the F
    statistic does.
    """
    targets = dataset.targets
    matrix = dataset.matrices[modality]
    is_used = np.zeros(dataset.n_cells, dtype=bool)
    is_used[matrix.cells] = True
    is_used &= cells & targets.known[dataset.case_of]
    if not is_used.any():
        return np.zeros(matrix.n_features)
    n_cells = np.bincount(dataset.case_of, is_used)
    residuals = task_of(dataset).residuals(targets, n_cells > 0)

    case_of_row = dataset.case_of[matrix.cells[is_used[matrix.cells]]]
    sums = np.zeros((matrix.n_features, residuals.shape[1]))
    start = 0
    for chunk in matrix.among(is_used):
        cases = case_of_row[start : start + chunk.shape[0]]
        sums += scaler.normalized(chunk).T @ (residuals[cases] / n_cells[cases, None])
        start += len(cases)

    if not targets.classes:
        return (sums**2).sum(axis=1) * scaler.scale**2
    class_sizes = np.bincount(targets.values[n_cells > 0].astype(int), minlength=len(targets.classes))
    between = (sums**2 / np.maximum(class_sizes, 1)).sum(axis=1)
    if scaler.profile.negative:
        return between * scaler.scale**2
    return between * (scaler.scale > 0) / np.maximum(scaler.mean, 1e-30)
