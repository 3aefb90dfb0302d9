from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors

from scbinn import _data, _slots
from scbinn._data import Data
from scbinn._messages import check_count, examples, logger
from scbinn._priors import NOT_INPUTS, resolve_antibodies
from scbinn._scaling import Scaler
from scbinn._values import Values

_N_COMPONENTS = 50


def neighbors(
    data: Data,
    *,
    n_neighbors: int,
    use_rep: str | None = None,
    group_key: str | Sequence[str] | None = None,
    metric: str = "euclidean",
    key_added: str = "knn",
) -> None:
    """Link each cell to the cells most like it.

    Parameters
    ----------
    data
        The cells.
    n_neighbors
        How many other cells each receives from. In a smaller group it receives from all the others.
    use_rep
        A key of `obsm`, or "X" for the values as they are. In a MuData, "rna:X_pca" is that of a modality, and cells
        that lack it get no edges. By default `obsm["X_pca"]` or, without it, the first 50 principal components of the
        features, normalised and standardised as the model does it. Each modality has its own, and they weigh the same.
    group_key
        Columns of `obs`. No edge joins cells that differ in any of them.
    metric
        A distance that scikit-learn knows.
    key_added
        The name of the graph, to pass as `graph_key`.

    Returns
    -------
    Nothing. Writes `obsp[key + "_connectivities"]`, `obsp[key + "_distances"]` and `uns[key]`, as scanpy does.
    Row i lists the cells that i receives from.

    Examples
    --------
    >>> from anndata import AnnData
    >>> adata = AnnData(np.array([[0.0], [1.0], [3.0]]))
    >>> neighbors(adata, n_neighbors=1, use_rep="X")
    >>> adata.obsp["knn_connectivities"].indices.tolist()
    [1, 0, 1]
    """
    _check_arguments(data, n_neighbors, key_added, record=key_added)
    keys = [group_key] if isinstance(group_key, str) else list(group_key or [])
    groups = _data.group_codes(data, keys, "group_key") if keys else np.zeros(data.n_obs)
    use_rep = use_rep or ("X_pca" if "X_pca" in data.obsm else None)
    points, cells = (_principal_components(data), np.arange(data.n_obs)) if use_rep is None else _points(data, use_rep)
    slots = _write_knn(data, (points, cells), groups, n_neighbors, metric, key_added, f"use_rep={use_rep!r}")
    params = {"n_neighbors": n_neighbors, "metric": metric, "use_rep": use_rep, "group_key": keys}
    data.uns[key_added] = {**slots, "params": {name: value for name, value in params.items() if value}}


def spatial_neighbors(
    adata: Data,
    *,
    n_neighbors: int = 6,
    library_key: str | None = None,
    spatial_key: str = "spatial",
    key_added: str = "spatial",
) -> None:
    """Link each cell to the nearest cells of its own section.

    Parameters
    ----------
    adata
        The cells or spots.
    n_neighbors
        How many other cells each receives from. In a smaller section it receives from all the others.
    library_key
        The column of `obs` that names each cell's section. Give it whenever there are several.
    spatial_key
        The key of the coordinates in `obsm`.
    key_added
        The name of the graph, to pass as `graph_key`.

    Returns
    -------
    Nothing. Writes `obsp[key + "_connectivities"]`, `obsp[key + "_distances"]` and `uns[key + "_neighbors"]`, as
    `squidpy.gr.spatial_neighbors_knn` does. Row i lists the cells that i receives from.
    """
    record = f"{key_added}_neighbors"
    _check_arguments(adata, n_neighbors, key_added, record=record)
    groups = np.zeros(adata.n_obs) if library_key is None else _data.group_codes(adata, [library_key], "library_key")
    points = _data.lookup(adata, "obsm", spatial_key, "spatial_key")
    slots = _write_knn(adata, points, groups, n_neighbors, "euclidean", key_added, f"obsm[{spatial_key!r}]")
    adata.uns[record] = {**slots, "params": {"coord_type": "generic", "n_neighbors": n_neighbors, "transform": None}}


def _check_arguments(adata: Data, n_neighbors: int, key: str, *, record: str) -> None:
    _data.check_writable(adata)
    _slots.check_key(key)
    check_count("n_neighbors", n_neighbors)
    if record in adata.uns and not (isinstance(adata.uns[record], dict) and _is_graph_record(adata.uns[record])):
        raise ValueError(f"uns[{record!r}] already holds something other than a graph. Choose another key_added.")


