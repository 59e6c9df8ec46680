"""torch's operations that combine elements: products, convolutions, norms and reductions.

As in `formulas`, arguments come in the order of the schema. Only an operation's first result is
described. `lookups` has those whose second result, a position, is known too.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ssc_geometry.graph.capture.formulas import ELEMENTWISE, scaled
from ssc_geometry.graph.capture.lookups import position_of
from ssc_geometry.graph.capture.names import ZERO
from ssc_geometry.graph.capture.pooling import POOLING, window_of
from ssc_geometry.graph.capture.products import product_of_activations
from ssc_geometry.graph.capture.resampling import RESIZING
from ssc_geometry.graph.capture.symbols import NoExactForm, Symbol
from ssc_geometry.graph.windows import Window


def _batched_product(a: Symbol, b: Symbol, bias: Any = 0) -> Symbol:
    """[group, m, k] @ [group, k, n], where one side is usually a layer's weights."""
    left, right = (x.shape if len(x.shape) == 3 else (1, *x.shape) for x in (a, b))
    if a.varies and b.varies:
        factors = a.names.reshape(left), b.names.reshape(right)
        return a.named(product_of_activations(a.context.tape, *factors))
    if b.varies:  # (a @ b)ᵀ = bᵀ @ aᵀ
        sums = _linear(b, b.names.reshape(right).mT, a.values.reshape(left).mT, 0)
        return b.named(sums.mT)
    return a.named(_linear(a, a.names.reshape(left), b.values.reshape(right), bias))


def _linear(owner: Symbol, names: np.ndarray, weight: np.ndarray, bias: Any) -> np.ndarray:
    groups, rows, terms = names.shape
    if groups > 1 and (weight == weight[:1]).all():  # `matmul` spreads one matrix over a batch.
        return _linear(owner, names.reshape(1, -1, terms), weight[:1], bias).reshape(
            groups, rows, -1
        )
    biases = np.broadcast_to(np.float32(bias), (groups, weight.shape[2]))
    return owner.context.sums.linear(names.swapaxes(0, 1), weight, biases).swapaxes(0, 1)


def _addmm(addend: Symbol, a: Symbol, b: Symbol, beta: float, alpha: float) -> Symbol:
    is_bias = not addend.varies and addend.shape in ((b.shape[-1],), (1, b.shape[-1]))
    if is_bias and beta == alpha == 1 and not b.varies:
        return _batched_product(a, b, addend.values)
    product = _batched_product(a, b)
    product = a.named(product.names.reshape(*a.shape[:-1], b.shape[-1]))
    return scaled(product, alpha) + scaled(addend, beta) if beta else scaled(product, alpha)


def _mv(matrix: Symbol, vector: Symbol) -> Symbol:
    if matrix.varies:
        return (matrix * vector).reduce("add", -1)
    return vector.named(_linear(vector, vector.names[None, None], matrix.values.T[None], 0))


