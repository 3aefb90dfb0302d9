import numpy as np
import pytest
from helpers import GENES, SETS, small_ontology, tissue

import scbinn as sb


def sets(net):
    return net.groupby("source")["target"].agg(set).to_dict()


def test_a_net_has_the_measured_genes_of_each_pathway(adata):
    expected = {term: set(genes) - {"ISG15"} for term, genes in SETS.items()}
    assert sets(sb.get.net(adata[:, 1:])) == expected
    assert sets(sb.get.net(adata[:, 1:], level=2)) == {
        "immune": expected["ifn"] | expected["tcr"],
        "growth": expected["cycle"] | expected["sugar"],
    }
    with pytest.raises(ValueError, match="level=0"):
        sb.get.net(adata, level=0)


def test_a_mudatas_net_spans_its_modalities(mdata):
    antibodies = sets(sb.get.net(mdata["prot"]))
    assert antibodies == {"tcr": {"CD3_TotalSeqB", "HLA.DR"}}
    assert sets(sb.get.net(mdata))["tcr"] == {*SETS["tcr"], *antibodies["tcr"]}


def test_decoupler_takes_the_net_whatever_the_var_names():
    import decoupler as dc

    adata = tissue()
    adata.var_names, adata.var["symbol"] = [f"row{i}" for i in range(adata.n_vars)], GENES
    sb.pp.pathway_masks(adata, small_ontology(), gene_symbols="symbol")
    net = sb.get.net(adata, "custom")
    assert list(net) == ["source", "target", "weight"]
    kept = dc.pp.prune(adata.var_names.to_numpy(), net, tmin=5)
    assert sets(kept) == {"ifn": set(adata.var_names[:5]), "tcr": set(adata.var_names[5:10])}
    np.testing.assert_array_equal(kept["weight"], 1)
