"""The terms' tests in one group of cells, and their rows of the table."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from scbinn._anndata.labels import Label
from scbinn._experiment import activities
from scbinn._priors import GeneSets

from ._between import Influence
from ._changes import Changes
from ._groups import Group, fitted
from ._members import Members
from ._shortlist import Family, Shortlist
from ._words import leading_genes

_ONE_WAY_SHARE = 0.75


@dataclass(frozen=True, eq=False)
class Terms:
    """The `effects` of all terms in a group of cells, and the `family` of their tests on the `tested` features.

    `influences` are by setting of the comparison.
    """

    name: Label
    effects: pd.DataFrame
    influences: dict[int, Influence]
    tested: np.ndarray
    family: Family

    @classmethod
    def of(cls, group: Group, whole: Group, sets: GeneSets, n_rotations: int, seed: int) -> Self:
        """Fit each term's activity, and prepare the tests. The `whole` is the same comparison in all cells."""
        logs = group.logs
        signs = None
        if group.comparison.is_whole:
            signs = np.sign(
                group.effect_table([fitted(model, logs) for model in group.effects.values()])["effect"].array
            )
        changes = Changes(group.tests, logs, group.modalities, signs).on_one_scale()
        members = Members(sets.members[:, group.tested].astype(np.float32).sorted_indices())
        typical = [
            np.mean(each.untrended if each.amounts is None else each.amounts, axis=0) for each in whole.expressions
        ]
        values = activities(group.expressions, sets.members, typical)
        effects = group.effect_table([fitted(model, values) for model in group.effects.values()])
        influences = {place: Influence.of(model, values) for place, model in group.effects.items()}
        return cls(group.name, effects, influences, group.tested, Family(changes, members, n_rotations, seed))

    def network_family(self, gains: Changes) -> Family:
        """Test a network's gains, for which it does not matter whether a gene rises or falls."""
        changes = replace(gains, values=gains.values[:, self.tested], modalities=gains.modalities[self.tested])
        return replace(self.family, changes=changes.on_one_scale(), members=Members(self.family.members.unsigned))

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
            table.loc[is_new, other.columns] = other[is_new].assign(hinges_on=-1)
            spans_zero = ~(table["ci_low"] * table["ci_high"] > 0)
            table.loc[is_new & spans_zero, "direction"] = "both"
            findings += shortlist.findings
        return table.assign(rank=pd.Series(range(len(findings)), findings, dtype=float))

    def _described(
        self, family: Family, shortlist: Shortlist, features: pd.DataFrame, *, evidence: str
    ) -> pd.DataFrame:
        """Name the genes of each term. Those of a finding are the ones that no earlier finding took."""
        changes = family.changes.standing.changes
        credits = (
            family.changes.standing.credits if evidence == "mean" else family.changes.standing.credits * (changes > 0)
        )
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
        shares = self.family.changes.standing.rising_shares(self._own(shortlist))
        effects = self.effects["effect"].to_numpy()
        is_up = (shares >= _ONE_WAY_SHARE) & (effects > 0)
        is_down = (shares <= 1 - _ONE_WAY_SHARE) & (effects < 0)
        return np.select([is_up, is_down], ["up", "down"], "both").astype(object)
