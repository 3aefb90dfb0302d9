"""Scales, cell states and arrangement."""

import numpy as np
import pandas as pd
import pytest
import torch
from anndata import AnnData
from dense_reference import dense_means
from helpers import WITH_NETWORK, stored_scores, with_modules, with_values
from scipy import sparse
from scipy.special import logit
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.neighbors import radius_neighbors_graph
from torch_geometric.nn import APPNP, GCNConv, SAGEConv, SimpleConv

import scbinn as sb
from scbinn._anndata.graphs import read_tissue_graph
from scbinn._batching import Neighborhoods


def sections(n_sections=4, n_cells=300, n_genes=36, seed=0, *, n_axes=2, grid=False):
    """Log values that are noise, on random places or a square grid."""
    rng = np.random.default_rng(seed)
    n = n_sections * n_cells
    places = rng.random((n, n_axes))
    if grid:
        places = np.tile(np.column_stack(np.divmod(np.arange(n_cells), 20)), (n_sections, 1)).astype(float)
    obs = pd.DataFrame({"section": np.arange(n_sections).repeat(n_cells).astype(str)}, [f"c{i}" for i in range(n)])
    adata = with_modules(AnnData(rng.normal(8, 1, (n, n_genes)).astype(np.float32), obs, obsm={"spatial": places}))
    sb.pp.spatial_neighbors(adata, library_key="section")
    return adata


def fit(adata, encoder=None, **setup):
    setup = {"labels_key": "label", "graph_key": "spatial"} | (setup or {"group_key": "section"})
    sb.model.BINN.setup_anndata(adata, **setup)
    return sb.tl.train(adata, encoder, progress_bar=False)


def with_relay(adata):
    """The label is a cell's own g0 plus its neighbours' g12."""
    around = adata.obsp["spatial_connectivities"] @ adata.X[:, 12] / 6
    adata.obs["label"] = adata.X[:, 0] + around * 6**0.5
    return adata


def with_faint_regions(adata):
    """One half of each section has three genes up, by too little to tell in one cell."""
    is_right = adata.obsm["spatial"][:, 0] > 0.5
    adata.X[:, :3] += 0.5 * is_right[:, None]
    adata.obs["label"] = np.where(is_right, "right", "left")
    return adata


@pytest.mark.parametrize("seed", range(3))
def test_neighborhoods_match_dense_powers(seed):
    rng = np.random.default_rng(seed)
    weights = rng.random((30, 30)) * (rng.random((30, 30)) < 0.15) + np.roll(np.eye(30), 1, axis=1)
    np.fill_diagonal(weights, 0)
    powers = dense_means(torch.from_numpy(weights), (1, 2, 5)).numpy()
    neighborhoods = Neighborhoods.of(sparse.csr_array(weights), rng.permutation(30), (1, 2, 5), is_tissue=True)
    values = torch.from_numpy(rng.normal(size=(30, 4, 3))).float()
    first = values[:, 0]

    np.testing.assert_allclose(torch.stack(list(neighborhoods.means(first))), powers @ first.numpy(), atol=1e-5)
    np.testing.assert_allclose(neighborhoods.combined(values), np.einsum("src,csk->rk", powers, values), atol=1e-5)
    np.testing.assert_allclose(neighborhoods.spread(first), np.einsum("src,rk->csk", powers, first), atol=1e-5)
    np.testing.assert_allclose(neighborhoods.own_weights(30), powers.diagonal(axis1=1, axis2=2).T, atol=1e-6)


@pytest.mark.parametrize("layout", [{}, {"n_axes": 3}, {"grid": True}], ids=["plane", "volume", "grid"])
def test_a_cells_own_gene_is_told_from_its_neighbours(layout):
    model = fit(with_relay(sections(**layout)))
    new = with_relay(sections(seed=1, **layout))
    assert r2_score(new.obs["label"], model.predict(new)["label"]) > 0.9
    sb.tl.attribute(new, model, neighbors=True)
    table = sb.get.scales(new, level=0)
    assert table["own"].idxmax() == "g0"
    assert table["neighbors"].idxmax() == table["1 hop"].idxmax() == "g12"
    assert abs(table.loc["g0", "neighbors"]) < 0.1 * table.loc["g0", "own"]
    assert abs(table.loc["g12", "own"]) < 0.1 * table.loc["g12", "1 hop"]
    assert sb.get.scales(new)[["own", "neighbors"]].idxmax().tolist() == ["M0", "M1"]


