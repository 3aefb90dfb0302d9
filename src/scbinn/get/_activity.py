from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from scbinn._anndata import slots
from scbinn._anndata.access import Data, obs_column
from scbinn._anndata.cases import check_filter, matching_cases
from scbinn._base.arguments import listed
from scbinn._base.cell_filter import plain_cells
from scbinn._data import Dataset, Setup, read_dataset, with_replicates
from scbinn._experiment import Samples, as_variable, cell_activities, sample_activities
from scbinn._priors import GeneSets

from ._for_scanpy import by_cell, named_var
from ._gene_sets import Vocabulary

MARK = "binn_activity"  # in the result's `uns`
_MIN_FEATURES = 5


def activity(
    data: Data,
    terms: str | Sequence[str] | None = None,
    *,
    per: str | Sequence[str] | None = None,
    cells: Mapping[str, Any] | None = None,
    layer: str | None = None,
    mask_key: str | None = None,
) -> AnnData:
    """Tell how high pathways' genes are in each cell, or in each replicate. It needs no model and no label.

    A term's activity is the mean of its genes' log2 expression, less its mean over the rows. Genes that it represses
    count negatively, and what a cell's depth alone would do is taken out. For replicates it is what `tl.rank_pathways`
    takes its effects from.

    Parameters
    ----------
    data
        Has been through `pp.pathway_masks`.
    terms
        Ids or names, of any depth. By default all that have five features or more.
    per
        Columns of `obs`. The cells of each of the setup's replicates that agree in those are summed into one row. A
        number with many values is binned. By default each cell is a row.
    cells
        Keep only these cells: a value or a list of values by column of `obs`.
    layer
        The layer to read. By default the setup's, or else X.
    mask_key
        The `key_added` of `pp.pathway_masks`. By default all.

    Returns
    -------
    Rows by terms, with `var` as in `cell_scores`. For cells it has the data's `obs` and embeddings, so that Scanpy and
    `pl.spatial` draw it. With `per`, `obs` has those columns, the `replicate` and `n_cells`.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate(n_donors=6, n_cells=14, n_genes=300, effect=2)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.get.activity(adata, "Interferon Signaling").var_names.tolist()
    ['Interferon Signaling']
    >>> sb.model.BINN.setup_anndata(adata, group_key="donor")
    >>> sb.get.activity(adata, "Interferon Signaling", per="label").obs.columns.tolist()
    ['replicate', 'label', 'n_cells']
    """
    vocabulary = Vocabulary.read(data, mask_key)
    sets = vocabulary.sets
    sets = sets.with_rows(sets.sizes >= _MIN_FEATURES) if terms is None else vocabulary.picked(listed(terms))
    setup = Setup.read(data).without_label() if slots.SETUP in data.uns else Setup()
    if layer is not None:
        setup = replace(setup, layer=layer, normalize=None)
    check_filter(data, None, plain_cells(cells), "sb.get.activity")
    is_kept = matching_cases(data, None, plain_cells(cells))
    dataset = read_dataset(data, setup, vocabulary.features, columns=listed(setup.cell_type_key), with_graph=False)
    var = pd.DataFrame({"name": sets.names, "n_features": sets.sizes})
    if per is None:
        result = by_cell(data, cell_activities(dataset, sets.members), var)
        result = result if is_kept.all() else result[is_kept].copy()
    else:
        variables = {key: as_variable(obs_column(data, key, "per"), "per") for key in listed(per)}
        values, obs = _of_samples(
            with_replicates(data, dataset), sets, is_kept, pd.DataFrame(variables, range(data.n_obs))
        )
        result = AnnData(values, obs=obs, var=named_var(var, obs))
    result.X -= np.nanmean(result.X, axis=0)
    result.uns[MARK] = True
    return result


def _of_samples(
    dataset: Dataset, sets: GeneSets, cells: np.ndarray, variables: pd.DataFrame
) -> tuple[np.ndarray, pd.DataFrame]:
    is_complete = variables.notna().all(axis=1).to_numpy()
    if not (cells & is_complete).any():
        raise ValueError(f"No cell has a value for all of per={list(variables)}.")
    # The other cells stay until the end, as they too tell what is typical of each gene.
    split_by = pd.concat([variables, pd.Series(cells)], axis=1)
    samples = Samples.of(dataset, is_complete, split_by, independent_rows=False, adjusts=False)
    has_values, values = sample_activities(dataset, samples, sets.members)
    is_kept = samples.means(cells) > 0
    own = samples.summaries(variables).rename(columns={"replicate": "obs_replicate", "n_cells": "obs_n_cells"})
    obs = pd.DataFrame({"replicate": pd.Categorical(samples.names[samples.replicates])}).join(own)
    return values[is_kept[has_values]], obs.assign(n_cells=samples.n_cells)[has_values & is_kept].rename(index=str)
