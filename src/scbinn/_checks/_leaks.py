"""Finding the ways in which a setup would hand the model its answers."""

import pandas as pd

from scbinn._anndata.access import Data, group_codes, has_column, obs_column
from scbinn._anndata.columns import names_anatomy, names_donors, names_sections
from scbinn._anndata.graphs import knn_record
from scbinn._anndata.labels import plain
from scbinn._base.messages import Refusal, logger
from scbinn._data import BLOCKS, SECTIONS, Dataset

from ._donors import check_independent, determines


def replicate_unit(data: Data, dataset: Dataset, independent_rows: bool) -> str:
    """Name what is held out or relabelled whole, or refuse to treat cells as replicates."""
    setup = dataset.setup
    split_by = dataset.targets.split_by
    if split_by == BLOCKS:
        logger.warning(f"There is one section, so its replicates are {BLOCKS}. Results hold for this tissue alone.")
    if split_by in (BLOCKS, SECTIONS):
        return split_by
    key = setup.group_key or setup.sample_key
    if not key and not independent_rows:
        raise Refusal(
            "No group_key or sample_key is set, so this would split rows at random. Cells of one donor or section "
            "are alike, and would inflate every result. Pass group_key= to the setup or, if each row is its own "
            "patient, independent_rows=True."
        )
    if independent_rows and setup.check_donors and setup.sample_key is None:
        check_independent(data, setup)
    return repr(key) if key else "rows"


def check_graph_grouping(data: Data, graph_key: str, labels_key: str, unit_keys: list[str]) -> None:
    """Refuse a graph that was built within groups which tell of the label. `unit_keys` are the setup's."""
    params = (knn_record(data, graph_key) or {}).get("params", {})
    columns = [column for column in params.get("group_key", []) if has_column(data, column)]
    labels = plain(obs_column(data, labels_key, "labels_key"))
    if not columns or labels.nunique() > len(labels) / 2:
        return
    # Edges that stay within a donor or a sample take no knowledge of the label, even if that has only one.
    origins = [column for column in columns if column in unit_keys or _names_origin(column)]
    parts = _codes(data, columns)
    if origins and determines(_codes(data, origins), labels):
        return
    if unit_keys and determines(parts, _codes(data, unit_keys[:1])) and determines(_codes(data, unit_keys[:1]), labels):
        return

    suspects = [column for column in columns if column not in origins]
    leaks = [column for column in suspects if _follows_label(data, column, columns, labels)]
    if not leaks and determines(parts, labels):
        leaks = suspects
    if leaks:
        raise Refusal(
            f"The graph {graph_key!r} was built within {' and '.join(map(repr, leaks))}, which follows from "
            f"labels_key={labels_key!r}, or that from it. Its edges would give the answer away, also for held-out "
            "rows. Build it again without that column."
        )


def _names_origin(column: str) -> bool:
    return names_donors(column) or (names_sections(column) and not names_anatomy(column))


def _follows_label(data: Data, column: str, columns: list[str], labels: pd.Series) -> bool:
    """Tell whether the label determines one of the graph's columns, and the others do not."""
    groups = _codes(data, [column])
    others = [other for other in columns if other != column]
    is_implied = bool(others) and determines(_codes(data, others), groups)
    return groups[labels.notna()].nunique() > 1 and determines(labels, groups) and not is_implied


def _codes(data: Data, columns: list[str]) -> pd.Series:
    return pd.Series(group_codes(data, columns, "column", allow_missing=True))
