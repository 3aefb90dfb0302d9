"""Pathway-masked layers for PyTorch. They take tensors only."""

from ._encoder import PathwayBlock, PathwayEncoder
from ._graph import CellGraph
from ._linear import MaskedLinear
from ._propagation import GATPropagation, GCNPropagation

__all__ = ["CellGraph", "GATPropagation", "GCNPropagation", "MaskedLinear", "PathwayBlock", "PathwayEncoder"]
