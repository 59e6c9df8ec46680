"""The integer sum of a convolution, or of one linear layer on many tokens, window by window."""

import numpy as np

from ssc_geometry.compiler.code import I32, I64, Value
from ssc_geometry.compiler.kernels.blocks import blocks_of
from ssc_geometry.compiler.kernels.linear import ListedSum
from ssc_geometry.compiler.layout import Layout, distinct_lists
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step, listed, pieces
from ssc_geometry.graph.nodes import IntegerSum
from ssc_geometry.graph.windows import NO_TERM

# Past these, making a window's list costs more than adding its few changes one by one.
_LEAST_TERMS, _LEAST_CHANNELS, _MOST_TAPS = 64, 32, 9
_MANY_WINDOWS = 32  # The first few bring a chunk into the cache, so the rest need no prefetching.
_SPAN_FIELDS = 2  # Where a block's changes begin in the step's list, and where they end.


def is_by_window(layout: Layout, node: IntegerSum) -> bool:
    groups, terms, channels = node.weight.shape
    if groups > 1 or channels % layout.lanes or terms < _LEAST_TERMS or channels < _LEAST_CHANNELS:
        return False
    return blocks_of(node).table.shape[1] <= _MOST_TAPS


class WindowSum(ListedSum):
    """All of a step's changes are listed by element, so those of each block lie together.

    A window then copies those of its taps. However many there are, each sum is stored only once.
    """

    def __init__(self, layout: Layout, group: Group, node: IntegerSum) -> None:
        self.window_tiles = node.weight.shape[2] // layout.lanes
        most = layout.tuning.register_bytes // I32.times(layout.lanes).nbytes
        self.chunk_tiles = max(n for n in range(1, most + 1) if self.window_tiles % n == 0)
        chunks = np.split(node.weight[0], self.window_tiles // self.chunk_tiles, axis=1)
        super().__init__(layout, group, node, chunks, node.terms)
        # So many chunks serve all windows before the next begin, so that they stay in the cache.
        fitting = max(1, layout.tuning.cached_bytes // 2 // self.chunk_bytes)
        self.band = max(n for n in range(1, fitting + 1) if len(chunks) % n == 0)
        if self.chunk_bytes <= layout.tuning.cached_bytes // 2 and node.windows >= _MANY_WINDOWS:
            self.ahead = 0
        (blocks, self.width), size = blocks_of(node), self.inputs[0].size
        self.windows, self.taps = blocks.shape
        count = pieces(size, self.width)  # One more block stands for the padding, and stays empty.
        self.blocks = layout.fixed.add(np.where(blocks == NO_TERM, count, blocks).astype(np.int32))
        windows, taps = np.nonzero(blocks != NO_TERM)
        self.reached_by = layout.fixed.add(distinct_lists(blocks[windows, taps], windows, count))
        self.spans = layout.work.reserve((count + 1) * _SPAN_FIELDS * I32.nbytes)
        self.copied = layout.tuning.copied_changes
        room = (size + self.copied) * I32.nbytes
        self.step_rows, self.step_amounts = layout.work.reserve(room), layout.work.reserve(room)
        self.block_count = count
        self.changed, self.touched = layout.new_mask(count), layout.new_mask(self.windows)

    def emit(self, step: Step) -> None:
        code, result, spans = step.code, step.open(self.outputs[0]), step["work"].at(self.spans)
        changed = step.mask(self.changed, self.block_count)
        touched = step.mask(self.touched, self.windows)
        length, latest, first = code.variable(0), code.variable(-1), code.variable(0)
        with self._changes(step, I32) as (element, amount):
            block, row = element // self.width, element % self.width * (self.taps * self.row_bytes)
            step["work"].at(self.step_rows).store(row.to(I32), length.value)
            step["work"].at(self.step_amounts).store(amount, length.value)
            first.value = block.equals(latest.value).where(first.value, length.value)
            length.value, latest.value = length.value + 1, block
            spans.store(first.value | length.value << I32.bits, block)
            changed.mark(block)
        with changed.each() as block, listed(step["fixed"].at(self.reached_by), block) as window:
            touched.mark(window)
        result.mask.clear()
        chunks = self.window_tiles // self.chunk_tiles
        with code.count(0, chunks // self.band) as band, touched.each() as window:
            self._add_up(step, window, band * self.band)
        with changed.each() as block:
            spans.store(code.value(0), block)
        changed.clear()
        touched.clear()

    def _add_up(self, step: Step, window: Value, first_chunk: Value) -> None:
        length = self._list_changes(step, window)
        runs = self._cut(step, length)
        with step.code.count(first_chunk, first_chunk + self.band) as chunk:
            weights = step["fixed"].at(chunk * self.chunk_bytes + self.weights)
            tile = window * self.window_tiles + chunk * self.chunk_tiles
            self._add_chunk(step, length, runs, weights, tile, self.chunk_tiles)

    def _list_changes(self, step: Step, window: Value) -> Value:
        """Whole vectors are copied, whatever follows a block's changes. That spares branches."""
        code, work, vector = step.code, step["work"], I32.times(self.copied)
        blocks = step["fixed"].at(window * (self.taps * I32.nbytes) + self.blocks)
        length = code.variable(0)

        def copy(tap: int, first: Value, place: Value) -> None:
            origin, target = (x * I32.nbytes for x in (place, length.value + place - first))
            rows = work.at(origin + self.step_rows).load(vector) + tap * self.row_bytes
            work.at(target + self.rows).store(rows)
            work.at(target + self.amounts).store(work.at(origin + self.step_amounts).load(vector))

        for tap in range(self.taps):
            span = work.at(self.spans).load(I64, blocks.number(tap))
            first, end = span & 2**I32.bits - 1, span >> I32.bits
            copy(tap, first, first)
            vectors = (end - first + (self.copied - 1)) // self.copied
            with code.when(end - first > self.copied, rarely=True), code.count(1, vectors) as more:
                copy(tap, first, first + more * self.copied)
            length.value += end - first
        return length.value
