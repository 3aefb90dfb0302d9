"""Checked access to what the user keeps in an AnnData or a MuData. An AnnData is its own only modality, named ""."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData

from scbinn._anndata.labels import plain
from scbinn._anndata.spatial import is_spatial_data
from scbinn._base.messages import described, examples, logger

Data: TypeAlias = AnnData | MuData


def check_data(data: object) -> None:
    """Refuse anything but an AnnData with cells and features, or a MuData whose cells are those of its modalities."""
    if is_spatial_data(data):
        names = list(getattr(data, "tables", []))
        raise TypeError(
            f"This is a SpatialData, with the tables {examples(names)}. Pass one of those, as in "
            f"sdata.tables[{next(iter(names), 'table')!r}]. The results are then written into the SpatialData."
        )
    if not isinstance(data, AnnData | MuData):
        raise TypeError(f"Expected an AnnData or a MuData, not {described(data)}.")
    if 0 in data.shape:
        raise ValueError(f"The data is empty: it has {data.n_obs} cells and {data.n_vars} features.")
    if isinstance(data, AnnData):
        return
    if data.axis == 1 or not all(isinstance(adata, AnnData) for adata in data.mod.values()):
        raise ValueError("A MuData's modalities must be AnnData objects that share their cells (axis=0).")
    rows = np.concatenate([modality_rows(data, name) for name in data.mod])
    if (rows < 0).any() or not np.bincount(rows, minlength=data.n_obs).all():
        raise ValueError("The MuData lists other cells than its modalities have. Call mdata.update() after filtering.")


def check_writable(data: Data) -> None:
    """Refuse, before any work, data that could not take the results."""
    check_data(data)
    if data.is_view and data.isbacked:
        raise ValueError(
            "This is a subset of a backed file, and nothing can be written into it. Make this call on the whole object "
            "or on subset.to_memory(). sb.tl.train and model.predict take such a subset as it is."
        )


def detach(data: Data, instead: str = "") -> None:
    """Give a view data of its own, just before results are written into it, and say where they are."""
    if data.is_view:
        # Setting obs copies a view without anndata's warning. A MuData's view would also share its parent's uns.
        data.obs = data.obs.copy()
        logger.warning(
            "The data is a subset (a view), so the results are written into that subset, and not into the object that "
            f"it came from. They are lost unless it has a name, as in subset = data[mask].copy(). {instead}".rstrip()
        )


def modalities(data: Data) -> dict[str, AnnData]:
    """Return the modalities by name."""
    if isinstance(data, MuData):
        return dict(data.mod)
    return {"": data}


def modality_rows(data: Data, name: str) -> np.ndarray:
    """Find each cell of a modality in the data, by name."""
    cells = part(data, name).obs_names
    if cells.equals(data.obs_names):
        return np.arange(data.n_obs)
    if not (cells.is_unique and data.obs_names.is_unique):
        repeated = [*cells[cells.duplicated()], *data.obs_names[data.obs_names.duplicated()]]
        raise ValueError(
            f"Cell names repeat ({examples(repeated, 3)}), so {name!r} cannot be aligned with the other modalities. "
            "Give each cell one name that is the same in all of them."
        )
    return data.obs_names.get_indexer(cells)


def qualified(modality: str, key: str) -> str:
    """Write a key as "modality:key"."""
    return f"{modality}:{key}" if modality else key


def locate(data: Data, key: str, has: Callable[[Data, str], bool]) -> list[tuple[str, str]]:
    """List the modalities that have a key, with their own spelling of it. The data itself comes before its modalities.

    A "modality:key" is read from the modality, since the MuData's copy of it may be stale.
    """
    inner = {name: adata for name, adata in modalities(data).items() if name}
    prefix, _, own_key = key.partition(":")
    if prefix in inner and has(inner[prefix], own_key):
        return [(prefix, own_key)]
    if has(data, key):
        return [("", key)]
    return [(name, key) for name, adata in inner.items() if has(adata, key)]


def part(data: Data, modality: str) -> Data:
    """Return what `locate` names."""
    return data.mod[modality] if modality else data


def keys(data: Data, slot: str) -> list[str]:
    """List a slot's keys, with those of the modalities as "modality:key"."""
    owners = {"": data} | modalities(data)
    found = []
    for name, owner in owners.items():
        found += [qualified(name, str(key)) for key in getattr(owner, slot) if key]
    if slot != "obs":
        # A MuData keeps its own bookkeeping under the modalities' names.
        found = [key for key in found if key not in owners]
    return list(dict.fromkeys(found))


def lookup(data: Data, slot: str, key: str, argument: str) -> tuple[Any, np.ndarray]:
    """Return what a slot has under a key, and the data's rows that its owner has. Or say what is there instead."""
    places = _places(data, slot, key, argument)
    if len(places) > 1:
        raise KeyError(f"{argument}={key!r} could mean {examples(qualified(*place) for place in places)}. Say which.")
    return _read(data, slot, *places[0])


