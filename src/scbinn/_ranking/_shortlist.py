"""Listing each finding once: the best term takes its genes, and the others are asked again without them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from scbinn._base.messages import ALPHA

from ._changes import Changes
from ._members import Members
from ._rotation import RotationTest
from ._standing import Judgement

_MAX_LEFT_OUT = 12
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
        By term: `score`, `null`, `pval`, `padj`, `stands_out` and `survives`, and the places of the finding that it is
        `explained_by` and of the replicate that it `hinges_on`, or -1.
    """

    findings: list[int]
    owners: np.ndarray
    table: pd.DataFrame


@dataclass(frozen=True, eq=False)
class Family:
    """Some terms' tests on one table of samples."""

    changes: Changes
    members: Members
    n_rotations: int
    seed: int

    @property
    def is_tested(self) -> bool:
        """Whether there are residuals, and terms."""
        return all(len(table) > 1 for table in self.changes.tables) and bool(self._is_large.any())

    @property
    def pval(self) -> float:
        """That of there being any finding."""
        return float(self._pvals[1][self._judgement.stands_out & (self._hinges < 0)].min(initial=1))

    def refined(self) -> Self:
        """Draw more rotations."""
        return replace(self, n_rotations=4 * self.n_rotations + 3, seed=self.seed + 1)

    def shortlist(self, factor: float, least: float, owners: np.ndarray | None = None) -> Shortlist:
        """List the findings, with adjusted p-values times a `factor`, and no less than the `least`.

        `owners` has the genes that other findings have taken.
        """
        pvals, adjusted = self._pvals
        adjusted = np.clip(factor * adjusted, least, 1)
        scores = self._judgement.scores.copy()
        padj = np.where(self._judgement.stands_out & (self._hinges < 0), adjusted, 1)
        stands_out = self._judgement.stands_out.copy()
        hinges = self._hinges.copy()
        owners = np.full(self.members.signs.shape[1], -1) if owners is None else owners.copy()
        candidates = np.flatnonzero(adjusted < ALPHA)
        findings = []
        while (winner := self._best_of(candidates, owners < 0, factor)) is not None:
            term, scores[term], own_pval = winner
            findings.append(term)
            stands_out[term], hinges[term] = True, -1
            padj[term] = max(adjusted[term], own_pval)
            genes = self.members.signs[[term]].indices
            owners[genes[owners[genes] < 0]] = term

        explained_by = np.full(len(padj), -1)
        for term in np.setdiff1d(np.flatnonzero(padj < ALPHA), findings):
            genes = self.members.signs[[term]].indices
            genes = genes[owners[genes] >= 0]
            explained_by[term] = np.bincount(owners[genes], self.changes.standing.credits[genes] + 1e-30).argmax()
        table = pd.DataFrame({"score": scores, "pval": pvals, "padj": padj, "explained_by": explained_by})
        table["null"] = self.changes.standing.null_scores(self.members)
        table["stands_out"] = stands_out
        table["hinges_on"] = np.where(pvals < ALPHA, hinges, -1)
        table["survives"] = pd.Series(self._survival(findings, owners, factor), findings, dtype=float)
        return Shortlist(findings, owners, table)

    def _survival(self, findings: list[int], owners: np.ndarray, factor: float) -> np.ndarray:
        """Return how often each finding's own genes still move and stand out, as replicates are left out in turn."""
        if not findings:
            return np.zeros(0)
        own = Members(self.members.signs[findings].multiply(owners == np.c_[findings]).tocsr())
        own.signs.eliminate_zeros()
        replicates = self.changes.replicates
        places = np.linspace(0, len(replicates) - 1, min(len(replicates), _MAX_LEFT_OUT)).round().astype(int)
        rests = [rest for rest in map(self.changes.without, replicates[places]) if rest is not None]
        if not rests:
            return np.zeros(len(findings))
        # The rotations of one set the bar for all, as they differ little.
        test = replace(self, changes=rests[0])._test
        moves = np.array([factor * test.adjusted_of(rest.tables, own) < ALPHA for rest in rests])
        stands_out = [rest.standing.judge(own).stands_out for rest in rests]
        return (moves & stands_out).sum(axis=0) / len(places)

    def _best_of(self, terms: np.ndarray, is_free: np.ndarray, factor: float) -> tuple[int, float, float] | None:
        """Return the best-scoring term whose free genes stand out and move, with their score and adjusted p-value."""
        if not len(terms):
            return None
        free = self.members.of(terms, is_free)
        scores, stands_out = self.changes.standing.judge(free)
        stands_out &= self.changes.hinges_on(free) < 0
        best_first = np.argsort(-scores.round(9), kind="stable")
        best_first = best_first[stands_out[best_first]]
        for start in range(0, len(best_first), _TESTED_AT_ONCE):
            places = best_first[start : start + _TESTED_AT_ONCE]
            is_whole = free.sizes[places] == self.members.sizes[terms[places]]
            adjusted = np.zeros(len(places))
            if not is_whole[0]:
                adjusted = factor * self._test.adjusted_of(self.changes.tables, Members(free.signs[places])) * ~is_whole
            for place, pval in zip(places, adjusted, strict=True):
                if pval < ALPHA:
                    return int(terms[place]), float(scores[place]), float(pval)
        return None

    @cached_property
    def _judgement(self) -> Judgement:
        return self.changes.standing.judge(self.members)

    @cached_property
    def _hinges(self) -> np.ndarray:
        return self.changes.hinges_on(self.members)

    @property
    def _is_large(self) -> np.ndarray:
        return self.members.sizes >= _MIN_GENES

    @cached_property
    def _test(self) -> RotationTest:
        members = Members(self.members.signs[self._is_large])
        rng = np.random.default_rng(self.seed)
        return RotationTest(self.changes.tables, members, self.n_rotations, rng, one_sided=self.changes.one_sided)

    @cached_property
    def _pvals(self) -> np.ndarray:
        """(2 x terms): each one's own, and that adjusted for all. Where there are two errors, the larger."""
        pvals = np.ones((2, len(self.members.sizes)))
        if self.is_tested:
            pvals[:, self._is_large] = self._test.pvals, self._test.adjusted
            if pooled := self.changes.pooled:
                second = replace(self, changes=pooled)._test
                pvals[:, self._is_large] = np.maximum(pvals[:, self._is_large], [second.pvals, second.adjusted])
        return pvals
