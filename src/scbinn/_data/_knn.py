"""Nearest-neighbour graphs, as a recipe that cross-validation can follow again inside each fold."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.decomposition import PCA

from scbinn._anndata import access
from scbinn._anndata.access import Data
from scbinn._anndata.graphs import knn_record
from scbinn._anndata.masks import modality_kinds
from scbinn._base.hashing import fingerprint
from scbinn._base.messages import examples, logger
from scbinn._priors import boolean_matrix

from ._matrix import ChunkedMatrix
from ._scaler import Scaler
from ._search import nearest_points
from ._zscores import ZScores

N_COMPONENTS = 50
_MAX_CHANGED_EDGES = 0.01  # Rounding decides a few.


class _Modality(NamedTuple):
    matrix: ChunkedMatrix
    antibodies: bool


@dataclass(frozen=True)
class KnnRecipe:
    """How to link the `cells` within their `groups`.

    Their coordinates are `points` or, without those, the principal components of the `modalities`.
    """

    n_neighbors: int
    metric: str
    groups: np.ndarray
    cells: np.ndarray
    points: np.ndarray | sparse.csr_array | None
    modalities: list[_Modality]

    @classmethod
    def of(
        cls,
        data: Data,
        n_neighbors: int,
        metric: str,
        use_rep: str | None = None,
        group_key: Sequence[str] = (),
        arguments: tuple[str, str] = ("use_rep", "group_key"),
    ) -> Self:
        """Gather what the recipe needs. `arguments` are the names by which the user knows the last two."""
        rep_argument, group_argument = arguments
        groups = np.zeros(data.n_obs, int)
        if len(group_key):
            groups = access.group_codes(data, group_key, group_argument)
        if use_rep is None:
            return cls(n_neighbors, metric, groups, np.arange(data.n_obs), None, _read_modalities(data))

        points, cells = _read_points(data, use_rep, rep_argument)
        unknown = ~np.isfinite(points.astype(np.float64).sum(axis=1))
        if unknown.any():
            raise ValueError(
                f"{rep_argument}={use_rep!r} is NaN or infinite for {unknown.sum()} cell(s), such as "
                f"{examples(data.obs_names[cells[unknown]], 3)}. Drop them, or fill the values."
            )
        if len(cells) < data.n_obs:
            logger.info(f"{data.n_obs - len(cells):,} cells lack {use_rep!r}, and get no neighbours.")
        return cls(n_neighbors, metric, groups, cells, points, [])

    @property
    def fingerprint(self) -> str:
        """A hash of the settings and coordinates."""
        return fingerprint(self.n_neighbors, self.metric, self.groups, self.points)

    def mark(self, graph: sparse.csr_array) -> str:
        """Hash all that a graph follows from, and its edges."""
        values = [modality.matrix.fingerprint for modality in self.modalities]
        edges = graph.sorted_indices()
        return fingerprint(self.fingerprint, values, edges.indptr.astype(int), edges.indices.astype(int))

    def depends_on(self, cells: np.ndarray) -> bool:
        """Tell whether the marked cells have a say in the edges of the others."""
        return self.points is None or len(np.intersect1d(self.groups[cells], self.groups[~cells])) > 0

    def graph(self, training: np.ndarray | None = None) -> sparse.csr_array:
        """Return the edges of `distances`."""
        edges = self.distances(training).tocoo()
        return boolean_matrix(edges.row, edges.col, edges.shape)

    def distances(self, training: np.ndarray | None = None) -> sparse.csr_array:
        """Return the edges' lengths, zeros included. Row i lists the cells that i receives from.

        If some cells are marked for `training`, the others have no part in the components, nor send to those.
        """
        n_cells = len(self.groups)
        if training is None:
            training = np.ones(n_cells, dtype=bool)
        points = self._components(training) if self.points is None else self.points
        receivers = [np.empty(0, dtype=np.int32)]
        senders = [np.empty(0, dtype=np.int32)]
        lengths = [np.empty(0)]
        for rows in pd.Series(self.cells).groupby(self.groups[self.cells]).indices.values():
            is_training = training[self.cells[rows]]
            for queries, candidates in [(rows[is_training], rows[is_training]), (rows[~is_training], rows)]:
                if len(queries) and len(candidates) > 1:
                    distances, nearest = self._search(points, queries, candidates)
                    receivers.append(np.repeat(self.cells[queries], nearest.shape[1]).astype(np.int32))
                    senders.append(self.cells[nearest.ravel()].astype(np.int32))
                    lengths.append(distances.ravel())
        edges = np.concatenate(receivers), np.concatenate(senders)
        return sparse.csr_array((np.concatenate(lengths), edges), (n_cells, n_cells))

    def _search(self, points: Any, queries: np.ndarray, candidates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        k = min(self.n_neighbors, len(candidates) - 1)
        distances, nearest = nearest_points(points[candidates], points[queries], k + 1, self.metric)
        others = candidates[nearest] != queries[:, None]
        others[others.all(axis=1), 0] = False  # Among many coinciding points, a cell may not find itself.
        return distances[others].reshape(-1, k), candidates[nearest[others]].reshape(-1, k)

    def _components(self, training: np.ndarray) -> np.ndarray:
        """Put the modalities' components side by side, equally spread. A cell that lacks one is at its centre."""
        blocks = []
        for modality in self.modalities:
            measured = np.zeros(len(training), dtype=bool)
            measured[modality.matrix.cells] = True
            if not training[measured].any():
                continue
            scores = _principal_components(modality, measured, training)
            spread = 1
            if len(self.modalities) > 1:
                spread = np.sqrt(scores[training[measured]].var(axis=0).sum()) or 1
            block = np.zeros((len(training), scores.shape[1]), dtype=scores.dtype)
            block[measured] = scores / spread
            blocks.append(block)
        return np.hstack(blocks)


