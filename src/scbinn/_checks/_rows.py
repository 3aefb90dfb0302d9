"""Telling whether rows without groups may be taken as patients."""

import re

import numpy as np

from scbinn._anndata.access import Data, keys, obs_column
from scbinn._anndata.columns import donor_columns
from scbinn._anndata.labels import plain
from scbinn._data import Dataset

_MAX_PATIENTS = 2000
_MIN_DETECTED = 0.6  # Of the genes in pathways, a bulk sample has most.
_BARCODE = "[ACGT]{8}"
_CELL_COLUMN = re.compile(r"(.*:)?(.*cell.?type.*|leiden.*|louvain.*|seurat_clusters|n(count|feature)_rna)", re.I)


def doubt_about_rows(data: Data, dataset: Dataset, in_pathway: np.ndarray) -> str | None:
    """Return why the rows may not be independent patients. Doubt costs an argument, and trust a false result."""
    for key in donor_columns(data):
        donors = plain(obs_column(data, key, "column"))
        if donors.nunique() < donors.count():
            return f"several have the same {key!r}"
    if dataset.setup.cell_type_key:
        return "they have cell types"
    if find_coordinates(data):
        return "they have places in a tissue"
    if data.obs_names.astype(str).str.contains(_BARCODE).mean() > 0.5:
        return "they are named by cell barcodes"
    for key in filter(_CELL_COLUMN.fullmatch, keys(data, "obs")):
        return f"they have the column {key!r}, as single cells do"
    return sign_of_cells(dataset, in_pathway)


def sign_of_cells(dataset: Dataset, in_pathway: np.ndarray) -> str | None:
    """Return what in the values alone shows that the rows are cells or spots."""
    if dataset.n_cells > _MAX_PATIENTS:
        return f"there are {dataset.n_cells:,} of them"
    detected = _detected_share(dataset, in_pathway)
    if detected < _MIN_DETECTED:
        return f"{1 - detected:.0%} of a typical row's values are zero, as in single cells"
    return None


def find_coordinates(data: Data) -> str | None:
    """Return the key of the rows' places in a tissue: the data's own, or else those of its first modality with any."""
    return next((key for key in keys(data, "obsm") if key.rpartition(":")[2] == "spatial"), None)


def _detected_share(dataset: Dataset, in_pathway: np.ndarray) -> float:
    """Return the median share of pathway genes that are not zero. Mutations are rare, so the fullest kind counts."""
    widths = [len(features.names) for features in dataset.features.values()]
    shares = []
    for modality, counted in zip(dataset.features, np.split(in_pathway, np.cumsum(widths)[:-1]), strict=True):
        features = dataset.features[modality]
        # Every cell has some count of every antibody.
        if counted.any() and not features.antibodies:
            _, values = dataset.matrices[modality].sample()
            shares.append(np.median((values[:, counted] != 0).sum(axis=1)) / counted.sum())
    return float(max(shares, default=1))
