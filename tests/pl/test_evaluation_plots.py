from dataclasses import replace
from itertools import combinations, product

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import patients, quick, train
from matplotlib.colors import to_hex
from matplotlib.text import Text
from scipy.integrate import trapezoid
from scipy.special import softmax
from sklearn.metrics import average_precision_score, roc_auc_score

import scbinn as sb
from scbinn._evaluation import CrossValidation
from scbinn.pl._style import AGAINST, NEUTRAL

ODD = r"_$\no$ <i> & co"
MANY = [f"Pseudobulk elastic net, CD{i} T cells and their rather close kin" for i in range(13)] + ["BINN", "Ridge"]
ALIKE = [f"Cells that were taken from the inflamed margin of lesion {x} {'and then sorted twice ' * 3}" for x in "XY"]
CURVES = [
    (sb.pl.roc, sb.get.roc, "auroc", roc_auc_score),
    (sb.pl.precision_recall, sb.get.precision_recall, "auprc", average_precision_score),
]
CV_PLOTS = [sb.pl.cv_scores, sb.pl.cv_table, sb.pl.roc, sb.pl.precision_recall]


def made(models=("BINN", "GAT", "Ridge"), classes=("a", "b"), n_folds=3):
    """Each model is worse than the one before, each fold has its own bias, and the probabilities have ties."""
    rng, scores, predictions = np.random.default_rng(0), [], []
    for (rank, model), fold in product(enumerate(models), range(n_folds)):
        codes, job = np.arange(40 + fold) % 3 % len(classes), {"model": model, "repeat": 0, "fold": fold}
        logits = np.eye(len(classes))[codes] * 2 / (1 + rank) + rng.normal(size=(len(codes), len(classes)))
        p = softmax(logits + fold * np.arange(len(classes)), axis=1).round(2)
        columns = {f"p({label})": column for label, column in zip(classes, p.T, strict=True)}
        predictions.append(pd.DataFrame(job | {"group": fold, "label": np.array(classes)[codes]} | columns))
        others = dict.fromkeys(["f1", "accuracy", "balanced_accuracy", "precision", "recall", "r2"], rng.random())
        others |= {"mae": 1 + rank + fold, "n_parameters": 1234, "seconds": 1.5, "collapsed": False}
        scores.append(job | {area: score(codes == 1, p[:, 1]) for *_, area, score in CURVES} | others)
    params = {"task": "classification", "labels_key": "y", "classes": list(classes), "baselines": list(models[2:])}
    params["metrics"] = ["auroc", "auprc", "f1", "accuracy", "balanced_accuracy", "precision", "recall"]
    params["target"] = classes[1] if len(classes) == 2 else None
    return CrossValidation(pd.DataFrame(scores), pd.concat(predictions, ignore_index=True), None, params)


def as_task(cv, task):
    predictions = cv.predictions.assign(label=cv.predictions["label"] == "b", prediction=0.5)
    return replace(
        cv,
        predictions=predictions,
        params=cv.params | {"task": task, "metrics": ["r2", "mae"], "classes": [], "target": None},
    )


def marks(ax, label):
    return [line.get_xdata() for line in ax.lines if line.get_label() == label]


def texts(ax):
    return [text.get_text() for text in ax.texts]


def assert_legible(ax):
    ax.figure.canvas.draw()
    artists = [*ax.texts, ax.get_legend()]
    if ax.axison:
        artists += [ax.title, ax.xaxis.label, ax.yaxis.label, *ax.get_yticklabels()[1:-1]]
    boxes = [box for artist in artists if artist and (box := artist.get_window_extent()).width]
    assert not any(a.overlaps(b) for a, b in combinations(boxes, 2))
    assert all(ax.figure.bbox.contains(*corner) for box in boxes for corner in box.corners())


def drawn(ax, folder):
    with plt.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(folder / "plot.svg")
    return (folder / "plot.svg").read_text(encoding="utf-8")


@pytest.mark.parametrize(("plot", "twin", "area", "score"), CURVES)
def test_curves_enclose_the_folds_mean_score(plot, twin, area, score):
    cv = made()
    ax, table = plot(cv), twin(cv)
    for line, (name, row) in zip(ax.lines[:-1], cv.summary().sort_values(area)[::-1].iterrows(), strict=True):
        np.testing.assert_array_equal(line.get_xydata(), table[table["model"] == name].iloc[:, 2:4])
        assert trapezoid(line.get_ydata(), line.get_xdata()) == pytest.approx(row[area], abs=1e-3)
        assert line.get_label() == f"{row[area]:.3f} ± {row[area + '_sd']:.3f}  {name}"
    prevalence = (cv.predictions["label"] == "b").groupby(cv.predictions["fold"]).mean().mean()
    np.testing.assert_allclose(ax.lines[-1].get_ydata(), [0, 1] if area == "auroc" else prevalence)


