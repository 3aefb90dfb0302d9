import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import joblib
import numpy as np
import pandas as pd
from scipy import sparse, stats

from scbinn._attribution import PathIntegral, References
from scbinn._data import Data
from scbinn._evaluation._many import check_portable, run_all
from scbinn._evaluation._permutations import error_control, relabellings
from scbinn._labels import Label
from scbinn._messages import check_choice, check_count, logger, quietly
from scbinn._training import Batches, FitOptions, Footprint, Outcome, Problem, fit, plan_regions, validation_split
from scbinn.model._binn import fit_options
from scbinn.model._branches import Encoders
from scbinn.model._features import Features
from scbinn.model._inputs import read_problem
from scbinn.model._state import State
from scbinn.nn._kernels import kernel_threads

from ._attribute import PASSES_HELD
from ._attribution_tables import node_tables, summaries
from ._contrast import target_index
from ._study import split_by

_N_STEPS = 32
_N_GENES = 5
_MIN_OVERLAP = 0.8
_LEVEL = 0.05


def rank_pathways(
    data: Data,
    encoders: Encoders = None,
    *,
    target: Label | None = None,
    level: int = 1,
    n_seeds: int = 5,
    n_permutations: int = 40,
    independent_rows: bool = False,
    n_jobs: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress_bar: bool = True,
    rng: int | np.random.Generator | None = 0,
    **train_args: Any,
) -> pd.DataFrame:
    """Rank pathways by their attribution over several seeds, and test each against refits on permuted labels.

    Labels are permuted as they were given: between donors, or within a donor between its samples or its classes. Cells
    are never replicates. The data is not changed.

    Parameters
    ----------
    data, encoders
        As in `model.BINN`.
    target
        As in `attribute`.
    level
        1 is next to the genes.
    n_seeds, n_permutations
        Each is a fit. No p-value can be below `1 / (n_permutations + 1)`.
    independent_rows, n_jobs, checkpoint, progress_bar, rng, train_args
        As in `cross_validate`.

    Returns
    -------
    A frame by term id, ordered by significance, then by `pval`, then by score: `name`; `score`, as in
    `get.attributions` and averaged over the seeds; its 95% interval over seeds, `ci_low` to `ci_high`; `null`, the median score under
    permuted labels; `pval`; `padj`, the false discovery rate; `n_features`; the `genes` that add most to it; and
    `same_as`, the names of the terms that have nearly the same measured features.
    """
    check_count("n_seeds", n_seeds)
    check_count("n_permutations", n_permutations)
    state, generator, options = State.of(data, encoders), np.random.default_rng(rng), fit_options(**train_args)
    unit, problem = split_by(state.setup, independent_rows), read_problem(data, state)[1]
    if any(branch.encoder.mask != "prior" for branch in state.design.branches.values()):
        raise ValueError("The units of a dense or shuffled mask are not pathways, so there are none to rank.")
    nodes, outcome = node_tables(state.features, state.design), problem.outcome
    check_choice("level", level, range(1, len(next(iter(nodes.values())))))
    check_portable(problem, n_jobs)
    index, (terms, members) = target_index(outcome.classes, target), _terms(nodes, problem, level)

    permuted = relabellings(
        outcome, problem.cohort.case_order, n_permutations, index, generator, pooled=state.design.pooled
    )
    if 1 / (len(permuted) + 1) >= _LEVEL:
        cause = f"the groups of {unit} can be relabelled in only {len(permuted)} other way(s)"
        logger.warning(
            f"No term can reach padj < {_LEVEL}: "
            + (
                f"{cause}. There are too few of them."
                if len(permuted) < n_permutations
                else "raise n_permutations to 20."
            )
        )
    outcomes, seed = [outcome] * n_seeds + permuted, int(generator.integers(2**31))
    ranking = _Ranking(problem, outcomes, state.features, options, index, level, seed)
    shared = joblib.hash((problem.mark(), repr(options), index, level, seed))
    marks = {job: f"{shared} {job} {joblib.hash(each)}" for job, each in enumerate(outcomes)}
    results = run_all(_Ranking.run, ranking, marks, n_jobs=n_jobs, checkpoint=checkpoint, progress_bar=progress_bar)

    scores = np.stack([pd.Series(r["scores"], r["ids"]).reindex(terms.index, fill_value=0) for r in results.values()])
    real, null = scores[:n_seeds], scores[n_seeds:]
    score = real.mean(axis=0)
    margin = stats.t.ppf(0.975, n_seeds - 1) * stats.sem(real) if n_seeds > 1 else np.nan
    pval, padj = error_control(score, null)
    features = next(iter(nodes.values()))[0].set_index("id")["name"]
    carried = pd.concat(
        [pd.DataFrame({key: results[job][key] for key in ["term", "feature", "flow"]}) for job in range(n_seeds)]
    )
    carried = carried.groupby(["term", "feature"], as_index=False)["flow"].sum().query("flow > 0")
    leading = carried.sort_values("flow", ascending=False, kind="stable").groupby("term").head(_N_GENES)
    genes = leading["feature"].map(features).groupby(leading["term"]).agg(list)
    table = terms.assign(
        score=score,
        ci_low=score - margin,
        ci_high=score + margin,
        null=np.median(null, axis=0) if len(null) else np.nan,
        pval=pval,
        padj=padj,
        n_features=members.sum(axis=1),
        genes=[genes.get(term, []) for term in terms.index],
        same_as=_same_as(members, terms["name"].to_numpy()),
    )
    return table.iloc[np.lexsort((-score, pval, padj >= _LEVEL))]


