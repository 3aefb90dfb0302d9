"""Functions of float32 vectors, as short series. numba's cache does not see edits to this file: clear it."""

import math

from scbinn._base.jit import inlined

from ._vectors import Vector, power_of_two, rounded, where

_LOG_2 = math.log(2)
_LOG2_E = 1 / _LOG_2


@inlined
def exp(x: Vector) -> Vector:
    """Compute `exp(x) = 2**n * exp(r)` for x <= 0, with a whole n and Taylor's series at the small rest r."""
    x = where(x < -87, -87, x)
    n = rounded(x * _LOG2_E)
    r = x - n * _LOG_2
    return power_of_two(n) * (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))))))


@inlined
def log1p(x: Vector) -> Vector:
    """Compute `log(1 + x) = 2 * atanh(x / (2 + x))` for x from 0 to 1."""
    r = x / (2 + x)
    s = r * r
    return 2 * r * (1 + s * (1 / 3 + s * (1 / 5 + s * (1 / 7 + s * (1 / 9 + s * (1 / 11 + s * (1 / 13)))))))
