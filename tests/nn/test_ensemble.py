import pytest
import torch
from torch import nn
from torch_geometric.nn import aggr

from scbinn.nn import AttentionPooling, Ensemble, MaskedLinear, MaxPooling, MeanPooling, MomentsPooling, SparseTiles


def cells(seed):
    torch.manual_seed(seed)
    samples = torch.randint(5, (40,))
    return torch.randn(40, 3, requires_grad=True), samples.where(samples != 2, 0)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", [MeanPooling, MaxPooling, MomentsPooling, AttentionPooling])
def test_pooling_and_its_gradient_equal_pytorch_geometrics(kind, seed):
    (z, samples), pooling = cells(seed), kind(3)
    reference = {
        MeanPooling: aggr.MeanAggregation,
        MaxPooling: aggr.MaxAggregation,
        MomentsPooling: lambda: aggr.MultiAggregation(["mean", "var"]),
        AttentionPooling: lambda: aggr.AttentionalAggregation(pooling.score),
    }[kind]()
    ours, theirs = pooling(z, samples, 6), reference(z, samples, dim_size=6)
    torch.testing.assert_close(ours, theirs)
    assert not ours[[2, 5]].any()
    torch.testing.assert_close(*(torch.autograd.grad(each.square().sum(), z)[0] for each in (ours, theirs)))
    order = torch.randperm(120) % 40
    torch.testing.assert_close(pooling(z[order], samples[order], 6), ours)


def test_the_ensemble_is_the_papers_head_pooling_and_fusion():
    (z, samples), encoders = cells(0), {"a.b": nn.Linear(3, 4), "train": nn.Sequential(nn.Linear(3, 6), nn.Tanh())}
    ensemble = Ensemble(encoders, 2, pool="attention").eval()
    nn.init.normal_(ensemble.fusion.absence)
    index = {"a.b": samples, "train": samples.where(samples != 1, -1)}
    parts = []
    for (name, encoder), head, pooling in zip(encoders.items(), ensemble.heads, ensemble.pools, strict=True):
        groups = [head(encoder(z[index[name] == sample])) for sample in range(5)]
        pooled = torch.stack([pooling.score(each).softmax(dim=0)[:, 0] @ each for each in groups])
        parts.append((pooled, torch.tensor([[float(len(each) > 0)] for each in groups])))
    embeddings, bits = (torch.cat(each, dim=1) for each in zip(*parts, strict=True))
    assert embeddings.shape == (5, 64)
    expected = ensemble.fusion(embeddings, bits)
    torch.testing.assert_close(ensemble(dict.fromkeys(encoders, z), index), expected)
    torch.testing.assert_close(ensemble({"a.b": z}, index, 5)[1], expected[1])


def test_without_pooling_rows_are_cells():
    z, _ = cells(0)
    alone = Ensemble({"only": nn.Linear(3, 4)}, 2)
    torch.testing.assert_close(alone({"only": z}), alone.heads[0](alone.encoder("only")(z)))
    both, order = Ensemble({"a": nn.Linear(3, 4), "b": nn.Linear(3, 5)}, 1).eval(), torch.randperm(40)
    torch.testing.assert_close(both({"a": z, "b": z[order]}, {"a": None, "b": order}), both({"a": z, "b": z}))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Ensemble({"a": nn.Tanh()}, 2), "out_features"),
        (lambda: Ensemble({"a": nn.Linear(1, 1)}, 2, pool="sum"), "pool='sum'"),
        (lambda: Ensemble({"a": nn.Linear(1, 1)}, 2)({"b": torch.ones(1, 1)}), "the branches are"),
        (lambda: Ensemble({"a": nn.Linear(1, 1)}, 2, pool="max")({"a": torch.ones(1, 1)}), "needs an index"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("density", [0.05, 1])
@pytest.mark.parametrize("kind", ["dense", "tiles", "gaps"])
def test_crowded_masks_and_unmeasured_blocks_equal_a_dense_product(kind, density):
    torch.manual_seed(0)
    mask, x, offset = torch.rand(70, 90) < density, torch.randn(300, 90) * (torch.rand(300, 90) < 0.2), torch.randn(90)
    lacking, spans = (torch.rand(300, 2) < 0.3).float(), torch.eye(2).repeat_interleave(45, dim=1)
    measured = 1 - lacking @ spans if kind == "gaps" else 1
    dense, tiles = (
        ((x + offset) * measured).requires_grad_(),
        SparseTiles.from_csr((x * measured).to_sparse_csr(), offset=offset),
    )
    inputs = {"dense": dense, "tiles": tiles, "gaps": SparseTiles(**vars(tiles) | {"gaps": (lacking, spans)})}[kind]
    layer = MaskedLinear(mask)
    ours, theirs = layer(inputs), dense @ torch.zeros(70, 90).masked_scatter(mask, layer.weight).T
    torch.testing.assert_close(ours, theirs)
    leaves = [layer.weight, dense] if kind == "dense" else [layer.weight]
    torch.testing.assert_close(*(torch.autograd.grad(z.square().mean(), leaves) for z in (ours, theirs)))
