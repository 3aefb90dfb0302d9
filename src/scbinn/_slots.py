"""Where scbinn keeps things in an AnnData, and checked access to what the user keeps there."""

import hashlib
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData
from anndata.utils import make_index_unique
from scipy import sparse

from scbinn._messages import examples
from scbinn._priors import Hierarchy, gene_table

RESULTS = "binn"
SETUP = "binn_setup"
_RESERVED = {"_index", ".", "..", "zarr.json"}
MAX_COLUMNS = 4000  # HDF5 keeps a frame's column names in one attribute of 64 kB.


def check_anndata(data: object) -> None:
    """Refuse anything but an AnnData with cells and features."""
    if not isinstance(data, AnnData):
        hint = " Pass one modality, such as mdata['rna']." if hasattr(data, "mod") else ""
        raise TypeError(f"Expected an AnnData, not a {type(data).__name__}.{hint}")
    if 0 in data.shape:
        raise ValueError(f"The AnnData is empty: it has {data.n_obs} cells and {data.n_vars} features.")


def check_key(key: object) -> None:
    """Refuse a key that could not be written to h5ad or zarr."""
    if not isinstance(key, str) or not key or "/" in key or "\\" in key:
        raise ValueError(f"key_added={key!r} must be a non-empty text without slashes.")


def lookup(adata: AnnData, slot: str, key: str, argument: str) -> Any:
    """Return `adata.<slot>[key]`, or say what is there instead."""
    if not isinstance(key, str):
        raise TypeError(f"{argument} must be one key of .{slot}, not a {type(key).__name__}.")
    container = getattr(adata, slot)
    if key not in container:
        keys = examples((name for name in container if name is not None), 20)
        raise KeyError(f"{argument}={key!r} is not in .{slot}, which has: {keys}.")
    found = container[key]
    if hasattr(found, "to_series"):  # a column from anndata.experimental.read_lazy
        return pd.Series(found.compute().data, index=getattr(adata, f"{slot}_names"), name=key)
    return found.compute() if hasattr(found, "compute") and slot != "layers" else found


def group_codes(adata: AnnData, keys: Iterable[str], argument: str) -> np.ndarray:
    """Return each cell's group as a number, in the order of the groups' names."""
    columns = {key: lookup(adata, "obs", key, argument) for key in keys}
    for key, column in columns.items():
        if column.isna().any():
            raise ValueError(
                f"{argument}={key!r} is missing for {column.isna().sum()} cell(s), such as "
                f"{examples(column.index[column.isna()], 3)}. Give them a group, or drop them."
            )
    text = pd.DataFrame({key: column.astype(str).to_numpy() for key, column in columns.items()})
    return text.groupby(list(columns)).ngroup().to_numpy()


def column_names(names: Iterable[object]) -> pd.Index:
    """Turn names into distinct column names that h5ad and zarr can hold.

    >>> column_names(["CD4+/CD25", "CD4+|CD25", 1]).tolist()
    ['CD4+|CD25', 'CD4+|CD25-1', '1']
    """
    texts = [re.sub(r"[/\\]", "|", str(name)) for name in names]
    return make_index_unique(pd.Index([f"{text}_" if text in _RESERVED else text for text in texts]))


def feature_names(adata: AnnData, gene_symbols: str | None) -> list[str]:
    """Name the features by the `var` column that the user chose, or else by `var_names`."""
    if gene_symbols is None:
        return [str(name) for name in adata.var_names]
    column = lookup(adata, "var", gene_symbols, "gene_symbols").astype(object).convert_dtypes().astype("string")
    return [symbol.strip() or name for symbol, name in zip(column.fillna(""), adata.var_names, strict=True)]


def mask_keys(adata: AnnData) -> list[str]:
    """List the keys under which `pp.pathway_masks` has run."""
    return [key for key in adata.varm if isinstance(adata.uns.get(key), dict) and "terms" in adata.uns[key]]


