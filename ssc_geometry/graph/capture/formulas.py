"""torch's elementwise operations, each as a formula in the graph's own.

A formula takes the operation's arguments in the order of its schema, with tensors as symbols.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ssc_geometry.graph.capture.symbols import NoExactForm, Symbol

# Abramowitz and Stegun, 7.1.26.
_ERF = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_ATAN = (8.05374449538e-2, -1.38776856032e-1, 1.99777106478e-1, -3.33329491539e-1)  # Cephes.


def scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _divide(x: Symbol, divisor: Any, rounding_mode: str | None = None) -> Symbol:
    quotient = x / divisor
    return quotient.apply(rounding_mode) if rounding_mode else quotient


def _clamp(x: Symbol, low: Any = None, high: Any = None) -> Symbol:
    x = x if low is None else x.at_least(low)
    return x if high is None else x.at_most(high)


def _power(base: Any, exponent: Any) -> Symbol:
    if isinstance(exponent, Symbol):
        if not isinstance(base, Symbol) and base > 0:
            return (exponent * math.log(base)).apply("exp")
        if exponent.varies or np.prod(exponent.shape) != 1:
            raise NoExactForm("with a tensor as its exponent")
        exponent = exponent.values.item()
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent == 0.5:
        return base.apply("sqrt")
    if exponent % 1:
        return (base.apply("log") * exponent).apply("exp")
    if not 1 <= exponent <= 16:
        raise NoExactForm(f"with the exponent {exponent}")
    return base if exponent == 1 else _power(base, exponent - 1) * base


def _sigmoid(x: Symbol) -> Symbol:
    return 1 / (1 + (-x).apply("exp"))


def _log1p(x: Symbol) -> Symbol:
    """Corrected for what rounding takes from 1 + x."""
    total = 1 + x
    return total.equals(1).where(x, total.apply("log") * (x / (total - 1)))


def _softplus(x: Symbol, beta: float, threshold: float) -> Symbol:
    steep = scaled(x, beta)
    return (steep > threshold).where(x, _log1p(steep.apply("exp")) / beta)


def _erf(x: Symbol) -> Symbol:
    t = 1 / (1 + 0.3275911 * x.apply("abs"))
    series = t * _ERF[0]
    for coefficient in _ERF[1:]:
        series = (series + coefficient) * t
    size = 1 - series * (-(x * x)).apply("exp")
    return (x < 0).where(-size, size)


def _atan(x: Symbol) -> Symbol:
    """The commonest surrogate. An angle near 0 is added to 0, π/4 or π/2."""
    size = x.apply("abs")
    is_steep, is_middling = size > math.tan(3 * math.pi / 8), size > math.tan(math.pi / 8)
    small = is_steep.where(-1 / size, is_middling.where((size - 1) / (size + 1), size))
    square = small * small
    series = square * _ATAN[0]
    for coefficient in _ATAN[1:]:
        series = (series + coefficient) * square
    angle = (is_steep + is_middling) * (math.pi / 4) + (series * small + small)
    return (x < 0).where(-angle, angle)


def _gelu(x: Symbol, approximate: str) -> Symbol:
    if approximate == "tanh":
        step = (math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).apply("tanh")
    else:
        step = _erf(x * math.sqrt(0.5))
    return 0.5 * x * (1 + step)


def _elu(x: Symbol, alpha: float, scale: float, input_scale: float) -> Symbol:
    below = (scaled(x, input_scale).apply("exp") - 1) * (alpha * scale)
    return (x > 0).where(scaled(x, scale), below)


def _round(x: Symbol, decimals: int = 0) -> Symbol:
    return scaled(x, 10**decimals).apply("round") / 10**decimals if decimals else x.apply("round")


def _nan_to_num(x: Symbol, nan: Any, highest: Any, lowest: Any) -> Symbol:
    largest = np.finfo(np.float32).max
    x = x.equals(math.inf).where(largest if highest is None else highest, x)
    x = x.equals(-math.inf).where(-largest if lowest is None else lowest, x)
    return x.equals(x).where(x, nan or 0)


def _truth(x: Any) -> Any:
    return x.differs(0) if isinstance(x, Symbol) else float(bool(x))


def _primitive(name: str) -> Callable[[Symbol], Symbol]:
    return lambda x: x.apply(name)


ELEMENTWISE: dict[str, Callable[..., Symbol]] = {
    **{name: _primitive(name) for name in ("abs", "sqrt", "floor", "trunc", "exp", "log", "tanh")},
    "add": lambda x, other, alpha=1: x + scaled(other, alpha),
    "sub": lambda x, other, alpha=1: x - scaled(other, alpha),
    "rsub": lambda x, other, alpha=1: other - scaled(x, alpha),
    "mul": lambda x, other: x * other,
    "div": _divide,
    "floor_divide": lambda x, other: _divide(x, other, "floor"),
    "remainder": lambda x, other: x - _divide(x, other, "floor") * other,
    "fmod": lambda x, other: x - _divide(x, other, "trunc") * other,
    "addcmul": lambda x, a, b, value: x + scaled(a, value) * b,
    "addcdiv": lambda x, a, b, value: x + scaled(a, value) / b,
    "lerp": lambda x, end, weight: x + weight * (end - x),
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "pow": _power,
    "ceil": lambda x: -(-x).apply("floor"),
    "round": _round,
    "frac": lambda x: x - x.apply("trunc"),
    "sign": lambda x: (x > 0) - (x < 0),
    "sgn": lambda x: (x > 0) - (x < 0),
    "heaviside": lambda x, at_zero: x.equals(0).where(at_zero, x > 0),
    "gt": lambda x, other: x > other,
    "ge": lambda x, other: x >= other,
    "lt": lambda x, other: x < other,
    "le": lambda x, other: x <= other,
    "eq": lambda x, other: x.equals(other),
    "ne": lambda x, other: x.differs(other),
    "isnan": lambda x: x.differs(x),
    "logical_not": lambda x: x.equals(0),
    "logical_and": lambda x, other: _truth(x) * _truth(other),
    "logical_or": lambda x, other: _truth(x).at_least(_truth(other)),
    "logical_xor": lambda x, other: _truth(x).differs(_truth(other)),
    "where": lambda flag, chosen, otherwise: flag.where(chosen, otherwise),
    "masked_fill": lambda x, mask, value: mask.where(value, x),
    "maximum": lambda x, other: x.at_least(other),
    "minimum": lambda x, other: x.at_most(other),
    "clamp": _clamp,
    "clamp_min": lambda x, low: x.at_least(low),
    "clamp_max": lambda x, high: x.at_most(high),
    "hardtanh": _clamp,
    "nan_to_num": _nan_to_num,
    "threshold": lambda x, threshold, value: (x <= threshold).where(value, x),
    "relu": lambda x: x.at_least(0),
    "leaky_relu": lambda x, slope: (x > 0).where(x, x * slope),
    "_prelu_kernel": lambda x, slope: (x > 0).where(x, x * slope),
    "hardsigmoid": lambda x: _clamp(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * _clamp(x + 3, 0, 6) / 6,
    "sigmoid": _sigmoid,
    "silu": lambda x: x / (1 + (-x).apply("exp")),
    "softplus": _softplus,
    "elu": _elu,
    "gelu": _gelu,
    "erf": _erf,
    "atan": _atan,
    "expm1": lambda x: x.apply("exp") - 1,
    "exp2": lambda x: _power(2, x),
    "log1p": _log1p,
    "log2": lambda x: x.apply("log") / math.log(2),
    "log10": lambda x: x.apply("log") / math.log(10),
}
