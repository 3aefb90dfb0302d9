import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import features

import scbinn as sb

CLEAN = ["CD3E", "HLA-DRA", "JCHAIN", "H1-10", "SEPTIN7", "TP53"]
ENSEMBL = [f"ENSG00000{n}" for n in ["198851", "204287", "132465", "184897", "122545", "141510"]]
ENTREZ = [916, 3122, 3512, 8971, 989, 7157]


def wire(names, ontology="reactome", columns=None, **options):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Variable names are not unique")
        adata = features(names, **columns or {})
    sb.pp.pathway_masks(adata, ontology, key_added="reactome", **options)
    return adata


def genes(adata):
    return [" ".join(found) for found in sb.get.mapping(adata)["genes"]]


def assert_same_masks(adata, clean):
    pd.testing.assert_frame_equal(sb.get.terms(adata), sb.get.terms(clean))
    for ours, theirs in zip(sb.get.masks(adata), sb.get.masks(clean), strict=True):
        np.testing.assert_array_equal(ours.toarray(), theirs.toarray())


@pytest.mark.parametrize(
    "names",
    [
        ENSEMBL,
        [f"{name}.12" for name in ENSEMBL],
        ENTREZ,
        ["P07766", "P01903", "P01591", "Q92522", "Q16181-2", "P04637-9"],
        ["P07766;A0A000", "P01903; P01903-2", "P01591", "Q92522", "Q16181", "P04637"],
        ["CD3E", "HLA.DRA", "IGJ", "H1FX", "SEPT7", "TP53"],
        [name.lower() for name in CLEAN],
        [name.capitalize() for name in CLEAN],
        [f" {name}\t" for name in CLEAN],
        [f"GRCh38_{name}" for name in CLEAN],
        [f"hg19___{name}" for name in ENSEMBL],
    ],
    ids=lambda names: str(names[1]),
)
def test_every_spelling_gives_the_same_masks(names):
    adata = wire(names)
    assert genes(adata) == CLEAN
    assert_same_masks(adata, wire(CLEAN))


@pytest.mark.parametrize("column", [CLEAN, pd.Categorical(CLEAN), ENTREZ, np.array(ENTREZ, dtype=float)])
def test_names_in_a_column(column):
    assert_same_masks(wire(range(6), columns={"name": column}, gene_symbols="name"), wire(CLEAN))


def test_a_blank_symbol_falls_back_on_the_index():
    adata = wire(ENSEMBL[:3], columns={"name": ["CD3E", None, ""]}, gene_symbols="name")
    assert genes(adata) == CLEAN[:3]


@pytest.mark.parametrize("index", [range(6), range(1, 7), [1, 2, 9, 10, 12, 13], [f"probe{i}" for i in range(6)]])
def test_the_column_that_would_work_is_named(index):
    with pytest.raises(ValueError, match="Pass gene_symbols='name'"):
        wire(index, columns={"kind": ["Gene Expression"] * 6, "name": CLEAN})


@pytest.mark.parametrize("index", [range(500), range(1, 500), range(7, 9000, 11)])
def test_row_numbers_are_not_taken_for_entrez_ids(index):
    with pytest.raises(ValueError, match="row numbers"):
        wire(index)


def test_no_match_shows_both_sides_and_changes_nothing():
    adata = features(["foo", "bar"])
    with pytest.raises(ValueError, match=r"'foo', 'bar'; the ontology has 'CBL'"):
        sb.pp.pathway_masks(adata)
    assert (list(adata.uns), list(adata.varm), list(adata.var)) == ([], [], [])


def test_a_current_symbol_wins_and_an_ambiguous_alias_is_not_guessed():
    # MET is also an alias of SLTM and RNMT. CD25 is one of IL2RA and ISG20.
    mapping = sb.get.mapping(wire(["MET", "CD25", "SEPT2", "nonsense"]))
    assert mapping["genes"].tolist() == [["MET"], [], ["SEPTIN2"], []]
    assert mapping["status"].tolist() == ["symbol", "ambiguous", "alias", "unknown"]
    assert (mapping["n_pathways"] > 0).tolist() == [True, False, True, False]


def test_repeated_genes_and_names_that_only_look_repeated():
    adata = wire(["CD3E", "CD3E", "CD3E-1", "CD3E.2", "NKX2-1", "LAT", "LAT-1", "LCK-1"])
    assert genes(adata) == ["CD3E"] * 4 + ["NKX2-1", "LAT", "LAT", "LCK"]
    first = sb.get.masks(adata)[0].toarray()
    assert (first[:, :4] == first[:, [0]]).all()


def test_a_protein_group_reaches_the_pathways_of_all_its_genes():
    first = sb.get.masks(wire(["P07766;P04637", "P07766", "P04637"]))[0].toarray()
    np.testing.assert_array_equal(first[:, 0], first[:, 1] | first[:, 2])


@pytest.mark.parametrize(
    "names",
    [
        ["Cd3e", "Trp53", "H2-K1"],
        ["CD3E", "TRP53", "H2-K1"],
        ["mm10_Cd3e", "mm10_Trp53", "mm10_H2.K1"],
        ["ENSMUSG00000032093", "ENSMUSG00000059552.3", "ENSMUSG00000061232"],
    ],
)
def test_mouse_genes_go_through_orthologs(names):
    adata = wire(names)
    assert genes(adata) == ["CD3E", "TP53", "HLA-A HLA-B HLA-C HLA-E HLA-F HLA-G"]
    assert set(sb.get.mapping(adata)["status"]) == {"projected"}


def net(**sets):
    return pd.DataFrame(
        [(s, gene) for s, found in sets.items() for gene in found.split()], columns=["source", "target"]
    )


def test_a_mouse_prior_takes_mouse_genes_as_they_are_and_human_ones_projected():
    prior = net(k="H2-K1 Cd3e", d="H2-D1 Trp53")
    mouse = wire(["H2-K1", "H2-D1", "Trp53"], prior)
    assert sb.get.masks(mouse)[0].toarray().tolist() == [[False, True, True], [True, False, False]]
    assert genes(wire(["TP53", "CD3E"], prior)) == ["Trp53", "Cd3e"]


def test_other_organisms_do_not_merge_through_human_aliases():
    adata = wire(["CDC3", "CDC10", "YAL001C"], net(a="CDC3 YAL001C YBR160W", b="CDC10 YGR108W"))
    assert sb.get.masks(adata)[0].toarray().tolist() == [[True, False, True], [False, True, False]]


def test_synonyms_override_the_tables():
    adata = wire(["CD25", "CD3E", "CD3"], synonyms={"CD25": "IL2RA", "CD3E": "LCK", "CD3": ["CD3D", "CD3G"]})
    assert genes(adata) == ["IL2RA", "LCK", "CD3D CD3G"]
    with pytest.raises(ValueError, match="synonyms points to 'IL2RAA'"):
        wire(["CD25", "CD3E"], synonyms={"CD25": "IL2RAA"})