def test_far_scales_find_regions_that_one_cell_does_not_show():
    adata, new = (with_faint_regions(sections(seed=seed)) for seed in (0, 1))
    alone, near, default = (
        (fit(adata, encoder).predict(new).idxmax(axis=1) == new.obs["label"]).mean()
        for encoder in [sb.Encoder(conv=None), sb.Encoder(hops=[1]), None]
    )
    assert alone + 0.1 < near < default - 0.03


def test_cell_states_find_what_no_mean_of_genes_shows():
    """In one region cells have M0 and M1 both on or both off, and in the other exactly one. The means are the same."""

    def mixed(seed):
        adata = sections(seed=seed)
        is_right = adata.obsm["spatial"][:, 0] > 0.5
        first = np.random.default_rng(seed + 5).random(adata.n_obs) < 0.5
        adata.X[:, :12] += 1.5 * first[:, None]
        adata.X[:, 12:24] += 1.5 * (first ^ is_right)[:, None]
        adata.obs["label"] = is_right
        return adata

    model, new = fit(mixed(0)), mixed(1)
    assert sb.get.branches(model)["network"].all()
    assert model.held_out.loc["Linear path", "auroc"] < 0.65
    assert roc_auc_score(new.obs["label"], model.predict(new)[True]) > 0.95


def test_noise_gets_no_network():
    adata = sections()
    adata.obs["label"] = adata.obsm["spatial"][:, 0] > 0.5
    assert not sb.get.branches(fit(adata))["network"].any()


@pytest.mark.parametrize(
    "encoder",
    [WITH_NETWORK, sb.Encoder(linear_path=False), sb.Encoder(conv="gcn"), sb.Encoder(conv=SAGEConv(1, 1))],
    ids=["states", "states alone", "gcn", "layer"],
)
def test_senders_add_up_to_each_cells_own_call(encoder, tmp_path):
    adata = with_faint_regions(sections(n_cells=60))
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="section", graph_key="spatial")
    model = sb.tl.train(adata, encoder, max_epochs=30, progress_bar=False)
    sb.tl.attribute(adata, model, target="right", neighbors=True, batch_size=50)
    at_reference = with_values(adata, np.tile(adata.X[adata.obs["label"] == "left"].mean(axis=0), (adata.n_obs, 1)))
    change = logit(model.predict(adata)["right"]) - logit(model.predict(at_reference, check_scale=False)["right"])
    for level in (0, 1):
        parts = [sb.get.cell_scores(adata, level=level, part=part).X for part in ["own", "neighbors"]]
        np.testing.assert_allclose(sum(parts).sum(axis=1), change, atol=0.05 * change.std())
        table = sb.get.scales(adata, level=level)
        np.testing.assert_allclose(table["neighbors"], table.iloc[:, 4:].sum(axis=1), atol=1e-4)
        scores = sb.get.attributions(adata, level=level)["score"]
        np.testing.assert_allclose(table["own"] + table["neighbors"], scores, atol=0.03 * scores.abs().max())

    model.save(tmp_path)
    loaded = sb.model.BINN.load(tmp_path)
    np.testing.assert_allclose(loaded.predict(adata, batch_size=30), model.predict(adata), atol=1e-5)


@pytest.mark.parametrize("layer", [GCNConv(1, 1, bias=False), APPNP(K=2, alpha=0.3), SimpleConv("max")], ids=repr)
def test_a_pyg_layer_is_exact_in_batches_and_is_saved(layer, tmp_path):
    adata = with_faint_regions(sections(n_sections=2, n_cells=200))
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="section", graph_key="spatial")
    model = sb.tl.train(adata, sb.Encoder(conv=layer, linear_path=False), max_epochs=5, progress_bar=False)
    model.save(tmp_path)
    np.testing.assert_allclose(sb.model.BINN.load(tmp_path).predict(adata, batch_size=20), model.predict(), atol=1e-6)


def test_pyg_layers_are_cross_validated_apart():
    adata = with_faint_regions(sections(n_cells=100))
    adata.X[:, :12] += (adata.obs["label"] == "right").to_numpy()[:, None]
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="section", graph_key="spatial")
    layers = {"with own": SAGEConv(1, 1), "without": SAGEConv(1, 1, root_weight=False)}  # Their texts are the same.
    models = {name: sb.Encoder(conv=layer, linear_path=False) for name, layer in layers.items()}
    cv = sb.tl.cross_validate(adata, models, n_folds=2, n_repeats=1, baselines=False, progress_bar=False)
    scores = cv.scores.groupby("model")["auroc"].mean()
    assert scores.min() > 0.7
    assert scores.nunique() == 2


