"""The data as arrays, read once and knowing no model, with its preprocessing, splits and leak checks."""

from ._alignment import BatchShifts
from ._confounders import check_labels_share_batches
from ._covariates import CovariateTerm, check_covariate_scale, encode_terms, fit_terms, report_unknown_values
from ._dataset import Dataset
from ._depth import depth_sensitivity
from ._design import ConfounderDesign, Projection
from ._factors import FactorModel
from ._features import Features, wired_features
from ._knn import N_COMPONENTS, KnnRecipe, read_recipe
from ._leaks import replicate_unit
from ._low_rank import LowRank, group_sums, one_hot
from ._matrix import ChunkedMatrix, take_rows
from ._preprocessor import Preprocessor
from ._reading import read_dataset
from ._scaler import Normalize, Scaler, damped_sd
from ._setup import Setup
from ._splits import assign_folds, count_units, split_off
from ._stats import MatrixStats, ValueProfile
from ._targets import Targets, TaskName, read_known_labels, read_query_targets
from ._zeros import check_joins
from ._zscores import ZScores

__all__ = [
    "N_COMPONENTS",
    "BatchShifts",
    "ChunkedMatrix",
    "ConfounderDesign",
    "CovariateTerm",
    "Dataset",
    "FactorModel",
    "Features",
    "KnnRecipe",
    "LowRank",
    "MatrixStats",
    "Normalize",
    "Preprocessor",
    "Projection",
    "Scaler",
    "Setup",
    "Targets",
    "TaskName",
    "ValueProfile",
    "ZScores",
    "assign_folds",
    "check_covariate_scale",
    "check_joins",
    "check_labels_share_batches",
    "count_units",
    "damped_sd",
    "depth_sensitivity",
    "encode_terms",
    "fit_terms",
    "group_sums",
    "one_hot",
    "read_dataset",
    "read_known_labels",
    "read_query_targets",
    "read_recipe",
    "replicate_unit",
    "report_unknown_values",
    "split_off",
    "take_rows",
    "wired_features",
]
