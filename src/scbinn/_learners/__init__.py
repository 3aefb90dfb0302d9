"""Ridge, the elastic net, trees and the network. Each takes a `Problem`, and none knows of another."""

from ._confounders import ConfounderRegression
from ._elastic_net import fit_elastic_net
from ._held_out_loss import Evidence, HeldOutLoss
from ._matrix import Matrix
from ._network import FitOptions, Trained, Trainer, feature_gains, held_out_share
from ._objectives import optimum
from ._problem import Fitted, Problem, draw_splits
from ._ridge import LeastSquares, Ridge
from ._selection import select_features
from ._trees import fit_trees
