"""Passes over the stored values of a CSR matrix. NumPy would make a dozen temporary copies for each."""

import numpy as np
from numba import uintp

from scbinn._base.jit import inlined, kernel

Csr = tuple[np.ndarray, np.ndarray, np.ndarray]  # row starts, columns and values

_MAX_SMALLEST_COUNT = 30
_ROUNDING = 0.01
_MAX_CALL = 2
_R_MISSING = -(2.0**31)  # R's NA among integers
_ROOT_HALF_BITS = int(np.sqrt(0.5).view(np.int64))
_MANTISSA_BITS = 52
_ATANH_SERIES = tuple(1 / power for power in range(17, 0, -2))


@kernel
def pick(csr: Csr, rows: np.ndarray, places: np.ndarray, out: Csr) -> int:
    """Copy some rows' nonzero entries to their columns' `places`, leaving out -1.

    Returns the index of an infinite entry, or -1.
    """
    starts, columns, data = csr
    out_starts, out_columns, out_data = out
    n = 0
    for out_row, row in enumerate(rows):
        out_starts[out_row] = n
        values = data[starts[row] : starts[row + 1]]
        row_columns = columns[starts[row] : starts[row + 1]]
        new_values = out_data[n:]
        new_columns = out_columns[n:]
        n_odd = n_left_out = 0
        for entry in range(len(values)):
            n_odd += (abs(values[entry]) == np.inf) | (values[entry] == _R_MISSING)
            n_left_out += values[entry] == 0
            new_values[entry] = values[entry]
        for entry in range(len(values)):
            new_columns[entry] = places[uintp(row_columns[entry])]
        for entry in range(len(values)):
            n_left_out += new_columns[entry] < 0
        n_kept = len(values)
        if n_left_out:
            n_kept = 0
            for entry in range(len(values)):
                # What is left out is written too, and then overwritten, which spares a branch.
                value = values[entry]
                place = new_columns[entry]
                new_columns[uintp(n_kept)] = place
                new_values[uintp(n_kept)] = value
                n_kept += (value != 0) & (place >= 0)
        n += n_kept
        for entry in range(len(values) if n_odd else 0):
            if np.isinf(values[entry]):
                return starts[row] + entry
            if entry < n_kept and new_values[entry] == _R_MISSING:
                new_values[entry] = np.nan
    out_starts[len(rows)] = n
    return -1


@kernel
def tally(starts: np.ndarray, columns: np.ndarray, data: np.ndarray, by_column: np.ndarray) -> np.ndarray:
    """Add each column's sum and number of NaN to `by_column`.

    Returns each row's number of known values, their sum, absolute sum and maximum, and how many are negative and not
    whole.
    """
    by_row = np.empty((6, len(starts) - 1))
    for row in range(len(starts) - 1):
        values = data[starts[row] : starts[row + 1]]
        row_columns = columns[starts[row] : starts[row + 1]]
        n = total = absolute = negative = fractional = 0.0
        # Apart from the next loop, this one vectorises.
        for entry in range(len(values)):
            is_known = not np.isnan(values[entry])
            value = np.float64(values[entry]) if is_known else 0.0
            n += is_known
            total += value
            absolute += abs(value)
            negative += value < 0
            fractional += value != np.rint(value)
        maximum = -np.inf
        for entry in range(len(values)):
            column = uintp(row_columns[entry])
            if np.isnan(values[entry]):
                by_column[1, column] += 1
            else:
                by_column[0, column] += values[entry]
                maximum = max(maximum, values[entry])
        for index, figure in enumerate((n, total, absolute, maximum, negative, fractional)):
            by_row[index, row] = figure
    return by_row


@inlined
def _log1p(y: float) -> float:
    """Write `1 + y` as `2^k * m` with m near 1, and sum the series of `log(m) = 2 * atanh((m - 1) / (m + 1))`.

    Unlike libm's, it vectorises.
    """
    bits = np.float64(1 + y).view(np.int64)
    k = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    excess = np.int64(bits - (k << _MANTISSA_BITS)).view(np.float64) - 1 if k else y
    ratio = excess / (2 + excess)
    series = 0.0
    for coefficient in _ATANH_SERIES:
        series = series * ratio * ratio + coefficient
    return np.int32(k) * np.log(2) + 2 * ratio * series if y > -1 else np.nan


@kernel
def log_normalize(
    starts: np.ndarray, columns: np.ndarray, data: np.ndarray, counts: np.ndarray, target: float, out: np.ndarray
) -> None:
    """Scale each row to the `target` total, and take `log1p`."""
    for row in range(len(starts) - 1):
        values = data[starts[row] : starts[row + 1]]
        logs = out[starts[row] : starts[row + 1]]
        total = 0.0
        n_missing = 0
        for entry in range(len(values)):
            total += 0.0 if np.isnan(values[entry]) else values[entry]
            n_missing += np.isnan(values[entry])
        wanted = target
        if n_missing:
            # A feature that a cell lacks keeps its usual share of the total, or the rest would be inflated.
            for entry in range(len(values)):
                if np.isnan(values[entry]):
                    wanted -= counts[columns[starts[row] + entry]]
        factor = wanted / total if total > 0 else 0.0
        for entry in range(len(values)):
            logs[entry] = _log1p(values[entry] * factor)


