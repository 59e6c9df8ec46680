"""The trace metrics of a graph's boundaries, with every float64 sum in one fixed order.

A boundary may put out membranes, whose sums depend on their order. So each tap keeps 16 running
sums, of which element i joins number i mod 16, step after step. The kernels do the same.
"""

from collections.abc import Callable

import numpy as np

from ssc_geometry.engines.graph.kernels.neurons import TRACE_SUMS
from ssc_geometry.engines.graph.kernels.tiles import TILE
from ssc_geometry.engines.traces import trace_metrics
from ssc_geometry.graph.nodes import Graph


class TraceSums:
    """For outputs a, the clean ones c and Δ = a − c: Σ|Δ|, ΣΔ², ΣΔ, Σ(a² − c²), flips."""

    def __init__(self, graph: Graph, neighbors: int) -> None:
        self._positions = {number: position for position, number in enumerate(graph.taps)}
        self.sums = np.zeros((neighbors, len(graph.taps), TRACE_SUMS, TILE))

    def add(self, number: int, outputs: np.ndarray, clean: np.ndarray) -> None:
        """One step of one tap: [neighbor, element] and [element]."""
        a, c = outputs.astype(np.float64), clean.astype(np.float64)
        change = a - c
        terms = np.stack([abs(change), change**2, change, a**2 - c**2, (a > 0.5) != (c > 0.5)], 1)
        tiles = np.pad(terms, [(0, 0), (0, 0), (0, -len(c) % TILE)]).reshape(
            *terms.shape[:2], -1, TILE
        )
        running = self.sums[:, self._positions[number]]
        running[:] = np.concatenate([running[:, :, None], tiles], axis=2).cumsum(2)[:, :, -1]


def clean_energies(graph: Graph, value: Callable[[int, int], np.ndarray]) -> list[float]:
    """Each boundary's Σc². `value` gives a tap's clean output at a step."""
    energies = [boundary.constant_energy for boundary in graph.boundaries]
    for number, boundary in graph.taps.items():
        steps = np.flatnonzero(graph.nodes[number].steps).tolist()
        outputs = [value(number, step) for step in steps]
        energies[boundary] += float(np.square(np.concatenate(outputs), dtype=float).cumsum()[-1])
    return energies


def boundary_metrics(graph: Graph, sums: np.ndarray, energies: list[float]) -> np.ndarray:
    """From `TraceSums.sums` to [neighbor, boundary, metric]."""
    totals = np.zeros((len(graph.boundaries), len(sums), TRACE_SUMS))
    for position, of_boundary in enumerate(graph.taps.values()):
        totals[of_boundary] += sums[:, position].cumsum(-1)[..., -1]
    metrics = []
    for total, energy, boundary in zip(totals, energies, graph.boundaries, strict=True):
        total[:, 3] = np.maximum(total[:, 3] + energy, 0)
        metrics.append(trace_metrics(total, energy, boundary.size))
    return np.stack(metrics, axis=1)
