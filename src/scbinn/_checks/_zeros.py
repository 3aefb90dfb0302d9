"""Telling zeros that stand for no measurement, as after an outer join, from genes that are switched off.

Biology and shallow sequencing turn genes down by degrees, so beside those that are silent many are faint. Padding
leaves a gap: well-expressed genes are exactly zero throughout, and the others are as usual.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from scbinn._anndata.access import Data, keys, obs_column
from scbinn._anndata.columns import confounder_kind, names_donors, names_sections
from scbinn._anndata.labels import plain
from scbinn._base.messages import Refusal, examples, of
from scbinn._data import ChunkedMatrix, Dataset, MatrixStats, Scaler, Setup, group_sums, one_hot

_N_GENES = 2000  # the best expressed, which alone are judged
_MIN_EVIDENCE = 30  # the square of a t-statistic, or for a rare gene about the expected number of detections
_MIN_DISPERSION = 0.05
_FAINT = 0.5
_MIN_SILENT = 5
_MIN_SILENT_SHARE = 0.02
_SILENT_PER_FAINT = 2
_MIN_OVERLAP = 0.75
_MIN_ROWS = 3
_MIN_COVERAGE = 0.1
_MIN_DETECTED = 0.03
_MAX_PARTS = 200
_N_RUNS = 16


def without_unmeasured(dataset: Dataset, scalers: Mapping[str, Scaler], *, fill_missing: bool) -> Dataset:
    """Treat features that are only padding as absent, or refuse them as absent ones are."""
    matrices = dict(dataset.matrices)
    for modality, matrix in dataset.matrices.items():
        unmeasured = _unmeasured_features(matrix, scalers[modality])
        if not unmeasured.any():
            continue
        if not fill_missing:
            best_first = np.argsort(-scalers[modality].mean[unmeasured])
            raise Refusal(
                f"{unmeasured.sum():,} of the model's {len(unmeasured):,} features{of(modality)} are zero in every "
                f"row, among them well-expressed ones such as {examples(matrix.names[unmeasured][best_first], 3)}, "
                "as when data is padded to a list of genes. Pass fill_missing=True to predict them from the "
                "others or, if those zeros were measured, check_scale=False."
            )
        matrices[modality] = matrix.without_columns(unmeasured)
    return replace(dataset, matrices=matrices)


def _unmeasured_features(matrix: ChunkedMatrix, scaler: Scaler) -> np.ndarray:
    """Mark the features that new data is padded with, judging by their values in training."""
    none = np.zeros(matrix.n_features, dtype=bool)
    _, x = matrix.sample()
    if not x.shape[0] or scaler.profile.are_calls:
        return none
    variance = np.divide(1, scaler.scale**2, out=np.full(matrix.n_features, np.inf), where=scaler.scale > 0)
    means = scaler.normalized(x).mean(axis=0)
    if not _padded(means, x.shape[0], _best_expressed(scaler.mean * ~matrix.absent), variance).any():
        return none
    stats = MatrixStats(matrix)
    return (stats.column_sums == 0) & ~matrix.absent


def check_joins(data: Data, setup: Setup, matrices: Mapping[str, ChunkedMatrix], waiver: str) -> None:
    """Refuse data of which some part is padded, judging by the other parts. `waiver` is the way round this."""
    partitions = list(_partitions(data, setup))
    for modality, matrix in matrices.items():
        cells, x = matrix.sample()
        profile = MatrixStats([x]).profile()
        if not profile.n_values or not profile.zeros or profile.are_calls:
            continue
        # NaN counts as a usual value, since it is marked as missing.
        values = np.where(np.isnan(x.data), np.nanmean(x.data), x.data)
        logs = sparse.csr_array((np.log1p(values) if profile.are_amounts else values, x.indices, x.indptr), x.shape)
        genes = np.flatnonzero(np.bincount(x.indices, minlength=x.shape[1]) >= _MIN_DETECTED * len(cells))
        logs = logs[:, genes]
        runs = np.arange(len(cells)) // max(_MIN_ROWS + 1, -(-len(cells) // _N_RUNS))
        # Joined datasets follow one another, whether or not a column names them.
        by_run = [f"The rows from {name!r} on" for name in data.obs_names[cells[np.unique(runs, return_index=True)[1]]]]
        for codes, subjects in [*((codes[cells], subjects) for codes, subjects in partitions), (runs, by_run)]:
            for part, is_padded in _padded_parts(logs, codes):
                raise Refusal(
                    f"{subjects[part]} are all zero in {is_padded.sum():,} features{of(modality)} that other rows "
                    f"express well, such as {examples(matrix.names[genes[is_padded]], 3)}, as after an outer join. A "
                    "model would read that as no expression, and learn the dataset. Join with join='inner', or set "
                    f"what was not measured to NaN. If those zeros were measured, pass {waiver}."
                )


def _partitions(data: Data, setup: Setup) -> Iterator[tuple[np.ndarray, list[str]]]:
    """Yield each cell's part and the parts in words, for the columns that may tell datasets apart."""
    declared = {setup.labels_key, setup.group_key, setup.sample_key, setup.batch_key}
    for key in keys(data, "obs"):
        if key in declared or confounder_kind(key) == "batch" or names_donors(key) or names_sections(key):
            codes, names = pd.factorize(plain(obs_column(data, key, "column")))
            if 1 < len(names) <= _MAX_PARTS:
                yield codes, [f"The rows whose {key!r} is {str(name)!r}" for name in names]


