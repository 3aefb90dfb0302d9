import numpy as np
import pytest
from helpers import prepare, tissue, train
from matplotlib.text import Text

import scbinn as sb

PLOTS = {
    "attribution": sb.pl.attribution,
    "sankey": sb.pl.sankey,
    "dotplot": lambda adata: sb.pl.dotplot(adata, "zone"),
    "spatial": lambda adata: sb.pl.spatial(adata, "ifn", library_key="patient"),
}


def words(plot, adata, model):
    sb.tl.attribute(adata, model)
    texts = PLOTS[plot](adata).figure.findobj(Text)
    return " ".join(text.get_text() for text in texts).replace("\n", " ")


@pytest.mark.parametrize("plot", PLOTS)
def test_a_plot_says_whether_it_shows_training_rows(plot, adata):
    model = train(adata, sb.Encoder(conv=None), validation_size=0)
    assert "Training data, linear model; held-out AUROC" in words(plot, adata, model)
    new = words(plot, prepare(tissue(seed=1)), model)  # Under the same names.
    assert "No training data" in new
    assert "CHANCE" not in new


@pytest.mark.parametrize("plot", PLOTS)
def test_a_plot_says_when_the_model_is_no_better_than_chance(plot, adata):
    adata.obs["label"] = np.random.default_rng(0).permutation(adata.obs["label"])
    assert "NOT SHOWN TO BEAT CHANCE" in words(plot, adata, train(adata, validation_size=0))
