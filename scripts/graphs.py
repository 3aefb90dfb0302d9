"""The real knowledge graphs of docs/kg.md. `SCBINN_DATA` names the folder that has them."""

import os
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from scipy import sparse

import scbinn as sb

NAMES = ["cora", "rare_disease", "gene_multiplex"]


def read(name: str) -> ad.AnnData:
    """Return a graph with its reference labels in `obs["label"]`, and its words or embedded names in `obsm["text"]`."""
    folder = Path(os.environ["SCBINN_DATA"]) / "kg" / name
    graph = sb.kg.read_tables(folder / "nodes.tsv.gz", folder / "edges.tsv.gz")
    if name == "cora":
        words = pd.read_csv(folder / "features.tsv.gz", sep="\t", dtype=str)
        places = graph.obs_names.get_indexer(words["id"]), pd.factorize(words["word"])[0]
        graph.obsm["text"] = sparse.csr_matrix((np.ones(len(words)), places))
    else:
        graph.obsm["text"] = np.load(folder / "text_minilm_pca128.npy")
    return graph
