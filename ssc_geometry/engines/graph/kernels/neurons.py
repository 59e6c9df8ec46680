"""Elementwise nodes, fused: a layer's equations become one vector loop over its changed tiles."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import Any, Self

import numpy as np

from ssc_geometry.engines.graph.kernels.ir import F32, F64, I32, I64, Code, Value, Variable, vector
from ssc_geometry.engines.graph.kernels.layout import Layout
from ssc_geometry.engines.graph.kernels.tiles import (
    FLOATS,
    TILE,
    TILE_BYTES,
    Output,
    Step,
    Tiles,
    View,
    word_count,
)
from ssc_geometry.graph import operations
from ssc_geometry.graph.nodes import Constant, Elementwise

TRACE_SUMS = 5
_REJOIN_EVERY = 8  # Steps. In between, a changed state is taken to be changed still.

_INTRINSICS = {"abs": "fabs", "sqrt": "sqrt", "floor": "floor", "trunc": "trunc", "round": "rint"}


@dataclass(frozen=True)
class Tap:
    node: int
    boundary: int
    position: int  # Among the graph's taps.
    needed: int  # The column that says whether it has a value at this step.


@dataclass(frozen=True)
class Neurons:
    """Nodes go by their numbers in the graph."""

    size: int
    reads: tuple[tuple[int, View], ...]
    numbers: tuple[tuple[int, int], ...]  # Constants of one number, each with its column.
    rows: tuple[tuple[int, int], ...]  # Constants with a number for each element.
    equations: tuple[tuple[int, str, tuple[int, ...]], ...]
    results: tuple[tuple[int, Output], ...]  # What other kernels read.
    states: tuple[tuple[int, Output], ...]  # What only its own next step reads. They share a mask.
    taps: tuple[Tap, ...]

    part = "neurons"

    @classmethod
    def plan(cls, layout: Layout, members: list[int], states: set[int], steps: np.ndarray) -> Self:
        graph = layout.graph
        equations = tuple(
            (number, node.operation, node.arguments)
            for number in members
            if isinstance(node := graph.nodes[number], Elementwise)
        )
        reads: list[tuple[int, View]] = []
        numbers: list[tuple[int, int]] = []
        rows: list[tuple[int, int]] = []
        for number in sorted({n for *_, arguments in equations for n in arguments} - {*members}):
            if isinstance(node := graph.nodes[number], Constant):
                width = node.rows.shape[1]
                column = layout.column(layout.constant_rows(node, width))
                (numbers if width == 1 else rows).append((number, column))
            else:
                reads.append((number, layout.view(number, steps)))
        stored = [(number, layout.output(number)) for number in members if number in layout.places]
        taps = (
            Tap(number, boundary, position, layout.column(graph.nodes[number].steps))
            for position, (number, boundary) in enumerate(graph.taps.items())
            if number in members
        )
        return cls(
            graph.nodes[members[0]].size,
            tuple(reads),
            tuple(numbers),
            tuple(rows),
            equations,
            tuple(pair for pair in stored if pair[0] not in states),
            tuple(pair for pair in stored if pair[0] in states),
            tuple(taps),
        )

    @property
    def inputs(self) -> tuple[View, ...]:
        return tuple(view for _, view in self.reads)

    @property
    def outputs(self) -> tuple[Output, ...]:
        return tuple(output for _, output in (*self.results, *self.states))

    def emit(self, step: Step) -> None:
        code = step.code
        sources = {number: step.open(view) for number, view in self.reads}
        stored = {number: step.open(out.view) for number, out in (*self.results, *self.states)}
        rows = {number: step.place("clean", column) for number, column in self.rows}
        numbers = {number: step.place("clean", column).load(F32) for number, column in self.numbers}
        with code.count(0, word_count(self.size)) as word:
            marks = {n: tiles.mask.word(word).load(I64) for n, tiles in sources.items()}
            reached = reduce(or_, marks.values())
            changed = {number: code.variable(0) for number, _ in self.results}
            rejoined = code.variable(0)
            with code.set_bits(reached) as bit:
                tile, flag = word * 64 + bit, code.value(1) << bit
                values = {n: code.value(number, FLOATS) for n, number in numbers.items()}
                values |= {n: row.at(tile * TILE_BYTES).load(FLOATS) for n, row in rows.items()}
                for number, tiles in sources.items():
                    row = (marks[number] & flag).differs(0).where(tiles.work, tiles.clean)
                    values[number] = row.at(tile * TILE_BYTES).load(FLOATS)
                self._compute(step, tile, values, stored)
                for number, tiles in stored.items():
                    tiles.write(tile, values[number])
                for number, bits in changed.items():
                    differs = stored[number].differing(tile, values[number]).differs(0)
                    bits.value |= differs.where(flag, 0)
                self._look_for_rejoin(step, tile, flag, stored, rejoined)
            for number, bits in changed.items():
                stored[number].mask.word(word).store(bits.value)
            for number, _ in self.states[:1]:
                stored[number].mask.word(word).store(reached ^ rejoined.value)
        for tap in self.taps:
            with code.when(step.traces.is_set() & step.row.number(tap.needed).differs(0)):
                _add_to_traces(step, tap, stored[tap.node])

    def _compute(
        self, step: Step, tile: Value, values: dict[int, Value], stored: dict[int, Tiles]
    ) -> None:
        boundaries = {tap.node: tap.boundary for tap in self.taps}
        for number, operation, arguments in self.equations:
            value = compute(step.code, operation, *(values[argument] for argument in arguments))
            if number in boundaries:
                is_replaced = step["replaced"].equals(boundaries[number])
                value = is_replaced.where(stored[number].unchanged(tile), value)
            values[number] = value

    def _look_for_rejoin(
        self, step: Step, tile: Value, flag: Value, stored: dict[int, Tiles], rejoined: Variable
    ) -> None:
        states = [stored[number] for number, _ in self.states]
        if states:
            with step.code.when((step.time & _REJOIN_EVERY - 1).equals(0), likely=False):
                each = (s.differing(tile, s.working(tile), _REJOIN_EVERY) for s in states)
                differing = reduce(or_, each)
                rejoined.value |= differing.equals(0).where(flag, 0)


def compute(code: Code, operation: str, *arguments: Value) -> Value:
    """One of `graph.operations`, on vectors."""
    return operations.apply(partial(_primitive, code, arguments[0].kind), operation, *arguments)


def _primitive(code: Code, kind: Any, name: str, *given: Any) -> Value:
    match name, [code.value(x, kind) for x in given]:
        case "copy", [a]:
            return a
        case "add" | "sub" | "mul" | "div", [a, b]:
            return getattr(a, f"__{name.replace('div', 'truediv')}__")(b)
        case "max", [a, b]:
            return (b > a).where(b, a)
        case "min", [a, b]:
            return (b < a).where(b, a)
        case "where", [flag, a, b]:
            return flag.differs(0).where(a, b)
        case "gt" | "ge" | "eq" | "ne", [a, b]:
            compare = {"gt": a.__gt__, "ge": a.__ge__, "eq": a.equals, "ne": a.differs}[name]
            return compare(b).where(1, 0, kind)
        case "power_of_two", [n]:
            return (n.to(I32) + 127 << 23).bits_as(F32)
        case "exponent", [a]:
            return ((a.bits_as(I32) >> 23 & 255) - 127).to(F32)
        case _, [a]:
            return a.intrinsic(_INTRINSICS[name])
    raise ValueError(f"{name} is no operation of {len(given)} arguments.")


def _add_to_traces(step: Step, tap: Tap, tiles: Tiles) -> None:
    """The terms of `traces.TraceSums`, in its order. An unchanged element would add zeros."""
    code, wide = step.code, vector(F64, TILE)
    places = [step.traces.at((tap.position * TRACE_SUMS + i) * 8 * TILE) for i in range(TRACE_SUMS)]
    with tiles.mask.each() as tile:
        inside = tiles.inside(tile, code.value(2**TILE - 1)).unpacked(TILE)
        a, c = (inside.where(x, 0).to(F64) for x in (tiles.working(tile), tiles.unchanged(tile)))
        change, flipped = a - c, ((a > 0.5) ^ (c > 0.5)).where(1, 0, wide)
        terms = change.intrinsic("fabs"), change * change, change, a * a - c * c, flipped
        for place, term in zip(places, terms, strict=True):
            place.store(place.load(wide) + term)
