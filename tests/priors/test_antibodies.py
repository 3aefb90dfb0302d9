import time

import mudata
import pytest
from antibody_scores import score, shares
from helpers import outside_file

from scbinn._priors._antibodies import antibody_organism, looks_like_antibodies, resolve_antibodies
from scbinn._priors._antigens import antigen_table
from scbinn._priors._genes import gene_table

CD3 = "CD3D CD3E CD3G"
IGG = "IGHG1 IGHG2 IGHG3 IGHG4"


def outcome(name, organism="human"):
    (found,) = resolve_antibodies([name], organism)
    assert (found.status == "antibody") == bool(found.genes)
    return " ".join(found.genes) or found.status


def cases(expected):
    return [(name, result) for result, names in expected.items() for name in names]


@pytest.mark.parametrize("organism", ["human", "mouse"])
def test_the_table_holds_current_symbols(organism):
    entries = {entry for cell in antigen_table()[organism] for entry in cell.split("|")}
    assert entries - gene_table(organism).symbols <= {"", "absent", "ambiguous", "control", "unknown"}


def test_the_table_names_each_antigen_once():
    assert antigen_table().index.is_unique
    assert (antigen_table()["human"] != "").all()


HUMAN = {
    # What panels add to a name
    CD3: ["CD3_TotalSeqB", "CD3TotalSeqB", "CD3-1", "CD3.2", "CD3--UCHT1-TSA", "CD3-CTCATTGTAACTCCT", "hCD3"],
    "CD4": ["AB_CD4", "A0072_CD4", "prot:CD4", "Hu.CD4_RPA.T4", "CD4.1", "cd4", "surface_CD4", "CD4-APC"],
    "CD101": ["anti-human_CD101_(BB27)"],
    "CD8B": ["CD8b-2", "CD8 beta"],
    "TNFRSF9": ["4-1BB", "X4.1BB", "CD137 (4-1BB)"],
    "SELL": ["CD62L", "CD62L_L-selectin"],
    "TIGIT": ["TIGIT (mouse IgG2a)", "TIGIT.1"],
    # Aliases that several genes share
    "IL2RA": ["CD25"],
    "PDCD1": ["PD1", "PD-1", "PD1-CD279"],
    # Complexes and isoforms. The clone UCHL1 is spelled like a gene.
    "B2M HLA-A HLA-B HLA-C": ["HLA.ABC", "HLA-A,B,C"],
    "CD8A CD8B": ["CD8"],
    "ITGAL ITGB2": ["CD11a/CD18", "LFA-1"],
    "ITGA4 ITGB7": ["Integrin \u03b14\u03b27"],
    "TRD TRDC TRG TRGC1 TRGC2": ["TCRgd", "TCR gamma/delta"],
    "PTPRC": ["CD45RA", "CD45RO_UCHL1", "CD45R/B220"],
    # Ligands, receptors and families
    "CD40LG": ["CD40L", "CD40 ligand"],
    "IL7R": ["IL-7 receptor alpha chain"],
    "LGALS9": ["Galectin-9"],
    # Immunoglobulins as targets
    IGG: ["IgG", "IgG Fc", "Hu.IgG.Fc"],
    "IGHG1": ["anti-human IgG1"],
    "IGHM": ["IgM"],
    # Symbols and ids
    "NCAM1": ["NCAM1", "AB_NCAM1", "P13591", "P13591-2", "ADT_P13591", "ENSG00000149294.17"],
    "CD14 CD4": ["P01730;P08571", "CD4;CD14"],
    # Protein arrays
    "AKT1 AKT2 AKT3": ["Akt_pS473", "pAkt"],
    "ERBB2": ["HER2_pY1248"],
    "CHEK1": ["Chk1_pS345"],
    "MAPK1 MAPK3": ["pERK"],
    "EIF2AK3": ["PERK"],
    # No genes
    "control": ["Mouse IgG1 kappa isotype", "IgG2a_control", "IgG1_TotalSeqB", "Rat-IgG2b", "Mouse IgM", "Anti-PE"],
    "hashtag": ["Hashtag_1", "HTO-A", "anti-human Hashtag 2", "CMO301"],
    "ambiguous": ["TCR", "APC", "PDK1_pS241"],
    "unknown": ["", "920", "CD6 ligand", "CD19 CAR", "IL-15 receptor", "Sca-1", "GD2", "CD999", "MAPK_pT202_Y204"],
}
MOUSE = {
    "Cd3d Cd3e Cd3g": ["Ms.CD3"],
    "Cd3e": ["CD3e", "Cd3e", "ENSMUSG00000032093"],
    "Il2ra": ["anti-mouse CD25"],
    "Itgb2": ["CD18"],
    "Fcgr2b Fcgr3": ["CD16/32", "CD16/CD32"],
    "Fcgr4": ["CD16.2"],
    "Cr2": ["CD21/CD35"],
    "Ptprc": ["B220", "CD45.1"],
    "Adgre1": ["F4/80", "Ms.F4.80"],
    "Klrb1c": ["NK1.1", "NK-1.1"],
    "H2-Aa H2-Ab1 H2-Ea H2-Eb1": ["I-A/I-E", "MHCII"],
    "Ighm": ["Ms.IgM"],
    "Ighg1": ["anti-mouse IgG1"],
    "control": ["Mouse IgG1", "Rat IgG2a", "Armenian Hamster IgG", "IgG.Hamster", "ratIgM"],
    "unknown": ["HLA-DR", "CD66b", "CD1a", "TER-119"],
}


