import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from mudata import MuData
from scipy import sparse

import scbinn as sb
from scbinn.get._per_cell import read_frame

SETS = {
    "ifn": ["ISG15", "IFI6", "MX1", "OAS1", "IFIT1"],
    "tcr": ["CD3E", "CD3D", "LCK", "ZAP70", "HLA-DRA"],
    "cycle": ["CDK1", "CCNB1", "TP53", "SEPTIN7"],
    "sugar": ["GAPDH", "ENO1", "PKM", "LDHA"],
}
GENES = [gene for genes in SETS.values() for gene in genes] + ["JCHAIN", "MALAT1"]
NO_NOISE = {"dropout": 0, "gene_dropout": 0}
NETWORK_ALONE = NO_NOISE | {"linear_path": False}
WITH_NETWORK = sb.Encoder(needs_network=True)


def small_ontology(names=None):
    relations = [("ifn", "immune"), ("tcr", "immune"), ("cycle", "growth"), ("sugar", "growth")]
    annotations = [(term, gene) for term, genes in SETS.items() for gene in genes]
    return sb.Ontology(
        pd.DataFrame(relations, columns=["child", "parent"]),
        pd.DataFrame(annotations, columns=["term", "gene"]),
        names=names or {"ifn": "Interferon"},
    )


def tissue(n_patients=4, n_cells=40, seed=0):
    """Sections on shared coordinates. Their right halves are tumour, and have the interferon genes up."""
    rng = np.random.default_rng(seed)
    n = n_patients * n_cells
    xy = rng.random((n, 2))
    tumor = xy[:, 0] > 0.5
    rates = np.full((n, len(GENES)), 2.0)
    rates[:, :5] *= np.where(tumor, 3, 0.5)[:, None]
    obs = pd.DataFrame(
        {
            "patient": pd.Categorical(np.repeat([f"P{i}" for i in range(n_patients)], n_cells)),
            "label": pd.Categorical(np.where(tumor, "tumor", "normal")),
            "zone": pd.Categorical(np.where(tumor, "core", np.where(xy[:, 0] > 0.25, "rim/edge", "far"))),
        },
        index=[f"cell{i}" for i in range(n)],
    )
    x = sparse.csr_matrix(rng.poisson(rates).astype(np.float32))
    return AnnData(x, obs=obs, var=pd.DataFrame(index=GENES), obsm={"spatial": xy})


def prepare(adata, *, masks=None, **setup):
    sb.pp.pathway_masks(adata, small_ontology(), **{"n_levels": 2, "key_added": "reactome"} | (masks or {}))
    sb.pp.spatial_neighbors(adata, n_neighbors=4, library_key="patient")
    sb.model.BINN.setup_anndata(
        adata, **{"labels_key": "label", "group_key": "patient", "graph_key": "spatial"} | setup
    )
    return adata


ANTIBODIES = ["CD3_TotalSeqB", "HLA.DR", "CD45RA", "CD45RO", "IgG1_control_TotalSeqB", "Hashtag1"]
BRANCHES = {name: sb.Encoder(cells={"lineage": name}) for name in ["T", "B"]}


def cite_seq(n_donors=8, n_cells=20, seed=0):
    """Donors with two lineages. The sick have the interferon genes up in T cells, and CD3 protein marks T cells."""
    rng = np.random.default_rng(seed)
    donor = np.repeat(np.arange(n_donors), n_cells)
    is_t, is_sick = np.arange(len(donor)) % 2 == 0, donor % 2 == 1
    obs = pd.DataFrame(
        {
            "donor": pd.Categorical([f"D{each}" for each in donor]),
            "status": pd.Categorical(np.where(is_sick, "sick", "healthy")),
            "lineage": pd.Categorical(np.where(is_t, "T", "B")),
            "age": 30.0 + 20 * is_sick + donor,
        },
        index=[f"cell{i}" for i in range(len(donor))],
    )
    rna, protein = np.full((len(donor), len(GENES)), 2.0), np.full((len(donor), len(ANTIBODIES)), 20.0)
    rna[is_t & is_sick, :5] *= 4
    protein[is_t, 0] *= 5
    rna, protein = (rng.poisson(rates).astype(np.float32) for rates in (rna, protein))
    return MuData(
        {
            "rna": AnnData(sparse.csr_matrix(rna), obs, pd.DataFrame(index=GENES)),
            "prot": AnnData(protein, obs[["donor"]].copy(), pd.DataFrame(index=ANTIBODIES)),
        }
    )


def prepare_cite(mdata, *, within=("lineage", "donor"), **setup):
    sb.pp.pathway_masks(mdata, small_ontology(), n_levels=2, key_added="reactome")
    sb.pp.neighbors(mdata, n_neighbors=3, group_key=within)
    sb.model.BINN.setup_mudata(mdata, **{"labels_key": "status", "sample_key": "donor", "graph_key": "knn"} | setup)
    return mdata


