import numpy as np
import pandas as pd
from scipy import sparse

from scbinn._anndata import slots
from scbinn._anndata.access import Data, check_data, has_column, lookup, obs_column
from scbinn._anndata.labels import plain
from scbinn._base.arguments import check_count
from scbinn._base.messages import Refusal, quietly
from scbinn._base.versions import Record
from scbinn._data import Preprocessor, Setup, all_features, feature_table, one_hot, read_dataset

KINDS = ["programme", "cell type", "gene"]


def niches(data: Data, *, key: str = "niche", n_top: int | None = 5) -> pd.DataFrame:
    """Tell what sets each niche apart. There are no p-values, since the same data made the niches.

    Parameters
    ----------
    data
        Has been through `tl.find_niches`. Niches may have been renamed or merged since, and cells left out.
    key
        Its `key_added`.
    n_top
        How many of each kind to list for a niche, of those that are higher there. `None` lists all.

    Returns
    -------
    A row for each `niche` and programme, cell type or gene: its `kind`, `id` and `name`, and its `effect`. That is its
    mean in the niche less that in the other cells, in standard deviations and without the model's batches and
    covariates. A cell type, of the setup's `cell_type_key`, also has its `share` of the niche's `n_cells`.

    Examples
    --------
    >>> import scbinn as sb
    >>> adata = sb.datasets.simulate("niche", n_donors=4, n_cells=100, n_genes=300, effect=2)
    >>> sb.pp.pathway_masks(adata)
    >>> sb.pp.spatial_neighbors(adata, library_key="donor")
    >>> sb.model.BINN.setup_anndata(adata, graph_key="spatial", cell_type_key="lineage")
    >>> sb.tl.find_niches(adata, sb.tl.train(adata), n_niches=2)
    >>> sb.get.niches(adata).columns.tolist()
    ['niche', 'kind', 'id', 'name', 'effect', 'share', 'n_cells']
    """
    check_data(data)
    if n_top is not None:
        check_count("n_top", n_top)
    if f"{key}_programs" not in data.uns:
        raise KeyError(f"The data has no niches under key={key!r}. Run sb.tl.find_niches.")
    labels = obs_column(data, key, "key").astype("category").cat.remove_unused_categories()
    if len(labels.cat.categories) < 2:
        raise Refusal(f"obs[{key!r}] has a single niche, so there is nothing to set it apart from.")
    codes = labels.cat.codes.to_numpy()
    members = one_hot(codes.clip(min=0), codes.max() + 1, (codes >= 0).astype(float))
    record = slots.read_record(data, f"{key}_programs", slots.NICHES)
    setup = Setup.restored(record["setup"])
    tables = [_programs(data, key, record, members), _genes(data, setup, members)]
    types_key = setup.cell_type_key or data.uns.get(slots.SETUP, {}).get("cell_type_key")
    if types_key not in (None, key) and has_column(data, types_key):
        tables.append(_cell_types(plain(obs_column(data, types_key, "cell_type_key")), members))

    table = pd.concat(tables).astype({"kind": pd.CategoricalDtype(KINDS)})
    table = table.sort_values(["niche", "kind", "effect"], ascending=[True, True, False], kind="stable")
    if n_top is not None:
        table = table[table["effect"] > 0].groupby(["niche", "kind"], observed=True).head(n_top)
    table["n_cells"] = np.bincount(codes[codes >= 0])[table["niche"]]
    table["niche"] = pd.Categorical.from_codes(table["niche"], labels.cat.categories)
    return table.reindex(columns=["niche", "kind", "id", "name", "effect", "share", "n_cells"]).reset_index(drop=True)


def _programs(data: Data, key: str, record: Record, members: sparse.csr_array) -> pd.DataFrame:
    scores = np.nan_to_num(np.asarray(lookup(data, "obsm", f"{key}_programs", "key")[0]))
    return _effects("programme", record["ids"], record["names"], members.T @ scores / scores.std(axis=0), members)


def _genes(data: Data, setup: Setup, members: sparse.csr_array) -> pd.DataFrame:
    features = all_features(data)
    dataset = read_dataset(data, setup.cell_by_cell(), features, with_graph=False)
    with quietly():
        zscores = Preprocessor.fit(dataset, members.sum(axis=1) > 0).zscores(dataset)
    named = feature_table(features)
    return _effects("gene", named["id"], named["name"], zscores.sums(members), members)


def _cell_types(cell_types: pd.Series, members: sparse.csr_array) -> pd.DataFrame:
    codes, names = pd.factorize(cell_types)
    counts = (members.T @ one_hot(codes.clip(min=0), len(names), (codes >= 0).astype(float))).toarray()
    shares = counts.sum(axis=0) / members.sum()
    table = _effects("cell type", names, names, counts / np.sqrt(shares * (1 - shares) + 1e-12), members)
    return table.assign(share=np.ravel(counts / members.sum(axis=0)[:, None]))


def _effects(kind: str, ids: pd.Series, names: pd.Series, sums: np.ndarray, members: sparse.csr_array) -> pd.DataFrame:
    """Compare each niche with the rest, given (niches x columns) of standardised `sums`."""
    sizes = members.sum(axis=0)[:, None]
    effects = sums / sizes - (sums.sum(axis=0) - sums) / (sizes.sum() - sizes)
    niche, column = np.indices(effects.shape).reshape(2, -1)
    described = {"id": pd.Index(map(str, ids))[column], "name": pd.Index(map(str, names))[column]}
    return pd.DataFrame({"niche": niche, "kind": kind, **described, "effect": effects.ravel()})