def read_recipe(data: Data, graph_key: str, graph: sparse.csr_array) -> KnnRecipe | None:
    """Return how to build a graph again, if it is still as `pp.neighbors` makes it."""
    record = knn_record(data, graph_key)
    if record is None:
        return None
    params = record["params"]
    recipe = KnnRecipe.of(data, **params)
    # Cells in another order change the mark, and not the graph.
    if recipe.mark(graph) != record["mark"] and (recipe.graph() != graph).nnz > _MAX_CHANGED_EDGES * graph.nnz:
        logger.warning(
            f"The graph {graph_key!r} or the data has changed since sb.pp.neighbors, so the graph is used as it is, "
            "less the edges from held-out rows. Unless you edited it on purpose, build it again, and each fold gets "
            "its own."
        )
        return None
    given = f" {params['use_rep']!r} itself is taken as it is." if "use_rep" in params else ""
    logger.info(f"The graph {graph_key!r} is built again in each fold, without the held-out rows.{given}")
    return recipe


def _principal_components(modality: _Modality, measured: np.ndarray, training: np.ndarray) -> np.ndarray:
    """Project the `measured` cells' z-scores on the components of the `training` cells."""
    scaler = Scaler.fit(lambda: modality.matrix.among(training), antibodies=modality.antibodies)
    zscores = ZScores({"": modality.matrix}, {"": scaler}, len(training)).load(measured)
    is_training = training[measured]
    if min(is_training.sum(), modality.matrix.n_features) <= N_COMPONENTS:
        return zscores.dense()
    # PCA centres, so the offsets can be left out.
    x = zscores.stored
    pca = PCA(N_COMPONENTS, svd_solver="arpack", random_state=0)
    pca.fit(x if is_training.all() else x[is_training])
    return pca.transform(x)


def _read_points(data: Data, key: str, argument: str) -> tuple[np.ndarray | sparse.csr_array, np.ndarray]:
    """Return the coordinates, and the cells that they are of."""
    modality, _, name = str(key).rpartition(":")
    if name == "X":
        points, cells = _read_x(data, modality, f"{argument}={key!r}")
    else:
        points, cells = access.lookup(data, "obsm", key, argument)
    if sparse.issparse(points):
        return sparse.csr_array(points), cells
    return np.asarray(points).reshape(len(cells), -1), cells


def _read_x(data: Data, modality: str, argument: str) -> tuple[Any, np.ndarray]:
    modalities = access.modalities(data)
    if modality not in modalities:
        choices = examples(access.qualified(name, "X") for name in modalities)
        raise KeyError(f"{argument} names no values. Choose among {choices}, or leave it out to use all.")
    adata = modalities[modality]
    x = adata.X
    if not isinstance(x, np.ndarray):
        x = sparse.vstack(list(ChunkedMatrix(adata, None)), format="csr")
    return x, access.modality_rows(data, modality)


def _read_modalities(data: Data) -> list[_Modality]:
    """Take each modality's X, without the columns that are no inputs."""
    modalities = []
    for name, adata in sorted(access.modalities(data).items()):
        kinds = modality_kinds(name, adata)
        if len(kinds.inputs) and not (name and adata.X is None):
            matrix = ChunkedMatrix(adata, None, kinds.inputs, access.modality_rows(data, name))
            modalities.append(_Modality(matrix.without_padding(antibodies=kinds.antibodies), kinds.antibodies))
    return modalities
