import mudata
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import (
    BRANCHES,
    GENES,
    cite_seq,
    features,
    prepare,
    prepare_cite,
    stored_scores,
    tissue,
    train,
    weights,
    with_values,
)
from mudata import MuData
from scipy import sparse
from sklearn.preprocessing import StandardScaler

import scbinn as sb
from scbinn._data._scaler import Scaler

PLAIN = sb.Encoder(conv=None)
BY_CELL = {"labels_key": "lineage", "sample_key": None, "group_key": "donor", "within": "donor"}


def rebuilt(mdata, **changes):
    return MuData({name: changes.get(name, adata).copy() for name, adata in mdata.mod.items()})


def test_rna_and_protein_of_one_gene_are_separate_inputs_to_the_same_pathway(mdata):
    table = sb.get.mapping(mdata).assign(wired=sb.get.masks(mdata)[0].sum(axis=0) > 0)
    assert table["feature"].tolist() == mdata.var_names.tolist()
    protein = table[table["modality"] == "prot"]
    assert protein["genes"].tolist()[::2] == [["CD3D", "CD3E", "CD3G"], ["PTPRC"], []]
    assert protein["status"].tolist() == ["antibody"] * 4 + ["control", "hashtag"]
    assert protein["wired"].tolist() == [True] * 4 + [False] * 2
    tcr = sb.get.masks(mdata)[0][[sb.get.terms(mdata)["id"].tolist().index("tcr")]].indices
    assert {"CD3E", "CD3_TotalSeqB", "HLA.DR"} < set(table["feature"][tcr])

    prepare_cite(mdata, **BY_CELL, normalize={"prot": False})
    sb.tl.attribute(mdata, train(mdata, PLAIN, max_epochs=40), target="T")
    scores = sb.get.attributions(mdata, level=0)
    assert (scores.index[0], scores["modality"].iloc[0]) == ("prot:CD3_TotalSeqB", "prot")
    assert abs(scores.loc["rna:CD3E", "score"]) < 0.1 * scores["score"].iloc[0]
    assert len(scores) == len(GENES) + 4


def test_one_name_in_two_modalities_is_two_features():
    mdata = cite_seq()
    mdata["prot"].var_names = ["CD3E", *mdata["prot"].var_names[1:]]
    model = train(prepare_cite(rebuilt(mdata)))
    assert {"rna:CD3E", "prot:CD3E"} < set(model.get_var_names())
    pd.testing.assert_frame_equal(
        model.predict(prepare_cite(rebuilt(mdata, rna=mdata["rna"][:, ::-1]))), model.predict(), atol=1e-6
    )


def test_synonyms_override_anything_in_one_modality_or_in_all():
    mdata = MuData({"rna": features(["CD4", "LCK"]), "prot": features(["CD4", "CD25", "IgG1_control", "Mystery"])})
    sb.pp.pathway_masks(mdata, synonyms={"prot:CD4": "CD8A", "Mystery": ["LCK"], "IgG1_control": []})
    assert sb.get.mapping(mdata)["genes"].tolist() == [["CD4"], ["LCK"], ["CD8A"], ["IL2RA"], [], ["LCK"]]
    assert sb.get.masks(mdata)[0].sum(axis=0).all()


def test_a_panel_takes_its_organism_from_the_rna():
    mdata = MuData({"rna": features(["Cd3e", "Trp53", "Lck"]), "adt": features(["CD4", "B220", "IgG2a_isotype"])})
    sb.pp.pathway_masks(mdata)
    assert sb.get.mapping(mdata)[["genes", "status"]].values.tolist()[3:] == [
        [["CD4"], "projected"],
        [["PTPRC"], "projected"],
        [[], "control"],
    ]


