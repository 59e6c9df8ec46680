"""Products of two activations, updated by rows and columns.

A change in the left factor reaches one row of the result, and a change in the right one a column.
Columns go in *strips* of one vector's width. The last strip may overlap the one before it, which
does no harm, since both write the same values.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from ssc_geometry.compiler.code import F32, F64, I32, I64, Value
from ssc_geometry.compiler.kernels.kernel import Kernel
from ssc_geometry.compiler.layout import Layout, distinct_lists, lists
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import WORD_BITS, Mask, Step, Tiles, listed, pieces
from ssc_geometry.graph.nodes import IntegerProduct, Product


class _Strip(NamedTuple):
    """One group's strip of columns, at one step."""

    left: Tiles
    right: Tiles
    result: Tiles
    group: Value
    column: Value  # Its first.
    changed_rows: Mask  # Of the left factor.
    changed_terms: Mask  # The k at which the right factor may have changed within the strip.


class _Product(Kernel):
    """The masks and lists that it keeps in the working memory are empty between steps."""

    part = "products of activations"

    def __init__(self, layout: Layout, group: Group, node: Product) -> None:
        super().__init__(layout, group, node.operands)
        assert (np.diff(node.right_index) == 1).all(), "graph.products sees to this"
        (self.groups, self.rows, self.columns), self.terms = node.shape, node.terms
        self.width = min(layout.lanes, 1 << self.columns.bit_length() - 1)
        self.strips = pieces(self.columns, self.width)
        self.row_words, self.term_words = (pieces(n, WORD_BITS) for n in (self.rows, self.terms))
        self.left_index = layout.fixed.add(node.left_index.astype(np.int32))
        self.right_starts = layout.fixed.add(node.right_index[..., 0].astype(np.int32))
        # For each element of the left factor, a list of (row, k). These rows count through groups.
        rows, terms = np.divmod(np.arange(node.left_index.size), self.terms)
        uses = lists(node.left_index.ravel(), self.inputs[0].size, rows, terms)
        self.uses = layout.fixed.add(uses)
        self.row_masks = layout.work.reserve(self.groups * self.row_words * I64.nbytes)
        # For each tile of the right factor, its bits in the masks of the strips.
        firsts = np.minimum(np.arange(self.strips) * self.width, self.columns - self.width)
        ends = node.right_index[..., [firsts, firsts + self.width - 1]]
        groups, terms, _, strips = np.indices(ends.shape).reshape(4, -1)
        bits = (groups * self.strips + strips) * self.term_words * WORD_BITS + terms
        reached = distinct_lists(ends.ravel() // layout.lanes, bits, self.inputs[1].tiles)
        self.reached_by = layout.fixed.add(reached)
        words = self.groups * self.strips * self.term_words
        self.term_masks = layout.work.reserve(words * I64.nbytes)

    @contextmanager
    def _left_changes(self, step: Step) -> Iterator[tuple[Value, Value, Value]]:
        """Mark the rows that have changed. Gives each change's element, row and k."""
        left, uses = step.open(self.inputs[0]), step["fixed"].at(self.uses)
        with (
            left.mask.each() as tile,
            step.code.set_bits(left.differing(tile, left.working(tile))) as lane,
        ):
            element = tile * step.lanes + lane
            with step.code.count(uses.number(element), uses.number(element + 1)) as use:
                row = uses.number(use * 2)
                bit = row // self.rows * (self.row_words * WORD_BITS) + row % self.rows
                self._all_rows(step).mark(bit)
                yield element, row, uses.number(use * 2 + 1)

    @contextmanager
    def _each_strip(self, step: Step) -> Iterator[_Strip]:
        code, result = step.code, step.open(self.outputs[0])
        left, right = map(step.open, self.inputs)

        def mask(first: int, number: Value | int, words: int) -> Mask:
            return Mask(step["work"].at(number * (words * I64.nbytes) + first), words)

        every = mask(self.term_masks, 0, self.groups * self.strips * self.term_words)
        with right.mask.each() as tile, listed(step["fixed"].at(self.reached_by), tile) as bit:
            every.mark(bit)
        result.mask.clear()
        with code.count(0, self.groups) as group, code.count(0, self.strips) as strip:
            column = (strip < self.strips - 1).where(strip * self.width, self.columns - self.width)
            rows = mask(self.row_masks, group, self.row_words)
            terms = mask(self.term_masks, group * self.strips + strip, self.term_words)
            yield _Strip(left, right, result, group, column, rows, terms)
        every.clear()
        self._all_rows(step).clear()

    @contextmanager
    def _each_row(self, strip: _Strip, all_of_them: Value) -> Iterator[Value]:
        code = strip.group.code
        with code.count(0, self.row_words) as word:
            chosen = all_of_them.where(-1, strip.changed_rows.pointer.load(I64, word))
            if rest := self.rows % WORD_BITS:
                chosen &= word.equals(self.row_words - 1).where(2**rest - 1, -1, I64)
            with code.set_bits(chosen) as bit:
                yield word * WORD_BITS + bit

    def _all_rows(self, step: Step) -> Mask:
        return Mask(step["work"].at(self.row_masks), self.groups * self.row_words)

    def _left_row(self, step: Step, strip: _Strip, row: Value) -> Value:
        """A pointer to the row's elements, by k."""
        first = (strip.group * self.rows + row) * self.terms
        return step["fixed"].at(first * I32.nbytes + self.left_index)

    def _right_element(self, step: Step, strip: _Strip, k: Value) -> Value:
        starts = step["fixed"].at(self.right_starts)
        return starts.number(strip.group * self.terms + k) + strip.column

    def _result_element(self, strip: _Strip, row: Value) -> Value:
        return (strip.group * self.rows + row) * self.columns + strip.column

    def _load(self, row: Value, element: Value) -> Value:
        return row.at(element * F32.nbytes).load(F32.times(self.width))

    def _tiles_of(self, step: Step, element: Value) -> tuple[Value, Value]:
        return element // step.lanes, (element + (self.width - 1)) // step.lanes

    def _write(self, step: Step, result: Tiles, element: Value, values: Value) -> None:
        for tile in self._tiles_of(step, element)[: 2 if self.columns % self.width else 1]:
            result.claim(tile)
        result.work.at(element * F32.nbytes).store(values)


class OrderedProduct(_Product):
    """Of real numbers. Their order matters, so a row or a strip that changed is summed afresh."""

    def emit(self, step: Step) -> None:
        code = step.code
        with self._left_changes(step):
            pass
        for view in self.inputs:
            with code.count(0, view.tiles) as tile:
                step.open(view).fill(tile)
        with (
            self._each_strip(step) as strip,
            self._each_row(strip, strip.changed_terms.any()) as row,
        ):
            total = code.variable(0, F32.times(self.width))
            elements = self._left_row(step, strip, row)
            with code.count(0, self.terms) as k:
                right = self._load(strip.right.work, self._right_element(step, strip, k))
                total.value += right * strip.left.work.load(F32, elements.number(k))
            element = self._result_element(strip, row)
            clean = self._load(strip.result.clean, element)
            with code.when(_any(total.value.bits_as(I32).differs(clean.bits_as(I32)))):
                self._write(step, strip.result, element, total.value)


class UpdatedProduct(_Product):
    """Of integers: (A + ΔA)·(B + ΔB) is the clean product, plus A·ΔB, plus ΔA·(B + ΔB).

    Floats hold these integers exactly, so they may be added in any order. A narrow product needs
    neither units nor sums of its own: its clean result is its sum.
    """

    def __init__(self, layout: Layout, group: Group, node: IntegerProduct) -> None:
        super().__init__(layout, group, node)
        self.kind, self.units = F64 if node.wide else F32, (node.left_unit, node.right_unit)
        if node.wide:
            rows = layout.clean_rows(node.steps, layout.row_bytes(node.size, F64))
            layout.sum_rows[group.nodes[0]] = rows
            self.clean_sums = layout.column(rows)
        # ΔA: for each row, a list of k and of amounts.
        rows_in_all = self.groups * self.rows
        self.lengths = layout.work.reserve(rows_in_all * I64.nbytes)
        self.left_terms = layout.work.reserve(rows_in_all * self.terms * I32.nbytes)
        self.left_amounts = layout.work.reserve(rows_in_all * self.terms * self.kind.nbytes)
        # ΔB: for the strip at hand, a list of k and of vectors.
        self.right_terms = layout.work.reserve(self.terms * I32.nbytes)
        self.right_amounts = layout.work.reserve(self.terms * self.kind.times(self.width).nbytes)

    def emit(self, step: Step) -> None:
        code = step.code
        self._list_left_changes(step)
        with self._each_strip(step) as strip:
            changes = self._list_right_changes(step, strip)
            with self._each_row(strip, changes > 0) as row:
                added = self._by_right_changes(step, strip, row, changes)
                added += self._by_left_changes(step, strip, row)
                with code.when(_any(added.differs(0))):
                    self._finish(step, strip.result, self._result_element(strip, row), added)
        code.clear(step["work"].at(self.lengths), code.value(self.groups * self.rows * I64.nbytes))

    def _list_left_changes(self, step: Step) -> None:
        left, work = step.open(self.inputs[0]), step["work"]
        with self._left_changes(step) as (element, row, k):
            new, old = (self._whole(x.load(F32, element), 0) for x in (left.work, left.clean))
            step.overflow.value |= new.differs(new).to(I64)
            length = work.at(self.lengths).load(I64, row)
            work.at(self.left_terms).store(k.to(I32), row * self.terms + length)
            work.at(self.left_amounts).store(new - old, row * self.terms + length)
            work.at(self.lengths).store(length + 1, row)

    def _list_right_changes(self, step: Step, strip: _Strip) -> Value:
        right, work, length = strip.right, step["work"], step.code.variable(0)
        with strip.changed_terms.each() as k:
            element = self._right_element(step, strip, k)
            for tile in self._tiles_of(step, element):
                right.fill(tile)
            new, old = (self._whole(self._load(x, element), 1) for x in (right.work, right.clean))
            step.overflow.value |= _any(new.differs(new)).to(I64)
            work.at(self.right_terms).store(k.to(I32), length.value)
            work.at(self.right_amounts).store(new - old, length.value)
            length.value += _any(new.differs(old)).to(I64)
        return length.value

    def _by_right_changes(self, step: Step, strip: _Strip, row: Value, changes: Value) -> Value:
        vector, work = self.kind.times(self.width), step["work"]
        total, elements = step.code.variable(0, vector), self._left_row(step, strip, row)
        with step.code.count(0, changes) as change:
            element = elements.number(work.at(self.right_terms).number(change))
            left = self._whole(strip.left.clean.load(F32, element), 0)
            total.value += work.at(self.right_amounts).load(vector, change) * left
        return total.value

    def _by_left_changes(self, step: Step, strip: _Strip, row: Value) -> Value:
        total, work = step.code.variable(0, self.kind.times(self.width)), step["work"]
        row += strip.group * self.rows
        first, length = row * self.terms, work.at(self.lengths).load(I64, row)
        with step.code.count(first, first + length) as change:
            k = work.at(self.left_terms).number(change)
            current = strip.changed_terms.has(k).where(strip.right.work, strip.right.clean)
            right = self._whole(self._load(current, self._right_element(step, strip, k)), 1)
            total.value += right * work.at(self.left_amounts).load(self.kind, change)
        return total.value

    def _whole(self, values: Value, side: int) -> Value:
        if self.kind == F32:
            return values
        return values.code.apply("round", values.kind, values * self.units[side]).to(F64)

    def _finish(self, step: Step, result: Tiles, element: Value, added: Value) -> None:
        if self.kind == F32:
            self._write(step, result, element, self._load(result.clean, element) + added)
            return
        offset = step.row.number(self.clean_sums) + element * F64.nbytes
        sums = step["clean"].at(offset).load(added.kind) + added
        self._write(step, result, element, (sums * (1 / self.units[0] / self.units[1])).to(F32))
        with step.code.when(step["new_clean"].is_set(), rarely=True):
            step["new_clean"].at(offset).store(sums)


def _any(flags: Value) -> Value:
    return flags.ballot().differs(0)
