"""How much memory a batch needs, and refusing work that would not fit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn, Self

import psutil
from scipy import sparse

_ACTIVATION_COPIES = 6  # A level's values before and after each stage, and their gradients.
_BYTES_PER_VALUE = 21  # A batch's rows in pieces, joined, and in tiles.
_BATCH_BYTES = 2**29
_MIN_BATCH, _MAX_BATCH = 2**10, 2**15


@dataclass(frozen=True)
class Footprint:
    """What one cell of a batch costs, in bytes, and how far its halo reaches."""

    activations: int
    inputs: float
    n_hops: int

    @classmethod
    def of(cls, masks: Sequence[sparse.csr_array], n_heads: int, values_per_cell: float, *, copies: int = 1) -> Self:
        """Estimate from the network's shape. `copies` is for work that holds several passes at once."""
        n_units = n_heads * sum(mask.shape[0] for mask in masks)
        return cls(4 * _ACTIVATION_COPIES * copies * n_units, _BYTES_PER_VALUE * values_per_cell, len(masks))

    def batch_size(self, n_cells: int) -> int:
        """Choose a size from the network alone, so that a seed means the same on any machine."""
        size = min(max(_BATCH_BYTES // self.activations, _MIN_BATCH), _MAX_BATCH)
        return n_cells if n_cells <= 2 * size else size

    def fits(self, n_rows: int) -> bool:
        """Tell whether a batch of so many rows fits in the free memory."""
        return n_rows * (self.activations + self.inputs) <= available_bytes()

    def refuse(self, n_rows: int, fitting_size: int | None) -> NoReturn:
        """Refuse a batch of so many rows."""
        remedy = f"batch_size={fitting_size} would fit."
        if fitting_size is None:
            remedy = "No batch_size would fit. Use fewer neighbours, levels or heads."
        raise too_large(
            f"A batch of {n_rows:,} cells, halo included,", n_rows * (self.activations + self.inputs), remedy
        )


def too_large(what: str, n_bytes: float, remedy: str) -> MemoryError:
    """Word a refusal."""
    return MemoryError(
        f"{what} needs about {n_bytes / 1e9:.2g} GB, and {available_bytes() / 1e9:.2g} GB are free. {remedy}"
    )


def available_bytes() -> int:
    """Return the free memory, or what is left of a container's limit if that is less."""
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()) - psutil.Process().memory_info().rss)
    return free
