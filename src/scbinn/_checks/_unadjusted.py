"""Finding what follows the label and is not adjusted for: the usual columns of `obs`, and sequencing depth."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd
from scipy import special
from scipy.linalg import orth

from scbinn._anndata.access import Data, keys, obs_column
from scbinn._anndata.cases import read_cases
from scbinn._anndata.columns import confounder_kind
from scbinn._anndata.labels import plain
from scbinn._base.hazards import martingale_residuals
from scbinn._base.messages import ALPHA, logger, of
from scbinn._data import (
    ChunkedMatrix,
    ConfounderDesign,
    Confounders,
    Projection,
    Setup,
    Targets,
    encode_terms,
    fit_terms,
)

_MIN_SHARE = 0.05  # of the label's variance
_MAX_CATEGORIES = 100
_N_VALUE_BINS = 4


def warn_of_unadjusted(
    data: Data, setup: Setup, targets: Targets, confounders: Confounders, matrices: Mapping[str, ChunkedMatrix]
) -> None:
    """Name what follows the label among the replicates, beyond the batches and covariates that the setup has."""
    case_of, _ = read_cases(data, setup.sample_key)
    cases = _Cases(targets, confounders, pooled=setup.sample_key is not None)
    for key in cases.redundant_covariates():
        logger.warning(
            f"The covariate {key!r} is constant, or follows from the batch and the others. It can add nothing."
        )
    for subject, by_cell, remedy in [*_usual_columns(data, setup), *_depths(data, matrices)]:
        by_case = by_cell
        if setup.sample_key is not None:
            by_case = by_cell.groupby(case_of).agg("mean" if pd.api.types.is_numeric_dtype(by_cell) else "first")
        share, pval = cases.association(by_case)
        if share >= _MIN_SHARE and pval < ALPHA:
            logger.warning(
                f"{subject} follows {setup.labels_key!r} (R² {share:.2f} among replicates, p = {pval:.1g}) and is not "
                f"adjusted for, so the model may learn it in the label's place. {remedy}"
            )


def _usual_columns(data: Data, setup: Setup) -> Iterator[tuple[str, pd.Series, str]]:
    """Yield the columns that are named as batches or covariates, as floats or texts, each with its remedy."""
    named = [setup.labels_key, setup.time_key, setup.batch_key, setup.sample_key, *setup.covariate_arguments]
    seen = {key.rpartition(":")[2] for key in named if key}
    for key in keys(data, "obs"):
        kind = confounder_kind(key)
        own_key = key.rpartition(":")[2]
        if kind is None or own_key in seen:
            continue
        seen.add(own_key)
        column = obs_column(data, key, "column")
        values = plain(column)
        is_number = pd.api.types.is_numeric_dtype(column) and values.nunique() > 2
        if is_number and (kind == "covariate" or column.dtype.kind == "f"):
            yield (
                repr(key),
                values.astype(float).where(np.isfinite),
                f"Pass continuous_covariate_keys=[{key!r}] to adjust for it.",
            )
        elif values.nunique() <= _MAX_CATEGORIES:
            is_free = kind == "batch" and setup.batch_key is None
            argument = f"batch_key={key!r}" if is_free else f"categorical_covariate_keys=[{key!r}]"
            yield repr(key), values, f"Pass {argument} to adjust for it."


def _depths(data: Data, matrices: Mapping[str, ChunkedMatrix]) -> Iterator[tuple[str, pd.Series, str]]:
    """Yield the logarithm of each cell's counts or, of other values, of its number of detected features."""
    for modality, matrix in matrices.items():
        detected, total, _ = matrix.depths
        are_counts = (total >= detected).all() and not (total % 1).any()
        by_cell = pd.Series(np.log1p(total if are_counts else detected), matrix.cells).reindex(range(data.n_obs))
        remedy = (
            "Unless that is biology, put its logarithm in obs, as each sample's mean if cells are pooled, and name it "
            "among the continuous_covariate_keys."
        )
        subject = "The sequencing depth" if are_counts else "The number of detected features"
        yield f"{subject}{of(modality)}", by_cell, remedy


