"""Integer sums: the clean sum, plus a row of weights for each input that has changed.

Integer addition is associative, even where it wraps around on the way, so this equals the dense
product. A wide sum is kept in float64, which holds its integers exactly.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ssc_geometry.compiler.code import F32, F64, I32, I64, Kind, Value
from ssc_geometry.compiler.kernels.blocks import blocks_of
from ssc_geometry.compiler.kernels.kernel import Kernel
from ssc_geometry.compiler.layout import Layout, lists, padded
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import Step, Tiles, pieces
from ssc_geometry.graph.grids import LARGEST_TERM
from ssc_geometry.graph.nodes import IntegerSum
from ssc_geometry.graph.windows import NO_TERM


class Sum(Kernel):
    part = "weighted sums"

    def __init__(self, layout: Layout, group: Group, node: IntegerSum) -> None:
        super().__init__(layout, group, (node.source,))
        self.unit, self.kind = node.unit, F64 if node.wide else I32
        number = group.nodes[0]
        self.scales = None if number in layout.unscaled else layout.scales(number)
        rows = layout.places[number].clean
        if self.scales:
            rows = layout.clean_rows(node.steps, layout.row_bytes(node.size, self.kind))
        layout.sum_rows[number] = rows
        self.clean_sums = layout.column(rows)

    @contextmanager
    def _changes(self, step: Step, kind: Kind | None = None) -> Iterator[tuple[Value, Value]]:
        """Each changed element of the source, with the whole number by which it has changed."""
        source = step.open(self.inputs[0])
        with source.mask.each() as tile:
            differing = source.working(tile).differs(source.unchanged(tile)).ballot()
            with step.code.set_bits(differing & source.inside(tile)) as lane:
                element = tile * step.lanes + lane
                new, old = source.work.load(F32, element), source.clean.load(F32, element)
                fits = abs(new) <= LARGEST_TERM / self.unit
                step.overflow.value |= fits.equals(0).to(I64)
                yield element, (fits.where(new - old, 0) * self.unit).to(kind or self.kind)

    def _finish(self, step: Step, result: Tiles, tile: Value, added: Value) -> None:
        offset = step.row.number(self.clean_sums) + tile * added.kind.nbytes
        at_next_step = offset + self.outputs[0].tiles * added.kind.nbytes
        step.code.prefetch(step["clean"].at(at_next_step))
        sums = step["clean"].at(offset).load(added.kind) + added
        if self.scales is None:
            result.work.store(sums, tile)
            result.mask.mark(tile, added.differs(0).ballot().differs(0))
            return
        result.put(tile, self.scales.applied(step, tile, sums))
        with step.code.when(step["new_clean"].is_set(), rarely=True):
            step["new_clean"].at(offset).store(sums)


class Convolution(Sum):
    """A change adds a row of channels at each position whose window holds it."""

    def __init__(self, layout: Layout, group: Group, node: IntegerSum) -> None:
        super().__init__(layout, group, node)
        groups, _, self.channels = node.weight.shape
        # A row is added in the widest chunks that need little padding, which adds zeros.
        widths = layout.tuning.convolution_lanes
        self.chunk_lanes = next(n for n in widths if -self.channels % n < max(1, min(n // 2, 8)))
        (blocks, self.width), weight = blocks_of(node), padded(node.weight, self.chunk_lanes)
        self.weights = layout.fixed.add(weight)
        self.channel_bytes = blocks.shape[1] * weight[0, 0].nbytes  # The rows of all its taps.
        # For each block of the source, a list of (first output, where the weights are).
        windows, taps = np.nonzero(blocks != NO_TERM)
        rows = windows % groups * weight[0].nbytes + taps * weight[0, 0].nbytes
        count = pieces(self.inputs[0].size, self.width)
        uses = lists(blocks[windows, taps], count, windows * self.channels, rows)
        self.uses = layout.fixed.add(uses)
        # What one step adds to the sums, and where. Both are all zero between steps.
        self.added = layout.work.reserve(layout.row_bytes(node.size + self.chunk_lanes, self.kind))
        self.touched = layout.new_mask(self.outputs[0].tiles)

    def emit(self, step: Step) -> None:
        code, result, lanes = step.code, step.open(self.outputs[0]), step.lanes
        uses, added = step["fixed"].at(self.uses), step["work"].at(self.added)
        touched = step.mask(self.touched, self.outputs[0].tiles)
        chunks, integers = pieces(self.channels, self.chunk_lanes), I32.times(self.chunk_lanes)
        with (
            self._changes(step) as (element, amount),
            code.share_out(
                uses.number(element // self.width), uses.number(element // self.width + 1), chunks
            ) as use,
        ):
            first, offset = uses.number(use * 2), uses.number(use * 2 + 1)
            row = step["fixed"].at(element % self.width * self.channel_bytes + offset)
            with code.share_out(0, chunks) as chunk:
                term = row.at(self.weights).load(integers, chunk).to(self.kind) * amount
                place = added.at((first + chunk * self.chunk_lanes) * self.kind.nbytes)
                code.merge("add", place, term)
            span: Any = pieces(self.channels, lanes)
            if self.channels % lanes and lanes % self.channels:  # A row may straddle one more tile.
                span = (first + (self.channels - 1)) // lanes - first // lanes + 1
            with code.share_out(0, span) as i:
                touched.mark(first // lanes + i)
        result.mask.clear()
        with touched.each() as tile:
            self._finish(step, result, tile, added.load(self.kind.times(lanes), tile))
            added.store(code.value(0, self.kind.times(lanes)), tile)
        touched.clear()