def test_antibodies_in_an_anndata():
    adata = features(["CD25", "PD1"])
    sb.pp.pathway_masks(adata, antibodies=True)
    assert sb.get.mapping(adata)["genes"].tolist() == [["IL2RA"], ["PDCD1"]]
    with pytest.raises(ValueError, match="both genes and antibodies"):
        sb.pp.pathway_masks(features(["LCK", "CD25"], feature_types=["Gene Expression", "Antibody Capture"]))


def test_a_modality_may_match_nothing_or_be_left_out():
    mdata = MuData({"rna": features(GENES), "mirna": features(["hsa-let-7a-1", "hsa-let-7b"])})
    sb.pp.pathway_masks(mdata)
    assert sb.get.masks(mdata)[0].sum(axis=0).all()
    sb.pp.pathway_masks(mdata, modalities="rna")
    assert sb.get.mapping(mdata)["status"].tolist()[-2:] == ["left out"] * 2
    assert not mdata["mirna"].varm
    assert sb.get.masks(mdata)[0].shape[1] == len(GENES) + 2


def test_symbols_in_a_column_of_one_modality():
    mdata = MuData({"rna": features(range(len(GENES)), symbol=GENES), "prot": features(["CD25"])})
    with pytest.raises(ValueError, match=r"var_names of 'rna' .* Pass gene_symbols='symbol'"):
        sb.pp.pathway_masks(mdata)
    assert not mdata["prot"].varm
    for choice in ["symbol", "rna:symbol", {"rna": "symbol"}]:
        sb.pp.pathway_masks(mdata, gene_symbols=choice)
        assert sb.get.mapping(mdata)["genes"].str[0].tolist() == [*GENES, "IL2RA"]


def test_masks_made_one_modality_at_a_time_are_not_mixed():
    mdata = cite_seq()
    for adata in mdata.mod.values():
        sb.pp.pathway_masks(adata)
    with pytest.raises(ValueError, match="different runs"):
        sb.get.masks(mdata)


def test_one_modality_gives_what_its_anndata_gives():
    adata = prepare(tissue())
    mdata = MuData({"rna": adata.copy()})
    sb.model.BINN.setup_mudata(mdata, labels_key="label", group_key="rna:patient", graph_key="spatial")
    expected, model = train(adata), train(mdata)
    for predictions in [model.predict(), model.predict(adata)]:
        pd.testing.assert_frame_equal(predictions, expected.predict())


def test_the_order_of_modalities_and_of_their_cells_does_not_matter(mdata):
    rng = np.random.default_rng(0)
    shuffled = MuData({name: mdata[name][rng.permutation(160)].copy() for name in ["prot", "rna"]})
    expected = train(mdata, BRANCHES).predict()
    pd.testing.assert_frame_equal(train(prepare_cite(shuffled), BRANCHES).predict(), expected, atol=1e-5)


def test_each_modality_gets_its_own_preprocessing_and_layer(mdata, caplog):
    expected = train(mdata).predict()
    assert "values of 'rna' look like raw counts, and are normalised to" in caplog.text
    assert "values of 'prot' look like raw counts, and are scaled by Seurat's variant" in caplog.text
    mdata["rna"].layers["counts"] = mdata["rna"].X
    mdata["rna"].X = mdata["rna"].X * 0
    for layer in [{"rna": "counts"}, "rna:counts"]:
        sb.model.BINN.setup_mudata(mdata, labels_key="status", sample_key="donor", graph_key="knn", layer=layer)
        pd.testing.assert_frame_equal(train(mdata).predict(), expected)
    train(prepare_cite(cite_seq(), normalize={"prot": False}))
    assert "As set by normalize=, the values of 'prot' are standardised" in caplog.text


def test_centred_log_ratios_divide_by_the_cells_geometric_mean():
    x = cite_seq()["prot"].X.astype(float) * (np.random.default_rng(0).random((160, 6)) < 0.9)
    scaler, absent = Scaler.fit(lambda: [sparse.csr_array(x)], antibodies=True), np.zeros(6, dtype=bool)
    expected = np.log1p(x / np.exp(np.log1p(x).mean(axis=1, keepdims=True)))
    found = scaler.transform(sparse.csr_array(x), absent).toarray() + scaler.offset(absent)
    np.testing.assert_allclose(found, StandardScaler().fit_transform(expected), atol=1e-5)


