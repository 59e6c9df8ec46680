"""The runs of a user's model that give its graphs, and the key under which the cache knows them."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from ssc_geometry.compiler.cpu.backend import CPU
from ssc_geometry.compiler.program import demand_room
from ssc_geometry.graph.capture.capturing import Capture, whole_capture
from ssc_geometry.graph.horizons.family import graphs_for, least_captures
from ssc_geometry.graph.horizons.outline import Outline, outline
from ssc_geometry.graph.nodes import CaptureError, Graph
from ssc_geometry.graph.storage import Graphs, graphs_sha256, sharing_arrays
from ssc_geometry.graph.trace import Trace, record
from ssc_geometry.models.adapter import Adapter
from ssc_geometry.models.draws import seeded
from ssc_geometry.models.taps import tapped
from ssc_geometry.records.manifest import code_sha256
from ssc_geometry.subjects.check.runs import excerpt
from ssc_geometry.subjects.start_cost import Work
from ssc_geometry.support.progress import Advance, Progress, ignore

_BUSIER = 8


class Captures:
    """Making it costs two short runs, `trace_each` one run a horizon, and `graphs` the rest."""

    def __init__(
        self, adapter: Adapter, boundaries: Sequence[str], sample: np.ndarray, progress: Progress
    ) -> None:
        self._adapter, self._boundaries, self._progress = adapter, boundaries, progress
        self._sample, self._examples = sample, dict[int, np.ndarray]()
        self._outlines: list[Outline] = []
        short = excerpt(adapter, sample)
        # What the recorder cannot see becomes a constant, which an unlike input would change.
        self._plain, busier = self._trace(short), self._trace(_busier(short)).digest
        self._is_steady = self._plain.digest == busier
        self.key: list[object] = [code_sha256(), *boundaries, self._plain.digest, busier]
        self.work = Work.of(self._plain)
        # Only a capture shows what becomes of a value that leaves torch, so no key can vouch.
        self.is_recognisable = not self._plain.exits

    def trace_each(self, examples: Mapping[int, np.ndarray]) -> list[int]:
        """Take an input of each horizon, and return the horizons that will have to be captured."""
        self._examples = dict(examples)
        with self._progress.task("Model's runs", len(examples)) as advance:
            for horizon in sorted(examples):
                is_known = horizon == self._plain.input.shape[1]
                trace = self._plain if is_known else self._trace(examples[horizon])
                self._outlines.append(outline(trace))
                self.is_recognisable &= not trace.exits
                advance(1)
        self.key += self._outlines
        return least_captures(self._outlines)

    def graphs(self, admit: Callable[[Graph], None]) -> Graphs:
        """`admit` is shown each graph as soon as it is there, and may raise."""
        graphs: dict[int, Graph] = {}
        arrays: dict[str, np.ndarray] = {}
        sizes = {horizon: round(self.work.operations * horizon) for horizon in self._examples}
        with self._progress.task("Capture", sum(sizes.values())) as advance:
            left = dict(sizes)

            def advance_within(horizon: int, operations: int) -> None:
                operations = min(operations, left[horizon])  # The sizes are estimates.
                left[horizon] -= operations
                advance(operations)

            def capture_at(horizon: int) -> Capture:
                counts = self._examples[horizon]
                return self._capture(counts, True, lambda done: advance_within(horizon, done))

            for graph in graphs_for(self._outlines, capture_at):
                admit(graph)
                if not graphs:
                    demand_room(graph, CPU)
                graphs[graph.horizon] = sharing_arrays(graph, arrays)
                advance_within(graph.horizon, sizes[graph.horizon])
        if not self._is_steady:  # That may be only a counter, or a log.
            self.demand_same(_busier(self._sample), graphs, prove=False)
        return graphs

    def demand_same(self, counts: np.ndarray, graphs: Graphs, prove: bool = True) -> None:
        again = self._capture(counts, prove, ignore).graph
        if graphs_sha256({0: again}) != graphs_sha256({0: graphs[again.horizon]}):
            raise CaptureError(
                "gives another graph on another run, so something outside torch sees its input, or "
                "it keeps changing"
            )

    def _capture(self, counts: np.ndarray, prove: bool, advance: Advance) -> Capture:
        adapter, boundaries = self._adapter, self._boundaries
        batch = adapter.tensor(counts[None])
        return whole_capture(adapter.forward, batch, adapter.module, boundaries, prove, advance)

    def _trace(self, counts: np.ndarray) -> Trace:
        adapter = self._adapter
        with seeded(0), tapped(adapter.module, self._boundaries, lambda _, output: output.clone()):
            return record(adapter.forward, adapter.tensor(counts[None]))


def _busier(counts: np.ndarray) -> np.ndarray:
    """Busier than any neighbor, so that it also takes a branch that only a rare count would."""
    return np.roll(counts[::-1], 1, axis=1) + (1 + float(counts.max())) * _BUSIER
