import itertools
import math
from collections import Counter
from functools import cache

import numba
import numpy as np
import pytest
from scipy import sparse
from sklearn.metrics import adjusted_rand_score

from scbinn.kg._modules._sbm import _merges, _search, block_model, length
from scbinn.kg._modules._sbm._combinatorics import log_partitions, tabulate
from scbinn.kg._modules._sbm._counts import as_graph, count
from scbinn.kg._modules._sbm._length import matrix_cost
from scbinn.kg._modules._sbm._merges import merge_delta
from scbinn.kg._modules._sbm._moves import as_state, sweep
from scbinn.kg._modules._sbm._proposals import list_members


def description_length(layers, blocks):
    graph = as_graph(layers)
    return length(graph, count(graph, blocks))


def layer(n_nodes, edges):
    a, b = np.array([edge for edge in edges if edge[0] != edge[1]], dtype=int).reshape(-1, 2).T
    matrix = sparse.csr_array((np.ones(len(a)), (a, b)), shape=(n_nodes, n_nodes))
    return sparse.csr_array((matrix + matrix.T) > 0, dtype=np.float32)


def planted(blocks, affinity, rng, mean_degree=14):
    """A layer whose expected degrees have a power-law tail."""
    weights = np.minimum(1 + rng.pareto(1.8, len(blocks)), 15)
    rates = np.outer(weights, weights) * np.asarray(affinity)[blocks][:, blocks]
    drawn = rng.random(rates.shape) < rates * mean_degree * len(blocks) / rates.sum()
    return layer(len(blocks), np.argwhere(np.triu(drawn)))


def small_case(seed):
    """Layers from empty to dense, and blocks from one to nearly a block per node."""
    rng = np.random.default_rng(seed)
    n = rng.integers(4, 25)
    layers = [layer(n, rng.integers(n, size=(n_edges, 2))) for n_edges in rng.choice([0, 2, n, 5 * n], 1 + seed % 3)]
    return layers, rng.integers(rng.integers(1, n), size=n), rng


@cache
def partitions(m, n):
    return 1 if m == 0 else 0 if m < 0 or n == 0 else partitions(m, n - 1) + partitions(m - n, n)


def plain_length(layers, blocks):
    """The formulas in whole numbers, with one logarithm at the end."""
    factorial, comb, prod = math.factorial, math.comb, math.prod
    groups = [np.flatnonzero(blocks == block) for block in set(blocks)]
    n, b = len(blocks), len(groups)
    above, below = n * comb(n - 1, b - 1) * factorial(n), prod(factorial(len(group)) for group in groups)
    for matrix in (matrix.toarray().astype(int) for matrix in layers if matrix.nnz):
        degrees, n_edges = matrix.sum(axis=1), int(matrix.sum()) // 2
        below *= prod(map(factorial, degrees))
        for group in groups:
            ends = degrees[group].sum()
            above *= factorial(ends) * partitions(ends, len(group)) * factorial(len(group))
            below *= prod(map(factorial, Counter(degrees[group]).values()))
        filled = 0
        for r, s in itertools.combinations_with_replacement(groups, 2):
            edges = matrix[np.ix_(r, s)].sum()
            below *= prod(range(edges, 0, -2)) if r is s else factorial(edges)
            filled += bool(edges)
        active = sum(bool(degrees[group].any()) for group in groups)
        pairs = comb(active + 1, 2)
        above *= b * comb(b, active) * min(pairs, n_edges) * comb(pairs, filled) * comb(n_edges - 1, filled - 1)
    return math.log(above) - math.log(below)


@pytest.mark.parametrize("seed", range(20))
def test_length_matches_the_formulas(seed):
    layers, blocks, _ = small_case(seed)
    assert description_length(layers, blocks) == pytest.approx(plain_length(layers, blocks), abs=1e-8)


