"""Elementwise nodes, fused: a layer's equations become one vector loop over its changed tiles."""

from functools import reduce
from operator import or_

from ssc_geometry.compiler.code import F32, F64, FLAG, I32, I64, Value
from ssc_geometry.compiler.kernels.kernel import Kernel
from ssc_geometry.compiler.layout import Layout
from ssc_geometry.compiler.plan import Group
from ssc_geometry.compiler.tiles import WORD_BITS, Step, Tiles, pieces
from ssc_geometry.graph import operations
from ssc_geometry.graph.nodes import Constant, Elementwise
from ssc_geometry.graph.trace_sums import RUNNING_SUMS, TRACE_TERMS

_REJOIN_EVERY = 8  # Steps. In between, a changed state is taken to be changed still.


class Neurons(Kernel):
    """Nodes go by their numbers in the graph."""

    part = "neurons"

    def __init__(self, layout: Layout, group: Group, first: Elementwise) -> None:
        nodes = layout.graph.nodes
        self.equations = tuple(
            (number, node.operation, node.arguments)
            for number in group.nodes
            if isinstance(node := nodes[number], Elementwise)
        )
        operands = {n for member in group.nodes for n in nodes[member].operands}
        outside = sorted(operands - set(group.nodes))
        self.reads = tuple(n for n in outside if not isinstance(nodes[n], Constant))
        self.results, self.states = group.results, group.states
        super().__init__(layout, group, self.reads)
        self.constants = tuple(
            (n, *layout.constant(n)) for n in outside if isinstance(nodes[n], Constant)
        )
        self.scales = tuple((n, layout.scales(n)) for n in self.reads if n in layout.unscaled)
        # Each with its boundary, its position among the taps, and the column of its steps.
        self.taps = tuple(
            (number, boundary, position, layout.column(nodes[number].steps))
            for position, (number, boundary) in enumerate(layout.graph.taps.items())
            if number in group.nodes
        )

    def emit(self, step: Step) -> None:
        code, floats = step.code, F32.times(step.lanes)
        sources = dict(zip(self.reads, map(step.open, self.inputs), strict=True))
        stored = dict(zip(self.results + self.states, map(step.open, self.outputs), strict=True))
        rows = {n: step.place("clean", column) for n, column, _ in self.constants}
        numbers = {n: rows.pop(n).load(F32) for n, _, tiles in self.constants if not tiles}
        periods = {n: tiles for n, _, tiles in self.constants if tiles < self.outputs[0].tiles}
        with code.count(0, pieces(self.outputs[0].tiles, WORD_BITS)) as word:
            marks = {n: tiles.mask.pointer.load(I64, word) for n, tiles in sources.items()}
            reached = reduce(or_, marks.values())
            changed = {number: code.variable(0) for number in self.results}
            rejoined = code.variable(0)
            with code.set_bits(reached) as bit:
                tile, flag = word * WORD_BITS + bit, code.value(1) << bit
                values = {n: code.value(number, floats) for n, number in numbers.items()}
                for n, row in rows.items():
                    values[n] = row.load(floats, tile % periods[n] if n in periods else tile)
                for number, tiles in sources.items():
                    row = (marks[number] & flag).differs(0).where(tiles.work, tiles.clean)
                    values[number] = row.load(floats, tile)
                for number, scales in self.scales:
                    values[number] = scales.applied(step, tile, values[number].bits_as(I32))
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
        for number, _, position, needed in self.taps:
            with code.when(step["traces"].is_set() & step.row.number(needed).differs(0)):
                _add_to_traces(step, position, stored[number])

    def _compute(
        self, step: Step, tile: Value, values: dict[int, Value], stored: dict[int, Tiles]
    ) -> None:
        boundaries = {number: boundary for number, boundary, *_ in self.taps}
        for number, operation, arguments in self.equations:
            value = compute(operation, *(values[argument] for argument in arguments))
            if number in boundaries:
                is_replaced = step["replaced"].equals(boundaries[number])
                value = is_replaced.where(stored[number].unchanged(tile), value)
            values[number] = value


def compute(operation: str, *arguments: Value) -> Value:
    """One of `graph.operations`, on vectors."""
    code, kind = arguments[0].code, arguments[0].kind

    def primitive(name: str, *given: Value | float) -> Value:
        operands = [code.value(x, kind) for x in given]
        match name, operands:
            case "copy", [a]:
                return a
            case "max" | "min", [a, b]:
                return (b > a if name == "max" else b < a).where(b, a)
            case "where", [flag, a, b]:
                return flag.differs(0).where(a, b)
            case "gt" | "ge" | "eq" | "ne", [a, b]:
                return code.apply(name, FLAG.times(kind.lanes), a, b).where(1, 0, kind)
            case "power_of_two", [n]:
                return (n.to(I32) + 127 << 23).bits_as(F32)
            case "exponent", [a]:
                return ((a.bits_as(I32) >> 23 & 255) - 127).to(F32)
        return code.apply(name, kind, *operands)

    return operations.apply(primitive, operation, *arguments)


def _add_to_traces(step: Step, tap: int, tiles: Tiles) -> None:
    """The terms of `TraceSums`, in its order. An unchanged element would add zeros.

    A tile that is wider than the running sums is added piece by piece, from its first elements.
    """
    lanes = min(step.lanes, RUNNING_SUMS)
    floats, doubles = F32.times(lanes), F64.times(lanes)
    with tiles.mask.each() as tile:
        for lane in range(0, step.lanes, lanes):
            element = tile * step.lanes + lane
            inside = (tiles.inside(tile) >> lane).as_flags(lanes)
            rows = (row.at(element * F32.nbytes) for row in (tiles.work, tiles.clean))
            a, c = (inside.where(row.load(floats), 0).to(F64) for row in rows)
            change, flipped = a - c, ((a > 0.5) ^ (c > 0.5)).where(1, 0, doubles)
            terms = abs(change), change * change, change, a * a - c * c, flipped
            for number, term in enumerate(terms, tap * TRACE_TERMS):
                sums = step.traces.at((element % RUNNING_SUMS + number * RUNNING_SUMS) * F64.nbytes)
                sums.store(sums.load(doubles) + term)
