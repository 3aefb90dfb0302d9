"""What every task has to say. Outputs are (cases x outputs), and `rows` and `training` are masks over the cases."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from scbinn._anndata.labels import Label
from scbinn._base.class_priors import without_priors
from scbinn._data import Targets, TaskName

ClassWeight = Literal["auto", "balanced"] | Mapping[Label, float] | None


class OutputScale(NamedTuple):
    """Takes what a model computes into the labels' units, as `centre + spread * output + shift`.

    The `shift` is by class, and says how common each is.
    """

    centre: float = 0.0
    spread: float = 1.0
    shift: np.ndarray | float = 0.0

    def __call__(self, outputs: np.ndarray) -> np.ndarray:
        """Scale some outputs."""
        return outputs * self.spread + self.centre + self.shift


class Objective(ABC):
    """A loss that is a sum over the labelled cases of one set. `weights` has each case's part in it, and 0 outside."""

    labels: np.ndarray
    weights: np.ndarray

    @abstractmethod
    def loss(self, outputs: Tensor, cases: Tensor) -> Tensor:
        """Return some cases' part of the loss."""

    def losses(self, outputs: Tensor, cases: Tensor) -> Tensor:
        """Return the loss of each of several models, given (cases x models x outputs) of all cases with a weight."""
        return torch.vmap(self.loss, in_dims=(1, None))(outputs, cases)

    @abstractmethod
    def metric(self, outputs: np.ndarray, cases: np.ndarray) -> dict[str, float]:
        """Score the outputs of the labelled `cases` in a way that people can read."""

    def dispersion(self, loss: float, n_fitted: int) -> float:
        """Return the factor by which this loss exceeds a negative log likelihood, given its value at a fit."""
        return 1.0


