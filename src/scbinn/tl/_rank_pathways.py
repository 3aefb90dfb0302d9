from typing import Any

import numpy as np
import pandas as pd

from scbinn._anndata.access import Data, obs_column
from scbinn._anndata.labels import Label
from scbinn._anndata.masks import read_gene_sets, read_hierarchy
from scbinn._attribution import Contrast
from scbinn._base.arguments import check_choice, check_count
from scbinn._base.files import FilePath
from scbinn._base.seeds import DEFAULT_SEED, resolve_seed
from scbinn._checks import replicate_unit
from scbinn._data import Setup, wired_features
from scbinn._estimators import BINNEstimator, Encoders, read_architecture, read_training_data
from scbinn._evaluation import RunOptions
from scbinn._priors import GeneSets
from scbinn._ranking import RankOptions, rank_terms
from scbinn._tasks import task_of

from ._arguments import options_of_many_fits


def rank_pathways(
    data: Data,
    encoders: Encoders = None,
    *,
    target: Label | None = None,
    level: int | None = None,
    by: str | None = None,
    n_seeds: int = 1,
    n_permutations: int = 999,
    independent_rows: bool = False,
    n_jobs: int | None = None,
    checkpoint: FilePath | None = None,
    progress_bar: bool = True,
    rng: int | np.random.Generator | None = DEFAULT_SEED,
    **train_args: Any,
) -> pd.DataFrame:
    """Find which pathways changed with the label, and which way: a short list, with each finding once.

    Donors or samples are the replicates, and never cells. Pairs, batches, covariates and the composition of any
    `cell_type_key` are taken from the setup. Where a network adds to a linear model in held-out groups, the genes that
    it relies on are tested too. The data is not changed.

    Parameters
    ----------
    data, encoders
        As in `model.BINN`. The encoders say which masks and cells to use, and which network to try.
    target
        As in `attribute`. Effects are towards it.
    level
        By default terms of every depth compete. A number keeps to that level's units: 1 is next to the genes.
    by
        A column of `obs`, such as the cell type. Each group is tested by itself, under one false discovery rate.
    n_seeds
        How many networks to try.
    n_permutations
        The number of random relabellings, which are rotations and need no fit. No p-value can be below one over it.
    independent_rows, n_jobs, checkpoint, progress_bar, rng, train_args
        As in `cross_validate`.

    Returns
    -------
    A frame by term id. The *findings* come first: the rows with `padj < 0.05` and no `explained_by`.

    - `effect`, with its 95% interval over the replicates from `ci_low` to `ci_high`: for counts a log2 fold change.
    - `direction`: "up", "down" or "both".
    - `padj`, which is 1 unless the term's genes change more than other genes do, and the unadjusted `pval`.
    - `explained_by`: the id of the finding that accounts for this term.
    - `genes`: those that change most, with arrows. `rests_on` names one that outweighs all the others.
    - `evidence`: "mean" expression, the "network", or the "abundance" of a cell type, which is no pathway.
    - `score`, the enrichment, and its median under meaningless labels, `null`.
    - `name`, `n_features`, the terms that it is nearly the `same_as`, a finding's own `features`, and the `target`.
    - With `by`: the `group`, and `padj_between`, which tests whether the term's effect differs between the groups.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate(n_donors=6, n_cells=14, n_genes=300, effect=2)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", sample_key="donor")
    >>> table = sb.tl.rank_pathways(adata, target="case", by="lineage")
    >>> findings = table.query("padj < 0.05 and explained_by == ''")
    >>> findings[["name", "group", "direction"]].values.tolist()
    [['Interferon Signaling', 'T', 'up']]
    """
    check_count("n_seeds", n_seeds)
    check_count("n_permutations", n_permutations)
    model_options, fit_options = options_of_many_fits(train_args)
    setup = Setup.read(data)
    architecture = read_architecture(data, setup, encoders, model_options)
    if any(branch.encoder.mask != "prior" for branch in architecture.branches.values()):
        raise ValueError("The units of a dense or shuffled mask are not pathways, so there are none to rank.")
    check_choice("level", level, [None, *range(1, architecture.n_levels + 1)])
    if by is not None:
        obs_column(data, by, "by")  # Refuses a wrong key under the argument's own name.
    dataset = read_training_data(data, setup, architecture, filter(None, [by, setup.cell_type_key]))
    unit = replicate_unit(data, dataset, independent_rows)

    _, positions = wired_features(data, {key: read_hierarchy(data, key) for key in architecture.priors})
    sets = GeneSets.joined([read_gene_sets(data, key, level) for key in architecture.priors]).with_features(positions)
    options = RankOptions(
        target=Contrast.of(task_of(dataset), target).target,
        by=by,
        n_seeds=n_seeds,
        n_rotations=n_permutations,
        independent_rows=independent_rows,
        unit=unit,
        run=RunOptions(n_jobs, checkpoint, progress_bar),
    )
    generator = np.random.default_rng(resolve_seed(rng))
    return rank_terms(dataset, BINNEstimator(architecture, fit_options), sets, options, generator)
