"""Naming the nodes and edges of an attribution."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy import sparse
from torch import Tensor

from scbinn._data import feature_table
from scbinn._predictor import Architecture, Predictor
from scbinn._priors import Hierarchy

from ._linear_track import Routes

_MIN_MAJORITY = 0.5  # three quarters for, less one quarter against


def node_tables(architecture: Architecture, measured: np.ndarray | None = None) -> dict[str, list[pd.DataFrame]]:
    """List the features, then each level's units, by branch. A shallower branch repeats its top to the same height.

    `n_features` counts those that are `measured`, by default all.
    """
    features = feature_table(architecture.features).assign(level=0, annotated=True)
    counted = np.ones(len(features), dtype=int) if measured is None else measured.astype(int)
    has_several_priors = len({branch.encoder.mask_key for branch in architecture.branches.values()}) > 1
    tables = {}
    for name, (encoder, hierarchy) in architecture.branches.items():
        levels = [features.assign(n_features=hierarchy.is_wired() * counted)]
        for level, reach in enumerate(hierarchy.reaches(), start=1):
            units = hierarchy.units(level).assign(modality="", n_features=reach @ counted)
            if has_several_priors:  # Each numbers its unannotated units from 1.
                units["id"] = units["id"].where(units["annotated"], units["id"] + f":{encoder.mask_key}")
            levels.append(units)
        for level in range(len(levels), architecture.n_levels + 1):
            levels.append(levels[-1].assign(level=level))
        tables[name] = [table.assign(branch=name) for table in levels]
    return tables


def summaries(
    nodes: Mapping[str, list[pd.DataFrame]],
    predictor: Predictor,
    flows: Mapping[str, Sequence[Tensor]],
    routes: Mapping[str, Routes],
    output_name: str,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Score each wired node by the flow that leaves it, and tabulate the flows.

    A unit of a branch with a linear path also gets the score that is `expected` of it, and that one's `variance`.
    What the network's wiring moves between units is no evidence, and counts as expected.
    """
    architecture = predictor.architecture
    scores = []
    edges = []
    for name, levels in nodes.items():
        ids = [table["id"].to_numpy() for table in levels]
        ids.append(np.array([output_name], dtype=object))
        hierarchy = architecture.branches[name].hierarchy
        own_masks = hierarchy.masks
        moments: list[tuple] = [(np.nan, np.nan)] * (1 + len(own_masks))
        if name in routes:
            credit = np.bincount(own_masks[0].nonzero()[1], flows[name][0].numpy(), len(levels[0]))
            moments[1:] = routes[name].excess(
                credit, levels[0]["n_features"].to_numpy() > 0, is_all_linear=predictor.network is None
            )
        n_top_units = len(levels[-1])
        repeats = [sparse.eye_array(n_top_units)] * (architecture.n_levels - len(own_masks))
        for level, mask in enumerate([*own_masks, *repeats, np.ones((1, n_top_units))]):
            targets, sources = mask.nonzero()
            flow = flows[name][min(level, len(own_masks))].numpy()
            excess, variance = moments[min(level, len(own_masks))]
            score = np.bincount(sources, flow, len(levels[level]))
            scores.append(levels[level].assign(score=score, expected=score - excess, variance=variance))
            ends = {"source": ids[level][sources], "target": ids[level + 1][targets]}
            is_measured = levels[level]["n_features"].to_numpy()[sources] > 0
            edges.append(pd.DataFrame({"branch": name, "level": level, **ends, "flow": flow})[is_measured])
    table = pd.concat(scores, ignore_index=True)
    return table[table["n_features"] > 0].reset_index(drop=True), pd.concat(edges, ignore_index=True)


def unit_shifts(hierarchy: Hierarchy, shifts: np.ndarray, flows: Sequence[Tensor]) -> Iterator[np.ndarray]:
    """Yield each level's mean of the features' shifts, by the size of their flows, or NaN where those disagree."""
    moments = np.column_stack([shifts, np.sign(shifts)])
    for level, mask in enumerate(hierarchy.masks):
        weights = sparse.csr_array((flows[level].abs().numpy(), mask.nonzero()), mask.shape)
        totals = np.maximum(weights.sum(axis=1), 1e-30)
        if not level:
            weights = sparse.csr_array((flows[0].abs().numpy() * hierarchy.signs(), mask.nonzero()), mask.shape)
        moments = weights @ moments / totals[:, None]
        means, votes = moments.T
        yield np.where(votes * np.sign(means) >= _MIN_MAJORITY, means, np.nan)
