"""From a study to the table of `tl.rank_pathways`."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from scbinn._base.messages import ALPHA, logger
from scbinn._data import feature_table
from scbinn._estimators import BINNEstimator
from scbinn._evaluation import RunOptions
from scbinn._priors import GeneSets

from ._abundance import abundance_rows
from ._between import differences_between
from ._families import across_families
from ._network_evidence import network_gains
from ._shortlist import Family
from ._study import Study
from ._terms import Terms
from ._words import same_as

COLUMNS = """
    name group effect ci_low ci_high at direction padj explained_by genes rests_on evidence padj_between stands_out
    hinges_on survives score null pval n_target n_reference n_cells_target n_cells_reference left_out n_features same_as
    features target reference comparison
""".split()  # noqa: SIM905
_MIN_REACHED = 10  # rotations, behind a p-value that decides anything


@dataclass(frozen=True)
class RankOptions:
    """The arguments of `tl.rank_pathways` that are no part of the question."""

    n_seeds: int
    n_rotations: int
    run: RunOptions
    seed: int


def rank_terms(study: Study, estimator: BINNEstimator, sets: GeneSets, options: RankOptions) -> pd.DataFrame:
    """Test the terms in each comparison, in all cells together or group by group."""
    terms = {
        (place, group.name): Terms.of(group, study.wholes[place][0], sets, options.n_rotations, options.seed)
        for place, group in study.groups("pathways")
    }
    gains = network_gains(study, estimator, list(terms), options.n_seeds, options.run, options.seed)
    families: dict[Hashable, Family] = {key: each.family for key, each in terms.items() if each.family.is_tested}
    families |= {("network", *key): terms[key].network_family(changes) for key, changes in gains.items()}
    shares = {
        place: rows
        for place, (whole, _) in study.wholes.items()
        if (rows := abundance_rows(whole.comparison, study.kinds.n_cells[:, :-1], study.kinds.names)) is not None
    }
    families, factor, least = _selected(families, {place: rows["padj"].min() for place, rows in shares.items()})

    features = feature_table(study.dataset.features)
    described = {"name": sets.names.to_numpy(), "n_features": sets.sizes, "same_as": same_as(sets)}
    between = {
        place: differences_between([each.influences for (own, _), each in terms.items() if own == place])
        for place in study.wholes
    }
    tables = []
    for key, each in terms.items():
        of_means = families.get(key, each.family).shortlist(factor, least.get(key, 1))
        of_network = None
        if family := families.get(("network", *key)):
            of_network = family, family.shortlist(factor, least["network", *key], of_means.owners)
        table = each.table(of_means, of_network, features).assign(padj_between=between[key[0]], **described)
        table["explained_by"] = np.append(sets.names.index, "")[table["explained_by"]]
        table["hinges_on"] = np.append(study.samples.names, "")[table["hinges_on"]]
        tables.append(study.labelled(table.set_axis(sets.names.index), key[0]))
    for place, rows in shares.items():
        tables.append(study.labelled(rows.assign(padj=np.clip(factor * rows["padj"], least[place], 1)), place))
    return study.with_columns(_ordered(pd.concat(tables)), COLUMNS)


def _selected(
    families: dict[Hashable, Family], other_pvals: dict[Hashable, float]
) -> tuple[dict[Hashable, Family], float, dict[Hashable, float]]:
    """Return the families, the factor for p-values within them, and each one's own adjusted p-value.

    The more families there are, the smaller a p-value has to be. Those that may be that small get more rotations.
    """
    while True:
        pvals = {key: family.pval for key, family in families.items()} | other_pvals
        factor, adjusted = across_families(np.array(list(pvals.values())))
        refined = {
            key: family.refined()
            for key, family in families.items()
            if family.n_rotations * max(pvals[key], ALPHA / factor) < _MIN_REACHED - 1
        }
        if not refined:
            return families, factor, dict(zip(pvals, adjusted, strict=True))
        families = families | refined


def _ordered(table: pd.DataFrame) -> pd.DataFrame:
    """Put the findings first, then the terms that they explain, and then the rest."""
    is_significant = table["padj"] < ALPHA
    is_finding = is_significant & (table["explained_by"] == "")
    order = np.lexsort(
        (-table["score"], table["rank"].where(is_finding, 0), table["padj"] == 1, ~is_significant, ~is_finding)
    )
    logger.info(
        f"{is_finding.sum():,} finding(s), which account for {(is_significant & ~is_finding).sum():,} other term(s)."
    )
    return table.iloc[order]
