"""Vectors of 16 numbers as values in kernels. numba's cache does not see edits to this file: clear it.

A loop that the compiler vectorises by itself checks for overlap, ends in a scalar remainder and keeps its sums in
memory, which on rows of a few dozen units costs more than the work. A row is instead walked in spans::

    for units in spans(0, n_units):
        store(2 * load(x, cell, units) + load(bias, units), out, cell, units)

Operators work lane by lane, and a scalar stands for itself in every lane. LLVM maps vectors to what the CPU has.
"""

import operator
from collections.abc import Callable
from typing import Any, TypeAlias

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.core.imputils import RefType, iternext_impl
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, make_attribute_wrapper, models, register_model

from ._intrinsics import _FUSED, LINE

# For annotations. A type checker cannot follow what is defined here for numba.
Vector: TypeAlias = Any
Span: TypeAlias = Any
Spans: TypeAlias = Any
intrinsic: Any = extending.intrinsic

_LANE_NUMBERS = ir.VectorType(ir.IntType(32), LINE)(list(range(LINE)))
# LLVM's instruction for each operator: on floats, and on unsigned integers.
_ARITHMETIC = {
    (operator.add, operator.iadd): ("fadd", "add"),
    (operator.sub, operator.isub): ("fsub", "sub"),
    (operator.mul, operator.imul): ("fmul", "mul"),
    (operator.truediv,): ("fdiv", None),
    (operator.xor,): (None, "xor"),
    (operator.rshift,): (None, "lshr"),
}
_COMPARISONS = {operator.lt: "<", operator.gt: ">"}


class _VectorType(types.Type):
    """`LINE` numbers of one type."""

    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


class _SpanType(types.Type):
    """Up to `LINE` neighbouring places along an array's last axis."""

    def __init__(self) -> None:
        super().__init__("Span")


class _SpansType(types.SimpleIteratorType):
    """The spans that cover a part of a row."""

    def __init__(self) -> None:
        super().__init__("Spans", _SpanType())


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, ir.VectorType(manager.lookup(kind.dtype).get_value_type(), LINE))


@register_model(_SpanType)
class _SpanModel(models.StructModel):
    def __init__(self, manager: Any, kind: _SpanType) -> None:
        super().__init__(manager, kind, [("first", types.intp), ("n_left", types.intp)])


make_attribute_wrapper(_SpanType, "first", "first")


@register_model(_SpansType)
class _SpansModel(models.StructModel):
    def __init__(self, manager: Any, kind: _SpansType) -> None:
        super().__init__(manager, kind, [("next", types.EphemeralPointer(types.intp)), ("end", types.intp)])


@intrinsic
def spans(_: Any, first: Any, end: Any) -> Any:
    """Iterate over the places from `first` to before `end`, a vector at a time."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, end = values
        return cgutils.make_anonymous_struct(builder, [cgutils.alloca_once_value(builder, first), end])

    return _SpansType()(types.intp, types.intp), generate


@lower_builtin("iternext", _SpansType)
@iternext_impl(RefType.UNTRACKED)
def _next_span(context: Any, builder: Any, signature: Any, values: Any, result: Any) -> None:
    counter, end = cgutils.unpack_tuple(builder, values[0], 2)
    first = builder.load(counter)
    result.set_valid(builder.icmp_signed("<", first, end))
    result.yield_(cgutils.make_anonymous_struct(builder, [first, builder.sub(end, first)]))
    # Assembly without instructions hides the count. LLVM would unroll the short loop, and run out of registers.
    unchanged = ir.FunctionType(first.type, [first.type])
    builder.store(builder.asm(unchanged, "", "=r,0", [builder.add(first, first.type(LINE))], False), counter)


@intrinsic
def span(_: Any, first: Any, end: Any) -> Any:
    """Return the places from `first` on that fit a vector and lie before `end`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first, end = values
        return cgutils.make_anonymous_struct(builder, [first, builder.sub(end, first)])

    return _SpanType()(types.intp, types.intp), generate


@intrinsic
def places(_: Any, units: Any) -> Any:
    """Return each lane's place in the row."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = _as_vector(context, builder, builder.extract_value(values[0], 0), types.intp, types.uint32)
        return builder.add(first, _LANE_NUMBERS)

    return _VectorType(types.uint32)(units), generate


@intrinsic
def load(_: Any, array: Any, *index: Any) -> Any:
    """Return `array[index]`, where the last index is a span. Lanes past its end are zero."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _read(context, builder, *_address(context, builder, signature.args, values), array.dtype)

    return _VectorType(array.dtype)(array, types.StarArgTuple.from_types(index)), generate


