"""The tables that ship with the package. data/NOTICE.md credits them."""

import json
from functools import cache
from pathlib import Path

import pandas as pd

from ._ontology import Ontology

BUNDLED = ("reactome", "go_bp", "go_mf")
DATA = Path(__file__).parent / "data"


def read_table(name: str) -> pd.DataFrame:
    """Read one bundled table as text."""
    return pd.read_csv(DATA / f"{name}.tsv.xz", sep="\t", dtype=str, keep_default_na=False)


@cache
def bundled_ontology(name: str) -> Ontology:
    """Load one of the `BUNDLED` ontologies."""
    releases = json.loads((DATA / "releases.json").read_text(encoding="utf-8"))
    if name == "reactome":
        return Ontology(
            read_table("reactome_relations"),
            read_table("reactome_genes").rename(columns={"pathway": "term", "symbol": "gene"}),
            names=read_table("reactome_pathways").set_index("id")["name"],
            release=releases["reactome"],
        )
    terms, relations, genes = map(read_table, ["go_terms", "go_relations", "go_genes"])
    names = terms[terms["namespace"] == name.removeprefix("go_").upper()].set_index("id")["name"]
    return Ontology(
        relations[relations["child"].isin(names.index)],
        genes[genes["term"].isin(names.index)].rename(columns={"symbol": "gene"}),
        names=names,
        release=releases["go"],
    )
