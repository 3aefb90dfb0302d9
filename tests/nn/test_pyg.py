"""The conventions of PyTorch Geometric."""

import copy
import io

import numpy as np
import pytest
import torch
from helpers import tissue
from scipy import sparse
from torch.testing import assert_close
from torch_geometric import nn as pyg

import scbinn as sb
from scbinn.nn import CellGraph, Ensemble, MaskedLinear, PathwayBlock, PathwayEncoder, PyGPropagation

MASKS = [np.array([[1, 1, 0, 0], [0, 1, 1, 0], [0, 0, 0, 1]]), np.array([[1, 1, 0], [0, 0, 1]])]
EDGES = torch.tensor([[0, 0, 1, 2, 3, 4], [1, 2, 2, 3, 2, 0]])
X = torch.randn(5, 4, generator=torch.Generator().manual_seed(0))


def seeded(build, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return build()


@pytest.mark.parametrize("conv", [None, "gcn", "gat", "mpnn"])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.coo_matrix, np.asarray])
def test_scipy_masks_and_an_edge_index_do_as_tensors_and_a_cell_graph(conv, form):
    ours = seeded(lambda: PathwayEncoder([torch.tensor(mask) for mask in MASKS], conv=conv)).eval()
    theirs = seeded(lambda: PathwayEncoder([form(mask) for mask in MASKS], conv=conv)).eval()
    graph = CellGraph(EDGES, 5)
    assert_close(theirs(X, EDGES), ours(X, graph))
    assert_close(theirs.blocks[0](X, EDGES), ours.blocks[0](X, graph))
    if conv:
        assert_close(theirs.blocks[0].propagation(X[:, :3], EDGES), ours.blocks[0].propagation(X[:, :3], graph))


def test_a_stored_zero_is_no_edge():
    mask = sparse.csr_array(MASKS[0])
    mask.data[0] = 0
    assert len(MaskedLinear(mask).weight) == 4


@pytest.mark.parametrize(
    "build",
    [
        lambda: PathwayEncoder(MASKS, conv="gat", n_heads=2, norm="batch"),
        lambda: PathwayEncoder(MASKS, conv="mpnn", init="glorot", norm="layer"),
        lambda: Ensemble({"a": PathwayEncoder(MASKS, keep_own=True)}, 2, head="mlp"),
        lambda: Ensemble({"a": PathwayEncoder(MASKS), "b": PathwayEncoder(MASKS)}, 3, pool="attention"),
    ],
)
def test_reset_parameters_gives_a_new_layer(build):
    used = seeded(build, 1)
    with torch.no_grad():
        for name, value in used.state_dict().items():
            value += "mask" not in name
    seeded(used.reset_parameters)
    assert_close(used.state_dict(), seeded(build).state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize("other", [MASKS[0][:, ::-1], MASKS[0][[1, 0, 2]], np.pad(MASKS[0], [(0, 0), (0, 1)])])
def test_a_state_dict_for_another_mask_is_refused(other, strict):
    file = io.BytesIO()
    torch.save(PathwayEncoder(MASKS).state_dict(), file)
    state = torch.load(io.BytesIO(file.getvalue()), weights_only=True)
    for _ in range(2):
        with pytest.raises(RuntimeError, match=r"blocks\.0\.linear\.weight was saved for another mask"):
            PathwayEncoder([other, MASKS[1]]).load_state_dict(state, strict=strict)
    same = PathwayEncoder(MASKS)
    same.load_state_dict(state, strict=strict)
    assert_close(same.state_dict(), state)


@pytest.mark.parametrize("build", [lambda: pyg.SAGEConv(1, 1), lambda: pyg.GATv2Conv(1, 1), lambda: pyg.GCNConv(1, 1)])
def test_a_layer_of_one_channel_is_applied_to_each_unit(build):
    layer = build()
    block = PathwayBlock(MaskedLinear(MASKS[0]), conv=layer).eval()
    expected = torch.cat([layer(unit[:, None], EDGES) for unit in block.linear(X).T], dim=1).tanh()
    assert_close(block(X, EDGES), expected)
    assert_close(block(X, CellGraph(EDGES, 5)), expected)
    gradients = [torch.autograd.grad(out.sum(), list(layer.parameters())) for out in (block(X, EDGES), expected)]
    assert_close(*gradients)


def test_pygs_own_graph_convolution_gives_ours():
    ours = seeded(lambda: PathwayEncoder(MASKS, conv="gcn")).eval()
    theirs = seeded(lambda: PathwayEncoder(MASKS, conv=pyg.APPNP(K=1, alpha=0))).eval()
    assert_close(theirs(X, EDGES), ours(X, EDGES))


def test_each_level_has_its_own_layer_and_the_mask_holds():
    encoder = seeded(lambda: PathwayEncoder(MASKS, conv=pyg.SAGEConv(1, 1))).eval()
    first, second = (block.propagation.layer for block in encoder.blocks)
    assert first.lin_l.weight is not second.lin_l.weight
    changed = encoder(X + torch.tensor([0, 0, 0, 1]), EDGES) != encoder(X, EDGES)
    assert changed.any(dim=0).tolist() == [False, True]
    before = copy.deepcopy(second.lin_l.weight)
    encoder.reset_parameters()
    assert second.lin_l.weight != before


def from_zero():
    layer = pyg.GCNConv(3, 3)
    torch.nn.init.zeros_(layer.lin.weight)
    return layer


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pyg.GCNConv(3, 3), "GCNConv mixes units"),
        (from_zero, "GCNConv mixes units"),
        (lambda: pyg.SAGEConv(-1, 3), "mixes units"),
        (pyg.AGNNConv, "mixes units"),
        (lambda: pyg.GCNConv(4, 3), "cannot be called with 3 units"),
        (lambda: pyg.GATConv(1, 1, heads=2), "one value for each"),
    ],
)
def test_a_layer_that_would_undo_the_mask_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        PyGPropagation(build(), 3)


