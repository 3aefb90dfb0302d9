"""Scoring one model's out-of-fold predictions all together, and group by group."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from scbinn._base.class_priors import priors_of
from scbinn._data import Targets
from scbinn._tasks import make_task

from ._metrics import PROPORTIONS
from ._paired import jackknife_error

_MAX_BLOCKS = 40
_MAX_ROWS = 10_000  # A repeat's other rows would barely change its jackknife.


class Pooled:
    """One model's rows of `CrossValidation.predictions`. Each repeat is scored by itself, and those are averaged."""

    def __init__(self, predictions: pd.DataFrame, params: Mapping[str, Any]) -> None:
        classes = params["classes"]
        self._task = make_task(params["task"], params["labels_key"], classes)
        self._positive = 1 if params["target"] is None else classes.index(params["target"])
        self._predicted = predictions[[f"p({label})" for label in classes] or ["prediction"]].to_numpy(float)
        self._priors = priors_of(predictions, classes)
        self._repeats = predictions["repeat"].to_numpy()
        labels = pd.Index(classes).get_indexer(predictions["label"]) if classes else predictions["label"]
        times = predictions["time"].to_numpy(float) if "time" in predictions else None
        self.groups, self.group_names = pd.factorize(predictions["group"], sort=True)
        self._targets = Targets(params["task"], classes, np.asarray(labels, dtype=float), times, self.groups)
        self._everything = np.ones(len(predictions), dtype=bool)

    def score(self, metrics: Iterable[str], rows: np.ndarray | None = None) -> dict[str, float]:
        """Score a list of rows, by default all."""
        rows = np.arange(len(self._repeats)) if rows is None else rows
        by_repeat = []
        for repeat in np.unique(self._repeats[rows]):
            cases = rows[self._repeats[rows] == repeat]
            arguments = self._targets, self._everything, cases, self._predicted[cases], self._positive
            by_repeat.append(
                self._task.score(*arguments, metrics, None if self._priors is None else self._priors[cases])
            )
        return {metric: float(np.mean([scores[metric] for scores in by_repeat])) for metric in metrics}

    def leaving_one_out(self, metric: str) -> np.ndarray:
        """Score without each group in turn or, if they are many, without each of some blocks of them."""
        n_groups = len(self.group_names)
        if n_groups < 2:
            return np.empty(0)
        rng = np.random.default_rng(0)
        block_of = (rng.permutation(n_groups) % _MAX_BLOCKS)[self.groups]
        rows = np.sort(rng.permutation(len(block_of))[: _MAX_ROWS * len(np.unique(self._repeats))])
        return np.array([self.score([metric], rows[block_of[rows] != block])[metric] for block in np.unique(block_of)])

    def interval(self, metric: str) -> dict[str, float]:
        """Return the `score`, and its 95% interval over the groups from `ci_low` to `ci_high`."""
        score = self.score([metric])[metric]
        leaving_one_out = self.leaving_one_out(metric)
        error = jackknife_error(leaving_one_out) * stats.t.ppf(0.975, len(leaving_one_out) - 1)
        low = score - error
        high = score + error
        if metric in PROPORTIONS and np.isfinite(error):
            low, high = self._proportion_interval(score, error / stats.norm.ppf(0.975), self._counted(metric))
        return {"score": score, "ci_low": low, "ci_high": high}

    def _counted(self, metric: str) -> np.ndarray:
        """Mark the first repeat's rows that a metric rests on."""
        rows = self._repeats == self._repeats.min()
        is_positive = self._targets.values == self._positive
        if len(self._task.classes) != 2:
            return rows
        return rows & {"sensitivity": is_positive, "recall": is_positive, "specificity": ~is_positive}.get(metric, True)

    def _proportion_interval(self, share: float, error: float, rows: np.ndarray) -> tuple[float, float]:
        """Return Clopper and Pearson's interval for as many trials as give this error (Korn and Graubard 1998).

        A perfect score has no error. Each group then counts as one trial.
        """
        n_trials: float = len(np.unique(self.groups[rows]))
        if error > 1e-12:
            n_trials = min(share * (1 - share) / error**2, self._targets.n_independent(rows))
        hits = share * n_trials
        misses = n_trials - hits
        low = stats.beta.ppf(0.025, hits, misses + 1) if hits > 1e-9 else 0.0
        high = stats.beta.ppf(0.975, hits + 1, misses) if misses > 1e-9 else 1.0
        return float(low), float(high)
