"""The scvi-tools model: registration, feature alignment, life cycle and saving."""

from ._binn import BINN

__all__ = ["BINN"]
