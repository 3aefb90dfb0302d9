"""Random labels on real cohorts, with or without pathways planted behind them."""

from functools import cache

import anndata as ad
import cohorts
import numpy as np
import pandas as pd
from scipy import sparse

import scbinn as sb

DESIGNS = {
    "donors": ("schulteschrepping2020_covid.h5ad", "donor", 32),
    "paired": ("kang2018_ifnb_mini.h5ad", "sample", 30),
    "spatial": ("her2st.h5ad", "section", 60),
}
SIZES = {"small": (5, 10), "medium": (11, 25), "large": (26, 60)}
N_GENES = 500


@cache
def _expression(design: str) -> ad.AnnData:
    adata = cohorts.read(DESIGNS[design][0])
    detected = np.asarray((adata.X > 0).sum(axis=0)).ravel()
    adata = adata[:, np.sort(np.argsort(-detected, kind="stable")[:N_GENES])].copy()
    adata.obs["unit"] = adata.obs["section" if design == "spatial" else "donor"]
    sb.pp.pathway_masks(adata, min_genes=5)
    return adata


def gene_sets(adata: ad.AnnData) -> pd.Series:
    """Return the measured genes of each level-1 pathway."""
    terms = sb.get.terms(adata).query("level == 1").set_index("id")
    members = sb.get.masks(adata)[0].toarray()
    sets = pd.Series([set(adata.var_names[row]) for row in members], terms.index)
    return sets[terms["annotated"].to_numpy()]


def draw(design: str, size: str | None, fold_change: float, rng: np.random.Generator) -> ad.AnnData:
    """Label cells at random. `uns["planted"]` is the pathway of that `size`, if any, that is higher in cases."""
    whole, (_, sample_key, n_cells) = _expression(design), DESIGNS[design]
    cells, cases = [], []
    samples = whole.obs.groupby(sample_key, observed=True).indices
    # Half of the donors are cases. In pairs, which of a donor's two real conditions is the case is a toss.
    tosses = dict(zip(whole.obs["unit"].unique(), rng.permutation(whole.obs["unit"].nunique()) % 2, strict=True))
    tosses = {unit: rng.integers(2) for unit in tosses} if design == "paired" else tosses
    for rows in samples.values():
        first = whole.obs.iloc[rows[0]]
        if design == "spatial":  # A patch of tissue, cut in two along a random line.
            points = whole.obsm["spatial"][rows].astype(float)
            near = np.argsort(np.linalg.norm(points - rng.choice(points), axis=1))[:n_cells]
            height = points[near] @ rng.normal(size=2)
            cells.append(rows[near])
            cases.append(height > np.median(height))
        else:
            cells.append(rng.permutation(rows)[:n_cells])
            is_case = tosses[first["unit"]] != (design == "paired" and first["condition"] == "stim")
            cases.append(np.full(len(cells[-1]), is_case))
    adata, is_case = whole[np.concatenate(cells)].copy(), np.concatenate(cases)
    adata.obs["label"] = np.where(is_case, "case", "control")

    sets, planted = gene_sets(adata), None
    if size is not None:
        planted = str(rng.choice(sets.index[sets.map(len).between(*SIZES[size])]))
        is_planted = adata.var_names.isin(sets[planted])
        # Thinning the controls keeps the counts' own noise.
        kept = np.where(~is_case[:, None] & is_planted, 1 / fold_change, 1)
        adata.X = sparse.csr_matrix(
            rng.binomial(sparse.csr_array(adata.X).toarray().astype(int), kept), dtype="float32"
        )
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="unit")
    adata.uns["planted"] = planted
    return adata
