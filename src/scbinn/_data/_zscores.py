"""Standardised values of several modalities side by side, which never leave sparse form.

A z-score is a stored value plus its feature's `offset`, so a zero count needs no entry. In a modality that a cell
lacks there is neither, which puts the cell at the training mean. Corrections, which would fill in every zero, are a
term of low rank beside those.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate
from typing import NamedTuple, Self, TypeVar

import numpy as np
from scipy import sparse

from scbinn._base.threads import in_threads

from ._low_rank import LowRank, group_sums, one_hot
from ._matrix import ChunkedMatrix
from ._scaler import Scaler

Result = TypeVar("Result")


class Alignment(NamedTuple):
    """Each cell's batch, and (batches x features) of `shifts` that are taken out of the z-scores.

    `sizes` has each shift's squared length, in units of the variance among a batch's cases.
    """

    batch_of: np.ndarray
    shifts: np.ndarray
    sizes: np.ndarray


@dataclass(frozen=True, eq=False)
class SparseZScores:
    """Z-scores in memory, as (cells x features): `stored + rest`. The rest has the offsets and the corrections."""

    stored: sparse.csr_array
    rest: LowRank

    def select(self, features: np.ndarray) -> Self:
        """Keep the marked features."""
        if features.all():
            return self
        rest = LowRank(self.rest.factors, self.rest.loadings[:, features])
        return replace(self, stored=self.stored[:, features], rest=rest)

    def dense(self, cells: np.ndarray | slice = slice(None)) -> np.ndarray:
        """Return some cells' z-scores."""
        return self.stored[cells].toarray() + self.rest.factors[cells].toarray() @ self.rest.loadings

    def times(self, weights: np.ndarray) -> np.ndarray:
        """Return `Z @ weights`."""
        return self.stored @ weights + self.rest.factors @ (self.rest.loadings @ weights)

    def transposed_times(self, by_cell: np.ndarray) -> np.ndarray:
        """Return `Z.T @ by_cell`."""
        return self.stored.T @ by_cell + self.rest.loadings.T @ (self.rest.factors.T @ by_cell)


