"""Weighted sums of real numbers. Their order matters, so a changed window is summed afresh."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ssc_geometry.engines.graph.kernels.ir import F32, I32, I64, Value, vector
from ssc_geometry.engines.graph.kernels.layout import Layout, padded, tile_lists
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
from ssc_geometry.graph.nodes import NO_TERM, FloatSum


@dataclass(frozen=True)
class OrderedSum:
    """A window is one position of one group."""

    source: View
    output: Output
    windows: int
    groups: int
    terms: int
    channels: int
    lanes: int
    index: int  # This and the next three are offsets in the fixed buffer.
    weights: int
    biases: int
    reached_by: int  # For each tile of the source, a list of windows.
    touched: int  # A mask, with a bit for each window.
    spare: int  # In the working buffer: a window's terms that are not zero, and then its sums.

    part = "sums of real numbers"

    @classmethod
    def plan(cls, layout: Layout, number: int, node: FloatSum) -> Self:
        (groups, terms, channels), source = node.weight.shape, layout.view(node.source, node.steps)
        index = node.index.reshape(-1, terms)
        windows, taps = np.nonzero(index != NO_TERM)
        lanes = 64 if channels > 64 else channels + -channels % 8
        reached_by = tile_lists(index[windows, taps] // TILE, windows, tile_count(source.size))
        return cls(
            *(source, layout.output(number), len(index), groups, terms, channels, lanes),
            layout.fixed.add(index.astype(np.int32)),
            layout.fixed.add(padded(node.weight, lanes)),
            layout.fixed.add(padded(node.bias, lanes)),
            layout.fixed.add(reached_by),
            layout.masks.reserve(8 * word_count(len(index) * TILE)),
            layout.work.reserve(8 * (terms + 1) + 4 * (channels + lanes)),
        )

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.source,)

    @property
    def outputs(self) -> tuple[Output, ...]:
        return (self.output,)

    def emit(self, step: Step) -> None:
        code, source, result = step.code, step.open(self.source), step.open(self.output.view)
        touched = Mask(step["masks"].at(self.touched), word_count(self.windows * TILE))
        reached_by = step["fixed"].at(self.reached_by)
        with source.mask.each() as tile, listed(reached_by, tile) as position:
            touched.mark(reached_by.number(position))
        with code.count(0, tile_count(source.size)) as tile:
            source.fill(tile)
        result.mask.clear()
        with touched.each() as window:
            sums = self._sums(step, window, self._list_terms(step, source, window))
            with code.count(0, self.channels) as channel:
                result.edit(window * self.channels + channel).store(sums.at(channel * 4).load(F32))
        touched.clear()

    def _list_terms(self, step: Step, source: Tiles, window: Value) -> Value:
        """Returns their number. A term of zero adds ±0 to a sum that is never −0: no change."""
        code, terms = step.code, step["work"].at(self.spare)
        index, count = step["fixed"].at(window * (4 * self.terms) + self.index), code.variable(0)
        with code.count(0, self.terms) as k:
            element = index.number(k)
            is_term = element.differs(NO_TERM)
            value = source.work.at(is_term.where(element, 0) * 4).load(F32)
            terms.at(count.value * 8).store(k.to(I32))
            terms.at(count.value * 8 + 4).store(value)
            count.value += (is_term & value.differs(0)).to(I64)
        return count.value

    def _sums(self, step: Step, window: Value, count: Value) -> Value:
        code, terms, kind = step.code, step["work"].at(self.spare), vector(F32, self.lanes)
        sums, chunks = terms.at(8 * (self.terms + 1)), -(-self.channels // self.lanes)
        row_bytes, group = 4 * self.lanes * chunks, window - window / self.groups * self.groups
        with code.count(0, chunks) as chunk:
            within_row, total = chunk * (4 * self.lanes), code.variable(0, kind)
            weights = step["fixed"].at(group * (self.terms * row_bytes) + within_row + self.weights)
            with code.count(0, count) as term:
                row = weights.at(terms.number(term * 2) * row_bytes).load(kind)
                total.value += row * terms.at(term * 8 + 4).load(F32)
            bias = step["fixed"].at(group * row_bytes + within_row + self.biases).load(kind)
            sums.at(within_row).store(total.value + bias)
        return sums
