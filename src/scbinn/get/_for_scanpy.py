"""Values by cell and term, as an AnnData that Scanpy, Squidpy and decoupler take as it is."""

import re
from contextlib import suppress
from copy import copy

import numpy as np
import pandas as pd
from anndata import AnnData

from scbinn._anndata.access import Data, keys, locate, lookup, modalities, obs_column


def by_cell(data: Data, values: np.ndarray, terms: pd.DataFrame) -> AnnData:
    """Add the data's `obs`, colours, embeddings, images and spatial graph. `terms` has their `name` by id."""
    obs = _obs(data)
    owners = [*modalities(data).values(), data]
    uns = {name: copy(each.uns[name]) for each in owners for name in each.uns if re.search("^spatial|_colors$", name)}
    obsp = {name: data.obsp[name].copy() for name in data.obsp if name.startswith("spatial")}
    return AnnData(values, obs=obs, var=named_var(terms, obs), obsm=_embeddings(data), obsp=obsp, uns=uns)


def named_var(terms: pd.DataFrame, obs: pd.DataFrame) -> pd.DataFrame:
    """Index terms by their names, followed by the id where another term or a column of `obs` has the same."""
    names = terms["name"]
    taken = names.duplicated(keep=False) | names.isin(obs.columns)
    readable = names.where(~taken, names + " (" + names.index + ")")
    return terms.rename_axis("id").reset_index().set_axis(readable.to_numpy())


def _spellings(data: Data, slot: str) -> list[str]:
    """List a slot's keys, and those of the modalities also without their prefix."""
    bare = [name for adata in modalities(data).values() for name in getattr(adata, slot) if isinstance(name, str)]
    return list(dict.fromkeys([*keys(data, slot), *bare]))


def _obs(data: Data) -> pd.DataFrame:
    columns = {}
    for name in _spellings(data, "obs"):
        with suppress(ValueError, KeyError):  # The modalities disagree, or the column's name is no text.
            columns[name] = obs_column(data, name, "obs").array
    return pd.DataFrame(columns, index=data.obs_names)


def _embeddings(data: Data) -> dict[str, np.ndarray]:
    found = {}
    for name in _spellings(data, "obsm"):
        if len(locate(data, name, lambda owner, each: each in owner.obsm)) == 1:
            values, rows = lookup(data, "obsm", name, "obsm")
            if isinstance(values, np.ndarray) and values.dtype.kind in "fiu":
                shape, complete = (data.n_obs, *values.shape[1:]), len(rows) == data.n_obs
                found[name] = np.empty(shape, values.dtype) if complete else np.full(shape, np.nan)
                found[name][rows] = values
    return found
