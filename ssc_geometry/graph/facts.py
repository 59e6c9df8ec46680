"""What traces say of a model: which axis is time, and whether state or chance reaches it."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from ssc_geometry.graph.dependence import Spread
from ssc_geometry.graph.trace import Memory, Trace


def loops_along(trace: Trace, positions: np.ndarray) -> bool:
    """Whether a recurrence runs along an axis. `positions` has each input element's place on it.

    In a loop, one operation has seen the axis up to here and no further, and another up to there.
    Along any other axis, each operation sees all of it.
    """
    length = int(positions.max()) + 1
    if length < 3:
        return False
    cuts = (2, 5, 9) if length > 9 else (1, max(2, length // 2), max(3, length - 1))
    parts = np.digitize(positions, cuts)
    seen_up_to = set()
    for found in zip(*(Spread.of_input(trace, parts == part) for part in range(4)), strict=True):
        seen = [part for part, marks in enumerate(found) if marks is not None and marks.any()]
        if seen and seen[0] == 0:
            seen_up_to.add(seen[-1])
        if seen_up_to >= {1, 2}:
            return True
    return False


def is_causal_along(trace: Trace, positions: np.ndarray) -> bool:
    """Whether some result looks back along an axis and never ahead, as a fused LSTM's does."""
    last = int(positions.max())
    if last < 2:
        return False
    spreads = [Spread.of_input(trace, positions == at) for at in (0, 1, last - 1, last)]
    for first, second, next_to_last, final in zip(*spreads, strict=True):
        if first is None or second is None or next_to_last is None or final is None:
            continue
        starts_alone = (first & ~second).any() and (first & second).any()
        if starts_alone and final.any() and not (final & ~next_to_last).any():
            return True
    return False


def depth(trace: Trace, marked: np.ndarray) -> int:
    """How many products and comparisons the marked input takes part in. Copies and sums come and
    go with a batch's shape, but these tell how long a loop runs."""
    pairs = zip(trace.operations, Spread.of_input(trace, marked), strict=True)
    names = (str(op.func) for op, marks in pairs if marks is not None and marks.any())
    return sum(name.startswith(("aten.mul", "aten.gt", "aten.ge.")) for name in names)


def reads_state(trace: Trace, earlier: Trace) -> bool:
    """Whether its outputs depend on the input of the run before it, through whatever tensor."""
    if not trace.inherited:
        return False
    left = Spread.of_input(earlier, True)
    left.outputs()
    marks = {now: left.marks[then] for now, then in trace.inherited.items() if then in left.marks}
    return Spread(trace, marks).reaches_outputs()


@dataclass(frozen=True)
class Differences:
    """Where two runs on one input were given other numbers, by chance or by what came before."""

    trace: Trace
    memories: list[Memory]
    operations: set[int]

    @classmethod
    def between(cls, trace: Trace, other: Trace) -> Self:
        """Runs that took different paths cannot be compared, and show none."""
        ours, theirs = ([op.results for op in each.operations] for each in (trace, other))
        if ours != theirs:
            return cls(trace, [], set())
        memories = [at for at, value in trace.outside.items() if other.outside.get(at) != value]
        pairs = enumerate(zip(trace.operations, other.operations, strict=True))
        return cls(trace, memories, {number for number, (a, b) in pairs if repr(a) != repr(b)})

    def reach_outputs(self) -> bool:
        marks = dict.fromkeys(self.memories, True)
        return Spread(self.trace, marks, self.operations).reaches_outputs()

    def entries(self) -> list[int]:
        """The operations by which they first come into the run."""
        memories, found = set(self.memories), []
        for number, operation in enumerate(self.trace.operations):
            read = {place.memory for place in operation.reads}
            is_derived = operation.chance and not operation.is_random
            if read & memories or (number in self.operations and not is_derived):
                found.append(number)
                memories -= read
        return found
