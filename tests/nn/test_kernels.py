import copy
import gc
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import torch
from torch.testing import assert_close

from scbinn._base import jit, threads
from scbinn.nn import CellGraph, MaskedLinear, PathwayBlock, PathwayEncoder, SparseTiles, _tiles, plain_torch
from scbinn.nn._kernels import kernel_threads

OPERATORS = [(None, 1), ("gcn", 1), ("own", 1), ("gat", 1), ("gat", 3), ("mpnn", 1)]


@pytest.fixture(autouse=True)
def _three_threads_and_small_blocks(request, monkeypatch):
    if "thread_settings" not in request.node.name:
        monkeypatch.setattr(threads, "n_threads", lambda: 3)
    monkeypatch.setattr(threads, "_WORK_PER_THREAD", 1)
    monkeypatch.setattr(jit, "_MIN_POOLED", 1)
    monkeypatch.setattr(_tiles, "_BLOCK_ELEMENTS", 2 * 256 * 41)


def case(n_cells, **options):
    """Widths on both sides of the vector sizes, and a graph with hubs, loops and isolated cells."""
    torch.manual_seed(n_cells)
    masks = [torch.rand(shape) < 0.25 for shape in [(70, 41), (19, 70), (5, 19)]]
    options |= {"conv": "gcn", "keep_own": True} if options.get("conv") == "own" else {}
    encoder = PathwayEncoder(masks, **{"dropout": 0} | options)
    for value in [*encoder.parameters(), *(b for name, b in encoder.named_buffers() if "running" in name)]:
        value.data.uniform_(0.2, 1) if value.ndim == 1 and (value == 1).all() else value.data.normal_(std=0.5)
    x = torch.randn(n_cells, 41) * (torch.rand(n_cells, 41) < 0.3)
    edges = (torch.rand(2, 4 * n_cells) ** 2 * (n_cells - 1)).long()
    return encoder, x, CellGraph(edges, n_cells)


def results(encoder, x, graph, layout):
    x = x.to(encoder.blocks[0].bias.dtype)
    dense = (x - 0.3).requires_grad_()
    tiles = SparseTiles.from_csr(x.to_sparse_csr(), offset=torch.full((41,), -0.3))
    top = encoder(dense if layout == "dense" else tiles, graph)
    top.backward(torch.linspace(-1, 2, top.numel()).view_as(top).cos())
    grads = {name: parameter.grad for name, parameter in encoder.named_parameters()}
    return {"top": top, "x": dense.grad, **grads, **encoder.state_dict()}, grads


@pytest.mark.parametrize(("n_cells", "layout"), [(7, "sparse"), (601, "sparse"), (131, "dense")])
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize(("norm", "training"), [(None, True), ("layer", True), ("batch", True), ("batch", False)])
@pytest.mark.parametrize(("conv", "n_heads"), OPERATORS)
def test_kernels_equal_plain_torch_in_double_precision(conv, n_heads, norm, training, activation, n_cells, layout):
    encoder, x, graph = case(n_cells, conv=conv, n_heads=n_heads, norm=norm, activation=activation)
    oracle = copy.deepcopy(encoder.train(training)).double()
    ours, theirs = results(encoder, x, graph, layout), results(oracle, x, graph, layout)
    assert "Fused" in ours[0]["top"].grad_fn.name()
    assert "Fused" not in theirs[0]["top"].grad_fn.name()
    assert_close(ours[0], theirs[0], check_dtype=False, rtol=1e-3, atol=2e-4)
    largest = max(grad.abs().max() for grad in theirs[1].values())
    assert_close(ours[1], theirs[1], check_dtype=False, rtol=1e-3, atol=1e-4 * largest.item())


@pytest.mark.parametrize(("conv", "n_heads"), OPERATORS)
def test_propagation_alone_equals_plain_torch(conv, n_heads):
    encoder, x, graph = case(300, conv=conv, n_heads=n_heads)
    block = encoder.blocks[0]
    with torch.no_grad():
        ours = block.propagate(block.linear(x), graph)
        with plain_torch():
            assert_close(ours, block.propagate(block.linear(x), graph))


def test_messages_and_their_gradients_repeat_exactly():
    encoder, x, graph = case(601, conv="mpnn")
    first, second = (results(copy.deepcopy(encoder), x, graph, "dense") for _ in range(2))
    assert_close(first, second, atol=0, rtol=0)


def identity_block(width, conv=None, **options):
    return PathwayBlock(MaskedLinear(torch.eye(width), init="ones"), conv=conv, **options)


def test_tanh_is_accurate_everywhere_and_keeps_nan():
    x = torch.cat([torch.linspace(-12, 12, 100_001), torch.tensor([1e-20, 1e30, -torch.inf, torch.nan])])[:, None]
    assert_close(identity_block(1, dropout=0).activate(x), x.tanh(), atol=0, rtol=1e-6, equal_nan=True)


