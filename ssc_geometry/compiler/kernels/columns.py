"""One matrix of real weights on every column of a value, as parallel neurons apply along time."""

import numpy as np

from ssc_geometry.compiler.code import F32, I32, Value
from ssc_geometry.compiler.kernels.kernel import Kernel
from ssc_geometry.compiler.layout import Layout, distinct_lists, padded
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step, listed, pieces
from ssc_geometry.graph.nodes import FloatSum
from ssc_geometry.graph.windows import Sliding


def is_by_column(layout: Layout, node: FloatSum) -> bool:
    """Whether each term of as many windows as there are lanes is one whole tile."""
    if isinstance(node.index, Sliding) or len(node.weight) > 1 or node.windows % layout.lanes:
        return False
    index = node.index.reshape(-1, layout.lanes, node.terms)
    firsts = index[:, :1] // layout.lanes * layout.lanes
    return bool((index == firsts + np.arange(layout.lanes)[:, None]).all())


class ColumnSum(Kernel):
    """Lanes take the windows of a *strip*, so each keeps its order. Registers take the channels."""

    part = "sums of real numbers"

    def __init__(self, layout: Layout, group: Group, node: FloatSum) -> None:
        super().__init__(layout, group, (node.source,))
        assert isinstance(node.index, np.ndarray)
        lanes, tile_bytes = layout.lanes, F32.times(layout.lanes).nbytes
        _, self.terms, self.channels = node.weight.shape
        self.chunk = min(self.channels, layout.tuning.register_bytes // tile_bytes)
        weight = padded(node.weight[0], self.chunk).reshape(self.terms, -1, self.chunk)
        self.weights = layout.fixed.add(np.ascontiguousarray(weight.swapaxes(0, 1)))
        self.biases = layout.fixed.add(padded(node.bias, self.chunk))
        tiles = node.index[::lanes, 0] // lanes  # [strip, term]
        self.strips, self.term_tiles = len(tiles), layout.fixed.add(tiles.astype(np.int32))
        strips = np.arange(self.strips).repeat(self.terms)
        reached = distinct_lists(tiles.ravel(), strips, self.inputs[0].tiles)
        self.reached_by, self.touched = layout.fixed.add(reached), layout.new_mask(self.strips)
        self.values = layout.work.reserve(self.terms * tile_bytes)
        self.sums = layout.work.reserve((self.channels + self.chunk) * tile_bytes)
        # A strip's sums are [channel, window], and its results [window, channel].
        places = np.arange(self.channels * lanes, dtype=np.int32).reshape(self.channels, lanes)
        self.turned = layout.fixed.add(np.ascontiguousarray(places.T))

    def emit(self, step: Step) -> None:
        code, source, result = step.code, step.open(self.inputs[0]), step.open(self.outputs[0])
        touched, work = step.mask(self.touched, self.strips), step["work"]
        with source.mask.each() as tile, listed(step["fixed"].at(self.reached_by), tile) as strip:
            touched.mark(strip)
        result.mask.clear()
        with touched.each() as strip:
            with code.count(0, self.terms) as k:
                tile = step["fixed"].at(self.term_tiles).number(strip * self.terms + k)
                work.at(self.values).store(source.current(tile), k)
            with code.count(0, pieces(self.channels, self.chunk)) as chunk:
                self._sum(step, chunk)
            with code.count(0, self.channels) as tile:
                places = step["fixed"].at(tile * I32.times(step.lanes).nbytes + self.turned)
                sums = code.gather(work.at(self.sums), places, step.lanes)
                result.put(strip * self.channels + tile, sums)
        touched.clear()

    def _sum(self, step: Step, chunk: Value) -> None:
        code, floats = step.code, F32.times(step.lanes)
        totals = [code.variable(0, floats) for _ in range(self.chunk)]
        with code.count(0, self.terms) as k:
            values = step["work"].at(self.values).load(floats, k)
            first = (chunk * self.terms + k) * self.chunk
            for i, total in enumerate(totals):
                total.value += values * step["fixed"].at(self.weights).load(F32, first + i)
        for i, total in enumerate(totals):
            channel = chunk * self.chunk + i
            bias = step["fixed"].at(self.biases).load(F32, channel)
            step["work"].at(self.sums).store(total.value + bias, channel)
