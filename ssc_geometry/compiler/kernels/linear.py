"""The integer sum of a linear layer, in which every input reaches every output."""

import numpy as np

from ssc_geometry.compiler.code import I32, Value
from ssc_geometry.compiler.kernels.integer_sums import Sum
from ssc_geometry.compiler.layout import Layout, padded
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step
from ssc_geometry.graph.nodes import IntegerSum
from ssc_geometry.graph.windows import NO_TERM, Sliding


class Linear(Sum):
    """The changes are listed, and then added up in registers, a chunk of tiles at a time."""

    def __init__(self, layout: Layout, group: Group, node: IntegerSum) -> None:
        super().__init__(layout, group, node)
        self.chunk_tiles = layout.tuning.register_bytes // self.kind.times(layout.lanes).nbytes
        weight = padded(np.pad(node.weight[0], [(0, 1), (0, 0)]), layout.lanes)
        index, size = _table(node).ravel(), self.inputs[0].size
        rows = np.full(size, len(index), np.int32)  # An element that is no term meets zeros.
        rows[index[index != NO_TERM]] = np.flatnonzero(index != NO_TERM)
        self.weights = layout.fixed.add(weight)
        self.row_offsets = layout.fixed.add(rows * weight[0].nbytes)  # By element of the source.
        self.changed_rows = layout.work.reserve(size * I32.nbytes)
        self.amounts = layout.work.reserve(size * self.kind.nbytes)

    def emit(self, step: Step) -> None:
        code, result, count = step.code, step.open(self.outputs[0]), step.code.variable(0)
        rows, amounts = step["work"].at(self.changed_rows), step["work"].at(self.amounts)
        with self._changes(step) as (element, amount):
            rows.store(step["fixed"].at(self.row_offsets).load(I32, element), count.value)
            amounts.store(amount, count.value)
            count.value += 1
        result.mask.clear()

        def add_up(first: Value, tiles: int) -> None:
            totals = [code.variable(0, self.kind.times(step.lanes)) for _ in range(tiles)]
            integers = I32.times(step.lanes)
            weights = step["fixed"].at(first * integers.nbytes + self.weights)
            with code.count(0, count.value) as change:
                row, amount = weights.at(rows.number(change)), amounts.load(self.kind, change)
                for i, total in enumerate(totals):
                    total.value += row.load(integers, i).to(self.kind) * amount
            for i, total in enumerate(totals):
                self._finish(step, result, first + i, total.value)

        chunks, rest = divmod(self.outputs[0].tiles, self.chunk_tiles)
        if chunks:
            with code.count(0, chunks) as chunk:
                add_up(chunk * self.chunk_tiles, self.chunk_tiles)
        if rest:
            add_up(code.value(chunks * self.chunk_tiles), rest)


def is_linear(node: IntegerSum) -> bool:
    """Whether it has one window, which takes no element twice."""
    if node.windows != 1:
        return False
    terms = _table(node)[_table(node) != NO_TERM]
    return len(np.unique(terms)) == len(terms)


def _table(node: IntegerSum) -> np.ndarray:
    return node.index.table() if isinstance(node.index, Sliding) else node.index