@pytest.mark.parametrize("norm", [None, "batch", "layer"])
@pytest.mark.parametrize("activation", ["tanh", "relu"])
@pytest.mark.parametrize("conv", [None, "mpnn"])
def test_dropout_has_the_gradient_of_its_own_mask(conv, activation, norm):
    torch.manual_seed(0)
    block = identity_block(37, conv=conv, dropout=0.3, activation=activation, norm=norm)
    x, graph = torch.randn(300, 37).requires_grad_(), CellGraph(torch.randint(300, (2, 900)), 300)
    ours, probe = block(x, graph), torch.randn(300, 37)
    block.dropout.eval()
    with plain_torch():
        theirs = block(x, graph) * (ours != 0) / 0.7
    assert_close(ours, theirs)
    assert_close(torch.autograd.grad(ours, x, probe), torch.autograd.grad(theirs, x, probe))


def test_dropout_is_fair_independent_and_seeded():
    block, x = identity_block(64, dropout=0.3), torch.ones(20_000, 64)
    torch.manual_seed(0)
    first, second = (block(x) == 0).float(), (block(x) == 0).float()
    assert (first.mean(dim=0) - 0.3).abs().max() < 0.015
    columns = torch.cat([first[1:], first[:-1], second[1:]], dim=1)
    assert (torch.corrcoef(columns.T) - torch.eye(192)).abs().max() < 0.04
    torch.manual_seed(0)
    assert torch.equal((block(x) == 0).float(), first)


def test_a_buffer_is_reused_only_once_nothing_sees_it():
    with kernel_threads():
        view = torch.from_numpy(jit.empty(50, 40))[3:]
        address = view.untyped_storage().data_ptr()
        other = jit.empty(50, 40)
        assert other.ctypes.data != address
        del view
        assert jit.empty(49, 40).ctypes.data == address
    assert not jit._idle


def test_concurrent_calls_do_not_disturb_each_other():
    encoder, x, graph = case(601, conv="gat", n_heads=3)
    inputs = [x * scale for scale in range(1, 9)]
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(lambda each: encoder(each, graph), inputs))
    assert_close(together, [encoder(each, graph) for each in inputs], atol=0, rtol=0)


def test_thread_settings_are_respected_and_restored():
    def shares():
        return threads.run(lambda start, stop: (start, stop), 10, 10)

    n_torch, n_numba = torch.get_num_threads(), numba.get_num_threads()
    try:
        for torch_limit, numba_limit in [(1, n_numba), (2, 1), (2, n_numba)]:
            torch.set_num_threads(torch_limit)
            numba.set_num_threads(numba_limit)
            with kernel_threads():
                assert (len(shares()), torch.get_num_threads()) == (min(torch_limit, numba_limit), 1)
            assert (len(shares()), torch.get_num_threads()) == (min(torch_limit, numba_limit), torch_limit)
    finally:
        numba.set_num_threads(n_numba)
        torch.set_num_threads(n_torch)


@pytest.mark.parametrize("writable", [True, False])
def test_compiled_code_is_cached_and_works_without_a_cache(tmp_path, writable):
    folder = tmp_path / "cache"
    if not writable:
        if not hasattr(numba.config, "CACHE_LOCATOR_CLASSES"):
            pytest.skip("This numba cannot be kept from its other cache folders")
        folder.write_text("a file, so that no folder can be made here")
    code = (
        "import torch; from scbinn.nn import MaskedLinear; from scbinn.nn._kernels._linear import dense_forward as f;"
        "print(MaskedLinear(torch.ones(1, 4), init='ones')(torch.ones(1, 4)).item(), len(f.stats.cache_hits))"
    )
    env = os.environ | {"NUMBA_CACHE_DIR": str(folder), "NUMBA_CACHE_LOCATOR_CLASSES": "UserProvidedCacheLocator"}
    runs = [subprocess.check_output([sys.executable, "-c", code], env=env, text=True) for _ in range(1 + writable)]
    np.testing.assert_array_equal(runs[-1].split(), ["2.0", str(int(writable))])


def test_each_tile_has_every_feature_once_and_its_shortest_runs_first():
    torch.manual_seed(0)
    x = torch.randn(600, 30) * (torch.rand(600, 30) < torch.linspace(0, 1, 30)[torch.randperm(30)])
    tiles = SparseTiles.from_csr(x.to_sparse_csr())
    lengths = tiles.starts.diff().view(3, 30)
    assert (lengths.diff() >= 0).all()
    for rows, features, own in zip(x.split(256), tiles.features.view(3, 30), lengths, strict=True):
        assert sorted(features.tolist()) == list(range(30))
        assert own.equal(rows[:, features].count_nonzero(dim=0))
    assert tiles.by_cell.to_dense().equal(x)


@pytest.mark.parametrize("was_collecting", [True, False])
@pytest.mark.parametrize("module", ["scbinn.example", "other"])
def test_garbage_is_not_collected_while_our_own_kernels_compile(was_collecting, module):
    seen = []

    @numba.extending.intrinsic
    def fail(_):
        seen.append(gc.isenabled())
        raise numba.TypingError("This is as far as it goes.")

    def function():
        fail()

    function.__module__ = module
    (gc.enable if was_collecting else gc.disable)()
    try:
        with pytest.raises(numba.TypingError):
            numba.njit(function)()
        assert gc.isenabled() == was_collecting
    finally:
        gc.enable()
    assert set(seen) == {was_collecting and module == "other"}