def _padded_parts(logs: sparse.csr_array, codes: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the parts that are padded, each with the genes. A gene's reference is the parts that have it."""
    members = one_hot(codes.clip(min=0), max(codes.max() + 1, 1), (codes >= 0).astype(float))
    sizes = members.sum(axis=0)
    parts = np.flatnonzero(sizes >= _MIN_ROWS)
    sizes = sizes[parts]
    groups, sums = group_sums(members, logs)
    _, squares = group_sums(members, sparse.csr_array((logs.data**2, logs.indices, logs.indptr), logs.shape))
    sums = sums[groups.searchsorted(parts)]
    squares = squares[groups.searchsorted(parts)]
    n_rows = sizes @ (sums != 0)
    is_common = n_rows >= max(_MIN_COVERAGE * len(codes), 1)
    mean = is_common * sums.sum(axis=0) / np.maximum(n_rows, 1)
    variance = squares.sum(axis=0) / np.maximum(n_rows, 1) - mean**2
    judged = _best_expressed(mean)
    for part, size, own_sums in zip(parts, sizes, sums, strict=True):
        is_padded = _padded(own_sums / size, size, judged, variance)
        if not is_padded.any():
            continue
        # Genes that are merely faint show once the parts that lack them are taken together.
        are_alike = (sums[:, is_padded] == 0).mean(axis=1) >= _MIN_OVERLAP
        n_alike = sizes[are_alike].sum()
        if _padded(sums[are_alike].sum(axis=0) / n_alike, n_alike, judged, variance).any():
            yield int(part), is_padded


def _padded(means: np.ndarray, n_rows: float, usual_mean: np.ndarray, usual_variance: np.ndarray) -> np.ndarray:
    """Mark the genes that some rows cannot all lack by chance, if there are too many for biology."""
    ratios = means / np.maximum(usual_mean, 1e-30)
    is_seen = (means > 0) & (usual_mean > 0)
    if not is_seen.any():
        return is_seen
    depth = min(np.median(ratios[is_seen]), 1)
    variance = np.maximum(usual_variance, _MIN_DISPERSION * usual_mean) + 1e-30
    is_expected = (usual_mean > 0) & (n_rows * (depth * usual_mean) ** 2 / variance >= _MIN_EVIDENCE)
    is_silent = is_expected & (means == 0)
    n_faint = (is_expected & is_seen & (ratios < _FAINT * depth)).sum()
    n_needed = max(_MIN_SILENT + _SILENT_PER_FAINT * n_faint, _MIN_SILENT_SHARE * is_expected.sum())
    return is_silent & (is_silent.sum() >= n_needed)


def _best_expressed(means: np.ndarray) -> np.ndarray:
    """Keep the highest means, and set the others to zero."""
    kept = means.copy()
    kept[np.argsort(-means, kind="stable")[_N_GENES:]] = 0
    return kept
