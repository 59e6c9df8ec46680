"""A graph's kernels on one back end. They evaluate an input as an update of a clean run.

A neighbor starts at its first edit, adds only the weights of the spikes that changed, redoes only
the tiles of neurons that a change has reached, and stops when no change is left. A clean run is
itself such an update, of the run on silence, which the definition provides.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial

import numpy as np
from torch import Tensor

from ssc_geometry.compiler.backend import Backend, Buffer
from ssc_geometry.compiler.code import F32
from ssc_geometry.compiler.driver import Driver
from ssc_geometry.compiler.kernels.copies import EDIT_FIELDS
from ssc_geometry.compiler.layout import Layout, aligned_zeros, padded
from ssc_geometry.compiler.plan import plan
from ssc_geometry.errors import CheckError
from ssc_geometry.graph.definition import Definition
from ssc_geometry.graph.grids import TERM_TOO_LARGE
from ssc_geometry.graph.nodes import Graph, IntegerProduct, IntegerSum
from ssc_geometry.graph.trace_sums import TraceSums

NO_BOUNDARY = -1


@lru_cache(maxsize=32)
def _compiled(driver: Driver, backend: Backend, timed: bool) -> Callable[..., bool]:
    return backend.compile(partial(driver.write, timed=timed))


def demand_room(graph: Graph, backend: Backend) -> int:
    """The bytes of a clean run. One that is too large to keep is refused, without compiling."""
    layout = Layout(plan(graph), backend.tuning)
    Driver(layout)
    return layout.clean.size


class Program:
    """Any number of threads may use it."""

    def __init__(self, graph: Graph, backend: Backend) -> None:
        self.graph, self.backend = graph, backend
        self.layout = Layout(plan(graph), backend.tuning)
        self.driver = Driver(self.layout)
        self._launch = _compiled(self.driver, backend, timed=False)
        self._arguments = {
            "fixed": backend.upload(self.layout.fixed.make()),
            "varying": backend.upload(self.layout.varying.make()),
            "schedule": backend.upload(self.layout.schedule()),
            "work_bytes": self.layout.work.size,
            "mask_bytes": self.layout.masks.size,
            "replaced": NO_BOUNDARY,
        } | dict.fromkeys(("traces", "new_clean", "cycles"))

    @cached_property
    def silence(self) -> "CleanRun":
        counts = np.zeros((self.graph.horizon, self.graph.nodes[0].size), np.uint16)
        memory, definition = self.layout.clean.make(), Definition(self.graph)

        def keep(number: int, step: int, value: Tensor) -> Tensor:
            node = self.graph.nodes[number]
            if number in self.layout.places:
                offset = self.layout.places[number].clean[step]
                np.frombuffer(memory, np.float32, node.size, offset)[:] = value[0].numpy()
            if number in self.layout.sum_rows and isinstance(node, IntegerSum | IntegerProduct):
                kind, offsets = np.float64 if node.wide else np.int32, self.layout.sum_rows[number]
                sums = definition.whole_sums.ravel().numpy()
                np.frombuffer(memory, kind, node.size, offsets[step])[:] = sums
            return value

        definition.scores(counts[None], keep)
        return CleanRun(self, counts, memory)

    def call(
        self, clean: "CleanRun", edits: np.ndarray, neighbors: int, **options: object
    ) -> np.ndarray:
        """Scores. `edits` are as from `Moves.edits()`; `options` are among `backend.ARGUMENTS`."""
        neighbor, steps = edits[:2]
        limits = neighbors, self.graph.horizon, self.graph.nodes[0].size
        if (edits[:3] < 0).any() or (edits[:3].max(1, initial=-1) >= limits).any():
            raise ValueError("An edit lies outside the input.")
        in_order = np.zeros((len(steps) + 1, EDIT_FIELDS), np.int32)  # One more is looked at.
        in_order[:-1] = edits[1:, np.argsort(neighbor * limits[1] + steps, kind="stable")].T
        starts = np.cumsum(np.bincount(neighbor + 1, minlength=neighbors + 1), dtype=np.int32)
        backend = self.backend
        scores = backend.repeated(padded(clean.scores, self.layout.lanes), neighbors)
        launch = _compiled(self.driver, backend, True) if "cycles" in options else self._launch
        overflow = launch(
            **self._arguments | options,
            clean=clean.uploaded,
            neighbors=neighbors,
            edit_starts=backend.upload(starts),
            edits=backend.upload(in_order),
            scores=scores,
            first_steps=in_order[starts[:-1], 0],
        )
        if overflow:
            raise CheckError(TERM_TOO_LARGE)
        return np.ascontiguousarray(backend.download(scores[:, : self.graph.classes]))


@dataclass(frozen=True)
class CleanRun:
    """Every stored value of one input's run, at every step."""

    program: Program
    counts: np.ndarray
    memory: np.ndarray  # The host's, where traces and gradients read it.

    @cached_property
    def uploaded(self) -> Buffer:
        return self.program.backend.upload(self.memory)

    def on(self, program: Program) -> "CleanRun":
        """This run for another program of its graph, whose tiles are as wide."""
        assert program.layout.clean.size == len(self.memory), "the layouts differ"
        return self if program is self.program else CleanRun(program, self.counts, self.memory)

    @cached_property
    def scores(self) -> np.ndarray:
        return self.value(len(self.program.graph.nodes) - 1, self.program.graph.steps - 1)

    def value(self, number: int, step: int) -> np.ndarray:
        first = self.program.layout.places[number].clean[step]
        node = self.program.graph.nodes[number]
        row = self.memory[first : first + node.size * F32.nbytes]
        if number in self.program.layout.unscaled and isinstance(node, IntegerSum):
            sums = row.view(np.int32).reshape(-1, *node.scale.shape)
            return (sums.astype(np.float32) * node.scale).ravel()
        return row.view(np.float32)

    def rebased(self, counts: np.ndarray) -> "CleanRun":
        """The run of another input. It costs less, the less the two differ."""
        steps, features = np.nonzero(counts != self.counts)
        amounts = counts[steps, features].astype(np.int64) - self.counts[steps, features]
        edits = np.stack([np.zeros_like(steps), steps, features, amounts.astype(np.int64)])
        backend, copy = self.program.backend, aligned_zeros(len(self.memory))
        copy[:] = self.memory
        memory = backend.upload(copy)
        self.program.call(self, edits, 1, new_clean=memory)
        return CleanRun(self.program, counts, backend.download(memory))

    def evaluate(
        self, edits: np.ndarray, neighbors: int, replaced: int = NO_BOUNDARY
    ) -> np.ndarray:
        return self.program.call(self, edits, neighbors, replaced=replaced)

    def trace(self, edits: np.ndarray, neighbors: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores, and the running sums of `TraceSums`."""
        backend = self.program.backend
        sums = backend.upload(TraceSums(self.program.graph, neighbors).sums)
        scores = self.program.call(self, edits, neighbors, traces=sums)
        return scores, backend.download(sums)
