"""Telling apart the sections of a tissue plot."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

from scbinn._anndata import slots
from scbinn._anndata.access import Data, complete_column, has_column, lookup, obs_column
from scbinn._anndata.columns import section_columns
from scbinn._anndata.spatial import region_key
from scbinn._base.arguments import chosen, listed

from ._figure import check_drawable

_MAX_MIXED = 0.1
_N_PROBES = 5000


def coordinates(data: Data, spatial_key: str) -> np.ndarray:
    """Return each cell's x and y, which are NaN where its modality has none."""
    stored, rows = lookup(data, "obsm", spatial_key, "spatial_key")
    xy = np.full((data.n_obs, 2), np.nan)
    xy[rows] = np.asarray(stored)[:, :2]
    return xy


def section_key(data: Data, xy: np.ndarray) -> str | None:
    """Find the column by which the spatial graph was built, or else the one with the most overlapping sections."""
    recorded = data.uns.get("spatial_neighbors", {}).get("params", {}).get("library_key")
    if isinstance(recorded, str) and has_column(data, recorded):
        return recorded
    n_sections = _overlapping_columns(data, xy, np.flatnonzero(np.isfinite(xy).all(axis=1)))
    complete = [column for column in n_sections if obs_column(data, column, "library_key").notna().all()]
    return max(complete, key=n_sections.__getitem__, default=None)


def sections(
    data: Data, xy: np.ndarray, library_key: str | None, library_id: str | Sequence[str] | None
) -> dict[str, np.ndarray]:
    """List the rows of each chosen section's cells that have coordinates."""
    located = np.flatnonzero(np.isfinite(xy).all(axis=1))
    if not len(located):
        raise ValueError("No cell has coordinates.")
    if library_key is None:
        if library_id is not None:
            raise ValueError(
                f"library_id={library_id!r} needs library_key=, the column of .obs that names the sections."
            )
        _check_one_section(data, xy, located)
        return {"": located}
    column = complete_column(data, library_key, "library_key").iloc[located]
    by_section = column.groupby(pd.Categorical(column), observed=True)
    found = {str(name): located[rows] for name, rows in by_section.indices.items()}
    wanted = None if library_id is None else list(map(str, listed(library_id)))
    check_drawable(len(wanted or found), f"sections of {library_key!r}", "Choose some with library_id=.")
    return {name: found[name] for name in chosen("library_id", wanted, found)}


def _check_one_section(data: Data, xy: np.ndarray, located: np.ndarray) -> None:
    """Refuse cells whose nearest neighbours are often of another section or sample, or in the very same place."""
    for column in _overlapping_columns(data, xy, located):
        raise ValueError(
            f"Cells of different {column!r} lie on top of each other. Pass library_key={column!r} or, if they "
            "truly mingle in one section, a column that has one value."
        )
    if pd.DataFrame(xy[located]).duplicated(keep=False).mean() > _MAX_MIXED:
        raise ValueError("Many cells share coordinates, as when sections overlap. Name the sections with library_key=.")


def _overlapping_columns(data: Data, xy: np.ndarray, located: np.ndarray) -> dict[str, int]:
    """Count the values of each column of sections or samples in which nearest neighbours often differ."""
    if len(located) < 2:
        return {}
    probes = located[:: max(1, len(located) // _N_PROBES)]
    _, nearest = KDTree(xy[located]).query(xy[probes], k=2)
    setup = data.uns.get(slots.SETUP, {})
    declared = [setup.get("group_key"), setup.get("sample_key"), region_key(data)]
    return {
        column: len(names)
        for column, codes, names in section_columns(data, declared)
        if (codes[located[nearest]] != codes[probes, None]).any(axis=1).mean() > _MAX_MIXED
    }
