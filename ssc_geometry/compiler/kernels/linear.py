"""Integer sums whose changes are listed first, and then added up in registers."""

from collections.abc import Iterable
from typing import Any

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
        # While a run's amounts add up to no more than this, what it adds fits an int32.
        self.narrow_amount = (2**31 - 1) // max(1, int(node.weight.max()), -int(node.weight.min()))
        self.ahead = _PREFETCHED * (node.weight.nbytes > layout.tuning.cached_bytes)
        size = (room + self.ahead + layout.tuning.copied_changes) * I32.nbytes
        self.rows, self.amounts = layout.work.reserve(size), layout.work.reserve(size)
        self.ends = layout.work.reserve(size if node.wide else 0)

    def _cut(self, step: Step, length: Value) -> Value:
        """Cut a wide sum's list into runs that an int32 holds, and count them. 0 if none can be."""
        code, ends = step.code, step["work"].at(self.ends)
        if self.kind == I32:
            return code.value(1)
        total, runs, fits = code.variable(0), code.variable(0), code.variable(1, FLAG)
        with code.count(0, length) as change:
            amount = step["work"].at(self.amounts).number(change)
            size = (amount < 0).where(code.value(0) - amount, amount)
            total.value += size
            with code.when(total.value > self.narrow_amount, rarely=True):
                ends.store(change.to(I32), runs.value)
                total.value, runs.value = size, runs.value + 1
                fits.value &= size <= self.narrow_amount
        ends.store(length.to(I32), runs.value)
        return fits.value.where(runs.value + 1, 0)

    def _add_chunk(
        self,
        step: Step,
        length: Value,
        runs: Value,
        weights: Value,
        first_tile: Value,
        tiles: int,
    ) -> None:
        """`weights` points to the first of these channels in row 0."""
        code, integers, result = step.code, I32.times(step.lanes), step.open(self.outputs[0])
        rows, amounts = step["work"].at(self.rows), step["work"].at(self.amounts)

        def added(first: Any, end: Value, kind: Kind) -> list[Value]:
            totals = [code.variable(0, kind.times(step.lanes)) for _ in range(tiles)]
            with code.count(first, end) as change:
                row, amount = weights.at(rows.number(change)), amounts.load(I32, change).to(kind)
                if self.ahead:
                    later = weights.at(rows.number(change + self.ahead))
                    for i in range(tiles):
                        code.prefetch(later.at(i * integers.nbytes))
                for i, total in enumerate(totals):
                    total.value += row.load(integers, i).to(kind) * amount
            return [total.value for total in totals]

        def finish(totals: Iterable[Value]) -> None:
            for i, total in enumerate(totals):
                self._finish(step, result, first_tile + i, total)

        if self.kind == I32:
            return finish(added(0, length, I32))
        sums = [code.variable(0, self.kind.times(step.lanes)) for _ in range(tiles)]
        first = code.variable(0)
        with code.count(0, runs) as run:
            end = step["work"].at(self.ends).number(run)
            for total, part in zip(sums, added(first.value, end, I32), strict=True):
                total.value += part.to(self.kind)
            first.value = end
        with code.when(runs.equals(0), rarely=True):
            for total, whole in zip(sums, added(0, length, self.kind), strict=True):
                total.value = whole
        finish(total.value for total in sums)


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
        runs = self._cut(step, length.value)

        def add_from(first: Value, tiles: int) -> None:
            weights = step["fixed"].at(first * I32.times(step.lanes).nbytes + self.weights)
            self._add_chunk(step, length.value, runs, weights, first, tiles)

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
