"""How the genes change in some linear models, with all replicates or without one."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from scbinn._experiment import LinearModel

from ._members import Members
from ._standing import Standing

_MIN_KEPT = 0.5  # of a term's change, without any one replicate


@dataclass(frozen=True, eq=False)
class Changes:
    """(samples x genes) of `values`, in one model or, for a term that is tested as a whole, in several.

    Attributes
    ----------
    signs
        With several models, the direction of each gene's largest effect.
    one_sided
        Whether only a rise counts.
    """

    models: list[LinearModel]
    values: np.ndarray
    modalities: np.ndarray
    signs: np.ndarray | None = None
    one_sided: bool = False

    def on_one_scale(self) -> Self:
        """Give the modalities, whose units differ, the same typical variance."""
        sizes = np.linalg.norm(self.models[0].contrasts(self.values), axis=0)
        typical = {each: np.median(sizes[self.modalities == each]) + 1e-30 for each in np.unique(self.modalities)}
        return replace(self, values=self.values / np.vectorize(typical.get)(self.modalities))

    def without(self, replicate: int) -> Self | None:
        """Leave a replicate out, if the others still allow a test."""
        models = [model.without(replicate) for model in self.models]
        tested = [model for model in models if model is not None and model.degrees_of_freedom]
        return replace(self, models=tested) if len(tested) == len(models) else None

    @property
    def pooled(self) -> Self | None:
        """The same with each model's error from all samples, if that differs."""
        if not any(model.pooled for model in self.models):
            return None
        return replace(self, models=[model.pooled or model for model in self.models])

    @property
    def replicates(self) -> np.ndarray:
        """Those that have a part in any model."""
        return np.unique(np.concatenate([model.replicates for model in self.models]))

    @cached_property
    def tables(self) -> list[np.ndarray]:
        """Each model's (contrasts x genes)."""
        return [model.contrasts(self.values) for model in self.models]

    @cached_property
    def standing(self) -> Standing:
        """The genes' order. Several effects count by their root mean square."""
        contrasts = self.tables[0]
        if self.signs is not None:
            sizes = np.sqrt(np.mean([table[0] ** 2 for table in self.tables], axis=0))
            contrasts = np.vstack([self.signs * sizes, *(table[1:] for table in self.tables)])
        return Standing(contrasts, self.modalities, one_sided=self.one_sided)

    def hinges_on(self, members: Members) -> np.ndarray:
        """Return for each term the replicate without which most of its genes' change is gone, or -1."""
        sums = members.unsigned @ self._agreements
        kept = sums[:, 1:] / np.maximum(sums[:, :1], 1e-300)
        return np.where((kept.min(axis=1) < _MIN_KEPT) & (members.sizes > 0), self.replicates[kept.argmin(axis=1)], -1)

    @cached_property
    def _agreements(self) -> np.ndarray:
        """(genes x 1 + replicates): each effect times itself, and times itself without each replicate."""
        replicates = self.replicates
        products = np.zeros((1 + len(replicates), self.values.shape[1]))
        for model, table in zip(self.models, self.tables, strict=True):
            effects = np.tile(table[0], (len(products), 1))
            effects[1 + replicates.searchsorted(model.replicates)] = model.left_out(self.values)
            products += effects * table[0]
        return (products * self.standing.credits / np.maximum(products[0], 1e-300)).T
