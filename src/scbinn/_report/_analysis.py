"""Running each step once, and noting why one could not run."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import pandas as pd

from scbinn._base.messages import ALPHA, Refusal, logger
from scbinn._evaluation import CrossValidation
from scbinn.get._findings import findings_of

from ._design import Design
from ._log import kept_warnings

MODEL = "BINN"
KEY = "scbinn_report"  # The prefix of what is written into the working copy.
_N_ROTATIONS = 999


@dataclass(frozen=True)
class Tools:
    """The functions of `tl`, with the data and the user's arguments filled in."""

    cross_validate: Callable[..., CrossValidation]
    rank_pathways: Callable[..., pd.DataFrame]
    train: Callable[..., Any]
    attribute: Callable[..., None]


@dataclass(eq=False)
class Analysis:
    """What was found.

    Attributes
    ----------
    rankings
        By target, with `padj` adjusted for their number.
    explained
        The target whose attributions the working copy holds.
    left_out
        The reason, by step.
    warnings
        What the steps logged.
    """

    design: Design
    cv: CrossValidation | None = None
    rankings: dict[int, pd.DataFrame] = field(default_factory=dict)
    explained: int | None = None
    is_linear: bool = False
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    @property
    def findings(self) -> pd.DataFrame:
        """Those of all targets."""
        if not self.rankings:
            return pd.DataFrame(columns=["name", "evidence"])
        return findings_of(pd.concat(self.rankings.values()))

    @property
    def n_rotations(self) -> int:
        """Enough for a p-value to stay small once it is multiplied by the number of targets."""
        return max(_N_ROTATIONS, 200 * len(self.design.targets) - 1)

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
        """Whether either the predictions or the pathways tie the genes to the label."""
        return self.genes_predict or not self.findings.empty

    @contextmanager
    def step(self, name: str) -> Iterator[None]:
        """Keep a step's warnings and, if it refuses these data, its reason."""
        try:
            with kept_warnings(self.warnings):
                yield
        except Refusal as error:
            self.left_out[name] = str(error)
            logger.warning(f"The report leaves out the {name}. {error}")


def analyse(design: Design, tools: Tools) -> Analysis:
    """Cross-validate, test the pathways and, if either shows a signal, explain the model."""
    analysis = Analysis(design)
    if design.obstacle:
        logger.warning(design.obstacle)
        return analysis
    classes = design.task.contrast_classes

    logger.info(f"Step 1 of 4: scoring the model and the baselines in {design.n_folds} folds.")
    with analysis.step("scores"):
        positive = classes[design.targets[0]] if len(design.task.classes) == 2 else None
        analysis.cv = tools.cross_validate(n_folds=design.n_folds, n_repeats=1, target=positive)
        _ = analysis.scores  # Here, so that what it logs is held back.

    logger.info("Step 2 of 4: testing the pathways.")
    with analysis.step("findings"):
        analysis.rankings = {target: _ranking(analysis, tools, target) for target in design.targets}

    logger.info("Step 3 of 4: explaining the model, if there is a signal.")
    with analysis.step("attributions"):
        if analysis.shows_signal:
            target = max(design.targets, key=lambda target: _n_findings(analysis, target))
            model = tools.train()
            tools.attribute(model, target=classes[target], features=1, key_added=KEY)
            analysis.explained = target
            analysis.is_linear = model.module.network is None
    logger.info("Step 4 of 4: drawing the page.")
    return analysis


def _ranking(analysis: Analysis, tools: Tools, target: int) -> pd.DataFrame:
    design = analysis.design
    if design.replicates.model.degrees_of_freedom < 1:
        raise Refusal("There are too few replicates for a test, given any pairs, batches and covariates.")
    label = design.task.contrast_classes[target]
    table = tools.rank_pathways(target=label, by=design.by, n_permutations=analysis.n_rotations)
    # Each class is another chance of a false finding (Bonferroni).
    return table.assign(padj=(table["padj"] * len(design.targets)).clip(upper=1))


def _n_findings(analysis: Analysis, target: int) -> int:
    return len(findings_of(analysis.rankings[target])) if analysis.rankings else 0
