from typing import Any

from scbinn._data import Data
from scbinn.model import BINN
from scbinn.model._branches import Encoders


def train(data: Data, encoders: Encoders = None, **train_args: Any) -> BINN:
    """Build a model and train it.

    Parameters
    ----------
    data, encoders
        As in `model.BINN`.
    train_args
        As in `model.BINN.train`.
    """
    model = BINN(data, encoders)
    model.train(**train_args)
    return model
