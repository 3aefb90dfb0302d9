"""Compiling kernels, running them on several threads, and reusing their buffers."""

import math
import os
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import Any

import numba
import numpy as np
import torch
from torch import Tensor

_WORK_PER_THREAD = 2**17  # Below this many elements, waking a thread costs more than it saves.
_MIN_POOLED = 2**15
_MAX_IDLE_BYTES = 2**30
_enabled = ContextVar("kernels_enabled", default=True)
_lent_threads: ContextVar[int | None] = ContextVar("lent_threads", default=None)
_idle: defaultdict[int, deque[np.ndarray]] = defaultdict(deque)


def kernel(function: Callable) -> Callable:
    """Compile on first use, cached on disk if any cache folder is writable. Sums may be reordered; NaN is kept."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


def applies(tensor: Tensor) -> bool:
    """Tell whether the kernels serve this tensor."""
    return _enabled.get() and tensor.device.type == "cpu" and tensor.dtype == torch.float32


@contextmanager
def plain_torch() -> Iterator[None]:
    """Use plain torch on the CPU too, as other devices do: for forward hooks inside a block, or to check a result."""
    token = _enabled.set(False)
    try:
        yield
    finally:
        _enabled.reset(token)


@contextmanager
def kernel_threads(n_processes: int = 1) -> Iterator[None]:
    """Lend torch's threads to the kernels for a long job, and free the kernels' buffers at its end.

    After each parallel operation torch's threads spin for a while, on the cores that the next kernel needs.
    `n_processes` share this machine's cores.
    """
    n_torch = torch.get_num_threads()
    token = _lent_threads.set(
        _n_threads() if n_processes == 1 else max(1, min(_n_threads(), (os.cpu_count() or 1) // n_processes))
    )
    if _enabled.get():
        torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(n_torch)
        _lent_threads.reset(token)
        _idle.clear()


def run(function: Callable, n_items: int, work: int, *arguments: object) -> list:
    """Call `function(start, stop, *arguments)` on a share of the items per thread, and list what the calls return.

    The shares depend only on the sizes and the thread count, so sums over them repeat exactly.
    """
    n_shares = max(1, min(_n_threads(), n_items, work // _WORK_PER_THREAD))
    bounds = [n_items * share // n_shares for share in range(n_shares + 1)]
    others = [_workers().submit(function, *bounds[share : share + 2], *arguments) for share in range(1, n_shares)]
    try:
        return [function(*bounds[:2], *arguments), *(other.result() for other in others)]
    finally:
        wait(others)


def empty(*shape: int) -> np.ndarray:
    """Return a float32 array whose memory is reused once nothing refers to it. Fresh pages cost more than a kernel."""
    size = math.prod(shape)
    if size < _MIN_POOLED:
        return np.empty(shape, dtype=np.float32)
    capacity = math.ceil(2 ** (math.ceil(2 * math.log2(size)) / 2))
    try:
        memory = _idle[capacity].pop()
    except IndexError:
        memory = np.empty(capacity, dtype=np.float32)
    # Through a memoryview, so that views of the array keep the array alive, and not only its memory.
    array = np.frombuffer(memory.data, dtype=np.float32, count=size)
    weakref.finalize(array, _give_back, memory).atexit = False
    return array.reshape(shape)


def _give_back(memory: np.ndarray) -> None:
    idle_bytes = 4 * sum(capacity * len(buffers) for capacity, buffers in list(_idle.items()))
    if _lent_threads.get() or idle_bytes + memory.nbytes <= _MAX_IDLE_BYTES:
        _idle[len(memory)].append(memory)


def _n_threads() -> int:
    """Take the lower of the user's limits for torch and numba."""
    limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    with suppress(ValueError):  # Unless numba's own pool has started. Asking for its count would start it.
        numba.threading_layer()
        limit = numba.get_num_threads()
    return _lent_threads.get() or min(torch.get_num_threads(), limit)


@cache
def _workers() -> ThreadPoolExecutor:
    """Make threads that sleep when idle. Unlike numba's pools, they are safe under fork and concurrent calls."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="scbinn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)
