"""What a user would otherwise train, on the same masks: each function returns the network's forward pass."""

from collections.abc import Callable

import numpy as np
import pandas as pd
import torch
from anndata import AnnData
from scipy import sparse
from torch import Tensor, nn
from torch.nn.utils import prune

import scbinn as sb

Network = tuple[nn.Module, Callable[[Tensor], Tensor]]


def standardized(adata: AnnData) -> Tensor:
    """Return dense z-scores, as these networks take them."""
    x = torch.from_numpy(np.nan_to_num(adata.X.toarray() if sparse.issparse(adata.X) else adata.X, copy=False))
    x.log1p_().sub_(x.mean(dim=0))
    return x.div_((torch.linalg.vector_norm(x, dim=0) / len(x) ** 0.5).clamp(min=1e-6))


def pyg(adata: AnnData, encoder: sb.Encoder) -> Network:
    """Build the paper's formulation: PyG layers with pruned dense weights.

    The GCN gets a sparse adjacency that is normalised once, which is PyG's fastest form. GATConv has no such form.
    """
    from torch_geometric.nn import GATConv, GCNConv
    from torch_geometric.nn.conv.gcn_conv import gcn_norm
    from torch_geometric.utils import to_torch_csr_tensor

    graph = torch.from_numpy(np.stack(adata.obsp["graph_connectivities"].nonzero()[::-1])).long()
    if encoder.conv == "gcn":
        edges, weights = gcn_norm(graph, num_nodes=adata.n_obs)
        graph = to_torch_csr_tensor(edges.flip(0), weights, adata.n_obs)
    convs, after, heads = nn.ModuleList(), nn.ModuleList(), encoder.n_heads
    for level, mask in enumerate(torch.from_numpy(mask.toarray()) for mask in sb.get.masks(adata)):
        wide = torch.block_diag(*[mask] * heads) if level else mask.repeat(heads, 1)
        n_out, n_in = wide.shape
        conv = GCNConv(n_in, n_out, normalize=False) if encoder.conv == "gcn" else GATConv(n_in, len(mask), heads)
        prune.custom_from_mask(conv.lin, "weight", wide)
        convs.append(conv)
        norm = nn.LayerNorm(n_out) if encoder.norm == "layer" else nn.BatchNorm1d(n_out)
        after.append(nn.Sequential(norm, nn.ReLU(inplace=True), nn.Dropout(encoder.dropout)))
    head = nn.Linear(n_out, 2)

    def forward(h: Tensor) -> Tensor:
        for conv, rest in zip(convs, after, strict=True):
            h = rest(conv(h, graph))
        return head(h)

    return nn.ModuleList([convs, after, head]), forward


def binn(adata: AnnData, encoder: sb.Encoder) -> Network:
    """Build the `binn` package's layers. Its public constructor would lay out masks of its own."""
    from binn.model.binn import _generate_sequential

    masks = [pd.DataFrame(mask.T.toarray().astype(np.float32)) for mask in sb.get.masks(adata)]
    sizes = [len(masks[0]), *(mask.shape[1] for mask in masks)]
    network = _generate_sequential(sizes, masks, activation="relu", n_outputs=2, dropout=encoder.dropout)
    return network, network


def kpnn2(adata: AnnData, encoder: sb.Encoder) -> Network:
    """Assemble the paper's block from `kpnn2`'s layer with one weight per edge."""
    from kpnn2 import PackedLinear

    layers: list[nn.Module] = []
    for mask in sb.get.masks(adata):
        targets, sources = (torch.from_numpy(side).long() for side in mask.nonzero())
        linear = PackedLinear(sources, targets, *mask.shape)
        layers += [linear, nn.BatchNorm1d(mask.shape[0]), nn.ReLU(inplace=True), nn.Dropout(encoder.dropout)]
    network = nn.Sequential(*layers, nn.Linear(mask.shape[0], 2))
    return network, network
