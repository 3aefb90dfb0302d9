"""Refusing a spatial graph that mixes tissue sections."""

import re
from collections.abc import Collection

import numpy as np
import pandas as pd
from scipy import sparse

from scbinn._anndata.access import Data
from scbinn._anndata.columns import names_anatomy, section_columns
from scbinn._anndata.graphs import is_spatial, read_graph
from scbinn._anndata.spatial import region_key
from scbinn._base.messages import Refusal, examples

_MIN_PATCHINESS = 0.25  # as adjusted homophily


def check_sections(data: Data, key: str, group_keys: Collection[str | None]) -> None:
    """Refuse a spatial graph in which the groups, or what `obs` calls sections, lie on top of each other."""
    if not is_spatial(data, key):
        return
    graph = read_graph(data, key)
    group_keys = [*group_keys, region_key(data)]
    columns = list(section_columns(data, group_keys))
    for column, codes, names in columns:
        if np.array_equal(codes.repeat(np.diff(graph.indptr)), codes[graph.indices]):
            continue
        if column not in group_keys and names_anatomy(column):
            others = [other_codes for other, other_codes, _ in columns if other != column]
            if _is_anatomy(graph, codes, names, others):
                continue
        known = np.flatnonzero(codes >= 0)
        if (mixed := _overlapping(graph[known][:, known], codes[known])).any():
            raise Refusal(
                f"The spatial graph {key!r} mixes cells of different {column!r} ({examples(names[mixed], 3)}), "
                "as when sections share coordinates. Build it again with "
                f"sb.pp.spatial_neighbors(adata, library_key={column!r}). "
                "If they truly mingle in one section, pass check_sections=False to the setup."
            )


def _is_anatomy(graph: sparse.csr_array, regions: np.ndarray, names: pd.Index, others: list[np.ndarray]) -> bool:
    """Tell parts of a tissue, which may mingle, from sections. `others` are the other columns that may be sections."""
    # MERSCOPE numbers the sections of each slide: region_0, region_1.
    if len({re.sub(r"\d+", "0", str(name)) for name in names}) == 1 and not str(names[0]).isdecimal():
        return False
    receivers, senders = graph.nonzero()
    for sections in others:
        are_kept_apart = (sections[receivers] == sections[senders]).all()
        if are_kept_apart and pd.Series(sections).groupby(regions).nunique().max() > 1:
            return True
    # Parts of one section come in patches, whereas overlapping sections mix as by chance.
    chance = np.square(np.bincount(regions + 1) / len(regions)).sum()
    is_within = regions[receivers] == regions[senders]
    is_patchy = is_within.sum() > (chance + _MIN_PATCHINESS * (1 - chance)) * len(is_within)
    return bool(is_patchy) and not str(names[0]).isdecimal()


def _overlapping(graph: sparse.csr_array, groups: np.ndarray) -> np.ndarray:
    """Tell which groups overlap others, rather than border on them.

    From a cell that has another group in reach, about a quarter of the two-step walks end in it at a border,
    and 40% or more where sections overlap.
    """
    cells = np.arange(len(groups))
    step = sparse.diags_array(1 / np.maximum(graph.sum(axis=1), 1)) @ graph
    membership = sparse.csr_array((np.ones(len(cells)), (cells, groups)))
    walk_ends = step @ (step @ membership)
    foreign_share = walk_ends.sum(axis=1) - walk_ends[cells, groups]
    in_reach = foreign_share > 1e-9
    n_in_reach = np.bincount(groups[in_reach], minlength=groups.max() + 1)
    foreign_total = np.bincount(groups[in_reach], foreign_share[in_reach], len(n_in_reach))
    # The cut-offs allow for chance. A group's own share finds a sparse section inside a dense one.
    all_overlap = foreign_total.sum() > 0.34 * n_in_reach.sum() + 0.3 * np.sqrt(n_in_reach.sum())
    overlaps = foreign_total > 0.45 * n_in_reach + np.sqrt(n_in_reach)
    return (n_in_reach > 0) & (all_overlap | overlaps)
