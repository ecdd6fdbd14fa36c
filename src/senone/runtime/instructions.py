"""The LLVM code behind `lanes`, under the same names. It is apart so that importing a kernel does not import Numba."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from senone.runtime.lanes import WIDTH

_FLOATS = ir.VectorType(ir.FloatType(), WIDTH)
_INTS = ir.VectorType(ir.IntType(32), WIDTH)
_HALVES = ir.VectorType(ir.IntType(16), WIDTH)
_ZEROS = ir.Constant(_FLOATS, [0.0] * WIDTH)
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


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
if_positive = _operation(lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, _ZEROS), b, _ZEROS))
ldexp = _operation(
    lambda builder, a, b: builder.bitcast(
        builder.add(builder.bitcast(a, _INTS), builder.shl(builder.fptosi(b, _INTS), _ints(_MANTISSA_BITS))),
        _FLOATS,
    )
)


@intrinsic
def splat(_: Any, number: Any) -> Any:
    return _lanes(number), lambda context, builder, _, args: _widen(context, builder, args[0], number)


def _function(name: str) -> Any:
    """One of LLVM's functions of one operand."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        shape = ir.FunctionType(_FLOATS, [_FLOATS])
        return builder.call(cgutils.get_or_insert_function(builder.module, shape, f"llvm.{name}.v{WIDTH}f32"), args)

    return intrinsic(lambda _, value: (_lanes(value), emit))


floor, sqrt = _function("floor"), _function("sqrt")


@intrinsic
def floor_log2(_: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        field = builder.lshr(builder.bitcast(args[0], _INTS), _ints(_MANTISSA_BITS))
        return builder.sitofp(builder.sub(field, _ints(_EXPONENT_BIAS)), _FLOATS)

    return _lanes(value), emit