@pytest.mark.parametrize(("plot", "twin", "area", "score"), CURVES)
def test_a_curve_among_many_classes_is_the_targets(plot, twin, area, score):
    cv = made(classes=(3, 5, 7))
    folds = cv.predictions.query("model == 'GAT'").groupby("fold")
    expected = np.mean([score(fold["label"] == 7, fold["p(7)"]) for _, fold in folds])
    np.testing.assert_allclose(twin(cv, target="7", models="GAT")[area], expected)
    with pytest.raises(ValueError, match="Pass target=, one of '3', '5', '7'"):
        plot(cv)


def test_curves_skip_the_folds_that_have_no_score():
    cv = made()
    cv.predictions.loc[cv.predictions["fold"] == 0, "label"] = "a"
    table = sb.get.roc(cv, models=["BINN"])
    assert set(table["n_folds"]) == {2}
    np.testing.assert_allclose(table["auroc"], cv.scores["auroc"][1:3].mean())
    cv.predictions.loc[cv.predictions["fold"] == 1, "label"] = "a"
    with pytest.raises(ValueError, match="No fold both trains on 'b'"):
        sb.get.roc(cv)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda cv: sb.pl.roc(as_task(cv, "regression")), "this is regression"),
        (lambda cv: sb.pl.precision_recall(as_task(cv, "survival")), "this is survival"),
        (lambda cv: sb.pl.roc(cv, target="c"), "not one of the classes"),
        (lambda cv: sb.pl.roc(cv, models=["GCN"]), "'GCN' is not one of 'BINN'"),
        (lambda cv: sb.pl.roc(cv, models=[]), "models is empty"),
        (lambda cv: sb.pl.cv_scores(cv, metric="mae"), "not one of 'auroc'"),
        (lambda cv: sb.pl.cv_table(cv, metrics=["mae"]), "not one of 'auroc'"),
        (lambda cv: sb.pl.cv_table(cv, metrics=[]), "metrics is empty"),
    ],
)
def test_refusals_leave_no_figure(call, message):
    with pytest.raises(ValueError, match=message):
        call(made())
    assert not plt.get_fignums()


def test_violins_show_every_fold_the_mean_and_the_kind():
    cv = made()
    cv.scores.loc[4, "collapsed"] = True
    ax = sb.pl.cv_scores(cv)
    assert [label.get_text() for label in ax.get_yticklabels()] == list(cv.summary().index)
    np.testing.assert_allclose(np.ravel(marks(ax, "_mean")), cv.summary()["auroc"])
    np.testing.assert_allclose(np.concatenate(marks(ax, "_folds")), cv.scores["auroc"].drop(4))
    np.testing.assert_allclose(np.concatenate(marks(ax, "_collapsed")), cv.scores["auroc"][[4]])
    assert [to_hex(violin.get_facecolor()[0]) for violin in ax.collections] == [AGAINST, AGAINST, NEUTRAL]


def test_undefined_and_identical_scores():
    cv = made(n_folds=2)
    cv.scores["auroc"] = [np.nan, np.nan, 1, 1, 0.5, np.nan]
    ax = sb.pl.cv_scores(cv)
    assert [list(each) for each in marks(ax, "_folds")] == [[1, 1], [0.5], []]
    assert texts(ax) == ["1 of 2\nfolds", "0 of 2\nfolds"]
    assert texts(sb.pl.cv_table(cv, metrics="auroc"))[6::5] == ["1.000 ± 0.000", "0.500", "n/a"]
    cv.scores["auroc"] = np.nan
    assert_legible(sb.pl.cv_scores(cv))
    assert_legible(sb.pl.cv_table(cv))


def test_table_makes_the_highest_score_and_the_lowest_error_bold():
    cv = as_task(made(), "regression")
    cv.scores["r2"] = np.repeat([0.1, 0.7, 0.7001], 3)
    ax = sb.pl.cv_table(cv, metrics=["mae", "r2"])
    assert texts(ax)[6:12] == ["BINN", "2.00 ± 1.00", "0.500 (0.500 to 0.500)", "0.100 ± 0.000", "1,234", "1.50"]
    bold = [text.get_text() for text in ax.texts[6:] if text.get_fontweight() == "bold"]
    assert bold == ["2.00 ± 1.00", "0.700 ± 0.000", "0.700 ± 0.000"]


@pytest.mark.parametrize("plot", CV_PLOTS)
def test_many_long_names_stay_apart_and_inside_the_figure(plot):
    assert_legible(plot(made(MANY, n_folds=2)))


@pytest.mark.parametrize("plot", CV_PLOTS)
def test_model_names_are_drawn_as_text_on_given_axes(plot, tmp_path):
    ax = plt.subplots()[1]
    assert plot(made([ODD], classes=("$a", r"$\b$")), ax=ax) is ax
    assert r"_$\no$ &lt;i&gt; &amp; co<" in drawn(ax, tmp_path)


