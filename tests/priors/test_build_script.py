import gzip

import build_priors

from scbinn._priors import _bundle, _genes

FILES = {
    "hgnc_complete_set.txt": [
        "hgnc_id,symbol,status,alias_symbol,prev_symbol,entrez_id,ensembl_gene_id,uniprot_ids,mgd_id",
        'HGNC:1,TP53,Approved,"p53|LFS1",,7157,ENSG00000141510,P04637,MGI:98834',
        "HGNC:2,JCHAIN,Approved,,IGJ,3512,ENSG00000132465,P01591,",
        "HGNC:3,GONE,Entry Withdrawn,,,,,,",
    ],
    "MRK_List2.rpt": ["MGI Accession ID,Marker Symbol,Marker Synonyms (pipe-separated)", "MGI:98834,Trp53,p53|p44"],
    "MGI_Gene_Model_Coord.rpt": ["1. MGI accession id,11. Ensembl gene id", "MGI:98834,ENSMUSG00000059552,"],
    "ReactomePathways.txt": ["R-HSA-1,Top,Homo sapiens", "R-HSA-2,Leaf,Homo sapiens"],
    "ReactomePathwaysRelation.txt": ["R-HSA-1,R-HSA-2"],
    "UniProt2Reactome.txt": ["P04637-2,R-HSA-2,url,Leaf,TAS,Homo sapiens", "P00000,R-HSA-2,url,Leaf,TAS,Homo sapiens"],
}
TERMS = [("1", "biological", ""), ("2", "biological", "1"), ("3", "biological", "1"), ("4", "molecular", "")]


def test_the_script_writes_tables_that_the_package_reads(tmp_path, monkeypatch):
    for name, lines in FILES.items():
        (tmp_path / name).write_text("\n".join(lines).replace(",", "\t") + "\n")
    stanzas = [
        f"[Term]\nid: GO:{n}\nname: t{n}\nnamespace: {kind}_{'process' if kind == 'biological' else 'function'}\n"
        + (f"is_a: GO:{parent}\n" if parent else "")
        for n, kind, parent in TERMS
    ]
    (tmp_path / "go-basic.obo").write_text("ontology: go\n\n" + "\n".join(stanzas))
    gaf = "".join(f"DB\tX\tIGJ\t\tGO:{n}\tref\tIDA" + "\tx" * 10 + "\n" for n in "24")
    (tmp_path / "goa_human.gaf.gz").write_bytes(gzip.compress(gaf.encode()))
    shipped = {path.name: list(_bundle.read_table(path.name[:-7])) for path in _bundle.DATA.glob("*.xz")}

    build_priors.build(tmp_path, tmp_path / "out", {"reactome": "r", "go": "g", "genes": "h"})

    monkeypatch.setattr(_bundle, "DATA", tmp_path / "out")
    assert {path.name: list(_bundle.read_table(path.name[:-7])) for path in _bundle.DATA.glob("*.xz")} == shipped
    load = _bundle.bundled_ontology.__wrapped__
    assert load("reactome").gene_sets() == {"R-HSA-1": {"TP53"}, "R-HSA-2": {"TP53"}}
    assert load("go_bp").gene_sets() == {"GO:1": {"JCHAIN"}, "GO:2": {"JCHAIN"}}
    assert load("go_mf").release == "g"
    assert _genes.orthologs.__wrapped__("mouse", "human") == {"Trp53": ("TP53",)}
    assert _genes.gene_table.__wrapped__("mouse").resolve(["ENSMUSG00000059552"])[0].genes == ("Trp53",)
    assert _genes.gene_table.__wrapped__("human").symbols == {"TP53", "JCHAIN"}
