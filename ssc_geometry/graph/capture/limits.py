"""What a capture takes for granted about the size of values, so that the graph can see to it.

The graph holds whole numbers in float32, which has all of them only below 2²⁴. And the tape reads
x − x as zero, which it is only for a finite x.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from ssc_geometry.graph.capture.names import entries_among
from ssc_geometry.graph.capture.tape import Tape
from ssc_geometry.graph.grids import WHOLE_LIMIT

_GROWING = ("add", "sub", "mul", "floor", "trunc", "sum", "reduce add", "pool add", "product")


class Limits:
    def __init__(self) -> None:
        self._sizes: dict[int, float] = {}  # By entry: what it must stay below.
        self.finite: set[int] = set()  # Entries that the scores may no longer read.

    def demand_whole(self, names: np.ndarray) -> None:
        self.demand_below(names, WHOLE_LIMIT)

    def demand_below(self, names: np.ndarray, limit: float) -> None:
        self._demand(entries_among(names), limit)

    def demand_whole_since(self, tape: Tape, first: int) -> None:
        """Of every step of one operation on whole numbers, which began with the entry `first`."""
        recent = enumerate(tape.entries[first:], first)
        self._demand((n for n, x in recent if x.operation.startswith(_GROWING)), WHOLE_LIMIT)

    def demand_finite(self, names: np.ndarray) -> None:
        self.finite.update(entries_among(names))

    def by_node(self, node_of_entry: Mapping[int, int]) -> dict[int, float]:
        """The size that each of these nodes must stay below."""
        limits = {node_of_entry[entry]: math.inf for entry in sorted(self.finite)}
        for entry in sorted(self._sizes.keys() & node_of_entry.keys()):
            node = node_of_entry[entry]
            limits[node] = min(self._sizes[entry], limits.get(node, math.inf))
        return limits

    def _demand(self, entries: Iterable[int], limit: float) -> None:
        self._sizes |= {entry: min(limit, self._sizes.get(entry, limit)) for entry in entries}
