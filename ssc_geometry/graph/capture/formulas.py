"""torch's elementwise operations, each as a formula in the graph's own.

A formula takes the operation's arguments in the order of its schema, with tensors as symbols.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ssc_geometry.graph.capture.names import constant
from ssc_geometry.graph.capture.symbols import NoExactForm, Symbol

# Abramowitz and Stegun, 7.1.26.
_ERF = (1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592)
_ATAN = (8.05374449538e-2, -1.38776856032e-1, 1.99777106478e-1, -3.33329491539e-1)  # Cephes.
# Taylor series for |x| < 1/2, where the other formulas would cancel.
_EXPM1 = tuple(1 / math.factorial(n) for n in range(9, 0, -1))
_SMALL_ERF = tuple(
    (-1) ** n * 2 / (math.sqrt(math.pi) * math.factorial(n) * (2 * n + 1)) for n in range(6, -1, -1)
)


def scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _divide(x: Symbol, divisor: Any, rounding_mode: str | None = None) -> Symbol:
    if rounding_mode == "floor":
        quotient, rest = _divided_with_rest(x, divisor)
        return quotient - _is_opposed(rest, divisor)
    return (x / divisor).apply("trunc") if rounding_mode else x / divisor


def _remainder(x: Any, divisor: Any) -> Symbol:
    _, rest = _divided_with_rest(x, divisor)
    return _is_opposed(rest, divisor).where(rest + divisor, rest)


def _is_opposed(rest: Symbol, divisor: Any) -> Symbol:
    if isinstance(divisor, Symbol):
        return (divisor < 0).where(rest > 0, rest < 0)
    return rest > 0 if divisor < 0 else rest < 0


def _divided_with_rest(x: Any, divisor: Any) -> tuple[Symbol, Symbol]:
    """The quotient towards zero, and C's `fmod`. Both are exact: 1 // 0.1 is 9, as in torch."""
    if not isinstance(divisor, Symbol):
        if divisor == 1:
            whole = x.apply("trunc")
            return whole + x * 0, x - whole  # Infinity gives NaN.
        divisor = x.named(constant(divisor))
    overflow = (x * 2 + divisor * 8192) * 0  # NaN where the products below would be infinite.
    quotient = (x / divisor).apply("trunc") + overflow
    quotient.context.limits.demand_whole(quotient.names)
    product = quotient * divisor
    rest = (x - product) - rounding_of_product(quotient, divisor, product)
    # The quotient may have been rounded up to a whole number.
    too_far = _is_opposed(rest, x) * _sign(quotient)
    return quotient - too_far, rest + too_far * divisor


def rounding_of_product(x: Symbol, y: Symbol, product: Symbol) -> Symbol:
    """What rounding has taken from it, by Dekker's method, which needs no fused multiply-add."""
    (a, b), (c, d) = _halves(x), _halves(y)
    return (((a * c - product) + a * d) + b * c) + b * d


def _halves(x: Symbol) -> tuple[Symbol, Symbol]:
    """Two numbers of 12 bits each whose sum is x."""
    spread = x * 4097
    high = spread - (spread - x)
    return high, x - high


def _sign(x: Symbol) -> Symbol:
    return (x > 0) - (x < 0)


def _lerp(start: Symbol, end: Symbol, weight: Any) -> Symbol:
    """From the nearer end, so that a weight of 1 gives the end itself."""
    if not isinstance(weight, Symbol):
        base, share = (start, weight) if abs(weight) < 0.5 else (end, np.float32(weight) - 1)
        return base + (end - start) * share
    is_small = weight.apply("abs") < 0.5
    return is_small.where(start, end) + (end - start) * is_small.where(weight, weight - 1)


def _clamp(x: Symbol, low: Any = None, high: Any = None) -> Symbol:
    x = x if low is None else x.at_least(low)
    return x if high is None else x.at_most(high)