def obs_column(data: Data, key: str, argument: str) -> pd.Series:
    """Return a value per cell. A column that only the modalities have is pieced together from them."""
    places = _places(data, "obs", key, argument)
    columns = []
    for modality, own_key in places:
        column, rows = _read(data, "obs", modality, own_key)
        if len(rows) < data.n_obs and column.dtype.kind in "biu":  # With NaN in the gaps, these would become floats.
            column = column.convert_dtypes()
        if modality:
            column = column.set_axis(rows).reindex(range(data.n_obs))
        columns.append(column)

    merged = columns[0]
    for other in columns[1:]:
        if merged.dtype != other.dtype:
            merged = merged.astype(object)
            other = other.astype(object)
        in_both = (merged.notna() & other.notna()).to_numpy()
        differs = merged[in_both].to_numpy() != other[in_both].to_numpy()
        if differs.any():
            cell = data.obs_names[in_both][differs][0]
            raise ValueError(
                f"The modalities disagree on {argument}={key!r}, as for cell {cell!r}. "
                f"Name one of them, as in {qualified(*places[0])!r}."
            )
        merged = merged.where(merged.notna(), other)
    return merged.set_axis(data.obs_names).rename(key)


def has_column(data: Data, key: str) -> bool:
    """Tell whether `obs_column` would find a key."""
    return bool(locate(data, key, lambda owner, name: name in owner.obs))


def complete_column(data: Data, key: str, argument: str) -> pd.Series:
    """Return a column that puts every cell in a group."""
    column = obs_column(data, key, argument)
    missing = plain(column).isna().to_numpy()
    if missing.any():
        raise ValueError(
            f"{argument}={key!r} is missing for {missing.sum()} cell(s), such as "
            f"{examples(column.index[missing], 3)}. Give them a value, or drop them."
        )
    return column


def group_codes(data: Data, keys: Iterable[str], argument: str, *, allow_missing: bool = False) -> np.ndarray:
    """Return each cell's group as a number, in the order of the groups' names. Missing values may be a group."""
    read = obs_column if allow_missing else complete_column
    ranks = pd.DataFrame({key: _ranks_by_name(read(data, key, argument)) for key in keys})
    return ranks.groupby(list(ranks)).ngroup().to_numpy()


def _ranks_by_name(column: pd.Series) -> np.ndarray:
    codes, values = pd.factorize(column, use_na_sentinel=False)
    ranks, _ = pd.factorize(plain(pd.Series(values)).map(str), sort=True, use_na_sentinel=False)
    return ranks[codes]


def by_modality(data: Data, value: Any, argument: str) -> dict[str, Any]:
    """Spell out an argument that is one value for all modalities, "modality:value", or a value by modality."""
    names = list(modalities(data))
    if isinstance(value, str) and ":" in value:
        prefix, _, own_value = value.partition(":")
        if prefix and prefix in names:
            value = {prefix: own_value}
    if not isinstance(value, Mapping):
        return dict.fromkeys(names, value)
    unknown = [name for name in value if name not in names]
    if unknown:
        hint = f"The data has {examples(names)}" if any(names) else "An AnnData takes one value"
        raise ValueError(f"{argument} names {examples(unknown)}, which is no modality. {hint}.")
    return {name: value.get(name) for name in names}


def feature_names(adata: AnnData, gene_symbols: str | None) -> list[str]:
    """Name the features by the `var` column that the user chose, or else by `var_names`."""
    if gene_symbols is None:
        return [str(name) for name in adata.var_names]
    column, _ = lookup(adata, "var", gene_symbols, "gene_symbols")
    # convert_dtypes keeps whole-number identifiers from being written as "1.0".
    symbols = column.astype(object).convert_dtypes().astype("string").fillna("")
    return [symbol.strip() or name for symbol, name in zip(symbols, adata.var_names, strict=True)]


def _places(data: Data, slot: str, key: str, argument: str) -> list[tuple[str, str]]:
    if not isinstance(key, str):
        raise TypeError(f"{argument} must be one key of .{slot}, not {described(key)}.")
    places = locate(data, key, lambda owner, name: name in getattr(owner, slot))
    if not places:
        raise KeyError(f"{argument}={key!r} is not in .{slot}, which has: {examples(keys(data, slot), 20)}.")
    return places


def _read(data: Data, slot: str, modality: str, key: str) -> tuple[Any, np.ndarray]:
    owner = part(data, modality)
    found = getattr(owner, slot)[key]
    if hasattr(found, "to_series"):  # a column from anndata.experimental.read_lazy
        found = pd.Series(found.compute().data, index=getattr(owner, f"{slot}_names"), name=key)
    elif hasattr(found, "compute") and slot != "layers":
        found = found.compute()
    return found, modality_rows(data, modality)