@intrinsic
def store(_: Any, vector: Any, array: Any, *index: Any) -> Any:
    """Do `array[index] = vector`, where the last index is a span."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, units = _address(context, builder, signature.args[1:], values[1:])
        value = _as_vector(context, builder, values[0], signature.args[0], array.dtype)
        _write(context, builder, pointer, units, array.dtype, value)

    return types.void(vector, array, types.StarArgTuple.from_types(index)), generate


@intrinsic
def add_to(_: Any, vector: Any, array: Any, *index: Any) -> Any:
    """Do `array[index] += vector`, where the last index is a span."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer, units = _address(context, builder, signature.args[1:], values[1:])
        total = builder.fadd(_read(context, builder, pointer, units, array.dtype), values[0], flags=_FUSED)
        _write(context, builder, pointer, units, array.dtype, total)

    return types.void(vector, array, types.StarArgTuple.from_types(index)), generate


@intrinsic
def lane(_: Any, vector: Any, index: Any) -> Any:
    """Return `vector[index]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.extract_element(*values)

    return vector.dtype(vector, types.intp), generate


@intrinsic
def zeros(_: Any) -> Any:
    """Return float32 zeros."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return context.get_constant_null(signature.return_type)

    return _VectorType(types.float32)(), generate


@intrinsic
def doubles(_: Any, vector: Any) -> Any:
    """Convert float32 to float64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.fpext(values[0], context.get_value_type(signature.return_type))

    return _VectorType(types.float64)(vector), generate


@intrinsic
def where(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """Choose between float32 values, lane by lane unless the condition is a scalar."""
    is_vector = isinstance(condition, _VectorType)

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        choices = zip(values[1:], signature.args[1:], strict=True)
        if is_vector:
            return builder.select(values[0], *(_as_vector(context, builder, *one, types.float32) for one in choices))
        return builder.select(values[0], *(context.cast(builder, *one, types.float32) for one in choices))

    return (_VectorType(types.float32) if is_vector else types.float32)(condition, if_true, if_false), generate


@intrinsic
def sum_lanes(_: Any, vector: Any) -> Any:
    """Add up a vector of floats."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        name = f"llvm.vector.reduce.fadd.v{LINE}f{vector.dtype.bitwidth}"
        scalar = values[0].type.element
        return _call(builder, name, scalar, scalar(-0.0), values[0], fastmath=["reassoc"])

    return vector.dtype(vector), generate


@intrinsic
def rounded(_: Any, vector: Any) -> Any:
    """Round float32 to the nearest whole numbers."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _call(builder, f"llvm.rint.v{LINE}f32", values[0].type, values[0])

    return vector(vector), generate


@intrinsic
def power_of_two(_: Any, exponents: Any) -> Any:
    """Return `2**exponents` for whole numbers from -126 to 127, by writing them into a float32's exponent bits."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        integers = _LANE_NUMBERS.type
        biased = builder.add(builder.fptosi(values[0], integers), integers([127] * LINE))
        return builder.bitcast(builder.shl(biased, integers([23] * LINE)), values[0].type)

    return exponents(exponents), generate


