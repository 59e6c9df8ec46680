"""Describe a batch of similar inputs by what they share, and by where each departs from that."""

from typing import NamedTuple

import numpy as np

from ssc_geometry.engines.exact.kernels.neuron import PANEL, inlined, kernel
from ssc_geometry.engines.exact.kernels.simd import bits, convert, count_ones, load, store

# For each byte, the positions of its set bits. Listing eight at once needs no branch.
_POSITIONS = np.argsort(
    1 - np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little"),
    kind="stable",
).astype(np.int32, "C")


class Changes(NamedTuple):
    """Sparse rows, B + 1 for each step: the anchor, then each input minus the anchor.

    An amount of zero ends a row. A loop that looks for it mispredicts once, where one over a
    known length is unrolled by the compiler, and mispredicts twice.
    """

    offsets: np.ndarray  # Each entry's channel, times PANEL: where its weights are in a panel.
    amounts: np.ndarray


def find_changes(x: np.ndarray) -> Changes:
    """Unused room costs nothing. NumPy makes it, since unlike numba it asks for huge pages."""
    return _list_changes(x, *np.empty((2, x.size // 2), np.int32))


@kernel
def _list_changes(x: np.ndarray, offsets: np.ndarray, amounts: np.ndarray) -> Changes:
    """Any anchor gives the same sums. A good one leaves few entries."""
    steps, batch, width = x.shape
    stride = PANEL
    while stride < width:
        stride *= 2
    rows = np.zeros((batch + 2) * stride, np.int8)
    anchor, always_zero = rows[:width], (batch + 1) * stride
    positions = np.empty((batch + 1) * (width + 1) + 8, np.int32)
    total = 0
    for t in range(steps):
        _rounded_mean(x[t], anchor)
        found = 0
        for b in range(batch + 1):
            for n in range(0, width, PANEL):
                row = load(rows, n, PANEL)
                if b:
                    row = load(x, (t * batch + b - 1) * width + n, PANEL) - row
                    store(rows, b * stride + n, row)
                found = _append(positions, found, bits(row != 0), b * stride + n)
            positions[found] = always_zero
            found += 1
        if total + found > len(offsets):
            more = np.empty(max(total, found), np.int32)
            offsets, amounts = np.concatenate((offsets, more)), np.concatenate((amounts, more))
        _look_up(positions[:found], rows, stride, offsets[total:], amounts[total:])
        total += found
    return Changes(offsets[:total], amounts[:total])


@kernel
def _rounded_mean(inputs: np.ndarray, mean: np.ndarray) -> None:
    """For spikes, this is the majority."""
    batch, width = inputs.shape
    for n in range(0, width, PANEL):
        total = convert(load(inputs, n, PANEL), np.int16)
        for b in range(1, batch):
            total = total + convert(load(inputs, b * width + n, PANEL), np.int16)
        store(mean, n, convert(convert(total, np.float32) * (1 / batch) + 0.5, np.int8))


@kernel
def _look_up(
    positions: np.ndarray, rows: np.ndarray, stride: int, offsets: np.ndarray, amounts: np.ndarray
) -> None:
    for i in range(len(positions)):
        offsets[i] = (positions[i] & (stride - 1)) * PANEL
    for i in range(len(positions)):
        amounts[i] = rows[np.uint32(positions[i])]


@inlined
def _append(positions: np.ndarray, end: int, word: np.uint64, first: int) -> int:
    for byte in range(8):
        flags = (word >> np.uint64(8 * byte)) & np.uint64(255)
        store(positions, end, load(_POSITIONS, 8 * np.int64(flags), 8) + (first + 8 * byte))
        end += count_ones(flags)
    return end
