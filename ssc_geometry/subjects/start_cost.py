"""Weigh the exact engine's start against the general engine's whole census, before either is paid.

Everything is counted, and nothing timed, so all machines decide alike. The seconds are those of one
core of a recent processor, within a factor of about two.
"""

from collections.abc import Collection, Sequence
from math import ceil, prod
from typing import NamedTuple

from ssc_geometry.compiler.plan import plan
from ssc_geometry.graph.nodes import CaptureError, Graph
from ssc_geometry.graph.trace import Operation, Trace
from ssc_geometry.support.progress import duration

MOST_KERNELS = 500
# The exact engine also gives bits that every machine repeats, which is worth a short wait.
_PATIENCE_ONCE, _PATIENCE_FURTHER, _TIMES_GENERAL = 25, 3, 2
_RUNS_A_SOURCE = 2  # Besides its neighbors: the clean input, and its closest calls.
_SUMMED_LAST = {"mm": "self", "bmm": "self", "addmm": "mat1", "baddbmm": "batch1"}


class SlowStart(Exception):
    """The model may have a graph, but the general engine would end long before it starts."""


class Work(NamedTuple):
    """Of one step of one input."""

    operations: float
    values: float
    products: float

    @classmethod
    def of(cls, trace: Trace) -> "Work":
        products = sum(map(_products, trace.operations))
        totals = len(trace.operations), trace.values_written(), products
        return cls(*(total / trace.input.shape[1] for total in totals))

    def running(self, batch: int) -> float:
        return 1e-5 * self.operations + batch * (1e-9 * self.values + 3e-11 * self.products)

    def capturing(self) -> float:
        return 4e-4 * self.operations + 100 * (self.running(1) - self.running(0))

    def opening(self) -> float:
        """What each length costs that needs no capture: its trace, and the run on silence."""
        return 2.5e-4 * self.operations + 20 * (self.running(1) - self.running(0))


class Start:
    """Adds up its costs as they become known, and raises SlowStart once they are too many."""

    def __init__(self, work: Work, horizons: Collection[int], general: float) -> None:
        """`general` is the general engine's seconds, or infinite if that is not to be chosen."""
        self._work, self._horizons, self._general = work, horizons, general
        self._compilations: dict[int, float] = {}  # Horizons that have the same kernels share one.
        self.will_capture([max(horizons)])

    def will_capture(self, horizons: Collection[int]) -> None:
        self._captured = horizons
        self._weigh()

    def will_compile(self, graph: Graph) -> None:
        kernels = len(plan(graph).groups)
        if kernels > MOST_KERNELS:
            raise CaptureError(
                f"needs {kernels:,} kernels, and more than {MOST_KERNELS} take too long to compile"
            )
        self._compilations[kernels] = 0.02 * kernels + (kernels / 40) ** 2  # LLVM's is quadratic.
        self._weigh()

    @property
    def longest_compilation(self) -> float:
        return max(self._compilations.values(), default=0)

    def _weigh(self) -> None:
        work, horizons = self._work, self._horizons
        once = work.capturing() * max(horizons) + self.longest_compilation
        whole = work.capturing() * sum(self._captured) + sum(self._compilations.values())
        whole += work.opening() * (sum(horizons) - max(horizons))
        unforgiven = whole - min(once, _PATIENCE_ONCE)
        if unforgiven > max(_PATIENCE_FURTHER, _TIMES_GENERAL * self._general):
            lengths = f" on {len(horizons):,} lengths of input" * (len(horizons) > 1)
            raise SlowStart(
                f"The exact engine would take some {duration(whole)} to start{lengths}, and the "
                f"general engine about {duration(self._general)} for the whole census."
            )


def general_seconds(work: Work, sources: Sequence[tuple[int, int]], batch_size: int) -> float:
    """`sources` has each one's horizon and number of neighbors."""
    room = max(1, batch_size - 1)
    steps = sum(horizon * (_RUNS_A_SOURCE + ceil(moves / room)) for horizon, moves in sources)
    return steps * work.running(batch_size)


def _products(operation: Operation) -> int:
    name = str(getattr(operation.func, "overloadpacket", "")).removeprefix("aten.")
    if name in _SUMMED_LAST:
        terms = operation.arguments[_SUMMED_LAST[name]].shape[-1]
    elif name.endswith("convolution"):
        terms = prod(operation.arguments["weight"].shape[1:])
    else:
        return 0
    return terms * prod(operation.results[0].shape)
