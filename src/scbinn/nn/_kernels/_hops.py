"""A sparse matrix's power times a dense one."""

from typing import TYPE_CHECKING

import numpy as np
from numba import uintp
from torch import Tensor

from scbinn._base.jit import empty, kernel
from scbinn._base.threads import run

from ._intrinsics import LINE
from ._lanes import _from_lanes, _in_lanes
from ._vectors import load, span, store, zeros

if TYPE_CHECKING:
    from scipy import sparse


def repeated_product(matrix: "sparse.csr_array", values: Tensor, n_times: int) -> Tensor:
    """Compute `matrix^n_times @ values` on the CPU, in float32. A few columns at a time stay in the cache."""
    if not n_times:
        return values
    lanes = _in_lanes(values.float().cpu())
    out = empty(*lanes.shape)
    work = matrix.nnz * LINE * len(lanes) * n_times
    run(_repeat, len(lanes), work, (matrix.indptr, matrix.indices, matrix.data), lanes, n_times, out)
    return _from_lanes(out, values.shape[1]).to(values)


@kernel
def _repeat(start: int, stop: int, matrix: tuple, lanes: np.ndarray, n_times: int, out: np.ndarray) -> None:
    starts, columns, weights = matrix
    spare = np.empty_like(out[0])
    line = span(0, LINE)
    for group in range(start, stop):
        source = lanes[group]
        for n_left in range(n_times, 0, -1):
            target = out[group] if n_left % 2 else spare
            for row in range(len(target)):
                total = zeros()
                for entry in range(starts[row], starts[row + 1]):
                    total += weights[uintp(entry)] * load(source, uintp(columns[uintp(entry)]), line)
                store(total, target, row, line)
            source = target
