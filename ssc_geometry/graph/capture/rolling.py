"""Roll the tape up: each stream of entries that the scores depend on becomes one node."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

import numpy as np

from ssc_geometry.graph.capture.entries import Entry, Operand, entries_read
from ssc_geometry.graph.capture.tape import Tape
from ssc_geometry.graph.nodes import (
    CaptureError,
    Constant,
    Elementwise,
    FloatSum,
    Gather,
    Input,
    Node,
    Part,
    Product,
    Reduce,
)
from ssc_geometry.graph.windows import Sliding

Uses = Sequence[tuple[int, Operand]]  # What one operand of a stream is, at each of its steps.


class OutOfOrder(CaptureError):
    """Two streams each read the other at some step."""


class Rolled:
    """`nodes`, and for each entry that is needed, the node that it is one step of."""

    def __init__(self, tape: Tape, scores: Operand, taps: Iterable[int]) -> None:
        self._entries = tape.entries
        inputs = range(tape.horizon)
        needed = self._needed([*inputs, *taps, *(piece.entry for piece in scores.pieces)])
        self._steps = 1 + max(self._entries[number].step for number in needed)
        streams: dict[int, list[Entry]] = {}
        for number in needed:
            streams.setdefault(self._entries[number].stream, []).append(self._entries[number])
        self.nodes: list[Node] = []
        self._node_of: dict[int, int] = {}  # By stream.
        self._gathers: dict[int, Uses] = {}  # They may read streams that have no node yet.
        for stream in self._in_order(streams):
            self._node_of[stream] = self._add(self._node(streams[stream]))
        self._gather([(self._steps - 1, scores)])
        for number, uses in self._gathers.items():
            self._connect(number, uses)
        self.node_of_entry = {n: self._node_of[self._entries[n].stream] for n in needed}

    def _needed(self, roots: list[int]) -> list[int]:
        needed = set(roots)
        for number in range(max(needed), -1, -1):
            if number in needed:
                needed.update(entries_read(self._entries[number].operands))
        return sorted(needed)

    def _in_order(self, streams: dict[int, list[Entry]]) -> list[int]:
        """Each stream after those whose value of the same step it reads; the input first."""
        before: dict[int, set[int]] = {stream: {0} - {stream} for stream in streams}
        for stream, entries in streams.items():
            for entry in entries:
                sources = (self._entries[number] for number in entries_read(entry.operands))
                before[stream].update(s.stream for s in sources if s.step == entry.step)
        try:
            return list(TopologicalSorter({s: sorted(before[s]) for s in before}).static_order())
        except CycleError:
            raise OutOfOrder("runs its layers in another order from step to step") from None

    def _node(self, entries: list[Entry]) -> Node:
        first, steps = entries[0], self._flags(entry.step for entry in entries)
        uses = [
            [(entry.step, entry.operands[position]) for entry in entries]
            for position in range(len(first.operands))
        ]
        match first.operation.split():
            case ["input"]:
                return Input(first.size, steps)
            case ["sum"]:
                source, index = self._windows(uses[0], first.details.index)
                weight = np.ascontiguousarray(first.details.weight)
                return FloatSum(first.size, steps, source, index, weight, first.details.bias)
            case ["reduce", operation, terms]:
                index = np.arange(first.size * int(terms), dtype=np.int32).reshape(first.size, -1)
                return Reduce(first.size, steps, *self._windows(uses[0], index), operation)
            case ["pool", operation]:
                return Reduce(first.size, steps, *self._windows(uses[0], first.details), operation)
            case ["product", *sizes]:
                groups, rows, inner, columns = map(int, sizes)
                left, left_index = self._matrices(uses[0], (groups, rows, inner))
                right, right_index = self._matrices(uses[1], (groups, inner, columns))
                return Product(first.size, steps, left, right, left_index, right_index)
        arguments = tuple(self._argument(use) for use in uses)
        boundary = None if first.details is None else first.details.position
        return Elementwise(first.size, steps, first.operation, arguments, boundary)

    def _argument(self, uses: Uses) -> int:
        if not any(operand.pieces for _, operand in uses):
            return self._constant(uses)
        source = self._only_source(uses)
        return source if source is not None and uses[0][1].whole is not None else self._gather(uses)

    def _windows(self, uses: Uses, index: np.ndarray | Sliding) -> tuple[int, np.ndarray | Sliding]:
        """A node that has a table can read its source in any order, without a gather."""
        source, operand = self._only_source(uses), uses[0][1]
        if source is None or (isinstance(index, Sliding) and operand.whole is None):
            return self._gather(uses), index
        return source, index if isinstance(index, Sliding) else operand.pieces[0].origins[index]

    def _matrices(self, uses: Uses, shape: tuple[int, ...]) -> tuple[int, np.ndarray]:
        source, operand = self._only_source(uses), uses[0][1]
        if source is None:
            return self._gather(uses), np.arange(operand.size, dtype=np.int32).reshape(shape)
        return source, operand.pieces[0].origins.reshape(shape)

    def _only_source(self, uses: Uses) -> int | None:
        """The node that has all of the operand, at the same step and always in the same order."""
        readings = set()
        for step, operand in uses:
            if len(operand.pieces) != 1 or len(operand.pieces[0].targets) != operand.size:
                return None
            entry = self._entries[operand.pieces[0].entry]
            readings.add((entry.stream, step - entry.step, id(operand.pieces[0].origins)))
        stream, lag, _ = readings.pop()
        return None if readings or lag else self._node_of[stream]

    def _constant(self, uses: Uses) -> int:
        rows: dict[int, tuple[int, np.ndarray]] = {}
        row_at = np.zeros(self._steps, np.int32)
        for step, operand in uses:
            row_at[step] = rows.setdefault(id(operand.constants), (len(rows), operand.constants))[0]
        table = np.stack(np.broadcast_arrays(*(row for _, row in rows.values())))
        steps = self._flags(step for step, _ in uses)
        return self._add(Constant(uses[0][1].size, steps, table, row_at))

    def _gather(self, uses: Uses) -> int:
        otherwise = self._constant(uses)
        number = self._add(Gather(uses[0][1].size, self.nodes[otherwise].steps, (), otherwise))
        self._gathers[number] = uses
        return number

    def _connect(self, number: int, uses: Uses) -> None:
        parts: dict[tuple[int, ...], Part] = {}
        for step, operand in uses:
            for piece in operand.pieces:
                entry = self._entries[piece.entry]
                source, lag = self._node_of[entry.stream], step - entry.step
                key = source, lag, id(piece.targets), id(piece.origins)
                if key not in parts:
                    parts[key] = Part(source, lag, self._flags([]), piece.targets, piece.origins)
                parts[key].steps[step] = True
        gather = self.nodes[number]
        self.nodes[number] = Gather(gather.size, gather.steps, (*parts.values(),), number - 1)

    def _add(self, node: Node) -> int:
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _flags(self, steps: Iterable[int]) -> np.ndarray:
        flags = np.zeros(self._steps, bool)
        flags[list(steps)] = True
        return flags
