"""Finding the user's graph, and refusing one that mixes tissue sections."""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import sparse

from scbinn._messages import examples
from scbinn._slots import lookup

_SECTION_COLUMN = re.compile(
    r"(section|library|slide|slice|sample|fov|roi|region|tissue|batch|orig.ident|patient|donor)s?"
    r"([_. ]?(id|name|key))?",
    re.IGNORECASE,
)


def find_graph(adata: AnnData, key: str) -> str:
    """Return the `obsp` key of a graph that is named as scanpy or squidpy record it, or by that key itself."""
    recorded = [record.get("connectivities_key", "connectivities") for record in _records(adata, key)]
    for candidate in [f"{key}_connectivities", key, *recorded]:
        if candidate in adata.obsp:
            return candidate
    raise KeyError(
        f"graph_key={key!r} names no graph in .obsp, which has: {examples(adata.obsp, 20)}. Build one with "
        "sb.pp.spatial_neighbors or sb.pp.neighbors. New data needs its own, made as for the training data."
    )


def read_graph(adata: AnnData, key: str) -> sparse.csr_array:
    """Return a graph's edges. Row i lists the cells that i receives from."""
    slot = find_graph(adata, key)
    graph = sparse.csr_array(lookup(adata, "obsp", slot, "graph_key"))
    if not np.isfinite(graph.data).all():
        raise ValueError(f"obsp[{slot!r}] holds NaN or infinity. Set such entries to 0 for no edge, or 1 for an edge.")
    return graph.astype(bool).copy() > 0


def check_sections(adata: AnnData, key: str, group_key: str | None) -> None:
    """Refuse a spatial graph in which the groups, or what `obs` calls sections, lie on top of each other."""
    records = _records(adata, re.sub("_(connectivities|distances)$", "", key))
    params = {name: value for record in records for name, value in record.get("params", {}).items()}
    if "spatial" not in f"{key} {params.get('use_rep')}" and "coord_type" not in params:
        return
    graph = read_graph(adata, key)
    for column in adata.obs.columns:
        if column == group_key or _SECTION_COLUMN.fullmatch(str(column)):
            codes, names = pd.factorize(lookup(adata, "obs", column, "column"), use_na_sentinel=False)
            # In bulk-like tables, "sample" names each row.
            if 1 < len(names) <= adata.n_obs / 2 and (mixed := _overlapping(graph, codes)).any():
                raise ValueError(
                    f"The spatial graph {key!r} mixes cells of different {column!r} ({examples(names[mixed], 3)}), "
                    "as when sections share coordinates. Build it again with "
                    f"sb.pp.spatial_neighbors(adata, library_key={column!r}). "
                    "If they truly mingle in one section, pass check_sections=False to setup_anndata."
                )


def _records(adata: AnnData, key: str) -> list[Mapping]:
    records = {name: adata.uns.get(name) for name in (key, f"{key}_neighbors")}
    return [
        record
        for name, record in records.items()
        if isinstance(record, Mapping) and ("connectivities_key" in record or name == "neighbors")
    ]


def _overlapping(graph: sparse.csr_array, groups: np.ndarray) -> np.ndarray:
    """Tell which groups overlap others, rather than border on them.

    From a cell that has another group in reach, about a quarter of the two-step walks end in it at a border,
    and 40% or more where sections overlap.
    """
    cells, degree = np.arange(len(groups)), graph.sum(axis=1)
    step = sparse.diags_array(1 / np.maximum(degree, 1)) @ graph
    ends = step @ (step @ sparse.csr_array((np.ones(len(cells)), (cells, groups))))
    foreign = ends.sum(axis=1) - ends[cells, groups]
    near = foreign > 1e-9
    n = np.bincount(groups[near], minlength=groups.max() + 1)
    total = np.bincount(groups[near], foreign[near], len(n))
    # The cut-offs allow for chance. A group's own share finds a sparse section inside a dense one.
    overall = total.sum() > 0.34 * n.sum() + 0.3 * np.sqrt(n.sum())
    return (n > 0) & (overall | (total > 0.45 * n + np.sqrt(n)))
