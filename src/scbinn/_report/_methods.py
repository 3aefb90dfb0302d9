"""A methods paragraph for what was run, and its references."""

import platform
from collections.abc import Mapping
from importlib.metadata import version
from typing import Any

from scbinn._encoder import Encoder
from scbinn._estimators import spelled_out
from scbinn.pl._style import METRIC_NAMES

from ._analysis import MODEL, Analysis
from ._words import adjustments, counted, joined, unit

_LIBRARIES = ["anndata", "scvi-tools", "torch", "scikit-learn", "numpy", "scipy"]
_ONTOLOGIES = {"Reactome": "Milacic et al. 2024", "Gene Ontology": "Ashburner et al. 2000"}
_REFERENCES = {
    "Ashburner et al. 2000": "Gene Ontology: tool for the unification of biology. Nat Genet 25:25-29.",
    "Benjamini and Bogomolov 2014": "Selective inference on multiple families of hypotheses. "
    "J R Stat Soc B 76:297-318.",
    "Elmarakeby et al. 2021": "Biologically informed deep neural network for prostate cancer discovery. "
    "Nature 598:348-352.",
    "Korn and Graubard 1998": "Confidence intervals for proportions with small expected number of positive counts "
    "estimated from survey data. Surv Methodol 24:193-201.",
    "Langsrud 2005": "Rotation tests. Stat Comput 15:53-60.",
    "Milacic et al. 2024": "The Reactome Pathway Knowledgebase 2024. Nucleic Acids Res 52:D672-D678.",
    "Nadeau and Bengio 2003": "Inference for the generalization error. Mach Learn 52:239-281.",
    "Smyth 2004": "Linear models and empirical Bayes methods for assessing differential expression in microarray "
    "experiments. Stat Appl Genet Mol Biol 3:3.",
    "Sundararajan et al. 2017": "Axiomatic attribution for deep networks. PMLR 70:3319-3328.",
    "Westfall and Young 1993": "Resampling-based multiple testing. Wiley.",
    "Wu and Smyth 2012": "Camera: a competitive gene set test accounting for inter-gene correlation. "
    "Nucleic Acids Res 40:e133.",
    "Wu et al. 2010": "ROAST: rotation gene set tests for complex microarray experiments. Bioinformatics 26:2176-2182.",
}


def methods(analysis: Analysis, arguments: Mapping[str, Any]) -> str:
    """Describe the steps that ran, and no others."""
    sentences = [f"Data were analysed with scbinn {version('scbinn')}.", _pathways(analysis)]
    if analysis.cv is not None:
        sentences += _prediction(analysis)
    if analysis.rankings:
        sentences += _testing(analysis)
    if adjustments(analysis.design) and (analysis.cv is not None or analysis.rankings):
        sentences.append(f"All models and tests were adjusted for {joined(adjustments(analysis.design))}.")
    if analysis.explained is not None:
        sentences.append(
            "A model that was trained on all labelled data was explained by integrated gradients (Sundararajan et al. "
            "2017)."
        )
        if analysis.is_linear:
            sentences.append("Held-out data did not support a network, so that model is linear.")
    sentences.append(f"Settings were {joined(_settings(analysis, arguments))}, and otherwise the defaults.")
    libraries = [f"Python {platform.python_version()}", *(f"{name} {version(name)}" for name in _LIBRARIES)]
    return " ".join([*sentences, f"The software was {joined(libraries)}."])


def references(text: str) -> list[str]:
    """List the works that a text cites."""
    return [f"{authors}. {work}" for authors, work in _REFERENCES.items() if authors in text]


def _pathways(analysis: Analysis) -> str:
    sources = []
    for key, prior in analysis.design.architecture.priors.items():
        release = prior.get("release") or f"the gene sets “{key}”"
        citations = [f" ({citation})" for name, citation in _ONTOLOGIES.items() if name in release]
        sources.append(release + "".join(citations))
    return f"Features were mapped to {joined(sources)}."


def _prediction(analysis: Analysis) -> list[str]:
    design = analysis.design
    metric = design.task.metrics[0]
    interval = "" if metric == "r2" else " (Korn and Graubard 1998)"
    return [
        "A biologically informed neural network (BINN), whose units are pathways (as in Elmarakeby et al. 2021), was "
        f"compared with {counted(len(analysis.scores.drop(MODEL)), 'simpler model')} by {design.n_folds}-fold "
        f"cross-validation over {counted(design.n_units, unit(design))}, with all preprocessing learned inside each "
        "fold.",
        f"{METRIC_NAMES[metric]} was computed from the pooled held-out predictions, with a 95% interval from a "
        f"jackknife over the {unit(design)}s{interval}.",
        "Models were compared by the corrected resampled t-test (Nadeau and Bengio 2003) or, where folds had no scores "
        "of their own, by that jackknife.",
    ]


def _testing(analysis: Analysis) -> list[str]:
    design = analysis.design
    question = design.question
    formula = f" ({question.design})" if question.design else ""
    within = f", within each “{question.by}”" if question.by else ""
    compared = design.comparisons[0].words.comparison
    if len(design.comparisons) > 1:
        compared = f"each of {len(design.comparisons):,} classes against {design.comparisons[0].words.reference}"
    sentences = [
        f"Pathways were tested in a linear model{formula} of {compared}{within}, with one value from each "
        f"{unit(design)}, by 999 rotations or more (Langsrud 2005; Wu et al. 2010), and adjusted for all pathways by "
        "the largest statistic (Westfall and Young 1993).",
        "A finding also had to change more than other genes, allowing for their correlation (as in Wu and Smyth 2012), "
        "without the genes of earlier findings, and keep half of its change without any one replicate.",
    ]
    if design.has_label:
        sentences.append(
            "Where half of the replicates supported a network, the genes by which it predicted the other half were "
            "tested likewise."
        )
    sentences.append("Families of tests were selected at a false discovery rate of 5% (Benjamini and Bogomolov 2014).")
    if odd := {table["left_out"].iloc[0] for table in analysis.rankings.values()} - {""}:
        sentences.append(f"{joined(f'“{name}”' for name in sorted(odd))}, unlike all other replicates, was left out.")
    if analysis.genes is not None:
        sentences.append("Genes were tested in the same model by a moderated t-test (Smyth 2004).")
    return sentences


def _settings(analysis: Analysis, arguments: Mapping[str, Any]) -> list[str]:
    settings = [f"{name}={value}" for name, value in arguments.items()]
    architecture = analysis.design.architecture
    defaults = vars(spelled_out(Encoder(), analysis.design.setup, is_tissue=architecture.is_tissue))
    for name, branch in architecture.branches.items():
        changed = {field: value for field, value in vars(branch.encoder).items() if value != defaults[field]}
        settings += [f"{field}={value} in “{name}”" for field, value in changed.items()]
    return settings
