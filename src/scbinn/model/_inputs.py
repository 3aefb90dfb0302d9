"""From an AnnData to what a trained network takes."""

from dataclasses import dataclass

import numpy as np
from anndata import AnnData
from scipy import sparse

from scbinn import _slots
from scbinn._messages import check_count, logger
from scbinn._scale_check import Survey
from scbinn._training import Batches, Fitted, Footprint, plan_regions

from ._graph import read_graph
from ._state import State


@dataclass(frozen=True)
class Inputs:
    """Batches that cover every cell, the cells' whole graph, and which of the model's features the data lacks."""

    batches: Batches
    graph: sparse.csr_array | None
    absent: np.ndarray


def cell_graph(adata: AnnData, state: State) -> sparse.csr_array | None:
    """Read the graph, if the network uses one."""
    if state.encoder.conv is None or state.setup.graph_key is None:
        return None
    if adata.n_obs == 1:
        return sparse.csr_array((1, 1), dtype=bool)
    state.setup.check_graph(adata)
    return read_graph(adata, state.setup.graph_key)


def read_inputs(
    adata: AnnData,
    state: State,
    fitted: Fitted,
    *,
    fill_missing: bool,
    check_scale: bool,
    batch_size: int | None,
    copies: int = 1,
) -> Inputs:
    """Align, check and standardise any data as the training data was. `copies` is as in `Footprint.of`."""
    _slots.check_anndata(adata)
    if batch_size is not None:
        check_count("batch_size", batch_size)
    graph, scaler = cell_graph(adata, state), fitted.scaler
    if graph is not None and adata.n_obs > 1 and not 0.5 < (1 + graph.nnz / adata.n_obs) / (1 + fitted.degree) < 2:
        logger.warning(
            f"Cells have {graph.nnz / adata.n_obs:.1f} neighbours here, and had {fitted.degree:.1f} in training. That "
            "shifts predictions. Build the graph as for the training data, and again after subsetting cells."
        )
    values = state.features.read(adata, state.setup.layer, fill_missing=fill_missing)
    footprint = Footprint.of(state.hierarchy.masks, state.encoder.n_heads, values.n_stored / adata.n_obs, copies=copies)
    regions = plan_regions(graph, np.arange(adata.n_obs), footprint, batch_size)

    profile, normalized = Survey(values).profile(), scaler.counts is not None
    if normalized and profile.negative:
        raise ValueError("The model was trained on counts, but this data has negative values. Pass the raw counts.")
    reason = scaler.profile.conflict(profile, normalized=normalized, measured=scaler.measured_share(values.absent))
    if check_scale and reason:
        raise ValueError(
            f"The data is on another scale than the model was trained on: {reason}. Prepare it as the training data "
            "was prepared. If it is, and the difference is real, pass check_scale=False."
        )
    profile.report_missing()
    return Inputs(Batches.load(values, scaler, regions), graph, values.absent)
