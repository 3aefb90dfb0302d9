"""A model's features, and where they are in new data."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique

from scbinn._anndata.access import Data, feature_names, modalities, qualified
from scbinn._anndata.kinds import declared_kinds
from scbinn._anndata.masks import gene_labels, mask_keys, mask_params, modality_kinds, read_mapping
from scbinn._base.messages import examples, logger, of
from scbinn._priors import Hierarchy, antibody_targets, gene_table, guess_organism, unversioned

_MIN_LIBRARY = 30


@dataclass(frozen=True)
class Features:
    """The names of one modality's inputs, in the model's own order, and how to read such names.

    `data_order` has the column of each in the training data.
    """

    names: list[str]
    gene_symbols: str | None
    organism: str
    antibodies: bool
    data_order: list[int]

    @property
    def are_genes(self) -> bool:
        """Whether the gene tables know other names for these. Two antibodies to one gene are not the same feature."""
        return self.organism != "other" and not self.antibodies

    @property
    def share_a_total(self) -> bool:
        """Whether they may be parts of one library. A few values that are mostly no genes, as lab tests, are not."""
        if len(self.names) == 1:
            return False
        if len(self.names) >= _MIN_LIBRARY or not self.are_genes:
            return True
        n_genes = sum(bool(found.genes) for found in gene_table(self.organism).resolve(self.names))
        return 2 * n_genes > len(self.names)

    def locate(self, adata: AnnData, modality: str, *, fill_missing: bool) -> np.ndarray:
        """Return the model's columns of `adata`, with -1 for those that are to be filled."""
        positions = self._locate(adata)
        absent = positions < 0
        if absent.all() or (absent.any() and not fill_missing):
            remedy = "Pass fill_missing=True to predict them from the others."
            if absent.all():
                remedy = "Use the same names as in training."
            raise ValueError(
                f"The data lacks {absent.sum():,} of the model's {len(absent):,} features{of(modality)}, such as "
                f"{examples(np.array(self.names)[absent])}; its own include {examples(adata.var_names, 3)}. {remedy}"
            )
        return positions

    def readable(self) -> list[str]:
        """Return the names, with symbols in place of ids."""
        if not self.are_genes:
            return self.names
        resolved = zip(self.names, gene_table(self.organism).resolve(self.names), strict=True)
        return [";".join(found.genes) if found.status in {"id", "date"} else name for name, found in resolved]

    def _locate(self, adata: AnnData) -> np.ndarray:
        names = _identities(adata, self.gene_symbols if self.gene_symbols in adata.var else None)
        names = self._without_namesakes(names, declared_kinds(adata))
        places = {name: place for place, name in enumerate(_numbered(names))}
        order = np.argsort(self.data_order)
        positions = np.empty(len(order), dtype=int)
        positions[order] = [places.get(name, -1) for name in _numbered([self.names[index] for index in order])]

        ours = Counter(self.names)
        theirs = Counter(names)
        repeated = [name for name in ours if theirs[name] and max(ours[name], theirs[name]) > 1]
        in_order = (np.diff(positions[order][positions[order] >= 0]) > 0).all()
        if repeated and not (in_order and all(ours[name] == theirs[name] for name in repeated)):
            raise ValueError(
                f"{examples(repeated)} name(s) several columns, and the features are not laid out as in training, so "
                "the columns cannot be told apart. Give them distinct names that are the same in both datasets."
            )
        if (positions < 0).any() and self.organism != "other":
            self._locate_by_target(names, positions)
        return positions

    def _without_namesakes(self, names: list[str], kinds: list[str | None]) -> list[str]:
        """Blank the names of guides, antibodies and the like among genes, which must not stand in for those."""
        if self.antibodies or "gene" not in kinds:
            return names
        genes = {name for name, kind in zip(names, kinds, strict=True) if kind in {None, "gene"}}
        # A model may have been told to read some.
        others_read = set(self.names) - genes
        return [
            name if kind in {None, "gene"} or name in others_read else ""
            for name, kind in zip(names, kinds, strict=True)
        ]

    def _locate_by_target(self, names: list[str], positions: np.ndarray) -> None:
        """Fill in features that the new data spells differently, where both sides have one column for the target."""
        spare = np.setdiff1d(np.arange(len(names)), positions)
        if not len(spare) or (self.are_genes and guess_organism(names) != self.organism):
            return
        ours = self._targets(self.names)
        theirs = self._targets(names)
        lacking = np.flatnonzero(positions < 0)
        wanted = Counter(ours[index] for index in lacking)
        offered = Counter(theirs[place] for place in spare)
        places = {theirs[place]: place for place in spare}
        found = [index for index in lacking if wanted[ours[index]] == offered[ours[index]] == 1]
        positions[found] = [places[ours[index]] for index in found]
        if found:
            target = "gene" if self.are_genes else "target"
            logger.info(f"Matched {len(found):,} features under other names of the same {target}.")

    def _targets(self, names: list[str]) -> list[tuple[str, ...]]:
        if self.antibodies:
            return antibody_targets(names, self.organism)
        resolved = zip(names, gene_table(self.organism).resolve(names), strict=True)
        return [found.genes or (unversioned(name),) for name, found in resolved]


