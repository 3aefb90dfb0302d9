import tempfile
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np


class _OnDisk(NamedTuple):
    offset: int
    dtype: np.dtype
    shape: tuple[int, ...]


class Shelf:
    """Holds lists of arrays in memory up to a budget, and the rest in a private temporary file that goes with it."""

    def __init__(self, budget: float) -> None:
        self._budget, self._path = budget, ""
        self._items: list[Sequence[np.ndarray | _OnDisk]] = []

    def put(self, arrays: Sequence[np.ndarray]) -> int:
        """Store arrays, and return the ticket to get them by."""
        size = sum(array.nbytes for array in arrays)
        if size <= self._budget:
            self._budget -= size
            self._items.append(arrays)
        else:
            self._items.append([self._write(array) for array in arrays])
        return len(self._items) - 1

    def get(self, ticket: int) -> list[np.ndarray]:
        """Return stored arrays."""
        return [self._read(item) if isinstance(item, _OnDisk) else item for item in self._items[ticket]]

    def pop(self, ticket: int) -> list[np.ndarray]:
        """Return stored arrays, and let go of them."""
        arrays, self._items[ticket] = self.get(ticket), []
        return arrays

    def _write(self, array: np.ndarray) -> _OnDisk:
        if not self._path:
            with tempfile.NamedTemporaryFile(prefix="scbinn-", delete=False) as empty:
                self._path = empty.name
            weakref.finalize(self, Path(self._path).unlink, missing_ok=True)
        try:
            with Path(self._path).open("ab") as file:
                offset = file.tell()
                file.write(np.ascontiguousarray(array).data)
        except OSError as error:
            error.add_note(f"Batches that do not stay in memory go to {self._path}. Set TMPDIR to a larger disk.")
            raise
        return _OnDisk(offset, array.dtype, array.shape)

    def _read(self, item: _OnDisk) -> np.ndarray:
        return np.fromfile(self._path, item.dtype, int(np.prod(item.shape)), offset=item.offset).reshape(item.shape)
