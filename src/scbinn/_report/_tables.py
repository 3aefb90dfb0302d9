"""The page's tables, as text."""

from typing import Any

import pandas as pd

from scbinn import get
from scbinn._anndata.access import Data
from scbinn._base.messages import examples
from scbinn._data import BLOCKS, SECTIONS
from scbinn._priors import NOT_INPUTS
from scbinn.pl._style import METRIC_NAMES, number

from ._analysis import MODEL, Analysis
from ._design import Design
from ._words import DIRECTIONS, adjustments, counted, interval, joined, unit

_MODELS = {
    MODEL: "The pathway network",
    "Ridge": "A linear model of all genes",
    "Lasso": "A linear model of a few genes",
    "Ridge, multi-scale": "Ridge, with means over near and far neighbours",
    "Pathway scores": "A linear model of pathway scores",
    "Depth": "The total signal alone, such as sequencing depth",
    "Cell count": "The number of cells, without any gene",
    "Composition": "The shares of the cell types",
    "Covariates": "The covariates, without any gene",
}
_MAX_GENES = 60
_UNRECOGNISED = ["unknown", "ambiguous", "no ortholog"]


def findings_table(ranking: pd.DataFrame) -> pd.DataFrame:
    """Return a row per finding."""
    findings = get.findings(ranking).reset_index()
    table = pd.DataFrame({"Finding": [_finding_name(row) for row in findings.itertuples()]})
    if "group" in findings:
        table.insert(0, "Cell type", findings["group"].astype(str))
    table["Direction"] = findings["direction"].map(DIRECTIONS)
    table["Effect (95% interval)"] = [interval(*row) for row in findings[["effect", "ci_low", "ci_high"]].to_numpy()]
    table["padj"] = findings["padj"].map("{:.2g}".format)
    table["Replicates"] = _both_sides(findings, "n")
    if (findings["n_cells_target"] > findings["n_target"]).any():
        table["Cells or rows"] = _both_sides(findings, "n_cells")
    table["Holds without one"] = findings["survives"].map("{:.0%}".format).where(findings["survives"].notna(), "")
    table["Leading genes"] = findings["genes"].astype(str).str.replace(r" (?=[↑↓])", "\N{NO-BREAK SPACE}", regex=True)
    return table.sort_values("Cell type", kind="stable") if "group" in findings else table


def genes_table(genes: pd.DataFrame) -> pd.DataFrame:
    """Return a row for each of the clearest genes, taking turns among the classes and cell types."""
    titles = {"target": "Class", "group": "Cell type"}
    varying = [column for column in titles if column in genes and (column == "group" or genes[column].nunique() > 1)]
    genes = genes.reset_index()
    if varying:
        turns = genes.groupby(varying).cumcount()
        genes = genes.loc[turns.sort_values(kind="stable").index[:_MAX_GENES]].sort_values([*varying, "pval"])
    genes = genes.head(_MAX_GENES)
    table = genes[[*varying, "name"]].astype(str).rename(columns=titles | {"name": "Gene"})
    table["Effect (95% interval)"] = [interval(*row) for row in genes[["effect", "ci_low", "ci_high"]].to_numpy()]
    table["padj"] = genes["padj"].map("{:.2g}".format)
    table["Expressed in"] = _both_sides(genes, "share", "{:.0%}")
    return table


def _both_sides(table: pd.DataFrame, prefix: str, style: str = "{:,}") -> pd.Series:
    target, reference = (table[f"{prefix}_{side}"].map(style.format).astype(str) for side in ["target", "reference"])
    return target + "\N{NO-BREAK SPACE}v\N{NO-BREAK SPACE}" + reference


def _finding_name(row: Any) -> str:
    remarks = []
    if row.rests_on:
        remarks.append(f"mostly {row.rests_on}")
    if getattr(row, "at", ""):
        remarks.append(f"largest at {row.at}")
    if row.evidence == "network":
        remarks.append("seen by the network, not in mean expression")
    return f"{row.name} ({'; '.join(remarks)})" if remarks else row.name


def scores_table(analysis: Analysis) -> pd.DataFrame:
    """Return a row per model, best first."""
    metric = METRIC_NAMES[analysis.design.task.metrics[0]]
    rows = [
        {
            "Model": row.Index,
            "What it is": _MODELS.get(row.Index, "A model of each sample's mean expression"),
            f"{metric} (95% interval)": interval(row.score, row.ci_low, row.ci_high),
            "Lead of the BINN, fold by fold": ""
            if row.Index == MODEL
            else interval(row.difference, row.gain_low, row.gain_high),
        }
        for row in analysis.scores.itertuples()
    ]
    return pd.DataFrame(rows)


