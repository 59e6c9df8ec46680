"""The trace metrics of a graph's boundaries, with every float64 sum in one fixed order."""

from collections.abc import Callable

import numpy as np

from ssc_geometry.engines.traces import trace_metrics
from ssc_geometry.graph.nodes import Graph
from ssc_geometry.graph.trace_sums import TRACE_TERMS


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
    totals = np.zeros((len(graph.boundaries), len(sums), TRACE_TERMS))
    for position, of_boundary in enumerate(graph.taps.values()):
        totals[of_boundary] += sums[:, position].cumsum(-1)[..., -1]
    metrics = []
    for total, energy, boundary in zip(totals, energies, graph.boundaries, strict=True):
        total[:, 3] = np.maximum(total[:, 3] + energy, 0)
        metrics.append(trace_metrics(total, energy, boundary.size))
    return np.stack(metrics, axis=1)
