"""How much memory a batch needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NoReturn, Self

from scbinn._base.memory import available_bytes, too_large
from scbinn._data import Coverage, ZScores

_ACTIVATION_COPIES = 6  # A level's values before and after each stage, and their gradients.
_BYTES_PER_VALUE = 21  # A batch's rows in pieces, joined, and in tiles.
MIN_BUDGET_BYTES = 2**27
_MAX_WORKING_BYTES = 2**29
_BATCH_BYTES = 2**29
_MIN_BATCH = 2**10
_MAX_BATCH = 2**15
_PRODUCT_BATCH = 2**12


@dataclass(frozen=True)
class MemoryEstimate:
    """What one cell of a batch costs, in bytes, how far its halo reaches, and what a GPU has free."""

    activations: int
    inputs: float
    n_hops: int
    max_batch: int = _MAX_BATCH
    device_bytes: float = math.inf

    @classmethod
    def of(cls, coverage: Coverage, n_units: Mapping[str, int], n_hops: int, *, copies: int = 1) -> Self:
        """Estimate for the average cell, given each branch's units. `copies` is for work that holds several passes."""
        n_read = coverage.is_read.sum()
        mean_units = sum(scope.cells.sum() / n_read * n_units[name] for name, scope in coverage.scopes.items())
        mean_values = coverage.dataset.n_stored / coverage.dataset.n_cells
        return cls(int(4 * _ACTIVATION_COPIES * copies * mean_units), _BYTES_PER_VALUE * mean_values, n_hops)

    def for_products(self) -> Self:
        """Prefer batches whose buffers are soon used again, for work in which their size changes no result."""
        return replace(self, max_batch=_PRODUCT_BATCH)

    def batch_size(self, n_cells: int) -> int:
        """Choose a size from the network alone, so that a seed means the same on any machine."""
        size = min(max(_BATCH_BYTES // self.activations, _MIN_BATCH), self.max_batch)
        return n_cells if n_cells <= 2 * size else size

    def fits(self, n_rows: int) -> bool:
        """Tell whether a batch of so many rows fits in the free memory."""
        return n_rows * (self.activations + self.inputs) <= min(available_bytes(), self.device_bytes)

    def refuse(self, n_rows: int, fitting_size: int | None, *, pooled: bool) -> NoReturn:
        """Refuse a batch of so many rows."""
        remedy = f"batch_size={fitting_size} would fit."
        if fitting_size is None:
            remedy = "No batch_size would fit. Use fewer neighbours, levels or heads."
            if pooled:
                remedy += " A batch holds whole samples, so fewer cells a sample would help too."
        n_bytes = n_rows * (self.activations + self.inputs)
        raise too_large(f"A batch of {n_rows:,} cells, halo included,", n_bytes, remedy, self.device_bytes)


def storage_budget(zscores: ZScores) -> float:
    """Return how many bytes of loaded values may stay in memory. Of those that came from disk, few do."""
    if all(matrix.in_memory for matrix in zscores.matrices.values()):
        return max(MIN_BUDGET_BYTES, available_bytes() / 4)
    return MIN_BUDGET_BYTES


def working_budget(zscores: ZScores) -> float:
    """Return how many bytes the loading itself may take."""
    return min(storage_budget(zscores), _MAX_WORKING_BYTES)


def loading_bytes(zscores: ZScores, n_cells: int) -> float:
    """Estimate what it takes to load so many cells at once."""
    return _BYTES_PER_VALUE * zscores.n_stored * n_cells / zscores.n_cells
