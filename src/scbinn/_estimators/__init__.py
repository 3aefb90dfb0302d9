"""The model and the baselines, each put together from learners and wrappers, with `fit` and `predict`."""

from ._baselines import baselines_for
from ._binn import BINNEstimator
from ._estimator import Estimator
from ._held_out import held_out_in_words
from ._reading import (
    Encoders,
    asks_for_network,
    default_encoders,
    named_encoders,
    not_encoders,
    read_architecture,
    read_new_data,
    read_query_data,
    read_training_data,
    spelled_out,
)
