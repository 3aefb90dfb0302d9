"""A cache line of float32 as one value, so that a kernel can keep it in a register. Rows are one line long."""

from typing import Any

from numba import types
from numba.extending import intrinsic, models, register_model

from ._intrinsics import _FUSED, _VECTOR, LINE, _line, _repeated


class _LineType(types.Type):
    def __init__(self) -> None:
        super().__init__("line")


@register_model(_LineType)
class _LineModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


_LINE_TYPE = _LineType()


def _zeros(_: Any) -> Any:
    return _LINE_TYPE(), lambda *_: _VECTOR([0.0] * LINE)


def _load(_: Any, array: Any, row: Any) -> Any:
    """Return `array[row]`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_line(context, builder, signature.args[0], *values), align=4)

    return _LINE_TYPE(array, types.intp), generate


def _store(_: Any, array: Any, row: Any, line: Any) -> Any:
    """Do `array[row] = line`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _line(context, builder, signature.args[0], *values[:2]), align=4)

    return types.void(array, types.intp, _LINE_TYPE), generate


def _plus(_: Any, total: Any, factor: Any, line: Any) -> Any:
    """Return `total + factor * line`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.fmul(_repeated(builder, values[1]), values[2], flags=_FUSED)
        return builder.fadd(values[0], product, flags=_FUSED)

    return _LINE_TYPE(_LINE_TYPE, types.float32, _LINE_TYPE), generate


zeros: Any = intrinsic(_zeros)
load: Any = intrinsic(_load)
store: Any = intrinsic(_store)
plus: Any = intrinsic(_plus)
