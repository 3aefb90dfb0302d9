"""Listing each finding once: the best term takes its genes, and the others are asked again without them."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from scbinn._base.messages import ALPHA

from ._members import Members
from ._rotation import RotationTest
from ._standing import Judgement, Standing

_MIN_GENES = 2
_TESTED_AT_ONCE = 20


@dataclass(frozen=True)
class Shortlist:
    """The `findings` in order, as places among the terms.

    Attributes
    ----------
    owners
        By gene, the finding that took it, or -1.
    table
        By term: `score`, `null`, `pval`, `padj`, and the place of the finding that it is `explained_by`, or -1.
    """

    findings: list[int]
    owners: np.ndarray
    table: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Family:
    """Some terms' tests on one table of replicates. Without a residual there is no `test`."""

    members: Members
    standing: Standing
    test: RotationTest | None

    @classmethod
    def of(
        cls,
        contrasts: np.ndarray,
        modalities: np.ndarray,
        members: Members,
        n_rotations: int,
        rng: np.random.Generator,
        *,
        one_sided: bool = False,
    ) -> Self:
        """Test the first of (contrasts x genes)."""
        is_tested = members.sizes >= _MIN_GENES
        test = None
        if len(contrasts) > 1 and is_tested.any():
            test = RotationTest(contrasts, Members(members.signs[is_tested]), n_rotations, rng, one_sided=one_sided)
        return cls(members, Standing(contrasts, modalities, one_sided=one_sided), test)

    @property
    def pval(self) -> float:
        """That of there being any finding."""
        return float(self._pvals[1][self._judgement.stands_out].min(initial=1))

    def shortlist(self, factor: float, least: float, owners: np.ndarray | None = None) -> Shortlist:
        """List the findings, with adjusted p-values times a `factor`, and no less than the `least`.

        `owners` has the genes that other findings have taken.
        """
        pvals, adjusted = self._pvals
        adjusted = np.clip(factor * adjusted, least, 1)
        scores = self._judgement.scores.copy()
        padj = np.where(self._judgement.stands_out, adjusted, 1)
        owners = np.full(self.members.signs.shape[1], -1) if owners is None else owners.copy()
        candidates = np.flatnonzero(adjusted < ALPHA)
        findings = []
        while (winner := self._best_of(candidates, owners < 0, factor)) is not None:
            term, scores[term], own_pval = winner
            findings.append(term)
            padj[term] = max(adjusted[term], own_pval)
            genes = self.members.signs[[term]].indices
            owners[genes[owners[genes] < 0]] = term

        explained_by = np.full(len(padj), -1)
        for term in np.setdiff1d(np.flatnonzero(padj < ALPHA), findings):
            genes = self.members.signs[[term]].indices
            genes = genes[owners[genes] >= 0]
            explained_by[term] = np.bincount(owners[genes], self.standing.credits[genes] + 1e-30).argmax()
        columns = {"score": scores, "null": self.standing.null_scores(self.members), "pval": pvals, "padj": padj}
        return Shortlist(findings, owners, pd.DataFrame(columns | {"explained_by": explained_by}))

    def _best_of(self, terms: np.ndarray, is_free: np.ndarray, factor: float) -> tuple[int, float, float] | None:
        """Return the best-scoring term whose free genes stand out and move, with their score and adjusted p-value."""
        if not len(terms) or self.test is None:
            return None
        free = self.members.of(terms, is_free)
        scores, stands_out = self.standing.judge(free)
        best_first = np.argsort(-scores.round(9), kind="stable")
        best_first = best_first[stands_out[best_first]]
        for start in range(0, len(best_first), _TESTED_AT_ONCE):
            places = best_first[start : start + _TESTED_AT_ONCE]
            is_whole = free.sizes[places] == self.members.sizes[terms[places]]
            adjusted = np.zeros(len(places))
            if not is_whole[0]:
                adjusted = factor * self.test.adjusted_of(Members(free.signs[places])) * ~is_whole
            for place, pval in zip(places, adjusted, strict=True):
                if pval < ALPHA:
                    return int(terms[place]), float(scores[place]), float(pval)
        return None

    @cached_property
    def _judgement(self) -> Judgement:
        return self.standing.judge(self.members)

    @cached_property
    def _pvals(self) -> np.ndarray:
        """(2 x terms): each one's own, and that adjusted for all."""
        pvals = np.ones((2, len(self.members.sizes)))
        if self.test is not None:
            pvals[:, self.members.sizes >= _MIN_GENES] = self.test.pvals, self.test.adjusted
        return pvals
