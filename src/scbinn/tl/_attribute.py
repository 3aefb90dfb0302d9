import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from scbinn import _slots
from scbinn._attribution import PathIntegral, References
from scbinn._data import Data, check_writable
from scbinn._labels import Label
from scbinn._messages import check_choice, check_count, examples, logger
from scbinn._training import class_means
from scbinn.model._binn import BINN, check_model
from scbinn.model._inputs import Inputs
from scbinn.nn._kernels import kernel_threads

from ._attribution_frames import cell_frame, check_size, choose_columns, sender_frames
from ._attribution_tables import node_tables, summaries
from ._contrast import SIDES, cases_of, drawn_references, mean_references, reference_classes, target_index

_SCORES_PER_LEVEL = 10**8
_MAX_SENDER_STEPS = 16
PASSES_HELD = 4  # Three points of the path with their gradients, and the running sums.


def attribute(
    data: Data,
    model: BINN,
    *,
    target: Label | None = None,
    method: Literal["integrated_gradients", "shap"] = "integrated_gradients",
    reference: Label | Sequence[Label] | None = None,
    background: Data | None = None,
    n_draws: int = 8,
    neighbors: bool = False,
    features: int | Sequence[str] | None = None,
    n_units: int | None = None,
    n_steps: int | None = None,
    fill_missing: bool = False,
    check_scale: bool = True,
    batch_size: int | None = None,
    rng: int | np.random.Generator | None = 0,
    key_added: str = _slots.RESULTS,
) -> None:
    """Find what each feature, pathway and edge adds to the log-odds of one class, to a value, or to a risk.

    A positive score means towards the target, whether the genes are up or down.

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
        Integrated gradients start from each branch's mean training cell of the reference. "shap" (expected gradients)
        starts from single cells of it, and averages.
    reference
        The class or classes to compare with. By default all but the target.
    background, n_draws, rng
        For "shap": the data that those cells are from, by default the model's own; how many of them each cell is
        compared with; and the seed of that choice.
    neighbors
        Whether to also split each cell's own output into what its features and its neighbours' add, by level-1 unit.
        This costs about as much as 50 attributions.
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

    `neighbors` adds `obsm[key + "_own"]` and `obsm[key + "_neighbors"]`. A GAT's attention goes to
    `obsp[key + "_attention1"]` and up, with the branch's name appended if there are several.
    """
    check_writable(data)
    _slots.check_key(key_added)
    check_model(model)
    check_choice("method", method, ["integrated_gradients", "shap"])
    check_count("n_draws", n_draws)
    if n_steps is not None:
        check_count("n_steps", n_steps)
    design, classes = model._fitted().design, model.classes or SIDES
    if neighbors and (design.pooled or not any(branch.encoder.conv for branch in design.branches.values())):
        raise ValueError("neighbors=True needs a model that passes messages, and predicts for cells and not samples.")
    if method == "shap" and background is None and model.adata is None:
        raise ValueError("SHAP compares with training cells, which a saved model lacks. Pass them as background=.")
    index = target_index(model.classes, target)
    others, nodes = reference_classes(classes, index, reference), node_tables(model._state.features, design)
    levels = [pd.concat(each).drop_duplicates("id") for each in zip(*nodes.values(), strict=True)]
    affordable = max(10, _SCORES_PER_LEVEL // data.n_obs)
    features = min(affordable, 1000) if features is None else features
    n_units = min(affordable, _slots.MAX_COLUMNS - 1) if n_units is None else n_units
    check_size(features, n_units, levels, data.n_obs)

    with kernel_threads():
        checks = {"fill_missing": fill_missing, "check_scale": check_scale, "batch_size": batch_size}
        inputs = model._inputs(data, **checks, copies=PASSES_HELD)
        if method == "shap":
            pool = inputs if model._data(background) is data else model._inputs(background, **checks)
            references = drawn_references(model, inputs, pool, others, n_draws, np.random.default_rng(rng))
        else:
            references = mean_references(model, inputs, others)
        selected, kind = cases_of(model, inputs, np.arange(len(classes)) == index)
        selected, kind = (selected, kind) if selected.any() else (inputs.cohort.covered, "non-target")
        path = PathIntegral(model.module, inputs.cohort, inputs.batches, references, index, selected)
        result = path.integrate(n_steps)
    params: dict[str, Any] = _wording(model, classes, index, others, method) | {
        "cases": f"{kind} {inputs.cases.noun}",
        "n_cases": int(selected.sum()),
        "n_obs": data.n_obs,
        "cells_mark": _slots.cells_mark(data),
        "change": float(result.change[selected].mean()),
        "n_steps": result.n_steps,
        "error": result.error,
    }
    # A job of its own, so that the integral's buffers are free before the tables take their place.
    with kernel_threads():
        scores, flows = summaries(nodes, design, result.flows, params["target"])
        scores = scores.merge(_shifts(inputs, nodes, references, selected), how="left")
        chosen = [choose_columns(table, scores, n_units if level else features) for level, table in enumerate(levels)]
        frames = {}
        if neighbors:
            steps = n_steps or min(result.n_steps, _MAX_SENDER_STEPS)
            frames["own"], frames["neighbors"] = sender_frames(data, path, steps, nodes, levels[1], chosen[1])
        for level, (table, columns) in enumerate(zip(levels, chosen, strict=True)):
            frames[f"level{level}"] = cell_frame(data, path, result, nodes, table, columns)
        graphs = _graph_attention(model, inputs)
    if result.error > 0.01:
        warnings.warn(
            f"With {result.n_steps} steps, attributions miss the change in {params['quantity']} by {result.error:.1%}. "
            "Raise n_steps.",
            stacklevel=2,
        )

    ours = re.compile(rf"{re.escape(key_added)}_(level\d+|own|neighbors|attention\d+.*)")
    for slot, written in [("obsm", frames), ("obsp", graphs)]:
        for stale in list(filter(ours.fullmatch, getattr(data, slot))):
            del getattr(data, slot)[stale]
        for name in list(written):
            getattr(data, slot)[f"{key_added}_{name}"] = written.pop(name)
    data.uns[f"{key_added}_attribution"] = {"scores": scores, "flows": flows, "params": params}
    logger.info(
        f"Explained {params['target']!r} in {params['n_cases']:,} {params['cases']}. They lie "
        f"{params['change']:+.3g} in {params['quantity']} towards it from the reference, and attributions add up to "
        f"that within {result.error:.2%}."
    )


def _wording(model: BINN, classes: list[Label], index: int, others: np.ndarray, method: str) -> dict[str, Any]:
    """Say what is explained, and against what."""
    setup, output, label = model._state.setup, model._state.columns[0], classes[index]
    target = (
        f"{label} {output}"
        if not model.classes
        else label
        if isinstance(label, str)
        else f"{setup.labels_key} = {label}"
    )
    start = "training cells" if method == "shap" else "the mean training cell"
    return {
        "target": target,
        "quantity": "log-odds" if model.classes else "log hazard" if model.task == "survival" else output,
        "method": method,
        "reference": f"{start} of {examples(np.array(classes, dtype=object)[others], len(classes))}",
    } | ({"sample_key": setup.sample_key} if setup.sample_key else {})


def _graph_attention(model: BINN, inputs: Inputs) -> dict[str, Any]:
    branches = model._fitted().design.branches
    found: dict[str, Any] = {}
    for (name, branch), label in zip(branches.items(), _slots.column_names(branches), strict=True):
        if branch.encoder.conv == "gat":
            levels = model.module.graph_attention(inputs.batches, name, len(inputs.cohort.order))
            suffix = f"_{label}" if len(branches) > 1 else ""
            found |= {f"attention{level}{suffix}": each for level, each in enumerate(levels, start=1)}
    return found


def _shifts(
    inputs: Inputs, nodes: Mapping[str, list[pd.DataFrame]], references: References, selected: np.ndarray
) -> pd.DataFrame:
    """Tell how many standard deviations each feature lies above the reference in the selected cases."""
    tables = []
    for name, reference in references.rows.items():
        found = class_means(inputs.batches, name, inputs.cohort, np.where(selected, 0, np.nan), 1)
        shift = found.means[0] - reference.mean(axis=0) if found.sizes[0] else np.nan
        tables.append(nodes[name][0][["branch", "level", "id"]].assign(shift=shift))
    return pd.concat(tables)
