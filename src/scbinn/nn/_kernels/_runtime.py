"""When the kernels apply, and on whose threads they run."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from scbinn._base.jit import reusing_buffers
from scbinn._base.threads import n_threads, using_threads
from scbinn.nn import _plain

# torch's thread count and random state belong to the whole process, so jobs in several threads take turns.
one_job = threading.RLock()


def applies(tensor: Tensor) -> bool:
    """Tell whether the kernels serve this tensor."""
    return tensor.is_cpu and tensor.dtype == torch.float32


@contextmanager
def kernel_threads(n_processes: int = 1) -> Iterator[None]:
    """Lend torch's threads to the kernels for a long job, and free the kernels' buffers at its end.

    After each parallel operation torch's threads spin for a while, on the cores that the next kernel needs.
    `n_processes` share this machine's cores.
    """
    with one_job:
        n_torch = torch.get_num_threads()
        n_lent = n_threads()
        if n_processes != 1:
            cores_per_process = (os.cpu_count() or 1) // n_processes
            n_lent = max(1, min(n_lent, cores_per_process))
        if not _plain.forced.get():
            torch.set_num_threads(1)
        try:
            with using_threads(n_lent), reusing_buffers():
                yield
        finally:
            torch.set_num_threads(n_torch)
