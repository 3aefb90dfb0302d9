"""What may be concluded, in plain words."""

from dataclasses import dataclass
from typing import Self

import pandas as pd

from scbinn.pl._style import METRIC_NAMES, number

from ._analysis import MODEL, Analysis
from ._words import DIRECTIONS, comparison, counted, interval, joined, outcome, unit

_N_NAMED = 3
_N_GENES = 8
_FEW_UNITS = 6
_ARTEFACTS = {"Depth": "Sequencing depth (a row's total signal)", "Cell count": "The number of cells"}


@dataclass(frozen=True)
class Verdict:
    """The top of the page: a `headline`, the `statements` behind it, and `cautions` against it."""

    headline: str
    statements: list[str]
    cautions: list[str]
    is_positive: bool

    @classmethod
    def of(cls, analysis: Analysis) -> Self:
        """Sum an analysis up."""
        design = analysis.design
        if design.obstacle:
            return cls("Nothing was tested.", [design.obstacle], design.warnings, is_positive=False)
        statements = [
            *_of_findings(analysis),
            *_of_genes(analysis),
            *(_of_scores(analysis) if design.has_label else []),
        ]
        return cls(_headline(analysis), statements, _cautions(analysis), analysis.shows_signal)


def _pathways(analysis: Analysis) -> pd.DataFrame:
    return analysis.findings[analysis.findings["evidence"] != "abundance"]


def _headline(analysis: Analysis) -> str:
    label = outcome(analysis.design)
    n_pathways = _pathways(analysis).index.nunique()
    if n_pathways:
        return f"{counted(n_pathways, 'pathway')} {'is' if n_pathways == 1 else 'are'} associated with {label}."
    if not analysis.findings.empty:
        return f"The mix of cell types is associated with {label}, but no pathway stands out."
    if analysis.genes is not None and analysis.has_genes:
        n_genes = analysis.genes.index.nunique()
        verb = "is" if n_genes == 1 else "are"
        return f"{counted(n_genes, 'gene')} {verb} associated with {label}, but no pathway stands out."
    if analysis.genes_predict:
        pathways = "no pathway stands out" if analysis.rankings else "pathways could not be tested"
        is_arranged = analysis.design.architecture.reads_arrangement
        predictors = "The genes or the arrangement of cell types" if is_arranged else "The genes"
        return f"{predictors} predict {label}, but {pathways}."
    return "Nothing was found." if analysis.rankings else "Nothing was found: pathways could not be tested."


def _of_findings(analysis: Analysis) -> list[str]:
    if not analysis.rankings:
        return [f"Pathways were not tested. {analysis.left_out['findings']}"]
    design = analysis.design
    findings = analysis.findings
    if findings.empty:
        return [
            f"Among {counted(design.n_units, unit(design))}, no pathway stands out from chance and from the other "
            "genes. That does not show that none changed: a weak or a widespread change can be missed."
        ]
    statements = []
    for words in analysis.rankings:
        own = findings[findings["target"] == words.target]
        by_term = own[own["evidence"] != "abundance"].groupby(level=0, sort=False)
        named = [_finding(rows) for _, rows in list(by_term)[:_N_NAMED]]
        shares = own[own["evidence"] == "abundance"]
        cell_types = [f"{row.group} ({row.direction})" for row in shares.itertuples()]
        meaning = f"Up means higher {comparison(design, words)}."
        if named:
            statements.append(f"Leading findings: {'; '.join(named)}. {meaning}")
        if cell_types:
            statements.append(f"Cell types whose share differs: {joined(cell_types)}. {meaning}")
    return statements


def _of_genes(analysis: Analysis) -> list[str]:
    if analysis.genes is None or not analysis.has_genes or not _pathways(analysis).empty:
        return []
    leading = analysis.genes["name"].drop_duplicates().head(_N_GENES)
    return [f"In so small a panel, single genes say more than pathways. The clearest: {joined(leading)}."]


def _finding(rows: pd.DataFrame) -> str:
    """Name a term with its direction, and the cell types in which it is a finding."""
    parts = []
    for direction, same in rows.groupby("direction", sort=False):
        where = ""
        if "group" in same:
            where = f" in {joined(map(str, same['group'])) if len(same) <= _N_NAMED else f'{len(same)} cell types'}"
        parts.append(DIRECTIONS[direction] + where)
    genes = set(rows["rests_on"])
    if len(genes) == 1 and "" not in genes:
        parts.append(f"mostly through {genes.pop()}")
    return f"{rows['name'].iloc[0]} ({', '.join(parts)})"


def _of_scores(analysis: Analysis) -> list[str]:
    if analysis.cv is None:
        return [f"Prediction was not tested. {analysis.left_out['scores']}"]
    design = analysis.design
    scores = analysis.scores
    metric = METRIC_NAMES[analysis.cv.metrics[0]]
    own = scores.loc[MODEL]
    score = interval(own["score"], own["ci_low"], own["ci_high"], "95% interval ")
    claim = "predicts" if analysis.beats_chance(MODEL) else "is not shown to predict"
    statements = [
        f"In {unit(design)}s that it did not train on, the model {claim} {outcome(design)} better than chance: "
        f"{metric} {score}, where chance is {analysis.chance:g}."
    ]
    if not analysis.beats_chance(MODEL):
        if own["score"] > analysis.chance:
            statements[0] += f" With {counted(design.n_units, unit(design))}, the interval is too wide to tell."
        if not analysis.shows_signal:
            return statements
    if "Covariates" in scores.index:
        claim = "add" if analysis.genes_predict else "are not shown to add"
        alone = number(scores.loc["Covariates", "score"], 2)
        statements.append(f"The covariates alone reach {alone}, and the genes {claim} to them.")
    rival = scores.drop(MODEL).iloc[0]
    standing = "Neither it nor the network is shown to be better."
    if rival["gain_low"] > 0:
        standing = "The network does better."
    elif rival["gain_high"] < 0:
        standing = "It does better than the network."
    statements.append(f"The best simple model, “{rival.name}”, reaches {number(rival['score'], 2)}. {standing}")
    return statements


def _cautions(analysis: Analysis) -> list[str]:
    design = analysis.design
    cautions = list(design.warnings)
    for words, table in analysis.rankings.items():
        if odd := table["left_out"].iloc[0]:
            cautions.append(
                f"“{odd}” is unlike all other {unit(design)}s, as if it were spoilt or its labels swapped. It is left "
                f"out of the tests of {words.comparison}."
            )
    for baseline, subject in _ARTEFACTS.items():
        if analysis.beats_chance(baseline) and not _owes_it_to_covariates(analysis, baseline):
            score = number(analysis.scores.loc[baseline, "score"], 2)
            cautions.append(f"{subject} predicts the label too, with a score of {score}. That may be technical.")
    if design.unit_key is None:
        cautions.append(
            f"Each of the {design.n_units:,} rows is taken as an independent patient. If some are cells or repeated "
            "samples of one person, nothing on this page holds: name the person as group_key in the setup."
        )
    elif design.independent_rows:
        cautions.append(f"Rows of one “{design.unit_key}” are taken as independent patients, as the call said.")
    if design.n_units < _FEW_UNITS and not design.independent_rows:
        cautions.append(f"All of this rests on {counted(design.n_units, unit(design))}.")
    return cautions


def _owes_it_to_covariates(analysis: Analysis, baseline: str) -> bool:
    """Every baseline has the covariates too."""
    assert analysis.cv is not None
    return "Covariates" in analysis.scores.index and not analysis.cv.compare(baseline).loc["Covariates", "ci_low"] > 0
