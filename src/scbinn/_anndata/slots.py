"""The keys under which scbinn writes into an AnnData or a MuData, and the names that files can hold."""

import re
from collections.abc import Iterable

import numpy as np
import pandas as pd
from anndata.utils import make_index_unique

from scbinn._anndata.access import Data
from scbinn._base.versions import Format, Record

RESULTS = "binn"
SETUP = "binn_setup"
ABUNDANCE = "(abundance)"  # The id of what cell types' shares add, at every level above the features.
ARRANGEMENT = "(arrangement)"  # The same for their contacts.
OF_CELL_TYPES = {ABUNDANCE: "Cell-type abundance", ARRANGEMENT: "Cell-type arrangement"}


def _without_mark(record: Record) -> Record:
    """Upgrade a graph to version 2. It was built again to see whether it had changed."""
    return record | {"mark": ""}


def _without_gene_sets(record: Record) -> Record:
    """Upgrade masks to version 2. They had no terms but their units, and no signs."""
    return record | {"sets": None}


def _without_null_scores(record: Record) -> Record:
    """Upgrade attributions to version 2. Terms were in order of score, and nothing was known of held-out cases.

    Per-cell scores were frames, which name their own columns.
    """
    params = {**record["params"], "held_out": "", "model": "", "labels_key": ""}
    params |= dict.fromkeys(["held_out_pval", "training_share", "cell_training_share"], np.nan)
    scores = record["scores"].assign(expected=np.nan, variance=np.nan)
    return record | {"scores": scores, "params": params, "columns": {}}


def _of_any_kind(record: Record) -> Record:
    """Upgrade attributions to version 3. They did not say whether their model was linear, so no plot claims it."""
    return record | {"params": {**record["params"], "is_linear": False}}


GRAPH = Format("record of a graph", [_without_mark])
MASKS = Format("record of pathway masks", [_without_gene_sets])
ATTRIBUTION = Format("record of attributions", [_without_null_scores, _of_any_kind])
NICHES = Format("record of niches")
_RESERVED = {"_index", ".", "..", "zarr.json"}


def check_key(key: object) -> None:
    """Refuse a key that could not be written to h5ad or zarr."""
    if not isinstance(key, str) or not key or "/" in key or "\\" in key:
        raise ValueError(f"key_added={key!r} must be a non-empty text without slashes.")


def column_names(names: Iterable[object]) -> pd.Index:
    """Turn names into distinct column names that h5ad and zarr can hold.

    >>> column_names(["CD4+/CD25", "CD4+|CD25", 1]).tolist()
    ['CD4+|CD25', 'CD4+|CD25-1', '1']
    """
    texts = [re.sub(r"[/\\]", "|", str(name)) for name in names]
    return make_index_unique(pd.Index([f"{text}_" if text in _RESERVED else text for text in texts]))


def read_record(owner: Data, key: str, stored_as: Format) -> Record:
    """Return an entry of `uns` in today's format, with its tables in memory even if the data was read lazily."""
    record = dict(owner.uns[key])
    for name, value in record.items():
        if hasattr(value, "to_memory"):
            record[name] = value.to_memory()
    return stored_as.upgrade(record, f"uns[{key!r}]")


def mark_attributions(data: Data, model: str, labels_key: str) -> None:
    """Note in the data's attributions which model was trained on it last. A view's are those of its parent."""
    if data.is_view:
        return
    for key, record in data.uns.items():
        if str(key).endswith("_attribution") and isinstance(record, dict) and "flows" in record:
            # Not in place, since a subset may share these.
            data.uns[key] = record | {"params": {**record["params"], "last_model": model, "last_label": labels_key}}


def cells_mark(data: Data) -> str:
    """Hash the cells' names, in any order."""
    return f"{pd.util.hash_array(data.obs_names.to_numpy(dtype=object), categorize=False).sum():x}"
