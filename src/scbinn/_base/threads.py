"""Running compiled loops on several threads, within the user's limits."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import chain, islice
from typing import TypeVar

import numba
import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

_WORK_PER_THREAD = 2**19  # Below this many elements, waking a thread costs more than it saves.
_MAX_AT_ONCE = 8  # Each item holds memory, and a single thread makes them all.
_fixed_threads: ContextVar[int | None] = ContextVar("fixed_threads", default=None)


def n_threads() -> int:
    """Take the lower of the user's limits for numba and, once that is imported, torch."""
    n_fixed = _fixed_threads.get()
    if n_fixed:
        return n_fixed
    limit = numba.config.NUMBA_NUM_THREADS  # type: ignore[attr-defined]
    with suppress(ValueError):  # Unless numba's own pool has started. Asking for its count would start it.
        numba.threading_layer()
        limit = numba.get_num_threads()
    if "torch" in sys.modules:
        limit = min(limit, sys.modules["torch"].get_num_threads())
    return limit


@contextmanager
def using_threads(count: int) -> Iterator[None]:
    """Use so many, whatever the limits become meanwhile."""
    token = _fixed_threads.set(count)
    try:
        yield
    finally:
        _fixed_threads.reset(token)


def run(function: Callable, n_items: int, work: int, *arguments: object) -> list:
    """Call `function(start, stop, *arguments)` on a share of the items per thread, and list what the calls return.

    The shares depend only on the sizes and the thread count, so sums over them repeat exactly.
    """
    n_shares = max(1, min(n_threads(), n_items, work // _WORK_PER_THREAD))
    bounds = [n_items * share // n_shares for share in range(n_shares + 1)]
    others = [_workers().submit(function, *bounds[share : share + 2], *arguments) for share in range(1, n_shares)]
    try:
        first = function(*bounds[:2], *arguments)
        return [first, *(other.result() for other in others)]
    finally:
        wait(others)


def total(shares: Sequence[np.ndarray]) -> np.ndarray:
    """Add up what the calls of `run` returned."""
    return sum(shares[1:], shares[0])


def in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], n_most: int = _MAX_AT_ONCE
) -> Iterator[Result]:
    """Do as `map`, on up to `n_most` items at a time. They are drawn in the calling thread."""
    n_most = min(n_most, n_threads())
    items = iter(items)
    first_items = list(islice(items, 2))
    is_worthwhile = n_most > 1 and len(first_items) > 1
    items = chain(iter(first_items), items)
    del first_items
    if not is_worthwhile:
        yield from map(function, items)
        return
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(_workers().submit(copy_context().run, _on_one_thread, function, item))
            if len(pending) > n_most:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        wait(pending)


def _on_one_thread(function: Callable[[Item], Result], item: Item) -> Result:
    # A worker that waited for other workers could wait for ever.
    with using_threads(1):
        return function(item)


@cache
def _workers() -> ThreadPoolExecutor:
    """Make threads that sleep when idle. Unlike numba's pools, they are safe under fork and concurrent calls."""
    return ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="scbinn")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.cache_clear)
