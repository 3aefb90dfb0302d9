from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from captum.attr import GradientShap, IntegratedGradients, LayerConductance
from dense_reference import DenseLinearPath, dense_blocks, dense_means, dense_scale_head
from helpers import BRANCHES, SETS, cite_seq, prepare, prepare_cite, stored_scores, tissue, train, with_values
from sklearn.preprocessing import StandardScaler
from torch import nn

import scbinn as sb
from scbinn._anndata.graphs import read_tissue_graph
from scbinn._estimators import _recipe

ENCODERS = [
    sb.Encoder(conv=None),
    sb.Encoder(conv="gcn"),
    sb.Encoder(conv="gat", n_heads=2),
    sb.Encoder(conv="mpnn"),
    sb.Encoder.paper(conv=None),
    sb.Encoder.paper(conv="gcn"),
    sb.Encoder.paper(conv="gat", n_heads=3, norm="layer"),
]


def three_classes(encoder):
    """Return data, a model, and the data with every cell replaced by the mean of the other classes."""
    adata = tissue(n_patients=2, n_cells=25)
    adata = prepare(with_values(adata, np.log1p(adata.X.toarray())), labels_key="zone")
    mean = adata.X[adata.obs["zone"] != "core"].mean(axis=0)
    with pytest.MonkeyPatch.context() as patch:  # Both paths count, whatever the held-out cells say.
        patch.setattr(_recipe, "is_supported", lambda *_: True)
        model = train(adata, encoder, max_epochs=30, validation_size=0)
    for path in model.module.linear_paths.values():  # So does every scale.
        path.coefficients[:, 1:] += 0.3 * path.coefficients[:, :1].roll(1, 0)
    return adata, model, with_values(adata, np.tile(mean, (50, 1)))


def log_odds(model, adata):
    p = model.predict(adata, check_scale=False)["core"]
    return np.log(p / (1 - p))


@pytest.mark.parametrize("encoder", [*ENCODERS, sb.Encoder(needs_network=True), sb.Encoder(linear_path=False)])
def test_attributions_add_up_to_the_change_in_output(encoder):
    adata, model, reference = three_classes(encoder)
    sb.tl.attribute(adata, model, target="core", features=7)
    change = log_odds(model, adata) - log_odds(model, reference)
    expected = change[adata.obs["zone"] == "core"].mean()
    flows = sb.get.flows(adata)
    parts = adata.obs["patient"].to_numpy() if encoder.conv else adata.obs_names
    for level in range(3):
        scores = sb.get.attributions(adata, level=level)["score"]
        assert scores.sum() == pytest.approx(expected, rel=0.01)
        assert scores.is_monotonic_decreasing or (encoder.linear_path and level)
        gaps = (stored_scores(adata, f"binn_level{level}").sum(axis=1) - change).groupby(parts).sum()
        assert gaps.abs().sum() < 0.01 * change.groupby(parts).sum().abs().sum()
        if level and encoder.conv != "gat":
            entering = flows[flows["level"] == level - 1].groupby("target")["flow"].sum()
            np.testing.assert_allclose(entering[scores.index], scores, atol=0.01 * abs(expected))


class WholeGraph(nn.Module):
    """The dense reference with all cells as one example, which is the only form that Captum gets right."""

    def __init__(self, model, adata, encoder, selected):
        super().__init__()
        masks = [torch.tensor(mask.toarray()).float() for mask in sb.get.masks(adata[:, model.get_var_names()])]
        conv = None if encoder.conv == "auto" else encoder.conv
        self.blocks = dense_blocks(model.module.network.encoder("reactome"), masks, conv)
        self.levels = nn.ModuleList(nn.Identity() for _ in masks)
        self.head, self.selected = model.module.network.heads[0], torch.tensor(selected).float()
        self.edges = torch.tensor(np.stack(adata.obsp["spatial_connectivities"].nonzero()[::-1])).long()
        weights = torch.from_numpy(read_tissue_graph(adata, "spatial").toarray())
        self.means = dense_means(weights, sb.get.branches(model)["hops"].item())
        self.shift = model.module.shift
        self.scales = model.module.network.scales
        self.linear = DenseLinearPath(model.module, masks, self.means) if encoder.linear_path else None

    def forward(self, examples):
        lanes = self.linear.lanes(examples) if self.linear else examples.new_zeros(*examples.shape, 0)
        levels = []
        for depth, (block, level) in enumerate(zip(self.blocks, self.levels, strict=True)):
            examples = torch.stack([block(cells, self.edges) for cells in examples])
            lanes = self.linear.upwards(lanes, depth) if self.linear else examples.new_zeros(*examples.shape, 0)
            # A level is both paths' units side by side, as (examples x cells x heads and lanes x units).
            by_lane = lanes.transpose(2, 3).flatten(2)
            examples, by_lane = level(torch.cat([examples, by_lane], 2)).split([examples.shape[2], by_lane.shape[2]], 2)
            levels.append(examples)
            if self.linear:
                lanes = by_lane.unflatten(2, (lanes.shape[3], -1)).transpose(2, 3)
        if self.scales is None:
            logits = self.head(examples)
        else:
            logits = dense_scale_head(self.scales, self.head(torch.cat(levels, dim=2)), self.means)
        if self.linear:
            logits = self.linear.outputs(lanes, logits)
        logits = logits + self.shift
        p = logits.double().softmax(dim=-1)[..., 0]
        return (p.logit().float() * self.selected).sum(dim=1)


