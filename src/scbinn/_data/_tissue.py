"""What is independent in a tissue. Its cells are not: neighbours share their labels, whatever they express."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scbinn._anndata.access import Data
from scbinn._anndata.graphs import is_spatial, read_graph
from scbinn._base.messages import Refusal

from ._dataset import Dataset
from ._partition import partition_graph
from ._targets import Targets

BLOCKS = "blocks of tissue"
SECTIONS = "sections of the spatial graph"
MIN_TESTED = 3  # Two groups predict each other equally well, so their agreement shows nothing.
_N_BLOCKS = 16
_MIN_PART = 7  # cells: one and its usual neighbours
_MAX_IN_CRUMBS = 0.03
_MIN_SECTION = 0.1  # of the largest


def with_replicates(data: Data, dataset: Dataset) -> Dataset:
    """Let a spatial graph say what is independent, also for a model that does not read it."""
    key = dataset.setup.graph_key
    if key is None or not is_spatial(data, key):
        return dataset
    return in_tissue(dataset, read_graph(data, key) if dataset.graph is None else dataset.graph)


def in_tissue(dataset: Dataset, graph: sparse.csr_array) -> Dataset:
    """Make sections the groups of cells that have none or one and, if that leaves one, blocks of it.

    Two or three stay the groups, and get blocks besides.
    """
    targets = dataset.targets
    if dataset.pooled or _count(targets.groups, targets) > MIN_TESTED:
        return replace(dataset, is_tissue=True)

    by_name = graph[dataset.order][:, dataset.order].sorted_indices()
    place_of = dataset.order.argsort()
    if _count(targets.groups, targets) < 2:
        targets = _grouped(targets, _sections(by_name)[place_of], SECTIONS)
    assert targets.groups is not None
    n_groups = _count(targets.groups, targets)
    if n_groups <= MIN_TESTED:
        labelled = targets.counted[dataset.order]
        blocks = _blocks(by_name, targets.groups[dataset.order], labelled)[place_of]
        targets = _grouped(targets, blocks, BLOCKS) if n_groups == 1 else replace(targets, blocks=blocks)
    return replace(dataset, targets=targets, is_tissue=True)


def _count(groups: np.ndarray | None, targets: Targets) -> int:
    return 0 if groups is None else len(np.unique(groups[targets.counted]))


def _grouped(targets: Targets, groups: np.ndarray, split_by: str) -> Targets:
    names = [str(number) for number in range(1, groups.max() + 2)]
    return replace(targets, groups=groups, group_names=names, split_by=split_by)


def _sections(graph: sparse.csr_array) -> np.ndarray:
    """Find the parts that no edge joins. Stray cells and crumbs go with the largest."""
    _, parts = connected_components(graph, directed=False)
    sizes = np.bincount(parts)
    if len(sizes) > 1 and np.mean(sizes[parts] < _MIN_PART) > _MAX_IN_CRUMBS:
        raise Refusal(
            f"The spatial graph falls into {len(sizes):,} pieces, many of only a few cells. Those are no replicates, "
            "so no score or test would hold. Build it with a larger radius or with sb.pp.spatial_neighbors, or name "
            "several sections as the group_key."
        )
    return pd.factorize(np.where(sizes[parts] < _MIN_SECTION * sizes.max(), sizes.argmax(), parts))[0]


def _blocks(graph: sparse.csr_array, groups: np.ndarray, labelled: np.ndarray) -> np.ndarray:
    """Cut each group that has labels into compact blocks of equal size."""
    blocks = np.zeros(len(groups), dtype=int)
    with_labels = np.unique(groups[labelled])
    n_each = _N_BLOCKS // len(with_labels)
    for place, group in enumerate(with_labels):
        cells = np.flatnonzero(groups == group)
        order, _ = partition_graph(graph[cells][:, cells], -(-len(cells) // n_each))
        blocks[cells[order]] = place * n_each + np.arange(len(cells)) * n_each // len(cells)
    return blocks