class _Cases:
    """The labelled cases. Cells are no replicates, so those that agree in group, batch and label count as one."""

    def __init__(self, targets: Targets, confounders: Confounders, *, pooled: bool) -> None:
        self._known = targets.known
        self._responses = _responses(targets)
        covariates = confounders.covariates[self._known]
        self._keys = list(covariates)
        self._terms = fit_terms(covariates)
        self._covariates = encode_terms(covariates, self._terms)
        self._batches = confounders.case_batches[self._known]
        self._replicates = pd.DataFrame({"case": np.arange(self._known.sum())})
        if targets.groups is not None and not pooled:
            levels = targets.values[self._known]
            if not targets.classes:
                levels = pd.qcut(self._responses[:, 0], _N_VALUE_BINS, labels=False, duplicates="drop")
            columns = {"group": targets.groups[self._known], "batch": self._batches, "label": levels}
            self._replicates = pd.DataFrame(columns)

    def redundant_covariates(self) -> Iterator[str]:
        """Yield those that the batches and the covariates before them leave nothing of."""
        places = np.array([self._keys.index(term.key) for term in self._terms])
        for place, key in enumerate(self._keys):
            design = ConfounderDesign(self._batches, self._batches.max() + 1, self._covariates[:, places < place])
            projection = Projection(design, np.ones(len(self._batches)))
            if not _basis(self._covariates[:, places == place], projection).size:
                yield key

    def association(self, by_case: pd.Series) -> tuple[float, float]:
        """Return how much of the label a column explains beyond the design, and the p-value of that."""
        values = by_case[self._known].reset_index(drop=True)
        is_given = values.notna().to_numpy()
        if values.nunique() < 2:
            return 0.0, 1.0
        replicates = self._replicates
        is_categorical = not pd.api.types.is_numeric_dtype(by_case)
        if is_categorical:
            replicates = replicates.assign(category=pd.factorize(values)[0])
        replicate_of = replicates[is_given].groupby(list(replicates), dropna=False).ngroup().to_numpy()
        first = np.flatnonzero(is_given)[np.unique(replicate_of, return_index=True)[1]]

        def by_replicate(columns: np.ndarray) -> np.ndarray:
            return pd.DataFrame(columns[is_given]).groupby(replicate_of).mean().to_numpy(float)

        x = pd.get_dummies(values[first]).to_numpy(float) if is_categorical else by_replicate(values.to_numpy(float))
        design = ConfounderDesign(self._batches[first], self._batches.max() + 1, by_replicate(self._covariates))
        projection = Projection(design, np.ones(len(first)))
        n_free = len(first) - len(np.unique(design.batch_of)) - self._covariates.shape[1]
        return _pillai_test(_basis(x, projection), _basis(by_replicate(self._responses), projection), n_free)


def _responses(targets: Targets) -> np.ndarray:
    values = targets.values[targets.known]
    if targets.times is not None:
        return martingale_residuals(targets.times[targets.known], values)[:, None]
    if targets.classes:
        return np.eye(len(targets.classes))[values.astype(int)]
    return values[:, None]


def _basis(columns: np.ndarray, projection: Projection) -> np.ndarray:
    """Return orthonormal columns for what the design leaves of some, unless that is next to nothing."""
    residuals = projection.residuals(columns)
    if np.square(residuals).sum() <= 0.001 * np.square(columns - columns.mean(axis=0)).sum() + 1e-12:
        return residuals[:, :0]
    return orth(residuals, rcond=1e-6)


def _pillai_test(x: np.ndarray, y: np.ndarray, n_free: int) -> tuple[float, float]:
    """Return the mean squared canonical correlation of two orthonormal bases, and the p-value of Pillai's trace (1955).

    With one column in either, that is R² and its F-test.
    """
    n_smaller, n_larger = sorted([x.shape[1], y.shape[1]])
    if not n_smaller or n_free <= n_larger:
        return 0.0, 1.0
    share = min(float(np.square(x.T @ y).sum()) / n_smaller, 1.0)
    return share, float(special.betaincc(n_smaller * n_larger / 2, n_smaller * (n_free - n_larger) / 2, share))
