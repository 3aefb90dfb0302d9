import subprocess
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from anndata import AnnData

import scbinn as sb


def graph_of(n_modules):
    rng = np.random.default_rng(0)
    module = np.repeat(np.arange(n_modules), 1 + 60 // rng.permutation(np.arange(1, n_modules + 1)))
    label = np.where(rng.random(len(module)) < 0.8, module % 3, rng.integers(3, size=len(module)))
    obs = {"module": [f"$\\m{each}$" for each in module], "label": np.array(["a/b", "$\\bad$", "<c>"])[label]}
    return AnnData(obs=pd.DataFrame(obs, index=[f"n{i}" for i in range(len(module))]))


def texts(labels):
    return [label.get_text().replace("\\$", "$") for label in labels]


def test_sizes_are_bars_or_a_curve():
    few, many = graph_of(3), graph_of(3000)
    given = plt.subplots()[1]
    assert sb.kg.pl.sizes(few, ax=given) is given
    given.figure.canvas.draw()
    drawn = zip(texts(given.get_xticklabels()), [bar.get_height() for bar in given.patches], strict=True)
    assert list(drawn) == list(few.obs["module"].value_counts().items())
    np.testing.assert_array_equal(sb.kg.pl.sizes(many).lines[0].get_ydata(), many.obs["module"].value_counts())


@pytest.mark.parametrize(("n_modules", "n_labels"), [(3, 25), (3000, 2)])
def test_alignment_shows_shares_and_enrichment(n_modules, n_labels):
    graph = graph_of(n_modules)
    result = sb.kg.align(graph, "label")
    ax = sb.kg.pl.alignment(result, n_labels=n_labels)
    ax.figure.canvas.draw()
    modules, labels = [text.split()[0] for text in texts(ax.get_xticklabels())], texts(ax.get_yticklabels())
    shares = pd.crosstab(graph.obs["label"], graph.obs["module"], normalize="columns")
    np.testing.assert_allclose(ax.images[0].get_array(), shares.loc[labels, modules])
    sizes = graph.obs["module"].value_counts()
    assert texts(ax.get_xticklabels()) == [f"{module} ({sizes[module]})" for module in modules]
    assert sorted(sizes[modules]) == sorted(sizes.iloc[:30])
    assert ("30 of 3,000" in ax.get_xlabel()) == (n_modules == 3000)
    dots = {(modules[int(x)], labels[int(y)]) for x, y in ax.collections[0].get_offsets()}
    hits = result.enrichment.query("padj < 0.05")
    assert dots == {pair for pair in zip(hits["module"], hits["label"], strict=True) if pair[1] in labels} != set()


def test_training_draws_what_was_recorded():
    graph = graph_of(3)
    columns = {"loss": [3.0, 2, 1], "edge_loss": [2.0, 1, -1], "text_loss": np.nan, "agreement": [np.nan, 0.5, np.nan]}
    graph.uns["module"] = {"history": pd.DataFrame(columns, index=pd.Index([1, 2, 3], name="epoch"))}
    lines = sb.kg.pl.training(graph).lines
    assert {line.get_label(): list(line.get_ydata()) for line in lines} == {"Total": [3, 2, 1], "Edge": [2, 1, -1]}
    assert sb.kg.pl.training(graph, "agreement").lines[0].get_xydata().tolist() == [[2, 0.5]]
    assert sb.kg.pl.training(graph, ["edge_loss"]).lines[0].get_ydata().tolist() == [2, 1, -1]
    with pytest.raises(ValueError, match="'logits' was not recorded"):
        sb.kg.pl.training(graph, "logits")


def test_wrong_input_names_the_call_and_opens_no_figure():
    with pytest.raises(ValueError, match="method='scae'"):
        sb.kg.pl.training(graph_of(3))
    with pytest.raises(TypeError, match=r"sb\.kg\.align"):
        sb.kg.pl.alignment(graph_of(3))
    assert not plt.get_fignums()


def test_scoring_and_plots_do_not_import_torch():
    code = "import sys; from scbinn.kg import align, pl, to_ontology; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
