from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse


@dataclass(frozen=True, eq=False)
class Members:
    """(terms x genes) of `signs`, to sum things that tell a gene's rise from its fall."""

    signs: sparse.csr_array

    @cached_property
    def unsigned(self) -> sparse.csr_array:
        """Ones where a term has a gene."""
        return abs(self.signs)

    @cached_property
    def by_gene(self) -> sparse.csc_array:
        """The `signs`, by column."""
        return self.signs.tocsc()

    @property
    def sizes(self) -> np.ndarray:
        """Each term's number of genes."""
        return np.diff(self.signs.indptr)

    @cached_property
    def rising(self) -> sparse.csr_array:
        """(terms x 2 genes): what counts for a term's rise, of each gene's rise and then of each gene's fall."""
        return sparse.hstack([self.signs > 0, self.signs < 0], "csr", dtype=np.float32)

    @cached_property
    def falling(self) -> sparse.csr_array:
        """The same for its fall."""
        return sparse.hstack([self.signs < 0, self.signs > 0], "csr", dtype=np.float32)

    def of(self, terms: np.ndarray, genes: np.ndarray) -> Self:
        """Take some terms, and of those only the marked genes."""
        signs = self.signs[terms]
        signs.data *= genes[signs.indices]
        signs.eliminate_zeros()
        return type(self)(signs)
