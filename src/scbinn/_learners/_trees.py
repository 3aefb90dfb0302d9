"""scikit-learn's gradient-boosted trees: on classes, and else on the task's residuals."""

from typing import Any

import numpy as np
from sklearn.ensemble import GradientBoostingClassifier, GradientBoostingRegressor

from scbinn._predictor import Terms

from ._problem import Fitted, Problem

_SETTINGS = {"n_estimators": 200, "learning_rate": 0.05, "max_features": "sqrt"}
_UNSEEN_CLASS = -50.0


class Trees:
    """A fitted booster, as a function from a table to its rows' outputs."""

    def __init__(self, booster: Any, n_classes: int) -> None:
        self._booster = booster
        self._n_classes = n_classes
        self.n_leaves = sum(tree.get_n_leaves() for tree in booster.estimators_.ravel())

    def __call__(self, table: np.ndarray) -> np.ndarray:
        """Return (rows x outputs)."""
        if not self._n_classes:
            return self._booster.predict(table)[:, None]
        logits = np.full((len(table), self._n_classes), _UNSEEN_CLASS)
        logits[:, self._booster.classes_] = np.log(self._booster.predict_proba(table).clip(min=np.exp(_UNSEEN_CLASS)))
        return logits


def fit_trees(table: np.ndarray, problem: Problem) -> Fitted:
    """Learn from a table with a row for each training case."""
    splits = problem.splits
    by_fit = [_grow(table[rows[splits.training]], problem, rows) for rows in splits.fits]
    outputs = np.stack([trees(table) for trees in by_fit])
    row_of = splits.training.cumsum() - 1
    return Fitted(Terms(nonlinear=by_fit[-1]), [outputs[view.fits, row_of[view.cases]] for view in splits.views])


def _grow(table: np.ndarray, problem: Problem, training: np.ndarray) -> Trees:
    task = problem.task
    targets = problem.dataset.targets
    labelled = training & targets.known
    x = table[labelled[training]]
    if task.classes:
        codes = targets.values[labelled].astype(int)
        weights = task.case_weights(targets, training, problem.class_weight)
        offsets = problem.offsets(training)
        if offsets is not None:
            # Trees take no offsets. So weighted, the classes are alike in all that is known (Li and Li 2019).
            propensities = task.link(offsets[labelled])
            weights = weights / (propensities[np.arange(len(codes)), codes] * (1 / propensities).sum(axis=1))
        booster = GradientBoostingClassifier(**_SETTINGS, random_state=problem.seed).fit(x, codes, weights)
    else:
        residuals = task.residuals(targets, labelled) / task.initial_scale(targets, training).spread
        if problem.regression is not None:
            residuals = problem.regression.knowing(training).projection.residuals(residuals)
        booster = GradientBoostingRegressor(**_SETTINGS, random_state=problem.seed).fit(x, residuals[labelled, 0])
    return Trees(booster, len(task.classes))
