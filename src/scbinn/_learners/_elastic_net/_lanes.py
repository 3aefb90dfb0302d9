"""Sums within each lane of (rows x penalties x fits x scores), which come as (1 x penalties x fits x 1)."""

from torch import Tensor


def total(values: Tensor) -> Tensor:
    """Add up."""
    return values.sum(dim=0, keepdim=True).sum(dim=-1, keepdim=True)


def dot(left: Tensor, right: Tensor) -> Tensor:
    """Add up the products."""
    return total(left * right)
