"""Where each cell's path starts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from scbinn._batching import BranchBatch
from scbinn.nn import SparseTiles, _ops
from scbinn.nn._pattern import Pattern


class Reference(NamedTuple):
    """A pool of z-scores, (references x features), for each cell type, and the types' shares.

    A model that reads no cell types has one. One that reads their arrangement has their `contacts` too.
    """

    pools: Sequence[np.ndarray]
    shares: np.ndarray
    contacts: np.ndarray | None = None

    @property
    def means(self) -> np.ndarray:
        """(types x features)."""
        return np.stack([pool.mean(axis=0) for pool in self.pools])


@dataclass(frozen=True)
class References:
    """By branch, a reference for each side. In each of `n_rounds`, every cell takes another row of its type's pool.

    Attributes
    ----------
    side_of
        Each cell's side, where some cells start from other references than the rest.
    first
        Where each cell starts in its pool, as a share, so that a cell's draws do not depend on its batch.
    """

    sides: Mapping[str, Sequence[Reference]]
    side_of: np.ndarray | None = None
    n_rounds: int = 1
    first: np.ndarray | None = None

    def drawn(self, order: np.ndarray, n_draws: int, rng: np.random.Generator) -> Self:
        """Deal out the pools evenly among cells, given in the order of their names. Each gets all of a small pool."""
        first = np.empty(len(order))
        first[order] = rng.permutation(len(order)) / len(order)
        largest = max(len(pool) for sides in self.sides.values() for pool in sides[0].pools)
        return replace(self, n_rounds=min(n_draws, largest), first=first)

    def start(self, name: str, batch: BranchBatch, draw: int) -> "Start":
        """Return the references of a batch's cells in one round."""
        references = self.sides[name]
        cells = batch.cells.cpu().numpy()
        sides = np.zeros_like(cells) if self.side_of is None else self.side_of[cells]
        types = 0 if batch.types is None else batch.types.cpu().numpy()
        pool_of = sides * len(references[0].pools) + types
        sizes = np.array([len(pool) for reference in references for pool in reference.pools])
        n_rows = sizes[pool_of]
        first = 0 if self.first is None else self.first[cells]
        places = ((first * n_rows).astype(int) + draw * n_rows // self.n_rounds) % n_rows
        return Start(batch, references, sides, (sizes.cumsum() - sizes)[pool_of] + places)


class Start:
    """A (cells x features) matrix that is never held: each cell's pick among some rows, less what the cell lacks.

    What was not measured thus stays where it is all along the path, and gets no credit.

    Attributes
    ----------
    sides, type_means, type_shares
        Each cell's side, and the references' (sides x types x features) and (sides x types).
    contacts
        Their (sides x types x types), if they have any.
    """

    def __init__(
        self, batch: BranchBatch, references: Sequence[Reference], sides: np.ndarray, picks: np.ndarray
    ) -> None:
        as_values = batch.x.offset.new_tensor
        rows = as_values(np.vstack([pool for reference in references for pool in reference.pools]))
        no_gaps = rows.new_zeros(len(picks), 0), rows.new_zeros(0, rows.shape[1])
        lacking, spans = batch.x.gaps or no_gaps
        self.rows = torch.cat([rows, *(rows * span for span in spans)])
        self.picks = batch.cells.new_tensor(picks[:, None] + len(rows) * np.arange(1 + len(spans)))
        self.signs = torch.cat([rows.new_ones(len(picks), 1), -lacking], dim=1)
        self.sides = batch.cells.new_tensor(sides)
        self.type_means = as_values(np.stack([reference.means for reference in references]))
        self.type_shares = as_values(np.stack([reference.shares for reference in references]))
        contacts = [reference.contacts for reference in references if reference.contacts is not None]
        self.contacts = as_values(np.stack(contacts)) if contacts else None

    def spread(self, by_row: Tensor) -> Tensor:
        """Turn something linear in `rows` into the same for the cells."""
        return torch.nn.functional.embedding_bag(
            self.picks, by_row.contiguous(), mode="sum", per_sample_weights=self.signs
        )

    def gather(self, by_cell: Tensor) -> Tensor:
        """Do the transpose of `spread`."""
        by_row = by_cell.new_zeros(len(self.rows), by_cell.shape[1])
        for picks, signs in zip(self.picks.T, self.signs.T, strict=True):
            by_row.index_add_(0, picks, by_cell * signs[:, None])
        return by_row

    def changes(self, x: SparseTiles, selection: Pattern) -> Tensor:
        """Return how far the cells lie from here, in the features that a `selection` picks one by one."""
        values = _ops.linear(x, selection, self.rows.new_ones(len(selection)))
        return values.sub_(self.spread(self.rows[:, selection.columns]))
