"""How much memory is free, and refusing work that would not fit."""

import math
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

from .messages import Refusal

_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: cgroup v2, then v1


class TooLarge(Refusal, MemoryError):
    """A job that would not fit in memory."""


def too_large(what: str, n_bytes: float, remedy: str, device_bytes: float = math.inf) -> TooLarge:
    """Word a refusal."""
    free_bytes = min(available_bytes(), device_bytes)
    return TooLarge(f"{what} needs about {n_bytes / 1e9:.2g} GB, and {free_bytes / 1e9:.2g} GB are free. {remedy}")


def available_bytes() -> int:
    """Return the free memory, or what is left of a container's or a cluster job's limit if that is less."""
    return int(min(psutil.virtual_memory().available, _cgroup_limit() - psutil.Process().memory_info().rss))


@cache
def _cgroup_limit() -> float:
    limits = [math.inf]
    with suppress(OSError):
        for line in Path("/proc/self/cgroup").read_text().splitlines():
            _, controller, group = line.split(":", 2)
            if controller not in _LIMIT_FILES:
                continue
            for folder in [Path(group), *Path(group).parents]:
                limit_file = Path(f"/sys/fs/cgroup/{controller}{folder}", _LIMIT_FILES[controller])
                with suppress(OSError, ValueError):
                    limits.append(int(limit_file.read_text()))
    return min(limits)
