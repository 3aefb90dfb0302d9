"""From a dataset to the table of `tl.rank_pathways`."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import stats

from scbinn._anndata.labels import Label, plain
from scbinn._anndata.slots import ABUNDANCE
from scbinn._attribution import feature_table
from scbinn._base.cell_filter import plain_cells
from scbinn._base.messages import ALPHA, Refusal, examples, logger
from scbinn._data import Dataset
from scbinn._estimators import BINNEstimator
from scbinn._evaluation import RunOptions
from scbinn._predictor import Branch
from scbinn._priors import GeneSets
from scbinn._tasks import task_of

from ._effects import abundance_table, differences_between_groups
from ._groups import Group
from ._network_evidence import network_contrasts
from ._pseudobulk import Sums, sum_cells, with_one_composition
from ._replicates import Replicates
from ._words import same_as

COLUMNS = """
    name group effect ci_low ci_high direction padj explained_by genes rests_on evidence padj_between score null pval
    n_features same_as features target
""".split()  # noqa: SIM905
_MAX_GROUPS = 200


@dataclass(frozen=True)
class RankOptions:
    """The arguments of `tl.rank_pathways`. `unit` names what a replicate is."""

    target: int
    by: str | None
    n_seeds: int
    n_rotations: int
    independent_rows: bool
    unit: str
    run: RunOptions


def rank_terms(
    dataset: Dataset, estimator: BINNEstimator, sets: GeneSets, options: RankOptions, rng: np.random.Generator
) -> pd.DataFrame:
    """Test the terms in the cells that a network reads, all together or group by group."""
    replicates = Replicates.of(dataset, options.target, independent_rows=options.independent_rows)
    replicates = replicates.within(estimator.architecture.coverage(dataset).is_read)
    target = task_of(dataset).class_name(options.target)
    _check_design(replicates, options, target)
    codes, kinds = _cell_kinds(dataset, replicates, options.by)
    sums = _sums(dataset, replicates, codes, kinds, options.by)
    seed = int(rng.integers(2**31))
    found = {
        name: Group.of(own, replicates.model, sets, options.n_rotations, np.random.default_rng(seed))
        for name, own in sums.items()
    }
    groups = {name: group for name, group in found.items() if group is not None}
    _check_groups(found, options)

    estimators = [_reading(estimator, options.by, name) for name in groups]
    gains = network_contrasts(dataset, estimators, options.target, options.n_seeds, options.run, seed)
    of_networks = {
        name: group.network_family(contrasts, options.n_rotations, rng)
        for (name, group), contrasts in zip(groups.items(), gains, strict=True)
        if contrasts is not None
    }
    abundance = _abundance(replicates, codes, kinds)

    families = [group.family for group in groups.values() if group.family.test is not None] + list(of_networks.values())
    pvals = [family.pval for family in families] + ([] if abundance is None else [abundance["padj"].min()])
    factor, least = _across_families(np.array(pvals))
    least_of = dict(zip(families, least, strict=False))
    features = feature_table(estimator.architecture)
    alike = same_as(sets)
    tables = []
    for name, group in groups.items():
        of_means = group.family.shortlist(factor, least_of.get(group.family, 1))
        of_network = None
        if name in of_networks:
            family = of_networks[name]
            of_network = family, family.shortlist(factor, least_of[family], of_means.owners)
        table = group.table(of_means, of_network, features)
        table["explained_by"] = np.append(sets.names.index, "")[table["explained_by"]]
        table = table.assign(name=sets.names.to_numpy(), group=name, n_features=sets.sizes, same_as=alike)
        tables.append(table.set_axis(sets.names.index))
    table = pd.concat(tables)
    table["padj_between"] = differences_between_groups(table)
    if abundance is not None:
        table = pd.concat([table, abundance.assign(padj=np.clip(factor * abundance["padj"], least[-1], 1))])
    return _finished(table.assign(target=target), options.by)


def _check_design(replicates: Replicates, options: RankOptions, target: str) -> None:
    degrees_of_freedom = replicates.model.degrees_of_freedom
    if degrees_of_freedom < 0:
        raise Refusal(
            f"Among the {len(replicates):,} replicates of {options.unit}, the batches and covariates leave nothing of "
            "the label. Adjust for fewer."
        )
    pairing = f", each compared within its {options.unit}" if replicates.is_paired else ""
    logger.info(
        f"Ranking pathways for {target!r}: {len(replicates):,} replicates{pairing}, with {degrees_of_freedom:,} "
        "degrees of freedom."
    )
    if not degrees_of_freedom:
        logger.warning(f"No term can reach padj < {ALPHA}: there are too few replicates of {options.unit} for a test.")
    elif (options.n_rotations + 1) * ALPHA <= 1:
        logger.warning(f"No term can reach padj < {ALPHA}: raise n_permutations.")


def _cell_kinds(dataset: Dataset, replicates: Replicates, by: str | None) -> tuple[np.ndarray, list[Label]]:
    """Return each cell's place among the groups of `by` or the cell types, or -1, and their names.

    Cell types that go with the label, as when they are the label, are no composition to allow for.
    """
    key = by or dataset.setup.cell_type_key
    if key is None:
        return np.zeros(dataset.n_cells, dtype=int), []
    codes, kinds = pd.factorize(plain(dataset.annotations[key]).where(replicates.of_cell >= 0), sort=True)
    if by is not None and not 0 < len(kinds) <= _MAX_GROUPS:
        raise Refusal(f"by={by!r} has {len(kinds):,} different values, and must have from 1 to {_MAX_GROUPS}.")
    labels = pd.Series(replicates.model.label[replicates.of_cell[codes >= 0]])
    if by is None and labels.groupby(codes[codes >= 0]).nunique().max() == 1:
        return np.zeros(dataset.n_cells, dtype=int), []
    return codes, list(kinds)


def _sums(
    dataset: Dataset, replicates: Replicates, codes: np.ndarray, kinds: list[Label], by: str | None
) -> dict[Label, list[Sums]]:
    """Return each modality's sums by group. Without `by`, the one group is named ""."""
    n_codes = len(kinds) + 1  # The last is for cells of no kind.
    rows = np.where(replicates.of_cell >= 0, replicates.of_cell * n_codes + codes % n_codes, -1)
    by_modality = [
        sum_cells(matrix, rows, len(replicates) * n_codes, dataset.setup.normalize_of(modality))
        for modality, matrix in dataset.matrices.items()
    ]
    if by is None:
        return {"": [with_one_composition(sums, n_codes) if kinds else sums for sums in by_modality]}
    return {kind: [sums.rows(slice(code, None, n_codes)) for sums in by_modality] for code, kind in enumerate(kinds)}


