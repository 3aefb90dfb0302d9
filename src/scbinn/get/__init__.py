"""Read what scbinn stored, as tidy tables."""

from ._activity import activity
from ._attributions import attributions, attributions_by_modality, scales
from ._branches import branches
from ._calibration import calibration
from ._cell_scores import cell_scores
from ._confusion import confusion
from ._curves import precision_recall, roc
from ._findings import findings
from ._flows import flows
from ._groups import attributions_by
from ._kaplan_meier import kaplan_meier
from ._masks import mapping, masks, net, terms
from ._neighborhoods import neighborhoods
from ._niches import niches
from ._pyg import pyg_data

__all__ = [
    "activity",
    "attributions",
    "attributions_by",
    "attributions_by_modality",
    "branches",
    "calibration",
    "cell_scores",
    "confusion",
    "findings",
    "flows",
    "kaplan_meier",
    "mapping",
    "masks",
    "neighborhoods",
    "net",
    "niches",
    "precision_recall",
    "pyg_data",
    "roc",
    "scales",
    "terms",
]
