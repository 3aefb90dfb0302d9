"""Wrappers around any learner. Each fits its own numbers in every view of the splits, and so is cross-fitted."""

from ._adjusted import offsets_for, with_covariates
from ._bagging import Bagging
from ._calibrated import calibrated
from ._levels import BatchLevels
from ._offsets import Offsets
from ._shares import class_shares
from ._stacked import ByLikelihood, stacked
