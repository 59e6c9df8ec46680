"""A graph around one clean input: by its dense definition, or by its kernels."""

from collections.abc import Iterator
from functools import cached_property, lru_cache, partial

import numpy as np
from torch import Tensor

from ssc_geometry.compiler.program import CleanRun
from ssc_geometry.engines.edits import dense_changes
from ssc_geometry.engines.graph.traces import boundary_metrics, clean_energies
from ssc_geometry.engines.protocol import Evaluation
from ssc_geometry.engines.traces import no_traces
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.gradients import SOFTNESS, Surrogate, kept_nodes
from ssc_geometry.graph.nodes import Graph, Windowed
from ssc_geometry.graph.trace_sums import TraceSums
from ssc_geometry.perturbations.neighborhoods import Moves

_ELEMENTS_A_BATCH = {"cpu": 2**23, "cuda": 2**27}

_surrogate = lru_cache(maxsize=2)(Surrogate)


class DenseProbe:
    def __init__(self, definition: Definition, counts: np.ndarray) -> None:
        self._definition, self._graph, self._counts = definition, definition.graph, counts
        self._batch = dense_batch(self._graph, definition.device)
        self._clean: dict[tuple[int, int], Tensor] = {}  # By tap and step.
        self.clean_scores = definition.scores(counts[None], self._keep)[0]

    def evaluate(self, moves: Moves, traces: bool = False) -> Evaluation:
        if not (traces and self._graph.boundaries):
            scores = [self._definition.scores(batch) for batch in self._batches(moves)]
            return Evaluation(np.concatenate(scores), no_traces(len(moves)))
        scores, sums = [], []
        for batch in self._batches(moves):
            sums.append(TraceSums(self._graph, len(batch)))
            scores.append(self._definition.scores(batch, partial(self._trace, sums[-1])))
        energies = clean_energies(self._graph, self._clean_value)
        metrics = boundary_metrics(self._graph, np.concatenate([s.sums for s in sums]), energies)
        return Evaluation(np.concatenate(scores), metrics)

    def edited(self, edits: np.ndarray, inputs: int) -> np.ndarray:
        changes = dense_changes(edits, inputs, self._batch, self._counts.shape)
        return np.concatenate([self._definition.scores(self._counts + x) for x in changes])

    def gradients(self, mixtures: np.ndarray, softness: float = SOFTNESS) -> np.ndarray:
        wanted, kept = kept_nodes(self._graph), {}

        def keep(number: int, step: int, value: Tensor) -> Tensor:
            if number in wanted:
                kept[number, step] = value[0].cpu().numpy()
            return value

        self._definition.scores(self._counts[None], keep)
        return _surrogate(self._graph).gradients(lambda *at: kept.get(at), mixtures, softness)

    def replace(self, moves: Moves) -> np.ndarray:
        scores = []
        for boundary in range(len(self._graph.boundaries)):
            restore = partial(self._restore, boundary)
            batches = self._batches(moves)
            scores.append(np.concatenate([self._definition.scores(x, restore) for x in batches]))
        return np.stack(scores, axis=1)

    def _batches(self, moves: Moves) -> Iterator[np.ndarray]:
        for first in range(0, len(moves), self._batch):
            yield moves[first : first + self._batch].apply(self._counts)

    def _clean_value(self, number: int, step: int) -> np.ndarray:
        return self._clean[number, step][0].cpu().numpy()

    def _keep(self, number: int, step: int, value: Tensor) -> Tensor:
        if number in self._graph.taps:
            self._clean[number, step] = value
        return value

    def _trace(self, sums: TraceSums, number: int, step: int, value: Tensor) -> Tensor:
        if number in self._graph.taps:
            sums.add(number, value.cpu().numpy(), self._clean_value(number, step))
        return value

    def _restore(self, boundary: int, number: int, step: int, value: Tensor) -> Tensor:
        is_replaced = self._graph.taps.get(number) == boundary
        return self._clean[number, step].expand_as(value) if is_replaced else value


class KernelProbe:
    def __init__(self, clean: CleanRun) -> None:
        self.clean, self._graph = clean, clean.program.graph
        self.clean_scores = clean.scores.copy()

    def evaluate(self, moves: Moves, traces: bool = False) -> Evaluation:
        if not (traces and self._graph.boundaries):
            return Evaluation(self.clean.evaluate(moves.edits(), len(moves)), no_traces(len(moves)))
        scores, sums = self.clean.trace(moves.edits(), len(moves))
        return Evaluation(scores, boundary_metrics(self._graph, sums, self._energies))

    def edited(self, edits: np.ndarray, inputs: int) -> np.ndarray:
        return self.clean.evaluate(edits, inputs)

    def gradients(self, mixtures: np.ndarray, softness: float = SOFTNESS) -> np.ndarray:
        stored = self.clean.program.layout.places

        def recall(number: int, step: int) -> np.ndarray | None:
            return self.clean.value(number, step) if number in stored else None

        return _surrogate(self._graph).gradients(recall, mixtures, softness)

    def replace(self, moves: Moves) -> np.ndarray:
        edits, boundaries = moves.edits(), range(len(self._graph.boundaries))
        return np.stack([self.clean.evaluate(edits, len(moves), b) for b in boundaries], axis=1)

    @cached_property
    def _energies(self) -> list[float]:
        return clean_energies(self._graph, self.clean.value)


def dense_batch(graph: Graph, device: str) -> int:
    """As many neighbors as keep the definition's inputs, windows and past values small."""
    windows = (node.windows * node.terms for node in graph.nodes if isinstance(node, Windowed))
    values = (
        node.size * (1 + lag) for node, lag in zip(graph.nodes, graph.longest_lags, strict=True)
    )
    each = graph.horizon * graph.nodes[0].size + 4 * max(windows, default=0) + sum(values)
    return max(1, _ELEMENTS_A_BATCH["cpu" if device == "cpu" else "cuda"] // each)
