"""What a graph's definition answers the guard, in one dense run that the user's cache keeps.

The definition gives the same bits on every machine. It is the kernels that must run each time.
"""

import hashlib
import io
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ssc_geometry.engines.graph.traces import boundary_metrics, clean_energies
from ssc_geometry.engines.guard import Answers
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.nodes import Graph
from ssc_geometry.graph.storage import graphs_sha256
from ssc_geometry.graph.trace_sums import TraceSums
from ssc_geometry.perturbations.neighborhoods import Moves
from ssc_geometry.records.manifest import code_sha256
from ssc_geometry.support.caching import cached


def defined_answers(
    graph: Graph, counts: np.ndarray, moves: Moves, boundaries: Sequence[int]
) -> Answers:
    def computed() -> bytes:
        stream = io.BytesIO()
        np.savez(stream, *_in_one_run(graph, counts, moves, boundaries if len(moves) else []))
        return stream.getvalue()

    asked = hashlib.sha256(counts.astype(np.int64).tobytes() + moves.edits().tobytes()).hexdigest()
    key = code_sha256(), graphs_sha256({0: graph}), asked, list(boundaries)
    return Answers(*np.load(io.BytesIO(cached("answers", key, computed))).values())


def _in_one_run(
    graph: Graph, counts: np.ndarray, moves: Moves, boundaries: Sequence[int]
) -> Answers:
    """Row 0 is the clean input. The moves follow, then the first move for each boundary."""
    moved = slice(1, 1 + len(moves))
    row_of = {boundary: moved.stop + place for place, boundary in enumerate(boundaries)}
    sums = TraceSums(graph, len(moves))
    clean: dict[tuple[int, int], np.ndarray] = {}

    def watch(number: int, step: int, value: Tensor) -> Tensor:
        if number not in graph.taps or not len(moves):
            return value
        clean[number, step] = value[0].numpy().copy()
        sums.add(number, value[moved].numpy(), clean[number, step])
        if graph.taps[number] in row_of:
            value = value.clone(memory_format=torch.contiguous_format)
            value[row_of[graph.taps[number]]] = value[0]
        return value

    rows = moves[[*range(len(moves)), *[0] * len(boundaries)]] if len(moves) else moves
    scores = Definition(graph).scores(np.concatenate([counts[None], rows.apply(counts)]), watch)
    traces = np.zeros(0, np.float32)
    if len(moves) and graph.boundaries:
        traces = boundary_metrics(graph, sums.sums, clean_energies(graph, lambda *at: clean[at]))
    return Answers(scores[0], scores[moved], traces, scores[moved.stop :])