def _power(base: Any, exponent: Any) -> Symbol:
    if isinstance(exponent, Symbol):
        if not isinstance(base, Symbol) and 0 < base < math.inf and base != 1:
            return _exp2(scaled(exponent, math.log2(base)))
        if exponent.varies or np.prod(exponent.shape) != 1:
            raise NoExactForm("with a tensor as its exponent")
        exponent = exponent.values.item()
        if abs(exponent) == 0.5:  # Only for a plain number does torch take the root.
            return _fractional_power(base, exponent)
    if not math.isfinite(exponent):
        raise NoExactForm(f"with the exponent {exponent}")
    if exponent < 0:
        return 1 / _power(base, -exponent)
    if exponent == 0.5:
        return base.apply("sqrt")
    if exponent % 1:
        return _fractional_power(base, exponent)
    if not 1 <= exponent <= 16:
        raise NoExactForm(f"with the exponent {exponent}")
    return base if exponent == 1 else _power(base, exponent - 1) * base


def _whole_power(base: Any, exponent: Any) -> Symbol:
    if isinstance(exponent, Symbol) and exponent.varies and base != 2:
        raise NoExactForm("of whole numbers, with an exponent that depends on the input")
    return _power(base, exponent).apply("trunc")


def _fractional_power(base: Symbol, exponent: float) -> Symbol:
    return (base.equals(-math.inf).where(math.inf, base).apply("log") * exponent).apply("exp")


def _exp2(x: Symbol) -> Symbol:
    """Exact for a whole x, as in a shift by so many bits."""
    x = _clamp(x, -160, 160)
    whole = x.equals(x).where(x, 0).apply("round")
    half = (whole * 0.5).apply("floor")
    near_one = ((x - whole) * math.log(2)).apply("exp")
    return near_one * half.apply("power_of_two") * (whole - half).apply("power_of_two")


def _log2(x: Symbol) -> Symbol:
    """Exact for a power of two, as in a count of bits."""
    near = x.apply("log") / math.log(2)
    whole = near.apply("round")
    return _exp2(whole).equals(x).where(whole, near)


def _series(x: Symbol, coefficients: tuple[float, ...]) -> Symbol:
    """A polynomial, from its highest power down."""
    result = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        result = (result + coefficient) * x
    return result + coefficients[-1]


def _expm1(x: Symbol) -> Symbol:
    small = _clamp(x, -0.5, 0.5)
    return (x.apply("abs") < 0.5).where(_series(small, _EXPM1) * small, x.apply("exp") - 1)


def _sigmoid(x: Symbol) -> Symbol:
    return 1 / (1 + (-x).apply("exp"))


def _log1p(x: Symbol) -> Symbol:
    """Corrected for what rounding takes from 1 + x."""
    total = 1 + x
    correction = total.equals(math.inf).where(1, x / (total - 1))
    return total.equals(1).where(x, total.apply("log") * correction)


def _softplus(x: Symbol, beta: float, threshold: float) -> Symbol:
    steep = scaled(x, beta)
    return (steep > threshold).where(x, _log1p(steep.apply("exp")) / beta)


def _logaddexp(x: Symbol, other: Symbol) -> Symbol:
    gap = x.equals(other).where(0, (x - other).apply("abs"))  # ∞ − ∞ would be NaN.
    return x.at_least(other) + _log1p((-gap).apply("exp"))


def _erf(x: Symbol) -> Symbol:
    small = _clamp(x, -0.5, 0.5)
    return (x.apply("abs") < 0.5).where(_series(small * small, _SMALL_ERF) * small, _rough_erf(x))


def _rough_erf(x: Symbol) -> Symbol:
    """Within 10⁻⁶, which is much for a result near zero."""
    t = 1 / (1 + 0.3275911 * x.apply("abs"))
    size = 1 - _series(t, _ERF) * t * (-(x * x)).apply("exp")
    return (x < 0).where(-size, size)


def _atan(x: Symbol) -> Symbol:
    """The commonest surrogate. An angle near 0 is added to 0, π/4 or π/2."""
    size = x.apply("abs")
    is_steep, is_middling = size > math.tan(3 * math.pi / 8), size > math.tan(math.pi / 8)
    small = is_steep.where(-1 / size, is_middling.where((size - 1) / (size + 1), size))
    small = _clamp(small, -1, 1)  # It changes nothing, and shows `bounds` that nothing overflows.
    square = small * small
    series = _series(square, _ATAN) * square
    angle = (is_steep + is_middling) * (math.pi / 4) + (series * small + small)
    return (x < 0).where(-angle, angle)


