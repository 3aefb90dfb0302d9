"""Real cohorts under meaningless designs. Each function returns the data, set up, and the arguments for its ranking."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import anndata as ad
import cohorts
import numpy as np
import pandas as pd
from scipy import sparse

import scbinn as sb

N_GENES = 1500
Drawn = tuple[ad.AnnData, dict[str, Any]]


@cache
def _cohort(name: str) -> ad.AnnData:
    adata = cohorts.read(f"{name}.h5ad")
    adata = adata[:, np.sort(np.argsort(-np.ravel(adata.X.sum(axis=0)), kind="stable")[:N_GENES])].copy()
    sb.pp.pathway_masks(adata, min_genes=5)
    return adata


def _set_up(adata: ad.AnnData, **setup: str) -> ad.AnnData:
    sb.model.BINN.setup_anndata(adata, check_zeros=False, check_donors=False, **setup)
    return adata


def _dealt(units: pd.Series, values: list, rng: np.random.Generator) -> pd.Series:
    """Give the units the values in a random order, as far as those reach."""
    return units.astype(str).map(dict(zip(rng.permutation(units.astype(str).unique()), values, strict=False)))


def macrophages(rng: np.random.Generator, **options: str) -> Drawn:
    """Shuffle each donor's four real conditions, and call them a factorial, four classes or four hours."""
    adata = _cohort("alasoo2018_macrophage").copy()
    codes = adata.obs.groupby("donor", observed=True)["donor"].transform(lambda own: rng.permutation(4)).astype(int)
    adata.obs = adata.obs[["donor"]].assign(a=codes % 2 > 0, b=codes > 1, kind=codes.astype(str), hours=2.0**codes)
    return _set_up(adata, labels_key="kind", group_key="donor"), options


def doses(rng: np.random.Generator) -> Drawn:
    """Shuffle the doses of 15 mice."""
    adata = _cohort("zhou2017_tce_liver").copy()
    adata.obs["dose"] = rng.permutation(adata.obs["dose"])
    return _set_up(adata), {"design": "~ bs(dose, df=3)", "independent_rows": True}


def distances(rng: np.random.Generator, *, one_section: bool) -> Drawn:
    """Measure the spots' distance to one at random in their section."""
    adata = _cohort("her2st")
    if one_section:
        adata = adata[adata.obs["section"] == rng.choice(adata.obs["section"].unique())]
    adata = adata.copy()
    places = pd.DataFrame(adata.obsm["spatial"], adata.obs_names, dtype=float)
    offsets = places.groupby(adata.obs["section"], observed=True).transform(lambda own: own - rng.choice(own))
    adata.obs["distance"] = np.linalg.norm(offsets, axis=1)
    if one_section:
        sb.pp.spatial_neighbors(adata)
    setup = {"graph_key": "spatial"} if one_section else {"group_key": "section"}
    return _set_up(adata, **setup), {"design": "~ bs(distance, df=4)"}


def blood(rng: np.random.Generator, *, n_pairs: int, n_singles: int) -> Drawn:
    """Cut each donor's unstimulated cells in two, of which some donors keep only one."""
    whole = _cohort("kang2018_ifnb_mini")
    adata = whole[whole.obs["condition"] == "ctrl"].copy()
    place = _dealt(adata.obs["donor"], list(range(n_pairs + n_singles)), rng)
    adata.obs["half"] = rng.integers(2, size=adata.n_obs) > 0
    is_kept = (place < n_pairs) | (place % 2 == adata.obs["half"])
    return _set_up(adata[is_kept].copy(), group_key="donor"), {"design": "~ half"}


def few_cases(rng: np.random.Generator) -> Drawn:
    """Test 3 donors against 15 in each cell type."""
    adata = _cohort("velmeshev2019_autism").copy()
    adata.obs["label"] = _dealt(adata.obs["donor"], ["case"] * 3 + ["control"] * 15, rng)
    return _set_up(adata, sample_key="donor", cell_type_key="cell_type"), {"design": "~ label", "by": "cell_type"}


def noisy_cases(rng: np.random.Generator) -> Drawn:
    """Test 3 lymphomas, whose deviations from the mean are doubled, against 12."""
    whole = _cohort("lenz2008_dlbcl")
    adata = whole[rng.permutation(whole.n_obs)[:15]].copy()
    adata.obs["label"] = np.arange(15) < 3
    adata.X[:3] += adata.X[:3] - whole.X.mean(axis=0)
    return _set_up(adata, labels_key="label"), {"independent_rows": True}


def runs(rng: np.random.Generator) -> Drawn:
    """Put most of the cases' cells and few of the controls' in a run that halves some genes."""
    adata = _cohort("schulteschrepping2020_covid").copy()
    adata.obs["label"] = _dealt(adata.obs["donor"], ["case", "control"] * 8, rng)
    adata.obs["run"] = rng.random(adata.n_obs) < np.where(adata.obs["label"] == "case", 0.8, 0.2)
    is_halved = np.outer(adata.obs["run"], adata.var_names.str.startswith(tuple(rng.choice(list("CHIMPRS"), 2))))
    counts = sparse.csr_array(adata.X).toarray().astype(int)
    adata.X = sparse.csr_matrix(rng.binomial(counts, np.where(is_halved, 0.5, 1)), dtype=np.float32)
    return _set_up(adata, group_key="donor", batch_key="run"), {"design": "~ label"}


def screen(rng: np.random.Generator) -> Drawn:
    """Deal the 129 cell lines into a control and 25 classes of four."""
    adata = _cohort("hapmap_lcl_sex").copy()
    adata.obs["target"] = rng.permutation([f"gene {place // 4}" if place < 100 else "control" for place in range(129)])
    return _set_up(adata, labels_key="target"), {"independent_rows": True}


DESIGNS: dict[str, Callable[[np.random.Generator], Drawn]] = {
    "interaction within donors": partial(macrophages, design="~ a * b", contrast="a:b"),
    "four classes against one": partial(macrophages, reference="0"),
    "four classes as a whole": partial(macrophages, design="~ kind"),
    "slope within donors": partial(macrophages, design="~ hours"),
    "spline over doses": doses,
    "spline over distance, 8 sections": partial(distances, one_section=False),
    "spline over distance, 1 section": partial(distances, one_section=True),
    "three pairs": partial(blood, n_pairs=3, n_singles=0),
    "two pairs and four singles": partial(blood, n_pairs=2, n_singles=4),
    "3 against 15, by cell type": few_cases,
    "3 noisy against 12": noisy_cases,
    "runs within donors": runs,
    "25 classes against one": screen,
}
