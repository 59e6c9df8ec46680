"""Integer sums: the clean sum, plus a row of weights for each input that has changed.

Integer addition is associative, even where it wraps around on the way, so this equals the dense
product. A wide sum is kept in float64, which holds its integers exactly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from ssc_geometry.engines.graph.kernels.ir import F32, F64, I32, I64, Kind, Value, vector
from ssc_geometry.engines.graph.kernels.layout import Layout, lists, padded
from ssc_geometry.engines.graph.kernels.tiles import (
    FLOATS,
    TILE,
    TILE_BYTES,
    Mask,
    Output,
    Step,
    Tiles,
    View,
    listed,
    tile_count,
    word_count,
)
from ssc_geometry.graph.grids import LARGEST_TERM
from ssc_geometry.graph.nodes import NO_TERM, IntegerSum

_REGISTER_BYTES = 256  # Of sums at a time: half of AVX2's registers.


@dataclass(frozen=True)
class _Sum:
    source: View
    output: Output
    unit: float
    wide: bool
    clean_sums: int  # A column.
    scales: int  # This and the other offsets are in the fixed buffer.
    weights: int

    part = "weighted sums"

    @property
    def inputs(self) -> tuple[View, ...]:
        return (self.source,)

    @property
    def outputs(self) -> tuple[Output, ...]:
        return (self.output,)

    @property
    def kind(self) -> Kind:
        return F64 if self.wide else I32

    @property
    def item_bytes(self) -> int:
        return 8 if self.wide else 4

    @contextmanager
    def _changes(self, step: Step) -> Iterator[tuple[Value, Value]]:
        """Each changed element of the source, with the whole number by which it has changed."""
        source = step.open(self.source)
        with source.mask.each() as tile:
            differing = source.working(tile).differs(source.unchanged(tile)).packed()
            with step.code.set_bits(source.inside(tile, differing)) as lane:
                element = tile * TILE + lane
                new, old = (row.at(element * 4).load(F32) for row in (source.work, source.clean))
                fits = new.intrinsic("fabs") <= LARGEST_TERM / self.unit
                step.overflow.value |= (fits ^ 1).to(I64)
                yield element, (fits.where(new - old, 0) * self.unit).to(self.kind)

    def _finish(self, step: Step, result: Tiles, tile: Value, added: Value) -> None:
        tile_bytes = TILE * self.item_bytes
        offset = step.row.number(self.clean_sums) + tile * tile_bytes
        at_next_step = offset + tile_count(result.size) * tile_bytes
        step["clean"].at(at_next_step).prefetch()
        sums = step["clean"].at(offset).load(added.kind) + added
        scale = step["fixed"].at(tile * TILE_BYTES + self.scales).load(FLOATS)
        result.put(tile, sums.to(F32) * scale)
        with step.code.when(step["new_clean"].is_set(), likely=False):
            step["new_clean"].at(offset).store(sums)


@dataclass(frozen=True)
class DenseSum(_Sum):
    """A linear layer. The changes are listed, and then added up in registers, chunk by chunk."""

    row_offsets: int  # For each element of the source, where its weights are.
    change_list: int  # In the working buffer.

    def emit(self, step: Step) -> None:
        code, result = step.code, step.open(self.output.view)
        changes, count = step["work"].at(self.change_list), code.variable(0)
        with self._changes(step) as (element, amount):
            row = step["fixed"].at(self.row_offsets).number(element)
            changes.at(count.value * 16).store(row)
            changes.at(count.value * 16 + 8).store(amount)
            count.value += 1
        result.mask.clear()

        def add_up(first: Value, tiles: int) -> None:
            totals = [code.variable(0, vector(self.kind, TILE)) for _ in range(tiles)]
            weights = step["fixed"].at(first * TILE_BYTES + self.weights)
            with code.count(0, count.value) as change:
                row = weights.at(changes.at(change * 16).load(I64))
                amount = changes.at(change * 16 + 8).load(self.kind)
                for i, total in enumerate(totals):
                    total.value += (
                        row.at(i * TILE_BYTES).load(vector(I32, TILE)).to(self.kind) * amount
                    )
            for i, total in enumerate(totals):
                self._finish(step, result, first + i, total.value)

        at_a_time = _REGISTER_BYTES // (TILE * self.item_bytes)
        chunks, rest = divmod(tile_count(result.size), at_a_time)
        with code.count(0, chunks) as chunk:
            add_up(chunk * at_a_time, at_a_time)
        if rest:
            add_up(code.value(chunks * at_a_time), rest)


@dataclass(frozen=True)
class SlidingSum(_Sum):
    """A convolution. A change adds a row of channels at each position whose window holds it."""

    channels: int
    lanes: int  # A row is added so many channels at a time. Its padding adds zeros.
    uses: int  # For each element of the source, a list of (first output, where the weights are).
    added: int  # In the working buffer; all zero between steps.
    touched: int  # A mask.

    def emit(self, step: Step) -> None:
        code, result = step.code, step.open(self.output.view)
        uses, added = step["fixed"].at(self.uses), step["work"].at(self.added)
        touched = Mask(step["masks"].at(self.touched), word_count(result.size))
        with self._changes(step) as (element, amount), listed(uses, element) as use:
            first, row = uses.number(use * 2), step["fixed"].at(uses.number(use * 2 + 1))
            with code.count(0, -(-self.channels // self.lanes)) as chunk:
                weights = row.at(chunk * (4 * self.lanes) + self.weights).load(
                    vector(I32, self.lanes)
                )
                place = added.at((first + chunk * self.lanes) * self.item_bytes)
                term = weights.to(self.kind) * amount
                place.store(place.load(term.kind) + term)
            if self.channels % TILE and TILE % self.channels:
                span = (first + (self.channels - 1) >> 4) - (first >> 4) + 1
            else:
                span = code.value(tile_count(self.channels))
            with code.count(0, span) as i:
                touched.mark((first >> 4) + i)
        result.mask.clear()
        with touched.each() as tile:
            place, kind = added.at(tile * (TILE * self.item_bytes)), vector(self.kind, TILE)
            self._finish(step, result, tile, place.load(kind))
            place.store(code.value(0, kind))
        touched.clear()


def plan_integer_sum(layout: Layout, number: int, node: IntegerSum) -> DenseSum | SlidingSum:
    (positions, groups, terms), channels = node.index.shape, node.weight.shape[2]
    source, item_bytes = layout.view(node.source, node.steps), 8 if node.wide else 4
    row_bytes = item_bytes * TILE * tile_count(node.size)
    layout.sum_rows[number] = layout.clean_rows(node.steps, row_bytes)
    shared = (
        *(source, layout.output(number), node.unit, node.wide),
        layout.column(layout.sum_rows[number]),
        layout.fixed.add(padded(np.tile(node.scale.ravel(), positions))),
    )
    index = node.index.ravel()
    (uses,) = np.nonzero(index != NO_TERM)
    if positions == groups == 1 and len(np.unique(index[uses])) == len(uses):
        weight = padded(np.vstack([node.weight[0], np.zeros(channels, np.int32)]))
        rows = np.full(source.size, terms, np.int32)  # An element that is no term meets zeros.
        rows[index[uses]] = uses
        offsets = layout.fixed.add(weight), layout.fixed.add(rows * weight[0].nbytes)
        return DenseSum(*shared, *offsets, layout.work.reserve(16 * source.size))
    lanes = next(n for n in (32, 16, 8, 4, 2, 1) if -channels % n < max(1, min(n // 2, 8)))
    weight = padded(node.weight, lanes)
    weight_rows = uses % (groups * terms) * weight[0, 0].nbytes
    return SlidingSum(
        *shared,
        layout.fixed.add(weight),
        channels,
        lanes,
        layout.fixed.add(lists(index[uses], source.size, uses // terms * channels, weight_rows)),
        layout.work.reserve(row_bytes + item_bytes * lanes),
        layout.masks.reserve(8 * word_count(node.size)),
    )
