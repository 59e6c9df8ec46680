"""What is recorded of a run: the summed softmax, and the sums behind the trace metrics."""

from typing import Any

import numpy as np

from ssc_geometry.networks.spikescr.exact.definition import LOWEST_LOGIT, SQUARINGS, TAYLOR, UNIT
from ssc_geometry.networks.spikescr.exact.kernels.neuron import WORD, inlined, kernel
from ssc_geometry.networks.spikescr.exact.kernels.simd import (
    bits,
    convert,
    count_ones,
    lane_sum,
    load,
)


@kernel
def summed_softmax(logits: np.ndarray, classes: int) -> np.ndarray:
    """The definition's float64 operations in its order, with the batch along the vector lanes."""
    steps, batch, _ = logits.shape
    lanes = (batch + 15) // 16 * 16
    y, top, total = np.zeros((classes, lanes)), np.zeros(lanes), np.zeros(lanes)
    power, summed = np.zeros(classes * lanes), np.zeros((classes, lanes))
    flat, weights = y.reshape(-1), power.reshape(classes, lanes)
    for t in range(steps):
        for b in range(batch):
            for c in range(classes):
                y[c, b] = logits[t, b, c]
        for b in range(lanes):
            top[b], total[b] = y[0, b], 0
        for c in range(classes):
            for b in range(lanes):
                top[b] = max(top[b], y[c, b])
        for c in range(classes):
            for b in range(lanes):
                y[c, b] = max(y[c, b] - top[b], LOWEST_LOGIT) * 0.5**SQUARINGS
        for i in range(len(flat)):
            value = 0.0
            for coefficient in TAYLOR:
                value = value * flat[i] + coefficient
            for _ in range(SQUARINGS):
                value = value * value
            power[i] = np.floor(value * UNIT)
        # These are whole numbers, and their sums stay below 2⁵³, so float64 adds them exactly.
        for c in range(classes):
            for b in range(lanes):
                total[b] += weights[c, b]
        for c in range(classes):
            for b in range(lanes):
                summed[c, b] += np.floor(weights[c, b] / total[b] * UNIT)
    scores = np.empty((batch, classes), np.float32)
    for b in range(batch):
        for c in range(classes):
            scores[b, c] = summed[c, b] * (1 / UNIT)
    return scores


@kernel
def trace_sums(outputs: np.ndarray, clean: np.ndarray) -> np.ndarray:
    """`engines.traces.trace_sums`, in integers."""
    steps, batch, width = outputs.shape
    sums = np.zeros((batch, 5), np.int64)
    for t in range(steps):
        for b in range(batch):
            absolute = squared = signed = energy = flips = 0
            for n in range(0, width, WORD):
                a = load(outputs, (t * batch + b) * width + n, WORD)
                c = load(clean, t * width + n, WORD)
                distance = abs(a - c)
                absolute += lane_sum(distance)
                squared += _sum_of_squares(distance)
                signed += lane_sum(a) - lane_sum(c)
                energy += _sum_of_squares(a)
                flips += count_ones(bits(a != 0) ^ bits(c != 0))
            for i, value in enumerate((absolute, squared, signed, energy, flips)):
                sums[b, i] += value
    return sums


@inlined
def _sum_of_squares(vector: Any) -> int:
    wide = convert(vector, np.int32)
    return lane_sum(wide * wide)
