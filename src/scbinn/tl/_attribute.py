import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
import torch

from scbinn import _slots
from scbinn._attribution import Attribution, PathIntegral
from scbinn._data import Data, check_writable, has_column
from scbinn._labels import Label, class_index, encode, numbers
from scbinn._messages import check_choice, check_count, examples, logger
from scbinn._training import available_bytes, class_means, too_large
from scbinn.model._binn import BINN, check_model
from scbinn.model._inputs import Inputs
from scbinn.nn._kernels import kernel_threads

from ._attribution_tables import node_tables, summaries

_REST = "other"
_SIDES = ["low", "high"]
_SCORES_PER_LEVEL = 10**8
PASSES_HELD = 4  # Three points of the path with their gradients, and the running sums.


def attribute(
    data: Data,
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
    """Find what each feature, pathway and edge adds to the log-odds of one class, to a value, or to a risk.

    The reference is each branch's mean training cell of the other classes. A positive score means towards the target,
    whether the genes are up or down.

    Parameters
    ----------
    data, fill_missing, check_scale, batch_size
        As in `model.BINN.predict`.
    model
        A trained model.
    target
        The class to explain. Of two classes, by default the second in sorted order. A value or a risk has the classes
        "high" (the default) and "low", on either side of its training mean.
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
    `get.attributions` and `get.flows` to `uns[key + "_attribution"]`. The summaries explain the cells or samples
    labelled as the target or, if there are none, those predicted as it.
    """
    check_writable(data)
    _slots.check_key(key_added)
    check_model(model)
    check_choice("method", method, ["integrated_gradients"])
    if n_steps is not None:
        check_count("n_steps", n_steps)
    fitted, classes = model._fitted(), model.classes or _SIDES
    index = target_index(model.classes, target)
    quantity = "log-odds" if model.classes else "log hazard" if model.task == "survival" else model._state.columns[0]
    label = str(classes[index]) if model.classes else f"{classes[index]} {model._state.columns[0]}"
    if not isinstance(classes[index], str):
        label = f"{model._state.setup.labels_key} = {label}"
    nodes = node_tables(model._state.features, fitted.design)
    levels = [pd.concat(each).drop_duplicates("id") for each in zip(*nodes.values(), strict=True)]
    affordable = max(10, _SCORES_PER_LEVEL // data.n_obs)
    features = min(affordable, 1000) if features is None else features
    n_units = min(affordable, _slots.MAX_COLUMNS - 1) if n_units is None else n_units
    _check_size(features, n_units, levels, data.n_obs)

    with kernel_threads():
        checks = {"fill_missing": fill_missing, "check_scale": check_scale}
        inputs = model._inputs(data, **checks, batch_size=batch_size, copies=PASSES_HELD)
        # A feature that was not measured sits at its training mean all along the path, and so gets no credit.
        absent = np.concatenate([values.absent for values in inputs.cohort.values.values()])
        references = {name: np.where(absent, 0, means.of_others(index)) for name, means in fitted.class_means.items()}
        selected, kind = _target_cases(model, inputs, index)
        path = PathIntegral(model.module, inputs.cohort, inputs.batches, references, index, selected)
        result = path.integrate(n_steps)
    # A job of its own, so that the integral's buffers are free before the tables take their place.
    with kernel_threads():
        scores, flows = summaries(nodes, fitted.design, result.flows, label)
        scores = scores.merge(_shifts(inputs, nodes, references, selected), how="left")
        chosen = [_columns(table, scores, n_units if level else features) for level, table in enumerate(levels)]
        frames = [_frame(data, path, result, nodes, table, ids) for table, ids in zip(levels, chosen, strict=True)]
    if result.error > 0.01:
        warnings.warn(
            f"With {result.n_steps} steps, attributions miss the change in {quantity} by {result.error:.1%}. "
            "Raise n_steps.",
            stacklevel=2,
        )

    for stale in [key for key in data.obsm if re.fullmatch(rf"{re.escape(key_added)}_level\d+", key)]:
        del data.obsm[stale]
    for level in range(len(frames)):
        data.obsm[f"{key_added}_level{level}"] = frames.pop(0)
    data.uns[f"{key_added}_attribution"] = {
        "scores": scores,
        "flows": flows,
        "params": {
            "target": label,
            "quantity": quantity,
            "method": method,
            "reference": "mean training cell of the other classes",
            "cases": f"{kind} {inputs.cases.noun}",
            "n_cases": int(selected.sum()),
            "n_obs": data.n_obs,
            "change": float(result.change[selected].mean()),
            "n_steps": result.n_steps,
            "error": result.error,
        }
        | ({"sample_key": inputs.cases.sample_key} if inputs.cases.sample_key else {}),
    }
    logger.info(
        f"Explained {label!r} in {int(selected.sum()):,} {kind} {inputs.cases.noun}. They lie "
        f"{result.change[selected].mean():+.3g} in {quantity} towards it from the reference, and attributions add up "
        f"to that within {result.error:.2%}."
    )


def target_index(classes: list[Label], target: Label | None) -> int:
    """Find the class to explain. A value or a risk, which has no `classes`, has the sides "low" and "high"."""
    if target is None and len(classes) > 2:
        raise ValueError(f"Say which class to explain with target=. The classes: {examples(classes, 30)}.")
    return 1 if target is None else class_index(target, classes or _SIDES, "target")


def _target_cases(model: BINN, inputs: Inputs, index: int) -> tuple[np.ndarray, str]:
    cases, covered, key = inputs.cases, inputs.cohort.covered, model._state.setup.labels_key
    threshold = float(model.module.centre) if model.task == "regression" else 0.0

    def on_side(values: np.ndarray) -> np.ndarray:
        return values > threshold if index else values <= threshold

    if model.task != "survival" and has_column(cases.data, key):
        labels = cases.column(key, "labels_key")
        labelled = encode(labels, model.classes) == index if model.classes else on_side(numbers(labels, "labels_key"))
        if (labelled & covered).any():
            return labelled & covered, "labelled"
    outputs = model.module.predict(inputs.batches, len(covered)).numpy()
    predicted = covered & (outputs.argmax(axis=1) == index if model.classes else on_side(outputs[:, 0]))
    return (predicted, "predicted") if predicted.any() else (covered, "non-target")


def _shifts(
    inputs: Inputs, nodes: Mapping[str, list[pd.DataFrame]], references: Mapping[str, np.ndarray], selected: np.ndarray
) -> pd.DataFrame:
    """Tell how many standard deviations each feature lies above the reference in the selected cases."""
    tables = []
    for name, reference in references.items():
        found = class_means(inputs.batches, name, inputs.cohort, np.where(selected, 0, np.nan), 1)
        shift = found.means[0] - reference if found.sizes[0] else np.nan
        tables.append(nodes[name][0][["branch", "level", "id"]].assign(shift=shift))
    return pd.concat(tables)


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
    bare = genes["name"].str.replace(r" \([^()]*\)$", "", regex=True)  # without the modality
    if unknown := sorted(set(names).difference(genes["id"], genes["name"], bare), key=str):
        raise ValueError(f"features names {examples(unknown)}, which the model lacks. It has {examples(genes['id'])}.")
    return np.flatnonzero(genes["id"].isin(names) | genes["name"].isin(names) | bare.isin(names))


def _columns(nodes: pd.DataFrame, scores: pd.DataFrame, wanted: int | Sequence[str]) -> np.ndarray:
    """Choose among a level's nodes by name, or by their score over all branches."""
    if not isinstance(wanted, int | np.integer):
        return _named(wanted, nodes)
    totals = scores[scores["level"] == nodes["level"].iloc[0]].groupby("id")["score"].sum()
    return np.sort(np.argsort(-totals.reindex(nodes["id"], fill_value=0).abs().to_numpy(), kind="stable")[:wanted])


def _frame(
    data: Data,
    path: PathIntegral,
    result: Attribution,
    branches: Mapping[str, list[pd.DataFrame]],
    nodes: pd.DataFrame,
    columns: np.ndarray,
) -> pd.DataFrame:
    """Sum a level's per-cell scores over the branches. Nodes without a column of their own are summed in a last one."""
    level, ids = nodes["level"].iloc[0], pd.Index(nodes["id"])[columns]
    names = _slots.column_names([*nodes["id"], _REST])[[*columns, -1] if len(columns) < len(nodes) else columns]
    values = torch.zeros(data.n_obs, len(names))
    for name, tables in branches.items():
        path.add_cells(result, name, level, ids.get_indexer(tables[level]["id"]), values)
    if len(names) > len(ids):
        values[:, -1] = result.totals[level] - values.sum(dim=1)
    return pd.DataFrame(values.numpy(), index=data.obs_names, columns=names, copy=False)
