"""Finding and reading the user's graph."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import sparse

from scbinn._anndata.access import Data, keys, locate, lookup, part, qualified
from scbinn._anndata.slots import GRAPH, read_record
from scbinn._base.messages import described, examples

_LONGEST_WHOLE_EDGE = 2  # times the usual length. The weight of a longer one falls with the square.
_MAX_EXCESS = 5  # Every edge keeps some weight.


def find_graph(data: Data, key: str) -> tuple[str, str]:
    """Return the modality and `obsp` key of a graph that is named as scanpy or squidpy record it, or by that key."""
    if not isinstance(key, str):
        raise TypeError(f"graph_key must be the name of one graph, not {described(key)}.")
    places = locate(data, key, lambda owner, name: bool(_obsp_key(owner, name)))
    if len(places) > 1:
        raise KeyError(f"graph_key={key!r} could mean {examples(qualified(*place) for place in places)}. Say which.")
    if not places:
        raise KeyError(
            f"graph_key={key!r} names no graph in .obsp, which has: {examples(keys(data, 'obsp'), 20)}. Build one "
            "with sb.pp.spatial_neighbors or sb.pp.neighbors. New data needs its own, made as for the training data."
        )
    [(modality, name)] = places
    return modality, _obsp_key(part(data, modality), name)


def read_graph(data: Data, key: str) -> sparse.csr_array:
    """Return a graph's edges among all the data's cells. Row i lists the cells that i receives from."""
    return _read_matrix(data, qualified(*find_graph(data, key))) > 0


def read_tissue_graph(data: Data, key: str) -> sparse.csr_array:
    """Return the same with the edges' weights. Where their lengths are stored, one that spans a gap weighs less."""
    modality, slot = find_graph(data, key)
    graph = _read_matrix(data, qualified(modality, slot))
    of_lengths = re.sub("connectivities$", "distances", slot)
    if not (of_lengths.endswith("distances") and of_lengths in part(data, modality).obsp):
        return graph
    if slot == of_lengths:
        graph.data[:] = 1
    return graph - graph.multiply(_lost_to_gaps(_read_matrix(data, qualified(modality, of_lengths))))


def _read_matrix(data: Data, slot: str) -> sparse.csr_array:
    stored, rows = lookup(data, "obsp", slot, "graph_key")
    graph = sparse.csr_array(stored, dtype=np.float32, copy=True)
    if not (np.isfinite(graph.data) & (graph.data >= 0)).all():
        raise ValueError(
            f"obsp[{slot!r}] holds NaN, infinity or negative values, as when cells were added after it was made. "
            "Build it again, or set such entries to 0 for no edge and 1 for an edge."
        )
    graph.sum_duplicates()
    graph.eliminate_zeros()
    if np.array_equal(rows, np.arange(data.n_obs)):
        return graph
    edges = graph.tocoo()
    return sparse.csr_array((edges.data, (rows[edges.row], rows[edges.col])), (data.n_obs, data.n_obs))


def _lost_to_gaps(lengths: sparse.csr_array) -> sparse.csr_array:
    """Return the share of its weight that each edge loses by being far longer than is usual at one of its ends."""
    degrees = np.diff(lengths.indptr)
    receivers = np.arange(len(degrees)).repeat(degrees)
    logs = np.log(lengths.data)
    usual = np.where(degrees, np.bincount(receivers, logs, len(degrees)) / np.maximum(degrees, 1), np.inf)
    excess = logs - np.minimum(usual[receivers], usual[lengths.indices]) - np.log(_LONGEST_WHOLE_EDGE)
    kept = np.exp(-2 * excess.clip(0, _MAX_EXCESS)).astype(np.float32)
    return sparse.csr_array((1 - kept, lengths.indices, lengths.indptr), lengths.shape)


def knn_record(data: Data, key: str) -> dict[str, Any] | None:
    """Return the record of `pp.neighbors`, if it made this graph on all of the data."""
    modality, slot = find_graph(data, key)
    record_key = re.sub("_(connectivities|distances)$", "", slot)
    record = data.uns.get(record_key)
    if modality or not isinstance(record, Mapping) or record.get("source") != "scbinn":
        return None
    record = read_record(data, record_key, GRAPH)
    return record | {"params": {name: np.asarray(value).tolist() for name, value in record["params"].items()}}


def is_spatial(data: Data, key: str) -> bool:
    """Tell whether a graph joins cells that lie side by side in a tissue."""
    modality, slot = find_graph(data, key)
    records = _records(part(data, modality), re.sub("_?(connectivities|distances)$", "", slot) or "neighbors")
    params = {name: value for record in records for name, value in record.get("params", {}).items()}
    return "spatial" in f"{key} {params.get('use_rep')}" or "coord_type" in params


def _obsp_key(owner: Data, key: str) -> str:
    recorded = [record.get("connectivities_key", "connectivities") for record in _records(owner, key)]
    return next((name for name in [f"{key}_connectivities", key, *recorded] if name in owner.obsp), "")


def _records(owner: Data, key: str) -> list[Mapping]:
    records = {name: owner.uns.get(name) for name in (key, f"{key}_neighbors")}
    return [
        record
        for name, record in records.items()
        if isinstance(record, Mapping) and ("connectivities_key" in record or name == "neighbors")
    ]