@pytest.mark.parametrize("batch_size", [None, 30])
@pytest.mark.parametrize("lacking", ["prot", "rna"])
def test_a_missing_modality_is_what_nan_is_and_gets_no_credit(lacking, batch_size):
    full, kept = cite_seq(), np.arange(160) % 5 > 0
    full["prot"].obs = full["rna"].obs.copy()
    x = sparse.csr_array(full[lacking].X).toarray()
    x[~kept] = np.nan
    gapped, filled = (rebuilt(full, **{lacking: part}) for part in (full[lacking][kept], with_values(full[lacking], x)))
    first, second = (train(prepare_cite(each, **BY_CELL), PLAIN, batch_size=batch_size) for each in (gapped, filled))
    pd.testing.assert_frame_equal(first.predict().loc[full.obs_names], second.predict(), atol=1e-5)

    sb.tl.attribute(gapped, first, batch_size=batch_size)
    credit = stored_scores(gapped, "binn_level0").filter(like=f"{lacking}:").loc[full.obs_names].abs().sum(axis=1)
    assert credit[~kept].max() < 1e-6 < credit[kept].min()
    assert gapped.uns["binn_attribution"]["params"]["error"] < 0.005


def test_zeros_in_place_of_a_panel_are_missing_too():
    full, kept = cite_seq(), np.arange(160) >= 40
    padded = with_values(full["prot"], full["prot"].X * kept[:, None])
    first, second = (prepare_cite(rebuilt(full, prot=part), **BY_CELL) for part in (full["prot"][kept], padded))
    np.testing.assert_allclose(weights(train(first, PLAIN)), weights(train(second, PLAIN)), atol=1e-5)


def test_new_data_without_a_modality_is_refused_unless_filling_is_asked_for(mdata):
    model = train(mdata, PLAIN)
    alone, one_cell_has_it = MuData({"rna": mdata["rna"].copy()}), rebuilt(mdata, prot=mdata["prot"][:1])
    with pytest.raises(ValueError, match=r"modalities 'prot', 'rna', and the data has 'rna'.* fill_missing=True"):
        model.predict(alone)
    pd.testing.assert_frame_equal(
        model.predict(alone, fill_missing=True)[1:], model.predict(one_cell_has_it)[1:], atol=1e-6
    )
    with pytest.raises(ValueError, match="is an AnnData"):
        model.predict(mdata["rna"], fill_missing=True)
    with pytest.raises(TypeError, match="Pass one modality"):
        train(prepare(tissue())).predict(mdata)


def test_a_graph_of_one_modality_leaves_the_other_cells_alone():
    full = cite_seq()
    rna = full["rna"][::-2].copy()
    rna.obsm["X_pca"] = rna.X.toarray() + np.random.default_rng(0).random(rna.shape)
    mdata = MuData({"prot": full["prot"].copy(), "rna": rna})
    sb.pp.neighbors(mdata, n_neighbors=3, use_rep="rna:X_pca")
    sb.pp.neighbors(mdata["rna"], n_neighbors=3, key_added="own")
    rows = mdata.obs_names.get_indexer(rna.obs_names)
    graph = mdata.obsp["knn_connectivities"]
    assert graph.nnz == 3 * 80
    assert not (graph[rows][:, rows] != mdata["rna"].obsp["own_connectivities"]).nnz
    sb.pp.pathway_masks(mdata)
    predictions = []
    for key in ["knn", "rna:own", "own"]:
        sb.model.BINN.setup_mudata(mdata, labels_key="status", graph_key=key)
        predictions.append(train(mdata).predict())
    for other in predictions[1:]:
        pd.testing.assert_frame_equal(other, predictions[0])