@pytest.mark.parametrize("encoder", ENCODERS)
def test_attributions_agree_with_captum(encoder):
    adata, model, reference = three_classes(encoder)
    sb.tl.attribute(adata, model, target="core", n_steps=400)
    genes, is_core = model.get_var_names(), (adata.obs["zone"] == "core").to_numpy()
    scaler = StandardScaler().fit(adata[:, genes].X)
    x, start = (torch.tensor(scaler.transform(data[:, genes].X)).float()[None] for data in (adata, reference))

    def captum(selected, level):
        network = WholeGraph(model, adata, encoder, selected)
        if level == 0:
            return IntegratedGradients(network).attribute(x, start, n_steps=200)[0].detach().numpy()
        conductance = LayerConductance(network, network.levels[level - 1])
        values = conductance.attribute(x, start, n_steps=400, method="riemann_trapezoid")
        return (
            values[0]
            .unflatten(1, (-1, stored_scores(adata, f"binn_level{level}").shape[1]))
            .sum(dim=1)
            .detach()
            .numpy()
        )

    def assert_near(ours, theirs):
        assert np.abs(ours - theirs).sum() < 0.02 * np.abs(theirs).sum()

    for level in range(3):
        cells = stored_scores(adata, f"binn_level{level}")
        assert_near(cells.to_numpy(), captum(np.ones(50), level))
        scores = sb.get.attributions(adata, level=level)["score"][cells.columns]
        assert_near(scores.to_numpy(), captum(is_core, level).sum(axis=0) / is_core.sum())


@pytest.mark.parametrize("encoder", [sb.Encoder(needs_network=True), sb.Encoder(linear_path=False)])
def test_cell_states_are_as_dense_layers_give_them_and_are_explained_as_by_captum(encoder):
    adata, model, reference = three_classes(encoder)
    genes, is_core = model.get_var_names(), (adata.obs["zone"] == "core").to_numpy()
    scaler = StandardScaler().fit(adata[:, genes].X)
    x, start = (torch.tensor(scaler.transform(data[:, genes].X)).float()[None] for data in (adata, reference))
    network = WholeGraph(model, adata, encoder, is_core / is_core.sum())
    assert network(x).item() == pytest.approx(log_odds(model, adata)[is_core].mean(), abs=1e-3)

    sb.tl.attribute(adata, model, target="core")
    theirs = IntegratedGradients(network).attribute(x, start, n_steps=200)[0].sum(dim=0).detach().numpy()
    ours = sb.get.attributions(adata, level=0)["score"][genes]
    assert np.abs(ours - theirs).sum() < 0.05 * np.abs(theirs).sum()  # The integral is taken in two halves.


def test_shap_gives_the_exact_shapley_values_of_an_additive_model():
    adata = tissue(n_patients=1, n_cells=12)[:, :4].copy()
    adata = with_values(adata, np.log1p(adata.X.toarray()))
    sb.pp.pathway_masks(adata, pd.DataFrame({"source": list("abcd"), "target": adata.var_names}), n_levels=2)
    sb.model.BINN.setup_anndata(adata, labels_key="label")
    model = train(adata, sb.Encoder("custom", conv=None, head="linear"), max_epochs=100, validation_size=0)
    sb.tl.attribute(adata, model, method="shap", n_draws=12, n_steps=64)
    others = adata[adata.obs["label"] == "normal"]

    def worth(cell, genes):
        mixed = with_values(others, np.where(np.isin(range(4), genes), adata.X[cell], others.X))
        return np.log(model.predict(mixed, check_scale=False)).diff(axis=1)["tumor"].mean()

    for cell in [0, 5]:
        shapley = np.zeros(4)
        for order in list(permutations(range(4)))[::5]:
            shapley[list(order)] += np.diff([worth(cell, order[:n]) for n in range(5)]) / 5
        np.testing.assert_allclose(stored_scores(adata, "binn_level0")[adata.var_names].iloc[cell], shapley, atol=2e-3)


