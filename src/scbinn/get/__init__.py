"""Read what scbinn stored, as tidy tables."""

from ._attributions import attributions, flows
from ._branches import branches
from ._curves import precision_recall, roc
from ._masks import mapping, masks, terms
from ._neighborhoods import neighborhoods

__all__ = ["attributions", "branches", "flows", "mapping", "masks", "neighborhoods", "precision_recall", "roc", "terms"]
