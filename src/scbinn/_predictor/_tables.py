"""What a predictor computes for each cell on its way to a prediction."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
import torch
from scipy import sparse
from torch import Tensor

from scbinn._anndata import slots
from scbinn._anndata.access import qualified
from scbinn._base.arguments import check_choice
from scbinn._base.memory import available_bytes, too_large
from scbinn._batching import Batches, BranchBatch, LoadedData

from ._architecture import Architecture
from ._linear_units import linear_units
from ._network import Network
from ._predictor import Predictor


def attention_branches(architecture: Architecture) -> list[str]:
    """Name the branches that pool by attention."""
    if not architecture.pooled:
        return []
    return [name for name, branch in architecture.branches.items() if branch.encoder.pool == "attention"]


@torch.no_grad()
def pooling_weights(network: Network, loaded: LoadedData) -> pd.DataFrame:
    """Return each cell's attention in its sample, by branch, with NaN where a branch does not read it."""
    network.eval()
    columns = {}
    for name in attention_branches(network.architecture):
        weights = torch.full((loaded.dataset.n_cells,), torch.nan)
        for cpu_batch in loaded.batches.of_branch(name):
            batch = cpu_batch.to(network.device)
            assert batch.slots is not None
            encoded = network.encoder(name)(batch.x, batch.graph)[batch.own]
            weights[cpu_batch.cells[cpu_batch.own]] = network.attention(name, encoded, batch.slots[batch.own]).cpu()
        columns[name] = weights.numpy()
    return pd.DataFrame(columns, index=loaded.dataset.cell_names)


def activity_columns(predictor: Predictor, level: int, branch: str | None, n_cells: int) -> dict[str, list[str]]:
    """Name a level's units and heads by branch, or refuse if their table would not fit in memory."""
    architecture = predictor.architecture
    check_choice("branch", branch, [None, *architecture.branches])
    names = list(architecture.branches) if branch is None else [branch]
    columns = {}
    for name in names:
        encoder, hierarchy = architecture.branches[name]
        check_choice("level", level, range(1, hierarchy.n_levels + 1))
        n_heads = 1 if predictor.network is None else encoder.n_heads
        heads = [f":head{head + 1}" for head in range(n_heads)] if n_heads > 1 else [""]
        prefix = name if len(names) > 1 else ""
        columns[name] = [qualified(prefix, term + head) for head in heads for term in hierarchy.units(level)["id"]]
    n_bytes = 4 * n_cells * sum(map(len, columns.values()))
    if n_bytes > available_bytes():
        raise too_large(f"A table of {n_cells:,} cells", n_bytes, "Pass fewer cells at a time, or a higher level.")
    return columns


@torch.no_grad()
def activities(predictor: Predictor, loaded: LoadedData, level: int, columns: Mapping[str, list[str]]) -> pd.DataFrame:
    """Return each cell's activations under the `activity_columns`, with NaN where a branch does not read it."""
    predictor.eval()
    titles = [title for branch_titles in columns.values() for title in branch_titles]
    table = torch.full((loaded.dataset.n_cells, len(titles)), torch.nan)
    blocks = table.split([len(branch_titles) for branch_titles in columns.values()], dim=1)
    for name, block in zip(columns, blocks, strict=True):
        units = _units(predictor, name, level)
        neighborhoods = loaded.batches.neighborhoods.get(name) if predictor.network is None else None
        by_scale = (
            block[:, None]
            if neighborhoods is None
            else block.new_zeros(len(block), 1 + len(neighborhoods.hops), block.shape[1])
        )
        for cpu_batch in loaded.batches.of_branch(name):
            by_scale[cpu_batch.cells[cpu_batch.own]] = units(cpu_batch.to(predictor.device)).cpu()[cpu_batch.own]
        if neighborhoods is not None:
            block[neighborhoods.cells] = neighborhoods.combined(by_scale)[neighborhoods.cells]
    return pd.DataFrame(table.numpy(), index=loaded.dataset.cell_names, columns=slots.column_names(titles), copy=False)


@torch.no_grad()
def graph_attention(network: Network, batches: Batches, name: str) -> list[sparse.csr_matrix]:
    """Return a GAT's weights at each level, averaged over its heads. Row i has those of i's senders and itself."""
    network.eval()
    blocks = network.encoder(name).blocks
    shape = batches.n_cells, batches.n_cells
    levels = [sparse.csr_matrix(shape, dtype=np.float32) for _ in blocks]
    for cpu_batch in batches.of_branch(name):
        batch = cpu_batch.to(network.device)
        assert batch.graph is not None
        pattern = batch.graph.pattern
        is_own_edge = batch.own[pattern.rows]
        receivers = batch.cells[pattern.rows[is_own_edge]].cpu().numpy()
        senders = batch.cells[pattern.columns[is_own_edge]].cpu().numpy()
        h = batch.x
        for level, block in enumerate(blocks):
            z = block.linear(h)
            weights = block.propagation.weights(z, batch.graph).mean(dim=1)[is_own_edge]
            levels[level] += sparse.csr_matrix((weights.cpu().numpy(), (receivers, senders)), shape)
            h = block.activate(z, batch.graph)
    return levels


def _units(predictor: Predictor, name: str, level: int) -> Callable[[BranchBatch], Tensor]:
    if predictor.network is None:
        hierarchy = predictor.architecture.branches[name].hierarchy
        return linear_units(predictor.linear_paths[name], hierarchy, level, predictor.output_scale.spread)
    encoder = predictor.network.encoder(name)
    return lambda batch: encoder.levels(batch.x, batch.graph)[level - 1][:, None]
