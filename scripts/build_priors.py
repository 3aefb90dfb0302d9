"""Rebuild the bundled priors from the publishers' own files. docs/priors.md lists the files to download."""

import argparse
import csv
import json
from pathlib import Path

import pandas as pd

import scbinn as sb
from scbinn._priors._bundle import DATA
from scbinn._priors._genes import GeneTable

ENSEMBL = "11. Ensembl gene id"
HGNC_COLUMNS = {
    "symbol": "symbol",
    "ensembl_gene_id": "ensembl",
    "entrez_id": "entrez",
    "uniprot_ids": "uniprot",
    "alias_symbol": "aliases",
    "prev_symbol": "previous",
}


def read_report(path: Path, **options: object) -> pd.DataFrame:
    """Read a tab-separated report as text. MGI's rows end in a tab, which must not shift the columns."""
    return pd.read_csv(path, sep="\t", dtype=str, keep_default_na=False, index_col=False, **options)


def gene_tables(folder: Path) -> dict[str, pd.DataFrame]:
    """Make the human, mouse and ortholog tables. Only mouse genes with a human ortholog are kept."""
    hgnc = read_report(folder / "hgnc_complete_set.txt").query("status == 'Approved'")
    markers = read_report(folder / "MRK_List2.rpt", quoting=csv.QUOTE_NONE).set_index("MGI Accession ID")
    models = read_report(
        folder / "MGI_Gene_Model_Coord.rpt", quoting=csv.QUOTE_NONE, usecols=["1. MGI accession id", ENSEMBL]
    )
    ensembl = models[models[ENSEMBL].str.startswith("ENS")].groupby("1. MGI accession id")[ENSEMBL].agg("|".join)

    pairs = hgnc.assign(mouse=hgnc["mgd_id"].str.split("|")).explode("mouse")
    pairs = pairs[pairs["mouse"].isin(markers.index)]
    mouse = markers.loc[pairs["mouse"].unique()]
    return {
        "genes_human": hgnc[list(HGNC_COLUMNS)].rename(columns=HGNC_COLUMNS),
        "genes_mouse": pd.DataFrame(
            {
                "symbol": mouse["Marker Symbol"],
                "ensembl": ensembl.reindex(mouse.index, fill_value=""),
                "aliases": mouse["Marker Synonyms (pipe-separated)"],
            }
        ),
        "orthologs": pd.DataFrame({"human": pairs["symbol"], "mouse": pairs["mouse"].map(markers["Marker Symbol"])}),
    }


def symbols(ontology: sb.Ontology, genes: GeneTable) -> pd.DataFrame:
    """List an ontology's direct annotations as (term, symbol), leaving out what is not a human gene."""
    names = ontology.annotations["gene"].unique().tolist()
    current = {name: list(found.genes) for name, found in zip(names, genes.resolve(names), strict=True)}
    table = ontology.annotations.assign(symbol=ontology.annotations["gene"].map(current)).explode("symbol")
    return table[["term", "symbol"]].dropna().drop_duplicates()


def reactome_tables(folder: Path, genes: GeneTable) -> dict[str, pd.DataFrame]:
    """Make the three Reactome tables."""
    reactome = sb.io.read_reactome(folder)
    return {
        "reactome_pathways": pd.DataFrame(reactome.names.items(), columns=["id", "name"]),
        "reactome_relations": reactome.relations[["parent", "child"]],
        "reactome_genes": symbols(reactome, genes).rename(columns={"term": "pathway"}),
    }


def go_tables(folder: Path, genes: GeneTable) -> dict[str, pd.DataFrame]:
    """Make the three GO tables, for the BP and MF terms that hold a gene."""
    files = folder / "go-basic.obo", folder / "goa_human.gaf.gz"
    terms, relations, annotations = [], [], []
    for namespace in ["BP", "MF"]:
        go = sb.io.read_go(*files, namespace=namespace)
        used = [term for term, held in go.gene_sets().items() if held]
        terms += [(term, go.names[term], namespace) for term in used]
        relations.append(go.relations[go.relations["child"].isin(used)])
        annotations.append(symbols(go, genes))
    return {
        "go_terms": pd.DataFrame(terms, columns=["id", "name", "namespace"]),
        "go_relations": pd.concat(relations),
        "go_genes": pd.concat(annotations),
    }


def build(folder: Path, out: Path, releases: dict[str, str]) -> None:
    """Read everything, and only then write."""
    tables = gene_tables(folder)
    genes = GeneTable(tables["genes_human"])
    tables |= reactome_tables(folder, genes) | go_tables(folder, genes)
    out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.sort_values(list(table.columns)).to_csv(out / f"{name}.tsv.xz", sep="\t", index=False)
    (out / "releases.json").write_text(json.dumps(releases, indent=2) + "\n", encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the downloaded files")
    parser.add_argument("--out", type=Path, default=DATA, help="by default, the package's own tables")
    for source in ["reactome", "go", "genes"]:
        parser.add_argument(
            f"--{source}", required=True, metavar="RELEASE", help="the release, as users should cite it"
        )
    arguments = vars(parser.parse_args())
    build(arguments.pop("folder"), arguments.pop("out"), arguments)
