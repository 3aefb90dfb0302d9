"""Running each step once, and noting why one could not run."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from scbinn import get
from scbinn._base.messages import ALPHA, Refusal, logger, quietly
from scbinn._evaluation import CrossValidation
from scbinn._experiment import Words

from ._design import Design
from ._log import Steps

MODEL = "BINN"
KEY = "scbinn_report"  # The prefix of what is written into the working copy.
GENE_LEVEL = ALPHA / 2  # Genes are a second chance of a false finding.


@dataclass(frozen=True)
class Tools:
    """The functions of `tl`, with the data and the user's arguments filled in."""

    cross_validate: Callable[..., CrossValidation]
    rank_pathways: Callable[..., pd.DataFrame]
    rank_genes: Callable[..., pd.DataFrame]
    train: Callable[..., Any]
    attribute: Callable[..., None]


@dataclass(eq=False)
class Analysis(Steps):
    """What was found.

    Attributes
    ----------
    ranking, genes
        The pathways' table and, for a small panel, the genes that changed.
    explained
        The comparison whose attributions the working copy holds.
    """

    design: Design
    cv: CrossValidation | None = None
    ranking: pd.DataFrame | None = None
    genes: pd.DataFrame | None = None
    explained: Words | None = None
    is_linear: bool = False

    @property
    def findings(self) -> pd.DataFrame:
        """Those of all comparisons."""
        if self.ranking is None:
            return pd.DataFrame(columns=["name", "evidence", "target"])
        return get.findings(self.ranking)

    @property
    def has_genes(self) -> bool:
        """Whether any gene of a small panel changed."""
        return self.genes is not None and not self.genes.empty

    @property
    def rankings(self) -> dict[Words, pd.DataFrame]:
        """The rows of each comparison that could be tested."""
        if self.ranking is None:
            return {}
        asked = [comparison.words for comparison in self.design.comparisons]
        tables = {words: self.ranking[self.ranking["target"] == words.target] for words in asked}
        return {words: table for words, table in tables.items() if not table.empty}

    @property
    def chance(self) -> float:
        """The first metric of a model that knows nothing."""
        return 0.0 if self.design.task.metrics[0] == "r2" else 0.5

    @cached_property
    def scores(self) -> pd.DataFrame:
        """Each model's pooled score, and by how much the network beats it, each with an interval."""
        assert self.cv is not None
        differences = self.cv.compare(MODEL).rename(columns={"ci_low": "gain_low", "ci_high": "gain_high"})
        return self.cv.pooled().join(differences)

    def beats_chance(self, model: str) -> bool:
        """Tell whether a model's whole interval lies above chance."""
        return self.cv is not None and bool(self.scores["ci_low"].get(model, self.chance) > self.chance)

    @property
    def genes_predict(self) -> bool:
        """Whether the network beats chance, and any covariates alone."""
        if not self.beats_chance(MODEL):
            return False
        if "Covariates" not in self.scores.index:
            return True
        covariates = self.scores.loc["Covariates"]
        return bool(covariates["difference"] > 0 and covariates["pval"] < ALPHA)

    @property
    def shows_signal(self) -> bool:
        """Whether the predictions, the pathways or single genes tie the values to the label."""
        return self.genes_predict or not self.findings.empty or self.has_genes


def analyse(design: Design, tools: Tools) -> Analysis:
    """Cross-validate, test the pathways and, if either shows a signal, explain the model."""
    analysis = Analysis(design)
    if design.obstacle:
        logger.warning(design.obstacle)
        return analysis
    question = asdict(design.question)
    if design.has_label:
        logger.info(f"Step 1 of 4: scoring the model and the baselines in {design.n_folds} folds.")
        with analysis.step("scores"):
            task = design.task
            positive = task.classes[design.question.contrasts(task)[0].target] if len(task.classes) == 2 else None
            analysis.cv = tools.cross_validate(n_folds=design.n_folds, n_repeats=1, target=positive)
            _ = analysis.scores  # Here, so that what it logs is held back.

    logger.info("Step 2 of 4: testing the pathways.")
    with analysis.step("findings"):
        ranking = tools.rank_pathways(**question)
        if ranking["ci_low"].isna().all():
            raise Refusal("There are too few replicates for a test, given any pairs, batches and covariates.")
        analysis.ranking = ranking
        if design.is_panel:
            with quietly():
                analysis.genes = get.findings(tools.rank_genes(**question), alpha=GENE_LEVEL)

    if design.has_label and analysis.shows_signal:
        logger.info("Step 3 of 4: explaining the model.")
        with analysis.step("attributions"):
            _explain(analysis, tools)
    logger.info("Step 4 of 4: drawing the page.")
    return analysis


def _explain(analysis: Analysis, tools: Tools) -> None:
    """Train a model, and explain the comparison that has the most findings."""
    design = analysis.design
    n_findings = [np.sum(analysis.findings["target"] == each.words.target) for each in design.comparisons]
    place = int(np.argmax(n_findings))
    classes = design.task.contrast_classes
    target = classes[design.question.contrasts(design.task)[place].target]
    model = tools.train()
    tools.attribute(model, target=target, reference=design.question.reference, features=1, key_added=KEY)
    analysis.explained = design.comparisons[place].words
    analysis.is_linear = model.module.network is None
