"""Sums, maxima and minima over windows. A tile of results is redone if any of its terms changed."""

from collections.abc import Callable
from functools import partial, reduce

import numpy as np

from ssc_geometry.compiler.code import F32, I32, Value
from ssc_geometry.compiler.kernels.kernel import Kernel
from ssc_geometry.compiler.kernels.neurons import compute
from ssc_geometry.compiler.layout import Layout, distinct_lists
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step, Tiles, listed
from ssc_geometry.graph.nodes import Reduce


class Reduction(Kernel):
    """A tile of results finds its terms by one of four patterns: each is a whole tile of the
    source, as in pooling; they lie side by side, as dendritic branches do; they fill rows of whole
    tiles, as a quantiser's levels do; or they lie anywhere."""

    part = "pooling and other reductions"

    def __init__(self, layout: Layout, group: Group, node: Reduce) -> None:
        super().__init__(layout, group, (node.source,))
        self.operation, self.terms = node.operation, node.terms
        table = node.table()
        lanes, elements, terms = layout.lanes, np.arange(node.size), table.ravel()
        first_of_tile = table[elements // lanes * lanes]
        index = np.pad(table, [(0, -node.size % lanes), (0, 0)], "edge")
        index = index.reshape(-1, lanes, self.terms).transpose(0, 2, 1).astype(np.int32, "C")
        self.pattern = "scattered"
        if (table == first_of_tile // lanes * lanes + elements[:, None] % lanes).all():
            self.pattern, index = "tiles", index[..., 0] // lanes
        elif (terms == np.arange(len(terms))).all():
            if self.terms <= layout.tuning.unzipped_terms:
                self.pattern = "side by side"
            elif self.terms % lanes == 0 and lanes <= min(layout.tuning.unzipped_terms, node.size):
                self.pattern = "rows"
        self.index = layout.fixed.add(index)  # [tile, term, lane], or whole tiles as [tile, term]
        # For each tile of the source, the result's tiles that read it; and the other way round.
        theirs, ours = terms // lanes, np.repeat(elements // lanes, self.terms)
        self.reached_by = layout.fixed.add(distinct_lists(theirs, ours, self.inputs[0].tiles))
        self.needs = layout.fixed.add(distinct_lists(ours, theirs, self.outputs[0].tiles))
        self.touched = layout.new_mask(self.outputs[0].tiles)

    def emit(self, step: Step) -> None:
        source, result = step.open(self.inputs[0]), step.open(self.outputs[0])
        touched = step.mask(self.touched, self.outputs[0].tiles)
        with source.mask.each() as tile, listed(step["fixed"].at(self.reached_by), tile) as own:
            touched.mark(own)
        result.mask.clear()
        with touched.each() as tile:
            ways = {
                "tiles": self._of_tiles,
                "side by side": self._side_by_side,
                "rows": self._of_rows,
            }
            result.put(tile, ways.get(self.pattern, self._scattered)(step, source, tile))
        touched.clear()

    def _of_tiles(self, step: Step, source: Tiles, tile: Value) -> Value:
        index = step["fixed"].at(tile * (self.terms * I32.nbytes) + self.index)
        return self._combined(step, lambda k: source.current(index.number(k)))

    def _side_by_side(self, step: Step, source: Tiles, tile: Value) -> Value:
        terms = self._unzipped(source, [tile * self.terms + i for i in range(self.terms)])
        return reduce(partial(compute, self.operation), terms)

    def _of_rows(self, step: Step, source: Tiles, tile: Value) -> Value:
        row_tiles = self.terms // step.lanes
        result = step.code.variable(0, F32.times(step.lanes))
        with step.code.count(0, row_tiles) as column:
            wanted = [(tile * step.lanes + i) * row_tiles + column for i in range(step.lanes)]
            first, *others = self._unzipped(source, wanted)
            first = column.equals(0).where(first, compute(self.operation, result.value, first))
            result.value = reduce(partial(compute, self.operation), others, first)
        return result.value

    def _unzipped(self, source: Tiles, wanted: list[Value]) -> list[Value]:
        last = self.inputs[0].tiles - 1
        tiles = [source.current((number < last).where(number, last)) for number in wanted]
        return tiles[0].code.unzip(tiles)

    def _scattered(self, step: Step, source: Tiles, tile: Value) -> Value:
        with listed(step["fixed"].at(self.needs), tile) as needed:
            source.fill(needed)
        term_bytes, lanes = I32.times(step.lanes).nbytes, min(step.lanes, self.outputs[0].size)
        index = step["fixed"].at(tile * (self.terms * term_bytes) + self.index)

        def term(k: Value) -> Value:
            return step.code.gather(source.work, index.at(k * term_bytes), lanes)

        return step.code.value(self._combined(step, term), F32.times(step.lanes))

    def _combined(self, step: Step, term: Callable[[Value], Value]) -> Value:
        result = step.code.variable(term(step.code.value(0)))
        with step.code.count(1, self.terms) as k:
            result.value = compute(self.operation, result.value, term(k))
        return result.value
