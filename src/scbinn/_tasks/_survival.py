from collections.abc import Callable
from functools import cache, partial
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from scbinn._anndata.labels import Label
from scbinn._base.hazards import calibration_slope, martingale_residuals
from scbinn._base.messages import Refusal
from scbinn._data import Targets

from ._cox import RiskSets, concordance
from ._task import ClassWeight, Objective, OutputScale, Task, binarize, is_constant


class PartialLikelihood(Objective):
    """Cox's loss per event. A batch is ranked among all cases of the set, the others at the risk that they last had."""

    def __init__(self, targets: Targets, rows: np.ndarray) -> None:
        members = rows & targets.known
        self.times = _times(targets)
        self.labels = targets.values
        event_rate = self.labels[members].mean() if members.any() else 0.0
        self.weights = members * event_rate
        self.members = torch.from_numpy(np.flatnonzero(members))
        self.risk_sets = RiskSets(self.times[members], self.labels[members])
        self.latest_risks = torch.zeros(len(members), dtype=torch.float64)

    def loss(self, outputs: Tensor, cases: Tensor) -> Tensor:
        risks = self.latest_risks.index_put((cases.cpu(),), outputs[:, 0].cpu().double())
        self.latest_risks = risks.detach()
        whole_loss = self.risk_sets.loss(risks[self.members])
        # The gradient is that of the whole loss, and the value these cases' share of it.
        share_of_others = 1 - self.weights[cases.cpu().numpy()].sum() / self.weights.sum()
        return (whole_loss - share_of_others * whole_loss.detach()).to(outputs)

    def losses(self, outputs: Tensor, cases: Tensor) -> Tensor:
        return self.risk_sets.loss(outputs[:, :, 0]).to(outputs)

    def metric(self, outputs: np.ndarray, cases: np.ndarray) -> dict[str, float]:
        return {"c_index": concordance(self.times[cases], self.labels[cases], outputs[:, 0])}


class Survival(Task):
    """A risk: the log hazard relative to the average training case. Its classes lie on either side of zero."""

    name = "survival"
    metrics: ClassVar = ["c_index", "calibration_slope"]
    loss_name = "Negative log partial likelihood per event"

    def objective(
        self,
        targets: Targets,
        rows: np.ndarray,
        training: np.ndarray,
        class_weight: ClassWeight = None,
        logit_penalty: float = 0,
    ) -> Objective:
        return PartialLikelihood(targets, rows)

    def describe(self, targets: Targets, noun: str) -> str:
        return f"Survival: {np.nansum(targets.values):,.0f} events among {targets.known.sum():,} {noun}."

    def is_learnable(self, targets: Targets, rows: np.ndarray) -> bool:
        return bool(targets.values[rows & targets.known].any())

    def working_responses(
        self, targets: Targets, rows: np.ndarray, class_weight: ClassWeight
    ) -> tuple[np.ndarray, np.ndarray]:
        """Weigh each case by its expected number of events, as in the Poisson form of Cox's model."""
        residuals = self.residuals(targets, rows)
        expected = np.where(rows & targets.known, targets.values - residuals[:, 0], 0).round(12)
        return expected, np.divide(
            residuals, expected[:, None], out=np.zeros_like(residuals), where=expected[:, None] > 0
        )

    def final_scale(
        self,
        scale: OutputScale,
        targets: Targets,
        outputs: Callable[[], np.ndarray],
        n_features: int,
        *,
        is_calibrated: bool,
    ) -> OutputScale:
        """Put the average training case at zero, as the partial likelihood leaves the level open."""
        return OutputScale(scale.centre - np.nanmean(outputs()[:, 0]), scale.spread)

    def check_validation(self, targets: Targets, validation: np.ndarray) -> None:
        if not self.is_learnable(targets, validation) or targets.known[validation].sum() < 2:
            raise Refusal(
                "The cases that can be held out have no events to rank. Pass validation_size=0 to train on all."
            )

    @property
    def columns(self) -> list[Label]:
        return ["risk"]

    def _scores(
        self, targets: Targets, training: np.ndarray, cases: np.ndarray, predictions: np.ndarray, positive: int
    ) -> dict[str, Callable[[], Any]]:
        arguments = _times(targets)[cases], targets.values[cases], predictions[:, 0]
        c_index = cache(lambda: concordance(*arguments))
        slope = cache(lambda: calibration_slope(*arguments))

        def note() -> str:
            if np.isnan(c_index()):
                return "No event precedes another case's time."
            if np.isnan(slope()):
                return "The risks have no finite slope: they are all the same, or put every event first or last."
            return ""

        collapsed = partial(is_constant, predictions)
        return {"c_index": c_index, "calibration_slope": slope, "collapsed": collapsed, "note": note}

    @property
    def quantity(self) -> str:
        return "log hazard"

    def labelled_classes(self, targets: Targets, scale: OutputScale) -> None:
        """Censored times cannot be split into high and low."""

    def predicted_classes(self, outputs: np.ndarray, scale: OutputScale) -> np.ndarray:
        return binarize(outputs[:, 0], 0)

    def _responses(self, targets: Targets, labelled: np.ndarray) -> np.ndarray:
        return martingale_residuals(_times(targets)[labelled], targets.values[labelled])[:, None]


def _times(targets: Targets) -> np.ndarray:
    assert targets.times is not None
    return targets.times
