"""Describe a batch of similar inputs by what they share, and by where each departs from that.

The result lists rows of a panel of weights, by where they start. Each step has B + 1 lists: the
rows that add up to the step's anchor, then for each input those that lead from the anchor to it.
Any anchor gives the same sums. A good one leaves short lists.

- A panel holds every row also negated, and a change of two lists its row twice, so that sums need
  no multiplication.
- An input's list begins with the input's number. The shortest lists come first, since the
  processor foresees the end of a list that is as long as the one before.
- Rows are read in pairs. Position 0, a row of zeros, fills a last pair, and one more ends the list.
"""

from typing import Any

import numpy as np

from ssc_geometry.networks.spikescr.exact.kernels.neuron import PANEL, WORD, inlined, kernel
from ssc_geometry.networks.spikescr.exact.kernels.simd import (
    bits,
    convert,
    count_ones,
    flags,
    lane_sum,
    load,
    lowest_one,
    store,
)

_NONE, _ONE = np.uint64(0), np.uint64(1)
_AT_ONCE = 4


@kernel
def spike_changes(spikes: np.ndarray) -> np.ndarray:
    """For spikes as bits. The anchor is the majority."""
    words, steps, batch = spikes.shape
    anchors, lengths = np.empty((steps, words), np.uint64), np.zeros((steps, batch + 1), np.int64)
    for word in range(words):
        for t in range(steps):
            votes = convert(flags(spikes[word, t, 0]), np.int8)
            for b in range(1, batch):
                votes = votes + convert(flags(spikes[word, t, b]), np.int8)
            anchor = anchors[t, word] = bits(votes >= batch // 2 + 1)
            lengths[t, batch] += count_ones(anchor)
            for b in range(batch):
                lengths[t, b] += count_ones(spikes[word, t, b] ^ anchor)
    changes, end, width = _room(lengths), _NONE, words * WORD
    for t in range(steps):
        for word in range(words):
            end = _append(changes, end, anchors[t, word], _NONE, word * WORD, width)
        end = _close(changes, end, lengths[t, batch])
        for b in _shortest_first(lengths[t, :batch]):
            changes[end] = b
            end += _ONE
            for word in range(words):
                anchor = anchors[t, word]
                end = _append(changes, end, spikes[word, t, b] ^ anchor, anchor, word * WORD, width)
            end = _close(changes, end, lengths[t, b])
    return changes


@kernel
def stream_changes(x: np.ndarray) -> np.ndarray:
    """For the residual stream, int8 [T,B,N]. The anchor is the rounded mean."""
    steps, batch, width = x.shape
    anchors, lengths = np.empty((steps, width), np.int8), np.zeros((steps, batch + 1), np.int64)
    for t in range(steps):
        for n in range(0, width, WORD):
            first = t * batch * width + n
            total = convert(load(x, first, WORD), np.int16)
            for b in range(1, batch):
                total = total + convert(load(x, first + b * width, WORD), np.int16)
            anchor = convert(convert(total, np.float32) * (1 / batch) + 0.5, np.int8)
            store(anchors, t * width + n, anchor)
            lengths[t, batch] += lane_sum(anchor)
            for b in range(batch):
                lengths[t, b] += lane_sum(abs(load(x, first + b * width, WORD) - anchor))
    changes, end = _room(lengths), _NONE
    for t in range(steps):
        for n in range(0, width, WORD):
            end = _append_amounts(changes, end, load(anchors, t * width + n, WORD), n, width)
        end = _close(changes, end, lengths[t, batch])
        for b in _shortest_first(lengths[t, :batch]):
            changes[end] = b
            end += _ONE
            for n in range(0, width, WORD):
                own = load(x, (t * batch + b) * width + n, WORD)
                amounts = own - load(anchors, t * width + n, WORD)
                end = _append_amounts(changes, end, amounts, n, width)
            end = _close(changes, end, lengths[t, b])
    return changes


@kernel
def _room(lengths: np.ndarray) -> np.ndarray:
    """Beside its rows, a list has at most a number, a filling and an end."""
    return np.empty(lengths.sum() + 3 * lengths.size + _AT_ONCE, np.uint32)


@kernel
def _shortest_first(lengths: np.ndarray) -> np.ndarray:
    """Each one's rank is counted. For so few that is quicker than a sort, as it has no branch."""
    keys = np.empty(len(lengths), np.int32)
    for b in range(len(keys)):
        keys[b] = min(lengths[b], 2**16) * len(keys) + b
    order = np.empty(len(keys), np.uint8)
    for b in range(len(keys)):
        rank = np.int32(0)
        for other in range(len(keys)):
            rank = np.int32(rank + (keys[other] < keys[b]))
        order[rank] = b
    return order


@inlined
def _append_amounts(changes: np.ndarray, end: Any, amounts: Any, first: int, width: int) -> Any:
    """List each of the channels from `first` on as often as its amount says."""
    negative, sizes = bits(amounts < 0), abs(amounts)
    chosen, level = bits(sizes != 0), 1
    while chosen:
        end = _append(changes, end, chosen, negative, first, width)
        level += 1
        chosen = bits(sizes >= level)
    return end


@inlined
def _append(
    changes: np.ndarray, end: Any, chosen: Any, negative: Any, first: int, width: int
) -> Any:
    """List the channels from `first` on whose bits are set in `chosen`.

    Writing several at once saves mispredictions. What lies past the end is later written over.
    """
    added, subtracted = (1 + first) * PANEL, (1 + first + width) * PANEL
    at, count = end, np.uint64(count_ones(chosen))
    while chosen:
        for i in range(_AT_ONCE):
            rest = chosen & (chosen - _ONE)
            row = subtracted if (chosen ^ rest) & negative else added
            changes[at + np.uint64(i)] = row + lowest_one(chosen) * PANEL
            chosen = rest
        at += np.uint64(_AT_ONCE)
    return end + count


@inlined
def _close(changes: np.ndarray, end: Any, length: int) -> Any:
    changes[end] = changes[end + _ONE] = 0
    return end + np.uint64(1 + length % 2)