def write_masks(adata: AnnData, key: str, hierarchy: Hierarchy, mapping: pd.DataFrame, params: dict) -> None:
    """Store a hierarchy so that it follows gene subsetting."""
    adata.varm[key] = sparse.csr_matrix(hierarchy.masks[0].T)
    adata.var[f"{key}_genes"] = pd.Categorical(mapping["genes"].map("|".join))
    adata.var[f"{key}_status"] = pd.Categorical(mapping["status"])
    # These two tell later whether features were renamed, or came from another run, as through `.raw`.
    adata.var[f"{key}_name"] = mapping["feature"].to_numpy()
    adata.var[f"{key}_run"] = pd.Categorical([_fingerprint(hierarchy.terms)] * adata.n_vars)
    adata.uns[key] = {
        "terms": hierarchy.terms,
        "edges": hierarchy.edges(),
        "params": {name: value for name, value in params.items() if value is not None},
    }


def read_hierarchy(adata: AnnData, key: str) -> Hierarchy:
    """Read the stored hierarchy, less the units that no remaining feature reaches."""
    check_anndata(adata)
    if key not in mask_keys(adata):
        raise KeyError(
            f"The data has no pathway masks under {key!r}; it has: {examples(mask_keys(adata))}. "
            "Run sb.pp.pathway_masks(adata), or name one of those."
        )
    stored = adata.uns[key]
    _check_current(adata, key)
    first_mask = sparse.csr_array(lookup(adata, "varm", key, "key"), dtype=bool).T.tocsr()
    hierarchy = Hierarchy.from_edges(stored["terms"].astype({"id": str, "name": str}), first_mask, stored["edges"])
    return hierarchy.pruned()


def _check_current(adata: AnnData, key: str) -> None:
    """Refuse masks that no longer describe the features. Another name of the same gene does no harm."""
    stored, again = adata.uns[key], "Run sb.pp.pathway_masks(adata) again."
    runs, before = (lookup(adata, "var", f"{key}_{part}", "The masks' column") for part in ["run", "name"])
    if set(runs) != {_fingerprint(stored["terms"])}:
        raise ValueError(f"var and uns[{key!r}] are from different runs of pp.pathway_masks. {again}")
    organism = stored["params"]["organism"]
    for old, new in zip(before, feature_names(adata, stored["params"].get("gene_symbols")), strict=True):
        if old in (new, re.sub(r"-\d+$", "", new)):
            continue
        genes = [()] if organism == "other" else [gene_table(organism).resolve([name])[0].genes for name in (old, new)]
        if not genes[0] or genes[0] != genes[1]:
            raise ValueError(
                f"Features were renamed after the masks {key!r} were made: {old!r} is now {new!r}. {again}"
            )


def _fingerprint(terms: pd.DataFrame) -> str:
    return hashlib.sha256("\n".join(terms["id"]).encode()).hexdigest()[:8]


def read_mapping(adata: AnnData, key: str) -> pd.DataFrame:
    """Read each feature's name, genes and status."""
    genes, status = (lookup(adata, "var", f"{key}_{part}", "The masks' column") for part in ["genes", "status"])
    return pd.DataFrame(
        {
            "feature": feature_names(adata, adata.uns[key]["params"].get("gene_symbols")),
            "genes": [joined.split("|") if joined else [] for joined in genes],
            "status": status.astype(str).to_numpy(),
        }
    )


def gene_labels(mapping: pd.DataFrame) -> list[str]:
    """Label features by their genes, so that the label does not depend on how the user spelled them."""
    return [";".join(genes) or name for name, genes in zip(mapping["feature"], mapping["genes"], strict=True)]


def read_attribution(adata: AnnData, key: str) -> dict[str, Any]:
    """Read the summaries that `tl.attribute` wrote, unless they are about other cells."""
    check_anndata(adata)
    if f"{key}_attribution" not in adata.uns:
        raise KeyError(f"The data has no attributions under key={key!r}. Run sb.tl.attribute(adata, model) first.")
    stored = adata.uns[f"{key}_attribution"]
    if stored["params"]["n_obs"] != adata.n_obs:
        raise ValueError(
            f"The attributions summarise data with {stored['params']['n_obs']:,} cells, and this has {adata.n_obs:,}. "
            "Run sb.tl.attribute(adata, model) on these cells."
        )
    return stored
