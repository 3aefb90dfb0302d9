"""Plots. Each takes an optional `ax` and returns the Axes, except `sankey_interactive`.

Without an `ax`, a plot gets a figure of its own, whose `savefig` keeps text editable in PDF and SVG.
"""

from ._activity import activity
from ._attribution import attribution
from ._branches import branches
from ._calibration import calibration
from ._confusion import confusion
from ._curves import precision_recall, roc
from ._cv_scores import cv_scores
from ._cv_table import cv_table
from ._dotplot import dotplot
from ._history import history
from ._homophily import homophily
from ._kaplan_meier import kaplan_meier
from ._niches import niches
from ._ranking import ranking
from ._sankey import sankey
from ._sankey_interactive import sankey_interactive
from ._spatial import spatial

__all__ = [
    "activity",
    "attribution",
    "branches",
    "calibration",
    "confusion",
    "cv_scores",
    "cv_table",
    "dotplot",
    "history",
    "homophily",
    "kaplan_meier",
    "niches",
    "precision_recall",
    "ranking",
    "roc",
    "sankey",
    "sankey_interactive",
    "spatial",
]
