"""A degree-corrected stochastic block model with a layer per relation, chosen by description length."""

from ._length import description_length
from ._search import block_model

__all__ = ["block_model", "description_length"]
