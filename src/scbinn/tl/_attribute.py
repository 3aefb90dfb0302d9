import re
import warnings
from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from scbinn import _slots
from scbinn._attribution import Attribution, PathIntegral
from scbinn._messages import check_choice, check_count, examples, logger
from scbinn._training import Batches, available_bytes, too_large
from scbinn.model._binn import BINN, check_model
from scbinn.model._labels import Label, class_index, encode
from scbinn.nn._kernels import kernel_threads

_REST = "other"
_SCORES_PER_LEVEL = 10**8
_PASSES_HELD = 4  # Three points of the path with their gradients, and the running sums.


def attribute(
    data: AnnData,
    model: BINN,
    *,
    target: Label | None = None,
    method: Literal["integrated_gradients"] = "integrated_gradients",
    features: int | Sequence[str] | None = None,
    n_units: int | None = None,
    n_steps: int | None = None,
    fill_missing: bool = False,
    check_scale: bool = True,
    batch_size: int | None = None,
    key_added: str = _slots.RESULTS,
) -> None:
    """Find what each feature, pathway and edge adds to the log-odds of one class.

    The reference is the mean training cell of the other classes. A positive score means towards the target, whether
    the genes are up or down.

    Parameters
    ----------
    data, fill_missing, check_scale, batch_size
        As in `model.BINN.predict`.
    model
        A trained model.
    target
        The class to explain. Of two classes, by default the second in sorted order.
    method
        Integrated gradients.
    features
        Which features get a column of per-cell scores: their names, or that many of the strongest. By default
        1,000, or fewer above 100,000 cells. The summaries cover all of them either way.
    n_units
        How many of each level's strongest units get a column. By default up to 3,999, or fewer above 25,000 cells.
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
    check_model(model)
    check_choice("method", method, ["integrated_gradients"])
    if n_steps is not None:
        check_count("n_steps", n_steps)
    index = _target_index(model, target)
    nodes = _nodes(model)
    affordable = max(10, _SCORES_PER_LEVEL // data.n_obs)
    features = min(affordable, 1000) if features is None else features
    n_units = min(affordable, _slots.MAX_COLUMNS - 1) if n_units is None else n_units
    _check_size(features, n_units, nodes, data.n_obs)

    with kernel_threads():
        checks = {"fill_missing": fill_missing, "check_scale": check_scale}
        inputs = model._inputs(data, **checks, batch_size=batch_size, copies=_PASSES_HELD)
        # A feature that was not measured sits at its training mean all along the path, and so gets no credit.
        reference = np.where(inputs.absent, 0, model._fitted().mean_of_others(index))
        selected, cells = _target_cells(data, model, inputs.batches, index)
        path = PathIntegral(model.module, inputs.batches, inputs.graph, reference, index, selected)
        result, label = path.integrate(n_steps), model.classes[index]
        scores, flows = _summaries(model, nodes, result, str(label))
        frames = [
            _frame(data, path, result, level, table, n_units if level else features)
            for level, table in enumerate(scores)
        ]
    if result.error > 0.01:
        warnings.warn(
            f"With {result.n_steps} steps, attributions miss the change in log-odds by {result.error:.1%}. "
            "Raise n_steps.",
            stacklevel=2,
        )

    for stale in [key for key in data.obsm if re.fullmatch(rf"{re.escape(key_added)}_level\d+", key)]:
        del data.obsm[stale]
    for level in range(len(frames)):
        data.obsm[f"{key_added}_level{level}"] = frames.pop(0)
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


def _target_cells(adata: AnnData, model: BINN, batches: Batches, index: int) -> tuple[np.ndarray, str]:
    key = model._state.setup.labels_key
    if key in adata.obs and (labelled := encode(_slots.lookup(adata, "obs", key, key), model.classes) == index).any():
        return labelled, "labelled"
    predicted = model.module.predict(batches).argmax(dim=1).numpy() == index
    return (predicted, "predicted") if predicted.any() else (~predicted, "non-target")


def _nodes(model: BINN) -> list[pd.DataFrame]:
    """List the features, then each level's units."""
    features, hierarchy = model._state.features, model._state.hierarchy
    ids = make_index_unique(pd.Index(features.names))
    genes = pd.DataFrame({"id": ids, "name": features.readable(), "level": 0, "annotated": True, "n_features": 1})
    sizes = enumerate(accumulate(hierarchy.masks, lambda below, mask: mask @ below), start=1)
    return [genes, *(hierarchy.units(level).assign(n_features=reach.sum(axis=1)) for level, reach in sizes)]


