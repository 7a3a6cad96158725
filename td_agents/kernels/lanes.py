"""A number with one lane per setting, so that the same scalar code also runs a sweep.

`load` from an array of shape (n,) gives a float. From one of shape (n, WIDTH) it gives a row as
one SIMD value, which adds, subtracts and multiplies like a float and rounds the same way.

Numba's disk cache does not notice edits here: delete `__pycache__` after one.
"""

# Numba's extension API has no type annotations.
# mypy: disable-error-code="misc, untyped-decorator"

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from td_envs.checks import Floats

WIDTH = 32
_VECTOR = ir.VectorType(ir.DoubleType(), WIDTH)


def aligned(shape: tuple[int, ...]) -> Floats:
    """Zeros that begin on a cache line. Rows that straddle two take several times as long."""
    room = np.zeros(math.prod(shape) + 7)
    skip = -room.ctypes.data // 8 % 8 if len(shape) > 1 else 0
    return room[skip : skip + len(room) - 7].reshape(shape)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__(name="Lanes")


_LANES = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _element(array: Any) -> Any:
    return _LANES if array.ndim == 2 else types.float64


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, args[0])
    if context.enable_boundscheck:
        cgutils.do_boundscheck(context, builder, args[1], builder.extract_value(array.shape, 0), 0)
    if kind.ndim == 1:
        return cgutils.get_item_pointer(context, builder, kind, array, [args[1]])
    return builder.gep(builder.bitcast(array.data, _VECTOR.as_pointer()), [args[1]])


@intrinsic
def load(typing_context: Any, array: Any, index: Any) -> Any:
    """`array[index]`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return _element(array)(array, types.intp), emit


@intrinsic
def store(typing_context: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return types.none(array, types.intp, _element(array)), emit


@intrinsic
def zero(typing_context: Any, array: Any) -> Any:
    """Zero, of the type that `array` holds."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return ir.Constant(context.get_value_type(signature.return_type), None)

    return _element(array)(array), emit


@intrinsic
def beyond(typing_context: Any, value: Any, limit: Any) -> Any:
    """Whether a float is NaN or as large as `limit`. Lanes never are: a sweep goes on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        if value == _LANES:
            return cgutils.false_bit
        return context.compile_internal(builder, lambda x, y: not abs(x) < y, signature, args)

    return types.boolean(value, types.float64), emit


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, ir.IntType(32)(0))
    everywhere = ir.Constant(ir.VectorType(ir.IntType(32), WIDTH), None)
    return builder.shuffle_vector(first, first, everywhere)


def _define(instruction: str, *operators: Any) -> None:
    @intrinsic
    def apply(typing_context: Any, left: Any, right: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return getattr(builder, instruction)(*(_spread(builder, arg) for arg in args))

        return _LANES(*(kind if kind == _LANES else types.float64 for kind in (left, right))), emit

    def choose(left, right):  # type: ignore[no-untyped-def]  # Numba compares the signatures
        return (lambda left, right: apply(left, right)) if _LANES in (left, right) else None

    for symbol in operators:
        overload(symbol, jit_options={"forceinline": True})(choose)


_define("fadd", operator.add, operator.iadd)
_define("fsub", operator.sub, operator.isub)
_define("fmul", operator.mul, operator.imul)
