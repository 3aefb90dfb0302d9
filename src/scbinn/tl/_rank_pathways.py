from typing import Any

import numpy as np
import pandas as pd

from scbinn._anndata.access import Data
from scbinn._anndata.labels import Label
from scbinn._anndata.masks import read_gene_sets, read_hierarchy
from scbinn._base.arguments import check_choice, check_count
from scbinn._base.files import FilePath
from scbinn._base.seeds import DEFAULT_SEED, resolve_seed
from scbinn._data import Setup, wired_features
from scbinn._estimators import BINNEstimator, Encoders, read_architecture, read_training_data
from scbinn._evaluation import RunOptions
from scbinn._experiment import FormulaContrast
from scbinn._priors import GeneSets
from scbinn._ranking import Question, RankOptions, Study, rank_terms
from scbinn._tasks import Reference

from ._arguments import options_of_many_fits


def rank_pathways(
    data: Data,
    encoders: Encoders = None,
    *,
    target: Label | None = None,
    reference: Reference = None,
    design: str | None = None,
    contrast: FormulaContrast = None,
    level: int | None = None,
    by: str | None = None,
    n_seeds: int = 1,
    n_permutations: int = 999,
    independent_rows: bool = False,
    keep_odd: bool = False,
    n_jobs: int | None = None,
    checkpoint: FilePath | None = None,
    progress_bar: bool = True,
    rng: int | np.random.Generator | None = DEFAULT_SEED,
    **train_args: Any,
) -> pd.DataFrame:
    """Find which pathways changed, and which way: a short list, with each finding once.

    Donors or samples are the replicates, and never cells. Pairs, batches, covariates and the composition of any
    `cell_type_key` are taken from the setup. Where a network adds to a linear model in held-out groups, the genes that
    it relies on are tested too. The data is not changed.

    Parameters
    ----------
    data, encoders
        As in `model.BINN`. The encoders say which masks and cells to use, and which network to try.
    target
        The label's class that effects are towards. Of several, by default each is compared with the reference, under
        one error rate. Ordered classes and values are tested by their slope, by default towards the highest, "high".
    reference
        The class or classes to compare with. By default the control: the class that is named like one, such as "ctrl",
        "WT" or "DMSO", or else the first of two in sorted order. If there is none, all the other classes.
    design
        In place of the label, a formula over `obs`, such as `"~ genotype * drug"` or `"~ bs(hours, df=3)"`. Each
        column's control is its baseline, or else its first category. The setup still names the replicates, batches and
        covariates.
    contrast
        One of the formula's terms, such as `"genotype:drug"`, or a mapping from its columns to weights. A term of
        several columns is tested as a whole. It can be left out if there is one term.
    level
        By default terms of every depth compete. A number keeps to that level's units: 1 is next to the genes.
    by
        A column of `obs`, such as the cell type. Each group is tested by itself, under one false discovery rate.
    n_seeds
        How many networks to try.
    n_permutations
        The number of random relabellings, which are rotations and need no fit. More are drawn where many groups or
        classes call for smaller p-values.
    keep_odd
        Whether to keep a replicate that is unlike all the others, as if spoilt or swapped. A warning names it.
    independent_rows, n_jobs, checkpoint, progress_bar, rng, train_args
        As in `cross_validate`.

    Returns
    -------
    A frame by term id. The *findings* come first: `get.findings` picks them.

    - `effect`, with its 95% interval over the replicates from `ci_low` to `ci_high`: for counts a log2 fold change. Of
      a term that is tested as a whole it is the largest, and `at` says where that is.
    - `target`, `reference` and `comparison`: what is compared with what. `direction` is "up", "down" or "both".
    - `pval`, and `padj`. That is 1 unless the term `stands_out` from the other genes, and `hinges_on` no one replicate.
    - `explained_by`: the id of the finding that accounts for this term.
    - `genes`: those that change most, with arrows. `rests_on` names one that outweighs all the others.
    - `survives`: for a finding, the share of the replicates without which it still holds.
    - `n_target`, `n_reference`, `n_cells_target`, `n_cells_reference`: each side's replicates and cells. `left_out`
      names an odd replicate.
    - `evidence`: "mean" expression, the "network", or the "abundance" of a cell type, which is no pathway.
    - `score`, the enrichment, and its median under meaningless labels, `null`.
    - `name`, `n_features`, the terms that it is nearly the `same_as`, and a finding's own `features`.
    - With `by`: the `group`, and `padj_between`, which tests whether the term's effect differs between the groups.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate(n_donors=6, n_cells=14, n_genes=300, effect=2)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", sample_key="donor")
    >>> table = sb.tl.rank_pathways(adata, by="lineage")
    >>> sb.get.findings(table)[["name", "group", "direction", "comparison"]].values.tolist()
    [['Interferon Signaling', 'T', 'up', 'case against control']]
    """
    check_count("n_seeds", n_seeds)
    check_count("n_permutations", n_permutations)
    model_options, fit_options = options_of_many_fits(train_args)
    question = Question(target, reference, design, contrast, by, independent_rows, keep_odd)
    setup = question.setup_for(Setup.read(data))
    architecture = read_architecture(data, setup, encoders, model_options)
    if any(branch.encoder.mask != "prior" for branch in architecture.branches.values()):
        raise ValueError("The units of a dense or shuffled mask are not pathways, so there are none to rank.")
    check_choice("level", level, [None, *range(1, architecture.n_levels + 1)])
    dataset = read_training_data(data, setup, architecture, question.columns(data, setup))
    study = Study.read(data, dataset, question, architecture.coverage(dataset).is_read)

    _, positions = wired_features(data, {key: read_hierarchy(data, key) for key in architecture.priors})
    sets = GeneSets.joined([read_gene_sets(data, key, level) for key in architecture.priors]).with_features(positions)
    seed = int(np.random.default_rng(resolve_seed(rng)).integers(2**31))
    options = RankOptions(n_seeds, n_permutations, RunOptions(n_jobs, checkpoint, progress_bar), seed)
    return rank_terms(study, BINNEstimator(architecture, fit_options), sets, options)