def _check_groups(groups: dict[Label, Group | None], options: RankOptions) -> None:
    untested = [name for name, group in groups.items() if group is None or group.family.test is None]
    if not any(groups.values()):
        within = f" within any group of by={options.by!r}" if options.by else ""
        raise Refusal(f"There is nothing to compare{within}: the label, or else the values, do not vary.")
    if options.by and untested:
        logger.warning(f"Too few replicates have cells of {examples(untested, 20)} to test those.")


def _reading(estimator: BINNEstimator, by: str | None, name: Label) -> BINNEstimator:
    """Return a model that reads one group's cells, and has a network only if that adds to a linear path."""
    branches = {}
    for branch, (encoder, hierarchy) in estimator.architecture.branches.items():
        cells = plain_cells(encoder.cells)
        if by is not None:
            if name not in cells.get(by, [name]):
                continue
            cells[by] = [name]
        branches[branch] = Branch(replace(encoder, cells=cells or None, linear_path=True), hierarchy)
    architecture = replace(estimator.architecture, branches=branches, needs_network=False)
    return BINNEstimator(architecture, replace(estimator.options, is_tested_later=True))


def _abundance(replicates: Replicates, codes: np.ndarray, kinds: list[Label]) -> pd.DataFrame | None:
    """Return a row for each kind of cell, if most replicates have several."""
    is_counted = (codes >= 0) & (replicates.of_cell >= 0)
    if len(kinds) < 2:
        return None
    n_cells = np.zeros((len(replicates), len(kinds)))
    np.add.at(n_cells, (replicates.of_cell[is_counted], codes[is_counted]), 1)
    has_cells = n_cells.sum(axis=1) > 0
    model = replicates.model.among(has_cells)
    if np.mean(np.count_nonzero(n_cells, axis=1) > 1) < 0.5 or model.degrees_of_freedom < 1:
        return None
    table = abundance_table(model, n_cells[has_cells]).set_axis([f"{ABUNDANCE}:{kind}" for kind in kinds])
    return table.assign(
        name=[f"Abundance of {kind}" for kind in kinds],
        group=kinds,
        direction=np.where(table["effect"] > 0, "up", "down"),
        evidence="abundance",
        n_features=0,
        rank=np.inf,
        **dict.fromkeys(["explained_by", "genes", "rests_on", "same_as", "features"], ""),
    )


def _across_families(pvals: np.ndarray) -> tuple[float, np.ndarray]:
    """Select families by their false discovery rate, and test within them (Benjamini and Bogomolov 2014).

    Returns the factor for p-values within a family, and each family's own adjusted p-value.
    """
    if not len(pvals):
        return 1.0, pvals
    adjusted = stats.false_discovery_control(pvals)
    return len(pvals) / max(int(np.sum(adjusted < ALPHA)), 1), adjusted


def _finished(table: pd.DataFrame, by: str | None) -> pd.DataFrame:
    """Put the findings first, then the terms that they explain, and then the rest."""
    is_significant = table["padj"] < ALPHA
    is_finding = is_significant & (table["explained_by"] == "")
    order = np.lexsort(
        (-table["score"], table["rank"].where(is_finding, 0), table["padj"] == 1, ~is_significant, ~is_finding)
    )
    table = table.iloc[order][COLUMNS].rename_axis("id")
    logger.info(
        f"{is_finding.sum():,} finding(s), which account for {(is_significant & ~is_finding).sum():,} other term(s)."
    )
    return table if by else table.drop(columns=["group", "padj_between"])
