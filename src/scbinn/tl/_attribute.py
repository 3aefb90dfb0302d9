import re
import warnings
from collections.abc import Sequence
from typing import Literal

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from anndata.utils import make_index_unique

from scbinn import _slots
from scbinn._attribution import Attribution, PathIntegral
from scbinn._messages import check_choice, check_count, examples, logger
from scbinn._training import Batch
from scbinn.model import BINN
from scbinn.model._labels import Label, class_index, encode

_REST = "other"


def attribute(
    data: AnnData,
    model: BINN,
    *,
    target: Label | None = None,
    method: Literal["integrated_gradients"] = "integrated_gradients",
    features: int | Sequence[str] = 1000,
    n_steps: int | None = None,
    fill_missing: bool = False,
    check_scale: bool = True,
    key_added: str = _slots.RESULTS,
) -> None:
    """Find what each feature, pathway and edge adds to the log-odds of one class.

    The reference is the mean training cell of the other classes. A positive score means towards the target, whether
    the genes are up or down.

    Parameters
    ----------
    data, fill_missing, check_scale
        As in `model.BINN.predict`.
    model
        A trained model.
    target
        The class to explain. Of two classes, by default the second in sorted order.
    method
        Integrated gradients.
    features
        Which features get a column of per-cell scores: their names, or that many of the strongest. The summaries
        cover all of them either way.
    n_steps
        Steps of the integral. By default they double from 16 until attributions add up within 0.5%.
    key_added
        The prefix of what is written. Use one per target to keep several.

    Returns
    -------
    Nothing. Writes per-cell scores to `obsm[key + "_level0"]` (features) and up, and the summaries behind
    `get.attributions` and `get.flows` to `uns[key + "_attribution"]`. The summaries explain the cells labelled as the
    target or, if there are none, those predicted as it.
    """
    _slots.check_anndata(data)
    _slots.check_key(key_added)
    check_choice("method", method, ["integrated_gradients"])
    if n_steps is not None:
        check_count("n_steps", n_steps)
    index = _target_index(model, target)
    nodes = _nodes(model)
    _check_features(features, nodes[0])

    batch, absent = model._batch(data, fill_missing=fill_missing, check_scale=check_scale)
    # A feature that was not measured sits at its training mean all along the path, and so gets no credit.
    reference = batch.offset.new_tensor(np.where(absent, 0, model._fitted().mean_of_others(index)))
    selected, cells = _target_cells(data, model, batch, index)
    path = PathIntegral(model.module, batch, reference, index, selected)
    result = path.integrate(n_steps)
    if result.error > 0.01:
        warnings.warn(
            f"With {result.n_steps} steps, attributions miss the change in log-odds by {result.error:.1%}. "
            "Raise n_steps.",
            stacklevel=2,
        )

    label = model.classes[index]
    scores, flows = _summaries(model, nodes, result, str(label))
    strength = scores[0]["score"].abs().to_numpy()
    columns = _strongest(strength, features) if isinstance(features, int | np.integer) else _named(features, nodes[0])
    frames = [_frame(data, path.features(result, torch.tensor(columns)).cpu().numpy(), nodes[0], columns)]
    for level, values in enumerate((cells.cpu().numpy() for cells in result.cells), start=1):
        columns = _strongest(scores[level]["score"].abs().to_numpy(), _slots.MAX_COLUMNS - 1)
        rest = np.delete(values, columns, axis=1).sum(axis=1)
        frames.append(_frame(data, np.column_stack([values[:, columns], rest]), nodes[level], columns))

    for stale in [key for key in data.obsm if re.fullmatch(rf"{re.escape(key_added)}_level\d+", key)]:
        del data.obsm[stale]
    for level, frame in enumerate(frames):
        data.obsm[f"{key_added}_level{level}"] = frame
    data.uns[f"{key_added}_attribution"] = {
        "scores": pd.concat(scores, ignore_index=True),
        "flows": flows,
        "params": {
            "target": str(label),
            "method": method,
            "reference": "mean training cell of the other classes",
            "cells": cells,
            "n_cells": int(selected.sum()),
            "n_obs": data.n_obs,
            "change": float(result.change[selected].mean()),
            "n_steps": result.n_steps,
            "error": result.error,
        },
    }
    logger.info(
        f"Explained {label!r} in {int(selected.sum()):,} {cells} cells. Their log-odds differ from the reference's by "
        f"{result.change[selected].mean():+.2f}, and attributions add up to that within {result.error:.2%}."
    )


