"""Choose between a graph's kernels and its definition, and hold the kernels to the definition."""

import threading
from collections.abc import Sequence
from functools import lru_cache, partial

import numpy as np

from ssc_geometry.compiler.cpu.backend import CPU
from ssc_geometry.compiler.program import Program
from ssc_geometry.engines.graph.defined_answers import defined_answers
from ssc_geometry.engines.graph.probes import DenseProbe, KernelProbe, dense_batch
from ssc_geometry.engines.guard import agrees_with_definition, disagreement
from ssc_geometry.engines.protocol import Probe
from ssc_geometry.errors import InputError
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.near_threshold import counting_near_threshold
from ssc_geometry.graph.nodes import Graph
from ssc_geometry.graph.rounding import rounding_decides
from ssc_geometry.graph.storage import Graphs
from ssc_geometry.perturbations.neighborhoods import Moves

_CHUNK = 2048
# The guard gives the definition up to so many moves, and fewer if they would hold more values.
_GUARDED_MOVES, _GUARDED_VALUES = 6, 2**26
_CALL_A_GUARDED_MOVE = 32
PROGRAMS_KEPT = 3
# The definition is quicker than compiling for a job within these.
_DENSE_OPERATIONS, _DENSE_ELEMENTS = 20_000, 20_000_000


class GraphEngine:
    """With `dense`, the definition itself runs, on any device: the same records, more slowly."""

    name = "exact"
    bit_exact = True
    control_boundaries: Sequence[str] = ()

    def __init__(self, graphs: Graphs, device: str = "cpu", dense: bool = False) -> None:
        self.graphs, self.dense = graphs, dense
        self.device = device if dense else "cpu"
        self.boundaries: Sequence[str] = [b.name for b in next(iter(graphs.values())).boundaries]
        self._backend = CPU
        self._programs = lru_cache(PROGRAMS_KEPT)(Program)
        self._counting = lru_cache(PROGRAMS_KEPT)(counting_near_threshold)
        self._building = threading.Lock()
        self._guarded: set[Graph] = set()

    def open(self, counts: np.ndarray, near: Probe | None = None) -> DenseProbe | KernelProbe:
        return self._open(self._graph_for(counts), counts, near)

    def rounding_decides(self) -> bool:
        return rounding_decides(self.graphs[max(self.graphs)])

    def open_counting(self, counts: np.ndarray) -> DenseProbe | KernelProbe:
        return self._open(self._counting(self._graph_for(counts)), counts, None)

    def _open(
        self, graph: Graph, counts: np.ndarray, near: Probe | None
    ) -> DenseProbe | KernelProbe:
        if self.dense:
            return DenseProbe(Definition(graph, self.device), counts)
        if isinstance(near, KernelProbe) and near.clean.program.graph is graph:
            return KernelProbe(near.clean.rebased(counts))
        with self._building:
            silence = self._programs(graph, self._backend).silence
        return KernelProbe(silence.rebased(counts))

    def guard(self, counts: np.ndarray, moves: Moves) -> None:
        graph = self._graph_for(counts)
        if (self.dense and self.device == "cpu") or graph in self._guarded:
            return
        values = sum(node.size * int(node.steps.sum()) for node in graph.nodes)
        runs = min(max(1, _GUARDED_VALUES // values), _GUARDED_MOVES)
        boundaries = list(range(len(self.boundaries)))[:: len(self.boundaries) // (2 * runs) + 1]
        call = moves[:: len(moves) // (_CALL_A_GUARDED_MOVE * runs) + 1]
        define = partial(defined_answers, graph, counts)
        if not agrees_with_definition(self.open(counts), call, define, runs, boundaries):
            raise disagreement(self.device)
        if len(call) >= runs:
            self._guarded.add(graph)

    def threads(self, workers: int) -> int:
        return 1 if self.dense else workers

    def chunk(self) -> int:
        return _CHUNK

    def _graph_for(self, counts: np.ndarray) -> Graph:
        graph = self.graphs.get(len(counts))
        if graph is None or counts.shape[1] != graph.nodes[0].size:
            raise InputError(f"The model was not captured for inputs of the shape {counts.shape}.")
        return graph


def is_quicker_dense(graphs: Graphs, neighbors_by_source: Sequence[int]) -> bool:
    """Whether the definition would finish before the kernels were compiled."""
    graph = graphs[max(graphs)]
    batch = min(_CHUNK, dense_batch(graph, "cpu"))
    runs = sum(1 + -(-neighbors // batch) for neighbors in neighbors_by_source)
    operations = runs * sum(int(node.steps.sum()) for node in graph.nodes)
    elements = sum(neighbors_by_source) * sum(int(n.steps.sum()) * n.size for n in graph.nodes)
    return operations <= _DENSE_OPERATIONS and elements <= _DENSE_ELEMENTS
