"""Masks that stand in for the prior's, to tell whether the pathways help."""

import numpy as np
import pandas as pd
from scipy import sparse

from scbinn._base.jit import kernel
from scbinn._priors import Hierarchy, boolean_matrix

_SWAPS_PER_EDGE = 20


def control_hierarchy(prior: Hierarchy, kind: str, branch_name: str, rng: np.random.Generator) -> Hierarchy:
    """Return "dense" or "shuffled" masks with as many units as the prior's."""
    numbers = (prior.terms.groupby("level").cumcount() + 1).astype(str)
    # Under a pathway's name, such a unit would be read as that pathway.
    terms = pd.DataFrame(
        {
            "id": f"{kind}:{branch_name}:" + numbers,
            "name": "Unit " + numbers + f" ({kind})",
            "level": prior.terms["level"],
            "annotated": True,
        }
    )
    if kind == "dense":
        return Hierarchy(terms, [_dense(mask) for mask in prior.masks])
    return Hierarchy(terms, [_shuffled(mask, rng) for mask in prior.masks])


def _dense(mask: sparse.csr_array) -> sparse.csr_array:
    is_wired = mask.sum(axis=0) > 0
    return sparse.csr_array(np.broadcast_to(is_wired, mask.shape))


def _shuffled(mask: sparse.csr_array, rng: np.random.Generator) -> sparse.csr_array:
    """Rewire by double edge swaps, which keep every degree."""
    by_input = mask.tocsc().sorted_indices()
    units = by_input.indices
    inputs = np.repeat(np.arange(mask.shape[1]), np.diff(by_input.indptr))
    pairs = rng.integers(mask.nnz, size=(_SWAPS_PER_EDGE * mask.nnz, 2))
    _swap_units(units, inputs, by_input.indptr, pairs)
    return boolean_matrix(units, inputs, mask.shape)


@kernel
def _swap_units(units: np.ndarray, inputs: np.ndarray, starts: np.ndarray, pairs: np.ndarray) -> None:
    """Let each pair of edges trade units, unless that would repeat an edge."""
    for a, b in pairs:
        repeats = False
        for ours, theirs in ((a, b), (b, a)):
            for edge in range(starts[inputs[ours]], starts[inputs[ours] + 1]):
                repeats |= units[edge] == units[theirs]
        if not repeats:
            units[a], units[b] = units[b], units[a]
