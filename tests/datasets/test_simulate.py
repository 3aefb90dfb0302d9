import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import scbinn as sb


@pytest.mark.parametrize("signal", ["donor", "niche", "interaction", "neighbors"])
def test_only_planted_genes_are_up_and_only_in_affected_cells(signal):
    adata = sb.datasets.simulate(signal, n_donors=6, donor_effect=0, effect=0.7)
    cells = adata[adata.obs["lineage"] == "T"]
    change = np.log(cells.to_df().groupby(cells.obs["affected"]).mean()).diff().iloc[1]
    planted = adata.var["planted"] == "R-HSA-913531"
    assert (planted.sum(), change[planted].median()) == (25, pytest.approx(0.7, abs=0.1))
    assert change[~planted].abs().median() < 0.1
    assert (adata.X != sb.datasets.simulate(signal, n_donors=6, donor_effect=0, effect=0.7).X).nnz == 0


def test_niches_are_regions_and_donors_differ():
    adata = sb.datasets.simulate("niche", n_donors=4, donor_effect=0.5)
    sb.pp.spatial_neighbors(adata, library_key="donor")
    assert sb.tl.homophily(adata, "label", graph_key="spatial")["adjusted"] > 0.7
    means = adata[:, adata.var["planted"] == ""].to_df().groupby(adata.obs["donor"], observed=True).mean()
    assert np.log(means).var().mean() == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("options", [{"share": 0}, {"pathways": ["R-HSA-0"]}, {"n_genes": 10}, {"signal": "rare"}])
def test_mistakes_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        sb.datasets.simulate(**options)


def test_attention_finds_three_percent_of_one_lineage_and_beats_the_mean():
    adata = sb.datasets.simulate(n_donors=70, n_cells=300, share=0.03, effect=1.5, rng=1)
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, labels_key="label", sample_key="donor")
    old, new = (adata[(adata.obs["donor"].cat.codes < 40) == side].copy() for side in (True, False))
    is_case, scores = new.obs.groupby("donor", observed=True)["label"].first() == "case", {}
    for pool in ["mean", "attention"]:
        model = sb.tl.train(old, sb.Encoder(conv=None, cells={"lineage": "T"}, pool=pool), progress_bar=False)
        scores[pool] = roc_auc_score(is_case, model.predict(new)["case"])
    assert scores["attention"] > max(0.9, scores["mean"] + 0.1)
    sb.tl.predict(new, model)
    cells = new.obs.query("label == 'case' and lineage == 'T'")
    assert roc_auc_score(cells["affected"], cells["binn_attention"]) > 0.9


@pytest.mark.parametrize("signal", ["interaction", "neighbors"])
def test_the_default_learns_what_no_linear_model_can(signal):
    adata = sb.datasets.simulate(signal, n_donors=9, rng=1)
    sb.pp.pathway_masks(adata)
    sb.pp.spatial_neighbors(adata, library_key="donor")
    graph_key = "spatial" if signal == "neighbors" else None
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="donor", graph_key=graph_key)
    auroc = sb.tl.cross_validate(adata, n_folds=3, n_repeats=1, progress_bar=False).summary()["auroc"]
    assert auroc["BINN"] > auroc.drop("BINN").max() + 0.1
