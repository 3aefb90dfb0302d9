"""The numba back end: fused CPU kernels with hand-written gradients. `nn/_backend.py` describes the functions."""

from ._autograd import activate, activate_linear, dense_edge_sums, dense_linear, gated_messages, propagate, tiled_linear
from ._hops import repeated_product
from ._lanes import stored_times, stored_transposed_times, table_times, table_transposed_times
from ._logistic import logistic_loss
from ._runtime import applies, kernel_threads, one_job
