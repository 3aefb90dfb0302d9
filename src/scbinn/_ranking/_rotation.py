"""Do the replicates show that a term's genes move? A rotation test (Langsrud 2005; Wu et al. 2010).

Without an effect, a gene's contrast for the label is like any of its residual contrasts, and so like any unit-length
mixture of them all. Each random mixture is a relabelling that keeps the design and the correlation between genes,
and even three pairs allow infinitely many.
"""

import numpy as np

from scbinn._base.jit import kernel
from scbinn._experiment import PRIOR_DEGREES

from ._members import Members

_TAIL = 2.0  # of a gene's t
_MIN_SIZE = 5
_BLOCK_SIZE = 250
_MIN_CONTRASTS_FOR_MEAN = 4  # With fewer, some rotation lines up with any term whose genes go together.


class RotationTest:
    """Tests the first of (contrasts x genes) against the others, by two statistics: of a term's tail, and of its mean.

    With several `tables`, each has its own rotations, and a statistic is the largest over them.

    Attributes
    ----------
    pvals, adjusted
        By term. The second are those of the largest statistics over all terms (Westfall and Young 1993).
    """

    def __init__(
        self, tables: list[np.ndarray], members: Members, n_rotations: int, rng: np.random.Generator, *, one_sided: bool
    ) -> None:
        self._one_sided = one_sided
        self._with_mean = min(map(len, tables)) >= _MIN_CONTRASTS_FOR_MEAN
        statistics = self._statistics(tables, members)
        observed = np.maximum.reduce([each.observed for each in statistics])
        maxima = [observed.max(axis=1)]
        n_reached = np.ones(observed.shape[:2])
        for start in range(0, n_rotations, _BLOCK_SIZE):
            size = min(_BLOCK_SIZE, n_rotations - start)
            rotated = np.maximum.reduce([each.rotated(size, rng) for each in statistics])
            maxima.append(rotated.max(axis=1))
            n_reached += (rotated >= observed).sum(axis=2)
        self._maxima = np.sort(np.hstack(maxima))
        self._null = np.sort(self._smallest_pvals(np.hstack(maxima)))
        self.adjusted = self._adjusted(observed[:, :, 0])
        self.pvals = np.minimum(len(n_reached) * n_reached.min(axis=0) / len(self._null), self.adjusted)

    def adjusted_of(self, tables: list[np.ndarray], members: Members) -> np.ndarray:
        """Hold other sets of genes, or other tables of the same shape, to the same bar."""
        return self._adjusted(np.maximum.reduce([each.observed for each in self._statistics(tables, members)])[:, :, 0])

    def _statistics(self, tables: list[np.ndarray], members: Members) -> list["_Statistics"]:
        return [_Statistics(each, members, one_sided=self._one_sided, with_mean=self._with_mean) for each in tables]

    def _adjusted(self, statistics: np.ndarray) -> np.ndarray:
        return np.maximum(self._null.searchsorted(self._smallest_pvals(statistics), side="right"), 1) / len(self._null)

    def _smallest_pvals(self, statistics: np.ndarray) -> np.ndarray:
        by_kind = zip(self._maxima, statistics, strict=True)
        return np.min([1 - maxima.searchsorted(values) / len(maxima) for maxima, values in by_kind], axis=0)


class _Statistics:
    """Computes (statistics x terms x rotations) from (contrasts x genes). Each t is moderated (Smyth 2004)."""

    def __init__(self, contrasts: np.ndarray, members: Members, *, one_sided: bool, with_mean: bool) -> None:
        self._members = members
        self._one_sided = one_sided
        self._with_mean = with_mean
        self._degrees = np.float32(len(contrasts) - 1 + PRIOR_DEGREES)
        by_gene = contrasts.T.astype(np.float32)
        variances = np.square(by_gene).mean(axis=1)
        prior = np.median(variances) + np.float32(1e-30)
        self._genes = np.flatnonzero(np.diff(members.by_gene.indptr))
        self._contrasts = by_gene[self._genes]
        self._squares = len(contrasts) * variances[self._genes] + PRIOR_DEGREES * prior
        # No scale may depend on which contrast is the label's.
        scaled = by_gene / np.sqrt(variances + prior)[:, None]
        self._sums = members.signs @ scaled
        sum_priors = members.unsigned @ np.square(scaled).mean(axis=1)
        self._sum_squares = np.square(self._sums).sum(axis=1) + PRIOR_DEGREES * sum_priors

    @property
    def observed(self) -> np.ndarray:
        """Those of the data as they are."""
        return self._under(np.eye(1, self._sums.shape[1], dtype=np.float32))

    def rotated(self, n_rotations: int, rng: np.random.Generator) -> np.ndarray:
        """Return those of random rotations."""
        rotations = rng.standard_normal((n_rotations, self._sums.shape[1]), dtype=np.float32)
        return self._under(rotations / np.linalg.norm(rotations, axis=1, keepdims=True))

    def _under(self, rotations: np.ndarray) -> np.ndarray:
        tails = self._tails(rotations)
        return np.stack([tails, self._means(rotations)]) if self._with_mean else tails[None]

    def _means(self, rotations: np.ndarray) -> np.ndarray:
        """Return the t of the sum of each term's scaled genes."""
        effects = self._sums @ rotations.T
        t = effects * np.sqrt(self._degrees / np.maximum(self._sum_squares[:, None] - np.square(effects), 1e-30))
        return t if self._one_sided else np.abs(t)

    def _tails(self, rotations: np.ndarray) -> np.ndarray:
        """Return the sum of squares of how far genes' t exceed a threshold, one way, over the root of their number."""
        by_gene = self._members.by_gene
        terms = by_gene.indptr, by_gene.indices, by_gene.data
        sums = np.zeros((2, by_gene.shape[0], len(rotations)), dtype=np.float32)
        _add_tails(self._contrasts @ rotations.T, self._squares, self._degrees, self._genes, terms, sums)
        largest = sums[0] if self._one_sided else sums.max(axis=0)
        return largest / np.sqrt(self._members.sizes[:, None] + _MIN_SIZE, dtype=np.float32)


@kernel
def _add_tails(
    effects: np.ndarray, squares: np.ndarray, degrees: float, genes: np.ndarray, terms: tuple, sums: np.ndarray
) -> None:
    """Add each gene's squared excess to its `terms`: to their rise if it moves with its sign, else their fall."""
    starts, places, signs = terms
    excess = np.empty((2, effects.shape[1]), dtype=np.float32)
    zero, tiny, tail = np.float32(0), np.float32(1e-30), np.float32(_TAIL)
    for row, gene in enumerate(genes):
        for rotation in range(effects.shape[1]):
            effect = effects[row, rotation]
            t = effect * np.sqrt(degrees / max(squares[row] - effect * effect, tiny))
            excess[0, rotation] = max(t - tail, zero) ** 2
            excess[1, rotation] = max(-t - tail, zero) ** 2
        for entry in range(starts[gene], starts[gene + 1]):
            for direction in range(2):
                own = excess[direction if signs[entry] > 0 else 1 - direction]
                total = sums[direction, places[entry]]
                for rotation in range(len(own)):
                    total[rotation] += own[rotation]
