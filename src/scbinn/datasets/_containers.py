"""From the originals' tables to AnnData and MuData."""

import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from anndata import AnnData
from mudata import MuData
from scipy import sparse


def parse_matrix(text: bytes, delimiter: str) -> pd.DataFrame:
    """Parse numbers with row and column names. pandas takes several times as long over 20,000 columns."""
    header, *lines = text.decode().splitlines()
    names, _, rows = zip(*(line.partition(delimiter) for line in lines), strict=True)
    values = np.loadtxt(rows, dtype=np.float32, delimiter=delimiter, ndmin=2)
    return pd.DataFrame(values, index=list(names), columns=header.split(delimiter)[1:])


def annotations(index: pd.Index, **columns: Sequence | pd.Series | pd.Index | str) -> pd.DataFrame:
    """Build an `obs` with text as categories. It has no nullable dtypes, which anndata 0.12 does not write."""
    obs = pd.DataFrame({name: np.asarray(values).tolist() for name, values in columns.items()}, index=index.tolist())
    return obs.astype(dict.fromkeys(obs.select_dtypes(exclude="number"), "category"))


def to_anndata(values: pd.DataFrame, obs: pd.DataFrame | None = None, *, dense: bool = False) -> AnnData:
    """Wrap a table of observations by features, in single precision."""
    x = values.to_numpy(np.float32, copy=True)
    obs = pd.DataFrame(index=values.index.tolist()) if obs is None else obs.copy()
    return AnnData(x if dense else sparse.csr_matrix(x), obs, pd.DataFrame(index=values.columns.tolist()))


def to_mudata(modalities: Mapping[str, AnnData], obs: pd.DataFrame, citation: str) -> MuData:
    """Join modalities whose rows are those of `obs`."""
    with warnings.catch_warnings():
        # A gene is meant to be in several modalities, and `obs` is set here, whatever mudata would pull into it.
        warnings.filterwarnings("ignore", "From 0.4 .update|Cannot join columns|var_names are not unique")
        mdata = MuData(modalities)
    mdata.obs = obs
    mdata.uns["citation"] = citation
    return mdata