@pytest.mark.parametrize(("name", "expected"), cases(HUMAN))
def test_human_names(name, expected):
    assert outcome(name) == expected


@pytest.mark.parametrize(("name", "expected"), cases(MOUSE))
def test_mouse_names(name, expected):
    assert outcome(name, "mouse") == expected


def test_symbols_keep_their_gene_unless_they_name_another_antigen():
    symbols = sorted(gene_table("human").symbols)
    resolved = resolve_antibodies(symbols)
    lost = {symbol for symbol, found in zip(symbols, resolved, strict=True) if symbol not in found.genes}
    assert lost == {"APC", "BCR", "CTRL", "HTOR", "PDK1"}


def test_other_organisms_are_refused():
    with pytest.raises(ValueError, match="'human' or 'mouse', not 'rat'"):
        resolve_antibodies(["CD4"], "rat")


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("CD3 CD4 CD8 CD14 CD19 CD27 CCR7", True),
        ("CD4 CD8a CD14 CD19", True),
        ("CD4_TotalSeqB CD14_TotalSeqB", True),
        ("AB_ITGAE AB_KIT AB_CD4", True),
        ("CD4 F4/80 Ly-6G NK1.1", True),
        ("Akt Akt_pS473 HER2 PTEN", True),
        ("CD3E CD4 CD8A CD14 CD19 NCAM1", False),
        ("CD2 CD4 CD14 CD19", False),
        ("CD3E CD4 CD20 NCAM1 LYZ", False),
        ("cd3e cd4 cd8a cd14", False),
        ("CD3E_rna CD4_rna CD8A_rna", False),
        ("GRCh38_CD3E GRCh38_CD4", False),
        ("Cd3e Cd4 Ly6g Ly6c2 Ly6a", False),
        ("ENSG00000198851 ENSG00000010610", False),
        ("P01730 P08571", False),
        ("hsa-mir-21 hsa-let-7a-1 miR-155", False),
        ("", False),
    ],
)
def test_panels_are_told_from_gene_lists(names, expected):
    assert looks_like_antibodies(names.split()) is expected


def test_a_whole_genome_is_judged_quickly():
    names = [f"{symbol}_rna" for symbol in sorted(gene_table("human").symbols)]
    looks_like_antibodies(names[:10])
    start = time.process_time()
    assert not looks_like_antibodies(names)
    assert time.process_time() - start < 1


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["Ms.CD4", "HuMs.CD44"], "mouse"),
        (["anti-mouse CD4"], "mouse"),
        (["CD4", "Ly-6G", "F4/80"], "mouse"),
        (["Hu.CD4", "HuMsRt.CD278"], "human"),
        (["mouse anti-human CD4"], "human"),
        (["CD4", "HLA-DR"], "human"),
        (["CD4", "B220", "Mouse IgG1", "Mouse IgG2a isotype"], None),
        (["Hu.CD4", "Ms.CD4"], None),
        ([], None),
    ],
)
def test_the_organism_is_read_from_the_names(names, expected):
    assert antibody_organism(names) == expected


def test_public_panels():
    rows = score(outside_file("priors/antibody_panels.tsv"))
    result = shares(rows.query("name_as_in_data == '1'"))
    assert result["right"] >= 0.95
    assert result["wrong"] <= 0.01
    assert (rows.query("is_control == '1'")["outcome"] == "unresolved").all()


@pytest.mark.filterwarnings("ignore::FutureWarning:mudata", "ignore:Cannot join columns")
@pytest.mark.parametrize(
    ("cohort", "key", "share"),
    [("triana2021_bm_abseq", "prot", 1), ("tenx_pbmc5k_cite", "prot", 1), ("tcga_brca_mixomics", "protein", 0.9)],
)
def test_real_modalities(cohort, key, share):
    mdata = mudata.read_h5mu(outside_file(f"data/{cohort}.h5mu"))
    assert [name for name, mod in mdata.mod.items() if looks_like_antibodies(mod.var_names.tolist())] == [key]
    resolved = resolve_antibodies(mdata[key].var_names.tolist())
    assert sum(bool(found.genes) for found in resolved) >= share * len(resolved)