def hazards_table(analysis: Analysis) -> pd.DataFrame:
    """Return the hazard ratios of the genes' held-out risk and of any covariates."""
    assert analysis.cv is not None
    ratios = analysis.cv.hazard_ratios(MODEL)
    columns = {
        "Predictor": ratios.index,
        "Hazard ratio (95% interval)": [interval(*row) for row in ratios.drop(columns="pval").to_numpy()],
        "p": ratios["pval"].map("{:.2g}".format).replace("nan", "n/a"),
    }
    return pd.DataFrame(columns)


def mapping_table(data: Data, design: Design) -> pd.DataFrame:
    """Return how many features were recognised, for each set of pathways and modality."""
    rows = []
    for key, prior in design.architecture.priors.items():
        for modality, features in get.mapping(data, key).groupby("modality", sort=False):
            unrecognised = features.loc[features["status"].isin(_UNRECOGNISED), "feature"]
            n_placed = (features["n_pathways"] > 0).sum()
            rows.append(
                {
                    "Pathways": prior.get("release") or key,
                    "Modality": modality,
                    "Features": f"{len(features):,}",
                    "In a pathway": f"{n_placed:,} ({n_placed / len(features):.0%})",
                    "Not inputs": f"{features['status'].isin([*NOT_INPUTS, 'left out']).sum():,}",
                    "Not recognised": f"{len(unrecognised):,}",
                    "Such as": examples(unrecognised, 3) if len(unrecognised) else "",
                }
            )
    table = pd.DataFrame(rows)
    return table.loc[:, (table != "").any()]


def design_facts(design: Design) -> dict[str, str]:
    """Describe the design, by topic."""
    setup = design.setup
    dataset = design.dataset
    facts = {"Data": f"{counted(dataset.n_cells, 'row')} and {counted(design.architecture.n_features, 'feature')}"}
    if setup.sample_key:
        facts["Data"] += f", pooled into {counted(dataset.n_cases, 'sample')} by “{setup.sample_key}”"
    if design.has_label:
        facts["Label"] = f"“{setup.labels_key}”: {_labels(design)}"
    else:
        facts["Formula"] = f"“{design.question.design}”, to test {design.comparisons[0].words.comparison}"
    if not design.obstacle:
        facts["Held out together" if design.has_label else "Taken together"] = _held_out(design)
        facts["Replicates"] = _replicates(design)
    facts["Adjusted for"] = joined(adjustments(design) or ["No batch and no covariate"])
    if setup.cell_type_key:
        cell_types = dataset.annotations[setup.cell_type_key].value_counts()
        sizes = [f"{name} ({size:,})" for name, size in cell_types[cell_types > 0].items()]
        facts["Cell types"] = f"“{setup.cell_type_key}”: {joined(sizes)}"
    if design.architecture.passes_messages and design.has_label:
        facts["Neighbours"] = f"The graph “{setup.graph_key}”"
    return facts


def _labels(design: Design) -> str:
    targets = design.dataset.targets
    values = targets.values[targets.known]
    case = "sample" if design.setup.sample_key else "row"
    if targets.classes:
        sizes = []
        for label, n_cases, n_units in design.class_sizes.itertuples():
            of_units = f" of {counted(n_units, unit(design))}" if design.setup.group_key else ""
            sizes.append(f"{label} ({counted(n_cases, case)}{of_units})")
        text = joined(sizes)
    elif targets.times is not None:
        text = (
            f"{int(values.sum()):,} of {counted(len(values), case)} with an event, timed by “{design.setup.time_key}”"
        )
    else:
        text = f"{counted(len(values), 'value')} from {number(values.min(), 2)} to {number(values.max(), 2)}"
    n_missing = int((~targets.known).sum())
    return f"{text}. Without a label, or not read: {counted(n_missing, case)}" if n_missing else text


def _held_out(design: Design) -> str:
    units = counted(design.n_units, unit(design))
    if design.dataset.targets.split_by in (BLOCKS, SECTIONS):
        return f"{units}, found in the graph “{design.setup.graph_key}”"
    if design.unit_key is None:
        return f"Single rows, taken as {units} who are independent of each other"
    text = f"All rows of one “{design.unit_key}”: {units}"
    if design.knows_donors_by_name:
        text += ". The setup finds this column by its name where no group_key is given, so check that it names donors"
    return text


def _replicates(design: Design) -> str:
    model = design.model
    if model is None:
        return "None can show this comparison"
    text = f"{counted(len(model.replicates), unit(design))} for testing pathways"
    if len(design.comparisons) > 1:
        text += f" in “{design.comparisons[0].words.target}”"
    if not design.independent_rows:
        text += ". Each gives one number to a test, however many rows it has"
    if model.n_paired:
        text += f". {model.n_paired:,} of them are compared within themselves"
    return text
