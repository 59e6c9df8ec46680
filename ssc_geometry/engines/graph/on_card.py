"""A graph's engine on a GPU. The card runs the neighbors, and the CPU the clean inputs.

A clean run is one long task, which a core ends far sooner than a warp. The CPU's kernels are then
at hand, too, to check every call, and to take over from a card that fails.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache

import numpy as np

from ssc_geometry.compiler.cpu.backend import CPU, like
from ssc_geometry.compiler.cuda.backend import TUNING, Cuda
from ssc_geometry.compiler.cuda.card import open_card
from ssc_geometry.compiler.program import Program, demand_room
from ssc_geometry.engines.graph.engine import PROGRAMS_KEPT, GraphEngine
from ssc_geometry.engines.graph.probes import DenseProbe, KernelProbe
from ssc_geometry.engines.guard import same_bits
from ssc_geometry.engines.protocol import Evaluation, Probe
from ssc_geometry.errors import CheckError, InputError
from ssc_geometry.graph.nodes import Graph
from ssc_geometry.graph.storage import Graphs
from ssc_geometry.models.gpu import first_line, warn_once
from ssc_geometry.perturbations.neighborhoods import Moves

# A call is as large as on the CPU, since the attack's records depend on that. It takes this many
# of them to fill a card, and their threads mostly wait.
_THREADS = 32
_MEMORY_FOR_RUNS, _MOST_BYTES_OF_RUNS = 1 / 4, 2**32  # Of the card's free memory, and the host's.


@cache
def backend_of(device: str) -> Cuda:
    return Cuda(open_card(device))


class CardProbe(KernelProbe):
    """Of every call, the CPU repeats the neighbor in which the best score has moved most."""

    def __init__(self, at_home: KernelProbe, program: Program) -> None:
        super().__init__(at_home.clean.on(program))
        self.at_home = at_home

    def evaluate(self, moves: Moves, traces: bool = False) -> Evaluation:
        found = super().evaluate(moves, traces)
        if len(moves):
            row = self._most_moved(found.scores)
            self._demand(found.scores[row], moves[row : row + 1].edits())
        return found

    def edited(self, edits: np.ndarray, inputs: int) -> np.ndarray:
        scores = super().edited(edits, inputs)
        if inputs:
            row = self._most_moved(scores)
            own = edits[:, edits[0] == row]
            own[0] = 0
            self._demand(scores[row], own)
        return scores

    def _most_moved(self, scores: np.ndarray) -> int:
        best = self.clean_scores.argmax()
        return int(np.abs(scores[:, best] - self.clean_scores[best]).argmax())

    def _demand(self, scores: np.ndarray, edits: np.ndarray) -> None:
        if not same_bits([scores], [self.at_home.edited(edits, 1)]):
            raise CheckError(
                "The GPU gave other scores than the CPU. Use --device cpu, and please report the "
                "model and the hardware."
            )


class CardEngine(GraphEngine):
    """If the card fails, `device` becomes the CPU. With `insist`, the failure is raised instead."""

    def __init__(self, graphs: Graphs, device: str, dense: bool, insist: bool) -> None:
        super().__init__(graphs, device, dense)
        self.device, self._insist, self._threads = device, insist, 1
        self._on_card = lru_cache(PROGRAMS_KEPT)(Program)
        if not dense:
            with self._or_the_cpu():
                self._backend = like(TUNING)
                free = _MEMORY_FOR_RUNS * backend_of(device).card.free_bytes()
                each = 2 * demand_room(graphs[max(graphs)], self._backend)  # One waits its turn.
                self._threads = max(2, int(min(free, _MOST_BYTES_OF_RUNS)) // each)

    def guard(self, counts: np.ndarray, moves: Moves) -> None:
        if self.device != "cpu":
            with self._or_the_cpu():
                return super().guard(counts, moves)
        super().guard(counts, moves)

    def threads(self, workers: int) -> int:
        if self.dense or self.device == "cpu":
            return super().threads(workers)
        return min(self._threads, max(workers, _THREADS))

    def _open(
        self, graph: Graph, counts: np.ndarray, near: Probe | None
    ) -> DenseProbe | KernelProbe:
        probe = super()._open(graph, counts, near.at_home if isinstance(near, CardProbe) else near)
        if isinstance(probe, DenseProbe) or self.device == "cpu":
            return probe
        with self._building:
            return CardProbe(probe, self._on_card(graph, backend_of(self.device)))

    @contextmanager
    def _or_the_cpu(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # The driver, the compiler and torch each fail in their own way.
            is_wrong = isinstance(error, CheckError)
            cause = first_line(error).partition(". ")[0].rstrip(".")
            if self._insist and is_wrong:
                raise
            if self._insist:
                raise InputError(
                    f"The device {self.device} was asked for, but the exact engine cannot run on "
                    f"it: {cause}. Use --device cpu."
                ) from error
            cause = "it has failed the comparison with the CPU" if is_wrong else cause
            warn_once(f"The exact engine runs on the CPU, since it cannot use the GPU: {cause}.")
            self.device, self._backend = "cpu", CPU
