"""Plots. Each takes an optional `ax` and returns the Axes."""

from ._attribution import attribution
from ._history import history
from ._sankey import sankey

__all__ = ["attribution", "history", "sankey"]
