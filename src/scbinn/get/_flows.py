from collections.abc import Sequence

import numpy as np
import pandas as pd

from scbinn._anndata import slots
from scbinn._anndata.access import Data
from scbinn._attribution import from_features, through
from scbinn._base.arguments import check_count, listed
from scbinn._base.messages import examples

from ._findings import by_findings, one_groups_findings
from ._gather import gather
from ._gene_sets import gene_set
from ._names import find_term
from ._stored import read_attribution, read_branches, summed


def flows(
    data: Data,
    *,
    pathway: str | None = None,
    findings: pd.DataFrame | None = None,
    n_top: int | None = None,
    branch: str | None = None,
    key: str | Sequence[str] = slots.RESULTS,
) -> pd.DataFrame:
    """Tell what each edge adds to the output for the target's cells or samples.

    Parameters
    ----------
    data, branch
        As in `attributions`.
    pathway
        An id or name. Keep only what flows into and out of that term, at the highest level that has it, so that every
        level carries its score. A unit that it shares with other terms passes on just the pathway's part, split over
        its edges in proportion to their sizes. Where those edges have opposite signs, the pathway also gets a part of
        what cancels between them: its share of the unit's absolute flow. This is bookkeeping, not a new attribution.
        Of a term that is no unit, it is what flows from its genes.
    findings
        A table from `tl.rank_pathways`. Its findings then are the only level, each with the features that it took, and
        all other features go through "(other)".
    n_top
        Give the table that `pl.sankey` draws: at most this many nodes a level, with the unannotated units merged
        into "(unannotated)" and the rest into "(other)". By default every edge.
    key
        The `key_added` of `tl.attribute`, or a list of them to compare. `n_top` then keeps the same nodes for all.

    Returns
    -------
    A row per edge: the source's `level`, the ids of `source` and `target`, the `flow`, `source_name` and
    `target_name`, and the `key` if that is a list. The top level's target is the class. Every level carries the same
    total, and without attention or LayerNorm, which pass credit between the units of a level, what flows into a unit
    flows out of it.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> sb.tl.attribute(adata, sb.tl.train(adata, max_epochs=30), target="case")
    >>> sb.get.flows(adata, pathway="Interferon Signaling").query("level == 1")["target_name"].tolist()
    ['Cytokine Signaling in Immune system']
    """
    if not (keys := listed(key)):
        raise ValueError("key is empty. Give the key_added of sb.tl.attribute.")
    if n_top is not None:
        check_count("n_top", n_top)
    if pathway is not None and findings is not None:
        raise ValueError("Pass either pathway= or findings=, and not both.")
    tables = {each: _read(data, each, branch, pathway) for each in keys}
    quantities = {read_attribution(data, each)["params"]["quantity"] for each in keys}
    if len(quantities) > 1 or len({nodes["level"].max() for nodes, _ in tables.values()}) > 1:
        raise ValueError(
            f"The attributions {examples(keys)} differ in depth or in what they explain. Take one at a time."
        )
    nodes = pd.concat([nodes for nodes, _ in tables.values()])
    null = nodes.groupby(["level", "id"])[["expected", "variance"]].transform("sum", min_count=1)
    nodes = nodes.assign(expected=null["expected"].array, variance=null["variance"].array).drop_duplicates(
        ["level", "id"]
    )
    edges = pd.concat([edges.assign(key=each) for each, (_, edges) in tables.items()], ignore_index=True)
    if findings is not None:
        features = pd.concat([own[own["level"] == 0].assign(key=each) for each, (own, _) in tables.items()])
        targets = {each: read_attribution(data, each)["params"]["target"] for each in keys}
        nodes, edges = by_findings(features.reset_index(drop=True), one_groups_findings(findings), targets, n_top)
    elif n_top is not None:
        nodes, edges = gather(nodes, edges, n_top)
    names = nodes.set_index(["level", "id"])["name"]
    source_names = names.reindex(pd.MultiIndex.from_arrays([edges["level"], edges["source"]])).to_numpy()
    target_names = names.reindex(pd.MultiIndex.from_arrays([edges["level"] + 1, edges["target"]])).to_numpy()
    table = edges.drop(columns="key").assign(source_name=source_names, target_name=target_names)
    table = table.fillna({"target_name": table["target"]})
    return table if isinstance(key, str) else table.assign(key=edges["key"])


def _read(data: Data, key: str, branch: str | None, pathway: str | None) -> tuple[pd.DataFrame, pd.DataFrame]:
    nodes, edges = read_branches(data, key, branch)
    if pathway is not None:
        edges = _followed(data, nodes, edges, pathway)
        reached = pd.MultiIndex.from_frame(edges[["level", "source"]])
        nodes = nodes[pd.MultiIndex.from_frame(nodes[["level", "id"]]).isin(reached)]
        nodes = nodes.assign(expected=np.nan, variance=np.nan)  # Those are of whole units.
    return summed(nodes, edges)


def _followed(data: Data, nodes: pd.DataFrame, edges: pd.DataFrame, pathway: str) -> pd.DataFrame:
    """Keep a pathway's flows. Branches share no units, so each is followed by itself."""
    by_branch = [own for _, own in edges.groupby("branch", observed=True, sort=False)]
    try:
        term = find_term(nodes, pathway)
    except KeyError:
        genes = gene_set(data, pathway)
        if genes is None or not edges["source"].isin(genes.features).any():
            raise
        return pd.concat(
            [from_features(own, genes.features) for own in by_branch if own["source"].isin(genes.features).any()]
        )
    return pd.concat([through(own, term) for own in by_branch if (own.loc[own["level"] > 0, "source"] == term).any()])
