import pandas as pd

from scbinn._anndata import slots
from scbinn._anndata.access import Data
from scbinn._attribution import enrichment, upwards
from scbinn._base.arguments import check_choice

from ._order import best_first
from ._stored import annotated_ids, read_attribution, read_branches, summed


def attributions(data: Data, *, level: int = 1, branch: str | None = None, key: str = slots.RESULTS) -> pd.DataFrame:
    """Rank one level's units by what they add to the output for the target's cells or samples.

    Parameters
    ----------
    data
        Has been through `tl.attribute`.
    level
        0 for the features, 1 for the pathways next to them, and so on up.
    branch
        The one to report. By default a term's scores are summed over the branches that have it.
    key
        The `key_added` of `tl.attribute`.

    Returns
    -------
    A frame by term id, best first: `name`, `score` (the mean signed contribution in the target's cells or samples),
    `n_features` (how many measured features reach the unit) and `annotated`, which is false for features that no
    pathway takes and for their units. `.query("annotated")` leaves the pathways. A MuData's features are
    "modality:name", and have a `modality`. A feature's `shift` is how many standard deviations it lies above the
    reference in those cells. A term's is the mean over its features by their flows, and NaN unless three quarters of
    those go one way. Each level's scores add up to the mean change in output from the reference.

    With a linear path, terms are in order of `enrichment`: by how many standard deviations the score exceeds that of as
    many average genes. A pooled model also has a row "(abundance)" for the shares of cell types and, with a
    spatial graph, "(arrangement)" for their contacts. Those are no pathways.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> sb.tl.attribute(adata, sb.tl.train(adata, max_epochs=30), target="case")
    >>> term = sb.get.attributions(adata).loc["R-HSA-913531"]
    >>> print(term["name"], term["n_features"], term["score"] > 0)
    Interferon Signaling 25 True
    """
    scores, edges = summed(*read_branches(data, key, branch))
    check_choice("level", level, range(scores["level"].max() + 1))
    nodes = scores[scores["level"] == level]
    ranked = nodes.iloc[best_first(nodes, nodes["score"])].copy()
    ranked["enrichment"] = enrichment(ranked, ranked["score"])
    ranked["annotated"] = ranked["id"].isin(annotated_ids(scores, edges, level))
    columns = ["name", "score", "n_features", "annotated"]
    if ranked["enrichment"].notna().any():
        columns.append("enrichment")
    if any(ranked["modality"]):
        columns.append("modality")
    if level == 0 or ranked["shift"].notna().any():
        columns.append("shift")
    return ranked.set_index("id")[columns]


def scales(data: Data, *, level: int = 1, key: str = slots.RESULTS) -> pd.DataFrame:
    """Tell where each pathway or gene acts from: the cell itself, or its neighbours at each scale.

    Parameters
    ----------
    data
        Has been through `tl.attribute` with `neighbors=True`.
    level, key
        As in `attributions`. The level is 0 or 1.

    Returns
    -------
    The rows of `attributions` that have per-cell scores, with `name`, `annotated`, and what each adds to the mean cell
    of the target from its `own` cell and from its `neighbors`. Further columns split the latter by scale, as in
    "6 hops". What the blocks of a graph operator pass on has no one scale, and is under "messages".

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.pp.spatial_neighbors(adata, library_key="donor")
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor", graph_key="spatial")
    >>> sb.tl.attribute(adata, sb.tl.train(adata), target="case", neighbors=True)
    >>> list(sb.get.scales(adata))
    ['name', 'annotated', 'own', 'neighbors', '1 hop', '6 hops', '36 hops']
    """
    check_choice("level", level, [0, 1])
    table = read_attribution(data, key).get("scales")
    if table is None:
        raise KeyError(f"The attributions {key!r} are not split by sender. Run sb.tl.attribute with neighbors=True.")
    by_id = table[table["level"] == level].drop(columns="level").astype({"id": str}).set_index("id")
    return attributions(data, level=level, key=key)[["name", "annotated"]].join(by_id, how="inner")


def attributions_by_modality(
    data: Data, *, level: int = 1, branch: str | None = None, key: str = slots.RESULTS
) -> pd.DataFrame:
    """Tell what each modality adds to each pathway, for the target's cells or samples.

    Parameters
    ----------
    data, branch, key
        As in `attributions`.
    level
        At 1 these are sums of stored flows. Above, flow through shared units is apportioned as in `flows`.

    Returns
    -------
    A row per term and modality that feeds it, best term first: `id`, `name`, `annotated`, `modality` (empty for an
    AnnData) and `score`. Without attention or LayerNorm, a term's rows add up to its score in `attributions`.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    >>> sb.pp.pathway_masks(adata, min_genes=5)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor")
    >>> sb.tl.attribute(adata, sb.tl.train(adata, max_epochs=30), target="case")
    >>> list(sb.get.attributions_by_modality(adata))
    ['id', 'name', 'annotated', 'modality', 'score']
    """
    nodes, edges = read_branches(data, key, branch)
    check_choice("level", level, range(1, nodes["level"].max() + 1))
    modality_of = nodes[nodes["level"] == 0].drop_duplicates("id").set_index("id")["modality"]
    table = upwards(edges, modality_of, level).rename(columns={"target": "id", "origin": "modality", "flow": "score"})
    ranked = attributions(data, level=level, branch=branch, key=key)[["name", "annotated"]].reset_index()
    return ranked.merge(table, on="id")