def wired_features(data: Data, hierarchies: Mapping[str, Hierarchy]) -> tuple[dict[str, Features], np.ndarray]:
    """Take the features that have an edge under some mask key, and return their places among all the data's too.

    They are sorted by modality and gene, so that a seed means the same for any order or spelling.
    """
    for key, hierarchy in hierarchies.items():
        if not hierarchy.masks[0].nnz:
            raise ValueError(f"No feature is left in the masks {key!r}. Run sb.pp.pathway_masks again.")
    is_wired = np.logical_or.reduce([hierarchy.is_wired() for hierarchy in hierarchies.values()])
    adatas = modalities(data)
    starts = _starts(data)
    features = {}
    for modality, adata in sorted(adatas.items()):
        columns = np.flatnonzero(is_wired[starts[modality] : starts[modality] + adata.n_vars]).tolist()
        if columns:
            key = next(key for key in hierarchies if key in mask_keys(adata))
            features[modality] = _sorted_features(adata, key, columns)
    return features, feature_places(data, features)


def feature_places(data: Data, features: Mapping[str, Features]) -> np.ndarray:
    """Return the places of some of the data's own features among all of them."""
    starts = _starts(data)
    return np.concatenate([starts[modality] + np.array(own.data_order) for modality, own in features.items()])


def all_features(data: Data) -> dict[str, Features]:
    """Take every input of the modalities that have masks or, if none has, of all. They are sorted as if wired."""
    adatas = modalities(data)
    features = {}
    for modality, adata in sorted(adatas.items()):
        kinds = modality_kinds(modality, adata)
        columns = kinds.inputs.tolist()
        if columns and mask_keys(adata):
            features[modality] = _sorted_features(adata, mask_keys(adata)[0], columns)
        elif columns and not mask_keys(data):
            names = np.array(_identities(adata, None))[columns].tolist()
            features[modality] = Features(names, None, guess_organism(names), kinds.antibodies, columns)
    return features


def feature_table(features: Mapping[str, Features]) -> pd.DataFrame:
    """List the features with their `id`, readable `name` and `modality`."""
    rows = []
    for modality, own in features.items():
        suffix = f" ({modality})" if len(features) > 1 else ""
        for name, readable in zip(make_index_unique(pd.Index(own.names)), own.readable(), strict=True):
            rows.append((qualified(modality, name), readable + suffix, modality))
    return pd.DataFrame(rows, columns=["id", "name", "modality"])


def _starts(data: Data) -> dict[str, int]:
    adatas = modalities(data)
    return dict(zip(adatas, accumulate((adata.n_vars for adata in adatas.values()), initial=0), strict=False))


def _sorted_features(adata: AnnData, mask_key: str, columns: list[int]) -> Features:
    params = mask_params(adata, mask_key)
    gene_symbols = params.get("gene_symbols")
    genes = gene_labels(read_mapping(adata, mask_key))
    names = _identities(adata, gene_symbols)
    columns = sorted(columns, key=lambda column: (genes[column], names[column]))
    sorted_names = [names[column] for column in columns]
    return Features(sorted_names, gene_symbols, params["organism"], params["antibodies"], columns)


def _identities(adata: AnnData, gene_symbols: str | None) -> list[str]:
    """Name features as the masks do. Beside a symbol column, `var_names` may be mere row numbers."""
    names = feature_names(adata, gene_symbols)
    counts = Counter(names)
    return [
        name if counts[name] == 1 or name == index or index.isdecimal() else f"{name} ({index})"
        for name, index in zip(names, map(str, adata.var_names), strict=True)
    ]


def _numbered(names: list[str]) -> list[tuple[str, int]]:
    seen: Counter[str] = Counter()
    numbered = []
    for name in names:
        numbered.append((name, seen[name]))
        seen[name] += 1
    return numbered
