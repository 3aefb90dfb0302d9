"""Z-scores of a dense table's columns, in two passes. scikit-learn's scaler makes a dozen."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from scbinn._base.jit import kernel
from scbinn._base.threads import run

_MAX_Z = 10.0


@dataclass(frozen=True)
class Standardizer:
    """Each column's `mean` and inverse SD. What is not finite counts as missing, and is put at the mean."""

    mean: np.ndarray
    scale: np.ndarray

    @classmethod
    def fit(cls, table: np.ndarray) -> Self:
        """Learn from all rows. A constant column has the scale 1, and one without values 0."""
        table = _as_floats(table)
        # Sums are of the differences from the first row, so that a large mean costs no precision.
        origin = np.nan_to_num(table[0], posinf=0, neginf=0).astype(float)
        n, sums, squares = np.sum(run(_sums, len(table), table.size, table, origin), axis=0)
        shift = sums / np.maximum(n, 1)
        sd = np.sqrt((squares / np.maximum(n, 1) - shift**2).clip(min=0))
        mean = origin + shift
        varies = sd > 1e-7 * np.abs(mean)
        return cls(mean, np.divide(1, sd, out=(n > 0).astype(float), where=varies))

    def transform(self, table: np.ndarray) -> np.ndarray:
        """Return z-scores clipped at ±10. The table may be overwritten."""
        table = _as_floats(table)
        run(_standardize, len(table), table.size, table, self.mean, self.scale)
        return table.astype(np.float32, copy=False)


def _as_floats(table: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(table, dtype=np.result_type(table.dtype, np.float32))


@kernel
def _sums(start: int, stop: int, table: np.ndarray, origin: np.ndarray) -> np.ndarray:
    sums = np.zeros((3, len(origin)))
    for row in table[start:stop]:
        for column in range(len(origin)):
            is_known = np.isfinite(row[column])
            difference = row[column] - origin[column] if is_known else 0.0
            sums[0, column] += is_known
            sums[1, column] += difference
            sums[2, column] += difference * difference
    return sums


@kernel
def _standardize(start: int, stop: int, table: np.ndarray, mean: np.ndarray, scale: np.ndarray) -> None:
    for row in range(start, stop):
        values = table[row]
        for column in range(len(mean)):
            z = (values[column] - mean[column]) * scale[column]
            values[column] = min(max(z, -_MAX_Z), _MAX_Z) if np.isfinite(z) else 0.0
