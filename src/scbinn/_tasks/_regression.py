from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from torch import Tensor

from scbinn._data import Targets

from ._task import ClassWeight, Objective, OutputScale, Task, is_constant

_MAX_STRATA = 4
_CASES_PER_STRATUM = 10
_MIN_CORRELATION = 0.25
_MAX_STRETCH = 2


class SquaredError(Objective):
    """The squared error on standardised values."""

    def __init__(self, targets: Targets, rows: np.ndarray, scale: OutputScale) -> None:
        self.weights = (rows & targets.known).astype(float)
        self.labels = np.where(self.weights, (targets.values - scale.centre) / scale.spread, 0)

    def loss(self, outputs: Tensor, cases: Tensor) -> Tensor:
        places = cases.cpu().numpy()
        errors = outputs[:, 0] - outputs.new_tensor(self.labels[places])
        return errors.square() @ outputs.new_tensor(self.weights[places])

    def dispersion(self, loss: float, n_fitted: int) -> float:
        return float(2 * loss / max(self.weights.sum() - n_fitted, 1))

    def metric(self, outputs: np.ndarray, cases: np.ndarray) -> dict[str, float]:
        return {"r2": _r2(self.labels[cases], outputs[:, 0])}


class Regression(Task):
    """One value per case. Its classes lie on either side of the training mean."""

    name = "regression"
    metrics: ClassVar = ["r2", "mae"]
    losses: ClassVar = ["mae"]
    loss_name = "Squared error / variance"

    def objective(
        self,
        targets: Targets,
        rows: np.ndarray,
        training: np.ndarray,
        class_weight: ClassWeight = None,
        logit_penalty: float = 0,
    ) -> Objective:
        return SquaredError(targets, rows, self.initial_scale(targets, training))

    def describe(self, targets: Targets, noun: str) -> str:
        values = targets.values[targets.known]
        return f"Regression on {len(values):,} values from {values.min():.4g} to {values.max():.4g}."

    def initial_scale(self, targets: Targets, training: np.ndarray) -> OutputScale:
        if targets.scale is not None:
            return OutputScale(*targets.scale)
        values = targets.values[training]
        return OutputScale(float(np.nanmean(values)), float(np.nanstd(values)) or 1.0)

    def final_scale(
        self,
        scale: OutputScale,
        targets: Targets,
        outputs: Callable[[], np.ndarray],
        n_features: int,
        *,
        is_calibrated: bool,
    ) -> OutputScale:
        """Stretch predictions that dropout has pulled towards the mean, as far as the training fit can be trusted."""
        if is_calibrated:
            return scale
        predicted = outputs()[:, 0] - scale.centre
        known = targets.known & ~np.isnan(predicted)
        predicted = predicted[known]
        observed = targets.values[known] - scale.centre
        if predicted @ observed <= _MIN_CORRELATION * np.linalg.norm(predicted) * np.linalg.norm(observed):
            return scale
        slope = (predicted @ observed) / (predicted @ predicted)
        trust = len(observed) / (len(observed) + n_features)
        return OutputScale(scale.centre, scale.spread * np.clip(slope, 1, _MAX_STRETCH) ** trust)

    def _scores(
        self, targets: Targets, training: np.ndarray, cases: np.ndarray, predictions: np.ndarray, positive: int
    ) -> dict[str, Callable[[], Any]]:
        truth = targets.values[cases]
        return {
            "r2": lambda: _r2(truth, predictions[:, 0]),
            "mae": lambda: np.abs(truth - predictions[:, 0]).mean(),
            "collapsed": lambda: is_constant(predictions),
            "note": lambda: "" if np.ptp(truth) else "The held-out values are all the same.",
        }

    def _binned(self, values: np.ndarray) -> np.ndarray:
        if not len(values):
            return values
        n_bins = int(np.clip(len(values) // _CASES_PER_STRATUM, 1, _MAX_STRATA))
        return np.digitize(values, np.quantile(values, np.arange(1, n_bins) / n_bins), right=True)


def _r2(truth: np.ndarray, predicted: np.ndarray) -> float:
    """Return the coefficient of determination, `1 - sum((y - prediction)²) / sum((y - mean(y))²)`."""
    if not np.ptp(truth):
        return np.nan
    return float(1 - np.sum((truth - predicted) ** 2) / np.sum((truth - truth.mean()) ** 2))
