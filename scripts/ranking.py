"""Print the tables of docs/ranking.md, as Markdown.

    python scripts/ranking.py [answers] [nulls] [designs] [planted] [cells] [priors]

`SCBINN_DATA` names the folder with the cohorts. `answers` needs R with limma, edgeR and statmod.
"""

import logging
import os
import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import anndata as ad
import cohorts
import null_designs
import numpy as np
import pandas as pd
import peers
import planting
import studies

import scbinn as sb
from scbinn._anndata.masks import read_gene_sets
from scbinn._priors import bundled_ontology
from scbinn.get import findings

FIRST_SEED = 5000  # Lower ones went into designing the test.
N_NULL = 20  # for each design
N_DESIGN_RUNS = 200
N_SHUFFLES = 4  # for each study
N_PLANTED = 5  # for each design, size and fold change
MIN_JACCARD = 0.7
INTERFERON = "R-HSA-909733"

rank = partial(sb.tl.rank_pathways, progress_bar=False)


def rank_study(name: str, adata: ad.AnnData, **options: Any) -> pd.DataFrame:
    """Rank one of the studies with a known answer."""
    study = studies.known_answers().loc[name]
    return rank(adata, target=study["target"], independent_rows=not study["pair"], **options)


def answers() -> None:
    """Print, for each method, where the first right term ranks and how many terms it lists."""
    rows = []
    for name, study in studies.known_answers().iterrows():
        adata = studies.study_data(name, with_batch=True)
        right = studies.right_terms(study["truth"].split(), bundled_ontology("reactome"))
        table = rank_study(name, adata)
        blocks = adata.obs.get(study["pair"] or study["batch"])
        by_method = {"scbinn": table["padj"].where(table["explained_by"] == "", 1)}
        by_method |= peers.adjusted_pvalues(adata, adata.obs[study["label"]] == study["target"], blocks, study["scale"])
        for method, padj in by_method.items():
            is_right = padj.index.isin(right)
            counts = {"rank": 1 + is_right.argmax(), "listed": (padj < 0.05).sum()}
            rows.append({"Study": name, "Method": method, "found": (padj[is_right] < 0.05).any()} | counts)
        print(name, findings(table)["name"].head(3).tolist(), file=sys.stderr, flush=True)
    results = pd.DataFrame(rows)
    results["cell"] = results["rank"].astype(str) + " of " + results["listed"].astype(str)
    by_study = results.pivot_table("cell", "Study", "Method", aggfunc="first", sort=False)
    studies.print_table("Rank of the first right term, of so many listed", by_study)
    summary = results.groupby("Method", sort=False).agg(
        First=("rank", lambda ranks: (ranks == 1).sum()),
        Top3=("rank", lambda ranks: (ranks <= 3).sum()),
        Listed=("found", "sum"),
        Median=("listed", "median"),
    )
    studies.print_table("Known answers", summary, decimals=1)


def nulls() -> None:
    """Print how many runs with meaningless labels list anything."""
    designs: dict[str, Callable[[np.random.Generator], ad.AnnData]] = {
        design: partial(planting.draw, design, None, 1) for design in planting.DESIGNS
    }
    designs |= {
        "confounded batch": planting.confounded,
        "unequal donors": planting.unequal,
        "by cell type": planting.with_cell_types,
        "values": partial(planting.patients, survival=False),
        "survival": partial(planting.patients, survival=True),
    }
    runs = []
    for seed, (design, _) in enumerate(product(designs, range(N_NULL)), FIRST_SEED):
        adata = designs[design](np.random.default_rng(seed))
        table = rank(adata, rng=seed, **adata.uns.get("options", {}))
        runs.append(_announced({"Design": design, "Findings": len(findings(table))}))
    for seed, (name, _) in enumerate(product(studies.known_answers().index, range(N_SHUFFLES)), FIRST_SEED):
        table = rank_study(name, studies.study_data(name, shuffle=seed, with_batch=True), rng=seed)
        runs.append(_announced({"Design": "shuffled studies", "Findings": len(findings(table))}))
    by_design = pd.DataFrame(runs).groupby("Design", sort=False)["Findings"]
    table = by_design.agg(Runs="size", Anything=np.count_nonzero)
    table.loc["all"] = table.sum()
    studies.print_table("Meaningless labels", table)


def designs() -> None:
    """Print the share of runs with a meaningless design that list any pathway, any gene, or an odd replicate."""
    runs = []
    for seed, (design, _) in enumerate(product(null_designs.DESIGNS, range(N_DESIGN_RUNS)), FIRST_SEED):
        adata, options = null_designs.DESIGNS[design](np.random.default_rng(seed))
        table = rank(adata, rng=seed, **options)
        lists = {"Pathways": len(findings(table)) > 0, "Genes": len(findings(sb.tl.rank_genes(adata, **options))) > 0}
        runs.append(_announced({"Design": design, **lists, "Odd": (table["left_out"] != "").any()}))
    studies.print_table("Meaningless designs", pd.DataFrame(runs).groupby("Design", sort=False).mean())


