"""Folds, baselines, scores and their comparison. Arrays and tables only; importing this loads no torch."""

from ._result import CrossValidation, check_results

__all__ = ["CrossValidation", "check_results"]
