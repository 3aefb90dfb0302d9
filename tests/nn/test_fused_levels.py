"""The encoder's pass that takes each level's activations straight into the linear map above."""

import copy
import os
import subprocess
import sys
from itertools import pairwise

import pytest
import torch
from torch import nn
from torch.testing import assert_close

from scbinn._base import threads
from scbinn.nn import CellGraph, MaskedLinear, PathwayBlock, PathwayEncoder, plain_torch


@pytest.fixture(autouse=True)
def _three_threads(monkeypatch):
    monkeypatch.setattr(threads, "n_threads", lambda: 3)
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1)


def case(n_cells, widths, **options):
    """Cell 0 sends to all cells and cell 1 hears from all, so that their edges fill several groups."""
    torch.manual_seed(0)
    masks = [torch.rand(n_units, n_inputs) < 0.2 for n_inputs, n_units in pairwise(widths)]
    encoder = PathwayEncoder(masks, **{"dropout": 0} | options)
    for weight in encoder.parameters():
        weight.data.normal_(std=0.5)
    cells = torch.arange(n_cells)
    hubs = [torch.stack([torch.zeros_like(cells), cells]), torch.stack([cells, torch.ones_like(cells)])]
    edges = torch.cat([*hubs, torch.randint(n_cells, (2, 3 * n_cells))], dim=1)
    return encoder, torch.randn(n_cells, widths[0]), CellGraph(edges, n_cells)


def with_gradients(top, encoder):
    probe = torch.linspace(-1, 2, top.numel()).view_as(top).cos().to(top)
    return top, torch.autograd.grad(top, list(encoder.parameters()), probe)


@pytest.mark.parametrize(
    ("n_cells", "widths"), [(15, [1, 17, 15]), (16, [16, 32, 16, 3]), (17, [15, 33, 31, 4]), (4 * 4096 + 1, [3, 5, 4])]
)
@pytest.mark.parametrize(
    "options",
    [
        {"conv": None, "norm": "batch"},
        {"conv": None, "norm": "layer"},
        {"conv": "gcn", "norm": "batch"},
        {"conv": "gcn", "keep_own": True},
        {"conv": "gat", "n_heads": 3, "norm": "layer"},
    ],
    ids=str,
)
def test_sizes_around_a_vector_equal_plain_torch_in_double_precision(options, n_cells, widths):
    encoder, x, graph = case(n_cells, widths, **options)
    oracle = copy.deepcopy(encoder).double()
    top, grads = with_gradients(encoder(x, graph), encoder)
    expected_top, expected_grads = with_gradients(oracle(x.double(), graph), oracle)
    assert_close(top, expected_top, check_dtype=False, rtol=1e-3, atol=2e-4)
    largest = max(grad.abs().max().item() for grad in expected_grads if grad.numel())
    assert_close(grads, expected_grads, check_dtype=False, rtol=1e-3, atol=1e-4 * largest)


@pytest.mark.parametrize("norm", [None, "batch", "layer"])
@pytest.mark.parametrize("activation", ["tanh", "relu"])
def test_dropout_is_the_same_as_level_by_level(activation, norm):
    encoder, x, graph = case(75, [20, 37, 18, 5], dropout=0.3, norm=norm, activation=activation)
    torch.manual_seed(1)
    fused = with_gradients(encoder(x, graph), encoder)
    torch.manual_seed(1)
    assert_close(fused, with_gradients(encoder.levels(x, graph)[-1], encoder))


def test_attention_over_far_apart_logits_equals_plain_torch():
    encoder, x, graph = case(200, [10, 21], conv="gat", n_heads=2)
    block = encoder.blocks[0]
    with torch.no_grad():
        z = block.linear(x)
        block.propagation.sender.mul_(50)
        expected = copy.deepcopy(block).double().propagate(z.double(), graph)
        assert_close(block.propagate(z, graph), expected, check_dtype=False, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("conv", [None, "gcn", "gat"])
def test_nan_reaches_only_a_cell_and_its_receivers(conv):
    block = PathwayBlock(MaskedLinear(torch.eye(21), init="ones"), conv=conv, norm="layer", dropout=0)
    x = torch.rand(40, 21)
    x[20] = torch.nan
    has_nan = block(x, torch.tensor([[20, 5], [7, 19]])).isnan().any(dim=1)
    assert has_nan.nonzero().flatten().tolist() == ([7, 20] if conv else [20])


@pytest.mark.parametrize("name", ["blocks.0", "blocks.1.linear"])
def test_hooks_on_a_block_or_its_linear_map_run(name):
    encoder, x, graph = case(20, [6, 9, 4])
    encoder.get_submodule(name).register_forward_hook(lambda _, inputs, output: 2 * output)
    first, second = encoder.blocks
    assert_close(encoder(x, graph), second(first(x, graph), graph))


def test_a_replaced_or_crowded_linear_map_is_applied():
    torch.manual_seed(0)
    encoder = PathwayEncoder([torch.eye(64), torch.ones(64, 64), torch.eye(64)], conv=None, dropout=0, init="glorot")
    x = torch.randn(20, 64)
    for linear in [encoder.blocks[2].linear, nn.Linear(64, 64)]:
        encoder.blocks[2].linear = linear
        with plain_torch():
            expected = encoder.levels(x)[-1]
        assert_close(encoder(x), expected)


def test_masks_that_do_not_fit_each_other_are_refused():
    encoder = PathwayEncoder([torch.eye(3), torch.eye(40)], conv=None)
    with pytest.raises(ValueError, match=r"\(cells, 40\)"):
        encoder(torch.rand(5, 3))


def test_a_bias_that_changes_before_the_gradient_is_noticed():
    encoder, x, graph = case(20, [6, 9, 4])
    top = encoder(x, graph)
    with torch.no_grad():
        encoder.blocks[0].bias.add_(1)
    with pytest.raises(RuntimeError, match="inplace"):
        top.sum().backward()


def test_a_cpu_without_wide_vectors_gives_the_same(tmp_path):
    code = """
import torch
from scbinn.nn import PathwayEncoder
torch.manual_seed(0)
masks = [torch.rand(21, 19) < 0.2, torch.rand(5, 21) < 0.2]
encoder = PathwayEncoder(masks, conv="gat", n_heads=2, norm="layer", dropout=0, init="glorot")
x, edges, probe = torch.randn(37, 19), torch.randint(37, (2, 300)), torch.randn(37, 10)
results = []
for dtype in [torch.float32, torch.float64]:
    top = encoder.to(dtype)(x.to(dtype), edges)
    results.append([top, *torch.autograd.grad(top, list(encoder.parameters()), probe.to(dtype))])
torch.testing.assert_close(*results, check_dtype=False, rtol=1e-3, atol=1e-3)
"""
    generic = {"NUMBA_CPU_NAME": "generic", "NUMBA_CACHE_DIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], env=os.environ | generic, check=True)
