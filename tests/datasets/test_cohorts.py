"""The loaders on miniatures in the formats of the originals."""

import gzip
import io
import struct
import sys
import zipfile
import zlib
from types import SimpleNamespace

import anndata as ad
import h5py
import mudata as md
import numpy as np
import pandas as pd
import pytest
import rdata
from rdata.conversion.to_r import DEFAULT_CLASS_MAP, build_r_object
from rdata.parser import RObjectType
from scipy import sparse

import scbinn as sb


def table(*rows, sep="\t"):
    return "".join(sep.join(map(str, row)) + "\n" for row in rows).encode()


def rar(content):
    """A RAR 5 archive of one stored file, of less than 128 bytes so that each size takes one byte."""

    def block(*fields):
        header = bytes([len(fields), *fields])
        return struct.pack("<I", zlib.crc32(header)) + header

    file = block(2, 2, len(content), 0, len(content), 32, 0, 0, 5, *b"a.csv")
    return b"Rar!\x1a\x07\x01\x00" + block(1, 0, 0) + file + content + block(5, 0, 0)


def r_matrix(matrix, converter):
    attributes = {"dim": np.array(matrix.shape, np.int32), "dimnames": [np.array(list(axis)) for axis in matrix.axes]}
    values = matrix.to_numpy(float).ravel(order="F")
    return build_r_object(RObjectType.REAL, value=values, attributes=converter.convert_to_r_attributes(attributes))


def rda(folder, name, metadata, **matrices):
    """An R list of matrices with dimnames and a data frame."""
    content = {key: SimpleNamespace(frame=frame) for key, frame in matrices.items()}
    # rdata cannot write pandas 3's own text type.
    metadata = metadata.astype({name: object for name in metadata if metadata[name].dtype == "str"})
    content["metadata"] = metadata.set_axis(metadata.index.astype(object))
    constructors = {**DEFAULT_CLASS_MAP, SimpleNamespace: lambda matrix, converter: r_matrix(matrix.frame, converter)}
    rdata.write_rda(folder / "list.rda", {name: content}, constructor_dict=constructors)
    return (folder / "list.rda").read_bytes()


def h5(counts, barcodes, genes):
    x = sparse.csr_matrix(np.array(counts, float))
    features = {"id": genes, "name": genes, "genome": ["unknown"] * len(genes)}
    with h5py.File(buffer := io.BytesIO(), "w") as file:
        file.update({f"matrix/{key}": getattr(x, key) for key in ["data", "indices", "indptr"]})
        file["matrix/shape"], file["matrix/barcodes"] = x.shape[::-1], np.array(barcodes, "S")
        for key, values in (features | {"feature_type": ["Gene Expression"] * len(genes)}).items():
            file[f"matrix/features/{key}"] = np.array(values, "S")
    return buffer.getvalue()


def saved(data, folder):
    """Return what comes back from a file, so that every check below also holds for that."""
    write, read = (md.write_h5mu, md.read_h5mu) if isinstance(data, md.MuData) else (ad.io.write_h5ad, ad.read_h5ad)
    write(folder / "saved.h5", data)
    return read(folder / "saved.h5")


def test_her2st(server, tmp_path):
    files = {}
    for section in ["A1", "B1", "C1", "D1", "E1", "F1", "G2", "H1"]:
        genes = ["KRT8", "RARE" if section == "A1" else "ERBB2"]
        counts = table(["", *genes], ["10x13", 1, 2], ["9x2", 3, 4], ["5x5", 0, 6])
        files[f"{section}.tsv.gz"] = gzip.compress(counts)
        files[f"{section}_selection.tsv"] = table(
            ["x", "y", "new_x", "new_y"], [5, 5, 5.1, 5.0], [9, 2, 9.0, 2.5], [10, 13, 9.9, 13.1], [1, 1, 1.0, 1.0]
        )
        files[f"{section}_labeled_coordinates.tsv"] = table(
            ["x", "y", "label"],
            [9.0, 2.5, "undetermined"],
            [1.0, 1.0, "invasive cancer"],
            [9.9, 13.1, "cancer in situ"],
            [5.1, 5.0, "breast glands"],
        )
    server.replace("her2st", files)
    adata = saved(sb.datasets.her2st(), tmp_path)
    assert adata.to_df().loc[["A1_9x2", "G2_9x2"]].to_dict("list") == {"ERBB2": [0, 4], "KRT8": [3, 3]}
    assert adata.obs.loc["G2_10x13"].tolist() == ["G", "G2", "cancer in situ", "tumor"]
    assert adata.obs["tumor"].cat.codes.tolist() == [1, -1, 0] * 8
    np.testing.assert_allclose(adata.obsm["spatial"][:3], [[1980, 2620], [1800, 500], [1020, 1000]])
    assert adata.uns["citation"].startswith("Andersson")


