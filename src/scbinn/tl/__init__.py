"""Train, predict, evaluate and explain."""

from scbinn._evaluation import CrossValidation

from ._attribute import attribute
from ._cross_validate import cross_validate
from ._homophily import homophily
from ._predict import predict
from ._rank_pathways import rank_pathways
from ._train import train
from ._tune import tune

__all__ = ["CrossValidation", "attribute", "cross_validate", "homophily", "predict", "rank_pathways", "train", "tune"]
