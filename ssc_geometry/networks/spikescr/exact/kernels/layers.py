"""Weighted sums and their neurons.

An input's sums are the anchor's plus a row of weights for each change. Integer addition is
associative, even where it wraps around on the way, so this equals the dense product.
"""

from typing import Any, NamedTuple

import numpy as np

from ssc_geometry.networks.spikescr.exact.kernels.neuron import PANEL, WORD, inlined, kernel, step
from ssc_geometry.networks.spikescr.exact.kernels.simd import (
    ALIGNMENT,
    bits,
    convert,
    flags,
    load,
    prefetch,
    store,
    where,
)

_LINE = ALIGNMENT // 4  # The weights in a cache line.


class Panels(NamedTuple):
    """A layer cut into panels of outputs, each small enough to stay in cache for a whole batch."""

    weight: np.ndarray  # int32 [panel, row, PANEL]
    bias: np.ndarray  # int32 [outputs]
    scale: np.ndarray  # float32 [outputs]


@inlined
def _add_list(sums: Any, panel: np.ndarray, changes: np.ndarray, entry: Any) -> tuple[Any, Any]:
    """The sums with the list that starts at `entry` added, and where the next list starts.

    A loop that looks for the list's end mispredicts once. One over a known length would be
    unrolled by the compiler, and mispredict twice.
    """
    while changes[entry]:
        sums = sums + load(panel, changes[entry], PANEL)
        sums = sums + load(panel, changes[entry + np.uint64(1)], PANEL)
        entry += np.uint64(2)
    return sums, entry + np.uint64(1)


@inlined
def _of_panel(spikes: np.ndarray, first: int) -> np.ndarray:
    """uint32 [T·B]: the half of each word that belongs to the panel of the channel `first`."""
    return spikes[first // WORD].reshape(-1).view(np.uint32)[first % WORD // PANEL :: 2]


@kernel
def fire(layer: Panels, changes: np.ndarray, gate: np.ndarray | None, spikes: np.ndarray) -> None:
    """spikes = LIF(currents), or LIF(currents · gate) for a gate of spikes."""
    words, steps, batch = spikes.shape
    for first in range(0, words * WORD, PANEL):
        panel, own = layer.weight[first // PANEL], _of_panel(spikes, first)
        if gate is not None:
            own_gate = _of_panel(gate, first)
        bias, scale = load(layer.bias, first, PANEL), load(layer.scale, first, PANEL)
        membranes, entry = np.zeros((batch, PANEL), np.float32), np.uint64(0)
        if len(changes) > len(panel):  # Most rows will be needed, and memory is quickest in order.
            for position in range(0, panel.size, _LINE):
                prefetch(panel, position)
        for t in range(steps):
            anchor, entry = _add_list(bias, panel, changes, entry)
            for _ in range(batch):
                b = changes[entry]
                at = np.uint64(t * batch + b)
                sums, entry = _add_list(anchor, panel, changes, entry + np.uint64(1))
                current = convert(sums, np.float32) * scale
                if gate is not None:
                    current = where(flags(own_gate[at]), current, 0)
                membrane, fired = step(load(membranes, b * PANEL, PANEL), current)
                store(membranes, b * PANEL, membrane)
                own[at] = bits(fired)


@kernel
def charge(layer: Panels, changes: np.ndarray, currents: np.ndarray) -> None:
    """The currents themselves, for a layer that has no neurons."""
    steps, batch, width = currents.shape
    for first in range(0, width, PANEL):
        panel, scale = layer.weight[first // PANEL], load(layer.scale, first, PANEL)
        bias, entry = load(layer.bias, first, PANEL), np.uint64(0)
        for t in range(steps):
            anchor, entry = _add_list(bias, panel, changes, entry)
            for _ in range(batch):
                b = changes[entry]
                sums, entry = _add_list(anchor, panel, changes, entry + np.uint64(1))
                store(currents, (t * batch + b) * width + first, convert(sums, np.float32) * scale)


@kernel
def fire_depthwise(layer: Panels, x: np.ndarray, spikes: np.ndarray) -> None:
    """Each channel's own convolution over time. Its inputs are spikes, so a tap adds or not."""
    (words, steps, batch), taps = x.shape, layer.weight.shape[1]
    window = np.zeros((steps + taps - 1, PANEL), np.int32)  # All bits are set for a spike.
    rest = np.zeros(PANEL, np.float32)
    for first in range(0, words * WORD, PANEL):
        panel = layer.weight[first // PANEL]
        inputs, own = _of_panel(x, first), _of_panel(spikes, first)
        bias, scale = load(layer.bias, first, PANEL), load(layer.scale, first, PANEL)
        for b in range(batch):
            for t in range(steps):
                spiked = convert(flags(inputs[t * batch + b]), np.int32)
                store(window, (t + taps // 2) * PANEL, spiked * -1)
            membrane = load(rest, 0, PANEL)
            for t in range(steps):
                sums = bias
                for tap in range(taps):
                    mask = load(window, (t + tap) * PANEL, PANEL)
                    sums = sums + (load(panel, tap * PANEL, PANEL) & mask)
                membrane, fired = step(membrane, convert(sums, np.float32) * scale)
                own[t * batch + b] = bits(fired)


@kernel
def as_bytes(spikes: np.ndarray) -> np.ndarray:
    """Spikes as the residual stream takes them: int8 [T,B,N]."""
    words, steps, batch = spikes.shape
    x = np.empty((steps, batch, words * WORD), np.int8)
    for t in range(steps):
        for b in range(batch):
            for word in range(words):
                at = ((t * batch + b) * words + word) * WORD
                store(x, at, convert(flags(spikes[word, t, b]), np.int8))
    return x
