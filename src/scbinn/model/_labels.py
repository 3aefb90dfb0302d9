from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd

from scbinn._messages import examples

Label = str | int | float | bool
_BLANKS = ["", "nan", "<NA>"]  # what missing labels become under astype(str)
_MANY_CLASSES = 20


def find_classes(labels: pd.Series) -> list[Label]:
    """List the classes in sorted order, whatever the column's type, or refuse labels that are not classes."""
    values = _plain(labels).dropna()
    classes = sorted(set(values))
    if len(classes) < 2:
        raise ValueError(
            f"labels_key={labels.name!r} has {len(classes)} class(es) among these cells ({examples(classes)}), "
            "and training needs two. Choose another column, or keep cells of more classes."
        )
    if pd.api.types.is_float_dtype(labels) and len(classes) > 2:
        raise ValueError(
            f"labels_key={labels.name!r} holds {len(classes)} different floats ({examples(classes, 3)}). That means "
            "regression, and BINN predicts classes only. If these are classes, use .astype('category') on the column."
        )
    if len(classes) > max(_MANY_CLASSES, len(values) / 2):
        raise ValueError(
            f"labels_key={labels.name!r} has {len(classes):,} different values among {len(values):,} cells "
            f"({examples(classes, 3)}), so it does not hold classes. Choose another column."
        )
    return classes


def encode(labels: pd.Series, classes: Sequence[Label]) -> np.ndarray:
    """Replace the labels by their place in `classes`, with -1 for missing and unknown ones."""
    values = _plain(labels)
    codes = {value: _position(value, classes) for value in values.dropna().unique()}
    return values.map(codes).astype(float).fillna(-1).to_numpy(dtype=int)


def class_index(label: object, classes: Sequence[Label], argument: str) -> int:
    """Find one class that the user named."""
    index = _position(label, classes)
    if index < 0:
        raise ValueError(f"{argument} names {label!r}, which is not one of the classes: {examples(classes, 30)}.")
    return index


def class_weights(
    choice: Literal["balanced"] | Mapping[Label, float] | None, codes: np.ndarray, classes: Sequence[Label]
) -> np.ndarray:
    """Weigh the classes as the user chose, given the training cells' codes."""
    if choice == "balanced":
        sizes = np.bincount(codes[codes >= 0], minlength=len(classes))
        return sizes.mean() / sizes
    if choice is not None and not isinstance(choice, Mapping):
        raise ValueError(f"class_weight={choice!r} must be 'balanced', None, or a weight by class.")
    weights = np.ones(len(classes))
    for label, weight in (choice or {}).items():
        if not 0 < weight < np.inf:
            raise ValueError(f"class_weight gives {label!r} the weight {weight!r}. Weights must be positive.")
        weights[class_index(label, classes, "class_weight")] = weight
    return weights


def _position(label: object, classes: Sequence[Label]) -> int:
    return next((index for index, known in enumerate(classes) if label == known or str(label) == str(known)), -1)


def _plain(labels: pd.Series) -> pd.Series:
    """Convert to Python values of one type, with None for missing ones."""
    codes, found = pd.factorize(labels)
    values = [value.item() if isinstance(value, np.generic) else value for value in found]
    if all(isinstance(value, float) and value.is_integer() for value in values):
        values = [int(value) for value in values]
    elif {type(value) for value in values} not in ({bool}, {int}, {float}):
        values = [None if str(value).strip() in _BLANKS else str(value) for value in values]
    return pd.Series(np.array([*values, None], dtype=object)[codes], dtype=object)
