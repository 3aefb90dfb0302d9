"""The same network as dense masked weights in PyTorch Geometric's own layers."""

import copy

import torch
from torch import nn
from torch_geometric.nn import GATConv, GCNConv, MessagePassing
from torch_geometric.utils import add_remaining_self_loops


class MessageConv(MessagePassing):
    def __init__(self, n_in, n_out):
        super().__init__(aggr="mean")
        self.lin = nn.Linear(n_in, n_out, bias=False)
        self.bias, self.own, self.mean, self.receiver, self.sender = (
            nn.Parameter(torch.zeros(n_out)) for _ in range(5)
        )

    def forward(self, x, edge_index):
        return self.propagate(add_remaining_self_loops(edge_index, num_nodes=len(x))[0], z=self.lin(x))

    def message(self, z_i, z_j, edge_index_i, edge_index_j):
        gate = torch.tanh(self.receiver * z_i + self.sender * z_j)
        return (self.mean + gate * (edge_index_i != edge_index_j)[:, None]) * z_j

    def update(self, inputs, z):
        return self.own * z + inputs + self.bias


class DenseBlock(nn.Module):
    def __init__(self, block, mask, conv, n_heads):
        super().__init__()
        n_out, n_in = mask.shape
        self.mask, self.conv = mask.bool(), conv
        self.layer = {
            None: lambda: nn.Linear(n_in, n_out),
            "gcn": lambda: GCNConv(n_in, n_out),
            "gat": lambda: GATConv(n_in, n_out // n_heads, heads=n_heads),
            "mpnn": lambda: MessageConv(n_in, n_out),
        }[conv]().to(block.bias.dtype)
        self.weight = self.layer.lin.weight if conv else self.layer.weight
        with torch.no_grad():
            self.weight.zero_()[self.mask] = block.linear.edge_weights()
            self.layer.bias.copy_(block.bias)
            if conv == "gat":
                self.layer.att_dst.copy_(block.propagation.receiver)
                self.layer.att_src.copy_(block.propagation.sender)
            if conv == "mpnn":
                for name, parameter in block.propagation.named_parameters():
                    self.layer.get_parameter(name).copy_(parameter)
        self.own = block.propagation.own_share() if conv == "gcn" else None
        self.norm, self.activation = copy.deepcopy(block.norm), copy.deepcopy(block.activation)

    def forward(self, h, edge_index):
        z = self.layer(h, edge_index) if self.conv else self.layer(h)
        if self.own is not None:
            z = (1 - self.own.detach()) * z + self.own.detach() * (self.layer.lin(h) + self.layer.bias)
        return self.activation(self.norm(z))


def dense_blocks(encoder, masks, conv):
    """Repeat the first mask for each head, and make the later ones block-diagonal."""
    n_heads = encoder.n_heads
    widened = [masks[0].repeat(n_heads, 1), *(torch.block_diag(*[mask] * n_heads) for mask in masks[1:])]
    pairs = zip(encoder.blocks, widened, strict=True)
    return nn.ModuleList(DenseBlock(block, mask, conv, n_heads) for block, mask in pairs).train(encoder.training)


def dense_means(weights, hops):
    """Return (scales x receivers x senders) for a tissue's graph."""
    both_ways = torch.maximum(weights, weights.T)
    onward = both_ways + both_ways.amax(dim=1).diag()
    direct, onward = (matrix / matrix.sum(dim=1, keepdim=True) for matrix in (weights, onward))
    return torch.stack([torch.eye(len(weights)).to(weights), *(direct @ onward.matrix_power(n - 1) for n in hops)])


def dense_scale_head(head, states, means):
    mixed = torch.einsum("src,eck,skm->erm", means, states.relu() - head.centre, head.slopes) + head.bias
    n_outputs = head.output.out_features
    return mixed[..., :n_outputs] + mixed[..., n_outputs:].relu() @ head.output.weight.T


class DenseLinearPath:
    """The first branch's linear path, layer by layer along the first class's routes, with a dense graph."""

    def __init__(self, network, masks, means):
        self.means = means
        self.network, self.path = network, network.paths["0"]
        self.layers = [torch.zeros_like(mask) for mask in masks]
        for layer, mask, shares in zip(self.layers, masks, self.path.shares(0), strict=True):
            layer[mask.bool()] = shares

    def lanes(self, x):
        """Return (examples x cells x features x lanes), with a lane for each number of hops and output."""
        return x[..., None] * self.path.coefficients.flatten(1)

    def upwards(self, lanes, depth):
        return torch.einsum("uf,ecfl->ecul", self.layers[depth], lanes)

    def outputs(self, lanes, nonlinear):
        by_hops = (lanes.sum(dim=2).unflatten(2, self.path.bias.shape) + self.path.bias).unbind(2)
        linear = sum(mean @ scores for mean, scores in zip(self.means, by_hops, strict=True))
        return self.network.intercepts + linear + self.network.network_weight * nonlinear