@kernel
def moments(columns: np.ndarray, data: np.ndarray, n_rows: int, n_columns: int) -> np.ndarray:
    """Return each column's number of known values, their mean and their sum of squared deviations."""
    # Sums are of the differences from one of the column's values, so that a large mean costs no precision.
    by_column = np.zeros((n_columns, 4))
    n_missing = np.zeros(n_columns)
    for entry in range(len(data)):
        column = uintp(columns[entry])
        if np.isnan(data[entry]):
            n_missing[column] += 1
            continue
        if by_column[column, 0] == 0:
            by_column[column, 1] = data[entry]
        difference = data[entry] - by_column[column, 1]
        by_column[column, 0] += 1
        by_column[column, 2] += difference
        by_column[column, 3] += difference * difference
    figures = np.zeros((3, n_columns))
    for column in range(n_columns):
        n_stored, origin, total, squares = by_column[column]
        n = n_rows - n_missing[column]
        figures[0, column] = n
        if n_stored:
            stored_mean = origin + total / n_stored
            figures[1, column] = stored_mean * (n_stored / n)
            between = stored_mean**2 * n_stored * (n - n_stored) / n
            figures[2, column] = max(squares - total**2 / n_stored, 0) + between
    return figures


@kernel
def standardize(
    starts: np.ndarray,
    columns: np.ndarray,
    data: np.ndarray,
    moments: tuple[np.ndarray, np.ndarray],
    batches: tuple[np.ndarray, np.ndarray, np.ndarray],
    limit: float,
    out: np.ndarray,
) -> None:
    """Set `out` to the shifted, clipped z-scores less the offset, with NaN at the mean.

    `moments` has each column's mean and inverse SD. `batches` has each row's batch, and their shifts and offsets.
    """
    mean, scale = moments
    batch_of, shifts, offsets = batches
    for row in range(len(starts) - 1):
        shift = shifts[batch_of[row]]
        offset = offsets[batch_of[row]]
        for entry in range(uintp(starts[row]), uintp(starts[row + 1])):
            column = uintp(columns[entry])
            z = (data[entry] - mean[column]) * scale[column] - shift[column]
            z = limit if z > limit else z
            z = -limit if z < -limit else z
            out[entry] = (0.0 if np.isnan(z) else z) - offset[column]


@kernel
def add_rows(x: Csr, weights: Csr, sums: np.ndarray) -> None:
    """Add `weights.T @ x` to dense `sums`."""
    starts, columns, data = x
    weight_starts, groups, factors = weights
    for row in range(len(starts) - 1):
        for member in range(weight_starts[row], weight_starts[row + 1]):
            group = sums[groups[member]]
            factor = factors[member]
            for entry in range(uintp(starts[row]), uintp(starts[row + 1])):
                group[uintp(columns[entry])] += factor * data[entry]


@kernel
def row_depths(starts: np.ndarray, data: np.ndarray) -> np.ndarray:
    """Return each row's number of known values, their sum, and the number of counts that this sum stands for.

    Where all values are whole multiples of some unit, as in counts per million, that unit is a single count.
    """
    by_row = np.empty((3, len(starts) - 1))
    for row in range(len(starts) - 1):
        values = data[starts[row] : starts[row + 1]]
        n = total = 0.0
        smallest = np.inf
        for value in values:
            if not np.isnan(value):
                n += 1
                total += value
                smallest = min(smallest, abs(value))
        unit = 1.0
        for n_counts in range(1, _MAX_SMALLEST_COUNT + 1):
            if smallest == n_counts:
                break
            if _are_multiples(values, smallest / n_counts):
                unit = smallest / n_counts
                break
        by_row[0, row] = n
        by_row[1, row] = total
        by_row[2, row] = total / unit
    return by_row


@kernel
def row_signatures(starts: np.ndarray, columns: np.ndarray, data: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a weighted sum that only equal rows share, and each row's number of values that are more than calls."""
    by_row = np.zeros((2, len(starts) - 1))
    for row in range(len(starts) - 1):
        values = data[starts[row] : starts[row + 1]]
        row_columns = columns[starts[row] : starts[row + 1]]
        signature = np.int64(0)
        n_large = 0
        for entry in range(len(values)):
            value = 0.0 if np.isnan(values[entry]) else values[entry]
            # Integers add up to the same in any order.
            signature += weights[uintp(row_columns[entry])] * np.int64(value * 2.0**20)
            n_large += (abs(value) > _MAX_CALL) | (value != np.rint(value))
        by_row[1, row] = n_large
        by_row[0, row] = (signature >> 16) + (signature & 0xFFFF)
    return by_row


@inlined
def _are_multiples(values: np.ndarray, unit: float) -> bool:
    for value in values:  # noqa: SIM110  numba cannot compile all() of a generator.
        if abs(value / unit - np.rint(value / unit)) > _ROUNDING:
            return False
    return True
