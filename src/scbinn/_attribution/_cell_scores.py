"""Choosing the nodes that get per-cell scores, and labelling those."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch

from scbinn._anndata import slots
from scbinn._base.arguments import check_count, listed
from scbinn._base.memory import available_bytes, too_large
from scbinn._base.messages import examples
from scbinn._predictor import Architecture, graph_attention

from ._attribute import Attribution
from ._neighbors import Columns, SenderSplit
from ._tables import node_tables

Limit: TypeAlias = int | Sequence[str]  # That many of the strongest nodes, or those of these names.

_REST = "other"
_SCORES_PER_LEVEL = 10**8
_DEFAULT_FEATURES = 1000
_DEFAULT_UNITS = 4000
_MAX_SENDER_STEPS = 16


def choose_limits(architecture: Architecture, n_cells: int, features: Limit | None, n_units: int | None) -> list[Limit]:
    """Return what to keep of each level, or refuse tables that the memory could not hold."""
    affordable = max(10, _SCORES_PER_LEVEL // n_cells)
    if features is None:
        features = min(affordable, _DEFAULT_FEATURES)
    if n_units is None:
        n_units = min(affordable, _DEFAULT_UNITS)
    feature_table, *unit_tables = _over_branches(node_tables(architecture))
    n_features = features if isinstance(features, int | np.integer) else len(_find_features(features, feature_table))
    check_count("features", n_features)
    check_count("n_units", n_units)

    widths = [min(int(n_features), len(feature_table)), *(min(int(n_units), len(table)) for table in unit_tables)]
    n_bytes = 4 * n_cells * sum(widths)
    if n_bytes > available_bytes():
        room = max(1, available_bytes() // (8 * n_cells * len(widths)))
        remedy = f"features={room}, n_units={room} would fit."
        raise too_large(f"Keeping {sum(widths):,} scores for each of {n_cells:,} cells", n_bytes, remedy)
    return [features, *[n_units] * len(unit_tables)]


def cell_scores(
    attribution: Attribution, limits: Sequence[Limit], *, neighbors: bool, n_steps: int | None
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame | None]:
    """Return a frame for each level, summed over the branches. Nodes without a column are summed in a last one.

    `neighbors` splits levels 0 and 1 by sender, in `n_steps`, and adds their table by scale.
    """
    levels = _over_branches(attribution.nodes)
    chosen = [_choose_nodes(nodes, attribution.scores, limit) for nodes, limit in zip(levels, limits, strict=True)]
    frames: dict[str, pd.DataFrame] = {}
    scales = None
    if neighbors:
        n_steps = n_steps or min(attribution.integral.n_steps, _MAX_SENDER_STEPS)
        frames, scales = _by_sender(attribution, levels[:2], chosen[:2], n_steps)
    for level, nodes in enumerate(levels):
        frames[f"level{level}"] = _level_frame(attribution, level, nodes, chosen[level])
    return frames, scales


def attention_graphs(attribution: Attribution) -> dict[str, Any]:
    """Name the attention of each level of each GAT."""
    network = attribution.path.predictor.network
    if network is None:
        return {}
    branches = network.architecture.branches
    graphs = {}
    for (name, branch), title in zip(branches.items(), slots.column_names(branches), strict=True):
        if branch.encoder.conv != "gat":
            continue
        suffix = f"_{title}" if len(branches) > 1 else ""
        for level, graph in enumerate(graph_attention(network, attribution.path.loaded.batches, name), start=1):
            graphs[f"attention{level}{suffix}"] = graph
    return graphs


def _over_branches(nodes: Mapping[str, list[pd.DataFrame]]) -> list[pd.DataFrame]:
    return [pd.concat(tables).drop_duplicates("id") for tables in zip(*nodes.values(), strict=True)]


def _find_features(names: Sequence[str], features: pd.DataFrame) -> np.ndarray:
    names = listed(names)
    without_modality = features["name"].str.replace(r" \([^()]*\)$", "", regex=True)
    unknown = sorted(set(names).difference(features["id"], features["name"], without_modality), key=str)
    if unknown:
        raise ValueError(
            f"features names {examples(unknown)}, which the model lacks. It has {examples(features['id'])}."
        )
    return np.flatnonzero(features["id"].isin(names) | features["name"].isin(names) | without_modality.isin(names))


def _choose_nodes(nodes: pd.DataFrame, scores: pd.DataFrame, limit: Limit) -> np.ndarray:
    """Choose among a level's nodes by name, or by their score over all branches."""
    if not isinstance(limit, int | np.integer):
        return _find_features(limit, nodes)
    totals = scores[scores["level"] == nodes["level"].iloc[0]].groupby("id")["score"].sum()
    sizes = totals.reindex(nodes["id"], fill_value=0).abs().to_numpy()
    return np.sort(np.argsort(-sizes, kind="stable")[:limit])


