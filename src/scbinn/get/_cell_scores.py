import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy

import numpy as np
import pandas as pd
from anndata import AnnData

from scbinn._anndata import slots
from scbinn._anndata.access import Data, keys, locate, lookup, modalities, obs_column

from ._stored import Part, read_scores


def cell_scores(
    data: Data,
    terms: str | Sequence[str] | None = None,
    *,
    level: int = 1,
    part: Part = None,
    key: str = slots.RESULTS,
) -> AnnData:
    """Return the per-cell scores as an AnnData that Scanpy, Squidpy and decoupler take as it is.

    Parameters
    ----------
    data
        Has been through `tl.attribute`, or is a subset of such data.
    terms
        Ids or names. By default all that have per-cell scores.
    level, key
        As in `attributions`.
    part
        By default a cell's row is what it sends, to itself and its neighbours. "own" and "neighbors" split its own
        output instead, by where that came from. They need `tl.attribute(neighbors=True)`, and level 0 or 1.

    Returns
    -------
    Cells by terms. `var_names` are the names, followed by the id where another term or an `obs` column has the same,
    and `var` has `id`, `name` and `annotated`. It has the data's `obs`, colours, embeddings, coordinates, images and
    spatial graph. What a MuData's modality holds is under "modality:key", and under "key" too if that can mean only
    one thing.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> sb.tl.attribute(adata, sb.tl.train(adata, max_epochs=30), target="case")
    >>> sb.get.cell_scores(adata, "R-HSA-913531").var_names.tolist()
    ['Interferon Signaling']
    """
    values, units = read_scores(data, terms, level, key, part)
    names, obs = units["name"], _obs(data)
    taken = names.duplicated(keep=False) | names.isin(obs.columns)
    readable = names.where(~taken, names + " (" + names.index + ")")
    var = units.reset_index().set_axis(readable.to_numpy())
    owners = [*modalities(data).values(), data]
    uns = {name: copy(each.uns[name]) for each in owners for name in each.uns if re.search("^spatial|_colors$", name)}
    obsp = {name: data.obsp[name].copy() for name in data.obsp if name.startswith("spatial")}
    return AnnData(values, obs=obs, var=var, obsm=_embeddings(data), obsp=obsp, uns=uns)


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
