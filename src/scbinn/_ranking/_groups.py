"""One group of cells, such as a cell type: its tests, and its rows of the table."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from scbinn._priors import GeneSets

from ._effects import activities, effect_table
from ._members import Members
from ._pseudobulk import Expression, Sums, with_precision_weights
from ._replicates import LinearModel
from ._shortlist import Family, Shortlist
from ._words import leading_genes

_ONE_WAY_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Group:
    """The `effects` of all terms, and their `family` of tests over the features that are `tested`."""

    model: LinearModel
    effects: pd.DataFrame
    tested: np.ndarray
    modalities: np.ndarray
    family: Family

    @classmethod
    def of(
        cls, sums: list[Sums], model: LinearModel, sets: GeneSets, n_rotations: int, rng: np.random.Generator
    ) -> Self | None:
        """Test the replicates that have cells, given each modality's sums. `None` if they cannot show any effect."""
        has_cells = np.any([modality.has_values for modality in sums], axis=0)
        model = model.among(has_cells)
        if not has_cells.any() or model.degrees_of_freedom < 0:
            return None
        expressions = [Expression.of(modality.rows(has_cells)) for modality in sums]
        tested = np.concatenate([expression.is_tested for expression in expressions])
        if tested.sum() < 2:
            return None
        model = with_precision_weights(model, max(expressions, key=lambda expression: expression.is_tested.sum()))
        contrasts = model.basis @ np.hstack([expression.logs for expression in expressions])[:, tested]
        modalities = np.repeat(np.arange(len(sums)), [len(expression.is_tested) for expression in expressions])[tested]
        for modality in np.unique(modalities):  # Their units differ.
            contrasts[:, modalities == modality] /= (
                np.median(np.linalg.norm(contrasts[:, modalities == modality], axis=0)) + 1e-30
            )
        family = Family.of(contrasts, modalities, _members(sets, tested), n_rotations, rng)
        return cls(model, effect_table(model, activities(expressions, sets.members)), tested, modalities, family)

    def network_family(self, contrasts: np.ndarray, n_rotations: int, rng: np.random.Generator) -> Family:
        """Test a network's gains, for which it does not matter whether a gene rises or falls."""
        members = Members(self.family.members.unsigned)
        contrasts = contrasts[:, self.tested] / np.abs(contrasts).max()
        return Family.of(contrasts, np.zeros_like(self.modalities), members, n_rotations, rng, one_sided=True)

    def table(
        self, of_means: Shortlist, of_network: tuple[Family, Shortlist] | None, features: pd.DataFrame
    ) -> pd.DataFrame:
        """Describe every term. `rank` is a finding's place, and `features` has their `id` and `name`."""
        features = features[self.tested]
        table = self._described(self.family, of_means, features, evidence="mean")
        table = table.join(self.effects).assign(direction=self._directions(of_means))
        findings = list(of_means.findings)
        if of_network is not None:
            family, shortlist = of_network
            other = self._described(family, shortlist, features, evidence="network")
            is_new = (other["padj"] < 1) & (other["padj"] < table["padj"]) & ~table.index.isin(findings)
            is_new = (is_new & (table["explained_by"] < 0)) | (table.index.isin(shortlist.findings))
            table.loc[is_new, other.columns] = other[is_new]
            spans_zero = ~(table["ci_low"] * table["ci_high"] > 0)
            table.loc[is_new & spans_zero, "direction"] = "both"
            findings += shortlist.findings
        return table.assign(rank=pd.Series(range(len(findings)), findings, dtype=float))

    def _described(
        self, family: Family, shortlist: Shortlist, features: pd.DataFrame, *, evidence: str
    ) -> pd.DataFrame:
        """Name the genes of each term. Those of a finding are the ones that no earlier finding took."""
        changes = family.standing.changes
        credits = family.standing.credits if evidence == "mean" else family.standing.credits * (changes > 0)
        names = features["name"].to_numpy(dtype=object)
        words = leading_genes(self._own(shortlist).signs, credits, names, changes if evidence == "mean" else None)
        taken = {term: "; ".join(features["id"][shortlist.owners == term]) for term in shortlist.findings}
        taken_features = [taken.get(term, "") for term in range(len(words))]
        return shortlist.table.join(words).assign(evidence=evidence, features=taken_features)

    def _own(self, shortlist: Shortlist) -> Members:
        signs = self.family.members.signs.copy()
        terms = np.repeat(np.arange(signs.shape[0]), np.diff(signs.indptr))
        signs.data *= ~np.isin(terms, shortlist.findings) | (shortlist.owners[signs.indices] == terms)
        signs.eliminate_zeros()
        return Members(signs)

    def _directions(self, shortlist: Shortlist) -> np.ndarray:
        """Call a term up or down if most of its genes' change goes that way, and its effect does too."""
        shares = self.family.standing.rising_shares(self._own(shortlist))
        effects = self.effects["effect"].to_numpy()
        is_up = (shares >= _ONE_WAY_SHARE) & (effects > 0)
        is_down = (shares <= 1 - _ONE_WAY_SHARE) & (effects < 0)
        return np.select([is_up, is_down], ["up", "down"], "both").astype(object)


def _members(sets: GeneSets, tested: np.ndarray) -> Members:
    return Members(sets.members[:, tested].astype(np.float32).sorted_indices())
