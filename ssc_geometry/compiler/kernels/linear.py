"""Integer sums whose changes are listed first, and then added up in registers."""

import numpy as np

from ssc_geometry.compiler.code import I32, Kind, Value
from ssc_geometry.compiler.kernels.integer_sums import Sum
from ssc_geometry.compiler.layout import Layout, padded
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step, Tiles
from ssc_geometry.graph.nodes import IntegerSum
from ssc_geometry.graph.windows import NO_TERM, Sliding


class ListedSum(Sum):
    """The list of one window has each change's row of weights, as an offset, and its amount."""

    def __init__(self, layout: Layout, group: Group, node: IntegerSum, weight: np.ndarray) -> None:
        """`weight` is [row, channel], in whole tiles."""
        super().__init__(layout, group, node)
        self.weights, self.row_bytes = layout.fixed.add(weight), weight[0].nbytes
        self.window_tiles = weight.shape[1] // layout.lanes
        self.register_bytes = layout.tuning.register_bytes
        # While a window's amounts add up to no more than this, what it adds fits an int32.
        self.narrow_amount = (2**31 - 1) // max(1, int(weight.max()), -int(weight.min()))
        room = max(node.terms, self.inputs[0].size * (node.windows == 1))
        room = (room + layout.tuning.copied_changes) * I32.nbytes
        self.rows, self.amounts = layout.work.reserve(room), layout.work.reserve(room)

    def _add_up(self, step: Step, result: Tiles, first_tile: Value, length: Value) -> None:
        if self.kind == I32:
            return self._add_in(I32, step, result, first_tile, length)
        code, total = step.code, step.code.variable(0)
        with code.count(0, length) as change:
            amount = step["work"].at(self.amounts).number(change)
            total.value += (amount < 0).where(code.value(0) - amount, amount)
        narrow, wide = code.either(total.value <= self.narrow_amount)
        with narrow:
            self._add_in(I32, step, result, first_tile, length)
        with wide:
            self._add_in(self.kind, step, result, first_tile, length)

    def _add_in(
        self, kind: Kind, step: Step, result: Tiles, first_tile: Value, length: Value
    ) -> None:
        code, integers = step.code, I32.times(step.lanes)
        rows, amounts = step["work"].at(self.rows), step["work"].at(self.amounts)

        def add_chunk(first: Value, tiles: int) -> None:
            totals = [code.variable(0, kind.times(step.lanes)) for _ in range(tiles)]
            weights = step["fixed"].at(first * integers.nbytes + self.weights)
            with code.count(0, length) as change:
                row, amount = weights.at(rows.number(change)), amounts.load(I32, change).to(kind)
                for i, total in enumerate(totals):
                    total.value += row.load(integers, i).to(kind) * amount
            for i, total in enumerate(totals):
                self._finish(step, result, first_tile + first + i, total.value.to(self.kind))

        size = self.register_bytes // kind.times(step.lanes).nbytes
        chunks, rest = divmod(self.window_tiles, size)
        if chunks:
            with code.count(0, chunks) as chunk:
                add_chunk(chunk * size, size)
        if rest:
            add_chunk(code.value(chunks * size), rest)


class Linear(ListedSum):
    """A linear layer, in which every input reaches every output."""

    def __init__(self, layout: Layout, group: Group, node: IntegerSum) -> None:
        weight = padded(np.pad(node.weight[0], [(0, 1), (0, 0)]), layout.lanes)
        super().__init__(layout, group, node, weight)
        index = _table(node).ravel()
        rows = np.full(self.inputs[0].size, len(index), np.int32)  # What is no term meets zeros.
        rows[index[index != NO_TERM]] = np.flatnonzero(index != NO_TERM)
        self.row_offsets = layout.fixed.add(rows * self.row_bytes)  # By element of the source.

    def emit(self, step: Step) -> None:
        code, result, length = step.code, step.open(self.outputs[0]), step.code.variable(0)
        with self._changes(step, I32) as (element, amount):
            row = step["fixed"].at(self.row_offsets).load(I32, element)
            step["work"].at(self.rows).store(row, length.value)
            step["work"].at(self.amounts).store(amount, length.value)
            length.value += 1
        result.mask.clear()
        self._add_up(step, result, code.value(0), length.value)


def is_linear(node: IntegerSum) -> bool:
    """Whether it has one window, which takes no element twice."""
    if node.windows != 1:
        return False
    terms = _table(node)[_table(node) != NO_TERM]
    return len(np.unique(terms)) == len(terms)


def _table(node: IntegerSum) -> np.ndarray:
    return node.index.table() if isinstance(node.index, Sliding) else node.index
