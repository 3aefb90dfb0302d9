"""Pathway-masked layers for PyTorch. They take tensors only."""

from ._encoder import PathwayBlock, PathwayEncoder
from ._graph import CellGraph
from ._kernels import plain_torch
from ._linear import MaskedLinear
from ._propagation import GATPropagation, GCNPropagation
from ._tiles import SparseTiles

__all__ = [
    "CellGraph",
    "GATPropagation",
    "GCNPropagation",
    "MaskedLinear",
    "PathwayBlock",
    "PathwayEncoder",
    "SparseTiles",
    "plain_torch",
]
