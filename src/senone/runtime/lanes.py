"""Sixteen float32 values that kernels treat as one: explicit SIMD for Numba.

Numba vectorises simple loops, but keeps their running sums in memory and calls the scalar `exp`.
A `Lanes` value lives in registers, and LLVM maps it onto whatever the processor has (AVX2, AVX-512, NEON).
`+ - * /` work between lanes and numbers.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from senone.runtime.jit import helper, lean_helper

WIDTH = 16
Lanes = Any

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(ir.IntType(32), WIDTH)
_HALVES = ir.VectorType(ir.IntType(16), WIDTH)
_ZEROS = ir.Constant(_FLOATS, [0.0] * WIDTH)
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127
_LN2 = math.log(2)


class _LanesType(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _FLOATS)


_lanes = _LanesType()


def _ints(value: int) -> Any:
    return ir.Constant(_INTS, [value] * WIDTH)


def _widen(context: Any, builder: Any, value: Any, numba_type: Any) -> Any:
    if numba_type == _lanes:
        return value
    number = context.cast(builder, value, numba_type, types.float32)
    first = builder.insert_element(ir.Constant(_FLOATS, ir.Undefined), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, _ints(0))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    vector = _HALVES if signature.args[0].dtype == types.int16 else _FLOATS
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype in (types.float32, types.int16) and array.layout == "C"


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The lanes at flat position `index` of a contiguous array of float32, or of int16 that holds bfloat16."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        stored = builder.load(_address(context, builder, signature, args), align=array.dtype.bitwidth // 8)
        if array.dtype == types.int16:
            return builder.bitcast(builder.shl(builder.zext(stored, _INTS), _ints(16)), _FLOATS)
        return stored

    return (_lanes(array, types.intp), emit) if _is_floats(array) else None


@intrinsic
def store(_: Any, array: Any, index: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        lanes = _widen(context, builder, args[2], value)
        if array.dtype == types.int16:
            rounded = builder.add(builder.bitcast(lanes, _INTS), _ints(1 << 15))
            lanes = builder.trunc(builder.lshr(rounded, _ints(16)), _HALVES)
        builder.store(lanes, _address(context, builder, signature, args), align=array.dtype.bitwidth // 8)

    return (types.void(array, types.intp, value), emit) if _is_floats(array) else None


@intrinsic
def prefetch(_: Any, array: Any, index: Any) -> Any:
    """Start fetching an item of any contiguous array into the cache. An index out of range does no harm."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        data, number = context.make_array(array)(context, builder, args[0]).data, ir.IntType(32)
        address = builder.bitcast(builder.gep(data, [args[1]]), cgutils.voidptr_t)
        shape = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, number, number, number])
        hint = cgutils.get_or_insert_function(builder.module, shape, "llvm.prefetch.p0")
        builder.call(hint, [address, number(0), number(3), number(1)])

    return types.void(array, types.intp), emit


def _emitter(instructions: Callable[..., Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        pairs = zip(args, signature.args, strict=True)
        return instructions(builder, *(_widen(context, builder, *pair) for pair in pairs))

    return emit


def _operation(instructions: Callable[..., Any]) -> Any:
    """An intrinsic of two operands, lanes or numbers."""
    return intrinsic(lambda _, left, right: (_lanes(left, right), _emitter(instructions)))


def _define(python_operator: Any, instruction: str) -> None:
    type_callable(python_operator)(lambda _: lambda left, right: _lanes if _lanes in (left, right) else None)
    # "contract" lets a product and a sum fuse into one instruction.
    emit = _emitter(lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"]))
    for operands in ((_LanesType, _LanesType), (_LanesType, types.Number), (types.Number, _LanesType)):
        lower_builtin(python_operator, *operands)(emit)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
_define(operator.iadd, "fadd")

maximum = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", b, a), b, a))
minimum = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))
# b where a is positive, and 0 elsewhere.
if_positive = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, _ZEROS), b, _ZEROS))
# a * 2**b for whole b, by adding to the exponent field.
_ldexp = _operation(
    lambda builder, a, b: builder.bitcast(
        builder.add(builder.bitcast(a, _INTS), builder.shl(builder.fptosi(b, _INTS), _ints(_MANTISSA_BITS))),
        _FLOATS,
    )
)


@intrinsic
def splat(_: Any, number: Any) -> Any:
    """`number` in every lane."""
    return _lanes(number), lambda context, builder, _, args: _widen(context, builder, args[0], number)


def _function(name: str) -> Any:
    """One of LLVM's functions of one operand."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{WIDTH}f32"), args)

    return intrinsic(lambda _, value: (_lanes(value), emit))


_floor, sqrt = _function("floor"), _function("sqrt")


@intrinsic
def _floor_log2(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        field = builder.lshr(builder.bitcast(args[0], _INTS), _ints(_MANTISSA_BITS))
        return builder.sitofp(builder.sub(field, _ints(_EXPONENT_BIAS)), _FLOATS)

    return _lanes(value), emit


@helper
def exp(x: Lanes) -> Lanes:
    """e**x to 5e-6, as 2**n * e**r with |r| <= ln(2) / 2. x is clamped to ±80, so no result is denormal."""
    x = minimum(maximum(x, -80.0), 80.0)
    n = _floor(x * (1 / _LN2) + 0.5)
    r = x - n * _LN2
    return _ldexp(1.0 + r * (1.0 + r * (1 / 2 + r * (1 / 6 + r * (1 / 24 + r * (1 / 120 + r * (1 / 720)))))), n)


@helper
def log(x: Lanes) -> Lanes:
    """ln(x) for positive x, as n ln(2) + 2 atanh((m - 1) / (m + 1)) with x = m * 2**n and m near 1."""
    n = _floor_log2(x * math.sqrt(2.0))
    m = _ldexp(x, 0.0 - n)
    z = (m - 1.0) / (m + 1.0)
    square = z * z
    return n * _LN2 + z * (2.0 + square * (2 / 3 + square * (2 / 5 + square * (2 / 7))))


@helper
def sigmoid(x: Lanes) -> Lanes:
    return 1.0 / (1.0 + exp(0.0 - x))


@helper
def tanh(x: Lanes) -> Lanes:
    return 2.0 * sigmoid(2.0 * x) - 1.0


@lean_helper
def weighted_sum(weights: Any, array: Any, first: int, stride: int) -> Lanes:
    """Of the lanes at flat position `first` of `array` and every `stride` after it. Two sums hide the latency."""
    even = odd = splat(0)
    for k in range(len(weights)):
        even, odd = odd, even + weights[k] * load(array, first + k * stride)
    return even + odd
