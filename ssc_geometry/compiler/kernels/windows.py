"""The integer sum of a convolution, or of one linear layer on many tokens, window by window."""

import numpy as np

from ssc_geometry.compiler.code import I32, I64, Kind, Value
from ssc_geometry.compiler.kernels.blocks import blocks_of
from ssc_geometry.compiler.kernels.integer_sums import Sum
from ssc_geometry.compiler.layout import Layout, distinct_lists
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step, Tiles, listed, pieces
from ssc_geometry.graph.nodes import IntegerSum
from ssc_geometry.graph.windows import NO_TERM, Sliding

# Past these, making a window's list costs more than adding its few changes one by one.
_LEAST_TERMS, _LEAST_CHANNELS, _MOST_TAPS = 64, 32, 9
_SPAN_FIELDS = 2  # Where a block's changes begin in the step's list, and where they end.


def is_by_window(layout: Layout, node: IntegerSum) -> bool:
    groups, terms, channels = node.weight.shape
    if (
        groups > 1
        or channels % layout.lanes
        or (isinstance(node.index, Sliding) and node.index.taps > _MOST_TAPS)
    ):
        return False
    return terms >= _LEAST_TERMS and channels >= _LEAST_CHANNELS and blocks_of(node).width > 1


class WindowSum(Sum):
    """A window's changes are listed, and then added up in registers, a chunk of tiles at a time.

    A change is listed as its row of weights and its amount. The step's own list goes by element, so
    each block's changes lie together in it, and a window copies those of its taps.
    """

    def __init__(self, layout: Layout, group: Group, node: IntegerSum) -> None:
        super().__init__(layout, group, node)
        (blocks, self.width), (_, terms, channels) = blocks_of(node), node.weight.shape
        (self.windows, self.taps), size = blocks.shape, self.inputs[0].size
        self.window_tiles = channels // layout.lanes
        most = layout.tuning.register_bytes // I32.times(layout.lanes).nbytes
        self.chunk_tiles = max(n for n in range(1, most + 1) if self.window_tiles % n == 0)
        self.weights, self.row_bytes = layout.fixed.add(node.weight), channels * I32.nbytes
        # While a window's amounts add up to no more than this, what it adds fits an int32.
        self.narrow_amount = (2**31 - 1) // max(1, int(np.abs(node.weight, dtype=np.int64).max()))
        count = pieces(size, self.width)  # One more block stands for the padding, and stays empty.
        self.blocks = layout.fixed.add(np.where(blocks == NO_TERM, count, blocks).astype(np.int32))
        windows, taps = np.nonzero(blocks != NO_TERM)
        self.reached_by = layout.fixed.add(distinct_lists(blocks[windows, taps], windows, count))
        self.spans = layout.work.reserve((count + 1) * _SPAN_FIELDS * I32.nbytes)
        self.copied = layout.tuning.copied_changes
        self.step_rows, self.step_amounts, self.rows, self.amounts = (
            layout.work.reserve((length + self.copied) * I32.nbytes)
            for length in (size, size, terms, terms)
        )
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
        with touched.each() as window:
            self._add_up(step, result, window, self._list_changes(step, window))
        with changed.each() as block:
            spans.store(code.value(0), block)
        changed.clear()
        touched.clear()

    def _list_changes(self, step: Step, window: Value) -> Value:
        """Whole vectors are copied, whatever follows a block's changes. That spares branches."""
        code, work, vector = step.code, step["work"], I32.times(self.copied)
        blocks = step["fixed"].at(window * (self.taps * I32.nbytes) + self.blocks)
        length = code.variable(0)
        with code.count(0, self.taps) as tap:
            span = work.at(self.spans).load(I64, blocks.number(tap))
            first, end = span & 2**I32.bits - 1, span >> I32.bits

            def copy(place: Value) -> None:
                origin, target = (x * I32.nbytes for x in (place, length.value + place - first))
                rows = work.at(origin + self.step_rows).load(vector)
                work.at(target + self.rows).store(rows + (tap * self.row_bytes).to(I32))
                amounts = work.at(origin + self.step_amounts).load(vector)
                work.at(target + self.amounts).store(amounts)

            copy(first)
            further = code.variable(first + self.copied)
            with code.repeat_while(lambda: further.value < end):
                copy(further.value)
                further.value += self.copied
            length.value += end - first
        return length.value

    def _add_up(self, step: Step, result: Tiles, window: Value, length: Value) -> None:
        if self.kind == I32:
            return self._add_in(I32, step, result, window, length)
        code, amounts = step.code, step["work"].at(self.amounts)
        total = code.variable(0)
        with code.count(0, length) as change:
            amount = amounts.number(change)
            total.value += (amount < 0).where(code.value(0) - amount, amount)
        narrow, wide = code.either(total.value <= self.narrow_amount)
        with narrow:
            self._add_in(I32, step, result, window, length)
        with wide:
            self._add_in(self.kind, step, result, window, length)

    def _add_in(self, kind: Kind, step: Step, result: Tiles, window: Value, length: Value) -> None:
        code, integers = step.code, I32.times(step.lanes)
        rows, amounts = step["work"].at(self.rows), step["work"].at(self.amounts)
        chunk_tiles = self.chunk_tiles
        if kind != I32 and chunk_tiles % 2 == 0:  # These take twice the registers.
            chunk_tiles //= 2
        with code.count(0, self.window_tiles // chunk_tiles) as chunk:
            totals = [code.variable(0, kind.times(step.lanes)) for _ in range(chunk_tiles)]
            weights = step["fixed"].at(chunk * (chunk_tiles * integers.nbytes) + self.weights)
            with code.count(0, length) as change:
                row, amount = weights.at(rows.number(change)), amounts.load(I32, change).to(kind)
                for i, total in enumerate(totals):
                    total.value += row.load(integers, i).to(kind) * amount
            for i, total in enumerate(totals):
                tile = window * self.window_tiles + chunk * chunk_tiles + i
                self._finish(step, result, tile, total.value.to(self.kind))
