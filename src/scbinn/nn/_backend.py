"""The one place where a back end is chosen.

A back end is a module with the functions of `Backend`. To add one, write that module and list it in `_ACCELERATED`.
"""

from typing import Protocol

from torch import Tensor

from . import _kernels, _plain
from ._graph import CellGraph
from ._layer_parts import Block, Messages
from ._pattern import Pattern
from ._tiles import SparseTiles


class Backend(Protocol):
    """The operations that a back end provides. The layers check shapes first, and `_plain` is the reference."""

    def applies(self, tensor: Tensor) -> bool:
        """Tell whether it supports this tensor's device and dtype."""

    def dense_linear(self, x: Tensor, pattern: Pattern, weight: Tensor) -> Tensor:
        """Compute `x @ W.T`, where `W` has `weight` at `pattern`."""

    def tiled_linear(self, x: SparseTiles, pattern: Pattern, weight: Tensor) -> Tensor:
        """Do the same for a sparse input, which gets no gradient. Only its values and offset count."""

    def dense_edge_sums(self, x: Tensor, pattern: Pattern, y: Tensor) -> Tensor:
        """Compute `y.T @ x` at `pattern`, without a gradient."""

    def stored_times(self, x: SparseTiles, weights: Tensor) -> Tensor:
        """Compute `S @ weights` for the stored values `S`, without offsets and without a gradient."""

    def stored_transposed_times(self, x: SparseTiles, by_cell: Tensor) -> Tensor:
        """Compute `S.T @ by_cell` in the same way."""

    def gated_messages(self, layer: Messages, h: Tensor, graph: CellGraph) -> Tensor:
        """Apply a `MessagePropagation` layer."""

    def propagate(self, block: Block, z: Tensor, graph: CellGraph | None) -> Tensor:
        """Apply a block's propagation and bias."""

    def activate(self, block: Block, z: Tensor, graph: CellGraph | None) -> Tensor:
        """Apply a block's propagation, bias, norm, activation and dropout."""

    def activate_linear(
        self, block: Block, z: Tensor, graph: CellGraph | None, pattern: Pattern, weight: Tensor
    ) -> Tensor:
        """Apply `activate` and then `dense_linear`."""


_ACCELERATED: list[Backend] = [_kernels]


def choose_backend(*tensors: Tensor, crowded: bool = False) -> Backend:
    """Return the first accelerated back end that supports all the tensors, or else plain torch.

    For a `crowded` pattern, torch's dense products beat any loop over edges.
    """
    if crowded or _plain.forced.get():
        return _plain
    for backend in _ACCELERATED:
        if all(map(backend.applies, tensors)):
            return backend
    return _plain
