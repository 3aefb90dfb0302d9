"""Ontologies, gene names and layering. Tables only."""

from ._antibodies import antibody_targets, looks_like_antibodies, resolve_antibodies
from ._bundle import BUNDLED, bundled_ontology, read_table
from ._gene_sets import GeneSets
from ._genes import gene_table, guess_organism, unversioned
from ._hierarchy import Hierarchy, boolean_matrix
from ._kinds import NOT_INPUTS, declared_kind, named_kinds
from ._layering import LAYERINGS, MAX_LEVELS, build_hierarchy
from ._matching import Matching, match_features
from ._ontology import Ontology
