"""The held-out score finds what is there, and nothing where nothing is. `make nulls` has many more runs."""

import nulls
import numpy as np
import pandas as pd
import pytest
from helpers import caption, quick_cv
from scipy import stats

import scbinn as sb
from scbinn._data import Setup, Targets, read_dataset
from scbinn._learners import HeldOutLoss, draw_splits
from scbinn._tasks import make_task


def fit(adata, encoder=None):
    return sb.tl.train(adata, encoder, progress_bar=False)


def tissue(n_sections, effect=0.5, seed=0):
    return nulls.sections("2 classes", np.random.default_rng(seed), n_sections=n_sections, effect=effect)


@pytest.mark.parametrize(
    ("design", "kind"),
    [
        *(("rows", kind) for kind in nulls.LABELS),
        ("donors", "4 classes"),
        ("pooled", "4 classes"),
        ("one section", "2 classes"),
        ("two sections", "4 classes"),
        ("three sections", "values"),
        ("fine-tuned rows", "8 classes"),
        ("fine-tuned section", "2 classes"),
    ],
)
def test_meaningless_labels_score_as_chance(design, kind):
    runs = nulls.run(design, kind, range(nulls.FIRST_SEED, nulls.FIRST_SEED + 8))
    assert abs(runs["gap"].mean()) < 0.09
    assert (runs["pval"] < 0.05).sum() <= 2


@pytest.mark.parametrize(("sizes", "n_folds"), [((3, 3), 3), ((4, 9), 4), ((9, 9), 5)])
def test_a_small_study_has_both_classes_in_every_fold(sizes, n_folds):
    """Three against three in five folds would have an AUROC of 0.56 by chance."""
    labels = np.repeat(["a", "b"], sizes)
    x = nulls.expression(len(labels), np.random.default_rng(0))
    adata = nulls.cohort(x, pd.DataFrame({"label": labels}), {"labels_key": "label"})
    rows = np.ones(len(labels), dtype=bool)
    splits = draw_splits(read_dataset(adata, Setup.read(adata), {}), rows, 5, np.random.default_rng(0), nested=True)
    assert pd.Series(labels).groupby(splits.fold_of).nunique().tolist() == [2] * n_folds


@pytest.mark.parametrize("n_groups", [3, 5, 12])
def test_the_p_value_is_uniform_where_groups_predict_each_other_by_chance(n_groups):
    """Each group is predicted from all the others, through a random symmetric kernel."""
    rng = np.random.default_rng(0)
    groups = np.arange(n_groups).repeat(20)
    rows = np.ones(len(groups), dtype=bool)
    pvals = []
    for _ in range(300):
        values = rng.normal(size=len(groups))
        kernel = rng.normal(size=(len(groups), len(groups)))
        predicted = ((kernel + kernel.T) * (groups[:, None] != groups)) @ (values - values.mean())
        objective = make_task("regression", "y", []).objective(Targets("regression", [], values), rows, rows)
        pvals.append(HeldOutLoss(objective, np.flatnonzero(rows), groups, 1).evidence(predicted[:, None]).pval)
    assert stats.kstest(pvals, "uniform").pvalue > 0.01


@pytest.mark.parametrize(("n_sections", "split_by"), [(1, "blocks of tissue"), (2, "section"), (3, "section")])
@pytest.mark.parametrize("encoder", [None, sb.Encoder(conv=None)])
def test_a_real_signal_is_found_in_any_number_of_sections(n_sections, split_by, encoder):
    row = fit(tissue(n_sections), encoder).held_out.loc["BINN"]
    assert (row["auroc"] > 0.9, row["pval"] < 0.05, row["split_by"]) == (True, True, split_by)
    assert ("this tissue alone" in row["note"]) == (n_sections < 3)


@pytest.mark.parametrize(("n_sections", "split_by"), [(1, "blocks of tissue"), (3, "sections of the spatial graph")])
def test_without_a_group_key_the_graph_tells_the_replicates_to_every_call(n_sections, split_by):
    adata = tissue(n_sections)
    sb.model.BINN.setup_anndata(adata, labels_key="label", graph_key="spatial")
    assert fit(adata).held_out["split_by"].iloc[0] == split_by
    cv = quick_cv(adata, n_folds=3)
    assert cv.params["split_by"] == split_by
    assert cv.predictions.groupby("group")["fold"].nunique().tolist() == [1] * (16 if n_sections == 1 else 3)
    assert sb.tl.rank_pathways(adata, progress_bar=False).index[0] == "M0"


def test_calling_the_spots_of_a_section_independent_does_not_make_noise_predict():
    scores = []
    for seed in range(4):
        adata = tissue(1, effect=0, seed=seed)
        sb.model.BINN.setup_anndata(adata, labels_key="label", graph_key="spatial")
        scores.append(quick_cv(adata, independent_rows=True, baselines=True).pooled()["score"])
    assert pd.concat(scores, axis=1).mean(axis=1).max() < 0.6


def test_blocks_do_not_depend_on_the_order_of_the_cells():
    adata = tissue(1)
    shuffled = adata[np.random.default_rng(0).permutation(adata.n_obs)].copy()
    pd.testing.assert_frame_equal(fit(shuffled).held_out, fit(adata).held_out, atol=1e-4)


@pytest.mark.parametrize("setup", [{"group_key": "section"}, {"graph_key": "spatial"}])
def test_one_section_for_each_label_has_no_score_and_says_why(setup, caplog):
    adata = tissue(2, effect=0)
    adata.obs["label"] = adata.obs["section"]
    adata.X[adata.obs["label"] == "S0"] += np.random.default_rng(0).normal(size=adata.n_vars)
    sb.model.BINN.setup_anndata(adata, labels_key="label", **setup)
    model = fit(adata)
    assert model.held_out.loc["BINN", ["auroc", "log_loss", "pval"]].isna().all()
    assert "2 replicate(s)" in model.held_out["note"].iloc[0]
    assert "There is no held-out score" in caplog.text
    sb.tl.attribute(adata, model)
    assert "no held-out score" in caption(sb.pl.attribution(adata))


def test_two_groups_have_a_score_and_no_test():
    adata = tissue(2)
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="section")
    model = fit(adata)
    row = model.held_out.loc["BINN"]
    assert (row["auroc"] > 0.9, row["log_loss"] < 0.4, np.isnan(row["pval"])) == (True, True, True)
    assert "too few for a test" in row["note"]
    sb.tl.attribute(adata, model)
    assert "TOO FEW REPLICATES" in caption(sb.pl.attribution(adata))
