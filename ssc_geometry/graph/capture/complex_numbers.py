"""Complex numbers, each as its real and its imaginary part.

A complex tensor has names as `view_as_real` lays it out, so its views need no rules either.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture.layers import LAYERS
from ssc_geometry.graph.capture.names import ZERO
from ssc_geometry.graph.capture.symbols import Context, NoExactForm, Symbol


class Complex(NamedTuple):
    """A part is a symbol or a number. The number 0 takes no part in arithmetic."""

    real: Any
    imag: Any

    def each(self, function: Callable[[Any], Any]) -> "Complex":
        return Complex(function(self.real), function(self.imag))


def parts_of(context: Context, value: Any) -> Complex:
    if not isinstance(value, Tensor):
        return Complex(complex(value).real, complex(value).imag)
    if value.dtype in (torch.float64, torch.complex128) and (value.ndim or context.varies(value)):
        raise NoExactForm("in double precision, where the graph has float32")
    names = context.names_of(value)
    if not value.is_complex():
        return Complex(Symbol(context, names), 0)
    real, imag = (Symbol(context, np.asarray(names[..., part])) for part in (0, 1))
    return Complex(real, -imag if value.is_conj() and context.is_followed(value) else imag)


def _is_zero(x: Any) -> bool:
    return not isinstance(x, Symbol) and x == 0


def _add(a: Any, b: Any, sign: int = 1) -> Any:
    if _is_zero(a) or _is_zero(b):
        return a if _is_zero(b) else b if sign > 0 else -b
    return a + b if sign > 0 else a - b


def _sum(a: Complex, b: Complex, alpha: Complex, sign: int = 1) -> Complex:
    b = b if alpha == (1, 0) else _product(b, alpha)
    return Complex(_add(a.real, b.real, sign), _add(a.imag, b.imag, sign))


def _product(
    a: Complex, b: Complex, times: Callable[[Any, Any], Any] = lambda x, y: x * y
) -> Complex:
    def term(x: Any, y: Any) -> Any:
        return 0 if _is_zero(x) or _is_zero(y) else times(x, y)

    real = _add(term(a.real, b.real), term(a.imag, b.imag), -1)
    return Complex(real, _add(term(a.real, b.imag), term(a.imag, b.real)))


def _quotient(a: Complex, b: Complex) -> Complex:
    if _is_zero(b.imag):
        return a.each(lambda part: part / b.real)
    square = b.real * b.real + b.imag * b.imag
    return _product(a, Complex(b.real / square, -b.imag / square))


def _matrix_product(a: Complex, b: Complex) -> Complex:
    def times(x: Symbol, y: Symbol) -> Symbol:
        return x.named(LAYERS["mm"](x, y).names.reshape(*x.shape[:-1], y.shape[-1]))

    return _product(a, b, times)


_ONE = Complex(1, 0)
_FORMULAS: dict[str, Callable[..., Complex]] = {
    "copy": lambda x: x,
    "complex": lambda real, imag: Complex(real.real, imag.real),
    "add": _sum,
    "sub": lambda a, b, alpha: _sum(a, b, alpha, -1),
    "rsub": lambda a, b, alpha: _sum(b, a, alpha, -1),
    "mul": _product,
    "div": _quotient,
    "neg": lambda x: x.each(lambda part: -part),
    "abs": lambda x: Complex((x.real * x.real + x.imag * x.imag).apply("sqrt"), 0),
    "_conj_physical": lambda x: Complex(x.real, -x.imag),
    "where": lambda flag, a, b: Complex(*map(flag.real.where, a, b)),
    "masked_fill": lambda x, mask, value: Complex(*map(mask.real.where, value, x)),
    **dict.fromkeys(("mm", "bmm"), _matrix_product),
    "addmm": lambda c, a, b, beta, alpha: _sum(_product(c, beta), _matrix_product(a, b), alpha),
}


def complex_names(context: Context, name: str, given: list[Any], result: Tensor) -> np.ndarray:
    if result.dtype not in (torch.complex64, torch.float32) or result.is_conj():
        raise NoExactForm("on complex numbers, with a result that is not of float32")
    if name in ("sum", "mean"):
        reduced = (LAYERS[name](part, *given[1:]) for part in parts_of(context, given[0]))
        parts = Complex(*(x.named(x.names.reshape(result.shape)) for x in reduced))
    elif name in _FORMULAS and None not in [x for x in given if not isinstance(x, Tensor)]:
        parts = _FORMULAS[name](*(parts_of(context, value) for value in given))
    else:
        raise NoExactForm("on complex numbers")
    real, imag = (
        np.broadcast_to(x.names if isinstance(x, Symbol) else ZERO, result.shape) for x in parts
    )
    return np.stack([real, imag], -1) if result.is_complex() else real