def _gelu(x: Symbol, approximate: str) -> Symbol:
    if approximate == "tanh":
        step = (math.sqrt(2 / math.pi) * (x + 0.044715 * (x * x * x))).apply("tanh")
    else:
        step = _rough_erf(x * math.sqrt(0.5))
    return 0.5 * x * (1 + step)


def _elu(x: Symbol, alpha: float, scale: float, input_scale: float) -> Symbol:
    below = _expm1(scaled(x, input_scale)) * (alpha * scale)
    return (x > 0).where(scaled(x, scale), below)


def _round(x: Symbol, decimals: int = 0) -> Symbol:
    power = 10.0 ** abs(decimals)
    if decimals < 0:
        return (x / power).apply("round") * power
    return (x * power).apply("round") / power if decimals else x.apply("round")


def _nan_to_num(x: Symbol, nan: Any, highest: Any, lowest: Any) -> Symbol:
    largest = np.finfo(np.float32).max
    result = x.equals(math.inf).where(largest if highest is None else highest, x)
    result = x.equals(-math.inf).where(-largest if lowest is None else lowest, result)
    return x.equals(x).where(result, nan or 0)


def _fake_quantised(x: Symbol, scale: np.ndarray, zero: np.ndarray, low: int, high: int) -> Symbol:
    levels = (x * (np.float32(1) / scale)).apply("round") + zero
    x.context.limits.demand_whole(levels.names)  # Torch casts it to an integer.
    return (_clamp(levels, low, high) - zero) * scale


def _quantised_by_tensor(x: Symbol, scale: Any, zero: Any, *options: Any) -> Symbol:
    *is_on, low, high = options
    if is_on and not is_on[0].values.all():
        return x
    scale, zero = (
        np.float32(v.values.item() if isinstance(v, Symbol) else v) for v in (scale, zero)
    )
    return _fake_quantised(x, scale, zero, low, high)


def _quantised_by_channel(x: Symbol, scale: Symbol, zero: Symbol, axis: int, *ends: int) -> Symbol:
    if (zero.values % 1).any():
        raise NoExactForm("with a zero point that is not whole")
    shape = [-1 if a == axis % len(x.shape) else 1 for a in range(len(x.shape))]
    return _fake_quantised(x, scale.values.reshape(shape), zero.values.reshape(shape), *ends)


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
    "remainder": _remainder,
    "fmod": lambda x, other: _divided_with_rest(x, other)[1],
    "addcmul": lambda x, a, b, value: x + scaled(a, value) * b,
    "addcdiv": lambda x, a, b, value: x + scaled(a, value) / b,
    "lerp": _lerp,
    "neg": lambda x: -x,
    "reciprocal": lambda x: 1 / x,
    "rsqrt": lambda x: 1 / x.apply("sqrt"),
    "pow": _power,
    "ceil": lambda x: -(-x).apply("floor"),
    "round": _round,
    "frac": lambda x: x - x.apply("trunc"),
    "sign": _sign,
    "sgn": _sign,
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
    "log_sigmoid_forward": lambda x: x.at_most(0) - _log1p((-x.apply("abs")).apply("exp")),
    "logaddexp": _logaddexp,
    "elu": _elu,
    "gelu": _gelu,
    "erf": _erf,
    "atan": _atan,
    "expm1": _expm1,
    "exp2": _exp2,
    "log1p": _log1p,
    "log2": _log2,
    "fake_quantize_per_tensor_affine_cachemask": _quantised_by_tensor,
    "_fake_quantize_per_tensor_affine_cachemask_tensor_qparams": _quantised_by_tensor,
    "fake_quantize_per_channel_affine_cachemask": _quantised_by_channel,
    "log10": lambda x: x.apply("log") / math.log(10),
}

# Quotients of whole numbers below 2²⁴ never round to a whole number, so these need less care.
ON_WHOLE_NUMBERS: dict[str, Callable[..., Symbol]] = {
    "div": lambda x, other, rounding_mode: (x / other).apply(rounding_mode),
    "floor_divide": lambda x, other: (x / other).apply("floor"),
    "remainder": lambda x, other: x - (x / other).apply("floor") * other,
    "fmod": lambda x, other: x - (x / other).apply("trunc") * other,
    "pow": _whole_power,
}
