from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from scbinn.nn import (
    CellGraph,
    MaskedLinear,
    PathwayBlock,
    PathwayEncoder,
    SparseTiles,
    _backend,
    _kernels,
    _ops,
    _plain,
    plain_torch,
)
from scbinn.nn._backend import choose_backend
from scbinn.nn._pattern import Pattern


def test_the_kernels_take_single_precision_on_the_cpu_and_plain_torch_the_rest():
    x = torch.ones(2)
    assert choose_backend(x, x) is _kernels
    assert choose_backend(x, x.double()) is _plain
    assert choose_backend(x.to("meta")) is _plain
    assert choose_backend(x, crowded=True) is _plain
    with plain_torch():
        assert choose_backend(x) is _plain
    assert choose_backend(x) is _kernels


def test_a_listed_back_end_gets_every_operation(monkeypatch):
    names = {name for name in vars(_backend.Backend) if not name.startswith("_")}
    called = set()

    def recording(name):
        def function(*arguments):
            called.add(name)
            return getattr(_plain, name)(*arguments)

        return function

    monkeypatch.setattr(_backend, "_ACCELERATED", [SimpleNamespace(**{name: recording(name) for name in names})])
    encoder = PathwayEncoder([torch.eye(3), torch.eye(3)], conv="mpnn")
    x = torch.rand(4, 3)
    graph = CellGraph(torch.tensor([[0, 1], [1, 2]]), 4)
    encoder(x.to_sparse_csr(), graph)
    encoder.blocks[0].propagate(encoder.blocks[0].linear(x), graph)
    _ops.edge_sums(x, encoder.blocks[0].linear.pattern, x)
    tiles = SparseTiles.from_csr(x.to_sparse_csr())
    _ops.transposed_times(tiles, _ops.times(tiles, torch.ones(3, 2)))
    assert called == names


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("density", [0.1, 0.9])
def test_edge_sums_are_the_dense_product_at_the_pattern(density, dtype):
    torch.manual_seed(0)
    mask = torch.rand(64, 70) < density
    x = torch.randn(9, 70, dtype=dtype, requires_grad=True)
    y = torch.randn(9, 64, dtype=dtype)
    sums = _ops.edge_sums(x, Pattern(*mask.nonzero().T, mask.shape), y)
    assert not sums.requires_grad
    assert_close(sums, (y.T @ x)[mask])


def test_a_propagation_without_a_kernel_runs_before_the_fused_block():
    class Reversal(torch.nn.Module):
        def forward(self, h, graph):
            return h.flip(0)

    block = PathwayBlock(MaskedLinear(torch.eye(3), init="ones"), dropout=0)
    block.propagation = Reversal()
    x = torch.rand(4, 3)
    graph = CellGraph(torch.tensor([[0, 1], [1, 2]]), 4)
    assert_close(block(x, graph), x.flip(0).tanh())
    with torch.no_grad():
        assert_close(block.propagate(x, graph), x.flip(0))
