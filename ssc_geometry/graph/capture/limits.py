"""What a capture takes for granted about the size of values, so that the graph can see to it.

The graph holds whole numbers in float32, which has all of them only below 2²⁴. And the tape reads
x − x as zero, which it is only for a finite x.
"""

import math
from collections.abc import Mapping

import numpy as np

from ssc_geometry.graph.capture.names import entries_among
from ssc_geometry.graph.capture.tape import Tape
from ssc_geometry.graph.grids import WHOLE_LIMIT

_GROWING = ("add", "sub", "mul", "floor", "trunc", "sum", "reduce add", "pool add", "product")


class Limits:
    def __init__(self) -> None:
        self._whole: set[int] = set()
        self.finite: set[int] = set()  # Entries that the scores may no longer read.

    def demand_whole(self, names: np.ndarray) -> None:
        self._whole.update(entries_among(names))

    def demand_whole_since(self, tape: Tape, first: int) -> None:
        """Of every step of one operation on whole numbers, which began with the entry `first`."""
        recent = enumerate(tape.entries[first:], first)
        self._whole.update(n for n, entry in recent if entry.operation.startswith(_GROWING))

    def demand_finite(self, names: np.ndarray) -> None:
        self.finite.update(entries_among(names))

    def by_node(self, node_of_entry: Mapping[int, int]) -> dict[int, float]:
        """The size that each of these nodes must stay below."""
        limits = {node_of_entry[entry]: math.inf for entry in sorted(self.finite)}
        whole = sorted(self._whole & node_of_entry.keys())
        return limits | {node_of_entry[entry]: WHOLE_LIMIT for entry in whole}