@dataclass(frozen=True)
class _Ranking:
    """A problem, and its labels for each fit."""

    problem: Problem
    outcomes: list[Outcome]
    features: Mapping[str, Features]
    options: FitOptions
    target: int
    level: int
    seed: int

    def __sizeof__(self) -> int:
        return self.problem.n_bytes

    def run(self, job: int) -> dict[str, np.ndarray]:
        """Fit and attribute. Returns the terms' `ids` and `scores`, and what each `feature` adds to each `term`."""
        problem, rng = replace(self.problem, outcome=self.outcomes[job]), np.random.default_rng([self.seed, job])
        cohort, outcome = problem.cohort, problem.outcome
        with quietly(), kernel_threads():
            validation = validation_split(cohort, outcome, cohort.covered, self.options.held_out, rng)
            fitted = fit(problem, cohort.covered & ~validation, validation, self.options, rng)
            regions = plan_regions(
                cohort, cohort.covered, Footprint.of(fitted.design, cohort, copies=PASSES_HELD), None
            )
            batches, sides = Batches.load(cohort, fitted.scalers, regions), outcome.values
            if outcome.task == "survival":
                sides = fitted.network.predict(batches, len(sides))[:, 0].numpy()
            if not outcome.classes:
                sides = np.where(np.isnan(sides), np.nan, sides > np.nanmean(sides))
            references = References(
                {
                    name: means.of(np.arange(len(means.sizes)) != self.target)
                    for name, means in fitted.class_means.items()
                }
            )
            path = PathIntegral(fitted.network, cohort, batches, references, self.target, sides == self.target)
            found = path.integrate(_N_STEPS).flows
        nodes, flows = summaries(node_tables(self.features, fitted.design), fitted.design, found, "")
        scores, carried = nodes[nodes["level"] == self.level].groupby("id")["score"].sum(), flows[flows["level"] == 0]
        for above in range(1, self.level):
            carried = _passed_up(carried, flows[flows["level"] == above])
        texts = {"ids": scores.index, "term": carried["target"], "feature": carried["source"]}
        numbers = {"scores": scores.to_numpy(), "flow": carried["flow"].to_numpy()}
        return numbers | {key: column.to_numpy(dtype=str) for key, column in texts.items()}


def _passed_up(carried: pd.DataFrame, edges: pd.DataFrame) -> pd.DataFrame:
    """Split what each feature adds to a unit among that unit's parents, by the sizes of the edges to them."""
    sizes = edges["flow"].abs() + 1e-300
    shares = edges.assign(flow=sizes / sizes.groupby([edges["branch"], edges["source"]]).transform("sum"))
    paths = carried.merge(shares, left_on=["branch", "target"], right_on=["branch", "source"], suffixes=("", "_up"))
    return paths[["branch", "source"]].assign(target=paths["target_up"], flow=paths["flow"] * paths["flow_up"])


def _terms(
    nodes: Mapping[str, list[pd.DataFrame]], problem: Problem, level: int
) -> tuple[pd.DataFrame, sparse.csr_array]:
    """List a level's annotated terms over all branches, and which features reach each."""
    tables, reaches = [levels[level] for levels in nodes.values()], []
    for _, hierarchy in problem.design.branches.values():
        reaches.append(hierarchy.masks[0])
        for mask in hierarchy.masks[1:level]:
            reaches[-1] = mask @ reaches[-1]
    table = pd.concat(tables, ignore_index=True)
    kept = (table["annotated"] & ~table["id"].duplicated()).to_numpy()
    return table[kept].set_index("id")[["name"]], sparse.vstack(reaches, "csr")[kept].astype(int)


def _same_as(members: sparse.csr_array, names: np.ndarray) -> list[list[str]]:
    common, sizes = (members @ members.T).tocoo(), members.sum(axis=1)
    alike = (common.data >= _MIN_OVERLAP * (sizes[common.row] + sizes[common.col] - common.data)) & (
        common.row != common.col
    )
    others = pd.Series(names[common.col[alike]]).groupby(common.row[alike]).agg(sorted)
    return [others.get(term, []) for term in range(len(names))]
