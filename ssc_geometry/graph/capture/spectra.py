"""Fourier transforms along one axis, as weighted sums.

A signal's spectrum, times a constant and transformed back, is one convolution. It is recorded as
that, which is far less work than the two transforms, and nothing then reads those.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.graph.capture.names import ZERO, constant_values
from ssc_geometry.graph.capture.symbols import Context, NoExactForm
from ssc_geometry.graph.windows import Window

TRANSFORMS = ("_fft_r2c", "_fft_c2r", "_fft_c2c")
_MOST_WEIGHTS = 2**25
_NOISE = 2**-20  # Of a kernel's largest weight. A transform in float32 is no more exact.


class _Known(NamedTuple):
    """Elements, by rising real name, that are `gain` times a frequency of a row of `signals`."""

    real: np.ndarray
    imag: np.ndarray
    row: np.ndarray
    frequency: np.ndarray
    gain: np.ndarray


class Spectra:
    def __init__(self) -> None:
        self._known: list[tuple[np.ndarray, _Known]] = []  # Each with its signals [row, time].

    def transformed(self, context: Context, func: Any, x: Tensor, given: list[Any]) -> np.ndarray:
        """`given` holds the axes, the normalisation, and one more argument."""
        axes, *options = given
        if len(axes) > 1 or x.is_conj() or x.dtype not in (torch.float32, torch.complex64):
            raise NoExactForm("along several axes, or not in float32")
        axis, name = axes[0], func.overloadpacket.__name__
        lines = np.moveaxis(context.names_of(x), axis, x.ndim - 1)
        leading, length = lines.shape[: x.ndim - 1], x.shape[axis]
        if 4 * length**2 > _MOST_WEIGHTS:
            raise NoExactForm(f"of {length:,} points")
        ones = torch.eye(length * (1 + x.is_complex()), dtype=torch.float64)
        ones = torch.view_as_complex(ones.view(-1, length, 2)) if x.is_complex() else ones
        matrix = func(ones, [1], *options)
        rows = lines.reshape(-1, len(ones))
        if name != "_fft_c2r":  # Where infinity would spread depends on torch's algorithm.
            context.limits.demand_finite(rows)
        result = self._convolved(context, rows, matrix.numpy()) if name == "_fft_c2r" else None
        if result is None:
            parts = torch.view_as_real(matrix) if matrix.is_complex() else matrix
            weight = parts.flatten(1).float().numpy()
            sums = context.sums.linear(rows[:, None], weight[None], np.zeros_like(weight[:1]))
            result = sums.reshape(len(rows), *parts.shape[1:])
        if name == "_fft_r2c":
            row, frequency = map(np.asarray, np.indices(result.shape[:2]))
            self._remember(rows, result, row, frequency, np.full(row.shape, matrix[0, 0].item()))
        return np.moveaxis(result.reshape(*leading, *result.shape[1:]), x.ndim - 1, axis)

    def multiplied(self, spectrum: np.ndarray, factor: np.ndarray, product: np.ndarray) -> None:
        """All are names of complex elements."""
        if factor.max() < 0 and (found := self._find(np.broadcast_to(spectrum, product.shape))):
            signals, known = found
            gain = known.gain * (constant_values(factor) @ np.array([1, 1j]))
            self._remember(signals, product, known.row, known.frequency, gain)

    def _remember(self, signals: np.ndarray, names: np.ndarray, *facts: np.ndarray) -> None:
        order = np.argsort(names[..., 0], axis=None)
        columns = (x.ravel()[order] for x in (names[..., 0], names[..., 1], *facts))
        self._known.append((signals, _Known(*columns)))

    def _find(self, names: np.ndarray) -> tuple[np.ndarray, _Known] | None:
        for signals, known in reversed(self._known):
            places = np.searchsorted(known.real, names[..., 0]).clip(max=len(known.real) - 1)
            found = _Known(*(column[places] for column in known))
            if (found.real == names[..., 0]).all() and (found.imag == names[..., 1]).all():
                return signals, found
        return None

    def _convolved(self, context: Context, rows: np.ndarray, back: np.ndarray) -> np.ndarray | None:
        """[row, time]; None unless each row is one signal's spectrum, times constants."""
        if not (found := self._find(rows.reshape(len(rows), -1, 2))):
            return None
        (signals, known), points = found, back.shape[1]
        in_order = (known.frequency == np.arange(known.frequency.shape[1])).all()
        if not in_order or np.ptp(known.row, axis=1).any() or signals.shape[1] != points:
            return None
        kernel = known.gain.real @ back[::2] + known.gain.imag @ back[1::2]  # [row, lag]
        kernel[np.abs(kernel) < _NOISE * np.abs(kernel).max(1, keepdims=True)] = 0
        signals = signals[known.row[:, 0]]
        length = 1 + int(np.flatnonzero((signals != ZERO).any(0))[-1])  # The rest is padding.
        # The outputs behind the signal's end are recorded apart, since most models drop them.
        spans = [span for span in ((0, length), (length, points)) if span[0] < span[1]]
        return np.concatenate(
            [_filtered(context, signals[:, :length], kernel, *x) for x in spans], 1
        )


def _filtered(
    context: Context, signals: np.ndarray, kernel: np.ndarray, first: int, end: int
) -> np.ndarray:
    """y[t] = Σ_s kernel[t − s] · x[s] for t from `first` to `end`. The kernel is periodic."""
    length = signals.shape[1]
    lags = np.arange(end - 1, first - length, -1)
    weights = kernel[:, lags % kernel.shape[1]].astype(np.float32)
    # Lags that look ahead are dropped if they have no weight, as in a causal kernel.
    unused = min(int(np.argmax(np.flip(weights.any(0)))), end - first - 1)
    taps, padding = len(lags) - unused, (end - first - 1, end - first - 1 - unused)
    window = Window((taps,), (1,), (1,), (padding,))
    weight, bias = weights[:, :taps, None], np.zeros((len(signals), 1), np.float32)
    return context.sums.over_space(signals[None], weight, bias, window)[0]
