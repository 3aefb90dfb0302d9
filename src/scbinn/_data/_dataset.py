from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from scbinn._anndata.cases import passes_filter
from scbinn._base.cell_filter import CellFilter
from scbinn._base.hashing import fingerprint

from ._confounders import Confounders
from ._features import Features
from ._knn import KnnRecipe
from ._matrix import ChunkedMatrix
from ._setup import Setup
from ._targets import Targets

Shared = TypeVar("Shared")


@dataclass(frozen=True, eq=False)
class Dataset:
    """An AnnData or a MuData as arrays. Its `rows` are always a boolean mask over the cases: cells, or samples.

    Attributes
    ----------
    features, matrices
        By modality: what the columns are, and their values. Those stay where they were, in memory or on disk.
    case_of
        Each cell's case, as a place in `case_names`.
    order
        The cells in the order of their names. So listed, they draw the same random numbers however they were shuffled.
    annotations
        Columns of `obs` by which cells are picked or counted.
    graph
        Row i lists the cells that i receives from, with their weights.
    graph_recipe
        How to build the graph again without some cells, if it was built from the features.
    reads_empty_cells
        Whether a cell that was not measured at all still gets a prediction, as in an AnnData.
    is_tissue
        Whether the setup's graph is spatial. Neighbours then share their labels, whatever they express.
    section_of
        Each cell's connected part of a spatial `graph`, as that was read.
    """

    setup: Setup
    features: Mapping[str, Features]
    matrices: Mapping[str, ChunkedMatrix]
    targets: Targets
    confounders: Confounders
    cell_names: pd.Index
    case_names: pd.Index
    case_of: np.ndarray
    order: np.ndarray
    annotations: Mapping[str, pd.Series]
    graph: sparse.csr_array | None
    reads_empty_cells: bool
    graph_recipe: KnnRecipe | None = None
    is_tissue: bool = False
    section_of: np.ndarray | None = None
    _latest: dict[str, tuple[Hashable, Any]] = field(default_factory=dict, init=False, repr=False)

    @property
    def n_cells(self) -> int:
        """The number of cells."""
        return len(self.cell_names)

    @property
    def n_cases(self) -> int:
        """The number of cells or, under pooling, of samples."""
        return len(self.case_names)

    @property
    def pooled(self) -> bool:
        """Whether the cases are samples."""
        return self.setup.sample_key is not None

    @property
    def case_order(self) -> np.ndarray:
        """The cases in the order of their names."""
        return np.arange(self.n_cases) if self.pooled else self.order

    @property
    def n_stored(self) -> int:
        """The number of values that the matrices store."""
        return sum(matrix.n_stored for matrix in self.matrices.values())

    @property
    def in_memory(self) -> bool:
        """Whether no values are in an open file."""
        return all(matrix.in_memory for matrix in self.matrices.values())

    @cached_property
    def fingerprint(self) -> str:
        """A hash of all that a fit depends on."""
        values = [matrix.fingerprint for matrix in self.matrices.values()]
        annotations = {
            key: pd.util.hash_array(column.to_numpy(dtype=object)) for key, column in self.annotations.items()
        }
        recipe = self.graph_recipe and self.graph_recipe.fingerprint
        cells = self.case_of, self.order, annotations, self.graph, recipe, self.reads_empty_cells, self.is_tissue
        return fingerprint(self.setup, self.features, values, self.targets, self.confounders, cells)

    def is_measured(self, modalities: list[str]) -> np.ndarray:
        """Mark the cells that a reader of some modalities can predict for."""
        measured = np.full(self.n_cells, self.reads_empty_cells)
        for modality in modalities:
            measured[self.matrices[modality].cells] = True
        return measured

    def cases_with(self, cells: np.ndarray) -> np.ndarray:
        """Mark the cases that have any of the marked cells."""
        return np.bincount(self.case_of, cells) > 0

    def cell_weights(self, cells: np.ndarray) -> np.ndarray:
        """Weigh the marked cells so that each case that has any counts once."""
        return cells / np.maximum(np.bincount(self.case_of, cells), 1)[self.case_of]

    def matching(self, cells: CellFilter) -> np.ndarray:
        """Mark the cells that a filter over the `annotations` picks."""
        return passes_filter(self.annotations, cells, self.n_cells)

    def with_features(self, features: Mapping[str, Features]) -> Self:
        """Keep some of the features, for a model that does not read them all."""
        if features == self.features:
            return self
        matrices = {}
        for modality, kept in features.items():
            columns = pd.Index(self.features[modality].data_order).get_indexer(kept.data_order)
            matrix = self.matrices[modality].with_columns(columns)
            matrices[modality] = matrix.without_padding(antibodies=self.setup.reads_as_antibodies(modality, kept))
        return replace(self, features=features, matrices=matrices)

    def of_cells(self, cells: np.ndarray) -> Self:
        """Keep the marked cells, which must be the cases, and the edges among them."""
        assert not self.pooled
        targets = self.targets
        by_case = {name: getattr(targets, name) for name in ["values", "times", "groups", "blocks"]}
        confounders = self.confounders
        batches = confounders.cell_batches[cells]
        names = self.cell_names[cells]
        return replace(
            self,
            matrices={modality: matrix.of_cells(cells) for modality, matrix in self.matrices.items()},
            targets=replace(targets, **{name: array[cells] for name, array in by_case.items() if array is not None}),
            confounders=Confounders(confounders.batch_names, batches, batches, confounders.covariates[cells]),
            cell_names=names,
            case_names=names,
            case_of=np.arange(len(names)),
            order=(cells.cumsum() - 1)[self.order[cells[self.order]]],
            annotations={key: column[cells] for key, column in self.annotations.items()},
            graph=None if self.graph is None else self.graph[cells][:, cells],
            graph_recipe=None,
            section_of=None if self.section_of is None else self.section_of[cells],
        )

    def narrowed(self, columns: Collection[str], *, with_graph: bool) -> Self:
        """Keep some of the annotations, and the graph or not."""
        narrower = replace(self, annotations={key: self.annotations[key] for key in columns})
        return narrower if with_graph else replace(narrower, graph=None, graph_recipe=None)

    def holding_out(self, rows: np.ndarray, *, transductive: bool) -> "Dataset":
        """Hide some cases' labels and, unless `transductive`, the edges from their cells to those of other cases."""

        def hide() -> "Dataset":
            hidden = replace(self, targets=self.targets.masked(~rows))
            if transductive:
                return hidden
            return replace(hidden, graph=self._inductive_graph(rows[self.case_of])).cut_between(rows)

        return self.shared("fold", (rows.tobytes(), transductive), hide)

    def cut_between(self, folds: np.ndarray) -> Self:
        """In a tissue, drop the edges between cases of different folds. A case at -1 keeps its own.

        Averaged over them, even noise would tell where a cell lies, and so what its neighbours are labelled.
        """
        if self.graph is None or not self.is_tissue:
            return self
        fold_of = folds[self.case_of].astype(np.int8)
        of_receivers = fold_of.repeat(np.diff(self.graph.indptr))
        of_senders = fold_of[self.graph.indices]
        kept = (of_receivers == of_senders) | (of_receivers < 0) | (of_senders < 0)
        return self if kept.all() else replace(self, graph=_with_edges(self.graph, kept))

    def shared(self, kind: str, key: Hashable, compute: Callable[[], Shared]) -> Shared:
        """Keep the latest result of each kind, since the models of one fold all ask for the same."""
        if kind not in self._latest or self._latest[kind][0] != key:
            self._latest.pop(kind, None)  # Freed before the next is made.
            self._latest[kind] = key, compute()
        return self._latest[kind][1]

    def __sizeof__(self) -> int:
        # Dask sends an argument once, and not with every task, if it knows it to be large.
        return 2**20 + 8 * self.n_stored

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_latest": {}}

    def _inductive_graph(self, held_out: np.ndarray) -> sparse.csr_array | None:
        if self.graph is None:
            return None
        if self.graph_recipe is not None and self.graph_recipe.depends_on(held_out):
            return self.graph_recipe.graph(training=~held_out)
        is_to_held_out = held_out.repeat(np.diff(self.graph.indptr))
        return _with_edges(self.graph, is_to_held_out | ~held_out[self.graph.indices])


def _with_edges(graph: sparse.csr_array, kept: np.ndarray) -> sparse.csr_array:
    graph = sparse.csr_array((graph.data * kept, graph.indices, graph.indptr), graph.shape, copy=True)
    graph.eliminate_zeros()
    return graph
