"""Data to try scbinn on."""

from ._simulate import simulate

__all__ = ["simulate"]
