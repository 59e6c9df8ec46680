"""Vector values for numba, which LLVM maps onto whatever registers the processor has.

A vector is loaded from a C-contiguous array at a flat position, with no bounds check. Vectors
take `+ - *` and `< >= !=`, with each other or with a number on the right. No operation
carries a fast-math flag, so LLVM may neither reorder nor fuse floating-point arithmetic.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

ALIGNMENT = 64

# Callers leave out an intrinsic's first parameter, which a type checker cannot know.
intrinsic: Any = extending.intrinsic


class Vector(types.Type):
    def __init__(self, dtype: Any, lanes: int) -> None:
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}, {lanes})")


@register_model(Vector)
class _InRegisters(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.lanes))


def empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """An array that starts on a cache line, where a load of 64 bytes costs half as much."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw.data, offset=-raw.ctypes.data % ALIGNMENT)


def aligned(values: np.ndarray) -> np.ndarray:
    copy = empty(values.shape, values.dtype)
    copy[...] = values
    return copy


def _address(context: Any, builder: Any, array_type: Any, array: Any, at: Any, kind: Any) -> Any:
    data = context.make_array(array_type)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [at]), kind.as_pointer())


def _shuffle(builder: Any, vector: Any, order: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(ir.IntType(32), len(order))(order))


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    number = context.cast(builder, value, given, wanted.dtype)
    blank = context.get_value_type(wanted)(ir.Undefined)
    return _shuffle(
        builder, builder.insert_element(blank, number, ir.IntType(32)(0)), [0] * wanted.lanes
    )


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, at: Any, lanes: Any) -> Any:
    if not isinstance(lanes, types.IntegerLiteral) or array.layout != "C":
        return None
    vector = Vector(array.dtype, lanes.literal_value)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        kind = context.get_value_type(vector)
        address = _address(context, builder, array, values[0], values[1], kind)
        return builder.load(address, align=1, typ=kind)

    return vector(array, types.intp, lanes), generate


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    if array.dtype != vector.dtype or array.layout != "C":
        return None

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], values[2].type)
        builder.store(values[2], address, align=1)

    return types.void(array, types.intp, vector), generate


@intrinsic
def convert(_: Any, vector: Any, dtype: Any) -> Any:
    """Flags to 0 and 1; integers to wider ones or to the nearest floats; floats toward zero."""
    result = Vector(dtype.dtype, vector.lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        widen = builder.zext if vector.dtype == types.boolean else builder.sext
        cast = builder.sitofp if isinstance(result.dtype, types.Float) else widen
        cast = builder.fptosi if isinstance(vector.dtype, types.Float) else cast
        return cast(values[0], context.get_value_type(result))

    return result(vector, dtype), generate


@intrinsic
def where(_: Any, flags: Any, chosen: Any, other: Any) -> Any:
    """As in NumPy. `other` may be a number."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        otherwise = _as_vector(context, builder, values[2], other, chosen)
        return builder.select(values[0], values[1], otherwise)

    return chosen(flags, chosen, other), generate


@intrinsic
def swap_pairs(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _shuffle(builder, values[0], [lane ^ 1 for lane in range(vector.lanes)])

    return vector(vector), generate


@intrinsic
def bits(_: Any, flags: Any) -> Any:
    """64 flags as one word, the first in its lowest bit."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.IntType(64))

    return types.uint64(flags), generate


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.uint64), generate


@intrinsic
def lowest_one(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word that is not zero."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.true_bit)

    return types.int64(types.uint64), generate


def _define(operation: Any, name: str, comparison: bool) -> None:
    @intrinsic
    def apply(_: Any, left: Any, right: Any) -> Any:
        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            operands = values[0], _as_vector(context, builder, values[1], right, left)
            real = isinstance(left.dtype, types.Float)
            if comparison:
                return (builder.fcmp_ordered if real else builder.icmp_signed)(name, *operands)
            return getattr(builder, f"f{name}" if real else name)(*operands)

        result = Vector(types.boolean, left.lanes) if comparison else left
        return result(left, right), generate

    @overload(operation)
    def on_vectors(left: Any, right: Any) -> Any:
        def implementation(left: Any, right: Any) -> Any:
            return apply(left, right)

        return implementation if isinstance(left, Vector) else None


for _name in ("add", "sub", "mul"):
    _define(getattr(operator, _name), _name, comparison=False)
for _operation, _symbol in ((operator.lt, "<"), (operator.ge, ">="), (operator.ne, "!=")):
    _define(_operation, _symbol, comparison=True)
