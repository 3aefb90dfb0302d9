"""The loaders on the real files, against copies of the cohorts that were prepared independently."""

import os

import anndata as ad
import mudata as md
import numpy as np
import pandas as pd
import pytest
from helpers import outside_file
from scipy import sparse

import scbinn as sb


def assert_agrees(found, expected):
    pd.testing.assert_frame_equal(found.obs.astype(object), expected.obs[found.obs.columns].astype(object))
    if isinstance(expected, md.MuData):
        assert list(found.mod) == list(expected.mod)
        for name in expected.mod:
            assert_agrees(found[name], expected[name])
    else:
        assert list(found.var_names) == list(expected.var_names)
        assert (sparse.csr_array(found.X) != sparse.csr_array(expected.X)).nnz == 0


@pytest.mark.usefixtures("originals")
class TestOnLoopback:
    def test_her2st(self):
        expected, found = ad.read_h5ad(outside_file("data/her2st.h5ad")), sb.datasets.her2st()
        assert_agrees(found, expected)
        np.testing.assert_allclose(found.obsm["spatial"], expected.obsm["spatial"], rtol=1e-6)

    @pytest.mark.parametrize(
        ("name", "file"),
        [
            ("schulteschrepping2020", "schulteschrepping2020_covid.h5ad"),
            ("triana2021", "triana2021_bm_abseq.h5mu"),
            ("tcga_glioma", "tcga_gbmlgg.h5mu"),
            ("tcga_luad", "tcga_luad.h5mu"),
        ],
    )
    def test_cohort(self, name, file):
        expected = (md.read_h5mu if file.endswith("h5mu") else ad.read_h5ad)(outside_file(f"data/{file}"))
        assert_agrees(getattr(sb.datasets, name)(), expected)

    def test_kang2018(self):
        # The copy is another draw of 150 cells a sample. It lacks 5 counts on rare second ids of two genes.
        expected = ad.read_h5ad(outside_file("data/kang2018_ifnb_mini.h5ad"))
        found = sb.datasets.kang2018(n_cells=None)
        assert found.n_obs == 25_842
        genes = expected.var_names.drop(["DCAF8", "TM4SF19"])
        assert_agrees(found[expected.obs_names, genes], expected[:, genes])

    def test_gene_multiplex(self):
        expected = pd.read_table(outside_file("kg/gene_multiplex/edges.tsv.gz"))
        nodes, edges = sb.datasets.gene_multiplex()
        # The copy has another list of protein-coding genes.
        both = edges.merge(expected, how="outer", indicator=True)
        assert ((both["_merge"] == "both").groupby(both["relation"]).mean() > 0.98).all()
        assert (nodes["name"] != nodes["id"]).mean() > 0.99


@pytest.mark.skipif(not os.environ.get("SCBINN_TEST_DOWNLOADS"), reason="SCBINN_TEST_DOWNLOADS is not set")
class TestPublicAddresses:
    @pytest.mark.parametrize("name", sorted(set(sb.datasets.__all__) - {"bundled", "simulate", "reactome", "go"}))
    def test_dataset(self, name, tmp_path):
        getattr(sb.datasets, name)(cache=tmp_path)
        assert list((tmp_path / name).iterdir())

    def test_reactome(self, tmp_path):
        assert "ISG15" in sb.datasets.reactome(cache=tmp_path).gene_sets()["R-HSA-913531"]

    def test_go(self, tmp_path):
        assert "ISG15" in sb.datasets.go("BP", cache=tmp_path).gene_sets()["GO:0009615"]
