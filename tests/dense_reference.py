"""The same network as dense masked weights in PyTorch Geometric's own layers."""

import copy

import torch
from torch import nn
from torch_geometric.nn import GATConv, GCNConv


class DenseBlock(nn.Module):
    def __init__(self, block, mask, conv, n_heads):
        super().__init__()
        n_out, n_in = mask.shape
        self.mask, self.conv = mask.bool(), conv
        self.layer = {
            None: lambda: nn.Linear(n_in, n_out),
            "gcn": lambda: GCNConv(n_in, n_out),
            "gat": lambda: GATConv(n_in, n_out // n_heads, heads=n_heads),
        }[conv]().to(block.bias.dtype)
        self.weight = self.layer.lin.weight if conv else self.layer.weight
        with torch.no_grad():
            self.weight.zero_()[self.mask] = block.linear.edge_weights()
            self.layer.bias.copy_(block.bias)
            if conv == "gat":
                self.layer.att_dst.copy_(block.propagation.receiver)
                self.layer.att_src.copy_(block.propagation.sender)
        self.norm, self.activation = copy.deepcopy(block.norm), copy.deepcopy(block.activation)

    def forward(self, h, edge_index):
        return self.activation(self.norm(self.layer(h, edge_index) if self.conv else self.layer(h)))


def dense_blocks(encoder, masks, conv):
    """Repeat the first mask for each head, and make the later ones block-diagonal."""
    n_heads = encoder.n_heads
    widened = [masks[0].repeat(n_heads, 1), *(torch.block_diag(*[mask] * n_heads) for mask in masks[1:])]
    pairs = zip(encoder.blocks, widened, strict=True)
    return nn.ModuleList(DenseBlock(block, mask, conv, n_heads) for block, mask in pairs).train(encoder.training)
