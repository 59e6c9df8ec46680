"""Run a model and trace it, on inputs as small as it takes, and leave no mark in it."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass

import numpy as np
import torch

from ssc_geometry.graph.dependence import Spread
from ssc_geometry.graph.trace import Trace, record
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.draws import seeded
from ssc_geometry.models.parts import borrowed
from ssc_geometry.subjects.check.verdict import ROUNDING

PROBE_STEPS = 11  # Short, and a prime, which few other axes will equal.
FEW_STEPS, LARGE_FRAME = 5, 2**14  # For frames of so many features, whose every step is costly.
_BYTES_A_BATCH, _VALUES_A_BATCH = 2**29, 2**30
_VALUES_AN_OPERATION = 2**13  # So many take as long as an operation on none.


def busy(shape: tuple[int, ...], seed: int = 0, largest: int = 8) -> np.ndarray:
    """Counts [...,T,F] whose steps range from sparse to strong, and which end in activity."""
    random = np.random.default_rng(seed)
    rates = random.permutation(np.geomspace(0.05, largest / 2, shape[-2]))
    rates[-2:] = largest / 4
    return np.minimum(random.poisson(rates[:, None], shape), largest).astype(np.uint16)


def unlike(counts: np.ndarray) -> np.ndarray:
    """Other counts of the same shape and range."""
    return busy(counts.shape, 1, max(1, int(counts.max())))


def excerpt(adapter: Adapter, counts: np.ndarray, steps: int | None = None) -> np.ndarray:
    """The busiest few steps of a long input, if the model takes so few."""
    steps = steps or (FEW_STEPS if adapter.convention.few_steps else PROBE_STEPS)
    if not adapter.convention.any_length or len(counts) < 2 * steps:
        return counts
    first = int(np.convolve(counts.sum(1), np.ones(steps), "valid").argmax())
    return counts[first : first + steps]


@contextmanager
def trial(adapter: Adapter, seed: int = 0) -> Iterator[None]:
    """Whatever happens to the model in here is undone."""
    with ExitStack() as stack, torch.no_grad(), seeded(seed):
        for part in adapter.parts:
            stack.enter_context(borrowed(part))
        yield


def scores_of(adapter: Adapter, batch: np.ndarray) -> np.ndarray | None:
    """None if the model gives none."""
    with trial(adapter), suppress(ModelError):
        return adapter(adapter.tensor(batch))
    return None


def traced(adapter: Adapter, batch: np.ndarray, *, readout: bool = False) -> Trace:
    with trial(adapter):
        return record(adapter.forward if readout else adapter.output, adapter.tensor(batch))


def reached(
    adapter: Adapter, batch: np.ndarray, marked: np.ndarray, *, readout: bool = False
) -> list[np.ndarray]:
    """The elements of each output that depend on the marked counts.

    Where the trace has a gap, those counts are exchanged, to see what changes.
    """
    trace = traced(adapter, batch, readout=readout)
    spread = Spread.of_input(trace, marked)
    found = spread.outputs()
    if spread.is_sure:
        return found
    other = traced(adapter, np.where(marked, unlike(batch), batch), readout=readout)
    return [differing(a, b) for a, b in zip(trace.values, other.values, strict=False)]


def differing(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    if a.shape != b.shape:
        return np.ones(a.shape, bool)
    scale = np.abs(a).max(initial=0, where=np.isfinite(a))
    return ~np.isclose(a, b, 0, ROUNDING * scale, equal_nan=True)


def outputs_differ(a: Trace, b: Trace) -> bool:
    return any(differing(*pair).any() for pair in zip(a.values, b.values, strict=False))


@dataclass(frozen=True)
class Cost:
    """Of one input's forward pass. It is counted, and not timed, so all machines decide alike."""

    peak_bytes: float
    values: float
    operations: float

    @classmethod
    def of(cls, adapter: Adapter, counts: np.ndarray) -> "Cost":
        short = excerpt(adapter, counts)
        trace = traced(adapter, short[None], readout=True)
        factor = len(counts) / len(short)
        each = factor / adapter.convention.least_batch
        operations = factor * len(trace.operations)
        return cls(each * trace.peak_bytes, each * trace.values_written(), operations)

    @property
    def batch(self) -> int:
        """The most inputs that one call should get."""
        fitting = _BYTES_A_BATCH / (1 + self.peak_bytes), _VALUES_A_BATCH / (1 + self.values)
        return max(1, int(min(fitting)))

    def calls_within(self, values: float) -> int:
        """How many inputs, each alone, take as long as writing so many values."""
        return int(values / (1 + self.values + _VALUES_AN_OPERATION * self.operations))
