"""Folds, baselines, scores and their comparison. Arrays and tables only; importing this loads no torch."""

from ._result import CrossValidation

__all__ = ["CrossValidation"]
