"""The data as arrays, read once and knowing no model, with its preprocessing and its splits."""

from ._alignment import BatchShifts
from ._confounders import Confounders, read_confounders
from ._covariates import CovariateTerm, categories_of, encode_terms, fit_terms
from ._coverage import Coverage, Scope, joined
from ._dataset import Dataset
from ._depth import depth_sensitivity
from ._design import ConfounderDesign, Projection
from ._factors import FactorModel
from ._features import Features, all_features, feature_places, feature_table, wired_features
from ._folds import assign_folds, count_units, split_off
from ._knn import N_COMPONENTS, KnnRecipe, read_recipe
from ._low_rank import LowRank, group_sums, one_hot
from ._matrix import ChunkedMatrix, take_rows
from ._partition import partition_graph
from ._preprocessor import Preprocessor
from ._reading import read_dataset
from ._scaler import MAX_Z, Normalize, Scaler, damped_sd
from ._setup import Setup
from ._splits import Splits, View
from ._stats import MatrixStats, ValueProfile
from ._targets import Targets, TaskName, check_learnable, read_known_labels, read_query_targets, read_targets
from ._tissue import BLOCKS, MIN_TESTED, SECTIONS, in_tissue, with_replicates
from ._zscores import SparseZScores, ZScores
