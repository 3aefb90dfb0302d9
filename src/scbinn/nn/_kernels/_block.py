"""Bias, normalisation, activation and dropout, a square of cells and units at a time.

Each square can go straight on into the linear map above, so that neither the activations nor their gradient ever reach
memory. The gradient makes the activations again.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy import float32, uint32, uint64, uintp

from scbinn._base.jit import inlined, kernel

from ._gather import fetch_ahead
from ._intrinsics import LINE
from ._linear import (
    TILE_START,
    Linear,
    _scratch,
    clear,
    fetch_next_square,
    flush_edges,
    from_tile,
    multiply_square,
    multiply_square_backward,
    read_square,
    to_tile,
    write_square,
)
from ._vectors import Span, Vector, add_to, doubles, load, places, span, spans, store, sum_lanes, where, zeros


class Nonlinearity(NamedTuple):
    """`dropout(activation(standard * gain + shift))`, with `standard = (s + offset) * inverse_sd`.

    Under LayerNorm, `cell_moments` has a row for each cell's mean and inverse SD, which then standardise it too.
    """

    offset: np.ndarray
    inverse_sd: np.ndarray
    gain: np.ndarray
    shift: np.ndarray
    cell_moments: np.ndarray
    epsilon: float
    tanh: bool
    dropout: float
    seed: int


@inlined
def _tanh(x: Any) -> Any:
    """Lambert's continued fraction at x / 2, then the double-angle formula. Unlike libm's tanh, it takes vectors."""
    h = float32(0.5) * where(x > float32(9), 9, where(x < float32(-9), -9, x))
    s = h * h
    p = h * (float32(135135) + s * (float32(17325) + s * (float32(378) + s)))
    q = float32(135135) + s * (float32(62370) + s * (float32(3150) + s * float32(28)))
    return float32(2) * p * q / (p * p + q * q)


@inlined
def _set_keys(seed: int, first: int, keys: np.ndarray) -> None:
    """Hash the seed with each cell of a tile."""
    for cell in range(LINE):
        key = (uint64(seed) + uint64(first + cell)) * uint64(0x9E3779B97F4A7C15)
        keys[cell] = ((key ^ (key >> uint64(32))) * uint64(0xD6E8FEB86659FD93)) >> uint64(32)


@inlined
def _dropout_factors(key: uint32, units: Span, share: float) -> Vector:
    """Hash the places, so that the backward pass finds the same mask without it being stored."""
    x = key + places(units) * 0x9E3779B9
    x = (x ^ (x >> 16)) * 0x7FEB352D
    x = (x ^ (x >> 15)) * 0x846CA68B
    return where(x < uint32(share * 2**32), 0, 1 / (1 - share))


@inlined
def _set_cell_moments(s: np.ndarray, cell: int, f: Nonlinearity) -> None:
    total = doubles(zeros())
    squares = doubles(zeros())
    for units in spans(0, s.shape[1]):
        value = doubles(load(s, cell, units) + load(f.offset, units))
        total += value
        squares += value * value
    mean = sum_lanes(total) / s.shape[1]
    variance = max(sum_lanes(squares) / s.shape[1] - mean * mean, 0)
    f.cell_moments[cell, 0] = mean
    f.cell_moments[cell, 1] = 1 / np.sqrt(variance + f.epsilon)


@inlined
def _by_cell_moments(values: Vector, cell: int, f: Nonlinearity) -> Vector:
    return (values - f.cell_moments[uintp(cell), 0]) * f.cell_moments[uintp(cell), 1]


@inlined
def _activate_square(
    s: np.ndarray, first: int, units: Span, f: Nonlinearity, keys: np.ndarray, out: np.ndarray, kept: np.ndarray | None
) -> None:
    """Set a square to `f(s)`. The two squares of `kept` get the standardised values, and the activations' slopes."""
    lanes = span(0, LINE)
    offset = load(f.offset, units)
    inverse_sd = load(f.inverse_sd, units)
    gain = load(f.gain, units)
    shift = load(f.shift, units)
    n_cells = min(LINE, len(s) - first)
    for cell in range(n_cells):
        fetch_next_square(s, first, cell, units)
        standard = (load(s, first + cell, units) + offset) * inverse_sd
        if len(f.cell_moments):
            standard = _by_cell_moments(standard, first + cell, f)
        y = standard * gain + shift
        if f.tanh:
            y = _tanh(y)
            slope = 1 - y * y
        else:
            slope = where(y > 0, 1, 0)
            y = where(y < 0, 0, y)
        factors = _dropout_factors(keys[cell], units, f.dropout)
        store(y * factors, out, cell, lanes)
        if kept is not None:
            store(standard, kept, cell, lanes)
            store(slope * factors, kept, LINE + cell, lanes)
    for cell in range(n_cells, LINE):
        store(0, out, cell, lanes)


