"""torch's pooling. Arguments come in the order of the schema."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from ssc_geometry.graph.capture.names import ZERO, constant
from ssc_geometry.graph.capture.reductions import pool
from ssc_geometry.graph.capture.resampling import resampled
from ssc_geometry.graph.capture.symbols import NoExactForm, Symbol
from ssc_geometry.graph.windows import Window


def window_of(size: Any, stride: Any, padding: Any, dilation: Any, axes: int) -> Window:
    def each_axis(values: Any) -> tuple[int, ...]:
        return tuple(np.broadcast_to(values, axes).tolist())

    both_sides = tuple((width, width) for width in each_axis(padding))
    return Window(each_axis(size), each_axis(stride or size), each_axis(dilation), both_sides)


def _covering(window: Window, shape: Sequence[int], ceil_mode: bool) -> Window:
    """With `ceil_mode`, a last window may reach past the padding, if it starts in the input."""
    padding = []
    lengths = shape[-len(window.size) :]
    for length, extent, stride, (pad, _) in zip(
        lengths, window.extents, window.stride, window.padding, strict=True
    ):
        missing = -(length + 2 * pad - extent) % stride
        starts_inside = length + 2 * pad + missing - extent < length + pad
        padding.append((pad, pad + missing if ceil_mode and starts_inside else pad))
    return Window(window.size, window.stride, window.dilation, tuple(padding))


def _pool_windows(array: np.ndarray, window: Window, fill: Any) -> np.ndarray:
    windows = window.slide(array, fill)
    return windows.reshape(*windows.shape[: array.ndim], -1)


def _pooled(operation: str, x: Symbol, window: Window) -> Symbol:
    """Each window's sum or maximum, on a last axis of length 1."""
    if operation == "max" or not np.any(window.padding):
        names = pool(x.context.tape, operation, x.names, window)
        if names is not None:
            return x.named(names[..., None])
    if operation == "add":
        return x.named(_pool_windows(x.names, window, ZERO)).reduce("add", -1)
    nothing = constant(-math.inf)
    windows = _pool_windows(x.names, window, nothing)
    # A term may as well count twice, and then no padding is left to compute.
    windows = np.where(windows == nothing, windows.max(-1, keepdims=True), windows)
    return x.named(windows).reduce("max", -1)


def _max_pool(
    axes: int, x: Symbol, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool
) -> Symbol:
    window = _covering(window_of(size, stride, padding, dilation, axes), x.shape, ceil_mode)
    return _pooled("max", x, window)


def _average_pool(
    axes: int,
    x: Symbol,
    size: Any,
    stride: Any,
    padding: Any,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: Any,
) -> Symbol:
    padded = window_of(size, stride, padding, 1, axes)
    window = _covering(padded, x.shape, ceil_mode)
    total = _pooled("add", x, window)
    if divisor is None:
        counted = np.pad(
            np.ones(x.shape[-axes:]), padded.padding, constant_values=count_include_pad
        )
        beyond = tuple((0, after - before) for before, after in window.padding)
        unpadded = Window(window.size, window.stride, window.dilation, beyond)
        divisor = _pool_windows(counted, unpadded, 0).sum(-1, keepdims=True)
    return total if np.all(divisor == 1) else total / divisor


def _adaptive_pool(operation: str, x: Symbol, output_size: Sequence[int]) -> Symbol:
    size, rest = np.divmod(x.shape[-len(output_size) :], output_size)
    if rest.any() and operation == "mean":
        return resampled(f"_adaptive_avg_pool{len(size)}d", x, output_size)
    if rest.any():
        raise NoExactForm("to a size that does not divide its input's")
    window = window_of(size, size.tolist(), 0, 1, len(size))
    if operation == "mean":
        return _pooled("add", x, window) / size.prod()
    return _pooled(operation, x, window)


POOLING: dict[str, Callable[..., Symbol]] = {
    **{f"max_pool{n}d_with_indices": partial(_max_pool, n) for n in (2, 3)},
    **{f"avg_pool{n}d": partial(_average_pool, n) for n in (2, 3)},
    **{f"_adaptive_avg_pool{n}d": partial(_adaptive_pool, "mean") for n in (2, 3)},
    **{f"adaptive_max_pool{n}d": partial(_adaptive_pool, "max") for n in (2, 3)},
}
