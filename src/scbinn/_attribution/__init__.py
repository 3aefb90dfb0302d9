"""Integrated gradients for every feature, unit and edge of a network. Arrays and tensors only.

All cells move together along a straight path from the reference to their own features. A unit's attribution is the
integral of the output's gradient against the unit's own change on that path, by the trapezoid rule. The output is a sum
over cases, so each batch explains its own cases' share, halo included, and the shares add up to the whole.
SHAP values are the same, averaged over paths from training cells.
"""

from ._integral import PASSES_HELD, Attribution, PathIntegral
from ._neighbors import split_by_sender
from ._references import References, background_pool

__all__ = ["PASSES_HELD", "Attribution", "PathIntegral", "References", "background_pool", "split_by_sender"]