def _is_graph_record(record: dict) -> bool:
    return "connectivities_key" in record or "n_neighbors" in record.get("params", {})


def _points(data: Data, use_rep: str) -> tuple[Any, np.ndarray]:
    """Return the coordinates, and the cells that they are of."""
    modality, _, key = use_rep.rpartition(":")
    if key != "X":
        return _data.lookup(data, "obsm", use_rep, "use_rep")
    if modality not in (modalities := _data.modalities(data)):
        choices = examples(_data.qualified(name, "X") for name in modalities)
        raise KeyError(f"use_rep={use_rep!r} names no values. Choose among {choices}, or leave it out to use all.")
    adata = modalities[modality]
    x = adata.X if isinstance(adata.X, np.ndarray) else sparse.vstack(list(Values(adata, None)), format="csr")
    return x, _data.modality_rows(data, modality)


def _principal_components(data: Data) -> np.ndarray:
    """Put each modality's components side by side. A cell that lacks a modality is at its centre."""
    logger.info(f"There is no obsm['X_pca'], so the graph is built on up to {_N_COMPONENTS} principal components of X.")
    blocks = []
    for name, adata in sorted(_data.modalities(data).items()):
        names, kept = _data.feature_names(adata, None), np.arange(adata.n_vars)
        if antibodies := _data.holds_antibodies(name, adata, names):
            kept = kept[[found.status not in NOT_INPUTS for found in resolve_antibodies(names)]]
        if not len(kept) or (name and adata.X is None):
            continue
        x = Values(adata, None, kept)
        scaler = Scaler.fit(x.__iter__, antibodies=antibodies)
        values = sparse.vstack([scaler.transform(chunk, x.absent) for chunk in x], format="csr")
        if min(x.shape) <= _N_COMPONENTS:
            scores = values.toarray() + scaler.offset(x.absent)
        else:
            scores = PCA(_N_COMPONENTS, svd_solver="arpack", random_state=0).fit_transform(values)
        blocks.append(np.zeros((data.n_obs, scores.shape[1]), dtype=scores.dtype))
        blocks[-1][_data.modality_rows(data, name)] = scores / (np.sqrt(scores.var(axis=0).sum()) or 1 if name else 1)
    return np.hstack(blocks)


def _checked(points: object, cells: pd.Index, name: str) -> np.ndarray | sparse.csr_array:
    matrix = sparse.csr_array(points) if sparse.issparse(points) else np.asarray(points).reshape(len(cells), -1)
    unknown = ~np.isfinite(matrix.astype(np.float64).sum(axis=1))
    if unknown.any():
        raise ValueError(
            f"{name} is NaN or infinite for {unknown.sum()} cell(s), such as {examples(cells[unknown], 3)}. "
            "Drop them, or fill the values."
        )
    return matrix


def _write_knn(
    adata: Data, located: tuple[Any, np.ndarray], groups: np.ndarray, k: int, metric: str, key: str, source: str
) -> dict[str, str]:
    points, cells = _checked(located[0], adata.obs_names[located[1]], source), located[1]
    if len(cells) < adata.n_obs:
        logger.info(f"{adata.n_obs - len(cells):,} cells lack {source}, and get no neighbours.")
    receivers, senders, lengths = [np.empty(0, dtype=int)], [np.empty(0, dtype=int)], [np.empty(0)]
    for rows in pd.Series(cells).groupby(groups[cells]).indices.values():
        if len(rows) > 1:
            search = NearestNeighbors(n_neighbors=min(k, len(rows) - 1), metric=metric)
            distances, nearest = search.fit(points[rows]).kneighbors()
            receivers.append(np.repeat(cells[rows], nearest.shape[1]))
            senders.append(cells[rows][nearest.ravel()])
            lengths.append(distances.ravel())
    edges, shape = (np.concatenate(receivers), np.concatenate(senders)), (adata.n_obs, adata.n_obs)
    slots = {"connectivities_key": f"{key}_connectivities", "distances_key": f"{key}_distances"}
    adata.obsp[slots["connectivities_key"]] = sparse.csr_matrix((np.ones(len(edges[0]), np.float32), edges), shape)
    adata.obsp[slots["distances_key"]] = sparse.csr_matrix((np.concatenate(lengths), edges), shape)
    return slots
