"""Print the removal test of docs/attribution.md: held-out scores without the top pathways, or without random ones."""

import logging

import anndata as ad
import cohorts
import numpy as np
import pandas as pd
import planting
from sklearn.metrics import roc_auc_score

import scbinn as sb

N_TOP, N_DRAWS = 5, 19
STUDIES = {
    "kang2018_ifnb_mini": ("condition", "stim", "donor"),
    "zhao2021_glioblastoma": ("condition", "panobinostat", "donor"),
    "her2st": ("tumor", "tumor", "section"),
}


def like(sets: pd.Series, top: pd.Index, rng: np.random.Generator) -> set[str]:
    """Draw other pathways, each among the ten nearest in size to a top one, and then more, up to as many genes."""
    sizes, wanted, genes = sets.map(len).drop(top), len(set().union(*sets[top])), list[str]()
    alike = [rng.choice((sizes - len(sets[term])).abs().nsmallest(10).index) for term in top]
    for term in [*alike, *rng.permutation(sizes.index)]:
        genes += rng.permutation(sorted(sets[term].difference(genes))).tolist()
        if len(genes) >= wanted:
            break
    return set(genes[:wanted])


def study(adata: ad.AnnData, labels_key: str, target: str, group_key: str) -> pd.DataFrame:
    """Rank on half of the groups. In the other half, put the removed genes at their training mean."""
    rng, rows = np.random.default_rng(0), []
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, labels_key=labels_key, group_key=group_key)
    halves, sets = adata.obs[group_key].cat.codes % 2, planting.gene_sets(adata)
    for half in (0, 1):
        seen, new = adata[halves != half].copy(), adata[(halves == half) & adata.obs[labels_key].notna()].copy()
        model = sb.tl.train(seen, progress_bar=False)
        sb.tl.attribute(seen, model, target=target)
        top = sb.get.attributions(seen).query("annotated").index[:N_TOP]
        removed = [set(), set().union(*sets[top]), *(like(sets, top, rng) for _ in range(N_DRAWS))]
        calls = (model.predict(new[:, ~new.var_names.isin(genes)], fill_missing=True)[target] for genes in removed)
        whole, without, *others = (roc_auc_score(new.obs[labels_key] == target, each) for each in calls)
        chance = {"random": np.mean(others), "as bad": sum(other <= without for other in others)}
        rows.append({"genes": len(removed[1]), "whole": whole, "top": without} | chance)
    return pd.DataFrame(rows)


if __name__ == "__main__":
    logging.getLogger("scbinn").setLevel(logging.ERROR)
    for name, keys in STUDIES.items():
        print(f"## {name}", study(cohorts.read(f"{name}.h5ad"), *keys).round(4), sep="\n", flush=True)
