"""Prepare an AnnData or a MuData: pathway masks and cell graphs."""

from ._masks import pathway_masks
from ._neighbors import neighbors, spatial_neighbors

__all__ = ["neighbors", "pathway_masks", "spatial_neighbors"]
