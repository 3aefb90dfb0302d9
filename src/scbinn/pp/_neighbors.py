from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from scipy import sparse

from scbinn._anndata import slots, spatial
from scbinn._anndata.access import Data, check_writable, detach
from scbinn._base.arguments import check_count, listed
from scbinn._base.messages import logger
from scbinn._data import N_COMPONENTS, KnnRecipe

if TYPE_CHECKING:
    from spatialdata import SpatialData


def neighbors(
    data: Data,
    *,
    n_neighbors: int,
    use_rep: str | None = None,
    group_key: str | Sequence[str] | None = None,
    metric: str = "euclidean",
    key_added: str = "knn",
) -> None:
    """Link each cell to the cells most like it.

    Parameters
    ----------
    data
        The cells.
    n_neighbors
        How many other cells each receives from. In a smaller group it receives from all the others.
    use_rep
        A key of `obsm`, or "X" for the values as they are. In a MuData, "rna:X_pca" is that of a modality, and cells
        that lack it get no edges. By default `obsm["X_pca"]` or, without it, the first 50 principal components of the
        features, normalised and standardised as the model does it. Each modality has its own, and they weigh the same.
    group_key
        Columns of `obs`. No edge joins cells that differ in any of them.
    metric
        A distance that scikit-learn knows.
    key_added
        The name of the graph, to pass as `graph_key`.

    Returns
    -------
    Nothing. Writes `obsp[key + "_connectivities"]`, `obsp[key + "_distances"]` and `uns[key]`, as scanpy does.
    Row i lists the cells that i receives from. In a group of over 20,000 cells, Euclidean and cosine neighbours are
    approximate: the search widens until a sample of cells finds 98% of its true ones.

    Examples
    --------
    >>> from anndata import AnnData
    >>> adata = AnnData(np.array([[0.0], [1.0], [3.0]]))
    >>> neighbors(adata, n_neighbors=1, use_rep="X")
    >>> adata.obsp["knn_connectivities"].indices.tolist()
    [1, 0, 1]
    """
    _check_arguments(data, n_neighbors, key_added, record=key_added)
    keys = listed(group_key)
    use_rep = use_rep or ("X_pca" if "X_pca" in data.obsm else None)
    recipe = KnnRecipe.of(data, n_neighbors, metric, use_rep, keys)
    if use_rep is None:
        logger.info(
            f"There is no obsm['X_pca'], so the graph is built on up to {N_COMPONENTS} principal components of X."
        )
    params = {"n_neighbors": n_neighbors, "metric": metric, "use_rep": use_rep, "group_key": keys}
    record = {"source": "scbinn", "params": {name: value for name, value in params.items() if value}}
    slot_names = _write_knn(data, recipe, key_added)
    record["mark"] = recipe.mark(data.obsp[slot_names["connectivities_key"]])
    data.uns[key_added] = slots.GRAPH.stamp(slot_names | record)


def spatial_neighbors(
    adata: "Data | SpatialData",
    *,
    n_neighbors: int = 6,
    library_key: str | None = None,
    spatial_key: str = "spatial",
    table_key: str | None = None,
    key_added: str = "spatial",
) -> None:
    """Link each cell to the nearest cells of its own section.

    Parameters
    ----------
    adata
        The cells or spots, or a SpatialData with a table of them.
    n_neighbors
        How many other cells each receives from. In a smaller section it receives from all the others.
    library_key
        The column of `obs` that names each cell's section. Give it whenever there are several. For a SpatialData's
        table it is by default the region key, so that each element is a section.
    spatial_key
        The key of the coordinates in `obsm`. If a SpatialData's table has none, the centroids of the shapes, labels or
        points that it annotates are written there.
    table_key
        Which of a SpatialData's tables to use, if it has several.
    key_added
        The name of the graph, to pass as `graph_key`.

    Returns
    -------
    Nothing. Writes `obsp[key + "_connectivities"]`, `obsp[key + "_distances"]` and `uns[key + "_neighbors"]`, as
    `squidpy.gr.spatial_neighbors_knn` does. Row i lists the cells that i receives from.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.spatial_neighbors(adata, library_key="donor")
    >>> adata.obsp["spatial_connectivities"].nnz / adata.n_obs
    6.0
    """
    record = f"{key_added}_neighbors"
    sdata = None
    if spatial.is_spatial_data(adata):
        sdata = adata
        adata = spatial.table_of(sdata, table_key)
    elif table_key is not None:
        raise TypeError("table_key picks a table of a SpatialData, and this is none. Leave it out.")
    _check_arguments(adata, n_neighbors, key_added, record=record)
    if spatial.annotates_elements(adata) and spatial_key not in adata.obsm:
        if sdata is None:
            raise KeyError(
                f"spatial_key={spatial_key!r} is not in .obsm. To take the coordinates from the elements that this "
                "table annotates, pass the SpatialData itself: sb.pp.spatial_neighbors(sdata)."
            )
        adata.obsm[spatial_key] = spatial.centroids(sdata, adata)
    if library_key is None and (library_key := spatial.region_key(adata)):
        logger.info(f"Each element in obs[{library_key!r}] is taken as a section. Pass library_key if that is not so.")
    sections = [] if library_key is None else [library_key]
    recipe = KnnRecipe.of(adata, n_neighbors, "euclidean", spatial_key, sections, ("spatial_key", "library_key"))
    keys = _write_knn(adata, recipe, key_added)
    params = {"coord_type": "generic", "n_neighbors": n_neighbors, "transform": None}
    adata.uns[record] = {**keys, "params": params}


def _check_arguments(adata: Data, n_neighbors: int, key: str, *, record: str) -> None:
    check_writable(adata)
    slots.check_key(key)
    check_count("n_neighbors", n_neighbors)
    if record in adata.uns and not (isinstance(adata.uns[record], dict) and _is_graph_record(adata.uns[record])):
        raise ValueError(f"uns[{record!r}] already holds something other than a graph. Choose another key_added.")


def _is_graph_record(record: dict) -> bool:
    return "connectivities_key" in record or "n_neighbors" in record.get("params", {})


def _write_knn(data: Data, recipe: KnnRecipe, key: str) -> dict[str, str]:
    found = recipe.distances()
    detach(data)
    keys = {"connectivities_key": f"{key}_connectivities", "distances_key": f"{key}_distances"}
    for slot, values in zip(keys.values(), [np.ones(found.nnz, np.float32), found.data], strict=True):
        data.obsp[slot] = sparse.csr_matrix((values, found.indices, found.indptr), found.shape, copy=True)
    return keys