def test_lengths_are_those_of_a_code():
    pairs = list(itertools.combinations(range(4), 2))
    labelled = [b for b in itertools.product(range(4), repeat=4) if len(set(b)) == max(b) + 1]
    graphs = [[layer(4, edges)] for edges in itertools.combinations(pairs, 2)]
    assert 0.1 < sum(math.exp(-description_length(g, b)) for g in graphs for b in labelled) <= 1


def test_pairs_that_a_relation_never_joins_cost_little():
    flat = math.log(math.comb(40 * 41 // 2 + 50_000 - 1, 50_000))
    assert matrix_cost(tabulate(1), 40, 40, 20 * 20, 50_000) < 0.75 * flat
    assert matrix_cost(tabulate(1), 40, 40, 40 * 41 // 2, 50_000) < 1.01 * flat


def test_partitions_of_large_integers():
    logs, ways = tabulate(1), np.eye(1, 3001)[0]
    for n in range(1, 3001):
        for start in range(n, 3001, n):
            ways[start : start + n] += ways[start - n : min(start, 3001 - n)]
        for m in (1023, 1024, 3000):
            assert log_partitions(logs, m, n) == pytest.approx(math.log(ways[m]), abs=0.03 + 0.2 / n)


@numba.njit
def compiled_merge_delta(graph, counts, r, s):
    """As plain Python, it would take a sum of two truth values for their `or`."""
    return merge_delta(graph, counts, r, s)


@pytest.mark.parametrize("seed", range(12))
def test_merge_deltas_match_recomputation(seed):
    layers, blocks, _ = small_case(seed)
    graph = as_graph(layers)
    counts, before = count(graph, blocks), plain_length(layers, blocks)
    for r, s in itertools.permutations(range(len(counts.sizes)), 2):
        after = description_length(layers, np.where(counts.blocks == r, s, counts.blocks))
        assert compiled_merge_delta(graph, counts, r, s) == pytest.approx(after - before, abs=1e-8)


@pytest.mark.parametrize("temperature", [0.0, 100.0])
def test_move_deltas_match_recomputation(temperature):
    changes = []
    for layers, blocks, rng in map(small_case, range(12)):
        graph = as_graph(layers)
        counts = count(graph, blocks)
        state, before = as_state(graph, counts), description_length(layers, blocks)
        for node in rng.integers(len(blocks), size=(30, 1)):
            changes.append(sweep(graph, state, list_members(counts), node, temperature, rng))
            after = description_length(layers, state.blocks)
            assert changes[-1] == pytest.approx(after - before, abs=1e-8)
            before = after
    assert min(changes) < -1
    assert (max(changes) > 0) == (temperature > 0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize(
    "affinity",
    [np.eye(4) * [1, 2, 4, 8] + 0.05, np.eye(4, k=1) + np.eye(4, k=-1) + 0.01],
    ids=["assortative", "disassortative"],
)
def test_recovers_unequal_blocks(affinity, seed):
    rng = np.random.default_rng(seed)
    truth = rng.permutation(np.repeat(range(4), [600, 300, 150, 75]))
    layers = [planted(truth, affinity, rng, mean_degree=20)]
    blocks, nats = block_model(layers, rng)
    assert set(blocks) == {0, 1, 2, 3}
    assert adjusted_rand_score(truth, blocks) > 0.9
    assert nats == pytest.approx(description_length(layers, blocks))
    assert nats <= description_length(layers, truth) + 1e-6


def test_relations_reveal_together_what_neither_does_alone():
    rng = np.random.default_rng(0)
    truth = np.repeat(range(4), [160, 120, 80, 40])
    layers = [planted(half, np.eye(2) + 0.05, rng) for half in (truth // 2, truth % 2)]
    assert [block_model([one], rng)[0].max() for one in layers] == [1, 1]
    assert adjusted_rand_score(truth, block_model(layers, rng)[0]) > 0.95


def test_relations_that_cancel_when_pooled_stay_apart():
    rng = np.random.default_rng(0)
    truth = np.repeat(range(2), 150)
    layers = [
        layer(300, np.argwhere(rng.random((300, 300)) < 0.02 * p[truth][:, truth])) for p in (np.eye(2), 1 - np.eye(2))
    ]
    assert not block_model([layers[0] + layers[1]], rng)[0].any()
    assert adjusted_rand_score(truth, block_model(layers, rng)[0]) > 0.95


@pytest.mark.parametrize("mean_degree", [2, 10])
def test_random_graphs_have_one_block(mean_degree):
    rng = np.random.default_rng(0)
    uniform = layer(600, rng.integers(600, size=(300 * mean_degree, 2)))
    degrees = np.minimum((1 + rng.pareto(1.8, 600)) * mean_degree / 2, 70).astype(int)
    stubs = rng.permutation(np.repeat(range(600), degrees))
    configured = layer(600, zip(stubs[::2], stubs[1::2], strict=False))
    for layers in [uniform], [configured], [uniform, configured]:
        assert not block_model(layers, rng)[0].any()


@pytest.mark.parametrize(
    ("n_nodes", "edges"),
    [(1, []), (2, []), (2, [(0, 1)]), (1500, []), (1500, [(i, i + 1) for i in range(0, 1500, 2)])],
    ids=["one node", "two nodes", "one edge", "no edges", "pairs"],
)
def test_graphs_without_structure(n_nodes, edges):
    layers = [layer(n_nodes, edges)]
    blocks, nats = block_model(layers, np.random.default_rng(0))
    assert blocks.tolist() == [0] * n_nodes
    assert nats == pytest.approx(description_length(layers, blocks))


def cliques(n_cliques, size, n_isolated=0):
    edges = [pair for c in range(n_cliques) for pair in itertools.combinations(range(c * size, (c + 1) * size), 2)]
    return layer(n_cliques * size + n_isolated, edges)


def test_components_beside_isolated_nodes():
    blocks, _ = block_model([cliques(30, 12, n_isolated=40)], np.random.default_rng(0))
    assert adjusted_rand_score(np.repeat(range(30), 12), blocks[:360]) == 1
    assert len(set(blocks[360:])) == 1


def test_leaves_that_all_want_one_partner_merge_in_a_few_rounds(monkeypatch):
    rounds = []
    monkeypatch.setattr(_merges, "count", lambda *args: rounds.append(1) or count(*args))
    graph = as_graph([layer(2000, [(0, leaf) for leaf in range(2000)])])
    counts = count(graph, np.minimum(np.arange(2000), 500))
    assert len(_merges.merge(graph, counts, 350, np.random.default_rng(0)).sizes) <= 400
    assert len(rounds) <= 5


def test_dense_tables_respect_the_cap(monkeypatch):
    shapes = []

    def recording(graph, counts):
        shapes.append(counts.ends.shape)
        return as_state(graph, counts)

    monkeypatch.setattr(_search, "as_state", recording)
    monkeypatch.setattr(_search, "_MAX_CELLS", 2 * 8 * 8)
    blocks, _ = block_model([cliques(20, 12)] * 2, np.random.default_rng(0))
    assert max(shapes) == (8, 2)
    assert 4 < len(set(blocks)) <= 8


def test_a_seed_fixes_the_result_whatever_the_weights_and_empty_layers():
    rng = np.random.default_rng(0)
    plain = planted(np.repeat(range(3), 100), np.eye(3) + 0.1, rng, mean_degree=8)
    first, second = (block_model(x, np.random.default_rng(1)) for x in ([plain], [layer(300, []), plain * 2.5]))
    assert first[0].any()
    assert (first[0].tolist(), first[1]) == (second[0].tolist(), second[1])


def test_bad_arguments():
    with pytest.raises(ValueError, match="at least one relation"):
        block_model([], np.random.default_rng(0))
