"""Find the state that a call leaves in a model, and a way back to rest that leaves no trace."""

import inspect
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from ssc_geometry.models.adapter import Adapter, ModelError
from ssc_geometry.models.state import (
    Absent,
    Rest,
    Slot,
    Snapshot,
    Structure,
    arrays_in,
    fresh,
    library_reset,
)
from ssc_geometry.subjects.check.habits.randomness import steadied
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
_RESET = re.compile(r"(reset|clear|init|zero)(_?(state|mem|hidden|neuron|potential|net)\w*)?")

Changes = dict[str, tuple[Slot, Any, bool]]  # A slot, its value before, and whether it has tensors.


def with_rest(adapter: Adapter, probe: np.ndarray) -> tuple[Adapter, list[Finding]]:
    """Raises ModelError if the model does not run. State left by an earlier use can cause that."""
    try:
        changes = _changes(adapter, probe)
    except ModelError:
        if methods := _reset_methods(adapter, probe):
            return _by_methods(adapter, methods, probe)
        raise
    adapter = replace(adapter, state_paths=frozenset(changes))
    for counters in (False, True):
        rested = replace(adapter, own_rest=Rest(_at_rest(changes, counters)))
        if not _leaks(rested, probe):
            return rested, []
    if methods := _reset_methods(adapter, probe):
        return _by_methods(rested, methods, probe)
    return rested, [_leak(rested)]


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
    adapter: Adapter, methods: tuple[Callable[[], Any], ...], probe: np.ndarray
) -> tuple[Adapter, list[Finding]]:
    adapter = replace(adapter, own_rest=replace(adapter.own_rest, methods=methods))
    adapter = steadied(adapter, probe)  # Only a model at rest draws its initial state.
    adapter = replace(adapter, state_paths=frozenset(_changes(adapter, probe)))
    if _leaks(adapter, probe):
        return adapter, [_leak(adapter)]
    names = ", ".join(sorted({f"{method.__qualname__}()" for method in methods}))
    detail = "The model keeps state, and holds some from an earlier use."
    return adapter, [Finding(_NAME, "handled", detail, f"The audit calls {names} before each run.")]


def _leak(adapter: Adapter) -> Finding:
    kept = sorted(adapter.state_paths - {slot.path for slot, _ in adapter.own_rest.values})
    where = f" in {', '.join(kept[:4])}" if kept else ""
    detail = f"A call leaves state{where} that changes the next, and what rest is cannot be told."
    advice = "Give `reset` a function that returns all of it to rest, or pass a model just built."
    return Finding(_NAME, "failed", detail, advice)


def _changes(adapter: Adapter, probe: np.ndarray, prepare: Rest | None = None) -> Changes:
    """Other shapes are tried too, since an attribute may note the shape of the last input."""
    changes: Changes = {}
    for number, batch in enumerate([probe[None], np.stack([probe[1:], probe[1:]])]):
        with trial(adapter):
            if prepare:
                prepare.apply(adapter.device)
            snapshot = Snapshot(adapter.holders)
            try:
                output_of(adapter, batch)
            except ModelError:
                if number == 0:
                    raise
            after = [(slot, bool(arrays_in(slot.get()))) for slot in snapshot.changed()]
            snapshot.restore(everything=True)
            for slot, has_tensors in after:
                before = fresh(slot.get())
                changes.setdefault(
                    slot.path, (slot, before, has_tensors or bool(arrays_in(before)))
                )
    return changes


def _at_rest(changes: Changes, counters: bool) -> tuple[tuple[Slot, Any], ...]:
    """The values that no input can have left. Flags go with their layer's tensors."""
    blank = [s for s, before, has_tensors in changes.values() if has_tensors and _is_blank(before)]
    layers, paths = {id(slot.holder) for slot in blank}, {slot.path for slot in blank}
    values = []
    for slot, before, has_tensors in changes.values():
        is_flag = not has_tensors and id(slot.holder) in layers
        is_counter = not has_tensors and (before is Absent or not before)
        if slot.path in paths or is_flag or (counters and is_counter):
            values.append((slot, before))
    return tuple(values)


def _is_blank(value: Any) -> bool:
    """None, a number, an empty list, or tensors that hold one value throughout."""
    for array in arrays_in(value):
        values = torch.as_tensor(array).to_dense().flatten()
        if values.any() and (len(values) == 1 or (values != values[0]).any()):
            return False
    return True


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


def _reset_methods(adapter: Adapter, probe: np.ndarray) -> tuple[Callable[[], Any], ...]:
    """The layers' own methods that are named like a reset, and touch only what a call changes."""
    touched: list[tuple[Callable[[], Any], set[str]]] = []
    for holder in adapter.holders.values():
        names = [] if library_reset(holder) else filter(_RESET.fullmatch, dir(type(holder)))
        for method in filter(inspect.ismethod, (getattr(holder, name) for name in names)):
            if paths := _touched_by(method, adapter):
                touched.append((method, paths))
    if not touched:
        return ()
    try:
        state = _changes(adapter, probe, Rest(methods=tuple(method for method, _ in touched)))
    except ModelError:
        return ()
    return tuple(method for method, paths in touched if paths <= set(state))


def _touched_by(method: Callable[[], Any], adapter: Adapter) -> set[str]:
    """The attributes that it changes. None at all if it builds the model, as an `init` may."""
    with trial(adapter):
        snapshot, structure = Snapshot(adapter.holders), Structure(adapter.holders)
        try:
            method()
            return {slot.path for slot in snapshot.changed()} if structure.is_unchanged() else set()
        except Exception:  # It may want arguments.
            return set()
        finally:
            structure.restore()
