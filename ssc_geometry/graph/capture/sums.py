"""Put weighted sums on the tape: linear layers, and convolutions over space and over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from ssc_geometry.graph.capture.names import ZERO, constant, constant_values
from ssc_geometry.graph.capture.tape import Tape, time_axis
from ssc_geometry.graph.nodes import NO_TERM, CaptureError


@dataclass(frozen=True, eq=False)
class Weights:
    """As in `FloatSum`."""

    index: np.ndarray
    weight: np.ndarray
    bias: np.ndarray


@dataclass(frozen=True)
class Window:
    """How a kernel slides along the last axes of an array."""

    size: tuple[int, ...]
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    padding: tuple[tuple[int, int], ...]

    @property
    def extents(self) -> list[int]:
        return [gap * (taps - 1) + 1 for taps, gap in zip(self.size, self.dilation, strict=True)]

    def slide(self, array: np.ndarray, fill: int | np.ndarray) -> np.ndarray:
        """[..., *space] to [..., *positions, *taps]."""
        leading = array.ndim - len(self.size)
        padded = np.pad(array, [(0, 0)] * leading + list(self.padding), constant_values=fill)
        windows = sliding_window_view(padded, self.extents, tuple(range(leading, array.ndim)))
        every: list[Any] = [slice(None, None, gap) for gap in (*self.stride, *self.dilation)]
        return windows[..., *every]


class Sums:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._known: dict[tuple, list[Weights]] = {}
        self._window_index = cache(_window_index)

    def linear(self, names: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """[row, group, k] with weights [group, k, c] and biases [group, c], to [row, group, c]."""
        result = np.empty((len(names), *bias.shape), np.int64)
        for cut in self._tape.by_step(self._tape.steps_of(names).max((1, 2))):
            rows = names[cut]
            weights = self._shared(_counting(rows.shape), weight, bias)
            result[cut] = self._one_step(rows, weights).reshape(-1, *bias.shape)
        return result

    def convolution(
        self, names: np.ndarray, kernel: np.ndarray, bias: np.ndarray, window: Window, groups: int
    ) -> np.ndarray:
        """[batch, channel, *space] with torch's kernel, to the same layout."""
        weight = kernel.reshape(groups, len(kernel) // groups, -1).transpose(0, 2, 1)
        bias = bias.reshape(groups, -1)
        steps = self._tape.steps_of(names).astype(np.int32)
        positions = window.slide(steps[0, 0], 0).shape[: len(window.size)]
        result = np.empty((len(names), len(kernel), *positions), np.int64)
        for cut in self._tape.by_step(steps.reshape(len(names), -1).max(1)):
            if self._tape.is_sequence(steps[cut]):
                result[cut] = self._over_time(names[cut], weight, bias, window)
            else:
                result[cut] = self._over_space(names[cut], weight, bias, window)
        return result

    def _over_space(
        self,
        names: np.ndarray,
        weight: np.ndarray,
        bias: np.ndarray,
        window: Window,
        earliest_step: int = -1,
    ) -> np.ndarray:
        index, positions = self._window_index(names.shape, window, len(weight))
        sums = self._one_step(names, self._shared(index, weight, bias), earliest_step)
        return np.moveaxis(sums.reshape(len(names), *positions, -1), -1, 1)

    def _over_time(
        self, names: np.ndarray, weight: np.ndarray, bias: np.ndarray, window: Window
    ) -> np.ndarray:
        """One entry for each position along the time axis, on the slab of input that it sees."""
        axis, steps = time_axis(self._tape.steps_of(names), range(2, names.ndim))
        along = axis - 2
        gaps = np.diff(steps[steps >= 0])
        pace = int(np.median(gaps)) * window.stride[along] if len(gaps) else 0
        widths = [window.padding[along] if a == axis else (0, 0) for a in range(names.ndim)]
        padded = np.pad(names, widths, constant_values=ZERO)
        on_slab = replace(
            window,
            dilation=_with(window.dilation, along, 1),
            padding=_with(window.padding, along, (0, 0)),
        )
        taps = np.arange(0, window.extents[along], window.dilation[along])
        outputs, step = [], -1
        for first in range(0, padded.shape[axis] - taps[-1], window.stride[along]):
            # Outputs that see the padding behind the input get steps of their own, past the
            # horizon, so that the layers after this one go on repeating themselves.
            earliest = step + pace if step >= 0 else -1
            slab = padded.take(first + taps, axis)
            outputs.append(self._over_space(slab, weight, bias, on_slab, earliest))
            step = int(self._tape.steps_of(outputs[-1]).max())
        return np.concatenate(outputs, axis)

    def _one_step(self, names: np.ndarray, weights: Weights, earliest_step: int = -1) -> np.ndarray:
        step = max(int(self._tape.steps_of(names).max()), earliest_step)
        if step < 0:
            terms = np.append(constant_values(names.ravel()), 0)[weights.index].astype(np.float64)
            return constant(np.einsum("pgk,gkc->pgc", terms, weights.weight) + weights.bias).ravel()
        operand = self._tape.operand(names.ravel(), names.size)
        size = len(weights.index) * weights.bias.size
        return self._tape.record("sum", step, size, (operand,), weights)

    def _shared(self, index: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> Weights:
        """Weights are compared by value: a model may mask or clamp them afresh at every step."""
        alike = self._known.setdefault((id(index), weight.shape, weight.flat[-1].tobytes()), [])
        for known in alike:
            if np.array_equal(known.bias, bias) and np.array_equal(known.weight, weight):
                return known
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            raise CaptureError("has weights that are NaN or infinite")
        alike.append(Weights(index, weight.copy("K"), bias.copy()))
        return alike[-1]


@lru_cache(maxsize=4096)
def _counting(shape: tuple[int, ...]) -> np.ndarray:
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def _window_index(
    shape: tuple[int, ...], window: Window, groups: int
) -> tuple[np.ndarray, tuple[int, ...]]:
    """[position, group, k] into a flat input of this shape; and the positions' own shape."""
    axes = len(window.size)
    windows = window.slide(np.arange(np.prod(shape), dtype=np.int32).reshape(shape), NO_TERM)
    by_position = np.moveaxis(windows, 1, 1 + axes)
    terms = shape[1] // groups * int(np.prod(window.size))
    return by_position.reshape(-1, groups, terms), by_position.shape[1 : 1 + axes]


def _with(values: Sequence, position: int, value: object) -> tuple:
    return (*values[:position], value, *values[position + 1 :])
