"""Eight doubles as one value, so that a kernel treats all nodes of an element at once.

numba's own vectoriser can't keep a block of running sums in registers; with this type a kernel
can. LLVM maps it onto whatever vector width the processor has.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.extending import lower_builtin, models, register_model, type_callable

# Untyped, because kernels call an intrinsic without its first argument.
intrinsic: Any = extending.intrinsic

WIDTH = 8
_DOUBLES = ir.VectorType(ir.DoubleType(), WIDTH)
_INTEGERS = ir.VectorType(ir.IntType(64), WIDTH)
# Weights below exp(-100) count for nothing, and subnormal numbers are slow.
_LOWEST_EXPONENT = -100.0


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _LanesType()


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _DOUBLES)


def _spread(builder: Any, value: Any) -> Any:
    if isinstance(value.type, ir.VectorType):
        return value
    first = builder.insert_element(_DOUBLES(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), WIDTH)(None))


def _constant(value: float) -> Any:
    return _DOUBLES([value] * WIDTH)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", a, b), a, b)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array_type, index_type = signature.args[:2]
    array = context.make_array(array_type)(context, builder, arguments[0])
    many = isinstance(index_type, types.BaseTuple)
    index = cgutils.unpack_tuple(builder, arguments[1]) if many else [arguments[1]]
    row = index[0]
    for size, position in zip(cgutils.unpack_tuple(builder, array.shape)[1:], index[1:]):  # noqa: B905
        row = builder.add(builder.mul(row, size), position)
    return builder.gep(builder.bitcast(array.data, _DOUBLES.as_pointer()), [row])


def _holds_lanes(array: Any, index: Any) -> bool:
    axes = len(index) if isinstance(index, types.BaseTuple) else 1
    return bool(array.dtype == types.float64 and array.layout == "C" and array.ndim == axes + 1)


@intrinsic
def load(_typing: Any, array: Any, index: Any) -> Any:
    """`array[index]`, for an array whose last axis has `WIDTH` entries."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, signature, arguments), align=8)

    return (_LANES(array, index), generate) if _holds_lanes(array, index) else None


@intrinsic
def store(_typing: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = _address(context, builder, signature, arguments)
        builder.store(_spread(builder, arguments[2]), address, align=8)

    return (types.void(array, index, value), generate) if _holds_lanes(array, index) else None


@intrinsic
def window(_typing: Any, vector: Any, start: Any) -> Any:
    """`vector[start : start + WIDTH]`, for a contiguous vector that is long enough."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        first = builder.gep(array.data, [arguments[1]])
        return builder.load(builder.bitcast(first, _DOUBLES.as_pointer()), align=8)

    return (_LANES(vector, start), generate) if _holds_lanes(vector, types.Tuple(())) else None


@intrinsic
def spread(_typing: Any, value: Any) -> Any:
    """One number in every lane."""
    return _LANES(types.float64), lambda _c, builder, _s, args: _spread(builder, args[0])


@intrinsic
def maximum(_typing: Any, a: Any, b: Any) -> Any:
    """The larger value, lane by lane."""
    return _LANES(_LANES, _LANES), lambda _c, builder, _s, args: _larger(builder, *args)


@intrinsic
def sqrt(_typing: Any, value: Any) -> Any:
    """The square root, lane by lane."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        kind, name = ir.FunctionType(_DOUBLES, [_DOUBLES]), f"llvm.sqrt.v{WIDTH}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)

    return _LANES(_LANES), generate


@intrinsic
def total(_typing: Any, value: Any) -> Any:
    """The sum over the lanes."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        sums, half = arguments[0], WIDTH // 2
        while half:
            index = ir.VectorType(ir.IntType(32), half)
            low = builder.shuffle_vector(sums, sums, index(list(range(half))))
            high = builder.shuffle_vector(sums, sums, index(list(range(half, 2 * half))))
            sums, half = builder.fadd(low, high), half // 2
        return builder.extract_element(sums, ir.IntType(32)(0))

    return types.float64(_LANES), generate


@intrinsic
def exp(_typing: Any, value: Any) -> Any:
    """exp(x) for x <= 0, as 2^n times a Taylor series in the remainder."""

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        x = _larger(builder, _constant(_LOWEST_EXPONENT), arguments[0])
        halvings = builder.fsub(builder.fmul(x, _constant(1 / math.log(2))), _constant(0.5))
        n = builder.fptosi(_larger(builder, halvings, _constant(-1000.0)), _INTEGERS)
        rest = builder.fsub(x, builder.fmul(builder.sitofp(n, _DOUBLES), _constant(math.log(2))))
        series = _constant(0.0)
        for k in range(13, -1, -1):
            series = builder.fadd(builder.fmul(series, rest), _constant(1 / math.factorial(k)))
        power = builder.shl(builder.add(n, _INTEGERS([1023] * WIDTH)), _INTEGERS([52] * WIDTH))
        return builder.fmul(series, builder.bitcast(power, _DOUBLES))

    return _LANES(_LANES), generate


def _define(operation: Callable[..., Any], instruction: str) -> None:
    operands = [(_LANES, _LANES), (_LANES, types.float64), (types.float64, _LANES)]

    @type_callable(operation)
    def infer(_context: Any) -> Any:
        return lambda a, b: _LANES if (a, b) in operands else None

    def generate(_context: Any, builder: Any, _signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*(_spread(builder, value) for value in arguments))

    for pair in operands:
        lower_builtin(operation, *pair)(generate)


for _operation, _instruction in (
    (operator.add, "fadd"),
    (operator.iadd, "fadd"),
    (operator.sub, "fsub"),
    (operator.mul, "fmul"),
    (operator.truediv, "fdiv"),
):
    _define(_operation, _instruction)
