from collections.abc import Mapping
from typing import Any

from anndata import AnnData

from scbinn._encoder import Encoder
from scbinn.model import BINN


def train(data: AnnData, encoders: Encoder | Mapping[str, Encoder] | None = None, **train_args: Any) -> BINN:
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
