"""One reading of a model: a layout, with all else that the convention needs under it."""

from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from ssc_geometry.graph.facts import is_causal_along, loops_along
from ssc_geometry.graph.trace import Trace
from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.draws import seeded
from ssc_geometry.models.layouts import takes_steps
from ssc_geometry.models.parts import borrowed, modules_used
from ssc_geometry.subjects.check.batch_sizes import with_batch_sizes
from ssc_geometry.subjects.check.carrying import carries, surely_takes_state
from ssc_geometry.subjects.check.chance import with_draw
from ssc_geometry.subjects.check.runs import (
    FEW_STEPS,
    LARGE_FRAME,
    PROBE_STEPS,
    busy,
    differing,
    reached,
    scores_of,
    traced,
    trial,
)
from ssc_geometry.subjects.check.state import with_rest
from ssc_geometry.subjects.check.verdict import Finding


@dataclass(frozen=True)
class Reading:
    adapter: Adapter
    probe: np.ndarray | None  # A made-up input [T,F] on which the model runs, if it runs at all.
    error: ModelError | None  # Why it gives no scores.
    findings: list[Finding] = field(default_factory=list)

    @property
    def layout(self) -> str:
        return self.adapter.convention.layout

    @cached_property
    def trace(self) -> Trace:
        assert self.probe is not None
        return traced(self.adapter, self.probe[None])

    @cached_property
    def loops(self) -> bool:
        """Whether a recurrence runs along the axis that this reading takes for time."""
        if self.probe is None:
            return False
        return loops_along(self.trace, np.arange(len(self.probe))[:, None])

    @cached_property
    def remembers(self) -> bool:
        if self.probe is None or self.loops:
            return self.loops
        if is_causal_along(self.trace, np.arange(len(self.probe))[:, None]):
            return True
        if self.trace.is_whole:
            return False
        # Without memory, steps in another order give the same values. The last keeps its place,
        # since to pick it out takes no memory.
        reordered = np.concatenate([self.probe[-2::-1], self.probe[-1:]])
        pairs = zip(self.trace.values, traced(self.adapter, reordered[None]).values, strict=False)
        return any(differing(np.sort(a, None), np.sort(b, None)).any() for a, b in pairs)

    def other_time_axis(self) -> int | None:
        """The axis of an input, after its first, along which the model has memory."""
        if self.probe is None:
            return None
        shape = self.adapter.convention.frame_shape
        for is_time in (loops_along, is_causal_along):
            for axis, positions in enumerate(np.indices(shape), start=1):
                if is_time(self.trace, positions.ravel()):
                    return axis
        return None


def read(adapter: Adapter, counts: np.ndarray, seed: int) -> Reading:
    plain = _read(adapter, counts, seed)
    if not takes_steps(plain.layout):
        return plain
    probe = counts if plain.probe is None else plain.probe
    for carry in carries(plain.adapter, probe, has_own_state=plain.remembers):
        if (carried := _read(adapter.called(carry=carry), counts, seed)).remembers:
            return carried
    if plain.error or plain.remembers or not surely_takes_state(adapter):
        return plain
    error = ModelError(
        "The model takes a state, but which of its outputs that is cannot be told. Wrap it in a "
        "function step(x, state=None) that returns (output, state)."
    )
    return replace(plain, error=error)


def with_modules(adapter: Adapter, probe: np.ndarray) -> Adapter:
    """With the modules that the model, its reset and its readout use."""

    def run() -> None:
        with suppress(ModelError), borrowed(adapter.owner), seeded(0):
            adapter(adapter.tensor(probe[None]))

    known = {id(holder) for holder in adapter.holders.values()}
    used = [module for module in modules_used(run) if id(module) not in known]
    return replace(adapter, found=(*adapter.found, *used)) if used else adapter


def _read(adapter: Adapter, counts: np.ndarray, seed: int) -> Reading:
    brief, short = (busy((steps, counts.shape[1])) for steps in (FEW_STEPS, PROBE_STEPS))
    first = [brief] if counts.shape[1] >= LARGE_FRAME else []
    # A model may insist on its own length, or on counts like its own.
    for probe in (*first, short, busy(counts.shape), counts):
        adapter = with_modules(adapter, probe)
        try:
            rested, findings = with_rest(adapter, probe)
        except ModelError as error:
            failure = error
            continue
        rested = _with_output_axes(rested, probe)
        rested = rested.called(
            any_length=probe is short or probe is brief, few_steps=probe is brief
        )
        try:
            with trial(rested):  # One step alone would hide swapped axes.
                rested(rested.tensor((counts if len(counts) > 1 else probe)[None]))
        except ModelError as error:
            return Reading(rested, probe, error)
        if probe is counts or _tells(rested, probe):
            rested, of_chance = with_draw(rested, probe, seed)
            rested, of_sizes = with_batch_sizes(rested, probe)
            return Reading(rested, probe, None, findings + of_chance + of_sizes)
    return Reading(adapter, None, failure)


def _tells(adapter: Adapter, probe: np.ndarray) -> bool:
    """Whether it gets finite scores. In very few steps, it must also be seen to reach them."""
    if not adapter.convention.few_steps:
        scores = scores_of(adapter, probe[None])
        return scores is not None and bool(np.isfinite(scores).all())
    with suppress(ModelError):
        trace = traced(adapter, probe[None], readout=True)
        return trace.is_whole and bool(np.isfinite(trace.values[0]).all())
    return False


def _with_output_axes(adapter: Adapter, probe: np.ndarray) -> Adapter:
    """Where time is in outputs at every step."""
    readout, is_stepped = adapter.convention.readout, takes_steps(adapter.convention.layout)
    if is_stepped and callable(readout):  # It was written for [T,B,C] or for [B,T,C].
        options = [adapter.called(output_time_axis=axis) for axis in (0, 1)]
        return next((each for each in options if scores_of(each, probe[None]) is not None), adapter)
    if is_stepped or not isinstance(readout, str):
        return adapter
    is_late = np.arange(len(probe))[:, None] >= len(probe) // 2
    late = next(iter(reached(adapter, probe[None], is_late)), np.array(False))
    if late.ndim != 3:
        return adapter
    sized = [axis for axis in range(3) if late.shape[axis] == len(probe)]
    causal = [axis for axis in range(3) if late.any() and not late.take(0, axis).any()]
    no_batch = [axis for axis in (0, 1) if late.shape[axis] != adapter.convention.least_batch]
    for axes in ([axis for axis in sized if axis in causal], sized, causal, no_batch):
        if len(axes) == 1:
            return adapter.called(output_time_axis=axes[0])
    return adapter