@dataclass(frozen=True)
class Task(ABC):
    """What follows from the kind of label. As it stands here, it suits one number per case.

    Attributions contrast classes, so such a number has the classes "low" and "high".

    Attributes
    ----------
    metrics, losses
        What `score` returns, with the default first, and those of them that are better the lower they are.
    loss_name
        The objective, for the axis of a plot.
    """

    name: ClassVar[TaskName]
    metrics: ClassVar[list[str]]
    losses: ClassVar[list[str]] = []
    loss_name: ClassVar[str]

    labels_key: str
    classes: list[Label]

    # Training

    @abstractmethod
    def objective(
        self,
        targets: Targets,
        rows: np.ndarray,
        training: np.ndarray,
        class_weight: ClassWeight = None,
        logit_penalty: float = 0,
    ) -> Objective:
        """Return the loss on some `rows`. Whatever it has to learn of the labels, it learns from `training`."""

    @abstractmethod
    def describe(self, targets: Targets, noun: str) -> str:
        """Say what there is to learn."""

    def is_learnable(self, targets: Targets, rows: np.ndarray) -> bool:
        """Tell whether some cases' labels hold anything to learn."""
        return len(np.unique(targets.values[rows & targets.known])) > 1

    def case_weights(self, targets: Targets, training: np.ndarray, class_weight: ClassWeight) -> np.ndarray:
        """Weigh the labelled training cases as the user chose."""
        check_class_weight(class_weight)
        if isinstance(class_weight, Mapping) and class_weight:
            raise ValueError(f"class_weight names {next(iter(class_weight))!r}, which is not one of the classes: none.")
        return np.ones((training & targets.known).sum())

    def learned_prior(self, targets: Targets, training: np.ndarray, class_weight: ClassWeight) -> np.ndarray | None:
        """Return the classes' shares of the training weight, if a model is to follow how common they are."""
        return None

    def residuals(self, targets: Targets, rows: np.ndarray) -> np.ndarray:
        """Return (cases x outputs): how some cases' labels differ from what is expected without features, else 0."""
        labelled = rows & targets.known
        responses = self._responses(targets, labelled)
        residuals = np.zeros((len(rows), len(self.columns)))
        residuals[labelled] = responses - responses.mean(axis=0)
        return residuals

    def working_responses(
        self, targets: Targets, rows: np.ndarray, class_weight: ClassWeight
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the case weights and (cases x scores) responses of a least-squares problem like the task's own.

        It is the first step of Newton's method from a model without features, up to a factor. Other cases weigh 0.
        """
        weights = np.zeros(len(rows))
        weights[rows & targets.known] = self.case_weights(targets, rows, class_weight)
        return weights, self.residuals(targets, rows)

    @property
    def score_basis(self) -> np.ndarray:
        """(scores x outputs): what each of the least-squares problem's scores adds to the outputs."""
        return np.eye(len(self.columns))

    @property
    def effect_basis(self) -> dict[str, np.ndarray]:
        """The directions in which a covariate can move the outputs, by the name of what it then changes."""
        return {self.quantity: np.ones(1)}

    def initial_scale(self, targets: Targets, training: np.ndarray) -> OutputScale:
        """Return the scale on which the objective takes outputs."""
        return OutputScale()

    def final_scale(
        self,
        scale: OutputScale,
        targets: Targets,
        outputs: Callable[[], np.ndarray],
        n_features: int,
        *,
        is_calibrated: bool,
    ) -> OutputScale:
        """Adjust a trained network's scale. `outputs` computes those of the training cases, with NaN for the rest."""
        return scale

    # Splits

    def strata(self, targets: Targets, rows: np.ndarray) -> np.ndarray:
        """Put the labelled cases among `rows` into kinds that a split should balance, from 0. The others get -1."""
        labelled = rows & targets.known
        strata = np.full(len(rows), -1)
        strata[labelled] = np.unique(self._binned(targets.values[labelled]), return_inverse=True)[1]
        return strata

    def check_validation(self, targets: Targets, validation: np.ndarray) -> None:  # noqa: B027
        """Refuse validation cases on which the loss is undefined."""

    # Predictions

    @property
    def columns(self) -> list[Label]:
        """The names of the outputs."""
        return [self.labels_key]

    def link(self, outputs: np.ndarray) -> np.ndarray:
        """Turn outputs into predictions: the inverse of the link function."""
        return outputs

    def doubt(self, targets: Targets, training: np.ndarray, class_weight: ClassWeight, mean: np.ndarray) -> np.ndarray:
        """Return what takes the training cases' `mean` outputs to those of a case of which nothing is known."""
        return np.zeros_like(mean)

    def widened(self, outputs: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Allow for each case's uncertainty: the `variance` of its outputs, summed over them."""
        return outputs

    def score(
        self,
        targets: Targets,
        training: np.ndarray,
        cases: np.ndarray,
        predictions: np.ndarray,
        positive: int,
        names: Iterable[str] | None = None,
        priors: np.ndarray | None = None,
    ) -> dict[str, Any]:
        """Score the predictions for a list of labelled held-out `cases`. Of two classes, `positive` is scored.

        Returns the `metrics`, whether all predictions `collapsed` to one, and a `note` on why a score is NaN. Or only
        those of them that have some `names`. Scoring rules weigh all classes alike, so they judge probabilities
        without any `priors` that those were made under.
        """
        scores = self._scores(targets, training, cases, predictions, positive)
        if priors is not None:
            evened = self._scores(targets, training, cases, without_priors(predictions, priors), positive)
            scores |= {rule: evened[rule] for rule in ["log_loss", "brier"]}
        return {name: scores[name]() for name in names or [*self.metrics, "collapsed", "note"]}

    @abstractmethod
    def _scores(
        self, targets: Targets, training: np.ndarray, cases: np.ndarray, predictions: np.ndarray, positive: int
    ) -> dict[str, Callable[[], Any]]:
        """Return a function for each thing that `score` can compute."""

    # Attributions

    @property
    def quantity(self) -> str:
        """What `explained` is."""
        return self.labels_key

    @property
    def contrast_classes(self) -> list[Label]:
        """The classes that an attribution can explain."""
        return ["low", "high"]

    @property
    def control(self) -> int | None:
        """The place among them of the one that others are compared with, if there is one."""
        return 0

    @property
    def default_target(self) -> int | None:
        """The place of the one to explain, unless the user has to choose."""
        return int(self.control == 0) if len(self.contrast_classes) == 2 else None

    def class_name(self, code: int) -> str:
        """Name one of the `contrast_classes`, so that it makes sense alone in a title."""
        return f"{self.contrast_classes[code]} {self.columns[0]}"

    def explained(self, outputs: Tensor, target: int, scale: OutputScale) -> Tensor:
        """Return the number per case whose change an attribution shares out. It rises towards the `target`."""
        direction = 1 if target else -1
        return outputs[:, 0] * scale.spread * direction

    def trend(self, targets: Targets) -> np.ndarray | None:
        """Return a number by case that rises towards the last class, in SDs or steps. `None` if they have no order."""
        residuals = self.residuals(targets, targets.known)[:, 0]
        return residuals / residuals[targets.known].std()

    def labelled_classes(self, targets: Targets, scale: OutputScale) -> np.ndarray | None:
        """Return each case's place in `contrast_classes` by its label, or NaN. `None` if labels cannot tell."""
        return binarize(targets.values, scale.centre)

    def predicted_classes(self, outputs: np.ndarray, scale: OutputScale) -> np.ndarray:
        """Return each case's place in `contrast_classes` by its output, or NaN."""
        return binarize(outputs[:, 0], scale.centre)

    def _responses(self, targets: Targets, labelled: np.ndarray) -> np.ndarray:
        return targets.values[labelled, None]

    def _binned(self, values: np.ndarray) -> np.ndarray:
        return values


def binarize(values: np.ndarray, threshold: float) -> np.ndarray:
    """Turn values into 0 up to a threshold, and 1 above it. NaN stays."""
    return np.where(np.isnan(values), np.nan, values > threshold)


def is_constant(predictions: np.ndarray) -> bool:
    """Tell whether several cases all got the same prediction."""
    return len(predictions) > 1 and not np.ptp(predictions)


def check_class_weight(class_weight: object) -> None:
    """Refuse what is no way to weigh classes."""
    if class_weight is not None and class_weight not in ("auto", "balanced") and not isinstance(class_weight, Mapping):
        raise ValueError(f"class_weight={class_weight!r} must be 'auto', 'balanced', None, or a weight by class.")
