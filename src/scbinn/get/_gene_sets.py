"""The terms that a ranking can list, of any depth, and their features."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

import pandas as pd

from scbinn._anndata.access import Data, check_data
from scbinn._anndata.masks import mask_keys, read_gene_sets
from scbinn._anndata.slots import OF_CELL_TYPES
from scbinn._data import Features, all_features, feature_places, feature_table
from scbinn._priors import GeneSets

from ._names import find_term

_MIN_KEPT = 0.5


class Vocabulary(NamedTuple):
    """The gene `sets` of some masks, over the data's `features`."""

    sets: GeneSets
    features: Mapping[str, Features]

    @classmethod
    def read(cls, data: Data, key: str | None = None) -> Self:
        """Take the masks under a key, by default all."""
        check_data(data)
        keys = [key] if key else mask_keys(data) or ["reactome"]
        sets = GeneSets.joined([read_gene_sets(data, each, None) for each in keys])
        features = all_features(data)
        return cls(sets.with_features(feature_places(data, features)), features)

    def picked(self, terms: Iterable[str]) -> GeneSets:
        """Look up some ids or names."""
        nodes = self.sets.names.rename_axis("id").reset_index(name="name").assign(level=1, modality="")
        places = self.sets.names.index.get_indexer([find_term(nodes, term) for term in terms])
        return GeneSets(self.sets.names.iloc[places], self.sets.members[places])


class GeneSet(NamedTuple):
    """One term, and the ids of its features."""

    id: str
    name: str
    features: pd.Index


def gene_set(data: Data, term: str) -> GeneSet | None:
    """Find a term of any depth in the data's masks, if it has them."""
    if not mask_keys(data):
        return None
    vocabulary = Vocabulary.read(data)
    try:
        sets = vocabulary.picked([term])
    except KeyError:
        return None
    ids = pd.Index(feature_table(vocabulary.features)["id"])
    return GeneSet(sets.names.index[0], sets.names.iloc[0], ids[sets.members.indices])


def features_named(data: Data, names: list[str]) -> list[str]:
    """Put the ids of a term's features in place of its id or name. A feature of the same name comes first."""
    if not mask_keys(data):
        return names
    vocabulary = Vocabulary.read(data)
    sets = vocabulary.sets
    features = feature_table(vocabulary.features)
    terms = set(names) - {*features["id"], *features["name"]}
    picked = sets.with_rows(sets.names.index.isin(terms) | sets.names.isin(terms).to_numpy())
    others = [name for name in names if name not in {*picked.names.index, *picked.names}]
    return [*others, *features["id"].iloc[picked.members.indices]]


def leading_features(data: Data, scores: pd.DataFrame, n_strongest: int) -> list[str] | None:
    """List the ids of an attribution's strongest features, and up to half as many that lead a term which those miss.

    `None` says that the strongest will do.
    """
    is_feature = (scores["level"] == 0) & ~scores["id"].str.startswith(tuple(OF_CELL_TYPES))
    sizes = scores[is_feature].groupby("id", sort=False)["score"].sum().abs()
    strongest = sizes.sort_values(ascending=False, kind="stable").index[:n_strongest]
    if len(strongest) == len(sizes) or not mask_keys(data):
        return None
    vocabulary = Vocabulary.read(data)
    sizes = sizes.reindex(feature_table(vocabulary.features)["id"], fill_value=0)
    credits = abs(vocabulary.sets.members) * sizes.to_numpy()
    shares = (credits / (credits.sum(axis=1)[:, None] + 1e-30)).tocsr()
    is_kept = sizes.index.isin(strongest)
    missed = shares[shares @ is_kept < _MIN_KEPT] * ~is_kept
    priorities = pd.Series(missed.sum(axis=0), sizes.index)
    return [*strongest, *priorities[priorities > 0].nlargest(n_strongest // 2).index]
