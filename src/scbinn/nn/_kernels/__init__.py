"""Fused CPU kernels with hand-written gradients. `nn/_ops.py` does the same in plain torch, and is their oracle."""

from ._autograd import (
    BlockSettings,
    dense_edge_sums,
    dense_linear,
    fused_block,
    gated_messages,
    propagated,
    tiled_linear,
)
from ._runtime import applies, kernel_threads, one_job, plain_torch

__all__ = [
    "BlockSettings",
    "applies",
    "dense_edge_sums",
    "dense_linear",
    "fused_block",
    "gated_messages",
    "kernel_threads",
    "one_job",
    "plain_torch",
    "propagated",
    "tiled_linear",
]