def _summaries(
    model: BINN, nodes: list[pd.DataFrame], result: Attribution, outcome: str
) -> tuple[list[pd.DataFrame], pd.DataFrame]:
    """Tabulate the flows, and score each node by the flow that leaves it."""
    ids = [*(level["id"].to_numpy() for level in nodes), np.array([outcome], dtype=object)]
    places = [mask.nonzero() for mask in model._state.hierarchy.masks]
    places.append((np.zeros(len(nodes[-1]), dtype=int), np.arange(len(nodes[-1]))))
    scores, flows = [], []
    for level, ((targets, sources), values) in enumerate(zip(places, result.flows, strict=True)):
        flow = values.numpy()
        scores.append(nodes[level].assign(score=np.bincount(sources, flow, len(nodes[level]))))
        edges = {"level": level, "source": ids[level][sources], "target": ids[level + 1][targets], "flow": flow}
        flows.append(pd.DataFrame(edges))
    return scores, pd.concat(flows, ignore_index=True)


def _check_size(features: int | Sequence[str], n_units: int, nodes: list[pd.DataFrame], n_cells: int) -> None:
    n_features = features if isinstance(features, int | np.integer) else len(_named(features, nodes[0]))
    check_count("features", n_features)
    check_count("n_units", n_units)
    widths = [min(int(n_units if level else n_features), len(table)) for level, table in enumerate(nodes)]
    if max(widths) >= _slots.MAX_COLUMNS:
        raise ValueError(
            f"features= or n_units= asks for {max(widths):,} columns, and an h5ad file holds "
            f"{_slots.MAX_COLUMNS - 1:,} in one frame. Ask for fewer."
        )
    if (size := 4 * n_cells * sum(widths)) > available_bytes():
        room = max(1, available_bytes() // (8 * n_cells * len(widths)))
        remedy = f"features={room}, n_units={room} would fit."
        raise too_large(f"Keeping {sum(widths):,} scores for each of {n_cells:,} cells", size, remedy)


def _named(names: Sequence[str], genes: pd.DataFrame) -> np.ndarray:
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if unknown := sorted(set(names).difference(genes["id"], genes["name"]), key=str):
        raise ValueError(f"features names {examples(unknown)}, which the model lacks. It has {examples(genes['id'])}.")
    return np.flatnonzero(genes["id"].isin(names) | genes["name"].isin(names))


def _strongest(scores: pd.Series, n: int | np.integer) -> np.ndarray:
    return np.sort(np.argsort(-scores.abs().to_numpy(), kind="stable")[:n])


def _frame(
    adata: AnnData,
    path: PathIntegral,
    result: Attribution,
    level: int,
    nodes: pd.DataFrame,
    wanted: int | Sequence[str],
) -> pd.DataFrame:
    """Label a level's per-cell scores. Nodes without a column of their own are summed in a last one."""
    columns = _strongest(nodes["score"], wanted) if isinstance(wanted, int | np.integer) else _named(wanted, nodes)
    names = _slots.column_names([*nodes["id"], _REST])[[*columns, -1] if len(columns) < len(nodes) else columns]
    values = path.cells(result, level, columns)[:, : len(names)]
    return pd.DataFrame(values, index=adata.obs_names, columns=names, copy=False)