@intrinsic
def sum_each(_: Any, vectors: Any) -> Any:
    """Return a vector that starts with the sum of each of 2, 4, 8 or 16 vectors. They share the additions."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        evens, odds = (_LANE_NUMBERS.type(list(range(first, 2 * LINE, 2))) for first in (0, 1))

        def packed(left: Any, right: Any) -> Any:
            """Add neighbouring lanes, which fits two vectors into one."""
            return builder.fadd(builder.shuffle_vector(left, right, evens), builder.shuffle_vector(left, right, odds))

        sums = cgutils.unpack_tuple(builder, values[0])
        for _ in range(LINE.bit_length() - 1):
            sums = list(map(packed, sums[::2], sums[1::2] or sums))
        return sums[0]

    return vectors.dtype(vectors), generate


def _read(context: Any, builder: Any, pointer: Any, units: Any, dtype: Any) -> Any:
    zeros = context.get_constant_null(_VectorType(dtype))
    result = cgutils.alloca_once(builder, zeros.type)

    def whole() -> None:
        builder.store(builder.load(pointer, align=4), result)

    def masked(mask: Any) -> None:
        name = f"llvm.masked.load.v{LINE}f{dtype.bitwidth}.p0"
        builder.store(_call(builder, name, zeros.type, pointer, ir.IntType(32)(4), mask, zeros), result)

    _access(context, builder, units, whole, masked)
    return builder.load(result)


def _write(context: Any, builder: Any, pointer: Any, units: Any, dtype: Any, value: Any) -> None:
    def whole() -> None:
        builder.store(value, pointer, align=4)

    def masked(mask: Any) -> None:
        name = f"llvm.masked.store.v{LINE}f{dtype.bitwidth}.p0"
        _call(builder, name, ir.VoidType(), value, pointer, ir.IntType(32)(4), mask)

    _access(context, builder, units, whole, masked)


def _access(context: Any, builder: Any, units: Any, whole: Callable, masked: Callable) -> None:
    """Read or write a span. Masks are free with AVX-512, and elsewhere so slow that only a row's end gets one."""
    _, _, features = context.codegen().magic_tuple()
    if "+avx512f" in features:
        masked(_mask(context, builder, units))
        return
    n_left = builder.extract_value(units, 1)
    with builder.if_else(builder.icmp_signed(">=", n_left, n_left.type(LINE)), likely=True) as (is_whole, is_part):
        with is_whole:
            whole()
        with is_part:
            masked(_mask(context, builder, units))


def _mask(context: Any, builder: Any, units: Any) -> Any:
    n_left = _as_vector(context, builder, builder.extract_value(units, 1), types.intp, types.int32)
    return builder.icmp_signed("<", _LANE_NUMBERS, n_left)


def _address(context: Any, builder: Any, kinds: Any, values: Any) -> tuple[Any, Any]:
    """Point to the vector at an array and an index, and return the index's span too."""
    array_kind, index_kinds = kinds
    array = context.make_array(array_kind)(context, builder, values[0])
    *rows, units = cgutils.unpack_tuple(builder, values[1])
    index = [context.cast(builder, row, kind, types.intp) for row, kind in zip(rows, index_kinds, strict=False)]
    # In two steps, so that the row's address is found once, before the loop.
    row = cgutils.get_item_pointer(context, builder, array_kind, array, [*index, context.get_constant(types.intp, 0)])
    pointer = builder.gep(row, [builder.extract_value(units, 0)])
    return builder.bitcast(pointer, context.get_value_type(_VectorType(array_kind.dtype)).as_pointer()), units


def _as_vector(context: Any, builder: Any, value: Any, kind: Any, dtype: Any) -> Any:
    """Repeat a scalar in every lane, as `dtype`. A vector stays as it is."""
    if isinstance(kind, _VectorType):
        return value
    undefined = context.get_value_type(_VectorType(dtype))(ir.Undefined)
    vector = builder.insert_element(undefined, context.cast(builder, value, kind, dtype), ir.IntType(32)(0))
    return builder.shuffle_vector(vector, undefined, _LANE_NUMBERS.type([0] * LINE))


def _call(builder: Any, name: str, result: Any, *arguments: Any, **options: Any) -> Any:
    kind = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments, **options)


def _define_operator(function: Callable, on_floats: str | None, on_integers: str | None) -> None:
    """Let an operator take two vectors, or a vector and a scalar."""
    is_comparison = function in _COMPARISONS

    @infer_global(function)
    class Template(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            vectors = {kind for kind in kinds if isinstance(kind, _VectorType)}
            if len(vectors) != 1:
                return None
            return (_VectorType(types.boolean) if is_comparison else vectors.pop())(*kinds)

    @lower_builtin(function, _VectorType, _VectorType)
    @lower_builtin(function, _VectorType, types.Number)
    @lower_builtin(function, types.Number, _VectorType)
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        dtype = next(kind.dtype for kind in signature.args if isinstance(kind, _VectorType))
        operands = [_as_vector(context, builder, *one, dtype) for one in zip(values, signature.args, strict=True)]
        is_float = isinstance(dtype, types.Float)
        instruction = getattr(builder, str(on_floats if is_float else on_integers))
        if is_comparison:
            return instruction(_COMPARISONS[function], *operands)
        return instruction(*operands, flags=_FUSED if is_float else ())


for _functions, _instructions in _ARITHMETIC.items():
    for _function in _functions:
        _define_operator(_function, *_instructions)
for _function in _COMPARISONS:
    _define_operator(_function, "fcmp_ordered", "icmp_unsigned")
