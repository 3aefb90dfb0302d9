"""Plots of a partition. Each takes an optional `ax` and returns the Axes."""

from ._alignment import alignment
from ._sizes import sizes
from ._training import training

__all__ = ["alignment", "sizes", "training"]
