import re
from collections.abc import Sequence
from contextlib import suppress
from copy import copy

import numpy as np
import pandas as pd
from anndata import AnnData

from scbinn import _slots
from scbinn._data import Data, check_data, keys, locate, lookup, modalities, obs_column
from scbinn._messages import check_choice

from ._names import find_term


def cell_scores(
    data: Data, terms: str | Sequence[str] | None = None, *, level: int = 1, key: str = _slots.RESULTS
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

    Returns
    -------
    Cells by terms. `var_names` are the names, followed by the id where another term or an `obs` column has the same,
    and `var` has `id` and `name`. It has the data's `obs`, colours, embeddings, coordinates, images and spatial graph.
    What a MuData's modality holds is under "modality:key", and under "key" too if that can mean only one thing.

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
    values, names = read_scores(data, terms, level, key)
    obs = _obs(data)
    taken = names.duplicated(keep=False) | names.isin(obs.columns)
    readable = names.where(~taken, names + " (" + names.index + ")")
    var = pd.DataFrame({"id": names.index, "name": names.to_numpy()}, index=readable.to_numpy())
    owners = [*modalities(data).values(), data]
    uns = {name: copy(each.uns[name]) for each in owners for name in each.uns if re.search("^spatial|_colors$", name)}
    obsp = {name: data.obsp[name].copy() for name in data.obsp if name.startswith("spatial")}
    return AnnData(values, obs=obs, var=var, obsm=_embeddings(data), obsp=obsp, uns=uns)


def read_params(data: Data, key: str) -> dict:
    """Read an attribution's settings. Unlike its summaries, they hold for a subset of the cells too."""
    return _record(data, key)["params"]


def read_scores(data: Data, terms: str | Sequence[str] | None, level: int, key: str) -> tuple[np.ndarray, pd.Series]:
    """Return a copy of the (cells x terms) scores, and the terms' names by id."""
    nodes = _record(data, key)["scores"]
    check_choice("level", level, range(nodes["level"].max() + 1))
    names = nodes[nodes["level"] == level].astype({"id": str, "name": str}).groupby("id", sort=False)["name"].first()
    frame = lookup(data, "obsm", f"{key}_level{level}", "key")[0]
    frame = frame.to_memory() if hasattr(frame, "to_memory") else frame
    columns = pd.Series(frame.columns.get_indexer(_slots.column_names(names.index)), names.index)
    if terms is None:
        columns = columns[columns >= 0]
    else:
        wanted = [terms] if isinstance(terms, str) else terms
        columns = columns[list(dict.fromkeys(find_term(names, term, f"the units of level={level}") for term in wanted))]
    if (columns < 0).any():
        raise KeyError(
            f"{names[columns.idxmin()]!r} has no per-cell scores, which are kept for the strongest only. "
            f"Run sb.tl.attribute with more {'n_units' if level else 'features'}=."
        )
    return frame.to_numpy().take(columns.to_numpy(), axis=1), names[columns.index]


def _record(data: Data, key: str) -> dict:
    check_data(data)
    slot = f"{key}_attribution"
    return _slots.read_record(data, slot) if slot in data.uns else _slots.read_attribution(data, key)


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
