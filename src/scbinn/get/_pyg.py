from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from scbinn._anndata import slots
from scbinn._anndata.access import Data, check_data, modalities, modality_rows
from scbinn._anndata.cases import read_cases
from scbinn._anndata.graphs import read_graph
from scbinn._base.pyg import to_pyg
from scbinn._checks import check_graph
from scbinn._data import ChunkedMatrix, Setup, read_targets

if TYPE_CHECKING:
    import torch_geometric


def pyg_data(data: Data, *, graph_key: str) -> "torch_geometric.data.Data":
    """Return the cells and their graph for PyTorch Geometric, and for the layers of `scbinn.nn`.

    Parameters
    ----------
    data
        The cells. A setup is needed only for labels, and for a layer in place of X.
    graph_key
        As in `model.BINN.setup_anndata`.

    Returns
    -------
    A `Data` with a node per cell. `x` is dense, has the columns of the first of `masks`, and is not normalised. It is
    NaN where a cell lacks a modality. `edge_index` has senders in its first row and receivers in its second.

    With a setup, `y` is each cell's place in `classes`, or -1 if it has no label. For regression it is the value, and
    for survival the event, beside `time`; these are NaN if unknown. `group` and `sample` number any groups and samples
    in sorted order. A sample's cells all have its label, so split by those and not by cell.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.pp.spatial_neighbors(adata, library_key="donor")
    >>> graph = sb.get.pyg_data(adata, graph_key="spatial")
    >>> graph.x.shape == adata.shape, graph.num_edges / graph.num_nodes
    (True, 6.0)
    >>> encoder = sb.nn.PathwayEncoder(sb.get.masks(adata))
    >>> len(encoder(graph.x.log1p(), graph.edge_index)) == adata.n_obs
    True
    """
    check_data(data)
    setup = Setup.read(data) if slots.SETUP in data.uns else None
    receivers, senders = read_graph(data, graph_key).nonzero()
    attributes = {"x": _values(data, setup), "edge_index": np.stack([senders, receivers]).astype(np.int64)}
    if setup is not None:
        setup = replace(setup, graph_key=graph_key)
        check_graph(data, setup)
        attributes |= _labels(data, setup)
    return to_pyg(attributes)


def _values(data: Data, setup: Setup | None) -> np.ndarray:
    adatas = modalities(data)
    x = np.full((data.n_obs, sum(adata.n_vars for adata in adatas.values())), np.nan, dtype=np.float32)
    first_column = 0
    for name, adata in adatas.items():
        block = x[:, first_column : first_column + adata.n_vars]
        first_column += adata.n_vars
        rows = modality_rows(data, name)
        for chunk in ChunkedMatrix(adata, setup.layer_of(name) if setup else None):
            chunk_rows, rows = np.split(rows, [chunk.shape[0]])
            block[chunk_rows] = chunk.toarray()
    return x


def _labels(data: Data, setup: Setup) -> dict[str, Any]:
    targets = read_targets(data, setup)
    case_of, _ = read_cases(data, setup.sample_key)
    labels: dict[str, Any] = {"y": targets.values[case_of].astype(np.float32)}
    if targets.classes:
        labels["y"] = np.nan_to_num(labels["y"], nan=-1).astype(np.int64)
        labels["classes"] = list(targets.classes)
    if targets.times is not None:
        labels["time"] = targets.times[case_of].astype(np.float32)
    if targets.groups is not None:
        labels["group"] = targets.groups[case_of].astype(np.int64)
    if setup.sample_key is not None:
        labels["sample"] = case_of.astype(np.int64)
    return labels