def test_a_layer_that_cannot_be_built_again_is_not_saved(tmp_path):
    class Halved(SimpleConv):
        def forward(self, x, edge_index):
            return super().forward(x, edge_index) / 2

    adata = with_faint_regions(sections(n_cells=50))
    sb.model.BINN.setup_anndata(adata, labels_key="label", group_key="section", graph_key="spatial")
    model = sb.tl.train(adata, sb.Encoder(conv=Halved(), linear_path=False), max_epochs=1, progress_bar=False)
    with pytest.raises(ValueError, match="Halved cannot be built again"):
        model.save(tmp_path / "model")
    assert not list(tmp_path.iterdir())


def test_edges_count_by_their_weight_and_little_across_a_gap():
    places = np.column_stack([np.r_[np.arange(6), 50], np.zeros(7)])
    adata = AnnData(np.ones((7, 1)), obsm={"spatial": places})
    sb.pp.spatial_neighbors(adata, n_neighbors=2)
    adata.obsp["spatial_connectivities"][2, 3] = 0.25
    graph = read_tissue_graph(adata, "spatial").toarray()
    assert graph[2, [1, 3]].tolist() == [1, 0.25]
    assert 0 < graph[6, 5] < 0.01
    np.testing.assert_array_equal(read_tissue_graph(adata, "spatial_distances").toarray()[2, [1, 3]], 1)


def test_a_sections_depth_is_corrected_and_the_depth_within_it_is_read():
    def counted(seed, section_depths):
        adata = sections(seed=seed)
        is_right = adata.obsm["spatial"][:, 0] > 0.5
        rates = (1 + is_right) * np.repeat(section_depths, 300)
        adata.X = np.random.default_rng(seed).poisson(rates[:, None], adata.shape).astype(np.float32)
        adata.obs["label"] = is_right
        return adata

    model = fit(counted(0, [0.6] * 4))
    new = counted(1, [0.35, 0.35, 1.0, 1.0])
    probabilities = model.predict(new)[True]
    for _, cells in new.obs.groupby("section"):
        assert roc_auc_score(cells["label"], probabilities[cells.index]) > 0.9
        assert 0.3 < probabilities[cells.index].mean() < 0.7


def tumours(seed, n_donors=16):
    """Three cell types in equal shares. In the "walled" donors, two of them keep to their own sides."""
    adata = sections(n_donors, 150, seed=seed)
    rng = np.random.default_rng(seed + 9)
    is_walled = adata.obs["section"].astype(int) % 2 == 1
    side = np.where(is_walled, adata.obsm["spatial"][:, 0], rng.random(adata.n_obs)) > 0.5
    kinds = np.where(rng.random(adata.n_obs) < 1 / 3, 2, side)
    adata.X += 2.0 * (np.arange(36) // 12 == kinds[:, None])
    adata.obs["kind"] = np.array(["immune", "tumour", "stroma"])[kinds]
    adata.obs["label"] = np.where(is_walled, "walled", "mixed")
    return adata


@pytest.mark.parametrize("cell_type_key", ["kind", None])
def test_arrangement_is_read_and_kept_apart_from_composition_and_state(cell_type_key, tmp_path):
    fit(tumours(0), sample_key="section", cell_type_key=cell_type_key).save(tmp_path)
    model, new = sb.model.BINN.load(tmp_path), tumours(1)
    probabilities = model.predict(new)["walled"]
    assert roc_auc_score(probabilities.index.astype(int) % 2, probabilities) == 1

    sb.tl.attribute(new, model, target="walled")
    scores = sb.get.attributions(new)["score"]
    assert scores["(arrangement)"] > 10 * scores.drop("(arrangement)").abs().sum()
    assert scores.sum() == pytest.approx(new.uns["binn_attribution"]["params"]["change"], rel=1e-3)
    by_cell = stored_scores(new, "binn_level1")["(arrangement)"]
    assert by_cell[new.obs["label"] == "walled"].sum() / 8 == pytest.approx(scores["(arrangement)"], rel=1e-3)
    if cell_type_key:
        first = sb.get.attributions(new, level=0).iloc[0]
        assert first["name"] == "Contacts of immune with tumour"
        assert first["shift"] < 0


def test_a_graph_in_crumbs_is_not_taken_for_many_sections():
    adata = with_faint_regions(sections(n_sections=1))
    adata.obsp["spatial_connectivities"] = radius_neighbors_graph(adata.obsm["spatial"], 0.04)
    with pytest.raises(ValueError, match="Those are no replicates"):
        fit(adata, group_key=None)
