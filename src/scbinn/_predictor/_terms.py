"""What any learner has learned, in a form that wrappers can scale and add up."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np


class Coefficients(NamedTuple):
    """(columns x variants x outputs) of `weights` and (variants x outputs) of `bias`, as in `LinearPath`.

    Any columns after the features are its `arrangement`.
    """

    weights: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True)
class Terms:
    """Outputs are `intercepts + linear terms + nonlinear_weight * nonlinear`.

    Attributes
    ----------
    linear
        By the branch that they read.
    nonlinear
        A network, or trees.
    """

    linear: Mapping[str, Coefficients] = field(default_factory=dict)
    intercepts: np.ndarray = field(default_factory=lambda: np.zeros(()))
    nonlinear: Any = None
    nonlinear_weight: float = 1.0

    @classmethod
    def sum(cls, parts: Sequence[Self], weights: np.ndarray) -> Self:
        """Add up. The parts that have a nonlinear term must have the same one."""
        linear: dict[str, Coefficients] = {}
        intercepts = np.zeros(())
        nonlinear = None
        nonlinear_weight = 0.0
        for part, weight in zip(parts, weights, strict=True):
            for name, (slopes, bias) in part.linear.items():
                earlier_slopes, earlier_bias = linear.get(name, (0, 0))
                linear[name] = Coefficients(earlier_slopes + weight * slopes, earlier_bias + weight * bias)
            intercepts = intercepts + weight * part.intercepts
            if part.nonlinear is not None:
                nonlinear = part.nonlinear
                nonlinear_weight += weight * part.nonlinear_weight
        return cls(linear, intercepts, nonlinear, nonlinear_weight)

    def mapped(self, matrix: np.ndarray) -> Self:
        """Multiply the linear terms by a matrix of (old outputs x new outputs), and drop all else."""
        return type(self)({name: Coefficients(w @ matrix, bias @ matrix) for name, (w, bias) in self.linear.items()})

    def plus(self, intercepts: np.ndarray) -> Self:
        """Add a constant to each output."""
        return replace(self, intercepts=self.intercepts + intercepts)
