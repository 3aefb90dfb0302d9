"""Splits, batches and the training loop. Arrays and tensors only."""

from ._batch import Batch
from ._fit import Fitted, fit
from ._loop import FitOptions
from ._network import Network
from ._seed import seeded
from ._split import validation_split

__all__ = ["Batch", "FitOptions", "Fitted", "Network", "fit", "seeded", "validation_split"]
