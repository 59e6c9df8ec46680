"""Whole numbers beyond 2²⁴, such as a fixed-point neuron's products, and their shifts and masks.

Such a number is a *pair*: the float32 nearest to it, and the rest. Sums and products of pairs lose
nothing, by the methods of Knuth and Dekker. So the graph needs no type but float32.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture.dtypes import WHOLE_TYPES, has_large_constant
from ssc_geometry.graph.capture.formulas import rounding_of_product
from ssc_geometry.graph.capture.names import constant, constant_values
from ssc_geometry.graph.capture.symbols import Context, NoExactForm, Symbol
from ssc_geometry.graph.grids import WHOLE_LIMIT

_LIMITS = {torch.int32: 2**31, torch.int64: 2**46}  # At the first, torch would wrap around.
_LARGEST_DIVISOR = 2**22


@dataclass(frozen=True)
class Pair:
    near: Symbol
    rest: Symbol | None = None  # None stands for zero, and spares its arithmetic.

    def each(self, function: Callable[[Symbol], Symbol]) -> "Pair":
        return Pair(function(self.near), self.rest and function(self.rest))

    def __neg__(self) -> "Pair":
        return self.each(lambda part: -part)

    def __abs__(self) -> "Pair":
        return Pair(self.near.apply("abs"), self.rest and self.rest * self.sign())

    def __add__(self, other: "Pair") -> "Pair":
        return _plus(_exact_sum(self.near, other.near), self.rest, other.rest)

    def __sub__(self, other: "Pair") -> "Pair":
        return self + -other

    def __mul__(self, other: "Pair") -> "Pair":
        if other.is_power_of_two:
            return self.each(lambda part: part * other.near)
        near = self.near * other.near
        rests = self.rest and self.rest * other.near, other.rest and other.rest * self.near
        return _plus(Pair(near, rounding_of_product(self.near, other.near, near)), *rests)

    def __floordiv__(self, divisor: "Pair") -> "Pair":
        if divisor.is_power_of_two and self.rest is None:
            return Pair((self.near / divisor.near).apply("floor"))
        rough = Pair((self.near / divisor.near).apply("trunc"))
        if divisor.is_power_of_two and self.rest:
            left = self.near - rough.near * divisor.near + self.rest
        else:
            _demand_below(divisor.near, _LARGEST_DIVISOR)
            left = (self - rough * divisor).near
        return rough + Pair((left / divisor.near).apply("floor"))

    def __mod__(self, divisor: "Pair") -> "Pair":
        return self - self // divisor * divisor

    @property
    def is_power_of_two(self) -> bool:
        if self.near.varies or self.rest:
            return False
        return bool((np.frexp(constant_values(self.near.names))[0] == 0.5).all())

    def sign(self) -> Symbol:
        return (self.near > 0) - (self.near < 0)

    def lead(self, other: "Pair") -> Symbol:
        """It has the sign of the difference."""
        rests = [x for x in (self.rest, other.rest and -other.rest) if x]
        lead = self.near - other.near
        return lead + sum(rests[1:], rests[0]) if rests else lead

    def of(self, number: int) -> "Pair":
        return _constant(self.near.context, np.array(number))


def _exact_sum(a: Symbol, b: Symbol) -> Pair:
    near = a + b
    of_b = near - a
    return Pair(near, (a - (near - of_b)) + (b - of_b))


def _plus(pair: Pair, *small: Symbol | None) -> Pair:
    assert pair.rest
    terms = [term for term in small if term]
    return _exact_sum(pair.near, sum(terms, pair.rest)) if terms else pair


def _where(flag: Symbol, a: Pair, b: Pair) -> Pair:
    rest = flag.where(a.rest or 0, b.rest or 0) if a.rest or b.rest else None
    return Pair(flag.where(a.near, b.near), rest)


def _toward_zero(x: Pair, divisor: Pair) -> Pair:
    sign = x.sign() * divisor.sign()
    return (abs(x) // abs(divisor)).each(lambda part: part * sign)


def _clamp(x: Pair, low: Pair | None = None, high: Pair | None = None) -> Pair:
    x = _where(x.lead(low) < 0, low, x) if low else x
    return _where(x.lead(high) > 0, high, x) if high else x


def _two_to_the(bits: Pair) -> Pair:
    if bits.near.varies:
        raise NoExactForm("by a number of bits that depends on the input")
    numbers = constant_values(bits.near.names)
    if not ((numbers >= 0) & (numbers < 31)).all():
        raise NoExactForm("by fewer than 0 or more than 30 bits")
    return Pair(bits.near.named(constant(np.exp2(numbers.astype(np.float64)))))


def _masked(x: Pair, mask: Pair) -> Pair:
    """Each run of ones keeps what lies between two remainders. A negative mask ends in ones."""
    x, mask = (mask, x) if mask.near.varies else (x, mask)
    parts = [part for part in (mask.near, mask.rest) if part]
    if any(part.varies or np.ptp(part.names) for part in parts):
        raise NoExactForm("with a mask that is not one constant")
    bits = sum(int(constant_values(part.names).flat[0]) for part in parts)
    result = x if bits < 0 else x.of(0)
    for place in range(1, bits.bit_length() + 1):
        if edge := (bits >> place - 1 & 1) - (bits >> place & 1):
            low_bits = x % x.of(2**place)
            result = result + low_bits if edge > 0 else result - low_bits
    return result


def _comparison(name: str) -> Callable[[Pair, Pair], Pair]:
    return lambda x, other: Pair(getattr(x.lead(other), name)(0))


BITWISE: dict[str, Callable[..., Pair]] = {
    "bitwise_left_shift": lambda x, bits: x * _two_to_the(bits),
    "bitwise_right_shift": lambda x, bits: x // _two_to_the(bits),
    "bitwise_and": _masked,
    "bitwise_or": lambda x, mask: x + mask - _masked(x, mask),
    "bitwise_xor": lambda x, mask: x + mask - _masked(x, mask) * x.of(2),
    "bitwise_not": lambda x: x.of(-1) - x,
}
_FORMULAS: dict[str, Callable[..., Pair]] = BITWISE | {
    "add": lambda x, other, alpha: x + (other * alpha if alpha else other),
    "sub": lambda x, other, alpha: x - (other * alpha if alpha else other),
    "rsub": lambda x, other, alpha: other - (x * alpha if alpha else x),
    "mul": lambda x, other: x * other,
    "neg": lambda x: -x,
    "abs": abs,
    **dict.fromkeys(("sign", "sgn"), lambda x: Pair(x.sign())),
    "div": lambda x, other, mode: x // other if mode == "floor" else _toward_zero(x, other),
    "floor_divide": lambda x, other: x // other,
    "remainder": lambda x, other: x % other,
    "fmod": lambda x, other: x - _toward_zero(x, other) * other,
    **{name: _comparison(f"__{name}__") for name in ("gt", "ge", "lt", "le")},
    "eq": _comparison("equals"),
    "ne": _comparison("differs"),
    **dict.fromkeys(("clamp", "clamp_min", "maximum"), _clamp),
    **dict.fromkeys(("clamp_max", "minimum"), lambda x, high: _clamp(x, None, high)),
    "relu": lambda x: _clamp(x, x.of(0)),
    "where": lambda flag, a, b: _where(flag.near, a, b),
    "masked_fill": lambda x, mask, value: _where(mask.near, value, x),
    "copy": lambda x: x,
}


def wide_names(
    context: Context, name: str, given: dict[str, Any], result: Tensor, stays_wide: bool
) -> np.ndarray:
    """Of an operation whose operands are all whole. Unless it `stays_wide`, it gives no pair."""
    if name not in _FORMULAS:
        raise NoExactForm(f"on whole numbers that near or pass {WHOLE_LIMIT:,}")
    context.tape.is_literal = True
    try:
        arguments = [
            None if key == "alpha" and x == 1 else _pair(context, x, x is result)
            for key, x in given.items()
        ]
        pair = _FORMULAS[name](*arguments)
    finally:
        context.tape.is_literal = False
    near = pair.near + 0 if result.dtype in WHOLE_TYPES else pair.near  # It has no −0.
    if result.dtype in WHOLE_TYPES:
        near = _demand_below(near, _LIMITS[result.dtype] if stays_wide else WHOLE_LIMIT)
    names = np.broadcast_to(near.names, result.shape)
    if result.dtype == torch.bool:
        context.tape.observe(names, result)
    if not stays_wide:
        return names
    rest = pair.rest.names if pair.rest else constant(0)
    return context.pairs.named(names, np.broadcast_to(rest, result.shape))


def _demand_below(x: Symbol, limit: int) -> Symbol:
    if not x.varies:
        if (np.abs(constant_values(x.names)) >= limit).any():
            raise NoExactForm(f"on whole numbers from {limit:,} up")
    else:
        x.context.limits.demand_below(x.names, limit)
    return x


def _pair(context: Context, value: Any, is_overwritten: bool) -> Any:
    if isinstance(value, float):
        if value % 1 or not math.isfinite(value):
            raise NoExactForm("on whole numbers, with a fraction")
        value = int(value)
    if isinstance(value, int):
        return _constant(context, np.array(value))
    if not isinstance(value, Tensor):
        return value
    if not (context.varies(value) or is_overwritten):
        return _constant(context, value.cpu().numpy())
    if value.dtype in WHOLE_TYPES and has_large_constant(context, value):
        raise NoExactForm(f"on constants from {WHOLE_LIMIT:,} up, among other values")
    near, rest = context.pairs.parts(context.names_of(value))
    return Pair(Symbol(context, near), None if rest is None else Symbol(context, rest))


def _constant(context: Context, numbers: np.ndarray) -> Pair:
    if (np.abs(numbers.astype(np.float64)) >= _LIMITS[torch.int64]).any():
        raise NoExactForm("on whole numbers from 2^46 up")
    near = numbers.astype(np.float32)
    rest = numbers.astype(np.int64) - near.astype(np.int64)
    return Pair(
        Symbol(context, constant(near)), Symbol(context, constant(rest)) if rest.any() else None
    )