def _target_index(model: BINN, target: Label | None) -> int:
    if target is not None:
        return class_index(target, model.classes, "target")
    if len(model.classes) > 2:
        raise ValueError(f"Say which class to explain with target=. The classes: {examples(model.classes, 30)}.")
    return 1


@torch.no_grad()
def _target_cells(adata: AnnData, model: BINN, batch: Batch, index: int) -> tuple[torch.Tensor, str]:
    predicted = model.module(batch).argmax(dim=1) == index
    if (key := model._state.setup.labels_key) in adata.obs:
        labelled = predicted.new_tensor(encode(adata.obs[key], model.classes) == index)
        if labelled.any():
            return labelled, "labelled"
    return (predicted, "predicted") if predicted.any() else (torch.ones_like(predicted), "non-target")


def _nodes(model: BINN) -> list[pd.DataFrame]:
    """List the features, then each level's units."""
    features, hierarchy = model._state.features, model._state.hierarchy
    ids = make_index_unique(pd.Index(features.names))
    genes = pd.DataFrame({"id": ids, "name": features.readable(), "level": 0, "annotated": True})
    return [genes, *(hierarchy.units(level) for level in range(1, hierarchy.n_levels + 1))]


def _summaries(
    model: BINN, nodes: list[pd.DataFrame], result: Attribution, outcome: str
) -> tuple[list[pd.DataFrame], pd.DataFrame]:
    """Tabulate the flows, and score each node by the flow that leaves it."""
    ids = [*(level["id"].to_numpy() for level in nodes), np.array([outcome], dtype=object)]
    places = [mask.nonzero() for mask in model._state.hierarchy.masks]
    places.append((np.zeros(len(nodes[-1]), dtype=int), np.arange(len(nodes[-1]))))
    scores, flows = [], []
    for level, ((targets, sources), values) in enumerate(zip(places, [*result.flows, result.top], strict=True)):
        flow = values.double().cpu().numpy()
        scores.append(nodes[level].assign(score=np.bincount(sources, flow, len(nodes[level]))))
        edges = {"level": level, "source": ids[level][sources], "target": ids[level + 1][targets], "flow": flow}
        flows.append(pd.DataFrame(edges))
    return scores, pd.concat(flows, ignore_index=True)


def _check_features(features: int | Sequence[str], genes: pd.DataFrame) -> None:
    if isinstance(features, int | np.integer):
        check_count("features", features)
        n = min(int(features), len(genes))
    else:
        n = len(_named(features, genes))
    if not 0 < n < _slots.MAX_COLUMNS:
        raise ValueError(
            f"features asks for {n:,} columns, and an h5ad file holds 1 to {_slots.MAX_COLUMNS - 1:,} in one frame. "
            "Ask for fewer, or for the rest in a second call with another key_added."
        )


def _named(names: Sequence[str], genes: pd.DataFrame) -> np.ndarray:
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    positions = pd.Index(genes["id"]).get_indexer(names)
    if (positions < 0).any():
        unknown = examples(np.array(names)[positions < 0])
        raise ValueError(f"features names {unknown}, which the model lacks. It has {examples(genes['id'])}.")
    return np.sort(positions)


def _strongest(strength: np.ndarray, n: int | np.integer) -> np.ndarray:
    return np.sort(np.argsort(-strength, kind="stable")[:n])


def _frame(adata: AnnData, values: np.ndarray, nodes: pd.DataFrame, columns: np.ndarray) -> pd.DataFrame:
    """Label per-cell scores whose last column is the sum over the nodes that are not in `columns`."""
    names = _slots.column_names([*nodes["id"], _REST])[[*columns, -1]]
    frame = pd.DataFrame(values, index=adata.obs_names, columns=names)
    return frame if len(columns) < len(nodes) else frame.iloc[:, :-1]
