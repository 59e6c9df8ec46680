"""Kernels that are generated for a graph, and evaluate an input as an update of a clean run.

A neighbor starts at its first edit, adds only the weights of the spikes that changed, redoes only
the tiles of neurons that a change has reached, and stops when no change is left. A clean run is
itself such an update, of the run on silence, which the definition provides.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from torch import Tensor

from ssc_geometry.engines.graph.kernels.compiler import compiled
from ssc_geometry.engines.graph.kernels.copies import EDIT_FIELDS
from ssc_geometry.engines.graph.kernels.driver import Driver
from ssc_geometry.engines.graph.kernels.layout import padded, zeros
from ssc_geometry.engines.graph.kernels.neurons import TRACE_SUMS
from ssc_geometry.engines.graph.kernels.planning import plan
from ssc_geometry.engines.graph.kernels.tiles import TILE
from ssc_geometry.errors import CheckError
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.grids import TERM_TOO_LARGE
from ssc_geometry.graph.nodes import Graph, IntegerSum

NO_BOUNDARY = -1


class Program:
    """A graph's kernels. Any number of threads may use it."""

    def __init__(self, graph: Graph) -> None:
        kernels, self.layout = plan(graph)
        self.graph = graph
        scores = self.layout.output(len(graph.nodes) - 1)
        schedule = self.layout.schedule()
        self.driver = Driver(kernels, scores, schedule.shape[1], len(graph.taps))
        self._function = compiled(self.driver)
        self._buffers = {
            "fixed": self.layout.fixed.make(),
            "varying": self.layout.varying.make(),
            "schedule": schedule,
        }

    @cached_property
    def silence(self) -> "CleanRun":
        counts = np.zeros((self.graph.horizon, self.graph.nodes[0].size), np.uint16)
        run, definition = CleanRun(self, counts, self.layout.clean.make()), Definition(self.graph)
        latest: dict[int, Tensor] = {}

        def keep(number: int, step: int, value: Tensor) -> Tensor:
            latest[number], node = value, self.graph.nodes[number]
            if number in self.layout.places:
                run.value(number, step)[:] = value[0].numpy()
            if isinstance(node, IntegerSum):
                sums = definition.integer_sums(node, latest[node.source]).numpy().ravel()
                kind, offset = (
                    np.float64 if node.wide else np.int32,
                    self.layout.sum_rows[number][step],
                )
                np.frombuffer(run.memory, kind, node.size, offset)[:] = sums
            return value

        definition.scores(counts[None], keep)
        return run

    def call(
        self, clean: "CleanRun", edits: np.ndarray, neighbors: int, **options: object
    ) -> np.ndarray:
        """Scores. `edits` are as from `Moves.edits()`; `options` are the driver's arguments."""
        neighbor, steps = edits[:2]
        limits = neighbors, self.graph.horizon, self.graph.nodes[0].size
        if (edits[:3] < 0).any() or (edits[:3].max(1, initial=-1) >= limits).any():
            raise ValueError("An edit lies outside the input.")
        in_order = np.zeros((len(steps) + 1, EDIT_FIELDS), np.int32)  # One more is looked at.
        in_order[:-1] = edits[1:, np.lexsort((steps, neighbor))].T
        starts = np.cumsum(np.bincount(neighbor + 1, minlength=neighbors + 1), dtype=np.int32)
        scores = np.tile(padded(clean.scores), (neighbors, 1))
        function = self._function
        if "cycles" in options:
            function = compiled(replace(self.driver, timed=True))
        overflow = function(
            **{"replaced": NO_BOUNDARY, "traces": None, "new_clean": None, "cycles": None}
            | options,
            **self._buffers,
            clean=clean.memory,
            work=zeros(self.layout.work.size),
            masks=zeros(self.layout.masks.size),
            mask_bytes=self.layout.masks.size,
            neighbors=neighbors,
            edit_starts=starts,
            edits=in_order,
            scores=scores,
        )
        if overflow:
            raise CheckError(TERM_TOO_LARGE)
        return scores[:, : self.graph.classes].copy()


@dataclass(frozen=True)
class CleanRun:
    """Every stored value of one input's run, at every step."""

    program: Program
    counts: np.ndarray
    memory: np.ndarray

    @property
    def scores(self) -> np.ndarray:
        return self.value(len(self.program.graph.nodes) - 1, self.program.graph.steps - 1)

    def value(self, number: int, step: int) -> np.ndarray:
        offset = self.program.layout.places[number].clean[step]
        return np.frombuffer(self.memory, np.float32, self.program.graph.nodes[number].size, offset)

    def rebased(self, counts: np.ndarray) -> "CleanRun":
        """The run of another input. It costs less, the less the two differ."""
        steps, features = np.nonzero(counts != self.counts)
        amounts = counts[steps, features].astype(np.int64) - self.counts[steps, features]
        memory = zeros(len(self.memory))
        memory[:] = self.memory
        edits = np.stack([np.zeros_like(steps), steps, features, amounts.astype(np.int64)])
        self.program.call(self, edits, 1, new_clean=memory)
        return CleanRun(self.program, counts, memory)

    def evaluate(
        self, edits: np.ndarray, neighbors: int, replaced: int = NO_BOUNDARY
    ) -> np.ndarray:
        return self.program.call(self, edits, neighbors, replaced=replaced)

    def trace(self, edits: np.ndarray, neighbors: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores, and the running sums of `traces.TraceSums`."""
        sums = np.zeros((neighbors, len(self.program.graph.taps), TRACE_SUMS, TILE))
        return self.program.call(self, edits, neighbors, traces=sums), sums