def _level_frame(attribution: Attribution, level: int, nodes: pd.DataFrame, chosen: np.ndarray) -> pd.DataFrame:
    cells = attribution.path.loaded.dataset.cell_names
    ids = pd.Index(nodes["id"])[chosen]
    titles = _titles(nodes, chosen)
    n_titled = len(titles)
    of_cells = attribution.integral.of_cells
    titles = titles.append(pd.Index(list(of_cells), dtype=object))
    scores = np.zeros((len(cells), len(titles)), dtype=np.float32)
    for name, tables in attribution.nodes.items():
        places = ids.get_indexer(tables[level]["id"])
        attribution.path.add_cell_scores(attribution.integral, name, level, places, scores)
    if n_titled > len(ids):
        scores[:, len(ids)] = attribution.integral.totals[level].numpy() - scores.sum(axis=1)
    for column, by_cell in enumerate(of_cells.values(), start=n_titled):
        scores[:, column] = by_cell.numpy()
    return pd.DataFrame(scores, index=cells, columns=titles, copy=False)


def _by_sender(
    attribution: Attribution, levels: list[pd.DataFrame], chosen: list[np.ndarray], n_steps: int
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame]:
    """Return what each cell's output owes to the nodes in itself and in its neighbours, and their means by scale."""
    cells = attribution.path.loaded.dataset.cell_names
    feature_ids, unit_ids = (pd.Index(nodes["id"])[own] for nodes, own in zip(levels, chosen, strict=True))
    feature_titles, unit_titles = map(_titles, levels, chosen)
    n_units = len(unit_titles)
    places = {
        name: torch.from_numpy(unit_ids.get_indexer(tables[1]["id"]) % n_units)
        for name, tables in attribution.nodes.items()
    }
    split = SenderSplit(attribution.path, Columns(places, n_units, torch.from_numpy(chosen[0])), n_steps)

    frames = {}
    means = {}
    for part, scores in {"own": split.own.numpy(), "neighbors": split.neighbors.numpy()}.items():
        of_units, of_features = np.split(scores, [n_units], axis=1)
        of_features = np.column_stack([of_features, of_units.sum(axis=1) - of_features.sum(axis=1)])
        frames[part] = pd.DataFrame(of_units, index=cells, columns=unit_titles)
        frames[f"{part}_level0"] = pd.DataFrame(of_features[:, : len(feature_titles)], cells, feature_titles)
        means[part] = scores[attribution.explained].mean(axis=0)
    by_scale = {
        scale: split.by_scale[scale].numpy()
        for scale in sorted(split.by_scale, key=lambda name: (name.isalpha(), len(name), name))
    }
    table = pd.DataFrame(means | by_scale).drop(range(len(unit_ids), n_units)).reset_index(drop=True)
    nodes = {"level": np.repeat([1, 0], [len(unit_ids), len(feature_ids)]), "id": [*unit_ids, *feature_ids]}
    return frames, pd.DataFrame(nodes).join(table)


def _titles(nodes: pd.DataFrame, chosen: np.ndarray) -> pd.Index:
    titles = slots.column_names([*nodes["id"], _REST])
    return titles[[*chosen, -1]] if len(chosen) < len(nodes) else titles[chosen]
