"""Cutting a dataset into batches with halos, loading them, and the memory that they take."""

from ._loader import Batch, Batches, BranchBatch, LoadedData
from ._memory import MIN_BUDGET_BYTES, MemoryEstimate, storage_budget
from ._neighborhoods import Neighborhoods, gains
from ._planning import BatchPlan, Subgraph, plan_batches, plan_minibatches, planned_cases
from ._rows import load_tiles, sparse_tensor
from ._spill import SpillStore
