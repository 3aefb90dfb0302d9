"""Any kind of X, as runs of rows in one kind of matrix."""

from collections.abc import Iterator
from copy import copy
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from anndata import AnnData
from scipy import sparse

from scbinn._anndata.access import lookup
from scbinn._base.hashing import checksum, fingerprint
from scbinn._base.jit import empty
from scbinn._base.threads import in_threads

from ._kernels import Csr, pick, row_depths, row_signatures

_CHUNK_ELEMENTS = 2**24
_CHUNK_VALUES = 2**21
_MIN_SAMPLED_ROWS = 200
_MAX_SAMPLED_ROWS = 5000
_FLOATS = np.float32, np.float64


class Depths(NamedTuple):
    """For each row: how many features were `detected`, their `total`, and the number of `counts` behind that."""

    detected: np.ndarray
    total: np.ndarray
    counts: np.ndarray


class ChunkedMatrix:
    """X or a layer, dense, sparse or on disk. Iterating yields CSR copies of a few rows, and refuses infinities.

    `positions` picks and orders the columns. Those at -1 are `absent`, and stay empty. For a modality, `cells` says
    which of the MuData's cells each row is.
    """

    def __init__(
        self, adata: AnnData, layer: str | None, positions: np.ndarray | None = None, cells: np.ndarray | None = None
    ) -> None:
        self._where = "X" if layer is None else f"layers[{layer!r}]"
        self._matrix = _readable_by_row(adata, layer, self._where)
        self._obs_names = adata.obs_names
        self._var_names = adata.var_names
        self._positions = np.arange(adata.n_vars) if positions is None else positions
        self._cell_of_row = np.arange(adata.n_obs) if cells is None else cells
        self._kept_rows = np.ones(adata.n_obs, dtype=bool)
        self.cells = self._cell_of_row
        self.in_memory = sparse.issparse(self._matrix) or isinstance(self._matrix, np.ndarray)
        self.n_stored = int(self._matrix.group["data"].size if hasattr(self._matrix, "group") else self._matrix.size)

    @property
    def absent(self) -> np.ndarray:
        """Whether the data lacks each column."""
        return self._positions < 0

    @property
    def n_features(self) -> int:
        """The number of columns."""
        return len(self._positions)

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the cells and their values."""
        return fingerprint(self.cells, list(in_threads(_chunk_fingerprint, self)))

    @property
    def names(self) -> np.ndarray:
        """The data's name for each column that it has."""
        return np.asarray(self._var_names)[self._positions]

    @property
    def depths(self) -> Depths:
        """How deeply each of the `cells` was measured."""
        return Depths(*self._row_figures[:3])

    @property
    def signatures(self) -> np.ndarray:
        """A hash of each row, and its number of values that are more than calls."""
        return self._row_figures[3:]

    def sample(self) -> tuple[np.ndarray, sparse.csr_array]:
        """Read about a chunk's worth of evenly spaced cells that are not empty. Return them and their values."""
        n_rows = self._matrix.shape[0]
        if not n_rows:
            return self.cells, sparse.csr_array((0, self.n_features), dtype=np.float32)
        n_wanted = np.clip(self._chunk_rows, _MIN_SAMPLED_ROWS, _MAX_SAMPLED_ROWS)
        step = int(-(-n_rows // n_wanted))
        x = self._every(step)
        kept = self._kept_rows[::step] & (np.diff(x.indptr) > 0)
        return self._cell_of_row[::step][kept], x[kept]

    def __iter__(self) -> Iterator[sparse.csr_array]:
        return self._chunks(self._kept_rows)

    def among(self, cells: np.ndarray) -> Iterator[sparse.csr_array]:
        """Iterate over the rows of the marked cells. With none, there is one empty chunk."""
        is_wanted = self._kept_rows.copy()
        is_wanted[self._kept_rows] = cells[self.cells]
        if not is_wanted.any():
            return iter([sparse.csr_array((0, self.n_features), dtype=np.float32)])
        return self._chunks(is_wanted)

    @property
    def has_random_access(self) -> bool:
        """Whether `take` works: rows can be read in any order at no extra cost."""
        return sparse.issparse(self._matrix) and self._matrix.dtype in _FLOATS and self._matrix.has_canonical_format

    def take(self, places: np.ndarray) -> sparse.csr_array:
        """Read the rows at some places among the `cells`."""
        return self._take_rows(self._rows[places])

    def with_columns(self, columns: np.ndarray) -> Self:
        """Keep some of the columns, and all rows."""
        matrix = self._with_rows(np.ones_like(self._kept_rows))
        matrix._positions = self._positions[columns]
        return matrix

    def of_cells(self, cells: np.ndarray) -> Self:
        """Keep the marked cells, and number them anew. The columns are then final."""
        renumbered = copy(self)
        renumbered._cell_of_row = (cells.cumsum() - 1)[self._cell_of_row]
        renumbered.n_stored = int(self.n_stored * cells.mean())
        return renumbered._with_rows(self._kept_rows & cells[self._cell_of_row])

    def without_columns(self, columns: np.ndarray) -> Self:
        """Make the marked columns `absent`."""
        matrix = self._with_rows(self._kept_rows)
        matrix._positions = np.where(columns, -1, self._positions)
        return matrix

    def without_padding(self, *, antibodies: bool) -> Self:
        """Leave out rows that stand for no measurement: those of NaN and, as no stained cell has none, of zeros."""
        if not len(self.cells) or not (antibodies or self._may_have_rows_of_nan()):
            return self
        figures = [(np.diff(chunk.indptr), _count_nan(chunk), (chunk.data != 1).any(keepdims=True)) for chunk in self]
        n_nonzero, n_nan, not_ones = map(np.concatenate, zip(*figures, strict=True))
        are_calls = n_nonzero.any() and not not_ones.any()  # Among values of 0 and 1, a row of zeros is common.
        if antibodies and not are_calls:
            return self._with_rows(n_nan < n_nonzero)
        return self._with_rows(n_nan < (~self.absent).sum())

    @cached_property
    def _rows(self) -> np.ndarray:
        return np.flatnonzero(self._kept_rows)

    @cached_property
    def _destinations(self) -> np.ndarray:
        """Where each of the data's columns goes, or -1."""
        destinations = np.full(self._matrix.shape[1], -1, dtype=np.int32)
        destinations[self._positions[~self.absent]] = np.flatnonzero(~self.absent)
        return destinations

    @cached_property
    def _row_figures(self) -> np.ndarray:
        """The depths and the signatures, from one pass."""
        weights = np.random.default_rng(0).integers(2**62, size=self.n_features)

        def figures(x: sparse.csr_array) -> np.ndarray:
            return np.vstack([row_depths(x.indptr, x.data), row_signatures(x.indptr, x.indices, x.data, weights)])

        return np.hstack([np.empty((5, 0)), *in_threads(figures, self)])

    @property
    def _chunk_rows(self) -> int:
        n_rows, n_columns = self._matrix.shape
        return max(1, min(_CHUNK_ELEMENTS // n_columns, _CHUNK_VALUES * n_rows // max(self.n_stored, 1)))

    def _with_rows(self, kept: np.ndarray) -> Self:
        matrix = copy(self)
        for cached in ["fingerprint", "_row_figures", "_rows", "_destinations"]:
            vars(matrix).pop(cached, None)
        matrix._kept_rows = kept
        matrix.cells = self._cell_of_row[kept]
        return matrix

    def _may_have_rows_of_nan(self) -> bool:
        """Spare a sparse matrix a pass, unless some row is full."""
        x = self._matrix
        if x.dtype.kind != "f" and x.dtype != np.int32:  # R's integers can be missing too.
            return False
        row_starts = x.group["indptr"][:] if hasattr(x, "group") else getattr(x, "indptr", None)
        return row_starts is None or np.diff(row_starts).max() >= (~self.absent).sum()

    def _take_rows(self, rows: np.ndarray) -> sparse.csr_array:
        x = self._matrix
        return self._pick((x.indptr, x.indices, x.data), slice(None), rows)

    def _every(self, step: int) -> sparse.csr_array:
        """Read rows that lie a `step` apart."""
        n_rows = self._matrix.shape[0]
        if self.has_random_access:  # SciPy may widen all column indices, to take a few rows.
            return self._take_rows(np.arange(0, n_rows, step))
        span = step * self._chunk_rows
        chunks = [self._read_chunk(slice(start, start + span, step)) for start in range(0, n_rows, span)]
        return sparse.vstack(chunks, "csr")

    def _chunks(self, is_wanted: np.ndarray) -> Iterator[sparse.csr_array]:
        chunk_rows = self._chunk_rows
        for start in range(0, len(is_wanted), chunk_rows):
            wanted = start + np.flatnonzero(is_wanted[start : start + chunk_rows])
            if len(wanted):
                yield self._read_chunk(slice(int(wanted[0]), int(wanted[-1]) + 1, 1), wanted - wanted[0])

    def _read_chunk(self, rows: slice, wanted: np.ndarray | None = None) -> sparse.csr_array:
        """Read some `rows`, and keep the `wanted` places among them."""
        row_starts, columns, values = self._csr_arrays(rows)
        values = values.astype(np.result_type(values.dtype, np.float32), copy=False)
        if wanted is None:
            wanted = np.arange(len(row_starts) - 1)
        return self._pick((row_starts, columns, values), rows, wanted)

    def _pick(self, csr: Csr, rows: slice, wanted: np.ndarray) -> sparse.csr_array:
        """Copy the `wanted` places among some `rows`, which `csr` holds."""
        row_starts, columns, _ = csr
        picked, infinite_entry = _picked(csr, wanted, self._destinations)
        if infinite_entry >= 0:
            cell = self._obs_names[rows][(row_starts <= infinite_entry).sum() - 1]
            feature = self._var_names[columns[infinite_entry]]
            raise ValueError(
                f"{self._where} is infinite for cell {cell!r} and feature {feature!r}, as after a logarithm of "
                "zero. Use log1p, or set such values to NaN to have them filled."
            )
        return sparse.csr_array(picked[::-1], shape=(len(wanted), self.n_features))

    def _csr_arrays(self, wanted: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return some rows' CSR arrays without repeated entries. They may be the user's own."""
        x = self._matrix
        if sparse.issparse(x) and x.has_canonical_format and wanted.step == 1:
            return _run_of_rows(x.indptr, x.indices, x.data, wanted)
        if hasattr(x, "group") and wanted.step == 1:  # anndata's own slicing takes several times as long.
            arrays = _run_of_rows(x.group["indptr"], x.group["indices"], x.group["data"], wanted)
            rows = sparse.csr_array(arrays[::-1], shape=(len(arrays[0]) - 1, x.shape[1]))
        elif sparse.issparse(x):  # SciPy cannot take steps where `indptr` is wider than `indices`, as in large files.
            rows = x[np.arange(*wanted.indices(x.shape[0]))]
        else:
            rows = x[wanted]
        if hasattr(rows, "compute"):
            rows = rows.compute()
        chunk = sparse.csr_array(rows.astype(np.result_type(rows.dtype, np.float32), copy=sparse.issparse(x)))
        chunk.sum_duplicates()
        return chunk.indptr, chunk.indices, chunk.data


def take_rows(x: sparse.csr_array, rows: np.ndarray) -> sparse.csr_array:
    """Return `x[rows]` without stored zeros, in buffers that are used again."""
    picked, _ = _picked((x.indptr, x.indices, x.data), rows, np.arange(x.shape[1], dtype=np.int32))
    return sparse.csr_array(picked[::-1], shape=(len(rows), x.shape[1]))


def _picked(csr: Csr, rows: np.ndarray, destinations: np.ndarray) -> tuple[Csr, int]:
    row_starts, _, values = csr
    n_values = int((row_starts[rows + 1] - row_starts[rows]).sum())
    picked = np.empty(len(rows) + 1, np.int32), empty(n_values, dtype=np.int32), empty(n_values, dtype=values.dtype)
    return picked, pick(csr, rows, destinations, picked)


def _run_of_rows(indptr: Any, indices: Any, data: Any, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    row_starts = indptr[rows.start : rows.stop + 1]
    entries = slice(row_starts[0], row_starts[-1])
    return row_starts - row_starts[0], indices[entries], data[entries]


def _readable_by_row(adata: AnnData, layer: str | None, where: str) -> Any:
    matrix = adata.X if layer is None else lookup(adata, "layers", layer, "layer")[0]
    if matrix is None:
        raise ValueError("The data has no X. Name the layer that holds the values with layer=.")
    if matrix.dtype.kind not in "biuf":
        raise TypeError(f"{where} holds {matrix.dtype} values, not numbers. Use .astype('float32').")
    if getattr(matrix, "format", "csr") == "csr":
        return matrix
    return sparse.csr_array(matrix if sparse.issparse(matrix) else matrix.to_memory())


def _chunk_fingerprint(x: sparse.csr_array) -> str:
    return checksum(x.indptr.data, x.indices.data, x.data.data)


def _count_nan(x: sparse.csr_array) -> np.ndarray:
    return np.diff(np.flatnonzero(np.isnan(x.data)).searchsorted(x.indptr))
