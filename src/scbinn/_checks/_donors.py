"""Which rows are the same person."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from scbinn._anndata.access import Data, keys, obs_column
from scbinn._anndata.columns import confounder_kind, donor_columns, names_datasets, names_donors, names_sex
from scbinn._anndata.labels import plain
from scbinn._base.messages import Refusal, examples, logger
from scbinn._data import ChunkedMatrix, Setup

_WAIVER = "check_donors=False to the setup"
_MAX_CLASSES = 5  # More different numbers are taken as values.
_MIN_DETAIL = 8  # With fewer telling values, two rows can be equal by chance.
_MIN_REPEATED_SHARE = 0.01
# Of the label's variance that lies between donors.
_SOME_SHARE = 0.3
_ALL_SHARE = 0.9


def with_donors_together(data: Data, setup: Setup) -> "Setup":
    """Make the donors the groups where the setup has none and needs them. Refuse groups that split them."""
    for key in donor_columns(data):
        if key in {setup.labels_key, setup.group_key, setup.sample_key}:
            continue
        donors = _column(data, key)
        units = _units(data, setup)
        is_split = units.groupby(donors).transform("nunique") > 1
        if donors.nunique() < 2 or not is_split.any():
            continue
        share = _donors_share(data, setup, donors.where(is_split))
        needs_groups = share >= _SOME_SHARE or setup.sample_key or setup.labels_key is None
        if setup.group_key is None and needs_groups and determines(units, donors):
            if donors.isna().any():
                raise Refusal(
                    f"One {key!r} has several {setup.noun}, which must stay together, but {key!r} is missing for "
                    f"{examples(data.obs_names[donors.isna()], 3)}. Fill it in, or pass {_WAIVER}."
                )
            logger.info(f"One {key!r} has several {setup.noun}, so that column is the group_key: they stay together.")
            setup = replace(setup, group_key=key)
        elif share >= _ALL_SHARE and not names_datasets(setup.group_key or ""):
            raise Refusal(
                f"One {key!r} has several {setup.group_key or setup.sample_key!r} with the same label. On both sides "
                f"of a split, they would make even a meaningless label score well. Pass group_key={key!r} or, if that "
                f"column does not name donors, {_WAIVER}."
            )
        elif setup.group_key or setup.sample_key:
            logger.warning(
                f"One {key!r} has several {setup.group_key or setup.sample_key!r}, so scores hold for new ones of "
                f"known donors. For new donors, pass group_key={key!r}."
            )
    return setup


def check_distinct_ids(data: Data, setup: Setup) -> None:
    """Refuse ids that would merge different people: those that recur in several datasets, or with another sex."""
    columns = keys(data, "obs")
    for argument, key in [("sample_key", setup.sample_key), ("group_key", setup.group_key)]:
        if key is None or (argument == "group_key" and not names_donors(key)):
            continue
        ids = _column(data, key)
        for source in columns:
            if not names_datasets(source) and confounder_kind(source) != "batch":
                continue
            sources = _column(data, source)
            recurs = sources.groupby(ids).transform("nunique") > 1
            if not recurs.any():
                continue
            pairs = pd.Series(pd.factorize(ids)[0] * len(ids) + pd.factorize(sources)[0])
            sexes = [_column(data, column) for column in columns if names_sex(column)]
            sex_differs = any(determines(pairs, sex) and not determines(ids, sex) for sex in sexes)
            if sex_differs or (names_datasets(source) and source != setup.labels_key):
                raise Refusal(
                    f"{argument}={key!r} has {examples(ids[recurs].unique(), 3)} in several {source!r}, which would "
                    f"count as one. If they are different people, make the ids distinct, as in obs[{key!r}] = "
                    f"obs[{source!r}].astype(str) + '_' + obs[{key!r}].astype(str). If not, pass {_WAIVER}."
                )


def check_repeated_rows(data: Data, setup: Setup, matrices: Mapping[str, ChunkedMatrix]) -> None:
    """Refuse copies of a row that could fall on both sides of a split."""
    signatures = np.zeros(data.n_obs)
    details = np.zeros(data.n_obs)
    for matrix in matrices.values():
        signature, detail = matrix.signatures
        signatures[matrix.cells] += signature
        details[matrix.cells] += detail
    rows = pd.DataFrame({"signature": signatures, "unit": _units(data, setup)})[details >= _MIN_DETAIL]
    is_split = rows.groupby("signature")["unit"].transform("nunique") > 1
    if is_split.sum() > _MIN_REPEATED_SHARE * len(rows):
        copies = rows[rows["signature"] == rows["signature"][is_split.idxmax()]].drop_duplicates("unit").index
        raise Refusal(
            f"{is_split.sum():,} rows have exactly the values of another, such as "
            f"{examples(data.obs_names[copies], 3)}. On both sides of a split, copies would make even a meaningless "
            f"label score well. Drop them, give them one value of a group_key, or pass {_WAIVER}."
        )


def check_independent(data: Data, setup: Setup) -> None:
    """Refuse rows that are said to be a donor each, if `obs` says otherwise. All may be of one donor."""
    for key in donor_columns(data):
        donors = _column(data, key)
        if key == setup.labels_key or not 1 < donors.nunique() < donors.count():
            continue
        # Where the label varies within the groups, those are blocks, and their rows can be replicates.
        if setup.group_key is None or _donors_share(data, setup, donors) >= _SOME_SHARE:
            raise Refusal(
                f"independent_rows=True says that each row is its own patient, but {donors.count():,} rows share "
                f"{donors.nunique():,} values of {key!r}. Even meaningless labels would then score well. Leave it "
                f"out, with group_key={key!r} in the setup."
            )


def determines(known: pd.Series, other: pd.Series) -> bool:
    """Tell whether rows that agree in one column always agree in another."""
    return bool((other.groupby(known).nunique() <= 1).all())


def _donors_share(data: Data, setup: Setup, donors: pd.Series) -> float:
    """Return the label's intraclass correlation: 1 if it belongs to the donors, and 0 if they say nothing of it."""
    if setup.labels_key is None:
        return 0.0
    labels = plain(obs_column(data, setup.time_key or setup.labels_key, "labels_key"))
    if labels.nunique() > _MAX_CLASSES and not isinstance(labels.dropna().iloc[0], str):
        values = labels.astype(float)
        return float(1 - values.groupby(donors).var().mean() / values.var())
    counts = pd.crosstab(donors, labels).to_numpy()
    counts = counts[counts.sum(axis=1) > 1]
    if not len(counts):
        return 0.0
    return float(1 - _diversity(counts).mean() / _diversity(labels.value_counts().to_numpy()))


def _diversity(counts: np.ndarray) -> np.ndarray:
    """Return the chance that two rows differ in class (Simpson 1949), from (... x classes)."""
    n = counts.sum(axis=-1)
    return 1 - (counts * (counts - 1.0)).sum(axis=-1) / (n * (n - 1.0))


def _units(data: Data, setup: Setup) -> pd.Series:
    """Return what each cell is held out with."""
    key = setup.group_key or setup.sample_key
    return _column(data, key) if key else pd.Series(range(data.n_obs))


def _column(data: Data, key: str) -> pd.Series:
    return plain(obs_column(data, key, "column"))
