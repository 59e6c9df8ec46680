"""Elementwise operations that give the same bits on every processor.

The primitives are those that IEEE 754 defines to the last bit. A truth value is 0.0 or 1.0. Math
libraries differ, so exp, log and tanh are spelled out in primitives, with the polynomials of
Stephen Moshier's Cephes library. Each is within a few units of float32's last place.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

COMPARISONS = ("gt", "ge", "eq", "ne")
ROUNDINGS = ("floor", "trunc", "round")
DECISIONS = (*COMPARISONS, *ROUNDINGS)  # They can turn a rounding error into a whole spike.

Apply = Callable[..., Any]  # An operation's name, then vectors or numbers.

_PRIMITIVES: dict[str, Callable[..., Tensor]] = {
    "copy": lambda a: a,
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "abs": torch.abs,
    "sqrt": lambda a: a.double().sqrt().float(),  # torch's float32 root may be a bit off.
    "max": lambda a, b: torch.where(b > a, b, a),
    "min": lambda a, b: torch.where(b < a, b, a),
    "where": lambda flag, a, b: torch.where(flag != 0, a, b),
    "gt": lambda a, b: (a > b).float(),
    "ge": lambda a, b: (a >= b).float(),
    "eq": lambda a, b: (a == b).float(),
    "ne": lambda a, b: (a != b).float(),
    "floor": torch.floor,
    "trunc": torch.trunc,
    "round": torch.round,
    # 2^n for a whole n from −126 to 127, and the other way round: ⌊log2 |a|⌋.
    "power_of_two": lambda n: ((n.int() + 127) << 23).view(torch.float32),
    "exponent": lambda a: ((a.contiguous().view(torch.int32) >> 23 & 255) - 127).float(),
}

_LN2_HIGH, _LN2_LOW = 0.693359375, -2.12194440e-4
_EXP = (1.9875691500e-4, 1.3981999507e-3, 8.3334519073e-3, 4.1665795894e-2, 1.6666665459e-1, 0.5)
_LOG = (
    7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1,
    -1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1,
)  # fmt: skip
_TANH = (-5.70498872745e-3, 2.06390887954e-2, -5.37397155531e-2, 1.33314422036e-1, -0.333332819422)


def apply(primitive: Apply, operation: str, *arguments: Any) -> Any:
    """Any operation, in whichever arithmetic `primitive` provides."""
    if operation in _COMPOSITES:
        return _COMPOSITES[operation](partial(apply, primitive), *arguments)
    return primitive(operation, *arguments)


def in_torch(operation: str, *arguments: Tensor) -> Tensor:
    def primitive(name: str, *values: Tensor | float) -> Tensor:
        # A GPU would multiply by the reciprocal of a plain number, in place of dividing by it.
        tensors = (x if isinstance(x, Tensor) else arguments[0].new_full((), x) for x in values)
        return _PRIMITIVES[name](*tensors)

    if operation in _PRIMITIVES:
        return _PRIMITIVES[operation](*arguments)
    return apply(primitive, operation, *arguments)


def _polynomial(do: Apply, x: Any, coefficients: tuple[float, ...]) -> Any:
    result = coefficients[0]
    for coefficient in coefficients[1:]:
        result = do("add", do("mul", x, result), coefficient)
    return result


def _exp(do: Apply, x: Any) -> Any:
    """e^x = 2^n · e^r with a small r. Below 2⁻¹²⁵ it is zero, since subnormal numbers are slow."""
    bounded = do("min", do("max", -87.0, x), 89.0)
    n = do("round", do("mul", bounded, math.log2(math.e)))
    r = do("sub", do("sub", bounded, do("mul", n, _LN2_HIGH)), do("mul", n, _LN2_LOW))
    near_one = do("add", do("add", do("mul", _polynomial(do, r, _EXP), do("mul", r, r)), r), 1.0)
    half_scale = do("power_of_two", do("max", do("sub", n, 1.0), -126.0))
    result = do("mul", do("add", near_one, near_one), half_scale)
    result = do("where", do("gt", x, -86.5), result, 0.0)
    return do("where", do("eq", x, x), result, x)


def _log(do: Apply, x: Any) -> Any:
    """ln x = n · ln 2 + ln(1 + r) with a small r."""
    tiny = do("gt", 2.0**-100, x)
    scaled = do("mul", x, do("where", tiny, 2.0**64, 2.0**-8))  # Keeps 2^−n a normal number.
    n = do("exponent", do("mul", scaled, math.sqrt(2)))
    r = do("sub", do("mul", scaled, do("power_of_two", do("max", do("sub", 0.0, n), -126.0))), 1.0)
    n = do("add", n, do("where", tiny, -64.0, 8.0))
    square = do("mul", r, r)
    rest = do("mul", do("mul", _polynomial(do, r, _LOG), r), square)
    rest = do("sub", do("add", rest, do("mul", n, _LN2_LOW)), do("mul", square, 0.5))
    result = do("add", do("add", r, rest), do("mul", n, _LN2_HIGH))
    result = do("where", do("eq", x, math.inf), x, result)
    undefined = do("where", do("eq", x, 0.0), -math.inf, math.nan)
    return do("where", do("gt", x, 0.0), result, undefined)


def _tanh(do: Apply, x: Any) -> Any:
    square, size = do("mul", x, x), do("abs", x)
    near_zero = do("add", do("mul", do("mul", _polynomial(do, square, _TANH), square), x), x)
    far = do("sub", 1.0, do("div", 2.0, do("add", do("exp", do("add", size, size)), 1.0)))
    far = do("where", do("gt", x, 0.0), far, do("mul", far, -1.0))
    return do("where", do("ge", size, 0.625), far, near_zero)


_COMPOSITES: dict[str, Callable[[Apply, Any], Any]] = {"exp": _exp, "log": _log, "tanh": _tanh}
