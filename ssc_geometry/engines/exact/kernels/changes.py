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
    """Sparse rows, B + 1 for each step: the anchor, then each input minus the anchor."""

    starts: np.ndarray  # [T·(B+1) + 1]: where each row begins in the next two
    offsets: np.ndarray  # Each entry's channel, times PANEL: where its weights are in a panel.
    amounts: np.ndarray


@kernel
def find_changes(x: np.ndarray) -> Changes:
    """The anchor is the rounded mean of the batch, which for spikes is the majority.

    Any anchor gives the same sums. A good one leaves few entries.
    """
    steps, batch, width = x.shape
    stride = PANEL
    while stride < width:
        stride *= 2
    rows = np.zeros((batch + 1, stride), np.int8)
    totals = np.empty(width, np.int32)
    starts = np.zeros(steps * (batch + 1) + 1, np.int64)
    room = (batch + 1) * width + 8  # The most that one step can need.
    entries = np.empty((2, room + x.size // 8), np.int32)
    end = 0
    for t in range(steps):
        if end + room > entries.shape[1]:
            entries = np.concatenate((entries, entries), axis=1)
        offsets, amounts, begin = entries[0], entries[1], end
        for n in range(0, width, PANEL):
            total = convert(load(x, t * batch * width + n, PANEL), np.int16)
            for b in range(1, batch):
                total = total + convert(load(x, (t * batch + b) * width + n, PANEL), np.int16)
            store(totals, n, convert(total, np.int32))
        for n in range(width):
            rows[0, n] = np.int32(np.float32(totals[n]) * np.float32(1 / batch) + np.float32(0.5))
        for b in range(batch + 1):
            for n in range(0, width, PANEL):
                row = load(rows, n, PANEL)
                if b:
                    row = load(x, (t * batch + b - 1) * width + n, PANEL) - row
                    store(rows, b * stride + n, row)
                end = _append(offsets, end, bits(row != 0), b * stride + n)
            starts[t * (batch + 1) + b + 1] = end
        flat = rows.reshape(-1)
        for entry in range(np.uint64(begin), np.uint64(end)):
            amounts[entry] = flat[np.uint32(offsets[entry])]
            offsets[entry] = (offsets[entry] & (stride - 1)) * PANEL
    return Changes(starts, entries[0], entries[1])


@inlined
def _append(positions: np.ndarray, end: int, word: np.uint64, first: int) -> int:
    for byte in range(8):
        flags = (word >> np.uint64(8 * byte)) & np.uint64(255)
        store(positions, end, load(_POSITIONS, 8 * np.int64(flags), 8) + (first + 8 * byte))
        end += count_ones(flags)
    return end
