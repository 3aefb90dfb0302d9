from contextlib import nullcontext

import pytest
import torch
from torch.testing import assert_close
from torch.utils._python_dispatch import TorchDispatchMode

from scbinn.nn import CellGraph, MaskedLinear, PathwayBlock, PathwayEncoder, plain_torch
from scbinn.nn._propagation import MessagePropagation

N_CELLS, N_UNITS = 40, 19


@pytest.fixture(params=[nullcontext, plain_torch], ids=["kernels", "plain"])
def _either_path(request):
    with request.param():
        yield


on_both_paths = pytest.mark.usefixtures("_either_path")


def case(density=0.1, n_units=N_UNITS):
    """Make a layer with random parameters, its input, and a directed graph whose last two cells are isolated."""
    torch.manual_seed(0)
    layer = MessagePropagation(n_units)
    for parameter in layer.parameters():
        parameter.data.normal_()
    return layer, torch.randn(N_CELLS, n_units), (torch.rand(N_CELLS - 2, N_CELLS - 2) < density).nonzero().T


@on_both_paths
def test_it_starts_as_the_mean_over_a_cell_and_its_senders():
    _, z, edges = case()
    adjacency = torch.eye(N_CELLS).index_put((edges[1], edges[0]), torch.ones(()))
    expected = adjacency @ z / adjacency.sum(dim=1, keepdim=True)
    assert_close(MessagePropagation(N_UNITS)(z, CellGraph(edges, N_CELLS)), expected)


def test_gradients_equal_finite_differences():
    layer, z, edges = case(n_units=3)
    graph, parameters = CellGraph(edges, N_CELLS), dict(layer.double().named_parameters())

    def function(z, *values):
        return torch.func.functional_call(layer, dict(zip(parameters, values, strict=True)), (z, graph))

    assert torch.autograd.gradcheck(function, (z.double().requires_grad_(), *parameters.values()))


@on_both_paths
def test_units_stay_separate():
    layer, z, edges = case()
    out = layer(z.requires_grad_(), CellGraph(edges, N_CELLS))
    for unit, alone in enumerate(torch.eye(N_UNITS, dtype=torch.bool)):
        of_z, *of_parameters = torch.autograd.grad(out[:, unit].sum(), [z, *layer.parameters()], retain_graph=True)
        assert all(torch.equal(reached, alone) for reached in [of_z.any(dim=0), *(g != 0 for g in of_parameters)])


@on_both_paths
def test_inner_cells_of_a_subgraph_with_a_halo_are_exact():
    _, x, edges = case(density=0.04)
    encoder = PathwayEncoder([torch.ones(5, N_UNITS), torch.ones(3, 5)], conv="mpnn").eval()
    for parameter in encoder.parameters():
        parameter.data.normal_(std=0.5)
    whole, kept = CellGraph(edges, N_CELLS), torch.arange(N_CELLS) < 4
    for _ in encoder.blocks:
        kept[edges[0, kept[edges[1]]]] = True
    part_edges = (kept.cumsum(0) - 1)[edges[:, kept[edges].all(dim=0)]]
    part, expected = CellGraph(part_edges, int(kept.sum()), degree=whole.degree[kept]), encoder(x, whole)[kept]
    out = encoder(x[kept], part)
    assert_close(out[:4], expected[:4])
    assert not torch.allclose(out, expected, atol=1e-3)


@on_both_paths
def test_isolated_cells_hubs_and_huge_values_stay_finite():
    layer, z, edges = case()
    assert_close(layer(z, CellGraph(edges[:, :0], N_CELLS)), (layer.own + layer.mean) * z)
    spokes = torch.stack([torch.arange(5000), torch.zeros(5000, dtype=torch.long)])
    z = (1e6 * torch.randn(5001, N_UNITS)).requires_grad_()
    out = layer(z, CellGraph(torch.cat([spokes, spokes.flip(0)], dim=1), 5001))
    assert all(value.isfinite().all() for value in [out, *torch.autograd.grad(out.sum(), [z, *layer.parameters()])])


@on_both_paths
def test_no_message_is_held_per_edge():
    layer, z, edges = case(density=1, n_units=200)
    graph, made, saved = CellGraph(edges, N_CELLS), [], {}

    class Sizes(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            result = function(*args, **(kwargs or {}))
            made.append(result.numel() if isinstance(result, torch.Tensor) else 0)
            return result

    def save(tensor):
        saved[tensor.data_ptr()] = tensor.numel()
        return tensor

    with Sizes(), torch.autograd.graph.saved_tensors_hooks(save, lambda tensor: tensor):
        out = layer(z.requires_grad_(), graph)
    with Sizes():
        out.sum().backward()
    assert max(made) == z.numel()
    assert sum(saved.values()) < 4 * z.numel()


@pytest.mark.parametrize(("conv", "lowest", "highest"), [("mpnn", 0.9, 1), ("gcn", 0.4, 0.65)])
def test_only_messages_learn_a_cell_times_its_neighbours(conv, lowest, highest):
    def tissue(n_cells=2000):
        x, senders = torch.randn(n_cells, 8), torch.randint(n_cells, (n_cells, 6))
        activity, edges = x[:, :4].sum(dim=1), torch.stack([senders.flatten(), torch.arange(6 * n_cells) // 6])
        return x, CellGraph(edges, n_cells), (activity * activity[senders].mean(dim=1) > 0).long()

    torch.manual_seed(0)
    block = PathwayBlock(MaskedLinear(torch.eye(2).repeat_interleave(4, dim=1), init="small"), conv=conv, dropout=0)
    head, (x, graph, labels) = torch.nn.Linear(2, 2), tissue()
    optimizer = torch.optim.AdamW([*block.parameters(), *head.parameters()], lr=0.02)
    for _ in range(300):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(head(block(x, graph)), labels).backward()
        optimizer.step()
    x, graph, labels = tissue()
    assert lowest < (head(block(x, graph)).argmax(dim=1) == labels).float().mean() <= highest


def test_a_wrong_shape_is_named():
    layer, z, edges = case()
    for wrong in z[1:], z[:, 1:]:
        with pytest.raises(ValueError, match=r"shape \(40, 19\)"):
            layer(wrong, CellGraph(edges, N_CELLS))
