"""Do the replicates show that a term's genes move? A rotation test (Langsrud 2005; Wu et al. 2010).

Without an effect, a gene's contrast for the label is like any of its residual contrasts, and so like any unit-length
mixture of them all. Each random mixture is a relabelling that keeps the design and the correlation between genes,
and even three pairs allow infinitely many.
"""

import numpy as np

from ._members import Members

PRIOR_DEGREES = 4  # by which a gene's variance is drawn towards the typical one
_TAIL = 2.0  # of a gene's t
_BLOCK_ELEMENTS = 2**22


class RotationTest:
    """Tests the first of (contrasts x genes) against the others, by two statistics: of a term's mean, and of its tail.

    Attributes
    ----------
    pvals, adjusted
        By term. The second are those of the largest statistics over all terms (Westfall and Young 1993).
    """

    def __init__(
        self, contrasts: np.ndarray, members: Members, n_rotations: int, rng: np.random.Generator, *, one_sided: bool
    ) -> None:
        self._one_sided = one_sided
        self._contrasts = contrasts.astype(np.float32)
        self._squares = np.square(self._contrasts).sum(axis=0)
        self._prior = np.median(self._squares) / len(contrasts)
        # No scale may depend on which contrast is the label's.
        self._scaled = self._contrasts / np.sqrt(self._squares / len(contrasts) + self._prior)
        rotations = rng.standard_normal((n_rotations, len(contrasts)), dtype=np.float32)
        rotations /= np.linalg.norm(rotations, axis=1, keepdims=True)
        self._rotations = np.vstack([np.eye(1, len(contrasts), dtype=np.float32), rotations])

        tails = self._tail_sums(members)
        self._least_sd = 2 * np.median(tails.std(axis=2)) + 1e-9
        statistics = self._mean_statistics(members), self._tail_statistics(tails)
        self._maxima = [np.sort(by_term.max(axis=0)) for by_term in statistics]
        self._null = np.sort(self._smallest_pvals([by_term.max(axis=0) for by_term in statistics]))
        self.adjusted = self._adjusted(statistics)
        own_pvals = [(by_term >= by_term[:, :1]).mean(axis=1) for by_term in statistics]
        self.pvals = np.minimum(2 * np.minimum(*own_pvals), self.adjusted)

    def adjusted_of(self, members: Members) -> np.ndarray:
        """Hold other sets of genes to the same bar."""
        return self._adjusted((self._mean_statistics(members), self._tail_statistics(self._tail_sums(members))))

    def _adjusted(self, statistics: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
        pvals = self._smallest_pvals([by_term[:, 0] for by_term in statistics])
        return np.maximum(self._null.searchsorted(pvals, side="right"), 1) / len(self._null)

    def _smallest_pvals(self, statistics: list[np.ndarray]) -> np.ndarray:
        by_kind = zip(self._maxima, statistics, strict=True)
        return np.min([1 - maxima.searchsorted(values) / len(maxima) for maxima, values in by_kind], axis=0)

    def _mean_statistics(self, members: Members) -> np.ndarray:
        """Return (terms x rotations): the moderated t of the sum of each term's scaled genes."""
        sums = members.signs @ self._scaled.T
        prior = members.unsigned @ np.square(self._scaled).mean(axis=0)
        t = _moderated_t(sums @ self._rotations.T, np.square(sums).sum(axis=1), prior, len(self._scaled))
        return t if self._one_sided else np.abs(t)

    def _tail_sums(self, members: Members) -> np.ndarray:
        """Return (directions x terms x rotations): the root sum of squares of how far genes' t exceed a threshold."""
        genes = np.unique(members.signs.indices)
        used = Members(members.signs[:, genes])
        directions = [used.rising] if self._one_sided else [used.rising, used.falling]
        contrasts = self._contrasts[:, genes].T
        blocks = []
        n_blocks = min(1 + len(genes) * len(self._rotations) // _BLOCK_ELEMENTS, len(self._rotations))
        for rotations in np.array_split(self._rotations, n_blocks):
            t = _moderated_t(contrasts @ rotations.T, self._squares[genes], self._prior, len(self._contrasts))
            excess = np.square(np.maximum(np.vstack([t, -t]) - _TAIL, 0))
            blocks.append(np.stack([direction @ excess for direction in directions]))
        return np.sqrt(np.concatenate(blocks, axis=2))

    def _tail_statistics(self, tails: np.ndarray) -> np.ndarray:
        """Standardise each term's, with an SD that is no less than is usual, or single genes would lead."""
        centred = tails - tails.mean(axis=2, keepdims=True)
        return (centred / (tails.std(axis=2, keepdims=True) + self._least_sd)).max(axis=0)


def _moderated_t(effects: np.ndarray, squares: np.ndarray, prior: np.ndarray | float, n_contrasts: int) -> np.ndarray:
    """Return `effect / sqrt((residual squares + d * prior) / (degrees of freedom + d))`, as in limma (Smyth 2004)."""
    variances = np.maximum(squares[:, None] - np.square(effects), 0)
    variances += PRIOR_DEGREES * np.reshape(prior, (-1, 1)) + 1e-30
    return effects / np.sqrt(variances / (n_contrasts - 1 + PRIOR_DEGREES))