@dataclass(frozen=True, eq=False)
class ZScores:
    """Z-scores that are computed as they are read, so that values on disk can stay there.

    Attributes
    ----------
    corrections
        What is added for depth and covariates.
    imputed
        What stands in for the features that the data lacks.
    """

    matrices: Mapping[str, ChunkedMatrix]
    scalers: Mapping[str, Scaler]
    n_cells: int
    corrections: tuple[LowRank, ...] = ()
    alignment: Alignment | None = None
    imputed: tuple[LowRank, ...] = ()

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of cells and of features."""
        return self.n_cells, len(self.offset)

    @property
    def n_stored(self) -> int:
        """The number of values that the matrices store."""
        return sum(matrix.n_stored for matrix in self.matrices.values())

    @cached_property
    def offset(self) -> np.ndarray:
        """What a zero count becomes, by feature."""
        return np.concatenate([self.scalers[name].offset(matrix.absent) for name, matrix in self.matrices.items()])

    @cached_property
    def absent(self) -> np.ndarray:
        """Whether the data lacks each feature altogether."""
        return np.concatenate([matrix.absent for matrix in self.matrices.values()])

    @cached_property
    def measured(self) -> np.ndarray:
        """(cells x modalities): whether a cell has a modality."""
        measured = np.zeros((self.n_cells, len(self.matrices)), dtype=bool)
        for column, matrix in enumerate(self.matrices.values()):
            measured[matrix.cells, column] = True
        return measured

    @cached_property
    def spans(self) -> np.ndarray:
        """(modalities x features): ones where a modality has a feature."""
        widths = [matrix.n_features for matrix in self.matrices.values()]
        return np.repeat(np.eye(len(widths), dtype=np.float32), widths, axis=1)

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Where each modality's features are."""
        ends = accumulate(matrix.n_features for matrix in self.matrices.values())
        by_modality = zip(self.matrices.items(), ends, strict=True)
        return {name: slice(end - matrix.n_features, end) for (name, matrix), end in by_modality}

    @cached_property
    def low_rank(self) -> LowRank:
        """All that is added to the stored values and the offset."""
        terms = list(self.corrections)
        if self.alignment is not None:
            offsets = [
                self.scalers[name].offset(matrix.absent, self.alignment.shifts[:, self.columns[name]])
                for name, matrix in self.matrices.items()
            ]
            terms.append(self._by_batch(np.hstack(offsets) - self.offset))
        measured_only = [term.within(np.ones(self.n_cells, dtype=bool), ~self.absent) for term in terms]
        return self._where_measured([*measured_only, *self.imputed])

    @cached_property
    def rest(self) -> LowRank:
        """All that is added to the stored values."""
        offsets = LowRank.of(self.measured, self.spans * self.offset)
        return LowRank.sum([offsets, self.low_rank], self.shape)

    def misalignment(self) -> LowRank:
        """Return what would put the batches back where they were."""
        assert self.alignment is not None
        return self._where_measured([self._by_batch(self.alignment.shifts)])

    def widened(self, modality: str, term: LowRank) -> LowRank:
        """Give a term over one modality's features a column for every feature."""
        loadings = np.zeros((len(term.loadings), len(self.offset)), dtype=np.float32)
        loadings[:, self.columns[modality]] = term.loadings
        return LowRank(term.factors, loadings)

    def stored(self, modality: str, cells: np.ndarray, raw: sparse.csr_array) -> sparse.csr_array:
        """Turn a list of cells' `raw` values of one modality into their stored ones."""
        batches = None
        if self.alignment is not None:
            batches = self.alignment.batch_of[cells], self.alignment.shifts[:, self.columns[modality]]
        return self.scalers[modality].transform(raw, self.matrices[modality].absent, batches)

    def map_chunks(
        self, function: Callable[[np.ndarray, sparse.csr_array], Result], modality: str, cells: np.ndarray
    ) -> Iterator[Result]:
        """Apply a function to a few of the marked cells at a time, and their stored values of one modality.

        It runs in several threads. The results come in the modality's order.
        """
        matrix = self.matrices[modality]

        def raw_chunks() -> Iterator[tuple[np.ndarray, sparse.csr_array]]:
            remaining = matrix.cells[cells[matrix.cells]]
            for chunk in matrix.among(cells):
                own_cells, remaining = np.split(remaining, [chunk.shape[0]])
                yield own_cells, chunk

        def apply(raw: tuple[np.ndarray, sparse.csr_array]) -> Result:
            own_cells, chunk = raw
            return function(own_cells, self.stored(modality, own_cells, chunk))

        return in_threads(apply, raw_chunks())

    def sums(self, weights: sparse.csr_array) -> np.ndarray:
        """Return `weights.T @ Z`, as (groups x features) for (cells x groups)."""
        rest = self.rest
        sums = ((weights.T @ rest.factors).astype(np.float32) @ rest.loadings).astype(np.float32)
        # With a weight such as 1/10, a sum can lie midway between two float32, where the rows' order would decide.
        weights = weights.astype(np.float32)
        is_weighted = abs(weights).sum(axis=1) > 0
        for modality, columns in self.columns.items():
            for groups, stored in self.map_chunks(
                lambda cells, x: group_sums(weights[cells], x), modality, is_weighted
            ):
                sums[groups, columns] += stored
        return sums

    def times(self, modality: str, weights: np.ndarray) -> np.ndarray:
        """Return one modality's `Z @ weights`."""
        rest = self.rest
        products = rest.factors @ (rest.loadings[:, self.columns[modality]] @ weights)
        all_cells = np.ones(self.n_cells, dtype=bool)
        for cells, stored in self.map_chunks(lambda cells, x: (cells, x @ weights), modality, all_cells):
            products[cells] += stored
        return products

    def load(self, cells: np.ndarray) -> SparseZScores:
        """Read those of the marked cells."""
        blocks = [self._load_modality(modality, cells) for modality in self.matrices]
        stored = blocks[0] if len(blocks) == 1 else sparse.hstack(blocks, "csr")
        rest = LowRank(self.rest.factors[cells], self.rest.loadings)
        return SparseZScores(stored, rest)

    def _by_batch(self, rows: np.ndarray) -> LowRank:
        assert self.alignment is not None
        return LowRank.of(one_hot(self.alignment.batch_of, len(rows)), rows)

    def _where_measured(self, terms: list[LowRank]) -> LowRank:
        """Sum some terms, and leave each cell at zero in the modalities that it lacks."""
        total = LowRank.sum(terms, self.shape)
        if self.measured.all():
            return total
        blocks = [total.within(cells, features) for cells, features in zip(self.measured.T, self.spans, strict=True)]
        return LowRank.sum(blocks, self.shape)

    def _load_modality(self, modality: str, cells: np.ndarray) -> sparse.csr_array:
        matrix = self.matrices[modality]
        chunks = list(self.map_chunks(lambda _, x: x, modality, cells))
        stored = chunks[0] if len(chunks) == 1 else sparse.vstack(chunks, "csr")
        cells_read = matrix.cells[cells[matrix.cells]]
        listed = np.flatnonzero(cells)
        if np.array_equal(cells_read, listed):
            return stored
        return one_hot(listed.searchsorted(cells_read), len(listed)).T.tocsr() @ stored
