"""Read what scbinn stored, as tidy tables."""

from ._attributions import attributions, flows
from ._masks import mapping, masks, terms
from ._neighborhoods import neighborhoods

__all__ = ["attributions", "flows", "mapping", "masks", "neighborhoods", "terms"]
