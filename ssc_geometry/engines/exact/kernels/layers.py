"""Weighted sums and their neurons.

An input's sums are the anchor's plus a row of weights for each change. Integer addition is
associative, even where it wraps around on the way, so this equals the dense product.
"""

from typing import Any, NamedTuple

import numpy as np

from ssc_geometry.engines.exact.kernels.changes import Changes
from ssc_geometry.engines.exact.kernels.neuron import PANEL, inlined, kernel, step
from ssc_geometry.engines.exact.kernels.simd import convert, load, store, where


class Panels(NamedTuple):
    """A layer cut into panels of outputs, each small enough to stay in cache for a whole batch."""

    weight: np.ndarray  # int32 [panel, input, PANEL]
    bias: np.ndarray  # int32 [outputs]
    scale: np.ndarray  # float32 [outputs]


@inlined
def _add_row(sums: Any, panel: np.ndarray, changes: Changes, entry: Any) -> tuple[Any, Any]:
    """The sums with the row that starts at `entry` added, and where the next row starts."""
    offsets, amounts = changes
    while amounts[entry]:
        sums = sums + load(panel, offsets[entry], PANEL) * amounts[entry]
        entry += np.uint64(1)
    return sums, entry + np.uint64(1)


@kernel
def fire(layer: Panels, changes: Changes, gate: np.ndarray | None, spikes: np.ndarray) -> None:
    """spikes = LIF(currents), or LIF(currents · gate) for a gate of zeros and ones."""
    steps, batch, width = spikes.shape
    for first in range(0, width, PANEL):
        panel = layer.weight[first // PANEL]
        bias, scale = load(layer.bias, first, PANEL), load(layer.scale, first, PANEL)
        membranes, entry = np.zeros((batch, PANEL), np.float32), np.uint64(0)
        for t in range(steps):
            anchor, entry = _add_row(bias, panel, changes, entry)
            for b in range(batch):
                at = (t * batch + b) * width + first
                sums, entry = _add_row(anchor, panel, changes, entry)
                current = convert(sums, np.float32) * scale
                if gate is not None:
                    current = where(load(gate, at, PANEL) != 0, current, 0)
                membrane, fired = step(load(membranes, b * PANEL, PANEL), current)
                store(membranes, b * PANEL, membrane)
                store(spikes, at, fired)


@kernel
def charge(layer: Panels, changes: Changes, currents: np.ndarray) -> None:
    """The currents themselves, for a layer that has no neurons."""
    steps, batch, width = currents.shape
    for first in range(0, width, PANEL):
        panel, scale = layer.weight[first // PANEL], load(layer.scale, first, PANEL)
        bias, entry = load(layer.bias, first, PANEL), np.uint64(0)
        for t in range(steps):
            anchor, entry = _add_row(bias, panel, changes, entry)
            for b in range(batch):
                sums, entry = _add_row(anchor, panel, changes, entry)
                store(currents, (t * batch + b) * width + first, convert(sums, np.float32) * scale)


@kernel
def fire_depthwise(layer: Panels, x: np.ndarray, spikes: np.ndarray) -> None:
    """Each channel's own convolution over time. Its inputs are spikes, so a tap adds or not."""
    (steps, batch, width), taps = x.shape, layer.weight.shape[1]
    window = np.zeros((steps + taps - 1, PANEL), np.int8)
    rest = np.zeros(PANEL, np.float32)
    for first in range(0, width, PANEL):
        panel = layer.weight[first // PANEL]
        bias, scale = load(layer.bias, first, PANEL), load(layer.scale, first, PANEL)
        for b in range(batch):
            for t in range(steps):
                row = load(x, (t * batch + b) * width + first, PANEL)
                store(window, (t + taps // 2) * PANEL, row)
            membrane = load(rest, 0, PANEL)
            for t in range(steps):
                sums = bias
                for tap in range(taps):
                    spiked = load(window, (t + tap) * PANEL, PANEL) != 0
                    sums = where(spiked, sums + load(panel, tap * PANEL, PANEL), sums)
                membrane, fired = step(membrane, convert(sums, np.float32) * scale)
                store(spikes, (t * batch + b) * width + first, fired)
