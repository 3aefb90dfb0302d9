"""Public cohorts and ontologies, downloaded once and cached, and a simulator with planted truth."""

from ._cells import kang2018, schulteschrepping2020, triana2021
from ._gene_multiplex import gene_multiplex
from ._her2st import her2st
from ._ontologies import bundled, go, reactome
from ._simulate import simulate
from ._tcga import tcga_glioma, tcga_luad

__all__ = [
    "bundled",
    "gene_multiplex",
    "go",
    "her2st",
    "kang2018",
    "reactome",
    "schulteschrepping2020",
    "simulate",
    "tcga_glioma",
    "tcga_luad",
    "triana2021",
]
