from functools import partial
from typing import Any

import numpy as np

from scbinn import _report
from scbinn._anndata.access import Data
from scbinn._anndata.labels import Label
from scbinn._base.files import FilePath, write_whole
from scbinn._base.messages import logger
from scbinn._base.seeds import DEFAULT_SEED, resolve_seed
from scbinn._data import Setup
from scbinn._estimators import Encoders
from scbinn._experiment import FormulaContrast
from scbinn._ranking import Question
from scbinn._tasks import Reference

from ._arguments import options_of_many_fits
from ._attribute import attribute
from ._cross_validate import cross_validate
from ._find_niches import find_niches
from ._rank_genes import rank_genes
from ._rank_pathways import rank_pathways
from ._train import train


def report(
    data: Data,
    path: FilePath,
    *,
    encoders: Encoders = None,
    target: Label | None = None,
    reference: Reference = None,
    design: str | None = None,
    contrast: FormulaContrast = None,
    title: str | None = None,
    independent_rows: bool = False,
    keep_odd: bool = False,
    n_jobs: int | None = None,
    checkpoint: FilePath | None = None,
    progress_bar: bool = True,
    rng: int | np.random.Generator | None = DEFAULT_SEED,
    **train_args: Any,
) -> None:
    """Run the whole analysis for the current setup, and write it as one HTML page. The data is not changed.

    The page opens with a verdict. It has the findings of `rank_pathways` and, for up to 1,000 features, of
    `rank_genes`. Then come the scores of one round of `cross_validate`, what the model relies on, the design and the
    methods. What the data cannot support is left out, with the reason.

    Without a label or a `design`, it has the model's `programs` and, in a tissue, the niches.

    Parameters
    ----------
    data
        Has been through `pp.pathway_masks` and a setup.
    path
        The file to write, ending in ".html". One that is there is replaced once the new page is complete.
    encoders
        As in `model.BINN`.
    target, reference, design, contrast, keep_odd
        As in `rank_pathways`. A `design` takes the label's place, so the page then has no predictions.
    title
        The page's heading. By default it names the label.
    independent_rows
        Without a `group_key` or `sample_key`, each row is taken as its own patient, unless the rows look like cells.
        Nothing is then tested. This says that they are patients all the same, as in `cross_validate`.
    n_jobs, checkpoint, progress_bar, rng, train_args
        As in `cross_validate`.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate(n_donors=6, n_cells=14, n_genes=300, effect=2)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor", cell_type_key="lineage")
    >>> with TemporaryDirectory() as folder:
    ...     sb.tl.report(adata, f"{folder}/report.html", target="case", max_epochs=1)
    ...     "Interferon Signaling" in Path(folder, "report.html").read_text(encoding="utf-8")
    True
    """
    file = _report.checked_path(path)
    rng = resolve_seed(rng)  # So that the methods can state it.
    model_options, _ = options_of_many_fits(train_args)
    data = _report.working_copy(data)
    question = Question(target, reference, design, contrast, None, independent_rows, keep_odd)
    fitting: dict[str, Any] = {"progress_bar": progress_bar, "rng": rng, **train_args}
    if Setup.read(data).labels_key is None and (target, reference, design) == (None, None, None):
        of_programs = _report.ProgramTools(
            partial(train, data, encoders, **fitting), partial(find_niches, data, rng=rng)
        )
        page, verdict = _report.program_page(data, of_programs, title, rng)
    else:
        plan = _report.Design.read(data, encoders, model_options, question)
        many: dict[str, Any] = {"n_jobs": n_jobs, "checkpoint": checkpoint, **fitting}
        tools = _report.Tools(
            cross_validate=partial(
                cross_validate, data, {_report.MODEL: encoders}, independent_rows=plan.independent_rows, **many
            ),
            rank_pathways=partial(rank_pathways, data, encoders, **many),
            rank_genes=partial(rank_genes, data),
            train=partial(train, data, encoders, **fitting),
            attribute=partial(attribute, data, batch_size=train_args.get("batch_size")),
        )
        analysis = _report.analyse(plan, tools)
        verdict = _report.Verdict.of(analysis)
        page = _report.render(data, analysis, verdict, title, {"rng": rng, **train_args})
    write_whole(file, page.encode())
    logger.info(f"{verdict.headline} The report is in {path}.")
