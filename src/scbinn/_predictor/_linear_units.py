"""The values of a linear path's units, which its forward pass has no need to compute."""

from collections.abc import Callable

import numpy as np
import torch
from scipy import sparse
from torch import Tensor

from scbinn._batching import BranchBatch
from scbinn._priors import Hierarchy
from scbinn.nn import _ops
from scbinn.nn._pattern import Pattern

from ._linear_path import LinearPath


def linear_units(path: LinearPath, hierarchy: Hierarchy, level: int, spread: float) -> Callable[[BranchBatch], Tensor]:
    """Return a function for (cells x scales x units): what a level's units add to the log-odds, value or risk."""
    reach = hierarchy.reaches()[level - 1].sorted_indices()
    units, features = reach.nonzero()
    n_outputs = path.bias.shape[1]
    # A value or a risk has the routes of "low" and of "high", which are the same.
    shares = np.column_stack([_shares(path, hierarchy, level, code)[units, features] for code in range(n_outputs)])
    by_output = path.coefficients.cpu().numpy()[features] * shares[:, None] * spread
    contrasts = _contrasts(by_output, units, reach.shape[0])
    by_variant = torch.from_numpy(np.einsum("evo,eo->ve", by_output, contrasts[units])).to(path.bias).contiguous()
    pattern = Pattern(torch.from_numpy(units), torch.from_numpy(features), reach.shape).to(path.bias.device)

    def values(batch: BranchBatch) -> Tensor:
        variants = (_ops.linear(batch.x, pattern, weights) for weights in by_variant)
        if path.pooling is None:
            return torch.stack(list(variants), dim=1)
        types = torch.zeros_like(batch.cells) if batch.types is None else batch.types
        by_type = (variant * (types == code)[:, None] for code, variant in enumerate(variants))
        return sum(by_type, torch.zeros(()))[:, None]

    return values


def _shares(path: LinearPath, hierarchy: Hierarchy, level: int, code: int) -> sparse.csr_array:
    """Return (units x features): how much of each feature's weight for one class passes through each unit."""
    product = sparse.eye_array(hierarchy.masks[0].shape[1], format="csr")
    for mask, shares in zip(hierarchy.masks[:level], path.shares(code), strict=False):
        product = sparse.csr_array((shares.cpu().numpy(), mask.nonzero()), mask.shape) @ product
    return product


def _contrasts(by_output: np.ndarray, units: np.ndarray, n_units: int) -> np.ndarray:
    """Return (units x outputs): the classes that each unit tells apart most, as weights that sum to 1 a side."""
    n_outputs = by_output.shape[2]
    if n_outputs == 1:
        return np.ones((n_units, 1))
    centred = by_output - by_output.mean(axis=2, keepdims=True)
    products = np.zeros((n_units, n_outputs, n_outputs))
    np.add.at(products, units, np.einsum("evo,evp->eop", centred, centred))
    axes = np.linalg.eigh(products)[1][:, :, -1]
    axes *= np.where(axes[:, -1:] < 0, -1, 1)
    return 2 * axes / np.abs(axes).sum(axis=1, keepdims=True)
