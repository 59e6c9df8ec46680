"""The float64 sums behind a graph's traces, in the one order that the records hold.

A boundary may put out membranes, whose sums depend on their order. So each tap keeps 16 running
sums, of which element i joins number i mod 16, step after step. Every back end does the same,
whatever its tiles, and another order would change the records.
"""

import numpy as np

from ssc_geometry.graph.nodes import Graph

RUNNING_SUMS = 16
TRACE_TERMS = 5


class TraceSums:
    """For outputs a, the clean ones c and Δ = a − c: Σ|Δ|, ΣΔ², ΣΔ, Σ(a² − c²), flips."""

    def __init__(self, graph: Graph, neighbors: int) -> None:
        self._positions = {number: position for position, number in enumerate(graph.taps)}
        self.sums = np.zeros((neighbors, len(graph.taps), TRACE_TERMS, RUNNING_SUMS))

    def add(self, number: int, outputs: np.ndarray, clean: np.ndarray) -> None:
        """One step of one tap: [neighbor, element] and [element]."""
        with np.errstate(invalid="ignore"):
            (changed,) = np.nonzero((outputs - clean).any(0))
        # The rest would add zeros, so only the rounds that hold a change are taken.
        elements = np.unique(changed // RUNNING_SUMS)[:, None] * RUNNING_SUMS + range(RUNNING_SUMS)
        inside = elements < len(clean)
        a, c = (
            np.where(inside, x[..., elements * inside], 0).astype(float) for x in (outputs, clean)
        )
        change = a - c
        terms = np.stack([abs(change), change**2, change, a**2 - c**2, (a > 0.5) != (c > 0.5)], 1)
        running = self.sums[:, self._positions[number]]
        running[:] = np.concatenate([running[:, :, None], terms], axis=2).cumsum(2)[:, :, -1]