def test_a_column_is_read_from_its_modality_and_not_from_a_stale_copy(mdata):
    mdata["rna"].obs["status"] = mdata["rna"].obs["status"].map({"sick": 1, "healthy": 0}).astype(int)
    gapped = rebuilt(mdata, rna=mdata["rna"][1:])
    gapped.obs["rna:status"] = "stale"
    assert train(prepare_cite(gapped, labels_key="rna:status", within="donor")).classes == [0, 1]


@pytest.mark.parametrize("backed", [False, True])
def test_everything_written_survives_h5mu(mdata, tmp_path, backed):
    mdata["rna"].layers["counts"] = mdata["rna"].X.copy()
    prepare_cite(mdata, layer={"rna": "counts"}, normalize={"prot": "clr"})
    model = train(mdata, {"T/NK": BRANCHES["T"], "B.1": BRANCHES["B"]})
    sb.tl.predict(mdata, model)
    sb.tl.attribute(mdata, model)
    mdata.write_h5mu(tmp_path / "data.h5mu")
    read = mudata.read_h5mu(tmp_path / "data.h5mu", backed=backed)
    for get in [sb.get.mapping, sb.get.terms, sb.get.attributions, sb.get.flows]:
        pd.testing.assert_frame_equal(get(read), get(mdata), check_dtype=False, check_index_type=False)
    np.testing.assert_array_equal(read.uns["binn_samples"], model.predict())
    np.testing.assert_array_equal(train(read, BRANCHES).predict(), model.predict())
    assert sb.pl.sankey(read, branch="B.1") is not sb.pl.attribution(read, level=0)
    model.view_anndata_setup()


def test_a_subset_predicts_as_it_does_in_the_whole(mdata):
    model = train(mdata, BRANCHES)
    subset = mdata[(mdata["rna"].obs["donor"] == "D3").to_numpy()]
    for each in [subset, subset.copy()]:
        sb.tl.predict(each, model)
        np.testing.assert_allclose(each.uns["binn_samples"], model.predict().loc[["D3"]], atol=1e-6)
    assert "binn_samples" not in mdata.uns


def disagree(mdata):
    mdata["prot"].obs["status"] = "sick"


def filter_one(mdata):
    for name in ["rna", "prot"]:
        mdata.mod[name] = mdata[name][1:].copy()


def repeat_names(mdata):
    mdata["prot"].obs_names = ["cell0", *mdata.obs_names[:-1]]


@pytest.mark.filterwarnings("ignore:Observation names are not unique")
@pytest.mark.parametrize(
    ("spoil", "setup", "message"),
    [
        (disagree, {}, "disagree on labels_key='status'.* 'rna:status'"),
        (filter_one, {}, r"Call mdata\.update\(\)"),
        (repeat_names, {}, "Cell names repeat"),
        (None, {"labels_key": "adt:status"}, "is not in .obs, which has: .*'rna:status'"),
        (None, {"layer": {"adt": "counts"}}, "'adt', which is no modality. The data has 'rna', 'prot'"),
        (None, {"layer": "counts"}, "layer='counts' is not in"),
        (None, {"normalize": {"prot": "CLR"}}, "normalize='CLR'"),
    ],
)
def test_refusals_change_nothing(mdata, spoil, setup, message):
    before = dict(mdata.uns["binn_setup"])
    if spoil:
        spoil(mdata)
    with pytest.raises((ValueError, KeyError), match=message):
        sb.model.BINN.setup_mudata(mdata, **{"labels_key": "status"} | setup)
    assert mdata.uns["binn_setup"] == before


def test_each_kind_of_data_is_told_its_setup(mdata):
    with pytest.raises(TypeError, match="setup_mudata"):
        sb.model.BINN.setup_anndata(mdata, labels_key="status")
    with pytest.raises(TypeError, match="setup_anndata"):
        sb.model.BINN.setup_mudata(AnnData(np.ones((2, 2))), labels_key="status")
