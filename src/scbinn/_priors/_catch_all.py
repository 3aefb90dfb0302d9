"""Units for the features that no pathway takes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from ._hierarchy import Hierarchy, boolean_matrix


def add_catch_all(hierarchy: Hierarchy, labels: Sequence[str], wanted: np.ndarray) -> Hierarchy:
    """Route the `wanted` features without an edge through "Unannotated" units, in alphabetical runs.

    A run has about as many inputs as the level's average pathway. One unit for all would be a bottleneck,
    and would top every ranking by its size alone.
    """
    unplaced = np.flatnonzero(wanted & (hierarchy.masks[0].sum(axis=0) == 0))
    if not len(unplaced):
        return hierarchy
    inputs = np.array(sorted(unplaced.tolist(), key=lambda feature: labels[feature].upper()))
    spans = [(labels[feature], labels[feature]) for feature in inputs]
    width = len(labels)

    masks, terms = [], []
    for level, mask in enumerate(hierarchy.masks, start=1):
        n_pathways = mask.shape[0]
        n_runs = int(np.clip(round(len(inputs) * n_pathways / mask.nnz), 1, min(n_pathways, len(inputs))))
        run_of = np.arange(len(inputs)) * n_runs // len(inputs)
        starts = np.searchsorted(run_of, np.arange(n_runs + 1))
        spans = [(spans[starts[run]][0], spans[starts[run + 1] - 1][1]) for run in range(n_runs)]
        pathways = sparse.csr_array((mask.data, mask.indices, mask.indptr), shape=(n_pathways, width))
        masks.append(sparse.vstack([pathways, boolean_matrix(run_of, inputs, (n_runs, width))], format="csr"))
        runs = {
            "id": [f"unannotated:{run + 1}" for run in range(n_runs)],
            "name": [f"Unannotated ({' to '.join(dict.fromkeys(span))})" for span in spans],
        }
        terms += [hierarchy.units(level), pd.DataFrame(runs).assign(level=level, annotated=False)]
        inputs, width = n_pathways + np.arange(n_runs), n_pathways + n_runs
    return Hierarchy(pd.concat(terms, ignore_index=True), masks)
