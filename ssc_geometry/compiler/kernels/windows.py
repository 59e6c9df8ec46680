"""The integer sum of a convolution, or of one linear layer on many tokens, window by window."""

import numpy as np

from ssc_geometry.compiler.code import I32, I64, Value, Variable
from ssc_geometry.compiler.kernels.blocks import blocks_of
from ssc_geometry.compiler.kernels.linear import Listed, ListedSum
from ssc_geometry.compiler.layout import Layout, distinct_lists
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Mask, Step, listed, pieces
from ssc_geometry.graph.nodes import IntegerSum
from ssc_geometry.graph.windows import NO_TERM

# Past these, making a window's list costs more than adding its few changes one by one.
_LEAST_TERMS, _LEAST_CHANNELS, _MOST_TAPS = 64, 32, 9
_BATCH_CHANGES, _QUEUE_FIELDS = int(__import__("os").environ.get("BC", 2**15)), 3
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
        weight, tuning = node.weight[0], layout.tuning
        self.window_tiles, tile_bytes = (
            weight.shape[1] // layout.lanes,
            I32.times(layout.lanes).nbytes,
        )
        # Where the weights outgrow the cache, many windows are listed, and share each chunk.
        is_large = weight.nbytes > 2 * tuning.cached_bytes
        most = tuning.register_bytes // tile_bytes
        if is_large:
            most = min(most, max(1, tuning.cached_bytes // (node.terms * tile_bytes)))
        self.chunk_tiles = max(n for n in range(1, most + 1) if self.window_tiles % n == 0)
        self.batch_changes = _BATCH_CHANGES * is_large
        chunks = np.split(weight, self.window_tiles // self.chunk_tiles, axis=1)
        super().__init__(layout, group, node, chunks, self.batch_changes + node.terms)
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
        # The touched windows: each with the end of its part of the list, and whether it is narrow.
        self.queue = layout.work.reserve(self.windows * _QUEUE_FIELDS * I32.nbytes)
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
        self._add_up(step, touched)
        with changed.each() as block:
            spans.store(code.value(0), block)
        changed.clear()
        touched.clear()

    def _add_up(self, step: Step, touched: Mask) -> None:
        code, queue = step.code, step["work"].at(self.queue)
        windows, done = code.variable(0), code.variable(0)
        with touched.each() as window:
            queue.store(window.to(I32), windows.value * _QUEUE_FIELDS)
            windows.value += 1
        with code.repeat_while(lambda: done.value < windows.value):
            first, length = done.value, code.variable(0)
            with code.repeat_while(
                lambda: (done.value < windows.value) & (length.value <= self.batch_changes)
            ):
                place, begin = done.value * _QUEUE_FIELDS, length.value
                self._list_changes(step, queue.number(place), length)
                queue.store(length.value.to(I32), place + 1)
                queue.store(self._is_narrow(step, begin, length.value).to(I32), place + 2)
                done.value += 1
            with code.count(0, self.window_tiles // self.chunk_tiles) as chunk:
                weights = step["fixed"].at(chunk * self.chunk_bytes + self.weights)
                so_far = code.variable(0)
                with code.count(first, done.value) as turn:
                    window, end, narrow = (queue.number(turn * _QUEUE_FIELDS + i) for i in range(3))
                    tile = window * self.window_tiles + chunk * self.chunk_tiles
                    listed = Listed(so_far.value, end, narrow.differs(0))
                    self._add_chunk(step, listed, weights, tile, self.chunk_tiles)
                    so_far.value = end

    def _list_changes(self, step: Step, window: Value, length: Variable) -> None:
        """Whole vectors are copied, whatever follows a block's changes. That spares branches."""
        code, work, vector = step.code, step["work"], I32.times(self.copied)
        blocks = step["fixed"].at(window * (self.taps * I32.nbytes) + self.blocks)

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
