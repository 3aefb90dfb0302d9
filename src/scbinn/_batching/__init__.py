"""Cutting a dataset into batches with halos, loading them, and the memory that they take."""

from ._coverage import Coverage, Scope
from ._loader import MIN_BUDGET_BYTES, Batch, Batches, BranchBatch, LoadedData
from ._memory import MemoryEstimate, available_bytes, too_large
from ._partition import partition_graph
from ._planning import BatchPlan, plan_batches, plan_minibatches
from ._rows import sparse_tensor
from ._spill import ScratchFile, SpillStore

__all__ = [
    "MIN_BUDGET_BYTES",
    "Batch",
    "BatchPlan",
    "Batches",
    "BranchBatch",
    "Coverage",
    "LoadedData",
    "MemoryEstimate",
    "Scope",
    "ScratchFile",
    "SpillStore",
    "available_bytes",
    "partition_graph",
    "plan_batches",
    "plan_minibatches",
    "sparse_tensor",
    "too_large",
]
