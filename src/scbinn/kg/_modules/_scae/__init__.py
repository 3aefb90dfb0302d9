"""The relational self-compressing autoencoder. Arrays and tensors only."""

from ._fit import Fitted, Runtime, fit
from ._inputs import Inputs