@kernel
def activate(start: int, stop: int, s: np.ndarray, f: Nonlinearity, above: Linear, out: np.ndarray) -> None:
    """Set `out = f(s) @ W.T` on some tiles, or `f(s)` if the map `above` is empty."""
    has_map = len(above.column_starts) > 0
    keys = np.empty(LINE, dtype=np.uint32)
    square = _scratch(LINE, LINE)
    outputs = _scratch(out.shape[1] + LINE, LINE)
    for first in range(start * LINE, stop * LINE, LINE):
        _set_keys(f.seed, first, keys)
        for cell in range(first, min(first + LINE, len(f.cell_moments))):
            _set_cell_moments(s, cell, f)
        for units in spans(0, s.shape[1]):
            _activate_square(s, first, units, f, keys, square, None)
            if has_map:
                multiply_square(square, units, above, outputs)
            else:
                write_square(square, out, first, units)
        if has_map:
            from_tile(out, first, square, outputs, TILE_START)
            clear(outputs)


@inlined
def _activate_square_backward(
    grad: np.ndarray, units: Span, f: Nonlinearity, kept: np.ndarray, trends: np.ndarray, sums: np.ndarray
) -> None:
    """Turn the gradient at a square's activations into that at `s`, with the norm's moments held fixed.

    Adds to the gradients of the shift and the gain in `sums`, and to each cell's level and tilt in `trends`.
    """
    lanes = span(0, LINE)
    scale = load(f.gain, units) * load(f.inverse_sd, units)
    of_shift = zeros()
    of_gain = zeros()
    for cell in range(LINE):
        standard = load(kept, cell, lanes)
        value = load(grad, cell, lanes) * load(kept, LINE + cell, lanes)
        of_shift += value
        of_gain += value * standard
        value *= scale
        store(value, grad, cell, lanes)
        if len(f.cell_moments):
            add_to(value, trends, cell, lanes)
            add_to(value * standard, trends, LINE + cell, lanes)
    add_to(doubles(of_shift), sums, 0, units)
    add_to(doubles(of_gain), sums, 1, units)


@inlined
def _subtract_cell_trends(
    s: np.ndarray, first: int, f: Nonlinearity, trends: np.ndarray, out: np.ndarray, sums: np.ndarray
) -> None:
    """Take from a tile of `out` the gradient that flows through LayerNorm's moments, and add to that of the bias."""
    n_cells = min(LINE, len(s) - first)
    for row in range(2 * LINE):
        trends[row, 0] = sum_lanes(load(trends, row, span(0, LINE))) / float32(s.shape[1])
    for units in spans(0, s.shape[1]):
        offset = load(f.offset, units)
        of_bias = zeros()
        for cell in range(n_cells):
            standard = _by_cell_moments(load(s, first + cell, units) + offset, first + cell, f)
            trend = trends[cell, 0] + trends[LINE + cell, 0] * standard
            value = (load(out, first + cell, units) - trend) * f.cell_moments[uintp(first + cell), 1]
            store(value, out, first + cell, units)
            of_bias += value
        add_to(doubles(of_bias), sums, 2, units)
    clear(trends)


@kernel
def activate_backward(
    start: int, stop: int, s: np.ndarray, f: Nonlinearity, above: Linear, grad: np.ndarray, out: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Set `out` to the gradient at `s`, given the one at the result of `activate`.

    Returns some tiles' share of the gradients of the shift, the gain and LayerNorm's bias, and of the weights `above`.
    """
    has_map = len(above.column_starts) > 0
    keys = np.empty(LINE, dtype=np.uint32)
    square = _scratch(LINE, LINE)
    of_square = _scratch(LINE, LINE)
    kept = _scratch(2 * LINE, LINE)
    trends = _scratch(2 * LINE, LINE)
    of_outputs = _scratch(grad.shape[1] + LINE, LINE)
    of_edges = _scratch(len(above.weight), LINE)
    of_weights = np.zeros(len(above.weight))
    sums = np.zeros((3, s.shape[1]))
    for tile in range(start, stop):
        first = tile * LINE
        _set_keys(f.seed, first, keys)
        if has_map:
            to_tile(grad, first, square, of_outputs, TILE_START)
        for units in spans(0, s.shape[1]):
            _activate_square(s, first, units, f, keys, square, kept)
            if has_map:
                multiply_square_backward(square, units, above, of_outputs, of_edges, of_square)
            else:
                read_square(grad, first, units, of_square)
            _activate_square_backward(of_square, units, f, kept, trends, sums)
            write_square(of_square, out, first, units)
        if len(f.cell_moments):
            _subtract_cell_trends(s, first, f, trends, out, sums)
        flush_edges(tile, stop, above, of_edges, of_weights)
    return sums, of_weights


@kernel
def subtract_trend(
    start: int, stop: int, s: np.ndarray, offset: np.ndarray, level: np.ndarray, tilt: np.ndarray, out: np.ndarray
) -> None:
    """Take `level + tilt * (s + offset)` from `out`: the gradient that flows through BatchNorm's own statistics."""
    n_units = s.shape[1]
    for cell in range(start, stop):
        for units in spans(0, n_units):
            fetch_ahead(s, cell, units)
            fetch_ahead(out, cell, units)
            trend = load(level, units) + load(tilt, units) * (load(s, cell, units) + load(offset, units))
            store(load(out, cell, units) - trend, out, cell, units)