def test_kang2018(server, tmp_path):
    files = {}
    for condition, name, suffix in [("ctrl", "ye1.ctrl", "-1"), ("stim", "ye2.stim", "-11")]:
        calls = []
        for donor in [101, 107, 1015, 1016, 1039, 1244, 1256, 1488]:
            counts = [[cell + 1, 1, donor, cell == 0 and donor == 101] for cell in range(6)]
            genes = ["ISG15", "HLA-A-ENSG00000223980", "HLA-A-ENSG00000206503", "RARE"]
            files[f"s{donor}_{condition}.h5"] = h5(counts, [f"{donor}c{cell}{suffix}" for cell in range(6)], genes)
            best = [f"SNG-{donor}"] * 4 + [f"DBL-{donor}-1-0.500", f"AMB-{donor}"]
            calls += [[f"{donor}c{cell}-1", call] for cell, call in enumerate(best)]
        files[f"{name}.8.10.sm.best"] = table(["BARCODE", "BEST"], *calls[::-1])
    server.replace("kang2018", files)

    whole = saved(sb.datasets.kang2018(), tmp_path)
    assert whole.obs["sample"].value_counts().tolist() == [4] * 16
    assert whole.to_df().loc["107c2-stim"].to_dict() == {"ISG15": 3, "HLA-A": 108}
    assert whole.obs.loc["107c2-stim"].to_dict() == {"donor": "p107", "condition": "stim", "sample": "p107_stim"}
    first, again, other = (sb.datasets.kang2018(n_cells=2, rng=rng) for rng in [0, 0, 1])
    assert first.obs["sample"].value_counts().tolist() == [2] * 16
    assert list(first.obs_names) == list(again.obs_names) != list(other.obs_names)
    assert first.to_df().equals(whole[first.obs_names].to_df())


def test_triana2021(server, tmp_path):
    columns = {"sample_class": "Old", "sample_batch": ["Aged1", "Aged2"], "cellType_broad": ["T", "B"]}
    cells = pd.DataFrame(columns | {"cellType_refined": pd.Categorical(["CD8", "Naive"])}, index=["a", "b"])
    rna = pd.DataFrame({"mod1_CD4": [1, 2], "mod1_LCK": [3, 0], "mod1_HLA.A": [0, 0]}, index=["a", "b"])
    protein = pd.DataFrame({"mod2_CD4": [5, 6]}, index=["b", "a"])
    server.replace("triana2021", {"triana_data.rda": rda(tmp_path, "triana_data", cells, rna_raw=rna, adt_raw=protein)})
    mdata = sb.datasets.triana2021()
    expected = {"donor": "Aged2", "condition": "Old", "cell_type": "B", "cell_subtype": "Naive"}
    assert mdata.obs.loc["b"].to_dict() == mdata["prot"].obs.loc["b"].to_dict() == expected
    mdata = saved(mdata, tmp_path)
    assert mdata["rna"].to_df().loc["a"].to_dict() == {"CD4": 1, "LCK": 3, "HLA-A": 0}
    assert mdata["prot"].to_df()["CD4"].to_dict() == {"a": 6, "b": 5}
    assert mdata.uns["citation"].startswith("Triana")


def test_schulteschrepping2020(server, tmp_path):
    columns = {"donor": ["D1", "D2"], "group_per_sample": ["mild", "severe"], "sex": "male", "age": ["31_35", "66_70"]}
    cells = pd.DataFrame(columns | {"age_yr": pd.array([31, 70], "Int32")}, index=["a", "b"])
    counts = pd.DataFrame({"a": [1, 2, 3], "b": [4, 5, 6]}, index=["MX1", "LCK", "CD4"])
    file = rda(tmp_path, "example_data", cells, count_matrix=counts)
    server.replace("schulteschrepping2020", {"example_data.rda": file})
    adata = saved(sb.datasets.schulteschrepping2020(), tmp_path)
    assert adata.to_df().loc["b"].to_dict() == {"MX1": 4, "LCK": 5, "CD4": 6}
    assert adata.obs.loc["b"].to_dict() == {"donor": "D2", "condition": "severe", "sex": "male", "age": 70}


