"""Sums, maxima and minima over windows. A tile of results is redone if any of its terms changed."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np

from ssc_geometry.engines.graph.kernels.ir import F32, Value
from ssc_geometry.engines.graph.kernels.layout import Layout, tile_lists
from ssc_geometry.engines.graph.kernels.neurons import compute
from ssc_geometry.engines.graph.kernels.tiles import (
    TILE,
    Mask,
    Output,
    Step,
    Tiles,
    View,
    listed,
    tile_count,
    word_count,
)
from ssc_geometry.graph.nodes import Reduce

_UNROLLED_TERMS = 16

# How a tile of results finds its terms: each is a whole tile of the source, as in pooling; they
# lie side by side, as dendritic branches do; or anywhere.
Pattern = Literal["tiles", "side by side", "scattered"]


@dataclass(frozen=True)
class Reduction:
    source: View
    output: Output
    operation: str
    terms: int
    pattern: Pattern
    index: int  # [tile, term, lane]. This and the next two are offsets in the fixed buffer.
    reached_by: int  # For each tile of the source, a list of the result's.
    needs: int  # The other way round.
    touched: int  # A mask.

    part = "pooling and other reductions"

    @classmethod
    def plan(cls, layout: Layout, number: int, node: Reduce) -> Self:
        source, terms = layout.view(node.source, node.steps), node.index.shape[1]
        elements = np.arange(node.size)
        first_of_tile = node.index[elements // TILE * TILE]
        index = np.pad(node.index, [(0, -node.size % TILE), (0, 0)], "edge")
        index = index.reshape(-1, TILE, terms).transpose(0, 2, 1).astype(np.int32, "C")
        pattern: Pattern = "scattered"
        if (node.index == first_of_tile // TILE * TILE + elements[:, None] % TILE).all():
            pattern, index = "tiles", index[..., 0].copy()
        elif terms <= _UNROLLED_TERMS and (node.index.ravel() == np.arange(node.index.size)).all():
            pattern = "side by side"
        source_tiles, own_tiles = node.index.ravel() // TILE, np.repeat(elements // TILE, terms)
        return cls(
            *(source, layout.output(number), node.operation, terms, pattern),
            layout.fixed.add(index),
            layout.fixed.add(tile_lists(source_tiles, own_tiles, tile_count(source.size))),
            layout.fixed.add(tile_lists(own_tiles, source_tiles, tile_count(node.size))),
            layout.masks.reserve(8 * word_count(node.size)),
        )

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.source,)

    @property
    def outputs(self) -> tuple[Output, ...]:
        return (self.output,)

    def emit(self, step: Step) -> None:
        source, result = step.open(self.source), step.open(self.output.view)
        touched = Mask(step["masks"].at(self.touched), word_count(result.size))
        reached_by = step["fixed"].at(self.reached_by)
        with source.mask.each() as tile, listed(reached_by, tile) as position:
            touched.mark(reached_by.number(position))
        result.mask.clear()
        with touched.each() as tile:
            ways = {"tiles": self._of_tiles, "side by side": self._side_by_side}
            result.put(tile, ways.get(self.pattern, self._scattered)(step, source, tile))
        touched.clear()

    def _of_tiles(self, step: Step, source: Tiles, tile: Value) -> Value:
        index = step["fixed"].at(tile * (4 * self.terms) + self.index)
        return self._combined(step, lambda k: source.current(index.number(k) >> 4))

    def _side_by_side(self, step: Step, source: Tiles, tile: Value) -> Value:
        last = tile_count(source.size) - 1
        wanted = (tile * self.terms + i for i in range(1 << (self.terms - 1).bit_length()))
        pieces = [source.current((number < last).where(number, last)) for number in wanted]
        while len(pieces) > 1:
            pairs = zip(pieces[::2], pieces[1::2], strict=True)
            pieces = [first.pick(range(2 * first.kind.count), second) for first, second in pairs]
        result, *others = (
            pieces[0].pick(range(k, TILE * self.terms, self.terms)) for k in range(self.terms)
        )
        for term in others:
            result = compute(step.code, self.operation, result, term)
        return result

    def _scattered(self, step: Step, source: Tiles, tile: Value) -> Value:
        needs, lanes = step["fixed"].at(self.needs), min(TILE, self.output.view.size)
        with listed(needs, tile) as position:
            source.fill(needs.number(position))
        index = step["fixed"].at(tile * (4 * self.terms * TILE) + self.index)

        def term(k: Value) -> Value:
            elements = (index.number(k * TILE + lane) for lane in range(lanes))
            return step.code.join([source.work.at(element * 4).load(F32) for element in elements])

        return self._combined(step, term).pick([lane % lanes for lane in range(TILE)])

    def _combined(self, step: Step, term: Callable[[Value], Value]) -> Value:
        result = step.code.variable(term(step.code.value(0)))
        with step.code.count(1, self.terms) as k:
            result.value = compute(step.code, self.operation, result.value, term(k))
        return result.value
