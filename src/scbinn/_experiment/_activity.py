"""A term's activity in each sample or cell."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse
from scipy.interpolate import make_interp_spline

from scbinn._base.memory import available_bytes, too_large
from scbinn._data import Dataset, Scaler

from ._expression import Expression, depth_bias
from ._kinds import Kinds
from ._samples import Samples

_HALF_COUNT = 0.5
_N_DEPTHS = 30
_QUIET_SHARE = 0.25  # of the average gene's expression, below which a gene counts less


def activities(expressions: Sequence[Expression], signs: sparse.csr_array, typical: Sequence[np.ndarray]) -> np.ndarray:
    """Return (samples x terms): the mean over a term's features of their logarithms, times their signs.

    The logarithm of a low count depends on the depth, and so on the number of cells. Counts are therefore summed
    first, each relative to what is `typical` of its gene, by modality. That is the same for all kinds of cells, so that
    their activities can be compared.
    """
    totals = np.zeros((len(expressions[0].logs), signs.shape[0]))
    start = 0
    for expression, means in zip(expressions, typical, strict=True):
        own = signs[:, start : start + expression.logs.shape[1]]
        start += own.shape[1]
        if expression.amounts is None:
            totals += expression.untrended @ own.T
            continue
        amounts = expression.amounts / (means + _QUIET_SHARE * means.mean() + 1e-30)
        for sign in (1, -1):
            members = (sign * own > 0).astype(float)
            sums = amounts @ members.T
            sizes = members.sum(axis=1)
            # A sample without any count gets half of the least that another has.
            least = np.where(sums > 0, sums, np.inf).min(axis=0)
            totals += sign * sizes * np.log2(np.where(sums > 0, sums, np.nan_to_num(least, posinf=1) * _HALF_COUNT))
    return totals / np.diff(signs.indptr)


def sample_activities(dataset: Dataset, samples: Samples, signs: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Mark the samples that have values, and return their `activities` as the ranking has them."""
    kinds = Kinds.of(dataset, samples, dataset.setup.cell_type_key)
    if np.count_nonzero(kinds.n_cells, axis=1).max() == 1:
        kinds = Kinds.of(dataset, samples, None)
    sums = kinds.whole_sums()
    has_values = np.any([modality.has_values for modality in sums], axis=0)
    expressions = [Expression.of(modality.rows(has_values)) for modality in sums]
    return has_values, activities(expressions, signs, [modality.totals.sum(axis=0) for modality in sums])


def cell_activities(dataset: Dataset, signs: sparse.csr_array) -> np.ndarray:
    """Return (cells x terms): the mean of each term's centred, normalised values, times their signs."""
    n_bytes = 16 * dataset.n_cells * signs.shape[0]
    if n_bytes > available_bytes():
        raise too_large(
            f"A table of {signs.shape[0]:,} terms in {dataset.n_cells:,} cells", n_bytes, "Name some terms."
        )
    totals = np.zeros((dataset.n_cells, signs.shape[0]), dtype=np.float32)
    weights = (signs / np.diff(signs.indptr)[:, None]).T.tocsr().astype(np.float32)
    start = 0
    for modality, matrix in dataset.matrices.items():
        features = dataset.features[modality]
        scaler = Scaler.fit(
            matrix.__iter__, normalize=dataset.setup.normalize_of(modality), antibodies=features.antibodies
        )
        own = weights[start : start + matrix.n_features] / (np.log(2) if scaler.method else 1)
        start += matrix.n_features
        first = 0
        for chunk in matrix:
            cells = matrix.cells[first : first + chunk.shape[0]]
            first += len(cells)
            totals[cells] += (scaler.normalized(chunk) @ own).toarray() - scaler.mean @ own
        if scaler.method == "total":
            totals[matrix.cells] -= _due_to_depth(scaler.typical, matrix.depths.counts, own * np.log(2))
    return totals


def _due_to_depth(typical: np.ndarray, counts: np.ndarray, weights: sparse.csr_array) -> np.ndarray:
    """Return (cells x terms): how far the zeros of a cell with so many `counts` alone move its weighted logarithms."""
    factors = counts.clip(min=1) / typical.sum()
    steps = np.geomspace(factors.min(), 1.01 * factors.max(), _N_DEPTHS)
    by_step = depth_bias(typical, steps, 1) @ weights
    return make_interp_spline(np.log(steps), by_step - by_step[steps.searchsorted(np.median(factors))], k=1)(
        np.log(factors)
    )
