"""Elementwise nodes, fused: a layer's equations become one vector loop over its changed tiles."""

from dataclasses import dataclass
from functools import partial, reduce
from operator import or_
from typing import Any

from ssc_geometry.compiler.code import F32, F64, FLAG, I32, I64, Code, Kind, Value
from ssc_geometry.compiler.layout import Layout
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import WORD_BITS, Kernel, Step, Tiles
from ssc_geometry.graph import operations
from ssc_geometry.graph.nodes import Constant, Elementwise
from ssc_geometry.graph.trace_sums import RUNNING_SUMS, TRACE_TERMS

_REJOIN_EVERY = 8  # Steps. In between, a changed state is taken to be changed still.


@dataclass(frozen=True)
class Tap:
    node: int
    boundary: int
    position: int  # Among the graph's taps.
    needed: int  # The column that says whether it has a value at this step.


@dataclass(frozen=True)
class Neurons(Kernel):
    """Nodes go by their numbers in the graph."""

    reads: tuple[int, ...]  # The nodes of `inputs`.
    results: tuple[int, ...]  # These and the states are the nodes of `outputs`.
    states: tuple[int, ...]
    numbers: tuple[tuple[int, int], ...]  # Constants of one number, each with its column.
    rows: tuple[tuple[int, int], ...]  # Constants with a number for each element.
    equations: tuple[tuple[int, str, tuple[int, ...]], ...]
    taps: tuple[Tap, ...]

    part = "neurons"

    def emit(self, step: Step) -> None:
        code, floats = step.code, F32.times(step.lanes)
        sources = dict(zip(self.reads, map(step.open, self.inputs), strict=True))
        stored = dict(zip(self.results + self.states, map(step.open, self.outputs), strict=True))
        rows = {number: step.place("clean", column) for number, column in self.rows}
        numbers = {number: step.place("clean", column).load(F32) for number, column in self.numbers}
        with code.count(0, self.outputs[0].words) as word:
            marks = {n: tiles.mask.pointer.load(I64, word) for n, tiles in sources.items()}
            reached = reduce(or_, marks.values())
            changed = {number: code.variable(0) for number in self.results}
            rejoined = code.variable(0)
            with code.set_bits(reached) as bit:
                tile, flag = word * WORD_BITS + bit, code.value(1) << bit
                values = {n: code.value(number, floats) for n, number in numbers.items()}
                values |= {n: row.load(floats, tile) for n, row in rows.items()}
                for number, tiles in sources.items():
                    row = (marks[number] & flag).differs(0).where(tiles.work, tiles.clean)
                    values[number] = row.load(floats, tile)
                self._compute(step, tile, values, stored)
                for number, tiles in stored.items():
                    tiles.work.store(values[number], tile)
                for number, bits in changed.items():
                    differs = stored[number].differing(tile, values[number]).differs(0)
                    bits.value |= differs.where(flag, 0)
                if states := [stored[number] for number in self.states]:
                    with code.when((step.time % _REJOIN_EVERY).equals(0), rarely=True):
                        each = (s.differing(tile, s.working(tile), _REJOIN_EVERY) for s in states)
                        rejoined.value |= reduce(or_, each).equals(0).where(flag, 0)
            for number, bits in changed.items():
                stored[number].mask.pointer.store(bits.value, word)
            if self.states:  # They share a mask.
                stored[self.states[0]].mask.pointer.store(reached ^ rejoined.value, word)
        for tap in self.taps:
            with code.when(step["traces"].is_set() & step.row.number(tap.needed).differs(0)):
                _add_to_traces(step, tap, stored[tap.node])

    def _compute(
        self, step: Step, tile: Value, values: dict[int, Value], stored: dict[int, Tiles]
    ) -> None:
        boundaries = {tap.node: tap.boundary for tap in self.taps}
        for number, operation, arguments in self.equations:
            value = compute(operation, *(values[argument] for argument in arguments))
            if number in boundaries:
                is_replaced = step["replaced"].equals(boundaries[number])
                value = is_replaced.where(stored[number].unchanged(tile), value)
            values[number] = value


def lay_out(layout: Layout, group: Group, first: Elementwise) -> Neurons:
    graph = layout.graph
    equations = tuple(
        (number, node.operation, node.arguments)
        for number in group.nodes
        if isinstance(node := graph.nodes[number], Elementwise)
    )
    reads: list[int] = []
    numbers: list[tuple[int, int]] = []
    rows: list[tuple[int, int]] = []
    for number in sorted({n for *_, arguments in equations for n in arguments} - {*group.nodes}):
        if isinstance(node := graph.nodes[number], Constant):
            width = node.rows.shape[1]
            column = layout.column(layout.constant_rows(node, width))
            (numbers if width == 1 else rows).append((number, column))
        else:
            reads.append(number)
    taps = tuple(
        Tap(number, boundary, position, layout.column(graph.nodes[number].steps))
        for position, (number, boundary) in enumerate(graph.taps.items())
        if number in group.nodes
    )
    return Neurons(
        inputs=tuple(layout.view(number, group.steps) for number in reads),
        outputs=tuple(map(layout.output, group.results + group.states)),
        reads=tuple(reads),
        results=group.results,
        states=group.states,
        numbers=tuple(numbers),
        rows=tuple(rows),
        equations=equations,
        taps=taps,
    )


def compute(operation: str, *arguments: Value) -> Value:
    """One of `graph.operations`, on vectors."""
    primitive = partial(_primitive, arguments[0].code, arguments[0].kind)
    return operations.apply(primitive, operation, *arguments)


def _primitive(code: Code, kind: Kind, name: str, *given: Any) -> Value:
    operands = [code.value(x, kind) for x in given]
    match name, operands:
        case "copy", [a]:
            return a
        case "max", [a, b]:
            return (b > a).where(b, a)
        case "min", [a, b]:
            return (b < a).where(b, a)
        case "where", [flag, a, b]:
            return flag.differs(0).where(a, b)
        case "gt" | "ge" | "eq" | "ne", _:
            return code.apply(name, FLAG.times(kind.lanes), *operands).where(1, 0, kind)
        case "power_of_two", [n]:
            return (n.to(I32) + 127 << 23).bits_as(F32)
        case "exponent", [a]:
            return ((a.bits_as(I32) >> 23 & 255) - 127).to(F32)
    return code.apply(name, kind, *operands)


def _add_to_traces(step: Step, tap: Tap, tiles: Tiles) -> None:
    """The terms of `TraceSums`, in its order. An unchanged element would add zeros.

    A tile that is wider than the running sums is added piece by piece, from its first elements.
    """
    lanes = min(step.lanes, RUNNING_SUMS)
    floats, doubles = F32.times(lanes), F64.times(lanes)
    first_term = tap.position * TRACE_TERMS
    with tiles.mask.each() as tile:
        for lane in range(0, step.lanes, lanes):
            element = tile * step.lanes + lane
            inside = (tiles.inside(tile) >> lane).as_flags(lanes)
            rows = (row.at(element * F32.nbytes) for row in (tiles.work, tiles.clean))
            a, c = (inside.where(row.load(floats), 0).to(F64) for row in rows)
            change, flipped = a - c, ((a > 0.5) ^ (c > 0.5)).where(1, 0, doubles)
            terms = abs(change), change * change, change, a * a - c * c, flipped
            for number, term in enumerate(terms, first_term):
                sums = step.traces.at((element % RUNNING_SUMS + number * RUNNING_SUMS) * F64.nbytes)
                sums.store(sums.load(doubles) + term)
