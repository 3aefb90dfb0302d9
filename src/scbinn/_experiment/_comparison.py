"""What is asked of the samples."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from ._design import Design
from ._linear_model import LinearModel

OTHER_CLASSES = "the other classes"


class Words(NamedTuple):
    """What is compared with what: where a positive effect is higher, than where, and the whole as a phrase."""

    target: str
    reference: str
    comparison: str


@dataclass(frozen=True, eq=False)
class Comparison:
    """A question to some `samples`, whose `design` this is.

    Attributes
    ----------
    tests, effects
        (contrasts x first coefficients). Mostly they are the same one. For a term that is tested as a whole, the tests
        compare its settings with their mean, and the effects with the first.
    is_slope
        Whether it is about a number, and so is answered within groups if that varies in most.
    settings
        What the effects are at, if there are several.
    """

    samples: np.ndarray
    design: Design
    tests: np.ndarray
    effects: np.ndarray
    words: Words
    is_slope: bool = False
    settings: tuple[str, ...] = ("",)

    @property
    def is_whole(self) -> bool:
        """Whether several columns are tested at once."""
        return len(self.tests) > 1

    def among(self, kept: np.ndarray) -> Self:
        """Keep those of its samples that are marked."""
        return replace(self, samples=self.samples[kept], design=self.design.among(kept))

    def models(self, contrasts: np.ndarray, sizes: np.ndarray | None = None) -> dict[int, LinearModel]:
        """Return, by place, a model for each of some contrasts that these samples can show."""
        sizes = np.ones(len(self.samples)) if sizes is None else sizes
        models = [LinearModel.of(self.design, contrast, sizes, is_slope=self.is_slope) for contrast in contrasts]
        return {place: model for place, model in enumerate(models) if model is not None}
