"""Every plot at the widths of a journal: its text is large enough, inside the figure, and clear of other text."""

from itertools import combinations
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData
from helpers import WITH_NETWORK, patients, quick, quick_cv
from matplotlib.text import Text

import scbinn as sb

MILLIMETRE = 1 / 25.4
LEAST_FONT = 5  # points, as Nature asks
CELL_TYPES = ["CD14+ Monocytes", "CD4 T cells", "Dendritic cells", "Natural killer cells", "B cells", "Platelets"]
PLOTS = {
    "activity": lambda of, ax: sb.pl.activity(of.tissue, "Interferon Signaling", hue="cell_type", ax=ax),
    "attribution": lambda of, ax: sb.pl.attribution(of.explained, ax=ax),
    "attribution of genes": lambda of, ax: sb.pl.attribution(of.explained, level=0, ax=ax),
    "branches": lambda of, ax: sb.pl.branches(of.pooled, ax=ax),
    "branches of a linear model": lambda of, ax: sb.pl.branches(of.model, ax=ax),
    "calibration": lambda of, ax: sb.pl.calibration(of.cv, ax=ax),
    "confusion": lambda of, ax: sb.pl.confusion(of.cv, ax=ax),
    "cv_scores": lambda of, ax: sb.pl.cv_scores(of.cv, ax=ax),
    "cv_table": lambda of, ax: sb.pl.cv_table(of.cv, ax=ax),
    "dotplot": lambda of, ax: sb.pl.dotplot(of.explained, "cell_type", ax=ax),
    "history": lambda of, ax: sb.pl.history(of.network, ax=ax),
    "homophily": lambda of, ax: sb.pl.homophily(of.tissue, "cell_type", graph_key="spatial", ax=ax),
    "kaplan_meier": lambda of, ax: sb.pl.kaplan_meier(of.survival, n_groups=3, ax=ax),
    "niches": lambda of, ax: sb.pl.niches(of.unlabelled, ax=ax),
    "precision_recall": lambda of, ax: sb.pl.precision_recall(of.cv, ax=ax),
    "ranking": lambda of, ax: sb.pl.ranking(of.ranking[of.ranking["group"] == "B cells"], ax=ax),
    "ranking by cell type": lambda of, ax: sb.pl.ranking(of.ranking, ax=ax),
    "roc": lambda of, ax: sb.pl.roc(of.cv, ax=ax),
    "sankey": lambda of, ax: sb.pl.sankey(of.explained, ax=ax),
    "spatial": lambda of, ax: sb.pl.spatial(of.tissue, "Interferon Signaling", library_key="donor", ax=ax),
    "spatial labels": lambda of, ax: sb.pl.spatial(of.tissue, color="cell_type", library_key="donor", ax=ax),
    "alignment": lambda of, ax: sb.kg.pl.alignment(sb.kg.align(of.graph, "label"), ax=ax),
    "sizes": lambda of, ax: sb.kg.pl.sizes(of.graph, ax=ax),
    "training": lambda of, ax: sb.kg.pl.training(of.graph, ax=ax),
}
PANELS = {
    "default": lambda: None,
    "85 mm": lambda: plt.subplots(figsize=(85 * MILLIMETRE, 100 * MILLIMETRE))[1],
    "85 mm, constrained": lambda: plt.subplots(figsize=(85 * MILLIMETRE, 100 * MILLIMETRE), layout="constrained")[1],
    "180 mm": lambda: plt.subplots(figsize=(180 * MILLIMETRE, 130 * MILLIMETRE))[1],
}


