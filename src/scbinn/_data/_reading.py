"""From an AnnData or a MuData to a `Dataset`."""

from collections.abc import Iterable, Mapping

import numpy as np
from anndata import AnnData
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from scbinn._anndata.access import Data, check_data, modalities, modality_rows, obs_column
from scbinn._anndata.cases import FILTER_ARGUMENT, read_cases
from scbinn._anndata.graphs import is_spatial, read_graph, read_tissue_graph
from scbinn._base.messages import examples, logger

from ._confounders import read_confounders
from ._dataset import Dataset
from ._features import Features
from ._matrix import ChunkedMatrix
from ._setup import Setup
from ._targets import Targets, read_targets


def read_dataset(
    data: Data,
    setup: Setup,
    features: Mapping[str, Features],
    *,
    columns: Iterable[str] = (),
    with_graph: bool = True,
    fill_missing: bool = False,
    for_training: bool = True,
) -> Dataset:
    """Align some data with the `features`, and read what the setup names and some `columns` of `obs`.

    Only `for_training` are the labels read.
    """
    check_data(data)
    case_of, case_names = read_cases(data, setup.sample_key)
    matrices = _read_matrices(data, setup, features, fill_missing)
    _warn_of_unpaired_cells(data, matrices)
    annotations = {
        key: obs_column(data, key, "cell_type_key" if key == setup.cell_type_key else FILTER_ARGUMENT)
        for key in columns
    }
    graph, section_of = _read_graph(data, setup.graph_key if with_graph else None)
    targets = read_targets(data, setup) if for_training else Targets.unknown(len(case_names))
    return Dataset(
        setup=setup,
        features=features,
        matrices=matrices,
        targets=targets,
        confounders=read_confounders(data, setup, case_of, for_training=for_training, fill_missing=fill_missing),
        cell_names=data.obs_names,
        case_names=case_names,
        case_of=case_of,
        order=np.argsort(data.obs_names.to_numpy(dtype=str), kind="stable"),
        annotations=annotations,
        graph=graph,
        reads_empty_cells=isinstance(data, AnnData),
        section_of=section_of,
    )


def _read_matrices(
    data: Data, setup: Setup, features: Mapping[str, Features], fill_missing: bool
) -> dict[str, ChunkedMatrix]:
    adatas = modalities(data)
    names_in_data = _match_modalities(list(features), list(adatas), fill_missing)
    matrices = {}
    for modality, wanted in features.items():
        if modality not in names_in_data:
            no_cells = AnnData(np.empty((0, 1)))
            matrices[modality] = ChunkedMatrix(no_cells, None, np.full(len(wanted.names), -1))
            continue
        name = names_in_data[modality]
        positions = wanted.locate(adatas[name], modality, fill_missing=fill_missing)
        matrix = ChunkedMatrix(adatas[name], setup.layer_of(modality), positions, modality_rows(data, name))
        matrices[modality] = matrix.without_padding(antibodies=setup.reads_as_antibodies(modality, wanted))
    return matrices


def _match_modalities(wanted: list[str], present: list[str], fill_missing: bool) -> dict[str, str]:
    """Return the data's name for each wanted modality that it has."""
    if len(wanted) == len(present) == 1 and "" in {*wanted, *present}:  # A lone modality needs no name.
        return {wanted[0]: present[0]}
    if wanted == [""]:
        raise TypeError(f"The model was trained on an AnnData. Pass one modality, such as mdata[{present[0]!r}].")
    matched = {name: name for name in wanted if name in present}
    if len(matched) == len(wanted) or (matched and fill_missing):
        return matched
    if "" in present:
        found = "is an AnnData. Name its modality, as in MuData({'rna': adata}),"
    else:
        found = f"has {examples(present)}. Add them,"
    raise ValueError(
        f"The model reads the modalities {examples(wanted)}, and the data {found} or pass fill_missing=True to treat "
        "those that it lacks as not measured."
    )


def _read_graph(data: Data, key: str | None) -> tuple[sparse.csr_array | None, np.ndarray | None]:
    """Return the graph and, if it is spatial, each cell's connected part."""
    if key is None:
        return None, None
    if data.n_obs == 1:
        return sparse.csr_array((1, 1), dtype=bool), None
    if not is_spatial(data, key):
        return read_graph(data, key), None
    graph = read_tissue_graph(data, key)
    return graph, connected_components(graph, connection="weak")[1]


def _warn_of_unpaired_cells(data: Data, matrices: Mapping[str, ChunkedMatrix]) -> None:
    cells = {name: matrix.cells for name, matrix in matrices.items() if len(matrix.cells)}
    if len(cells) < 2:
        return
    n_modalities = np.bincount(np.concatenate(list(cells.values())))
    if n_modalities.max() == 1:
        names = ", ".join(f"{data.obs_names[rows[0]]!r} in {name!r}" for name, rows in cells.items())
        logger.warning(f"No cell is in two modalities. If they were measured together, make the names match: {names}.")
