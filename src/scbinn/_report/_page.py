"""Filling in the page's template."""

from collections.abc import Mapping
from datetime import date
from typing import Any

import jinja2

from scbinn._anndata.access import Data

from ._analysis import GENE_LEVEL, Analysis
from ._figures import draw_figures
from ._methods import methods, references
from ._tables import design_facts, findings_table, genes_table, hazards_table, mapping_table, scores_table
from ._verdict import Verdict
from ._words import comparison, outcome, unit


def fill(template: str, **values: Any) -> str:
    """Return a page's HTML, in which all text is escaped."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    return environment.get_template(template).render(date=date.today().isoformat(), **values)


def render(data: Data, analysis: Analysis, verdict: Verdict, title: str | None, arguments: Mapping[str, Any]) -> str:
    """Return the HTML for a label or a design."""
    design = analysis.design
    figures = draw_figures(data, analysis)
    hazards = None
    if analysis.cv is not None and design.setup.time_key:
        with analysis.step("hazard ratios"):
            hazards = hazards_table(analysis)
    paragraph = methods(analysis, arguments)
    return fill(
        "page.html",
        title=title or f"Pathways and {outcome(design)}",
        left_out=analysis.left_out,
        analysis=analysis,
        verdict=verdict,
        unit=unit(design),
        comparisons={words.target: comparison(design, words) for words in analysis.rankings},
        findings={words.target: findings_table(table) for words, table in analysis.rankings.items()},
        genes=genes_table(analysis.genes) if analysis.genes is not None and analysis.has_genes else None,
        gene_level=GENE_LEVEL,
        scores=None if analysis.cv is None else scores_table(analysis),
        hazards=hazards,
        figures=figures,
        facts=design_facts(design),
        mapping=mapping_table(data, design),
        notes=[warning for warning in analysis.warnings if warning not in design.warnings],
        methods=paragraph,
        references=references(paragraph),
    )