def test_tcga_glioma(server, tmp_path):
    slides = (
        ",case_id,slide_id,age,survival_months,censorship,is_female,oncotree_code,EGFR_rnaseq,EGFR_cnv,IDH1_mut\n"
        "0,TCGA-02-0001,one.svs,78.0,14.72,0.0,0.0,GBM,1.5,2,0\n"
        "1,TCGA-02-0001,two.svs,78.0,14.72,0.0,0.0,GBM,1.5,2,0\n"
        "2,TCGA-DU-0002,three.svs,30.0,100.0,1.0,1.0,ODG,-0.25,-1,1\n"
    )
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("./tcga_gbmlgg_all_clean.csv.zip", slides)
    server.replace("tcga_glioma", {"tcga_gbmlgg_all_clean.csv.zip": buffer.getvalue()})
    mdata = saved(sb.datasets.tcga_glioma(), tmp_path)
    assert mdata.obs[["cohort", "site", "sex", "age", "os_days", "os_event"]].to_numpy().tolist() == [
        ["GBM", "02", "male", 78, 448, 1],
        ["LGG", "DU", "female", 30, 3044, 0],
    ]
    values = {name: adata.to_df().to_dict("list") for name, adata in mdata.mod.items()}
    assert values == {"rna": {"EGFR": [1.5, -0.25]}, "cnv": {"EGFR": [2, -1]}, "mut": {"IDH1": [0, 1]}}


@pytest.fixture
def luad(server):
    files = {
        "response.csv": ",response\nTCGA-55-2,1\nTCGA-05-1,0\n",
        "TCGA-LUAD.varscan2_snv.rar": rar(b",TP53\r\nTCGA-05-1,0.0\r\nTCGA-55-2,1.0\r\nTCGA-99-3,1.0\r\n"),
        "TCGA-LUAD_cnv.rar": rar(b",TP53,MYC\r\nTCGA-05-1,-0.5,1.0\r\nTCGA-55-2,0.0,0.5\r\n"),
    }
    server.replace("tcga_luad", files)


@pytest.mark.usefixtures("luad")
def test_tcga_luad(tmp_path):
    try:
        mdata = saved(sb.datasets.tcga_luad(), tmp_path)
    except ImportError:
        pytest.skip("the system has no libarchive")
    assert mdata.obs["recurrence"].to_dict() == {"TCGA-55-2": 1, "TCGA-05-1": 0}
    assert {name: adata.to_df().to_dict("list") for name, adata in mdata.mod.items()} == {
        "mut": {"TP53": [1, 0]},
        "cnv_amp": {"TP53": [0, 0], "MYC": [1, 1]},
        "cnv_del": {"TP53": [0, 1], "MYC": [0, 0]},
    }


@pytest.mark.usefixtures("luad")
def test_tcga_luad_says_how_to_get_libarchive(monkeypatch):
    monkeypatch.setitem(sys.modules, "libarchive", None)
    with pytest.raises(ImportError, match="pip install libarchive-c"):
        sb.datasets.tcga_luad()


def test_gene_multiplex(server):
    known = [(3932, 6524, "a kinase"), (916, 1674, "a subunit"), (3512, 5713, "a chain")]
    info = [[9606, entrez, *"---", f"MIM:1|HGNC:HGNC:{hgnc}", *"--", name, "-"] for entrez, hgnc, name in known]
    interactions = table(
        ["source_code", "source_symbol", "target_code"], ["HGNC:6524", "MX1", "HGNC:1674"], ["HGNC:0", "X", "HGNC:1674"]
    )
    files = {
        "Homo_sapiens.gene_info.gz": gzip.compress(table(["#Format: tax_id GeneID"], *info)),
        "protein-interactions.txt.gz": gzip.compress(interactions),
        "co-essential.tsv": table(["GENEA", "GENEB"], ["LCK", "IGJ"], ["JCHAIN", "LCK"], ["IGJ", "JCHAIN"]),
        "coex_ADS.tsv": table(["A", "B"], ["MX1", "LCK"], ["MALAT1", "LCK"]),
        "HP.tsv": table(["name1", "name2"], ["CD3E", "NO_SUCH_GENE"], ["CD3E", "MX1"]),
        "MP.tsv": table(["name1", "name2"], ["NA", "MX1"], ["LCK", "CD3E"]),
    }
    server.replace("gene_multiplex", files)
    nodes, edges = sb.datasets.gene_multiplex()
    assert nodes.to_dict("list") == {
        "id": ["CD3E", "JCHAIN", "LCK", "MX1"],
        "name": ["a subunit", "a chain", "a kinase", "MX1"],
        "type": ["gene"] * 4,
    }
    assert edges[["source", "target", "relation"]].to_numpy().tolist() == [
        ["JCHAIN", "LCK", "coessential"],
        ["LCK", "MX1", "coexpressed_adipose"],
        ["CD3E", "MX1", "human_phenotype_similar"],
        ["CD3E", "LCK", "mouse_phenotype_similar"],
        ["CD3E", "LCK", "ppi"],
    ]
