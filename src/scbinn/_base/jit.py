"""What all compiled loops share: how they are compiled, and buffers that are used again."""

import gc
import math
import weakref
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import numba
import numpy as np
from numba.core import event
from numba.extending import register_jitable
from numpy.typing import DTypeLike

# Sums may be reordered, but NaN is kept.
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract", "nsz"}}
_OPTIONS["no_cfunc_wrapper"] = True  # It takes time to compile, and no kernel is called from C.
_MIN_POOLED = 2**17
_CACHE_LINE = 64  # Across two, a load or a store takes twice as long.
_idle: defaultdict[int, deque[np.ndarray]] = defaultdict(deque)
_max_idle_bytes: ContextVar[float] = ContextVar("max_idle_bytes", default=2**29)


class _PausedCollector(event.Listener):
    """Collect no garbage while a kernel compiles. Each sweep would walk over all that torch and Scanpy imported."""

    _paused_for: object = None

    def on_start(self, compiling: event.Event) -> None:
        dispatcher = compiling.data["dispatcher"]
        if gc.isenabled() and dispatcher.py_func.__module__.startswith("scbinn."):
            self._paused_for = dispatcher
            gc.disable()

    def on_end(self, compiling: event.Event) -> None:
        if compiling.data["dispatcher"] is self._paused_for:
            self._paused_for = None
            gc.enable()


event.register("numba:compile", _PausedCollector())


def kernel(function: Callable) -> Callable:
    """Compile on first use, cached on disk if any cache folder is writable."""
    try:
        return numba.njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:
        return numba.njit(**_OPTIONS)(function)


def inlined(function: Callable) -> Callable:
    """Compile a kernel's helper. It cannot allocate, and so does not count references, which would be atomic writes."""
    return register_jitable(forceinline=True, _nrt=False, **_OPTIONS)(function)


def empty(*shape: int, dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return an array whose memory is reused once nothing refers to it. Fresh pages cost more than most kernels."""
    size = math.prod(shape)
    n_bytes = size * np.dtype(dtype).itemsize
    if n_bytes < _MIN_POOLED:
        return np.empty(shape, dtype)
    # Rounded up to a power of sqrt(2), so that arrays of similar sizes share buffers.
    exponent = math.ceil(2 * math.log2(n_bytes)) / 2
    capacity = math.ceil(2**exponent)
    try:
        memory = _idle[capacity].pop()
    except IndexError:
        memory = np.empty(capacity + _CACHE_LINE, dtype=np.uint8)
        memory = memory[-memory.ctypes.data % _CACHE_LINE :][:capacity]
    # Through a memoryview, so that views of the array keep the array alive, and not only its memory.
    array = np.frombuffer(memory.data, dtype=dtype, count=size)
    finalizer = weakref.finalize(array, _give_back, memory)
    finalizer.atexit = False
    return array.reshape(shape)


@contextmanager
def reusing_buffers() -> Iterator[None]:
    """Keep every buffer for the length of a job, and none after it."""
    token = _max_idle_bytes.set(math.inf)
    try:
        yield
    finally:
        _max_idle_bytes.reset(token)
        _idle.clear()


def _give_back(memory: np.ndarray) -> None:
    # Over a copy, since another thread may add a capacity meanwhile.
    idle_bytes = sum(capacity * len(buffers) for capacity, buffers in list(_idle.items()))
    if idle_bytes + len(memory) <= _max_idle_bytes.get():
        _idle[len(memory)].append(memory)
