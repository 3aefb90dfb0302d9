"""The page's names for a design's parts, and its numbers."""

from collections.abc import Iterable

import numpy as np

from scbinn._anndata.columns import names_donors
from scbinn._data import BLOCKS, SECTIONS
from scbinn._experiment import OTHER_CLASSES, Words
from scbinn.pl._style import number

from ._design import Design

DIRECTIONS = {"up": "up", "down": "down", "both": "both ways"}

_OF_TISSUE = {BLOCKS: "tissue block", SECTIONS: "section"}


def counted(count: int, noun: str) -> str:
    """Put a number before a noun.

    >>> counted(1, "pathway"), counted(1200, "pathway")
    ('1 pathway', '1,200 pathways')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def joined(words: Iterable[str]) -> str:
    """List words in a sentence.

    >>> joined("abc")
    'a, b and c'
    """
    *others, last = words
    return f"{', '.join(others)} and {last}" if others else last


def interval(value: float, low: float, high: float, prefix: str = "") -> str:
    """Write an estimate, with its interval if it has one."""
    if not np.isfinite([low, high]).all():
        return number(value, 2)
    return f"{number(value, 2)} ({prefix}{number(low, 2)} to {number(high, 2)})"


def unit(design: Design) -> str:
    """Name what is held out whole."""
    if design.dataset.targets.split_by in _OF_TISSUE:
        return _OF_TISSUE[design.dataset.targets.split_by]
    if design.unit_key is None:
        return "patient" if design.independent_rows else "row"
    if names_donors(design.unit_key):
        return "patient" if "patient" in design.unit_key.lower() else "donor"
    if design.unit_key.lower() in {"section", "slide", "slice", "sample"}:
        return design.unit_key.lower()
    return "group" if design.setup.group_key else "sample"


def outcome(design: Design) -> str:
    """Name what is predicted, or tested."""
    if not design.has_label:
        contrast = design.question.contrast
        return f"“{contrast}”" if isinstance(contrast, str) else f"the contrast in “{design.question.design}”"
    key = f"“{design.setup.labels_key}”"
    return f"the risk of {key}" if design.setup.time_key else key


def comparison(design: Design, words: Words) -> str:
    """Say what a positive effect is towards, as in "Up means higher ..."."""
    if not design.has_label:
        return f"for {words.comparison}"
    if not design.task.classes:
        rises = words.target == design.task.class_name(1)
        return f"as {outcome(design)} {'rises' if rises else 'falls'}"
    if design.comparisons[0].is_slope:
        return f"with each step towards “{words.target}”"
    reference = words.reference if words.reference == OTHER_CLASSES else f"“{words.reference}”"
    return f"in “{words.target}” than in {reference}"


def adjustments(design: Design) -> list[str]:
    """List the batch and the covariates."""
    setup = design.setup
    return [f"“{key}”" for key in [setup.batch_key, *setup.covariate_arguments] if key]
