"""Reading the table of `tl.rank_pathways`, and regrouping an attribution by its findings."""

import pandas as pd

from scbinn._base.arguments import check_share
from scbinn._base.messages import ALPHA, described, examples

from ._gather import OTHER

_COLUMNS = ["name", "effect", "ci_low", "ci_high", "direction", "padj", "explained_by", "genes", "target"]


def findings(table: pd.DataFrame, *, alpha: float = ALPHA) -> pd.DataFrame:
    """Return the rows of a ranking that are findings: the significant ones that no other accounts for.

    Parameters
    ----------
    table
        From `tl.rank_pathways`, or from `tl.rank_genes`, whose findings are all its significant rows.
    alpha
        A row is significant if its `padj` is below this. Pathways account for each other at 0.05, so a larger one
        lists near copies too.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate(n_donors=6, n_cells=14, n_genes=300, effect=2)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.model.BINN.setup_anndata(adata, labels_key="label", sample_key="donor")
    >>> sb.get.findings(sb.tl.rank_pathways(adata, by="lineage"))["name"].tolist()
    ['Interferon Signaling']
    """
    check_share("alpha", alpha)
    _check_columns(table, ["padj"])
    is_finding = table["padj"] < alpha
    if "explained_by" in table:
        is_finding &= table["explained_by"].astype(object).fillna("") == ""
    return table[is_finding]


def comparison_of(table: pd.DataFrame) -> str:
    """Say what a ranking compares. One that 0.2.0 stored names only its target."""
    if "comparison" not in table:
        return f"in {table['target'].iloc[0]}"
    if table["comparison"].nunique() == 1:
        return str(table["comparison"].iloc[0])
    return f"against {table['reference'].iloc[0]}"


def check_ranking(table: object) -> None:
    """Refuse anything but a ranking of pathways with rows."""
    if _check_columns(table, _COLUMNS).empty:
        raise ValueError("The table has no rows to draw.")


def _check_columns(table: object, columns: list[str]) -> pd.DataFrame:
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected the frame from sb.tl.rank_pathways, not {described(table)}.")
    if missing := [column for column in columns if column not in table]:
        raise ValueError(f"The table lacks {examples(missing)}. Pass the frame from sb.tl.rank_pathways.")
    return table


def one_groups_findings(table: pd.DataFrame) -> pd.DataFrame:
    """Return the findings to draw in a Sankey diagram, or refuse a table that has none or those of several groups."""
    check_ranking(table)
    if "features" not in table:
        raise ValueError("This table does not say which features each finding has. Run sb.tl.rank_pathways again.")
    found = findings(table)
    if found.empty:
        raise ValueError("The table has no findings. Leave findings= out to draw what the model uses.")
    for column, kinds in {"group": "groups", "target": "classes"}.items():
        if column in found and found[column].nunique() > 1:
            first = found[column].iloc[0]
            raise ValueError(
                f"The findings are of several {kinds}. Pick one, as in table[table[{column!r}] == {first!r}]."
            )
    return found


def by_findings(
    features: pd.DataFrame, findings: pd.DataFrame, targets: dict[str, str], n_top: int | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return nodes and edges in which each feature's `score`, by `key`, flows through the finding that has it."""
    findings = findings.head(n_top)
    members = findings["features"].astype(str).str.split("; ").explode()
    members = members.where(members != "", members.index)  # A cell type's abundance is its own feature.
    owners = features["id"].map(pd.Series(members.index, members.to_numpy()))
    if owners.isna().all():
        raise ValueError("The attribution has none of the findings' features. Pass a ranking of the same data.")
    sizes = features["score"].abs()[owners.notna()].groupby(features["id"]).sum()
    shown = sizes.sort_values(ascending=False, kind="stable").index[:n_top]
    sources = features["id"].where(features["id"].isin(shown), OTHER)
    lower = pd.DataFrame({"key": features["key"], "level": 0, "source": sources, "target": owners.fillna(OTHER)})
    upper = lower.assign(level=1, source=lower["target"], target=features["key"].map(targets))
    edges = pd.concat([lower, upper]).assign(flow=pd.concat([features["score"]] * 2))
    edges = edges.groupby(["key", "level", "source", "target"], as_index=False)["flow"].sum()

    n_other = features.loc[sources == OTHER, "id"].nunique()
    names = [
        pd.concat([features.drop_duplicates("id").set_index("id")["name"], pd.Series({OTHER: f"{n_other:,} other"})]),
        pd.concat([findings["name"].astype(str), pd.Series({OTHER: "In no finding shown"})]),
    ]
    return pd.concat(dict(enumerate(names)), names=["level", "id"]).reset_index(name="name"), edges
