"""Train, predict and explain."""

from ._attribute import attribute
from ._predict import predict
from ._train import train

__all__ = ["attribute", "predict", "train"]