@pytest.fixture(scope="module")
def results(explained):
    rng = np.random.default_rng(0)
    explained = explained.copy()
    explained.obs["cell_type"] = rng.choice(CELL_TYPES, explained.n_obs)
    tissue = sb.datasets.simulate("niche", n_donors=4, n_cells=40, n_genes=60)
    tissue.obs["cell_type"] = rng.choice(CELL_TYPES, tissue.n_obs)
    tissue.obs["sample"] = tissue.obs["donor"].astype(str) + tissue.obs["label"].astype(str)
    sb.pp.pathway_masks(tissue, min_genes=5)
    sb.pp.spatial_neighbors(tissue, library_key="donor")
    sb.model.BINN.setup_anndata(tissue, labels_key="label", group_key="donor", sample_key="sample")
    pooled = sb.model.BINN(tissue, {name: sb.Encoder(cells={"lineage": name}) for name in ["T", "B"]})
    cv = quick_cv(tissue, n_folds=2, baselines=True)
    sb.model.BINN.setup_anndata(tissue, labels_key="label", group_key="donor")
    model = quick(tissue, max_epochs=5)
    network = quick(tissue, WITH_NETWORK, max_epochs=5)
    sb.tl.attribute(tissue, model, target="case")
    unlabelled = tissue.copy()
    sb.model.BINN.setup_anndata(unlabelled, graph_key="spatial", cell_type_key="cell_type")
    sb.tl.find_niches(unlabelled, sb.tl.train(unlabelled), n_niches=3)
    cohort = patients(n_rows=60)
    sb.model.BINN.setup_anndata(cohort, labels_key="event", time_key="time")
    survival = quick_cv(cohort, n_folds=2, independent_rows=True)

    terms = sb.get.attributions(explained).query("annotated")[["name"]].head(10)
    ranking = pd.concat([terms.assign(group=name, effect=rng.normal(size=10)) for name in CELL_TYPES])
    ranking = ranking.assign(ci_low=ranking["effect"] - 0.3, ci_high=ranking["effect"] + 0.3, score=1, null=0)
    ranking = ranking.assign(padj=0.01, explained_by="", evidence="mean", target="stimulated")
    ranking = ranking.assign(genes="HLA-DRB1 ↑, ISG15 ↑, IFIT3 ↓", direction=np.resize(["up", "down", "both"], 60))
    modules = rng.integers(12, size=200)
    nodes = {"module": modules.astype(str), "label": np.array(CELL_TYPES)[modules % 6]}
    graph = AnnData(obs=pd.DataFrame(nodes, index=np.arange(200).astype(str)))
    losses = {"loss": [3.0, 2, 1], "edge_loss": [2.0, 1, 0.5]}
    graph.uns["module"] = {"history": pd.DataFrame(losses, index=pd.Index([1, 2, 3], name="epoch"))}
    return SimpleNamespace(**locals())


def drawn_texts(figure, monkeypatch):
    """Return the texts that reach the page, which leaves out the labels of ticks beyond an axis."""
    texts = {}
    draw = Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            texts[text] = Text.get_window_extent(text)

    monkeypatch.setattr(Text, "draw", record)
    figure.canvas.draw()
    return texts


def test_no_plot_is_left_out():
    assert {name.split()[0] for name in PLOTS} == {*sb.pl.__all__, *sb.kg.pl.__all__} - {"sankey_interactive"}


@pytest.mark.parametrize("panel", PANELS)
@pytest.mark.parametrize("plot", PLOTS)
def test_text_is_large_enough_inside_and_apart(results, plot, panel, monkeypatch):
    ax = PLOTS[plot](results, PANELS[panel]())
    figure = ax.figure
    texts = drawn_texts(figure, monkeypatch)
    assert figure.get_figwidth() <= 180.5 * MILLIMETRE
    assert min(text.get_fontsize() for text in texts) >= LEAST_FONT
    page = figure.bbox.padded(1)
    assert not [text for text, box in texts.items() if not all(page.contains(*corner) for corner in box.corners())]
    # The box around slanted text is mostly empty.
    boxes = {text: box.padded(-1) for text, box in texts.items() if text.get_rotation() % 90 == 0}
    assert not [(a, b) for a, b in combinations(boxes, 2) if boxes[a].overlaps(boxes[b])]
    if ax.get_legend():
        assert not any(ax.get_legend().get_window_extent().overlaps(bar.get_tightbbox()) for bar in ax.child_axes)


@pytest.mark.parametrize("plot", ["attribution", "dotplot", "sankey"])
def test_captions_do_not_take_rows_for_cells(results, plot, monkeypatch):
    explained = results.explained.copy()
    explained.uns["binn_attribution"]["params"]["cases"] = "labelled cells"  # As for patients in hospitals.
    explained.obs["cell_type"] = "A"
    figure = PLOTS[plot](SimpleNamespace(**vars(results) | {"explained": explained}), None).figure
    captions = [text.get_text().lower() for text in drawn_texts(figure, monkeypatch) if "(+" not in text.get_text()]
    assert not [caption for caption in captions if "labelled cells" in caption or "cells with" in caption]


def test_a_plot_keeps_to_its_own_panel(results):
    figure, (left, right) = plt.subplots(1, 2, figsize=(180 * MILLIMETRE, 100 * MILLIMETRE))
    position = left.get_position().bounds
    sb.pl.attribution(results.explained, ax=right)
    figure.canvas.draw()
    assert left.get_position().bounds == position
    assert left.bbox.x1 < right.get_tightbbox().x0 < right.get_tightbbox().x1 < figure.bbox.x1