def test_heatmap_has_the_neighbourhoods_and_the_homophily(adata, tmp_path):
    adata.obs["zone"] = adata.obs["zone"].cat.rename_categories({"far": ODD})
    ax = sb.pl.homophily(adata, "zone", graph_key="spatial")
    shares = sb.get.neighborhoods(adata, "zone", graph_key="spatial").to_numpy()
    np.testing.assert_allclose(ax.images[0].get_array(), shares)
    assert [ax.texts[1].get_position(), texts(ax)] == [(1, 0), [f"{share:.2f}" for share in shares.ravel()]]
    scores = sb.tl.homophily(adata, "zone", graph_key="spatial")
    assert all(f"{name} {scores[name]:.2f}" in ax.get_title() for name in ["edge", "chance", "adjusted"])
    assert r">_$\no$ &lt;i&gt; &amp; co<" in drawn(ax, tmp_path)
    assert_legible(ax)


def test_branches_have_the_networks_sizes(mdata, tmp_path):
    encoders = {
        ODD: sb.Encoder(cells={"lineage": ["T", "B"]}, conv="gat", n_heads=2, n_embedding=7),
        "B": sb.Encoder(conv=None, mask="shuffled", pool="max"),
    }
    model = sb.model.BINN(mdata, encoders, n_hidden=9)
    table, ax = sb.get.branches(model), sb.pl.branches(model)
    for name, row in table.iterrows():
        widths = [block.linear.out_features for block in model.module.network.encoder(name).blocks]
        assert widths == [row["n_heads"] * width for width in row["widths"]]
        assert {f"Level {level}\n{width}" for level, width in enumerate(row["widths"], 1)} <= set(texts(ax))
    assert {"Embedding\n7", "Embedding\n32", "Pooling\nmax", "Fusion MLP\n9 hidden"} <= set(texts(ax))
    assert "lineage: T, B\nreactome mask · GAT, 2 heads\nlinear path beside it" in texts(ax)
    assert "all cells\nreactome mask (shuffled) · no graph\nlinear path beside it" in texts(ax)
    assert r">_$\no$ &lt;i&gt; &amp; co<" in drawn(ax, tmp_path)


def test_a_trained_branch_is_as_feature_selection_left_it(adata):
    model = train(adata, sb.Encoder(linear_path=False), max_epochs=1, n_top_features=3)
    row = sb.get.branches(model).loc["reactome"]
    assert (row["n_features"], row["cells"]) == (3, "all rows")  # Grouped rows may be patients of a hospital.
    assert row[["n_embedding", "pool"]].isna().all()
    assert texts(sb.pl.branches(model))[-2:] == ["32 cell states\nat 4 scales\n+ MLP", "label\n2 classes\nper row"]
    with pytest.raises(TypeError, match="must be a BINN"):
        sb.pl.branches(adata)


def test_a_nonlinear_path_that_was_left_out_is_not_drawn():
    adata = patients(n_rows=60)
    sb.model.BINN.setup_anndata(adata, labels_key="grade", task="ordinal")
    model = quick(adata)
    assert model.module.network is None
    boxes = ["Features\n60", "Linear path\nover pathways", "Weighted\nsum", "grade\n3 classes\nper row"]
    assert texts(sb.pl.branches(model))[2:] == boxes


@pytest.mark.parametrize("depths", [[1], [5], [1, 2, 3, 4, 5, 1, 2, 3]])
def test_branches_stay_apart_and_inside_the_figure(adata, depths):
    for depth in set(depths):
        sb.pp.pathway_masks(adata, n_levels=depth, key_added=f"depth{depth}")
    cells = {"patient": ["P0", "P1", "P2", "P3"], "zone": ["core", "rim/edge", "far"]}
    model = sb.model.BINN(adata, {MANY[i]: sb.Encoder(f"depth{n}", cells=cells) for i, n in enumerate(depths)})
    assert_legible(sb.pl.branches(model))
    assert_legible(sb.pl.branches(model, ax=plt.subplots()[1]))


@pytest.mark.parametrize("plot", [*CV_PLOTS, sb.pl.branches, sb.pl.homophily])
def test_names_that_differ_only_in_the_middle_can_be_told_apart(plot, adata):
    if plot is sb.pl.branches:
        ax = plot(sb.model.BINN(adata, dict.fromkeys(ALIKE, sb.Encoder())))
    elif plot is sb.pl.homophily:
        adata.obs["label"] = adata.obs["label"].cat.rename_categories(ALIKE)
        ax = plot(adata, "label", graph_key="spatial")
    else:
        ax = plot(made(ALIKE))
    words = {word for text in ax.findobj(Text) for word in text.get_text().split()}
    assert {"X", "Y"} <= words


@pytest.mark.parametrize("plot", [sb.pl.cv_scores, sb.pl.cv_table, sb.pl.roc, sb.get.precision_recall])
def test_data_in_place_of_results_is_refused(plot):
    with pytest.raises(TypeError, match="cross_validate returns, not an object of type DataFrame"):
        plot(pd.DataFrame())
