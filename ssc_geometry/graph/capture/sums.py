"""Put weighted sums on the tape: linear layers, and convolutions over space and over time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Literal

import numpy as np

from ssc_geometry.graph.capture.names import ZERO, constant, constant_values
from ssc_geometry.graph.capture.tape import Tape, time_axis
from ssc_geometry.graph.nodes import CaptureError
from ssc_geometry.graph.windows import Sliding, Window


@dataclass(frozen=True, eq=False)
class Weights:
    """As in `FloatSum`."""

    index: np.ndarray | Sliding
    weight: np.ndarray
    bias: np.ndarray


class Sums:
    def __init__(self, tape: Tape) -> None:
        self._tape = tape
        self._known: dict[tuple, list[Weights]] = {}
        self._tables: dict[tuple[int, int], np.ndarray] = {}

    def linear(self, names: np.ndarray, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """[row, group, k] with weights [group, k, c] and biases [group, c], to [row, group, c]."""
        result = np.empty((len(names), *bias.shape), np.int64)
        for cut in self._tape.by_step(self._tape.brief_steps(names).max((1, 2))):
            rows = names[cut]
            # A matrix along time reads each step in one piece, as it was computed.
            by_step = len(rows) > 1 and self._tape.is_sequence(self._tape.steps_of(rows[0]))
            weights = self._shared(_counting(rows.shape, "F" if by_step else "C"), weight, bias)
            rows = rows.T if by_step else rows
            result[cut] = self._one_step(rows, weights).reshape(-1, *bias.shape)
        return result

    def by_table(self, names: np.ndarray, index: np.ndarray, weight: np.ndarray) -> np.ndarray:
        """[row, k] to [row, output]. Each output has its own terms: both are [output, term]."""
        result, size = np.empty((len(names), len(index)), np.int64), names.shape[1]
        bias = np.zeros((len(index), 1), np.float32)
        for cut in self._tape.by_step(self._tape.steps_of(names.max(1))):
            rows = names[cut]
            key = id(index), len(rows)
            if key not in self._tables:
                self._tables[key] = np.add.outer(np.arange(len(rows), dtype=np.int32) * size, index)
            weights = self._shared(self._tables[key], weight[..., None], bias)
            result[cut] = self._one_step(rows, weights).reshape(len(rows), -1)
        return result

    def convolution(
        self, names: np.ndarray, kernel: np.ndarray, bias: np.ndarray, window: Window, groups: int
    ) -> np.ndarray:
        """[batch, channel, *space] with torch's kernel, to the same layout."""
        weight = kernel.reshape(groups, len(kernel) // groups, -1).transpose(0, 2, 1)
        bias = bias.reshape(groups, -1)
        steps = self._tape.brief_steps(names)
        positions = window.positions(names.shape[2:])
        result = np.empty((len(names), len(kernel), *positions), np.int64)
        for cut in self._tape.by_step(steps.reshape(len(names), -1).max(1)):
            if self._tape.is_sequence(steps[cut]):
                result[cut] = self._over_time(names[cut], weight, bias, window)
            else:
                result[cut] = self.over_space(names[cut], weight, bias, window)
        return result

    def over_space(
        self,
        names: np.ndarray,
        weight: np.ndarray,
        bias: np.ndarray,
        window: Window,
        earliest_step: int = -1,
    ) -> np.ndarray:
        (images, channels), space, groups = names.shape[:2], names.shape[2:], len(weight)
        index = Sliding(window, images, space, groups, channels // groups)
        weights = self._shared(index, weight, bias)
        sums = self._one_step(np.moveaxis(names, 1, -1), weights, earliest_step)
        return np.moveaxis(sums.reshape(images, *window.positions(space), -1), -1, 1)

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
            outputs.append(self.over_space(slab, weight, bias, on_slab, earliest))
            step = int(self._tape.steps_of(outputs[-1]).max())
        return np.concatenate(outputs, axis)

    def _one_step(self, names: np.ndarray, weights: Weights, earliest_step: int = -1) -> np.ndarray:
        operand, index = self._tape.operand(names.ravel(), names.size), weights.index
        step = max([earliest_step, *(self._tape.entries[p.entry].step for p in operand.pieces)])
        if step < 0:
            table = index.table() if isinstance(index, Sliding) else index
            terms = np.append(constant_values(names.ravel()), 0)[table].astype(np.float64)
            return constant(np.einsum("pgk,gkc->pgc", terms, weights.weight) + weights.bias).ravel()
        positions = index.positions if isinstance(index, Sliding) else len(index)
        return self._tape.record("sum", step, positions * weights.bias.size, (operand,), weights)

    def _shared(self, index: np.ndarray | Sliding, weight: np.ndarray, bias: np.ndarray) -> Weights:
        """Weights are compared by value: a model may mask or clamp them afresh at every step."""
        geometry = index if isinstance(index, Sliding) else id(index)
        alike = self._known.setdefault((geometry, weight.shape, weight.flat[-1].tobytes()), [])
        for known in alike:
            if np.array_equal(known.bias, bias) and np.array_equal(known.weight, weight):
                return known
        if not (np.isfinite(weight).all() and np.isfinite(bias).all()):
            raise CaptureError("has weights that are NaN or infinite")
        alike.append(Weights(index, weight.copy("K"), bias.copy()))
        return alike[-1]


@lru_cache(maxsize=4096)
def _counting(shape: tuple[int, ...], order: Literal["C", "F"]) -> np.ndarray:
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape, order=order).copy()


def _with(values: Sequence, position: int, value: object) -> tuple:
    return (*values[:position], value, *values[position + 1 :])
