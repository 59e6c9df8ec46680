"""Vector values for numba, which LLVM maps onto whatever registers the processor has.

A vector is loaded from a C-contiguous array at a flat position, with no bounds check. Vectors
take `+ - * &` and `< >= !=`, with each other or with a number on the right, and `abs`. No
operation carries a fast-math flag, so LLVM may neither reorder nor fuse floating-point arithmetic.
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
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Ask for the cache line of a flat position, without waiting for it."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> None:
        address = _address(context, builder, array, values[0], values[1], ir.IntType(8))
        number = ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [address.type, number, number, number])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        to_read, second_level, of_data = number(0), number(2), number(1)
        builder.call(function, [address, to_read, second_level, of_data])

    return types.void(array, types.intp), generate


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
    """As in NumPy. One of `chosen` and `other` may be a number."""
    result = chosen if isinstance(chosen, Vector) else other

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        first = _as_vector(context, builder, values[1], chosen, result)
        second = _as_vector(context, builder, values[2], other, result)
        return builder.select(values[0], first, second)

    return result(flags, chosen, other), generate


@intrinsic
def swap_pairs(_: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return _shuffle(builder, values[0], [lane ^ 1 for lane in range(vector.lanes)])

    return vector(vector), generate


@intrinsic
def bits(_: Any, flags: Any) -> Any:
    """32 or 64 flags as one unsigned integer, the first in its lowest bit."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], ir.IntType(flags.lanes))

    return types.Integer.from_bitwidth(flags.lanes, signed=False)(flags), generate


@intrinsic
def flags(_: Any, word: Any) -> Any:
    """The inverse of `bits`."""
    result = Vector(types.boolean, word.bitwidth)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(word), generate


@intrinsic
def lane_sum(_: Any, vector: Any) -> Any:
    """The sum of integers that are not negative. It must fit in an int32."""
    wide = ir.VectorType(ir.IntType(32), vector.lanes)

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        add_up = cgutils.get_or_insert_function(
            builder.module,
            ir.FunctionType(wide.element, [wide]),
            f"llvm.vector.reduce.add.v{vector.lanes}i32",
        )
        return builder.call(add_up, [builder.zext(values[0], wide)])

    return types.int32(vector), generate


@intrinsic
def count_ones(_: Any, word: Any) -> Any:
    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.ctpop(values[0])

    return types.int64(types.uint64), generate


@intrinsic
def lowest_one(_: Any, word: Any) -> Any:
    """The position of the lowest set bit of a word, or 64 if it has none."""

    def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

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


@overload(abs)
def _magnitude(vector: Any) -> Any:
    def implementation(vector: Any) -> Any:
        return where(vector < 0, vector * -1, vector)

    return implementation if isinstance(vector, Vector) else None


for _name in ("add", "sub", "mul", "and_"):
    _define(getattr(operator, _name), _name, comparison=False)
for _operation, _symbol in ((operator.lt, "<"), (operator.ge, ">="), (operator.ne, "!=")):
    _define(_operation, _symbol, comparison=True)
