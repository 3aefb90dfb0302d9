"""Integrated gradients for every feature, unit and edge of a network. Arrays and tensors only.

All cells move together along a straight path from the reference to their own features. A unit's attribution is the
integral of the output's gradient against the unit's own change on that path, by the trapezoid rule. The output is a sum
over cases, so each batch explains its own cases' share, halo included, and the shares add up to the whole.
"""

from ._integral import Attribution, PathIntegral

__all__ = ["Attribution", "PathIntegral"]
