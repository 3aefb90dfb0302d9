"""What an attribution explains, and against what."""

from collections.abc import Sequence

import numpy as np

from scbinn._attribution import References, background_pool
from scbinn._data import has_column
from scbinn._labels import Label, class_index, encode, numbers
from scbinn._messages import examples
from scbinn.model._binn import BINN
from scbinn.model._inputs import Inputs

SIDES: list[Label] = ["low", "high"]


def target_index(classes: list[Label], target: Label | None) -> int:
    """Find the class to explain. A value or a risk, which has no `classes`, has the sides "low" and "high"."""
    if target is None and len(classes) > 2:
        raise ValueError(f"Say which class to explain with target=. The classes: {examples(classes, 30)}.")
    return 1 if target is None else class_index(target, classes or SIDES, "target")


def reference_classes(classes: list[Label], target: int, reference: Label | Sequence[Label] | None) -> np.ndarray:
    """Mark the classes that paths start from."""
    codes = np.arange(len(classes))
    if reference is None:
        return codes != target
    if not (named := np.ravel(np.array(reference, dtype=object)).tolist()):
        raise ValueError("reference is empty. Name at least one class, or leave it out.")
    return np.isin(codes, [class_index(label, classes, "reference") for label in named])


def cases_of(model: BINN, inputs: Inputs, classes: np.ndarray) -> tuple[np.ndarray, str]:
    """Mark the cases that are labelled as one of some classes or, if there are none, predicted so. Also says which."""
    cases, covered, key = inputs.cases, inputs.cohort.covered, model._state.setup.labels_key
    threshold = float(model.module.centre) if model.task == "regression" else 0.0

    def among(codes: np.ndarray) -> np.ndarray:
        return covered & np.isin(codes, np.flatnonzero(classes))

    def sides(values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), -1, values > threshold)

    if model.task != "survival" and has_column(cases.data, key):
        labels = cases.column(key, "labels_key")
        if (
            found := among(encode(labels, model.classes) if model.classes else sides(numbers(labels, "labels_key")))
        ).any():
            return found, "labelled"
    outputs = model.module.predict(inputs.batches, len(covered)).numpy()
    return among(outputs.argmax(axis=1) if model.classes else sides(outputs[:, 0])), "predicted"


def mean_references(model: BINN, inputs: Inputs, classes: np.ndarray) -> References:
    """Start each branch from its mean training cell of some classes."""
    return References(
        {name: _as_measured(means.of(classes), inputs) for name, means in model._fitted().class_means.items()}
    )


def drawn_references(
    model: BINN, inputs: Inputs, background: Inputs, classes: np.ndarray, n_draws: int, rng: np.random.Generator
) -> References:
    """Start each branch from its cells of some classes in the `background`."""
    cases, pools = cases_of(model, background, classes)[0], {}
    if background.cases.data is model.adata and model.validation_indices is not None:
        cases[background.cohort.case_of[model.validation_indices]] = False
    for name in model.module.names:
        if not len(pool := background_pool(background.cohort, model._fitted().scalers, name, cases, rng)):
            raise ValueError(f"The background has no cell of the reference classes in the branch {name!r}.")
        pools[name] = _as_measured(pool, inputs)
    return References.drawn(pools, inputs.cohort.order, n_draws, rng)


def _as_measured(rows: np.ndarray, inputs: Inputs) -> np.ndarray:
    """Hold features that the data lacks at their training mean all along the path, so that they get no credit."""
    return np.where(np.concatenate([values.absent for values in inputs.cohort.values.values()]), 0, rows)
