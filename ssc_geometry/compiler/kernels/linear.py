"""Integer sums whose changes are listed first, and then added up in registers."""

import numpy as np

from ssc_geometry.compiler.code import FLAG, I32, Kind, Value
from ssc_geometry.compiler.kernels.integer_sums import Sum
from ssc_geometry.compiler.layout import Layout, padded
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step
from ssc_geometry.graph.nodes import IntegerSum
from ssc_geometry.graph.windows import NO_TERM, Sliding

_PREFETCHED = 8  # So many changes ahead, where the weights outgrow the cache.


class ListedSum(Sum):
    """A list has each change's row of weights, as an offset, and its amount.

    A *chunk* is as many tiles of channels as are added up in registers at a time.
    """

    def __init__(
        self, layout: Layout, group: Group, node: IntegerSum, chunks: list[np.ndarray], room: int
    ) -> None:
        """`chunks` are the weights, each [row, channel]. The list has `room` for so many."""
        super().__init__(layout, group, node)
        self.weights = layout.fixed.add(np.stack(chunks))
        self.chunk_bytes, self.row_bytes = chunks[0].nbytes, chunks[0][0].nbytes
        # While a window's amounts add up to no more than this, what it adds fits an int32.
        self.narrow_amount = (2**31 - 1) // max(1, int(node.weight.max()), -int(node.weight.min()))
        self.ahead = _PREFETCHED * (node.weight.nbytes > layout.tuning.cached_bytes)
        size = (room + self.ahead + layout.tuning.copied_changes) * I32.nbytes
        self.rows, self.amounts = layout.work.reserve(size), layout.work.reserve(size)

    def _is_narrow(self, step: Step, length: Value) -> Value:
        code, total = step.code, step.code.variable(0)
        if self.kind == I32:
            return code.value(1, FLAG)
        with code.count(0, length) as change:
            amount = step["work"].at(self.amounts).number(change)
            total.value += (amount < 0).where(code.value(0) - amount, amount)
        return total.value <= self.narrow_amount

    def _add_chunk(
        self,
        step: Step,
        length: Value,
        is_narrow: Value,
        weights: Value,
        first_tile: Value,
        tiles: int,
    ) -> None:
        """`weights` points to the first of these channels in row 0."""
        code, integers, result = step.code, I32.times(step.lanes), step.open(self.outputs[0])
        rows, amounts = step["work"].at(self.rows), step["work"].at(self.amounts)

        def add_in(kind: Kind) -> None:
            totals = [code.variable(0, kind.times(step.lanes)) for _ in range(tiles)]
            with code.count(0, length) as change:
                row, amount = weights.at(rows.number(change)), amounts.load(I32, change).to(kind)
                if self.ahead:
                    later = weights.at(rows.number(change + self.ahead))
                    for i in range(tiles):
                        code.prefetch(later.at(i * integers.nbytes))
                for i, total in enumerate(totals):
                    total.value += row.load(integers, i).to(kind) * amount
            for i, total in enumerate(totals):
                self._finish(step, result, first_tile + i, total.value.to(self.kind))

        if self.kind == I32:
            return add_in(I32)
        narrow, wide = code.either(is_narrow)
        with narrow:
            add_in(I32)
        with wide:
            add_in(self.kind)


class Linear(ListedSum):
    """A linear layer, in which every input reaches every output."""

    def __init__(self, layout: Layout, group: Group, node: IntegerSum) -> None:
        # Few inputs change, and each one's row is best read in one piece.
        weight = padded(np.pad(node.weight[0], [(0, 1), (0, 0)]), layout.lanes)
        super().__init__(layout, group, node, [weight], layout.graph.nodes[node.source].size)
        self.chunk_tiles = layout.tuning.register_bytes // I32.times(layout.lanes).nbytes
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
        is_narrow = self._is_narrow(step, length.value)

        def add_from(first: Value, tiles: int) -> None:
            weights = step["fixed"].at(first * I32.times(step.lanes).nbytes + self.weights)
            self._add_chunk(step, length.value, is_narrow, weights, first, tiles)

        chunks, rest = divmod(self.outputs[0].tiles, self.chunk_tiles)
        if chunks:
            with code.count(0, chunks) as chunk:
                add_from(chunk * self.chunk_tiles, self.chunk_tiles)
        if rest:
            add_from(code.value(chunks * self.chunk_tiles), rest)


def is_linear(node: IntegerSum) -> bool:
    """Whether it has one window, which takes no element twice."""
    if node.windows != 1:
        return False
    terms = _table(node)[_table(node) != NO_TERM]
    return len(np.unique(terms)) == len(terms)


def _table(node: IntegerSum) -> np.ndarray:
    return node.index.table() if isinstance(node.index, Sliding) else node.index
