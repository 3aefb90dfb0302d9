"""From principal axes to programmes, each under the name of a term that leads it or else of its genes."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, stats

from scbinn._base.messages import ALPHA
from scbinn._priors import GeneSets
from scbinn._ranking import Members, Standing

from ._components import varimax

_N_LEADING = 10
_N_IN_NAME = 3
_MIN_OWN = 3  # of the leading genes
_MIN_FIT = 0.25  # the correlation of a programme's loadings with a term's members
_MIN_LOG_BAYES_FACTOR = 3.0
_TERMS_PER_AXIS = 4


class Program(NamedTuple):
    """The `weights` that give a cell's score, the genes' `loadings` on it, its `variance`, and its `term` or -1."""

    weights: np.ndarray
    loadings: np.ndarray
    variance: float
    term: int


def rotated_programs(loadings: np.ndarray, sets: GeneSets) -> list[Program]:
    """Rotate the axes until each has few genes. The scores stay uncorrelated."""
    rotation = varimax(loadings)
    rotation *= np.sign(((loadings @ rotation) ** 3).sum(axis=0))
    rotated = loadings @ rotation
    variances = np.square(rotated).sum(axis=0)
    weights = loadings / np.square(loadings).sum(axis=0) @ rotation * np.sqrt(variances)
    fits = np.column_stack([_fits(own, sets.members) for own in rotated.T])
    terms = np.full(len(variances), -1)
    for axis in np.argsort(-fits.max(axis=0)):
        if fits[:, axis].max() >= _MIN_FIT and fits[:, axis].argmax() not in terms:
            terms[axis] = fits[:, axis].argmax()
    return [Program(*fields) for fields in zip(weights.T, rotated.T, variances, terms, strict=True)]


def split_programs(
    loadings: np.ndarray, variances: np.ndarray, sets: GeneSets, units: np.ndarray, modalities: np.ndarray
) -> list[Program]:
    """Share each axis out among the terms that stand out along it, as the ranking would list them.

    Few rows cannot tell apart the processes that move together, so only the terms can. `units` has what a change of 1
    in each feature's own values is among the `loadings`.
    """
    is_used = units > 0
    members = Members(sets.members[:, is_used].astype(np.float32).sorted_indices())
    contrasts = (loadings[is_used] / units[is_used, None]).T
    is_free = is_used.copy()
    programs = []
    for axis, own in enumerate(loadings.T[: len(variances)]):
        standing = Standing(np.roll(contrasts, -axis, axis=0), modalities[is_used], one_sided=False)
        parts = {}
        for term, score in _standing_out(standing, members, is_free, is_used):
            signs = sets.members[[term]].toarray()[0]
            part = _led_by(own, signs, is_free)
            is_free &= (part == 0) & (signs == 0)
            parts[term] = part, score**2
        total = sum(share for _, share in parts.values())
        for term, (part, share) in (parts or {-1: (own, 1)}).items():
            variance = variances[axis] * share / (total or 1)
            programs.append(Program(part * np.sqrt(variance) / abs(part @ own), part, variance, term))
    return programs


def describe(programs: list[Program], sets: GeneSets, genes: np.ndarray) -> pd.DataFrame:
    """Return a row for each, by id: its `name`, its leading `genes`, and those of them that are `outside` its term."""
    rows = {}
    for place, program in enumerate(programs, start=1):
        leading = leading_genes(program.loadings)
        row = {"name": ", ".join(genes[leading[:_N_IN_NAME]]), "genes": ", ".join(genes[leading]), "outside": ""}
        if program.term < 0:
            rows[f"program:{place}"] = row | {"annotated": False}
            continue
        outside = ", ".join(genes[leading[~np.isin(leading, sets.members[[program.term]].indices)]])
        name = sets.names.iloc[program.term]
        rows[sets.names.index[program.term]] = row | {"name": name, "outside": outside, "annotated": True}
    table = pd.DataFrame(
        rows.values(), pd.Index(rows, dtype=object, name="id"), ["name", "genes", "outside", "annotated"]
    )
    return table.astype({"annotated": bool})


def leading_genes(loadings: np.ndarray) -> np.ndarray:
    """Return the places of the highest loadings, unless they are slight beside the first."""
    order = np.argsort(-loadings, kind="stable")[:_N_LEADING]
    return order[loadings[order] > loadings.max() / _N_LEADING]


def _fits(loadings: np.ndarray, members: sparse.csr_array) -> np.ndarray:
    """Return each term's correlation with some loadings, or 0 unless its genes are among the leading ones."""
    n_features = len(loadings)
    sizes = np.diff(members.indptr)
    spread = np.sqrt(sizes - members.sum(axis=1) ** 2 / n_features + 1e-12)
    correlations = members @ (loadings - loadings.mean()) / (spread * loadings.std() * np.sqrt(n_features) + 1e-30)
    leading = leading_genes(loadings)
    leads = (members[:, leading] > 0).sum(axis=1) >= max(_MIN_OWN, len(leading) / 2)
    # Among many terms, some have a few of any genes.
    order = np.argsort(-loadings, kind="stable")
    pvals = [
        stats.hypergeom.sf((members[leads][:, top] > 0).sum(axis=1) - 1, n_features, sizes[leads], len(top))
        for top in (leading, order[: 3 * _N_LEADING])
    ]
    leads[leads] = np.min(pvals, axis=0) < ALPHA / max(np.sum(sizes >= _MIN_OWN), 1)
    return correlations * leads


def _standing_out(
    standing: Standing, members: Members, is_free: np.ndarray, is_used: np.ndarray
) -> Iterator[tuple[int, float]]:
    """Yield the best term and its score, again and again, by the genes that are then still free."""
    terms = np.arange(len(members.sizes))
    for _ in range(_TERMS_PER_AXIS):
        scores, stands_out = standing.judge(members.of(terms, is_free[is_used]), _MIN_LOG_BAYES_FACTOR)
        terms, scores = terms[stands_out], scores[stands_out].round(9)
        if not len(terms):
            return
        yield int(terms[scores.argmax()]), float(scores.max())


def _led_by(loadings: np.ndarray, signs: np.ndarray, is_free: np.ndarray) -> np.ndarray:
    """Keep a term's free genes that go its way. The strongest others join them, behind its own leading half."""
    loadings = loadings * is_free * np.sign(np.sum((loadings * signs * is_free) ** 3))
    own = np.where(loadings * signs > 0, loadings, 0)
    others = np.argsort(-loadings * (signs == 0), kind="stable")[: _N_LEADING // 2]
    others = others[(loadings[others] > 0) & (signs[others] == 0)]
    ceiling = np.sort(np.abs(own[own != 0]))[-_N_LEADING // 2 :][0]
    own[others] = loadings[others] * min(1, 0.99 * ceiling / loadings[others].max(initial=1e-30))
    return own
