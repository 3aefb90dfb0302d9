"""Plots. Each takes an optional `ax` and returns the Axes."""

from ._attribution import attribution
from ._branches import branches
from ._curves import precision_recall, roc
from ._cv_scores import cv_scores
from ._cv_table import cv_table
from ._history import history
from ._homophily import homophily
from ._sankey import sankey

__all__ = [
    "attribution",
    "branches",
    "cv_scores",
    "cv_table",
    "history",
    "homophily",
    "precision_recall",
    "roc",
    "sankey",
]