def planted() -> None:
    """Print how often a planted pathway is found as itself, and how many other findings there are."""
    runs = []
    cases = product([1.5, 2], planting.DESIGNS, planting.SIZES, range(N_PLANTED))
    for seed, (fold_change, design, size, _) in enumerate(cases, FIRST_SEED):
        adata = planting.draw(design, size, fold_change, np.random.default_rng(seed))
        genes = adata.var_names.isin(planting.gene_sets(adata)[adata.uns["planted"]])
        sets = read_gene_sets(adata, "reactome", None)
        shared = sets.members @ genes.astype(int)
        is_same = pd.Series(shared >= MIN_JACCARD * (sets.sizes + genes.sum() - shared), sets.names.index)
        is_planted = is_same[findings(rank(adata, target="case", rng=seed)).index]
        row = {"Fold change": fold_change, "Design": design, "Size": size}
        runs.append(_announced(row | {"Found": is_planted.any(), "Others": (~is_planted).sum()}))
    for by in [["Fold change"], ["Fold change", "Design"], ["Fold change", "Size"]]:
        studies.print_table("Planted pathways", pd.DataFrame(runs).groupby(by)[["Found", "Others"]].mean(), 2)


def cells() -> None:
    """Print the findings in single-cell cohorts, real and simulated."""
    kang = _cohort("kang2018_ifnb_mini", labels_key="condition", group_key="donor")
    by_type = rank(kang, target="stim", by="cell_type")
    halved = rank(kang[::2].copy(), target="stim", by="cell_type")
    table = by_type.loc[INTERFERON].set_index("group")[["effect", "direction", "padj", "explained_by"]]
    table = table.assign(halved=halved.loc[INTERFERON].set_index("group")["effect"])
    studies.print_table("Interferon alpha/beta signaling", table.assign(cells=kang.obs["cell_type"].value_counts()))

    autism = _cohort("velmeshev2019_autism", labels_key="diagnosis", sample_key="donor", cell_type_key="cell_type")
    rare = cohorts.simulated("donor", n_donors=60, n_cells=300, share=0.03, effect=1.5)
    tables = {
        "Kang": rank(kang, target="stim"),
        "Zhao": rank(
            _cohort("zhao2021_glioblastoma", labels_key="condition", group_key="donor"), target="panobinostat"
        ),
        "Autism": rank(autism, by="cell_type"),
        "3% of T cells": rank(rare, target="case"),
        "Interaction": rank(cohorts.simulated("interaction", n_donors=10), target="case"),
        "Neighbours": rank(cohorts.simulated("neighbors", n_donors=10), target="case"),
    }
    for name, table in tables.items():
        columns = ["name", "group", "effect", "direction", "padj", "evidence", "genes"]
        studies.print_table(name, findings(table).filter(columns))


def priors() -> None:
    """Print each study's number of findings, and the first, with the Hallmark sets and with PROGENy."""
    folder = Path(os.environ["SCBINN_DATA"]) / "priors"
    nets = {
        "Hallmark": sb.io.read_gmt(folder / "h.all.v7.0.symbols.gmt"),
        "PROGENy": pd.read_csv(folder / "progeny_mouse_top500.tsv.gz", sep="\t"),
    }
    rows: dict[str, dict[str, str]] = {}
    for name in studies.known_answers().index:
        adata = studies.study_data(name, with_batch=True)
        for title, net in nets.items():
            sb.pp.pathway_masks(adata, net, n_levels=1, key_added="reactome")
            found = findings(rank_study(name, adata))
            first = (found["name"] + " " + found["direction"]).head(2)
            rows.setdefault(name, {})[title] = f"{len(found)}: {', '.join(first)}"
    studies.print_table("Other priors", pd.DataFrame(rows).T.rename_axis("Study"))


def _cohort(name: str, **setup: str) -> ad.AnnData:
    adata = cohorts.read(f"{name}.h5ad")
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, **setup)
    return adata


def _announced(run: dict[str, Any]) -> dict[str, Any]:
    print(*run.values(), file=sys.stderr, flush=True)
    return run


if __name__ == "__main__":
    logging.getLogger("scbinn").setLevel(logging.ERROR)
    warnings.simplefilter("ignore", UserWarning)
    printers = {printer.__name__: printer for printer in [answers, nulls, designs, planted, cells, priors]}
    for title in sys.argv[1:] or printers:
        printers[title]()
