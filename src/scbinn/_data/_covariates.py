"""Covariates as the columns of a design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class CovariateTerm:
    """A continuous covariate or, with a `category`, whether a case has that and not the `baseline` category."""

    key: str
    category: str | None
    baseline: str | None
    mean: float
    sd: float

    @property
    def name(self) -> str:
        """What to call it in a table."""
        return self.key if self.category is None else f"{self.key}: {self.category} vs {self.baseline}"


def fit_terms(covariates: pd.DataFrame) -> list[CovariateTerm]:
    """List the terms that vary among some training cases. A covariate's first category is its baseline."""
    terms = []
    for key, column in covariates.items():
        known = column.dropna()
        if known.nunique() < 2:
            continue
        if pd.api.types.is_numeric_dtype(column):
            terms.append(CovariateTerm(str(key), None, None, float(known.mean()), float(known.std(ddof=0))))
            continue
        baseline, *others = sorted(known.unique())
        for category in others:
            share = float((known == category).mean())
            terms.append(CovariateTerm(str(key), category, baseline, share, (share * (1 - share)) ** 0.5))
    return terms


def encode_terms(covariates: pd.DataFrame, terms: Sequence[CovariateTerm]) -> np.ndarray:
    """Return (cases x terms), standardised. A missing value and an unknown category lie at the training mean, 0."""
    columns = np.zeros((len(covariates), len(terms)))
    for column, term in zip(columns.T, terms, strict=True):
        values = covariates[term.key]
        if term.category is not None:
            values = (values == term.category).astype(float).where(values.isin(categories_of(terms, term.key)))
        column += (values.to_numpy(float) - term.mean) / term.sd
    return np.nan_to_num(columns)


def categories_of(terms: Sequence[CovariateTerm], key: str) -> list[str]:
    """List the categories of a covariate that training saw."""
    own = [term for term in terms if term.key == key]
    return sorted({name for term in own for name in (term.category, term.baseline) if name is not None})
