"""Do a term's genes move more than other genes? In a strong experiment nearly every term moves a little."""

from typing import NamedTuple

import numpy as np
from scipy import sparse, special, stats

from scbinn._experiment import PRIOR_DEGREES

from ._members import Members

_POWER = 1.5  # of a gene's change: at 1 small shifts of many genes lead, and at 2 single genes do
_MIN_SIZE = 5
_CREDIT_CORRELATION = 0.001  # A term of a thousand genes then counts as one of five hundred.
# How strongly a term's genes may crowd the end of the ranking, as the a of a Beta(a, 1), and what share of them do.
_SHAPES = [(0.15, 0.15), (0.15, 0.5), (0.4, 0.6), (0.6, 1.0), (0.2, 0.95)]
_GENE_CORRELATION = 0.01  # as camera assumes (Wu and Smyth 2012)
_MIN_LOG_BAYES_FACTOR = 2.5
_MAX_RESIDUALS = 50
_N_NULLS = 9


class Judgement(NamedTuple):
    """Each term's `score`, and whether it `stands_out` even without its strongest gene."""

    scores: np.ndarray
    stands_out: np.ndarray


class Standing:
    """Compares terms with the other genes of their modality, given (contrasts x genes) and each gene's modality.

    Attributes
    ----------
    changes, credits
        Each gene's effect over its SD plus the 90th percentile of SDs, which lies between a t and a fold change
        (Tusher et al. 2001). And a power of that.
    """

    def __init__(self, contrasts: np.ndarray, modalities: np.ndarray, *, one_sided: bool) -> None:
        self._one_sided = one_sided
        residuals = contrasts[1:]
        variances = np.square(residuals if len(residuals) else contrasts).mean(axis=0)
        all_changes = np.empty((min(len(contrasts), 1 + _N_NULLS), contrasts.shape[1]))
        self._residuals = np.zeros((min(len(residuals), _MAX_RESIDUALS), contrasts.shape[1]))
        for modality in np.unique(modalities):
            genes = modalities == modality
            pooled = len(residuals) * variances[genes] + PRIOR_DEGREES * np.median(variances[genes])
            sd = np.sqrt(pooled / (len(residuals) + PRIOR_DEGREES)) + 1e-30
            all_changes[:, genes] = contrasts[: len(all_changes), genes] / (sd + np.quantile(sd, 0.9))
            standardized = residuals[:_MAX_RESIDUALS, genes] / sd
            self._residuals[:, genes] = standardized - standardized.mean(axis=1, keepdims=True)
        self.changes, *self._null_changes = all_changes
        self.credits = np.abs(self.changes) ** _POWER
        quantiles = (stats.rankdata(self.changes) - 0.5) / len(self.changes)
        self._one_way = _log_likelihood_ratios(np.concatenate([1 - quantiles, quantiles]))
        self._both_ways = _log_likelihood_ratios(2 * np.minimum(quantiles, 1 - quantiles))

    def judge(self, members: Members, min_evidence: float = _MIN_LOG_BAYES_FACTOR) -> Judgement:
        """Score some terms. Genes that vary together among the replicates, as the ribosome's do, count for less."""
        inflation = self._inflation(members)
        evidence = self._log_bayes_factors(members) / np.sqrt(1 + _GENE_CORRELATION * members.sizes) / inflation**0.2
        return Judgement(self._enrichment(members, self.changes) / inflation**0.05, evidence > min_evidence)

    def null_scores(self, members: Members) -> np.ndarray:
        """Return each term's median score with a residual contrast in place of the label's."""
        if not self._null_changes:
            return np.full(len(members.sizes), np.nan)
        enrichments = [self._enrichment(members, changes) for changes in self._null_changes]
        return np.median(enrichments, axis=0) / self._inflation(members) ** 0.05

    def rising_shares(self, members: Members) -> np.ndarray:
        """Return the share of each term's credit that is for its rise."""
        by_direction = np.concatenate([self.credits * (self.changes > 0), self.credits * (self.changes < 0)])
        return members.rising @ by_direction / np.maximum(members.unsigned @ self.credits, 1e-300)

    def _inflation(self, members: Members) -> np.ndarray:
        """Return by what factor a term's sum varies more than that of as many independent genes."""
        squares = np.square(members.signs @ self._residuals.T).sum(axis=1) / max(len(self._residuals), 1)
        return np.maximum(squares / np.maximum(members.sizes, 1), 1)

    def _enrichment(self, members: Members, changes: np.ndarray) -> np.ndarray:
        """Return the z-score of the credit of a term's rising, falling or all genes, whichever is the highest."""
        credits = np.abs(changes) ** _POWER
        variance = credits.var() + 1e-300
        one_way = np.stack([credits * (changes > 0), credits * (changes < 0)])
        one_way = (one_way - one_way.mean(axis=1, keepdims=True)).ravel()
        sizes = members.sizes
        spread = np.sqrt((sizes * (1 + _CREDIT_CORRELATION * sizes) + _MIN_SIZE) * variance)
        by_direction = self._directions(members, one_way, credits - credits.mean())
        return np.max([matrix @ excess for matrix, excess in by_direction], axis=0) / spread

    def _log_bayes_factors(self, members: Members) -> np.ndarray:
        """Compare "its genes crowd an end of the ranking, or both" with "they lie anywhere", without the best gene."""
        by_shape = []
        for matrix, ratios in self._directions(members, self._one_way, self._both_ways):
            best = np.zeros((matrix.shape[0], ratios.shape[1]))
            has_genes = members.sizes > 0
            best[has_genes] = np.maximum.reduceat(ratios[matrix.indices], matrix.indptr[:-1][has_genes])
            by_shape.append(matrix @ ratios - best.clip(min=0))
        stacked = np.hstack(by_shape)
        return special.logsumexp(stacked, axis=1) - np.log(stacked.shape[1])

    def _directions(
        self, members: Members, one_way: np.ndarray, both_ways: np.ndarray
    ) -> list[tuple[sparse.csr_array, np.ndarray]]:
        if self._one_sided:
            return [(members.rising, one_way)]
        return [(members.rising, one_way), (members.falling, one_way), (members.unsigned, both_ways)]


def _log_likelihood_ratios(quantiles: np.ndarray) -> np.ndarray:
    """Return (genes x shapes): the log density of a mixture of a beta and the uniform distribution."""
    return np.column_stack([np.log(1 - share + share * a * quantiles ** (a - 1)) for a, share in _SHAPES])