@pytest.mark.parametrize("encoder", [sb.Encoder(needs_network=True), sb.Encoder(conv="gat", n_heads=2)])
def test_shap_agrees_with_captum_on_a_graph_and_in_any_batches(encoder):
    adata, model, _ = three_classes(encoder)
    sb.tl.attribute(adata, model, target="core", method="shap", reference="far", n_draws=50, n_steps=32)
    sb.tl.attribute(
        adata,
        model,
        target="core",
        method="shap",
        reference="far",
        n_draws=50,
        n_steps=32,
        batch_size=25,
        key_added="b",
    )
    pd.testing.assert_frame_equal(stored_scores(adata, "b_level1"), stored_scores(adata, "binn_level1"), atol=1e-5)
    assert adata.uns["binn_attribution"]["params"]["reference"] == "training cells of 'far'"
    x = torch.tensor(StandardScaler().fit_transform(adata[:, model.get_var_names()].X)).float()
    torch.manual_seed(0), np.random.seed(0)  # noqa: NPY002
    far = x[(adata.obs["zone"] == "far").tolist()]
    network = WholeGraph(
        model, adata, encoder, (adata.obs["zone"] == "core").to_numpy() / (adata.obs["zone"] == "core").sum()
    )
    theirs = (
        GradientShap(network).attribute(x[None], far[torch.randint(len(far), (600, 50))], n_samples=600)[0].sum(dim=0)
    )
    ours = sb.get.attributions(adata, level=0)["score"][model.get_var_names()]
    assert np.abs(ours - theirs.detach().numpy()).sum() < 0.1 * ours.abs().sum()


def test_shap_needs_a_background_and_works_through_samples_and_modalities(tmp_path):
    full = cite_seq()
    mdata = prepare_cite(type(full)({"rna": full["rna"].copy(), "prot": full["prot"][30:].copy()}))
    train(mdata, BRANCHES, max_epochs=60, validation_size=0).save(tmp_path)
    model = sb.model.BINN.load(tmp_path)
    with pytest.raises(ValueError, match="background="):
        sb.tl.attribute(mdata, model, method="shap")
    sb.tl.attribute(mdata, model, method="shap", background=mdata.copy(), n_draws=3)
    assert sb.get.attributions(mdata).index[0] == "ifn"
    scores = stored_scores(mdata, "binn_level0")
    assert not scores.filter(like="prot:")[:30].any(axis=None)
    assert scores.sum().sum() == pytest.approx(stored_scores(mdata, "binn_level2").sum().sum(), rel=0.02)


@pytest.mark.parametrize("encoder", [sb.Encoder(), sb.Encoder(conv="gat", n_heads=2), sb.Encoder(conv="mpnn")])
def test_a_cells_output_splits_into_its_own_and_its_neighbours_share(encoder):
    adata, model, reference = three_classes(encoder)
    sb.tl.attribute(adata, model, target="core", neighbors=True, batch_size=20, n_steps=32)
    own, neighbors = stored_scores(adata, "binn_own"), stored_scores(adata, "binn_neighbors")
    change = log_odds(model, adata) - log_odds(model, reference)
    np.testing.assert_allclose((own + neighbors).sum(axis=1), change, atol=0.02 * change.abs().max())
    scaler = StandardScaler().fit(adata[:, model.get_var_names()].X)
    x, start = (
        torch.tensor(scaler.transform(data[:, model.get_var_names()].X)).float()[None] for data in (adata, reference)
    )
    in_pathway = np.isin(model.get_var_names(), SETS["ifn"])
    for cell in [3, 40]:
        network = WholeGraph(model, adata, encoder, np.arange(50) == cell)
        sent = IntegratedGradients(network).attribute(x, start)[0][:, in_pathway].sum(dim=1)
        expected = [sent[cell].item(), (sent.sum() - sent[cell]).item()]
        assert [own["ifn"].iloc[cell], neighbors["ifn"].iloc[cell]] == pytest.approx(expected, rel=0.03, abs=2e-3)
    sb.tl.attribute(adata, model, target="core")
    assert "binn_own" not in adata.obsm


def test_a_gats_attention_equals_pytorch_geometrics():
    adata, model, _ = three_classes(encoder := sb.Encoder(conv="gat", n_heads=2))
    sb.tl.attribute(adata, model, target="core", batch_size=10)
    dense, x = WholeGraph(model, adata, encoder, []), StandardScaler().fit_transform(adata[:, model.get_var_names()].X)
    _, (edges, weights) = dense.blocks[0].layer(torch.tensor(x).float(), dense.edges, return_attention_weights=True)
    np.testing.assert_allclose(
        adata.obsp["binn_attention1"].toarray()[edges[1], edges[0]], weights.mean(dim=1).detach(), atol=1e-5
    )
    np.testing.assert_allclose(adata.obsp["binn_attention2"].sum(axis=1), 1, atol=1e-5)