def clinic(seed=0, *, effect=0.0, shift=0.5, n_donors=16, n_cells=30, n_genes=120, n_strays=1, **setup):
    """Donors from two sites. All but `n_strays` of each site have its label, and `effect` raises 12 genes in cases."""
    rng = np.random.default_rng(seed)
    donor = np.repeat(np.arange(n_donors), n_cells)
    is_case = donor >= n_donors // 2
    at_b = is_case ^ (donor % (n_donors // 2) < n_strays)
    logs = rng.normal(0.5, 0.7, n_genes) + rng.normal(0, 0.15, (n_donors, n_genes))[donor]
    logs += np.outer(at_b, rng.normal(0, shift, n_genes)) + np.outer(is_case, effect * (np.arange(n_genes) < 12))
    columns = {"donor": [f"D{each:02}" for each in donor], "site": np.where(at_b, "B", "A")}
    obs = pd.DataFrame(columns | {"label": np.where(is_case, "sick", "healthy")}, [f"c{i}" for i in range(len(donor))])
    adata = with_modules(AnnData(sparse.csr_matrix(rng.poisson(np.exp(logs)).astype(np.float32)), obs))
    sb.model.BINN.setup_anndata(adata, **{"labels_key": "label", "sample_key": "donor", "batch_key": "site"} | setup)
    return adata


def with_modules(adata):
    """Put every 12 features in a pathway: M0, M1 and so on."""
    adata.var_names = [f"g{place}" for place in range(adata.n_vars)]
    net = pd.DataFrame({"source": [f"M{place // 12}" for place in range(adata.n_vars)], "target": adata.var_names})
    sb.pp.pathway_masks(adata, net, n_levels=1, key_added="reactome", organism="other")
    return adata


def patients(seed=0, n_rows=300, n_genes=60):
    """Log values in which M0 follows a hidden `state` and M1 the age, with outcomes that follow both and the sex."""
    rng = np.random.default_rng(seed)
    state = rng.normal(size=n_rows)
    age = rng.normal(60, 10, n_rows)
    sex = rng.choice(["f", "m"], n_rows)
    x = rng.normal(8, 1, (n_rows, n_genes))
    x[:, :12] += state[:, None]
    x[:, 12:24] += (age[:, None] - 60) / 10
    risk = state + 0.06 * (age - 60) + 0.5 * (sex == "m")
    time = rng.exponential(np.exp(-risk))
    noisy = risk + rng.logistic(size=n_rows)
    obs = {"state": state, "age": age, "sex": sex, "site": rng.choice(["A", "B", "C"], n_rows), "value": noisy}
    obs |= {"sick": noisy > 0, "time": np.minimum(time, 2).round(2), "event": time < 2}
    obs["grade"] = pd.cut(noisy, [-np.inf, -1, 1, np.inf], labels=["low", "mid", "high"])
    return with_modules(AnnData(x.astype(np.float32), pd.DataFrame(obs, [f"P{i}" for i in range(n_rows)])))


def quick(data, encoder=None, **options):
    """Train any network for one epoch only."""
    return sb.tl.train(data, encoder, **{"max_epochs": 1, "progress_bar": False} | options)


def quick_cv(data, **options):
    defaults = {"n_folds": 4, "n_repeats": 1, "baselines": False, "max_epochs": 1, "progress_bar": False}
    return sb.tl.cross_validate(data, **defaults | options)


def train(adata, encoder=None, **options):
    defaults = {"max_epochs": 8, "validation_size": 0.2, "progress_bar": False, "accelerator": "cpu"}
    return sb.tl.train(adata, encoder, **defaults | options)


def with_values(adata, x):
    copy = adata.copy()
    copy.X = None
    copy.X = x
    return copy


def log_normalized(adata, total=1e4):
    x = adata.X.toarray().astype(np.float64)
    return with_values(adata, np.log1p(x / x.sum(axis=1, keepdims=True) * total))


def features(names, **columns):
    return AnnData(np.ones((2, len(names))), var=pd.DataFrame(columns, index=[str(name) for name in names]))


def weights(model):
    return np.concatenate([value.numpy().ravel() for value in model.module.state_dict().values()])


def outside_file(path):
    """Find a real cohort or official file, which are not part of the repository."""
    if not os.environ.get("SCBINN_DATA"):
        pytest.skip("SCBINN_DATA is not set")
    return Path(os.environ["SCBINN_DATA"]) / path


def stored_scores(data, slot):
    """Return an entry of `obsm` that `tl.attribute` wrote, with its columns' names."""
    return read_frame(data, *slot.rsplit("_", 1))


def caption(ax):
    return " ".join(text.get_text() for text in ax.texts)
