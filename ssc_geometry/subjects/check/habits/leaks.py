"""Find the state that a call leaves in a model, and a way back to rest that leaves no trace."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from torch import nn

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.state import Absent, Rest, Slot
from ssc_geometry.subjects.check.habits.changes import Changes, changes_of_a_call, is_blank
from ssc_geometry.subjects.check.habits.randomness import steadied
from ssc_geometry.subjects.check.habits.resets import Methods, orders, reset_methods
from ssc_geometry.subjects.check.habits.trials import (
    busy,
    differing,
    output_of,
    scores_of,
    trial,
    watch,
)
from ssc_geometry.subjects.check.verdict import ROUNDING, Finding, gaps

_NAME = "State between calls"


def with_rest(adapter: Adapter, probe: np.ndarray) -> tuple[Adapter, list[Finding]]:
    """Raises ModelError if the model does not run. State left by an earlier use can cause that."""
    try:
        changes = changes_of_a_call(adapter, probe)
    except ModelError:
        if methods := reset_methods(adapter, probe):
            return _by_methods(adapter, methods, probe)
        raise
    adapter = replace(adapter, state_paths=frozenset(changes))
    for everything in (False, True):
        rested = replace(adapter, own_rest=Rest(_at_rest(changes, everything)))
        if not (leaks := _leaks(rested, probe)):
            break
    if not leaks and (adapter.reset or not changes):
        return rested, []
    methods = reset_methods(adapter, probe)
    # A constructor's zero may only hold the place of a start that the reset sets.
    if methods and (leaks or _rests_differ(rested, [(), *orders(methods)], probe)):
        return _by_methods(rested, methods, probe)
    return rested, [_leak(rested)] if leaks else []


def hidden_state(adapter: Adapter, probe: np.ndarray) -> list[Finding]:
    """State that no attribute holds, as in a closure, and that no trial can therefore undo.

    NaN shows the faintest trace, but stays for good and silences the model. So it comes last.
    """
    first = scores_of(adapter, probe[None])
    if first is None or not np.isfinite(first).all():
        return []  # Other checks report that.
    for earlier in (-probe.astype(np.float32), np.full(probe.shape, np.nan)):
        scores_of(adapter, earlier[None])
        again = scores_of(adapter, probe[None])
        if again is None or not gaps(first, again).max() <= ROUNDING:
            detail = (
                "A call changes the next, though no attribute shows it: the model keeps state in "
                "a closure or a global variable, or has a random generator of its own."
            )
            advice = "Give `reset` a function that returns the model to rest."
            return [Finding(_NAME, "failed", detail, advice)]
    return []


def _by_methods(
    adapter: Adapter, methods: Methods, probe: np.ndarray
) -> tuple[Adapter, list[Finding]]:
    adapter = replace(adapter, own_rest=replace(adapter.own_rest, methods=methods))
    adapter = steadied(adapter, probe)  # Only a model at rest draws its initial state.
    adapter = replace(adapter, state_paths=frozenset(changes_of_a_call(adapter, probe)))
    names = ", ".join(sorted({f"{method.__qualname__}()" for method in methods}))
    if _rests_differ(adapter, orders(methods), probe):
        detail = f"The model keeps state, and its methods {names} disagree on what rest is."
        advice = "Give `reset` the one that you call before each input."
        return adapter, [Finding(_NAME, "failed", detail, advice)]
    if _leaks(adapter, probe):
        return adapter, [_leak(adapter)]
    detail = "The model keeps state, which is not at rest now."
    return adapter, [Finding(_NAME, "handled", detail, f"The audit calls {names} before each run.")]


def _rests_differ(adapter: Adapter, rests: list[Methods], probe: np.ndarray) -> bool:
    """Whether any output depends on which of these are called. A rest that does not fit is none."""
    seen = []
    for methods in rests if len(rests) > 1 else ():
        rested = replace(adapter, own_rest=replace(adapter.own_rest, methods=methods))
        with trial(rested), suppress(ModelError):
            seen.append(watch(rested, probe).outputs)
    return any(
        seen[0][name].shape == other[name].shape
        for other in seen[1:]
        for name in differing(seen[0], other)
    )


def _leak(adapter: Adapter) -> Finding:
    kept = sorted(adapter.state_paths - {slot.path for slot, _ in adapter.own_rest.values})
    where = f" in {', '.join(kept[:4])}" if kept else ""
    detail = f"A call leaves state{where} that changes the next, and what rest is cannot be told."
    advice = "Give `reset` a function that returns all of it to rest, or pass a model just built."
    return Finding(_NAME, "failed", detail, advice)


def _at_rest(changes: Changes, everything: bool) -> tuple[tuple[Slot, Any], ...]:
    """The values that no input can have left. Flags go with their layer's tensors.

    Counters and parameters are seldom state, and are taken only with `everything`.
    """
    blank = [s for s, before, has_tensors in changes.values() if has_tensors and is_blank(before)]
    blank = [slot for slot in blank if everything or not isinstance(slot.get(), nn.Parameter)]
    layers, paths = {id(slot.holder) for slot in blank}, {slot.path for slot in blank}
    values = []
    for slot, before, has_tensors in changes.values():
        is_flag = not has_tensors and id(slot.holder) in layers
        is_counter = not has_tensors and (before is Absent or not before)
        if slot.path in paths or is_flag or (everything and is_counter):
            values.append((slot, before))
    return tuple(values)


def _leaks(adapter: Adapter, probe: np.ndarray) -> bool:
    """Whether any module's output depends on the call before. Scores alone could hide it."""
    if not adapter.state_paths:
        return False
    largest = max(1, int(probe.max()))
    weak, strong = busy(probe.shape, 1, 1), busy(probe.shape, 2, largest)
    with trial(adapter):
        first = watch(adapter, weak).outputs
    with trial(adapter):
        if differing(first, watch(adapter, weak).outputs):
            return False  # Not for a reason that is in here. The check of repeats will say.
    # A strong input may make every neuron fire and forget. Its negative leaves them charged.
    for earlier in (strong, weak[::-1], -strong.astype(np.float32)):
        with trial(adapter):
            with suppress(ModelError):
                output_of(adapter, earlier[None])
            try:
                if differing(first, watch(adapter, weak).outputs):
                    return True
            except ModelError:
                return True
    return False
