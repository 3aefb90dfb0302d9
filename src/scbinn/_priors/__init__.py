"""Ontologies, gene names and layering. Tables only."""

from ._bundle import BUNDLED, bundled_ontology
from ._genes import gene_table, guess_organism, unversioned
from ._hierarchy import Hierarchy, boolean_matrix
from ._layering import LAYERINGS, build_hierarchy
from ._matching import Matching, match_features
from ._ontology import Ontology

__all__ = [
    "BUNDLED",
    "LAYERINGS",
    "Hierarchy",
    "Matching",
    "Ontology",
    "boolean_matrix",
    "build_hierarchy",
    "bundled_ontology",
    "gene_table",
    "guess_organism",
    "match_features",
    "unversioned",
]