def test_an_encoder_takes_a_built_layer_and_not_its_class():
    assert sb.Encoder(conv=pyg.SimpleConv()).conv_name == "SimpleConv"
    with pytest.raises(TypeError, match="a built layer"):
        sb.Encoder(conv=pyg.SimpleConv)


def test_rows_of_the_graph_are_receivers(adata):
    graph = sb.get.pyg_data(adata, graph_key="spatial")
    graph.validate()
    assert_close(
        pyg.SimpleConv()(graph.x, graph.edge_index).numpy(), (adata.obsp["spatial_connectivities"] @ adata.X).toarray()
    )
    assert np.array(graph.classes)[graph.y].tolist() == adata.obs["label"].tolist()
    assert graph.group.tolist() == adata.obs["patient"].cat.codes.tolist()


def test_the_setup_decides_the_layer_and_the_labels():
    adata = tissue()
    sb.pp.spatial_neighbors(adata, library_key="patient")
    assert sb.get.pyg_data(adata, graph_key="spatial").y is None

    adata.layers["double"] = 2 * adata.X
    adata.obs.loc["cell0", "label"] = np.nan
    sb.model.BINN.setup_anndata(adata, labels_key="label", layer="double", group_key="patient")
    graph = sb.get.pyg_data(adata, graph_key="spatial")
    assert_close(graph.x.numpy(), 2 * adata.X.toarray())
    assert (graph.y == -1).nonzero().tolist() == [[0]]

    adata.obs["event"] = adata.obs["patient"].isin(["P0", "P3"])
    adata.obs["months"] = adata.obs["patient"].cat.codes + 1.5
    sb.model.BINN.setup_anndata(adata, labels_key="event", time_key="months", sample_key="patient")
    graph = sb.get.pyg_data(adata, graph_key="spatial")
    assert graph.y.tolist() == adata.obs["event"].tolist()
    assert graph.time.tolist() == adata.obs["months"].tolist() == (graph.sample + 1.5).tolist()


def test_modalities_are_aligned_by_cell_and_lie_as_in_the_masks(mdata):
    protein = mdata["prot"].X.copy()
    mdata.mod["prot"] = mdata["prot"][:0:-1].copy()
    x = sb.get.pyg_data(mdata, graph_key="knn").x.numpy()
    protein[0] = np.nan
    np.testing.assert_array_equal(x, np.hstack([mdata["rna"].X.toarray(), protein]))
    assert x.shape[1] == sb.get.masks(mdata)[0].shape[1]
