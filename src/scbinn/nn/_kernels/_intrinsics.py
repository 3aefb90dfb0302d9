"""What the compiler does not do by itself. numba's cache does not see edits to this file: clear it."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LINE = 16  # float32 values in a cache line
SPARSE_TILE = 256  # A cell's place in its tile fits one byte.
_VECTOR = ir.VectorType(ir.FloatType(), LINE)
_FUSED = ["contract"]


def _transpose_square(_: Any, source: Any, row: Any, column: Any, target: Any, to_row: Any, to_column: Any) -> Any:
    """Copy a square of `LINE` vectors transposed, which may be in place."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        def address(first: int, offset: int) -> Any:
            kind = signature.args[first]
            array = context.make_array(kind)(context, builder, values[first])
            index = [builder.add(values[first + 1], values[first + 1].type(offset)), values[first + 2]]
            pointer = cgutils.get_item_pointer(context, builder, kind, array, index)
            return builder.bitcast(pointer, _VECTOR.as_pointer())

        rows = [builder.load(address(0, offset), align=4) for offset in range(LINE)]
        for size in (8, 4, 2, 1):
            # Rows `size` apart swap the blocks of that size that lie off their diagonal.
            upper = [lane + LINE - size if lane & size else lane for lane in range(LINE)]
            orders = [ir.VectorType(ir.IntType(32), LINE)([lane + shift for lane in upper]) for shift in (0, size)]
            for top in (row for row in range(LINE) if not row & size):
                pair = rows[top], rows[top + size]
                rows[top], rows[top + size] = (builder.shuffle_vector(*pair, order) for order in orders)
        for offset, vector in enumerate(rows):
            builder.store(vector, address(3, offset), align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate


def _fill(_: Any, target: Any, row: Any, value: Any) -> Any:
    """Do `target[row] = value` on a row of a sparse tile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        vector = _repeated(builder, values[2])
        for line in _lines(context, builder, signature.args[0], *values[:2]):
            builder.store(vector, line, align=4)

    return types.void(target, types.intp, types.float32), generate


def _add_multiple(_: Any, target: Any, row: Any, source: Any, source_row: Any, factor: Any) -> Any:
    """Do `target[row] += factor * source[source_row]` on rows of a sparse tile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        factors = _repeated(builder, values[4])
        rows = (_lines(context, builder, signature.args[first], *values[first : first + 2]) for first in (0, 2))
        for line, other in zip(*rows, strict=True):
            product = builder.fmul(factors, builder.load(other, align=4), flags=_FUSED)
            builder.store(builder.fadd(builder.load(line, align=4), product, flags=_FUSED), line, align=4)

    return types.void(target, types.intp, source, types.intp, types.float32), generate


def _dot(_: Any, left: Any, left_row: Any, right: Any, right_row: Any) -> Any:
    """Return `left[left_row] @ right[right_row]` for rows of a sparse tile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        rows = (_lines(context, builder, signature.args[first], *values[first : first + 2]) for first in (0, 2))
        sums = [
            builder.fmul(builder.load(line, align=4), builder.load(other, align=4), flags=_FUSED)
            for line, other in zip(*rows, strict=True)
        ]
        while len(sums) > 1:  # In pairs, so that no addition waits for all those before it.
            sums = [builder.fadd(*pair, flags=_FUSED) for pair in zip(sums[::2], sums[1::2], strict=True)]
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.vector.reduce.fadd.v{LINE}f32")
        return builder.call(function, [ir.FloatType()(-0.0), *sums], fastmath=["reassoc"])

    return types.float32(left, types.intp, right, types.intp), generate


def _lines(context: Any, builder: Any, kind: Any, array: Any, row: Any) -> list:
    """Point to each cache line of a sparse tile's row. A loop would be given narrower vectors, and overlap checks."""
    array = context.make_array(kind)(context, builder, array)
    first = cgutils.get_item_pointer(context, builder, kind, array, [row, row.type(0)])
    first = builder.bitcast(first, _VECTOR.as_pointer())
    return [builder.gep(first, [row.type(line)]) for line in range(SPARSE_TILE // LINE)]


def _repeated(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(_VECTOR(ir.Undefined), value, ir.IntType(32)(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), LINE)([0] * LINE))


def _prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching the cache line at a flat index. One past the array's end is harmless."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        data = context.make_array(signature.args[0])(context, builder, values[0]).data
        address, flag = builder.bitcast(builder.gep(data, [values[1]]), cgutils.voidptr_t), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, flag, flag, flag])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, flag(0), flag(3), flag(1)])  # to read, into the nearest cache, data

    return types.void(array, types.intp), generate


transpose_square: Any = intrinsic(_transpose_square)
fill: Any = intrinsic(_fill)
add_multiple: Any = intrinsic(_add_multiple)
dot: Any = intrinsic(_dot)
prefetch: Any = intrinsic(_prefetch)
