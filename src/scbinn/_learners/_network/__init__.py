"""Training a pathway-masked network by gradient descent."""

from ._importance import feature_gains
from ._options import FitOptions, held_out_share
from ._training import Trained, Trainer
