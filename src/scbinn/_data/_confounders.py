"""The batches and covariates of some data, and reading them from `obs`."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from scbinn._anndata.access import Data, complete_column, has_column
from scbinn._anndata.cases import case_column
from scbinn._anndata.labels import numbers, plain
from scbinn._base.messages import logger

from ._low_rank import one_hot
from ._setup import Setup

_MAX_BATCHES = 500
_UNNAMED_BATCH = ""


@dataclass(frozen=True, eq=False)
class Confounders:
    """What is known besides the values and the labels.

    Attributes
    ----------
    batch_names, cell_batches, case_batches
        Each cell's and each case's place among the names. A sample's is that of most of its cells. Without a
        `batch_key`, all are in one batch.
    covariates
        A row per case, and a column of floats or of texts for each covariate.
    """

    batch_names: list[str]
    cell_batches: np.ndarray
    case_batches: np.ndarray
    covariates: pd.DataFrame


def read_confounders(
    data: Data, setup: Setup, case_of: np.ndarray, *, for_training: bool = True, fill_missing: bool = False
) -> Confounders:
    """Read the setup's columns. Data that is only predicted on needs no batches, nor with `fill_missing` covariates."""
    cell_batches, batch_names = _read_batches(data, setup.batch_key, for_training)
    case_batches = cell_batches
    if setup.sample_key is not None:
        n_cells = one_hot(case_of, case_of.max() + 1).T @ one_hot(cell_batches, len(batch_names))
        case_batches = n_cells.toarray().argmax(axis=1)

    covariates = pd.DataFrame(index=range(len(case_batches)))
    for key, argument in setup.covariate_arguments.items():
        if for_training or has_column(data, key):
            covariates[key] = _read_covariate(data, setup, key, argument)
        elif fill_missing:
            logger.warning(f"The data has no {key!r}, so all {setup.noun} count as average in it.")
            covariates[key] = np.nan
        else:
            raise ValueError(
                f"The model reads the covariate {key!r}, which is not in .obs. Add it, or pass fill_missing=True to "
                "take the training average."
            )
    return Confounders(batch_names, cell_batches, case_batches, covariates)


def _read_batches(data: Data, key: str | None, for_training: bool) -> tuple[np.ndarray, list[str]]:
    if key is not None and not for_training and not has_column(data, key):
        logger.warning(f"The data has no {key!r}, so it counts as one batch that training did not see.")
        key = None
    if key is None:
        return np.zeros(data.n_obs, dtype=int), [_UNNAMED_BATCH]
    codes, names = pd.factorize(plain(complete_column(data, key, "batch_key")).astype(str), sort=True)
    if len(names) > _MAX_BATCHES:
        raise ValueError(
            f"batch_key={key!r} has {len(names):,} different values, and may have {_MAX_BATCHES}. Choose a coarser "
            "column, such as the site or the run. A number, such as the age, is a continuous covariate."
        )
    return codes, list(names)


def _read_covariate(data: Data, setup: Setup, key: str, argument: str) -> np.ndarray:
    column = case_column(data, setup.sample_key, key, argument)
    if key in setup.continuous_covariate_keys:
        return numbers(column, argument)
    values = plain(column)
    return values.astype(str).where(values.notna(), None).to_numpy()