def _convolution(
    x: Symbol,
    kernel: Symbol,
    bias: Symbol | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Symbol:
    window = window_of(kernel.shape[2:], stride, padding, dilation, len(kernel.shape) - 2)
    names, weight = x.names, kernel.values
    if transposed:
        names, weight, window = _as_plain_convolution(x, weight, window, output_padding, groups)
    biases = np.zeros(len(weight), np.float32) if bias is None else bias.values
    return x.named(x.context.sums.convolution(names, weight, biases, window, groups))


def _as_plain_convolution(
    x: Symbol, kernel: np.ndarray, window: Window, added: Sequence[int], groups: int
) -> tuple[np.ndarray, np.ndarray, Window]:
    """A transposed one slides the mirrored kernel over an input with zeros between its elements."""
    space = [(length - 1) * gap + 1 for length, gap in zip(x.shape[2:], window.stride, strict=True)]
    names = np.full((*x.shape[:2], *space), ZERO)
    names[tuple(slice(None, None, gap) for gap in (1, 1, *window.stride))] = x.names
    padding, more = [], np.broadcast_to(added, len(space)).tolist()
    for axis, (extent, (pad, _)) in enumerate(zip(window.extents, window.padding, strict=True)):
        before, after = extent - 1 - pad, extent - 1 - pad + more[axis]
        kept = range(max(0, -before), space[axis] + min(0, after))
        names = names.take(kept, axis + 2)
        padding.append((max(0, before), max(0, after)))
    by_group = kernel.reshape(groups, -1, *kernel.shape[1:]).swapaxes(1, 2)
    mirrored = np.flip(by_group.reshape(-1, *by_group.shape[2:]), tuple(range(2, kernel.ndim)))
    return names, mirrored, Window(window.size, (1,) * len(space), window.dilation, tuple(padding))


def _batch_norm(
    x: Symbol, gain: Any, shift: Any, mean: Any, variance: Any, training: bool, _: float, eps: float
) -> Symbol:
    def by_channel(parameter: Symbol | None, default: float) -> np.ndarray:
        values = np.float32(default) if parameter is None else parameter.values
        return np.reshape(values, [-1] + [1] * (len(x.shape) - 2))

    if training:
        normal = _standardised(x, [0, *range(2, len(x.shape))], eps)
        return normal * by_channel(gain, 1) + by_channel(shift, 0)
    slope = by_channel(gain, 1) * (1 / np.sqrt(by_channel(variance, 1) + np.float32(eps)))
    return x * slope + (by_channel(shift, 0) - by_channel(mean, 0) * slope)


def _standardised(x: Symbol, axes: Sequence[int], eps: float) -> Symbol:
    centred = x - x.mean(axes)
    return centred * (1 / ((centred * centred).mean(axes) + eps).apply("sqrt"))


def _layer_norm(x: Symbol, shape: Sequence[int], gain: Any, shift: Any, eps: float) -> Symbol:
    normal = _standardised(x, range(-len(shape), 0), eps)
    normal = normal if gain is None else normal * gain
    return normal if shift is None else normal + shift


def _group_norm(
    x: Symbol, gain: Any, shift: Any, rows: int, channels: int, _: int, groups: int, eps: float
) -> Symbol:
    grouped = _standardised(x.named(x.names.reshape(rows, groups, -1)), [2], eps)
    normal = x.named(grouped.names.reshape(rows, channels, -1))
    normal = normal if gain is None else normal * gain.values[:, None]
    return normal if shift is None else normal + shift.values[:, None]


def _softmax(x: Symbol, axis: int, _half_to_float: Any = None) -> Symbol:
    powers = (x - x.reduce("max", axis)).apply("exp")
    return powers / powers.reduce("add", axis)


def _safe_softmax(x: Symbol, axis: int) -> Symbol:
    """That of torch's attention: a row that is masked throughout gives zeros."""
    return x.reduce("max", axis).equals(-math.inf).where(0, _softmax(x, axis))


def _log_softmax(x: Symbol, axis: int, _half_to_float: bool) -> Symbol:
    shifted = x - x.reduce("max", axis)
    return shifted - shifted.apply("exp").reduce("add", axis).apply("log")


def _logsumexp(x: Symbol, axes: Sequence[int], _keepdim: bool) -> Symbol:
    largest = np.finfo(np.float32).max
    top = x.reduce("max", axes).at_least(-largest).at_most(largest)  # ∞ − ∞ would be NaN.
    return (x - top).apply("exp").reduce("add", axes).apply("log") + top


def _variance(x: Symbol, axes: Any, correction: float | None, _keepdim: bool) -> Symbol:
    centred = x - x.mean(axes)
    total = (centred * centred).reduce("add", axes)
    terms = math.prod(x.shape) / math.prod(total.shape)
    return total / max(0, terms - (1 if correction is None else correction))


def _norm(x: Symbol, order: float, axes: Any, *_: Any) -> Symbol:
    if order not in (1, 2):
        raise NoExactForm(f"of the order {order}")
    if order == 1:
        return x.apply("abs").reduce("add", axes)
    return (x * x).reduce("add", axes).apply("sqrt")


def _running(formula: str, neutral: float, x: Symbol, axis: int, *_: Any) -> Symbol:
    terms = [x.named(names) for names in np.moveaxis(x.names, axis, 0)]
    running: Any = neutral
    results = []
    for term in terms:
        running = ELEMENTWISE[formula](term, running)
        results.append(running.names)
    return x.named(np.stack(results, axis))


def _triangle(keep: Callable[..., np.ndarray], x: Symbol, diagonal: int) -> Symbol:
    return x.named(np.where(keep(np.ones(x.shape[-2:], bool), diagonal), x.names, ZERO))


def _glu(x: Symbol, axis: int) -> Symbol:
    value, gate = map(x.named, np.split(x.names, 2, axis))
    return value * ELEMENTWISE["sigmoid"](gate)


def _quantifier(operation: str, x: Symbol, axes: Any = None, *_: Any) -> Symbol:
    """Unlike a sum, `any` and `all` over an empty list of axes reduce none."""
    return x.differs(0) if axes == [] else x.differs(0).reduce(operation, axes)


def _reduction(operation: str) -> Callable[..., Symbol]:
    def reduce(x: Symbol, axes: Any = None, *_: Any) -> Symbol:
        if isinstance(axes, Symbol):  # max(x, y)
            return x.apply(operation, x, axes)
        return x.reduce(operation, axes)

    return reduce


LAYERS: dict[str, Callable[..., Symbol]] = {
    "mm": _batched_product,
    "bmm": _batched_product,
    "addmm": _addmm,
    "_sparse_addmm": _addmm,
    "baddbmm": _addmm,
    "mv": _mv,
    "dot": lambda a, b: (a * b).reduce("add", 0),
    "convolution": _convolution,
    "_convolution": lambda *arguments: _convolution(*arguments[:9]),
    **POOLING,
    **RESIZING,
    "native_batch_norm": _batch_norm,
    "cudnn_batch_norm": _batch_norm,
    "native_layer_norm": _layer_norm,
    "native_group_norm": _group_norm,
    "_softmax": _softmax,
    "_safe_softmax": _safe_softmax,
    "_log_softmax": _log_softmax,
    "logsumexp": _logsumexp,
    "sum": _reduction("add"),
    "mean": lambda x, axes=None, *_: x.mean(axes),
    **{name: _reduction(name[-3:]) for name in ("max", "amax", "min", "amin")},
    "any": partial(_quantifier, "max"),
    "all": partial(_quantifier, "min"),
    **{f"arg{name}": partial(position_of, name) for name in ("max", "min")},
    "tril": partial(_triangle, np.tril),
    "triu": partial(_triangle, np.triu),
    "glu": _glu,
    "var": _variance,
    "std": lambda *arguments: _variance(*arguments).apply("sqrt"),
    "linalg_vector_norm": _norm,
    "cumsum": partial(_running, "add", 0),
    "cumprod": partial(_running, "mul", 1),
    "cummax": partial(_running, "maximum", -math.inf),
    "logcumsumexp": partial(_running, "logaddexp", -math.inf),
}
