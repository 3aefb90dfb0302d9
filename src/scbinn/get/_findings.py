"""Reading the table of `tl.rank_pathways`, and regrouping an attribution by its findings."""

import pandas as pd

from scbinn._base.messages import ALPHA, described, examples

from ._gather import OTHER

_COLUMNS = ["name", "effect", "ci_low", "ci_high", "direction", "padj", "explained_by", "genes", "target"]


def check_ranking(table: object) -> None:
    """Refuse anything but a ranking with rows."""
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"Expected the frame from sb.tl.rank_pathways, not {described(table)}.")
    if missing := [column for column in _COLUMNS if column not in table]:
        raise ValueError(f"The table lacks {examples(missing)}. Pass the frame from sb.tl.rank_pathways.")
    if table.empty:
        raise ValueError("The table has no rows to draw.")


def findings_of(table: pd.DataFrame, alpha: float = ALPHA) -> pd.DataFrame:
    """Return the significant rows that no other accounts for."""
    return table[(table["padj"] < alpha) & (table["explained_by"].astype(object).fillna("") == "")]


def one_groups_findings(table: pd.DataFrame) -> pd.DataFrame:
    """Return the findings to draw in a Sankey diagram, or refuse a table that has none or those of several groups."""
    check_ranking(table)
    if "features" not in table:
        raise ValueError("This table does not say which features each finding has. Run sb.tl.rank_pathways again.")
    findings = findings_of(table)
    if findings.empty:
        raise ValueError("The table has no findings. Leave findings= out to draw what the model uses.")
    if "group" in findings and findings["group"].nunique() > 1:
        first = findings["group"].iloc[0]
        raise ValueError(f"The findings are of several groups. Pick one, as in table[table['group'] == {first!r}].")
    return findings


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
