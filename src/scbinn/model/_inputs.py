"""From an AnnData to what a trained network takes."""

import numpy as np
from anndata import AnnData
from scipy import sparse

from scbinn import _slots
from scbinn._scale_check import ValueProfile
from scbinn._scaling import Scaler, report_missing
from scbinn._training import Batch

from ._graph import read_graph
from ._state import State


def cell_graph(adata: AnnData, state: State) -> sparse.csr_array | None:
    """Read the graph, if the network uses one."""
    if state.encoder.conv is None or state.setup.graph_key is None:
        return None
    if adata.n_obs == 1:
        return sparse.csr_array((1, 1), dtype=bool)
    state.setup.check_graph(adata)
    return read_graph(adata, state.setup.graph_key)


def new_batch(
    adata: AnnData, state: State, scaler: Scaler, *, fill_missing: bool, check_scale: bool
) -> tuple[Batch, np.ndarray]:
    """Align, check and standardise any data as the training data was. Also returns which features it lacks."""
    _slots.check_anndata(adata)
    graph = cell_graph(adata, state)
    x, absent = state.features.read(adata, state.setup.layer, fill_missing=fill_missing)
    profile, normalized = ValueProfile.of(x), scaler.counts is not None
    if normalized and profile.negative:
        raise ValueError("The model was trained on counts, but this data has negative values. Pass the raw counts.")
    if check_scale and (
        reason := scaler.profile.conflict(profile, normalized=normalized, all_features=not absent.any())
    ):
        raise ValueError(
            f"The data is on another scale than the model was trained on: {reason}. Prepare it as the training data "
            "was prepared. If it is, and the difference is real, pass check_scale=False."
        )
    report_missing(x)
    return Batch.of(scaler.transform(x, absent), graph), absent
