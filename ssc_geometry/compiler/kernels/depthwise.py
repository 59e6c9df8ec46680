"""A filter of real numbers for each channel, such as a state-space model's along time."""

from dataclasses import replace

import numpy as np

from ssc_geometry.compiler.code import F32
from ssc_geometry.compiler.kernels.kernel import Kernel
from ssc_geometry.compiler.layout import Layout, distinct_lists, lists
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step, listed
from ssc_geometry.graph.nodes import FloatSum
from ssc_geometry.graph.windows import NO_TERM, Sliding


def is_depthwise(layout: Layout, node: FloatSum) -> bool:
    index = node.index
    is_filter = isinstance(index, Sliding) and index.width == node.weight.shape[2] == 1
    return is_filter and len(node.weight) % layout.lanes == 0


class DepthwiseSum(Kernel):
    """Lanes take the channels, so each keeps its order. A chunk of tiles is summed at a time."""

    part = "sums of real numbers"

    def __init__(self, layout: Layout, group: Group, node: FloatSum) -> None:
        super().__init__(layout, group, (node.source,))
        assert isinstance(node.index, Sliding)
        self.pixel_tiles = len(node.weight) // layout.lanes
        most = layout.tuning.register_bytes // F32.times(layout.lanes).nbytes
        self.chunk_tiles = max(n for n in range(1, most + 1) if self.pixel_tiles % n == 0)
        self.weights = layout.fixed.add(np.ascontiguousarray(node.weight[..., 0].T))
        self.biases = layout.fixed.add(node.bias)
        pixels = replace(node.index, groups=1).blocks()[:, 0]
        positions, taps = np.nonzero(pixels != NO_TERM)
        read, row_bytes = pixels[positions, taps], len(node.weight) * F32.nbytes
        self.positions, self.pixels = len(pixels), self.inputs[0].tiles // self.pixel_tiles
        # For each position, where its terms and their weights lie. Padding would only add zeros.
        terms = lists(positions, self.positions, read * row_bytes, taps * row_bytes)
        self.terms = layout.fixed.add(terms)
        self.reached_by = layout.fixed.add(distinct_lists(read, positions, self.pixels))
        self.changed, self.touched = layout.new_mask(self.pixels), layout.new_mask(self.positions)

    def emit(self, step: Step) -> None:
        code, source, result = step.code, step.open(self.inputs[0]), step.open(self.outputs[0])
        floats, terms = F32.times(step.lanes), step["fixed"].at(self.terms)
        changed = step.mask(self.changed, self.pixels)
        touched = step.mask(self.touched, self.positions)
        with source.mask.each() as tile:
            changed.mark(tile // self.pixel_tiles)
        with changed.each() as pixel, listed(step["fixed"].at(self.reached_by), pixel) as position:
            touched.mark(position)
        with code.count(0, self.inputs[0].tiles) as tile:
            source.fill(tile)
        result.mask.clear()
        with code.count(0, self.pixel_tiles // self.chunk_tiles) as chunk, touched.each() as place:
            first = chunk * self.chunk_tiles
            totals = [code.variable(0, floats) for _ in range(self.chunk_tiles)]
            with code.count(terms.number(place), terms.number(place + 1)) as term:
                values = source.work.at(terms.number(term * 2))
                weights = step["fixed"].at(terms.number(term * 2 + 1) + self.weights)
                for i, total in enumerate(totals):
                    total.value += values.load(floats, first + i) * weights.load(floats, first + i)
            for i, total in enumerate(totals):
                bias = step["fixed"].at(self.biases).load(floats, first + i)
                result.put(place * self.pixel_tiles + first + i, total.value + bias)
        changed.clear()
        touched.clear()
