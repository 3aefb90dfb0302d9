"""What lies around each cell, and how far to look."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch

from scbinn._batching import Neighborhoods

_N_AXES = 10
_REACHES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 96)
_HIDDEN_SHARE = 0.1
_MIN_Z = 4
_NEARLY = 0.9
_N_SCALES = 10


@dataclass(frozen=True, eq=False)
class Tissue:
    """Means over a spatial graph. `lots` has a random number from 0 to 1 for each cell."""

    neighborhoods: Neighborhoods
    lots: np.ndarray

    def has_structure(self, values: np.ndarray) -> bool:
        """Tell whether neighbours are alike in any column, or a little in many."""
        is_first = self.lots < 0.5
        [means] = self._means(values * is_first[:, None], [1])
        products = (values * means)[~is_first]  # The two halves share no noise.
        z = products.sum(axis=0) / (np.linalg.norm(products, axis=0) + 1e-30)
        return bool(max(z.max(), z.sum() / np.sqrt(len(z))) > _MIN_Z)

    def hops_for(self, values: np.ndarray) -> int:
        """Look as far as the other cells still predict a hidden one nearly as well as they can.

        That is far where cells are noisy, and near where regions are narrow.
        """
        is_hidden = self.lots < _HIDDEN_SHARE
        shown = values * ~is_hidden[:, None]
        [means] = self._means(shown, [1])
        covariance = shown.T @ means
        axes = np.linalg.eigh(covariance + covariance.T)[1][:, -_N_AXES:]  # Along these, neighbours are most alike.
        hidden = values[is_hidden] @ axes
        shown = np.column_stack([shown @ axes, ~is_hidden])
        best = 0.0
        chosen = _REACHES[0]
        for reach, means in zip(_REACHES, self._means(shown, _REACHES), strict=True):
            guesses = means[is_hidden, :-1] / (means[is_hidden, -1:] + 1e-9)
            explained = np.sum((guesses * hidden).sum(axis=0) ** 2 / (np.square(guesses).sum(axis=0) + 1e-30))
            best = max(best, explained)
            if explained < _NEARLY * best:
                break
            chosen = reach
        return chosen

    def around(self, values: np.ndarray, hops: int) -> np.ndarray:
        """Average the means at all scales, from the cell itself on. Near cells count most, so that edges stay sharp."""
        scales = np.unique(np.linspace(0, hops, _N_SCALES + 1)[1:].round().clip(min=1).astype(int)).tolist()
        total = values + sum(self._means(values, scales)) * np.float32(hops / len(scales))
        return total / np.float32(1 + hops)

    def _means(self, values: np.ndarray, hops: Sequence[int]) -> Iterator[np.ndarray]:
        means = replace(self.neighborhoods, hops=tuple(hops)).means(torch.from_numpy(values))
        return (each.numpy() for each in islice(means, 1, None))
