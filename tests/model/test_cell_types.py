import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import GENES, small_ontology, train

import scbinn as sb


def cohort(cause, seed=0, *, cell_type_key="cell_type"):
    """Monocytes always have the interferon genes up. The sick have more of them, or T cells that divide."""
    rng = np.random.default_rng(seed)
    donor = np.repeat(np.arange(16), 60)
    is_sick = donor % 2 == 1
    is_monocyte = rng.random(len(donor)) < np.where(is_sick & (cause == "abundance"), 0.7, 0.3)
    x = rng.normal(size=(len(donor), len(GENES))) + rng.normal(0, 0.1, (16, len(GENES)))[donor]
    x[is_monocyte, :5] += 4
    x[~is_monocyte & is_sick & (cause == "state"), 10:14] += 1
    obs = pd.DataFrame({"donor": donor.astype(str), "status": np.where(is_sick, "sick", "healthy")})
    obs["cell_type"] = np.where(is_monocyte, "monocyte", "T")
    adata = AnnData(x, obs.rename(index=str), pd.DataFrame(index=GENES))
    sb.pp.pathway_masks(adata, small_ontology(), n_levels=2, key_added="reactome")
    sb.model.BINN.setup_anndata(adata, labels_key="status", sample_key="donor", cell_type_key=cell_type_key)
    return adata


def fit(adata):
    return train(adata, validation_size=0, max_epochs=2)


@pytest.mark.parametrize("cell_type_key", ["cell_type", None])
@pytest.mark.parametrize(("cause", "expected"), [("abundance", "(abundance)"), ("state", "cycle")])
def test_abundance_and_state_are_told_apart_and_add_up(cause, expected, cell_type_key):
    adata = cohort(cause, cell_type_key=cell_type_key)
    model = fit(adata)
    sb.tl.attribute(adata, model, target="sick")
    scores = sb.get.attributions(adata)["score"]
    assert scores.index[0] == expected
    assert scores[expected] > 0.8 * scores.sum()
    assert abs(scores["ifn"]) < 0.1 * scores.sum()
    log_odds = np.log(model.predict()).diff(axis=1)["sick"]
    is_sick = log_odds.index.astype(int) % 2 == 1
    for level in range(3):
        total = sb.get.attributions(adata, level=level)["score"].sum()
        assert total == pytest.approx(log_odds[is_sick].mean() - log_odds[~is_sick].mean(), rel=0.01)
        by_cell = sb.get.cell_scores(adata, level=level).X.sum(axis=1)
        assert by_cell[adata.obs["status"] == "sick"].sum() / 8 == pytest.approx(total, rel=0.01)


@pytest.mark.parametrize("cell_type_key", ["cell_type", None])
def test_a_saved_model_reads_the_types_of_new_donors(cell_type_key, tmp_path):
    model = fit(cohort("abundance", cell_type_key=cell_type_key))
    model.save(tmp_path)
    loaded = sb.model.BINN.load(tmp_path)
    new = cohort("abundance", seed=1)
    predictions = loaded.predict(new)
    pd.testing.assert_frame_equal(predictions, model.predict(new))
    pd.testing.assert_frame_equal(loaded.held_out, model.held_out)
    assert ((predictions["sick"] > 0.5) == (predictions.index.astype(int) % 2 == 1)).all()


@pytest.mark.parametrize("seed", range(3))
def test_among_four_donors_a_state_is_not_taken_for_abundance_nor_called_significant(seed):
    adata = sb.datasets.simulate(n_donors=4, n_cells=50, n_genes=150, effect=2, rng=seed)
    sb.pp.pathway_masks(adata)
    sb.model.BINN.setup_anndata(adata, labels_key="label", sample_key="donor", cell_type_key="lineage")
    model = fit(adata)
    sb.tl.attribute(adata, model)
    assert sb.get.attributions(adata)["name"].iloc[0] == "Interferon Signaling"
    assert model.held_out.loc["BINN", "pval"] > 0.05
    assert "Interferon Signaling" in str(sb.pl.dotplot(adata, "lineage", n_top=3).get_yticklabels())


def test_terms_that_score_nothing_are_not_drawn():
    adata = cohort("abundance")
    model = fit(adata)
    model.module.paths["0"].coefficients.zero_()
    sb.tl.attribute(adata, model)
    assert np.count_nonzero([bar.get_width() == 0 for bar in sb.pl.attribution(adata).patches]) <= 1  # unannotated
    assert not any("Interferon" in text.get_text() for text in sb.pl.sankey(adata).texts)


def test_a_cloud_of_cells_is_not_cut_into_clusters():
    adata = cohort("state", cell_type_key=None)
    assert len(fit(adata).estimator.cell_types.names) == 2
    assert fit(adata[adata.obs["cell_type"] == "T"].copy()).estimator.cell_types is None


def test_a_type_that_training_did_not_see_is_named(caplog):
    new = cohort("abundance", seed=1)
    new.obs["cell_type"] = new.obs["cell_type"].replace("T", "T cell")
    fit(cohort("abundance")).predict(new)
    assert "types that training did not see, such as 'T cell'" in caplog.text
