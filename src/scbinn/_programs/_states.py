"""Soft clusters of cells: the part of the model that is not linear."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import softmax
from sklearn.cluster import KMeans
from sklearn.metrics import euclidean_distances

from scbinn._data import Confounders

_N_STATES = 48
_SHARED_STATES = (2, 3, 6, 12)  # Coarse ones first, as fine ones would each be one batch's.
_PRIOR_CELLS = 5
_MAX_CELLS = 4000
_SOFTNESS = 3  # times the variance within a state, so that a cell between two has both


@dataclass(frozen=True, eq=False)
class States:
    """(states x programmes) of `centres`, among scores that are divided by their `units`, and their `variance`."""

    units: np.ndarray
    centres: np.ndarray
    variance: float

    @classmethod
    def fit(cls, scores: np.ndarray, n_states: int = _N_STATES) -> Self:
        """Cluster the first cells by k-means. Weak programmes count for more than their variance."""
        units = np.sqrt(scores.std(axis=0)) + np.float32(1e-12)
        points = scores[:_MAX_CELLS] / units
        n_states = min(n_states, len(np.unique(points.round(3), axis=0)))
        clusters = KMeans(n_states, n_init=1, max_iter=30, random_state=0).fit(points)
        return cls(units, clusters.cluster_centers_, float(_SOFTNESS * clusters.inertia_ / points.size + 1e-12))

    def of(self, scores: np.ndarray) -> np.ndarray:
        """Return (cells x states), which sum to 1 in each cell."""
        distances = euclidean_distances(scores / self.units, self.centres, squared=True)
        return softmax(distances / np.float32(-2 * self.variance), axis=1)


@dataclass(frozen=True, eq=False)
class StateShifts:
    """How far each batch's cells of each state lie from all batches'. A batch's mean also moves with its mix of cells.

    Attributes
    ----------
    means
        (states x programmes).
    names, shifts
        The training batches, and (batches x states x programmes).
    """

    states: States
    means: np.ndarray
    names: list[str]
    shifts: np.ndarray

    @classmethod
    def fit(cls, scores: np.ndarray, batches: np.ndarray, n_states: int) -> Self:
        """Learn from some cells in a random order, and the names of their `batches`."""
        states = States.fit(scores, n_states)
        members = states.of(scores)
        means = members.T @ scores / (members.sum(axis=0)[:, None] + 1e-9)
        names = np.unique(batches).tolist()
        shifts = [_shifts(scores[batches == name], members[batches == name], means) for name in names]
        return cls(states, means, names, np.stack(shifts))

    def aligned(self, scores: np.ndarray, confounders: Confounders) -> np.ndarray:
        """Take the shifts out of (cells x programmes). Those of a new batch are found from its own cells."""
        aligned = scores.copy()
        for batch, name in enumerate(confounders.batch_names):
            cells = (confounders.cell_batches == batch) & ~np.isnan(scores[:, 0])
            if cells.any():
                members = self.states.of(scores[cells])
                is_known = name in self.names
                shifts = (
                    self.shifts[self.names.index(name)] if is_known else _shifts(scores[cells], members, self.means)
                )
                aligned[cells] -= members @ shifts
        return aligned


def align_by_states(
    scores: np.ndarray, drawn: np.ndarray, confounders: Confounders
) -> tuple[list[StateShifts], np.ndarray]:
    """Learn rounds of shifts from the `drawn` cells, and return them with all cells' aligned scores."""
    batches = np.array(confounders.batch_names)[confounders.cell_batches[drawn]]
    rounds = []
    for n_states in _SHARED_STATES if len(confounders.batch_names) > 1 else ():
        rounds.append(StateShifts.fit(scores[drawn], batches, n_states))
        scores = rounds[-1].aligned(scores, confounders)
    return rounds, scores


def _shifts(scores: np.ndarray, members: np.ndarray, means: np.ndarray) -> np.ndarray:
    sizes = members.sum(axis=0)[:, None]
    return (members.T @ scores - sizes * means) / (sizes + _PRIOR_CELLS)