def test_without_a_graph_a_score_is_the_mean_over_the_targets_cells(adata):
    sb.tl.attribute(adata, train(adata, sb.Encoder(conv=None), max_epochs=30), target="tumor")
    scores = sb.get.attributions(adata)["score"]
    np.testing.assert_allclose(
        stored_scores(adata, "binn_level1")[adata.obs["label"] == "tumor"].mean()[scores.index], scores, atol=1e-6
    )


@pytest.mark.parametrize("target", [None, "tumor", "normal"])
def test_the_planted_pathway_comes_first_and_points_towards_the_target(adata, model, target):
    sb.tl.attribute(adata, model, target=target)
    assert adata.uns["binn_attribution"]["params"]["target"] == (target or "tumor")
    best = sb.get.attributions(adata).iloc[0]
    assert (best.name, best["name"], best["n_features"]) == ("ifn", "Interferon", 5)
    assert best["score"] > 0


def test_chosen_features_keep_their_scores_and_the_rest_is_summed(adata, model):
    sb.tl.attribute(adata, model, key_added="all")
    sb.tl.attribute(adata, model, features=["MX1", "LCK"])
    everything, chosen = stored_scores(adata, "all_level0"), stored_scores(adata, "binn_level0")
    assert chosen.columns.tolist() == ["LCK", "MX1", "other"]
    np.testing.assert_allclose(chosen[["LCK", "MX1"]], everything[["LCK", "MX1"]], atol=1e-6)
    np.testing.assert_allclose(chosen["other"], everything.drop(columns=["LCK", "MX1"]).sum(axis=1), atol=1e-5)


def test_without_labels_the_predicted_cells_are_explained(adata, model):
    del adata.obs["label"]
    sb.tl.attribute(adata, model)
    params = adata.uns["binn_attribution"]["params"]
    assert (params["cases"], params["n_cases"]) == ("predicted cells", (model.predict(adata)["tumor"] > 0.5).sum())


def test_a_filled_gene_gets_no_credit(adata, model):
    adata = adata[:, 1:].copy()
    sb.tl.attribute(adata, model, fill_missing=True)
    assert not stored_scores(adata, "binn_level0")["ISG15"].any()


def test_summaries_of_other_cells_are_not_passed_off_as_a_subsets(adata, model):
    sb.tl.attribute(adata, model)
    pd.testing.assert_frame_equal(sb.get.attributions(adata[::-1]), sb.get.attributions(adata))
    with pytest.raises(ValueError, match="160 cells, and this has 40"):
        sb.get.attributions(adata[:40])
    adata.obs_names = "new " + adata.obs_names
    with pytest.raises(ValueError, match="other data"):
        sb.get.attributions(adata)


@pytest.mark.parametrize(("target", "mark"), [("tumor", "↑"), ("normal", "↓")])
def test_a_gene_that_scores_towards_the_target_is_shown_as_up_or_down(adata, model, target, mark):
    sb.tl.attribute(adata, model, target=target)
    best = sb.get.attributions(adata, level=0).iloc[0]
    assert best.name in SETS["ifn"]
    assert 1 < best["shift"] * (1 if target == "tumor" else -1) < 2.5
    assert sb.pl.attribution(adata, level=0).get_yticklabels()[0].get_text() == f"{best.name} {mark}"
    assert any(text.get_text().startswith(f"{best.name} {mark}") for text in sb.pl.sankey(adata).texts)


def test_too_few_steps_warn(adata):
    model = train(adata, sb.Encoder(linear_path=False), max_epochs=40)
    with pytest.warns(UserWarning, match="Raise n_steps"):
        sb.tl.attribute(adata, model, n_steps=1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "Say which class"),
        ({"target": "Core"}, "not one of the classes: 'core', 'far', 'rim/edge'"),
        ({"target": "core", "reference": ["near"]}, "reference names 'near'"),
        ({"target": "core", "method": "lime"}, "method='lime'"),
        ({"target": "core", "features": ["ALB"]}, "'ALB', which the model lacks"),
    ],
)
def test_refusals_change_nothing(options, message):
    adata = prepare(tissue(), labels_key="zone")
    with pytest.raises(ValueError, match=message):
        sb.tl.attribute(adata, train(adata), **options)
    assert list(adata.obsm) == ["spatial"]
    with pytest.raises(KeyError, match=r"Run sb\.tl\.attribute"):
        sb.get.flows(adata)
