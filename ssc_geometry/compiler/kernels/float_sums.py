"""Weighted sums of real numbers. Their order matters, so a changed window is summed afresh."""

import numpy as np

from ssc_geometry.compiler.code import F32, I32, Value
from ssc_geometry.compiler.kernels.blocks import blocks_of
from ssc_geometry.compiler.kernels.kernel import Kernel
from ssc_geometry.compiler.layout import Layout, distinct_lists, padded
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step, Tiles, listed, pieces
from ssc_geometry.graph.nodes import FloatSum
from ssc_geometry.graph.windows import NO_TERM


class OrderedSum(Kernel):
    """A window is one position of one group. Lanes take its channels, so each keeps the order."""

    part = "sums of real numbers"

    def __init__(self, layout: Layout, group: Group, node: FloatSum) -> None:
        super().__init__(layout, group, (node.source,))
        self.groups, self.terms, self.channels = node.weight.shape
        blocks, self.width = blocks_of(node)
        self.windows, self.taps = blocks.shape
        # A chunk is as many tiles of channels as are added up in registers at a time.
        tiles, tile_bytes = layout.tiles(self.channels), F32.times(layout.lanes).nbytes
        self.chunks = pieces(tiles, layout.tuning.register_bytes // tile_bytes)
        self.chunk_tiles = pieces(tiles, self.chunks)
        self.chunk_lanes = self.chunk_tiles * layout.lanes
        self.blocks = layout.fixed.add(blocks.astype(np.int32))
        self.weights = layout.fixed.add(padded(node.weight, self.chunk_lanes))
        self.biases = layout.fixed.add(padded(node.bias, self.chunk_lanes))
        windows, taps = np.nonzero(blocks != NO_TERM)
        within = np.union1d(range(0, self.width, layout.lanes), self.width - 1)
        read = np.add.outer(blocks[windows, taps] * self.width, within).ravel() // layout.lanes
        windows = windows.repeat(len(within))
        # For each tile of the source, the windows that read it.
        self.reached_by = layout.fixed.add(distinct_lists(read, windows, self.inputs[0].tiles))
        self.touched = layout.new_mask(self.windows)
        # The numbers, and then the values, of one window's terms.
        self.term_list = layout.work.reserve(self.terms * (I32.nbytes + F32.nbytes))
        self.sums = layout.work.reserve((self.channels + self.chunk_lanes) * F32.nbytes)

    def emit(self, step: Step) -> None:
        code, source, result = step.code, step.open(self.inputs[0]), step.open(self.outputs[0])
        touched, sums = step.mask(self.touched, self.windows), step["work"].at(self.sums)
        with source.mask.each() as tile, listed(step["fixed"].at(self.reached_by), tile) as window:
            touched.mark(window)
        with code.count(0, self.inputs[0].tiles) as tile:
            source.fill(tile)
        result.mask.clear()
        with touched.each() as window:
            self._sum(step, source, window, sums)
            first = window * self.channels
            last = first + (self.channels - 1)
            with code.count(first // step.lanes, last // step.lanes + 1) as tile:
                result.claim(tile)
            with code.share_out(0, self.channels) as channel:
                result.work.store(sums.load(F32, channel), first + channel)
        touched.clear()

    def _sum(self, step: Step, source: Tiles, window: Value, sums: Value) -> None:
        code, numbers, count = step.code, step["work"].at(self.term_list), step.code.variable(0)
        values = numbers.at(self.terms * I32.nbytes)
        blocks = step["fixed"].at(window * (self.taps * I32.nbytes) + self.blocks)
        # A term of zero is left out: it adds ±0 to a sum that is never −0, which changes nothing.
        with code.share_out(0, self.terms) as k:
            block = blocks.number(k % self.taps)
            is_term = block.differs(NO_TERM)
            value = source.work.load(F32, is_term.where(block * self.width + k // self.taps, 0))
            code.append(count, is_term & value.differs(0), (numbers, k.to(I32)), (values, value))
        floats, row_tiles = F32.times(step.lanes), self.chunks * self.chunk_tiles
        group = window % self.groups
        with code.count(0, self.chunks) as chunk:
            totals = [code.variable(0, floats) for _ in range(self.chunk_tiles)]
            first = chunk * self.chunk_tiles
            start = (group * (self.terms * row_tiles) + first) * floats.nbytes
            with code.count(0, count.value) as term:
                offset = start + numbers.number(term) * (row_tiles * floats.nbytes)
                row, value = step["fixed"].at(offset + self.weights), values.load(F32, term)
                for i, total in enumerate(totals):
                    total.value += row.load(floats, i) * value
            for i, total in enumerate(totals):
                bias = step["fixed"].at(self.biases).load(floats, group * row_tiles + first + i)
                sums.store(total.value + bias, first + i)
