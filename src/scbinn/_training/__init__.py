"""Splits, batches and the training loop. Arrays and tensors only."""

from ._batch import MIN_SHELF_BYTES, Batch, Batches
from ._fit import Fitted, fit
from ._memory import Footprint, available_bytes, too_large
from ._network import Network
from ._options import FitOptions
from ._regions import plan_regions
from ._seed import seeded
from ._shelf import Shelf
from ._split import validation_split

__all__ = [
    "MIN_SHELF_BYTES",
    "Batch",
    "Batches",
    "FitOptions",
    "Fitted",
    "Footprint",
    "Network",
    "Shelf",
    "available_bytes",
    "fit",
    "plan_regions",
    "seeded",
    "too_large",
    "validation_split",
]
