"""Choose between a graph's kernels and its definition, and hold the kernels to the definition."""

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ssc_geometry.compiler.cpu.backend import CPU
from ssc_geometry.compiler.program import Program
from ssc_geometry.engines.graph.probes import DenseProbe, KernelProbe, dense_batch
from ssc_geometry.engines.protocol import Probe
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.near_threshold import counting_near_threshold
from ssc_geometry.graph.nodes import Graph
from ssc_geometry.graph.rounding import rounding_decides
from ssc_geometry.graph.storage import Graphs
from ssc_geometry.perturbations.neighborhoods import Moves
from ssc_geometry.support.errors import CheckError, InputError

_CHUNK = 2048
_GUARDED_MOVES = 6
_PROGRAMS_KEPT = 3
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
        self._programs = lru_cache(_PROGRAMS_KEPT)(Program)
        self._counting = lru_cache(_PROGRAMS_KEPT)(counting_near_threshold)
        self._building = threading.Lock()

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
            silence = self._programs(graph, CPU).silence
        return KernelProbe(silence.rebased(counts))

    def guard(self, counts: np.ndarray, moves: Moves) -> None:
        """Compare a few neighbors of a full call with the definition, as the CPU computes it."""
        if self.dense and self.device == "cpu":
            return
        probe, definition = (
            self.open(counts),
            DenseProbe(Definition(self._graph_for(counts)), counts),
        )
        found, expected = [probe.clean_scores], [definition.clean_scores]
        if len(moves):
            spread = moves[:: len(moves) // self.chunk() + 1]
            sample = np.unique(np.linspace(0, len(spread) - 1, _GUARDED_MOVES).astype(int))
            whole, few = probe.evaluate(spread, True), definition.evaluate(spread[sample], True)
            found += [whole.scores[sample], whole.traces[sample]]
            expected += [few.scores, few.traces]
        if len(moves) and self.boundaries:
            # A move that changes nothing could not tell a replacement from none.
            telling = spread[np.argsort(-whole.traces[:, :, 0].sum(1), kind="stable")[:2]]
            found.append(probe.replace(telling))
            expected.append(definition.replace(telling))
        if not all(map(_same_bits, found, expected)):
            way_out = "Use --device cpu" if self.dense else "Add --dense to run the definition"
            raise CheckError(
                f"On this {self.device} the exact engine differs from its dense definition, so it "
                f"wrote no results. {way_out}, and please report the model and the hardware."
            )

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


def _same_bits(a: np.ndarray, b: np.ndarray) -> bool:
    """Any NaN is as good as another: processors differ in its sign."""
    return bool(((a.view(np.uint32) == b.view(np.uint32)) | np.isnan(a) & np.isnan(b)).all())
